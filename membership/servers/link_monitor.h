#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <set>
#include <span>

#include "membership/servers/liveness.h"

namespace cr::membership {

// Tracks the pairs of servers that are both up, yet cannot reach each other.
class LinkMonitor {
 public:
  // A report of a broken link waits this long for other reports, which show which end is at fault.
  static constexpr Duration kConfirmWait = std::chrono::milliseconds(200);

  struct Report {
    ServerId reporter{};  // This server is up.
    ServerId unreachable{};
  };
  struct Changes {
    bool added = false;
    bool removed = false;
  };

  // `now` is the manager's clock.
  explicit LinkMonitor(const Duration& now) : now_(now) {}

  // Replaces all reports. Those about a server that is not `up` are ignored. If a link is added,
  // the caller must send the round `next_poll`, without which the link cannot be confirmed.
  Changes Update(std::span<const Report> reports, const std::function<bool(ServerId)>& up,
                 PollNumber next_poll);
  // Returns the links whose two ends have both answered a poll since the first report. Until then,
  // the cause may be that one of them has died.
  std::set<Link> Confirmed(const Liveness& live) const;

 private:
  struct FirstReport {
    Duration at{};
    PollNumber next_poll = 0;
  };

  const Duration& now_;
  std::map<Link, FirstReport> reported_;
};

}  // namespace cr::membership
