#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <span>

#include "membership/servers/slowness.h"

namespace cr::membership {

// Finds the slow servers, by comparing how long each keeps the manager's polls and its own commits
// waiting with how long the others do.
class SlownessDetector {
 public:
  // What one lane of a server that is up has outstanding.
  struct LaneLag {
    ServerId server{};
    std::uint64_t polls_unanswered = 0;  // Counted back from the latest round.
    Duration disk_wait{};                // As the lane reported it.
  };

  // `now` is the manager's clock.
  explicit SlownessDetector(const Duration& now) : now_(now) {}

  void OnPollsSent();
  // Call this once for each round of polls. Returns whether the set of slow servers has changed.
  bool Judge(std::span<const LaneLag> lanes);
  // Clears the record of a server that has restarted, or has left the map.
  void Forget(ServerId server) { servers_.erase(server); }

  bool Slow(ServerId server) const;

 private:
  Duration DelayOf(const LaneLag& lane) const;

  const Duration& now_;
  std::deque<Duration> polled_at_;  // When the latest rounds were sent, oldest first.
  std::map<ServerId, Slowness> servers_;
};

}  // namespace cr::membership
