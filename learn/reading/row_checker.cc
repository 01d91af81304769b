#include "learn/reading/row_checker.h"

#include <algorithm>
#include <utility>
#include <vector>

#include <chainring/error.h>
#include <fmt/core.h>

#include "learn/reading/sniff.h"

namespace cr::learn {
namespace {

using chainring::InvalidArgument;

constexpr std::uint64_t kFreeWarnings = 3;
constexpr std::chrono::seconds kWarningInterval{10};
constexpr std::size_t kClassesShownMax = 6;

// One stray word, such as a unit below the header, is no class.
bool IsOtherClass(const Block& block, const Block::Fault& fault) {
  return fault.bad.kind == BadRow::Kind::kNumberedClass ||
         (fault.bad.kind == BadRow::Kind::kNamedClass && block.faults.size() > 1);
}

bool HasUnknownEncoding(const Block::Fault& fault) {
  return fault.bad.kind == BadRow::Kind::kUnknownEncoding;
}

}  // namespace

RowChecker::RowChecker(Labels labels, bool skip_bad_rows, NoticeCallback notice)
    : labels_(labels), skip_bad_rows_(skip_bad_rows), notice_(std::move(notice)) {}

void RowChecker::Add(const Block& block) {
  NoteClasses(block);
  rows_ += block.rows.size();
  if (block.doubtful_quote_line != 0 && !std::exchange(told_of_quote_, true)) {
    Warn(
        fmt::format("{}, line {}: taking a quoted cell for one row's, although some of its lines "
                    "look like rows; check for a stray quotation mark",
                    block.input_name(), block.doubtful_quote_line));
  }
  if (!block.faults.empty()) {
    const Block::Fault& first = block.faults.front();
    if (!skip_bad_rows_) {
      const bool malformed = !IsOtherClass(block, first) &&
                             first.bad.kind != BadRow::Kind::kSeveralLabels &&
                             !HasUnknownEncoding(first);
      const std::string message =
          Describe(block, first) + (malformed ? " (--skip-bad-rows passes over such rows)" : "");
      if (!first.bad.label.empty()) throw UnfitLabels(message);
      throw InvalidArgument(message);
    }
    // Invalid bytes count as damage only in a stated encoding. Otherwise the encoding is probably
    // wrong, and skipping would drop every row that has an accent.
    const auto undecoded = std::ranges::find_if(block.faults, HasUnknownEncoding);
    if (undecoded != block.faults.end()) {
      throw InvalidArgument(Describe(block, *undecoded) +
                            " (with --encoding UTF-8, such rows are skipped as damaged)");
    }
    if (skipped_ == 0) first_fault_ = Describe(block, first);
    for (const Block::Fault& fault : block.faults) {
      skipped_ += fault.bad.rows;
      const auto now = std::chrono::steady_clock::now();
      if (warnings_ >= kFreeWarnings && now - last_warning_ < kWarningInterval) continue;
      ++warnings_;
      last_warning_ = now;
      Warn(fmt::format("skipping a bad row ({} so far): {}", skipped_, Describe(block, fault)));
    }
  }
  if (const std::optional<std::string> message = ThirdClass(block)) {
    if (!skip_bad_rows_) throw UnfitLabels(*message);
    if (!std::exchange(told_of_third_class_, true)) Warn(*message + "; both count as negative");
  }
}

void RowChecker::NoteClasses(const Block& block) {
  if (std::exchange(input_, block.input_number()) != block.input_number()) {
    zero_line_ = minus_one_line_ = 0;
  }
  if (zero_line_ == 0) zero_line_ = block.zero_line;
  if (minus_one_line_ == 0) minus_one_line_ = block.minus_one_line;
  positives_ = positives_ || block.positive_line != 0;
  negatives_ = negatives_ || zero_line_ != 0 || minus_one_line_ != 0;
}

std::optional<std::string> RowChecker::ThirdClass(const Block& block) const {
  if (labels_ == Labels::kUnused || zero_line_ == 0 || minus_one_line_ == 0) return std::nullopt;
  return fmt::format("{} has {}: line {} has the label 0 and line {} the label -1",
                     block.input_name(),
                     positives_ ? "more than two classes" : "two classes that are both negative",
                     zero_line_, minus_one_line_);
}

std::string RowChecker::Describe(const Block& block, const Block::Fault& fault) const {
  std::string message = fmt::format("{}, line {}, column {}: {} {}", block.input_name(), fault.line,
                                    fault.bad.column, fault.bad.text, fault.bad.problem);
  if (!IsOtherClass(block, fault)) return message;
  std::vector<std::string> classes;
  if (negatives_) classes.emplace_back(minus_one_line_ != 0 ? "-1" : "0");
  if (positives_) classes.emplace_back("1");
  for (const Block::Fault& other : block.faults) {
    if (IsOtherClass(block, other) && classes.size() <= kClassesShownMax &&
        std::find(classes.begin(), classes.end(), other.bad.text) == classes.end()) {
      classes.push_back(other.bad.text);
    }
  }
  if (classes.size() == 2) {
    return fmt::format("{}; if the two classes are {} and {}, name them with --classes", message,
                       classes[0], classes[1]);
  }
  if (classes.size() > kClassesShownMax) classes.back() = "...";
  for (std::size_t i = 0; i < classes.size() && classes.size() > 2; ++i) {
    message += (i == 0 ? "; there are more than two classes: " : ", ") + classes[i];
  }
  if (fault.bad.kind == BadRow::Kind::kNumberedClass && classes.size() > 2) {
    return message + "; to predict a quantity, give --loss squared or poisson";
  }
  return classes.size() == 1 ? message + "; --classes names a model's two classes" : message;
}

void RowChecker::RequireRows(const std::string& name) const {
  if (rows_ > 0) return;
  if (skipped_ == 0) throw InvalidArgument(name + " is empty: it has no rows of data");
  throw UnfitLabels(
      fmt::format("{} has only bad rows, {} in all; the first: {}", name, skipped_, first_fault_));
}

void RowChecker::RequireBothClasses(const std::string& name) const {
  RequireRows(name);
  if (positives_ && negatives_) return;
  throw UnfitLabels(fmt::format(
      "{} has one class only: every row is {} ({} read, {} skipped), and a new model needs both",
      name, positives_ ? "positive" : "negative", rows_, skipped_));
}

void RowChecker::Conclude() const {
  if (skipped_ == 0 || !notice_) return;
  notice_(fmt::format("skipped {} bad {}", skipped_, skipped_ == 1 ? "row" : "rows"));
}

void RowChecker::RefuseOtherTask(const Block& block) {
  RowChecker checker(Labels::kRequired, false, {});
  checker.NoteClasses(block);
  const auto of_label = [](const Block::Fault& fault) {
    return fault.bad.kind != BadRow::Kind::kMalformed && !HasUnknownEncoding(fault);
  };
  const auto count =
      static_cast<std::size_t>(std::count_if(block.faults.begin(), block.faults.end(), of_label));
  if (count >= 2 && count * 10 > block.rows.size()) {
    const auto first = std::find_if(block.faults.begin(), block.faults.end(), of_label);
    throw InvalidArgument(checker.Describe(block, *first));
  }
  if (const std::optional<std::string> message = checker.ThirdClass(block)) {
    throw InvalidArgument(*message);
  }
}

void RowChecker::Warn(const std::string& line) {
  if (notice_) notice_(line);
}

void CheckFirstRows(Reader& reader, const std::string& name, const InputOptions& options,
                    bool skip_bad_rows) {
  Block block;
  RowChecker checker(Labels::kRequired, skip_bad_rows, {});
  if (reader.Peek(kSniffLines, block)) {
    block.Parse();
    if (skip_bad_rows && !options.skip_bad_rows) RowChecker::RefuseOtherTask(block);
    checker.Add(block);
    // The few rows before a pause may all be bad by chance.
    if (checker.skipped() == 0 || options.skip_bad_rows || reader.paused()) return;
  }
  checker.RequireRows(name);
}

}  // namespace cr::learn
