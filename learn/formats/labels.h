#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "learn/formats/bad_row.h"
#include "learn/formats/rows.h"
#include "learn/formats/schema.h"
#include "learn/text/numbers.h"

namespace cr::learn {

enum class Labels {
  kRequired,
  kUnused,  // For prediction: a row may have none, and a number of any class.
};

// What a row is to predict.
struct Target {
  Label label = Label::kMissing;  // kOtherNumber for a quantity.
  float quantity = 0;

  void EndRow(Rows& rows, float weight = 1) const {
    label == Label::kOtherNumber ? rows.EndQuantityRow(quantity, weight)
                                 : rows.EndRow(label == Label::kPositive, weight);
  }
};

// Reads the labels of one model: two classes, usual or not, or quantities. Immutable.
class LabelReader {
 public:
  LabelReader(const Schema& schema, Decimal decimal, Encoding encoding)
      : loss_(schema.loss),
        classes_(schema.classes),
        decimal_(decimal),
        encoding_(std::move(encoding)) {}

  // Returns nothing if the text is no label of the model.
  std::optional<Target> Read(std::string_view text) const {
    if (loss_ != Loss::kLogistic) return ReadQuantity(text);
    const Label label = classes_.empty() ? ParseLabel(text, decimal_) : ReadClass(text);
    return IsBinary(label) ? std::optional(Target{label}) : std::nullopt;
  }
  // Describes text that Read refused.
  BadRow Describe(std::string_view text, std::string column) const;

 private:
  std::optional<Target> ReadQuantity(std::string_view text) const;
  Label ReadClass(std::string_view text) const;

  Loss loss_;
  std::vector<std::string> classes_;
  Decimal decimal_;
  Encoding encoding_;
};

// Returns one spelling for all the ways to write a class.
std::string ClassName(std::string_view text, Decimal decimal = Decimal::kPoint);

}  // namespace cr::learn
