#include "learn/text/numbers.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <initializer_list>

#include <absl/strings/match.h>
#include <fast_float/fast_float.h>

#include "learn/text/text.h"

namespace cr::learn {
namespace {

using Texts = std::initializer_list<std::string_view>;

constexpr std::size_t kCellBytesMax = 64;

template <typename T>
std::optional<T> Parse(std::string_view text) {
  if (text.size() > 1 && text[0] == '+' && text[1] != '-') text.remove_prefix(1);
  if (text.empty()) return std::nullopt;
  T value = 0;
  const auto [end, error] = fast_float::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || !std::isfinite(value)) {
    return std::nullopt;
  }
  return value;
}

bool IsAnyOf(std::string_view text, Texts words) {
  return std::any_of(words.begin(), words.end(), [&](std::string_view word) {
    return text.size() == word.size() &&
           absl::EqualsIgnoreCase({text.data(), text.size()}, {word.data(), word.size()});
  });
}

bool TakePrefix(std::string_view& text, Texts prefixes) {
  for (const std::string_view prefix : prefixes) {
    if (text.starts_with(prefix)) {
      text.remove_prefix(prefix.size());
      return true;
    }
  }
  return false;
}

bool TakeEither(std::string_view& text, Texts marks) {
  for (const std::string_view mark : marks) {
    if (TakePrefix(text, {mark})) return true;
    if (text.ends_with(mark)) {
      text.remove_suffix(mark.size());
      return true;
    }
  }
  return false;
}

std::size_t CountDigits(std::string_view text) {
  return std::find_if_not(text.begin(), text.end(), IsDigit) - text.begin();
}

// Digits in groups of three, a fraction and an exponent, with no sign.
std::optional<double> ParseGrouped(std::string_view text, char mark) {
  std::array<char, kCellBytesMax> plain;
  std::size_t size = text.copy(plain.data(), CountDigits(text));
  text.remove_prefix(size);
  if (size >= 1 && size <= 3 && plain[0] != '0') {
    const std::string_view other_mark = mark == '.' ? "," : ".";
    while (TakePrefix(text, {other_mark, " ", "'", "’", kNoBreakSpace, "\xE2\x80\xAF"})) {
      if (CountDigits(text) != 3) return std::nullopt;
      size += text.copy(plain.data() + size, 3);
      text.remove_prefix(3);
    }
  }
  if (size == 0 && !text.starts_with(mark)) return std::nullopt;
  for (const char c : text) {
    if (c == '.' && mark != '.') return std::nullopt;
    plain[size++] = c == mark ? '.' : c;
  }
  return Parse<double>({plain.data(), size});
}

std::optional<double> ParseDressed(std::string_view text, char mark) {
  if (text.size() > kCellBytesMax) return std::nullopt;
  bool negative = text.size() > 2 && text.front() == '(' && text.back() == ')';
  if (negative) text = text.substr(1, text.size() - 2);
  const auto take_minus = [&] { negative = negative || TakeEither(text, {"-", "−"}); };
  if (!TakePrefix(text, {"+"})) take_minus();
  const bool percent = TakeEither(text, {"%"});
  if (percent || TakeEither(text, {"$", "€", "£", "¥"})) {
    text = Trim(text);
    take_minus();
  }
  const std::optional<double> value = ParseGrouped(text, mark);
  if (!value) return std::nullopt;
  return (negative ? -*value : *value) / (percent ? 100 : 1);
}

bool IsList(std::string_view text) {
  if (text.find(',') == std::string_view::npos) return false;
  for (std::size_t at = 0; at <= text.size();) {
    const std::size_t end = std::min(text.find(',', at), text.size());
    if (!ParseNumber(Trim(text.substr(at, end - at)))) return false;
    at = end + 1;
  }
  return true;
}

}  // namespace

std::optional<double> ParseNumber(std::string_view text) { return Parse<double>(text); }
std::optional<float> ParseFloat(std::string_view text) { return Parse<float>(text); }

std::optional<double> ParseCell(std::string_view text, Decimal decimal) {
  if (decimal == Decimal::kComma) return ParseDressed(text, ',');
  if (const std::optional<double> plain = Parse<double>(text)) return plain;
  const std::optional<double> point = ParseDressed(text, '.');
  if (decimal == Decimal::kPoint || text.find(',') == std::string_view::npos) return point;
  const std::optional<double> comma = ParseDressed(text, ',');
  if (point && comma) return std::nullopt;
  return point ? point : comma;
}

bool IsMissing(std::string_view text) {
  if (text.size() > 4) return false;
  return text.empty() || (!IsDigit(text[0]) && IsAnyOf(text, {"na", "n/a", "#n/a", "null", "nan",
                                                              "none", "\\N", "<na>", "?"}));
}

Label ParseLabel(std::string_view text, Decimal decimal) {
  if (text == "0" || text == "1") return text[0] == '1' ? Label::kPositive : Label::kZero;
  const bool has_comma = text.find(',') != std::string_view::npos;
  if (has_comma && decimal != Decimal::kComma) return IsList(text) ? Label::kSeveral : Label::kText;
  if (const auto value = ParseCell(text, has_comma ? Decimal::kComma : Decimal::kPoint)) {
    if (*value == 1) return Label::kPositive;
    if (*value == 0) return Label::kZero;
    return *value == -1 ? Label::kMinusOne : Label::kOtherNumber;
  }
  if (IsAnyOf(text, {"true", "yes"})) return Label::kPositive;
  if (IsAnyOf(text, {"false", "no"})) return Label::kZero;
  if (IsMissing(text)) return Label::kMissing;
  return IsList(text) ? Label::kSeveral : Label::kText;
}

}  // namespace cr::learn
