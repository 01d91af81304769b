#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <utility>

#include "core/base/limits.h"
#include "core/map/cluster_map.h"
#include "replication/message.h"
#include "server/state/tuning.h"

namespace cr::server {

// Returns how many more bytes of rows the whole server may take. At 0 the server is full, and a new
// row may only take the place of another. Below 0 the server must give memory back. A server with
// no limit has a null gauge.
using MemoryGauge = std::function<std::int64_t()>;

// Returns how many lanes may be writing to one server at once: at most all the lanes of the
// cluster, and at most one for each arc that the server holds.
inline std::int64_t CompetingLanes(const ClusterMap& map) {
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
class LaneMemory {
 public:
  explicit LaneMemory(MemoryGauge gauge, std::uint64_t transit_bytes = 0)
      : transit_bytes_(transit_bytes), gauge_(std::move(gauge)) {
    Measure();
  }

  std::int64_t free_bytes() const { return free_bytes_; }
  void Measure() {
    if (gauge_) free_bytes_ = gauge_();
    unmeasured_bytes_ = 0;
  }
  // Notes that rows may have grown by `bytes`. The gauge is read only after enough growth.
  void NoteGrowth(std::uint64_t bytes) {
    unmeasured_bytes_ += bytes;
    if (std::cmp_greater_equal(unmeasured_bytes_,
                               std::max(kUnmeasuredBytesMin, free_bytes_ / 256))) {
      Measure();
    }
  }

  // While less than this is in transit, even a full chain takes one more write of any size, so that
  // updates never stop. That write uses the headroom which servers keep for buffers.
  std::uint64_t TransitAllowance() const {
    return std::max<std::uint64_t>(kMiB, transit_bytes_ / competing_lanes);
  }

  // Returns how much the unanswered slices of all clients may be charged. Their true cost depends
  // on buffers and on the disk's pace, so the gauge has the last word.
  std::uint64_t RequestAllowance(const Tuning& tuning) const {
    // The slices that wait for a stuck arc would shut out those for all the others.
    if (stuck_arcs > 0) return UINT64_MAX;
    if (std::cmp_greater(-free_bytes_, tuning.overage_bytes_max)) return 0;
    return tuning.request_bytes + std::max<std::int64_t>(free_bytes_, 0) / 4 / competing_lanes;
  }

  // Notes that a push was refused because its rows would have taken `bytes`.
  void NoteRefusal(std::uint64_t bytes) {
    refused_bytes_ = std::max<std::uint64_t>(bytes, 1);
    refusal_time_left_ = kRefusalRemembered;
  }
  void OnTick(Duration elapsed) {
    Measure();
    refusal_time_left_ -= std::min(elapsed, refusal_time_left_);
  }
  // Returns the size of the last refused push, or zero if none was refused lately.
  std::uint64_t refused_bytes() const {
    return refusal_time_left_ > Duration{} ? refused_bytes_ : 0;
  }

  // The growth that this lane's heads have admitted in deltas that have yet to commit. The free
  // memory that their followers last reported does not reflect it.
  std::uint64_t unconfirmed_bytes = 0;
  // The size of the rows in uncommitted deltas, which members hold in addition to their tables.
  std::uint64_t in_transit_bytes = 0;
  // How many arcs have had a delta in transit for seconds.
  int stuck_arcs = 0;
  // How many lanes may be using up one member's free memory at once, each unaware of the others.
  std::int64_t competing_lanes = 1;

 private:
  static constexpr std::int64_t kUnmeasuredBytesMin = 256 * kKiB;
  static constexpr Duration kRefusalRemembered = std::chrono::minutes(10);

  std::uint64_t transit_bytes_;
  MemoryGauge gauge_;
  std::int64_t free_bytes_ = replication::kNoLimit;
  std::uint64_t unmeasured_bytes_ = 0;
  std::uint64_t refused_bytes_ = 0;
  Duration refusal_time_left_{};
};

}  // namespace cr::server
