#pragma once

#include <chrono>

#include "core/base/types.h"

namespace cr::membership {

// Judges whether one server is slow: alive, yet so often late that it holds up its chains.
class Slowness {
 public:
  // Call this once for each round of polls in which the server is up. `delay` is how long the
  // server's oldest unanswered poll, or a commit that waits for its disk, has waited. `usual` is
  // the median of the other servers' delays. Returns whether slow() has changed.
  bool Observe(Duration now, Duration delay, Duration usual);

  bool slow() const { return slow_; }

 private:
  int score_ = 0;
  bool slow_ = false;
  Duration since_{};      // When slow() last changed.
  Duration probation_{};  // The least time for which the server stays marked as slow.
};

}  // namespace cr::membership
