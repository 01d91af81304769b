#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "worker/slicing/partition.h"

namespace cr::worker {

// The partitions of a client's latest pulls, in bounded memory. A push mostly has the keys of a
// recent pull. It then reuses that pull's partition, and names the pull to the heads in place of
// sending the keys. Thread-safe.
class RecentPulls {
 public:
  // Also gives the partition its `pulled`, unless the pull is too large or too small to remember.
  void Add(std::span<const KeyList> lists, const std::shared_ptr<Partition>& partition);
  // Returns, once, a partition that Partition::Of would make for `lists`; or null.
  std::shared_ptr<Partition> Take(std::span<const KeyList> lists);

 private:
  struct Pull {
    std::uint64_t summary;  // A hash of a few of the keys.
    std::uint64_t dense_size;
    Bytes keys;  // As the caller gave them.
    std::shared_ptr<Partition> partition;
  };

  static bool Matches(const Pull& pull, std::span<const KeyList> lists);

  std::mutex mutex_;
  std::deque<Pull> pulls_;  // The oldest is first.
  std::size_t key_bytes_ = 0;
};

}  // namespace cr::worker
