#include "membership/servers/slowness_detector.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "core/base/log_event.h"

namespace cr::membership {
namespace {

// Longer delays all count as this.
constexpr Duration kDelayMeasuredMax = std::chrono::seconds(10);

void LogChange(ServerId id, bool slow) {
  if (slow) {
    LogEvent({.name = "server_slow", .server = id, .level = LogLevel::kWarning},
             fmt::format("server {} is slow", Raw(id)),
             "it or its disk keeps being far later than the others");
  } else {
    LogEvent({"server_timely", id}, fmt::format("server {} is no longer slow", Raw(id)),
             "it has been answering in time");
  }
}

}  // namespace

void SlownessDetector::OnPollsSent() {
  polled_at_.push_back(now_);
  while (now_ - polled_at_.front() > kDelayMeasuredMax) polled_at_.pop_front();
}

Duration SlownessDetector::DelayOf(const LaneLag& lane) const {
  const Duration disk_wait = std::clamp<Duration>(lane.disk_wait, {}, kDelayMeasuredMax);
  const std::size_t back = std::min<std::uint64_t>(lane.polls_unanswered, polled_at_.size());
  return back == 0 ? disk_wait : std::max(disk_wait, now_ - polled_at_[polled_at_.size() - back]);
}

bool SlownessDetector::Judge(std::span<const LaneLag> lanes) {
  std::map<ServerId, Duration> worst;
  for (const LaneLag& lane : lanes) {
    Duration& delay = worst[lane.server];
    delay = std::max(delay, DelayOf(lane));
  }
  std::vector<std::pair<Duration, ServerId>> delays;
  delays.reserve(worst.size());
  for (const auto& [id, delay] : worst) delays.emplace_back(delay, id);
  std::ranges::sort(delays);

  bool changed = false;
  for (std::size_t place = 0; place < delays.size(); ++place) {
    const auto [delay, id] = delays[place];
    // The usual delay is the lower median of the other servers'. A lone server is compared with
    // itself, and so is never slow.
    const std::size_t median = delays.size() < 2 ? 0 : (delays.size() - 2) / 2;
    const Duration usual = delays[delays.size() > 1 && place <= median ? median + 1 : median].first;
    if (!servers_[id].Observe(now_, delay, usual)) continue;
    changed = true;
    LogChange(id, Slow(id));
  }
  return changed;
}

bool SlownessDetector::Slow(ServerId server) const {
  const auto found = servers_.find(server);
  return found != servers_.end() && found->second.slow();
}

}  // namespace cr::membership
