#pragma once

#include <optional>
#include <string_view>

// Numbers, labels and missing values, as people write them.
namespace cr::learn {

// A finite number in the notation of C, with an optional plus sign.
std::optional<double> ParseNumber(std::string_view text);
std::optional<float> ParseFloat(std::string_view text);

enum class Decimal { kUnknown, kPoint, kComma };

// A finite number as a spreadsheet may show it: with the decimal mark given, and perhaps thousands
// marks, a currency or percent sign, or an accountant's minus. Under kUnknown, "1.234" has a
// decimal point, and "1,234", which is ambiguous, is no number.
std::optional<double> ParseCell(std::string_view text, Decimal decimal);

// NA, N/A, #N/A, NULL, NaN and None in any letter case, \N, <NA>, ? and the empty text.
bool IsMissing(std::string_view text);

enum class Label {
  kPositive,  // 1, true, yes
  kZero,      // 0, false, no
  kMinusOne,
  kMissing,
  kOtherNumber,
  kSeveral,  // "1,3"
  kText,
};
Label ParseLabel(std::string_view text, Decimal decimal = Decimal::kPoint);

inline bool IsBinary(Label label) { return label <= Label::kMinusOne; }

}  // namespace cr::learn
