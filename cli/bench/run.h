#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "cli/bench/workload.h"
#include "cli/output/json.h"

// Runs a workload against a store. Chainring and the baselines in bench/ all go through this.
namespace cr::bench {

inline constexpr std::uint32_t kInFlightMax = 1024;

constexpr std::uint32_t DefaultInFlight(Kind kind) {
  return kind == Kind::kLatency || kind == Kind::kServe ? 1 : 4;
}

// What is measured. Each slot has at most one request under way, whose batch stays valid until it
// has been waited for. Requests are waited for in the order in which they started.
class Store {
 public:
  virtual ~Store() = default;
  virtual void StartPull(std::size_t slot, const Batch& batch) = 0;
  virtual void StartPush(std::size_t slot, const Batch& batch) = 0;
  // Returns a pull's rows, which last until the slot is used again.
  virtual std::span<const float> Wait(std::size_t slot) = 0;
};

// How long requests took, in fixed memory.
class Latencies {
 public:
  using Duration = std::chrono::duration<double, std::micro>;

  void Add(Duration latency);
  void Add(const Latencies& others);
  // To within 0.2%. Both are 0 if there was no request.
  Duration Quantile(double fraction) const;
  Duration longest() const { return longest_; }

 private:
  // By the leading bits of the latency as a float.
  static constexpr int kDroppedBits = 15;
  std::vector<std::uint64_t> counts_ = std::vector<std::uint64_t>(1U << (31 - kDroppedBits));
  std::uint64_t total_ = 0;
  Duration longest_{0};
};

struct Measurement {
  std::uint64_t steps = 0;
  std::uint64_t keys = 0;
  std::uint64_t bytes = 0;  // Of values, in both directions.
  chainring::Seconds elapsed{0};
  Latencies latencies;  // Of single requests.

  void Add(const Measurement& other);
  double PerSecond(std::uint64_t count) const;
  double StallMilliseconds() const;
  cli::Json::Members JsonMembers() const;
};

// How Run::Time departs from the workload's own steps.
struct Schedule {
  // If not 0, steps are due at this rate, and each is timed from when it was due. A stall so counts
  // for every step that it holds up, and not for only one.
  std::uint32_t steps_per_second = 0;
  std::span<const Workload::Request> requests;  // If empty, those of the workload.
};

// Once `stop` is set, each call waits for the requests in flight and throws chainring::Error.
class Run {
 public:
  Run(const Workload& workload, Store& store, std::uint32_t in_flight,
      const std::atomic<bool>& stop)
      : workload_(workload), store_(store), in_flight_(in_flight), stop_(stop) {}

  // Call first, and once.
  Measurement Fill();
  // Starts steps for this long, and waits for them. Each call goes on where the last one ended.
  Measurement Time(chainring::Seconds length, const Schedule& schedule = {});
  // Reads the whole table back. Throws chainring::Error unless it holds what was pushed.
  void Check();

  // Waits for a line on standard input. False at the end of the input.
  bool AwaitCue() const;

 private:
  template <typename Start, typename Finish>
  void ForEachPart(const Start& start, const Finish& finish);
  void ThrowIfStopped() const;

  const Workload& workload_;
  Store& store_;
  const std::uint32_t in_flight_;
  const std::atomic<bool>& stop_;
  std::uint64_t steps_ = 0;
};

}  // namespace cr::bench
