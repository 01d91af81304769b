#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "learn/chunks/chunk_reader.h"
#include "learn/train/catalog.h"
#include "learn/train/learner.h"
#include "learn/train/row_checker.h"

namespace cr::learn {

// Training a chunk at a time, as a schedule hands them out: in a named group, or when following.
class ChunkWork {
 public:
  struct Options {
    std::string group;
    ReadOptions reading;
    bool shuffle = false;
    std::uint64_t seed = 0;
    bool skip_bad_files = false;
  };

  ChunkWork(Options options, Catalog& catalog, Team& team, SharedRowChecker& checker);

  // Each rank calls Run. The call returns once all chunks are done, including those of other
  // workers, and never if the catalog is endless.
  void Run(Learner& learner);

  // Thread-safe.
  std::optional<JobProgress> progress() const;
  std::uint64_t skipped_files() const { return skipped_files_; }

 private:
  class Rank;

  void NoteProgress(const Schedule& schedule);
  void SkipFile(const std::string& input, const std::string& cause);

  const Options options_;
  Catalog& catalog_;
  Team& team_;
  SharedRowChecker& checker_;
  LocalSchedule local_;

  mutable std::mutex mutex_;
  std::optional<JobProgress> progress_;
  std::string last_skipped_;
  std::atomic<std::uint64_t> skipped_files_ = 0;
};

}  // namespace cr::learn
