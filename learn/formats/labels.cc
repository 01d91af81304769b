#include "learn/formats/labels.h"

#include <cmath>

#include <fmt/core.h>

namespace cr::learn {
namespace {

// The squares of labels must stay far from the limits of a float.
constexpr double kQuantityMax = 1e18;

}  // namespace

std::string ClassName(std::string_view text, Decimal decimal) {
  if (const std::optional<double> number = ParseCell(text, decimal))
    return fmt::format("{}", *number);
  const Label label = ParseLabel(text);
  return label == Label::kPositive ? "1" : label == Label::kZero ? "0" : FoldCase(text);
}

std::optional<Target> LabelReader::ReadQuantity(std::string_view text) const {
  const std::optional<double> number = ParseCell(text, decimal_);
  if (!number || std::abs(*number) > kQuantityMax || (loss_ == Loss::kPoisson && *number < 0)) {
    return std::nullopt;
  }
  return Target{Label::kOtherNumber, static_cast<float>(*number)};
}

Label LabelReader::ReadClass(std::string_view text) const {
  if (text == classes_[0]) return Label::kZero;
  if (text == classes_[1]) return Label::kPositive;
  std::string storage;
  const std::string name = ClassName(encoding_.ToText(text, storage).value_or(text), decimal_);
  if (name == ClassName(classes_[0])) return Label::kZero;
  return name == ClassName(classes_[1]) ? Label::kPositive : Label::kText;
}

BadRow LabelReader::Describe(std::string_view text, std::string column) const {
  std::string storage;
  const std::optional<std::string_view> valid = encoding_.ToText(text, storage);
  if (!valid && !classes_.empty()) return InvalidText(encoding_, text, std::move(column));
  BadRow bad{std::move(column), Quoted(text)};
  const Label label = ParseLabel(text, decimal_);
  if (label == Label::kMissing) {
    bad.problem = "is a missing value, so the row has no label";
  } else if (loss_ != Loss::kLogistic) {
    bad.problem = fmt::format("is not a number from {} to 1e18, as the {} loss needs",
                              loss_ == Loss::kPoisson ? "0" : "-1e18", LossName(loss_));
  } else if (label == Label::kSeveral) {
    bad.problem = "gives several labels, but a row takes only one";
    bad.kind = BadRow::Kind::kSeveralLabels;
  } else if (!classes_.empty()) {
    bad.problem = "is neither of the model's two classes: " + Listed(classes_);
  } else {
    bad.problem = "is not a label (0/1, -1/+1, true/false or yes/no)";
    bad.kind = label == Label::kText ? BadRow::Kind::kNamedClass : BadRow::Kind::kNumberedClass;
    bad.label = label == Label::kText ? Printable(valid.value_or(text)) : ClassName(text, decimal_);
  }
  return bad;
}

}  // namespace cr::learn
