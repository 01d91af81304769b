#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "learn/chunks/chunk_reader.h"
#include "learn/reading/row_checker.h"
#include "learn/train/catalog.h"
#include "learn/train/learner.h"
#include "learn/train/scaling.h"

namespace cr::learn {

// Training a chunk at a time, as a schedule hands them out: in a named group, or when following.
class ChunkWork {
 public:
  struct Options {
    std::string group;  // Empty if the user has named none.
    ReadOptions reading;
    bool shuffle = false;
    bool skip_bad_files = false;
  };

  ChunkWork(Options options, Catalog& catalog, Team& team, SharedRowChecker& checker,
            Scaling& scaling);

  // Each rank calls Run. The call returns once all chunks are done, including those of other
  // workers, and never if the catalog is endless.
  void Run(Learner& learner);

  // Thread-safe.
  std::optional<JobProgress> progress() const;
  std::uint64_t skipped_files() const { return skipped_files_; }

 private:
  class Rank;

  // Unless `now`, it keeps to a tenth of a thread, since it goes through all of the job's inputs.
  void NoteProgress(Schedule& schedule, bool now);
  // Throws InvalidArgument if all that is left is for files that this process lacks.
  bool Finished(Schedule& schedule) const;
  void SkipFile(const std::string& input, const std::string& cause);

  const Options options_;
  Catalog& catalog_;
  Team& team_;
  SharedRowChecker& checker_;
  Scaling& scaling_;

  std::mutex progress_mutex_;
  Clock::time_point next_progress_;

  mutable std::mutex mutex_;
  std::optional<JobProgress> progress_;
  std::string last_skipped_;
  std::atomic<std::uint64_t> skipped_files_ = 0;
};

}  // namespace cr::learn
