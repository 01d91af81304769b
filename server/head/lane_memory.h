#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <utility>

#include "core/base/limits.h"
#include "core/map/cluster_map.h"
#include "replication/message.h"

namespace cr::server {

// How many more bytes of rows the whole server may take. At 0 it is full, and uses only the places
// of erased rows. Below 0 it is over its limit, and not even those. Null where there is no limit.
using MemoryGauge = std::function<std::int64_t()>;

// The lanes that write to one server: at most all there are, and one for each arc that it holds.
inline std::int64_t SharersIn(const ClusterMap& map) {
  std::int64_t servers = 0;
  std::int64_t lanes = 0;
  for (const auto& [id, server] : map.servers) {
    servers += server.up ? 1 : 0;
    lanes += server.up ? server.lanes : 0;
  }
  if (lanes == 0) return 1;
  const std::int64_t replicas = std::int64_t{map.settings().arcs} * map.settings().replicas;
  return std::min(lanes, replicas / servers + 1);
}

// A lane's view of its server's memory limit.
class Room {
 public:
  explicit Room(MemoryGauge gauge) : gauge_(std::move(gauge)) { Measure(); }

  std::int64_t free() const { return free_; }
  void Measure() {
    if (gauge_) free_ = gauge_();
    unmeasured_ = 0;
  }
  // Rows may have grown by this much.
  void Spend(std::uint64_t bytes) {
    if ((unmeasured_ += bytes) >= kUnmeasuredBytesMax) Measure();
  }

  // A push was refused, because its rows would have taken this much.
  void NoteRefusal(std::uint64_t bytes) {
    refused_bytes_ = std::max<std::uint64_t>(bytes, 1);
    refusal_left_ = kRefusalRemembered;
  }
  void OnTick(Duration elapsed) {
    Measure();
    refusal_left_ -= std::min(elapsed, refusal_left_);
  }
  // Zero unless there was a refusal lately.
  std::uint64_t refused_bytes() const { return refusal_left_ > Duration{} ? refused_bytes_ : 0; }

  // What this lane's heads have let their rows grow by, and their chains have yet to confirm. The
  // room that those chains last reported does not show it.
  std::uint64_t unconfirmed = 0;
  // The rows in the deltas that have yet to commit, which members hold beside their own.
  std::uint64_t in_transit = 0;
  // How many lanes may be spending the same member's room at once, each unaware of the others.
  std::int64_t sharers = 1;

 private:
  static constexpr std::uint64_t kUnmeasuredBytesMax = 256 * kKiB;
  static constexpr Duration kRefusalRemembered = std::chrono::minutes(10);

  MemoryGauge gauge_;
  std::int64_t free_ = replication::kNoLimit;
  std::uint64_t unmeasured_ = 0;
  std::uint64_t refused_bytes_ = 0;
  Duration refusal_left_{};
};

}  // namespace cr::server
