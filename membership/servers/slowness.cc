#include "membership/servers/slowness.h"

#include <algorithm>

namespace cr::membership {
namespace {

using namespace std::chrono_literals;

// A server is late if its delay is at least this long, and this many times the usual delay. The
// ratio keeps an overload of the entire cluster from being blamed on any one server.
constexpr Duration kLateMin = 100ms;
constexpr int kLateRatio = 4;
// A late round adds twice what a timely one subtracts. So a server that is always late is slow
// after 3 s, and one that is late less than a third of the time never is.
constexpr int kLateScore = 2;
constexpr int kSlowScore = 60;
// A slow disk looks fine once it has no work, so each relapse doubles the time that a server is
// kept out. A server that has been timely for the longest probation starts afresh.
constexpr Duration kProbationMin = 10s;
constexpr Duration kProbationMax = 1h;

}  // namespace

bool Slowness::Observe(Duration now, Duration delay, Duration usual) {
  const bool late = delay >= kLateMin && delay > kLateRatio * usual;
  score_ = std::clamp(score_ + (late ? kLateScore : -1), 0, kSlowScore);
  if (slow_ ? score_ > 0 || now - since_ < probation_ : score_ < kSlowScore) return false;
  if (!slow_) {
    const bool relapse = now - since_ < kProbationMax;
    probation_ = std::clamp(relapse ? 2 * probation_ : Duration{}, kProbationMin, kProbationMax);
  }
  slow_ = !slow_;
  since_ = now;
  return true;
}

}  // namespace cr::membership
