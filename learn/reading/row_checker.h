#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>

#include <chainring/error.h>

#include "learn/reading/reader.h"
#include "learn/text/options.h"

namespace cr::learn {

// Labels were refused that another task would take, and a table that exists may have that task.
class UnfitLabels : public chainring::InvalidArgument {
 public:
  using InvalidArgument::InvalidArgument;
};

// Checks parsed blocks: refuses or counts their bad rows, and tracks which classes occur. A refusal
// is thrown as InvalidArgument. Not thread-safe.
class RowChecker {
 public:
  RowChecker(Labels labels, bool skip_bad_rows, NoticeCallback notice);

  void Add(const Block& block);

  // Call these at the end of the input. Messages call the input `name`.
  void RequireRows(const std::string& name) const;
  void RequireBothClasses(const std::string& name) const;
  // Tells how many rows were skipped, if any were.
  void Conclude() const;

  // For the first rows of a followed file, whose bad rows will be skipped unasked: refuses labels
  // that are wrong so often that the task, and not the row, is at fault.
  static void RefuseOtherTask(const Block& block);

  std::uint64_t rows() const { return rows_; }
  std::uint64_t skipped() const { return skipped_; }

 private:
  void NoteClasses(const Block& block);
  std::optional<std::string> ThirdClass(const Block& block) const;
  std::string Describe(const Block& block, const Block::Fault& fault) const;
  void Warn(const std::string& line);

  Labels labels_;
  bool skip_bad_rows_;
  NoticeCallback notice_;
  std::uint64_t rows_ = 0;
  std::uint64_t skipped_ = 0;
  std::string first_fault_;
  bool positives_ = false;
  bool negatives_ = false;
  // Inputs may differ in how they write a negative, but one that has both ways has three classes.
  std::size_t input_ = 0;
  std::uint64_t zero_line_ = 0;
  std::uint64_t minus_one_line_ = 0;
  bool told_of_third_class_ = false;
  bool told_of_quote_ = false;
  std::uint64_t warnings_ = 0;
  std::chrono::steady_clock::time_point last_warning_;
};

// A thread-safe RowChecker for several epochs. Only the first epoch counts and warns, so that a bad
// row is reported once.
class SharedRowChecker {
 public:
  SharedRowChecker(bool skip_bad_rows, const NoticeCallback& notice)
      : first_(Labels::kRequired, skip_bad_rows, notice),
        later_(Labels::kRequired, skip_bad_rows, {}) {}

  void Add(const Block& block, std::uint32_t epoch = 0) {
    const std::lock_guard lock(mutex_);
    (epoch == 0 ? first_ : later_).Add(block);
  }
  std::uint64_t skipped() const {
    const std::lock_guard lock(mutex_);
    return first_.skipped();
  }
  // Call this only after the threads have ended.
  const RowChecker& result() const { return first_; }

 private:
  mutable std::mutex mutex_;
  RowChecker first_;
  RowChecker later_;
};

// Refuses input whose first rows, which stay unread, show that training on it is a mistake.
void CheckFirstRows(Reader& reader, const std::string& name, const InputOptions& options,
                    bool skip_bad_rows);

}  // namespace cr::learn
