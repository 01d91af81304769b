#pragma once

#include <cstdint>

#include "cli/bench/run.h"

// The workload `serve`: one thread reads, while another may train the same rows.
namespace cr::bench {

inline constexpr std::uint32_t kTrainerInFlight = 16;
// The trainer keeps to a pace, so that every store is read under the same load.
inline constexpr std::uint32_t kPushesPerSecond = 400;

struct Served {
  Measurement reads;
  Measurement training;

  void Add(const Served& other);
  cli::Json::Members JsonMembers() const;
};

// `trainer` may be null. With a rate of 0, each read starts as soon as the last is done.
Served Serve(Run& reader, Run* trainer, chainring::Seconds length, std::uint32_t reads_per_second);

}  // namespace cr::bench
