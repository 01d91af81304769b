#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <string>

#include "core/base/types.h"

// The statistics that a lane reports for monitoring, as plain values.
// cli/monitor/server_subject.cc gives the name and the meaning of each metric.
namespace cr::server {

// `counts[i]` is the number of values above bound i - 1 and at most bound i. The last count is of
// the values above all bounds.
template <const auto& kBounds>
struct Histogram {
  std::array<std::uint64_t, kBounds.size() + 1> counts{};
  double sum = 0;

  void Observe(std::int64_t value, std::uint64_t times = 1) {
    counts[std::lower_bound(kBounds.begin(), kBounds.end(), value) - kBounds.begin()] += times;
    sum += static_cast<double>(value) * static_cast<double>(times);
  }
  void Add(const Histogram& other) {
    for (std::size_t i = 0; i < counts.size(); ++i) counts[i] += other.counts[i];
    sum += other.sum;
  }
};

inline constexpr auto kLatencyBoundsUs = std::to_array<std::int64_t>(
    {50, 100, 250, 500, 1'000, 2'500, 5'000, 10'000, 25'000, 50'000, 100'000, 250'000, 500'000,
     1'000'000, 2'500'000, 5'000'000, 10'000'000, 30'000'000});
inline constexpr auto kStalenessBounds =
    std::to_array<std::int64_t>({0, 1, 2, 4, 8, 16, 32, 64, 256, 1024});

enum class Refusal : std::uint8_t {
  kResourceExhausted,
  kInvalid,
  kUpdater,
  kSessionEnded,
  kTableDropped
};
inline constexpr std::size_t kRefusals = Raw(Refusal::kTableDropped) + 1;

// TableCounts and LaneCounts count from the server's start. Slices count only at their head.
struct TableCounts {
  std::uint64_t rows_pushed = 0;
  std::uint64_t rows_pulled = 0;
  Histogram<kStalenessBounds> staleness;
};
struct LaneCounts {
  Histogram<kLatencyBoundsUs> push_latency;
  Histogram<kLatencyBoundsUs> pull_latency;
  std::array<std::uint64_t, kRefusals> refused{};
  std::uint64_t resends = 0;
  std::uint64_t clients_dropped = 0;
  std::uint64_t copy_bytes = 0;
  std::uint64_t rows_moved_in = 0;
  std::uint64_t rows_moved_out = 0;
};

struct LaneStats {
  struct Table {
    TableCounts counts;
    std::uint64_t overflowed = 0;
    std::uint64_t memory_bytes = 0;
  };

  // Whether, at some time since this start, the lane was in sync wherever the map placed it.
  bool caught_up = false;
  bool manager_connected = false;
  bool leaving = false;
  bool disk_hangs = false;

  LaneCounts counts;
  std::map<std::string, Table> tables;  // The published tables, by name.
  std::uint64_t cold_rows = 0;
  std::uint64_t clients = 0;
  std::uint64_t parked_pulls = 0;
  std::uint64_t unread_bytes = 0;
  std::uint64_t lag_deltas = 0;
  Duration lag{};
  Duration disk_wait{};
  std::int64_t free_bytes = 0;  // This is for the whole server, and only under a memory limit.
};

}  // namespace cr::server
