#include "membership/servers/link_monitor.h"

#include <utility>

#include "core/base/log_event.h"

namespace cr::membership {

LinkMonitor::Changes LinkMonitor::Update(std::span<const Report> reports,
                                         const std::function<bool(ServerId)>& up,
                                         PollNumber next_poll) {
  Changes changes;
  std::map<Link, FirstReport> current;
  for (const auto& [id, other] : reports) {
    if (other == id || !up(other)) continue;
    const Link link = LinkOf(id, other);
    if (const auto known = reported_.find(link); known != reported_.end()) {
      current.insert(*known);
    } else if (current.try_emplace(link, FirstReport{now_, next_poll}).second) {
      changes.added = true;
      LogEvent({"link_broken", id},
               fmt::format("server {} cannot reach server {}", Raw(id), Raw(other)),
               "no answer within --failure-timeout");
    }
  }
  for (const auto& [link, first] : reported_) {
    if (current.contains(link)) continue;
    changes.removed = true;
    if (!up(link.first) || !up(link.second)) continue;
    LogEvent({"link_mended", link.first},
             fmt::format("server {} reaches server {} again", Raw(link.first), Raw(link.second)),
             "neither complains of the other");
  }
  reported_ = std::move(current);
  return changes;
}

std::set<Link> LinkMonitor::Confirmed(const Liveness& live) const {
  std::set<Link> broken;
  for (const auto& [link, first] : reported_) {
    if (now_ - first.at >= kConfirmWait && live.Of(link.first).answered >= first.next_poll &&
        live.Of(link.second).answered >= first.next_poll) {
      broken.insert(link);
    }
  }
  return broken;
}

}  // namespace cr::membership
