#pragma once

#include <cstdint>
#include <deque>
#include <mutex>
#include <span>
#include <utility>

#include "learn/model/metrics.h"
#include "learn/text/source.h"
#include "learn/train/train.h"

namespace cr::learn {

// Counts what a run has learned, and reports its progress. Only Count is thread-safe.
class ProgressMeter {
 public:
  ProgressMeter(std::uint32_t window, ProgressCallback progress)
      : progress_(std::move(progress)), recent_(window) {}

  // Counts one batch. `outcomes` are the predictions that were made before the batch was pushed.
  void Count(std::span<const Outcome> outcomes, std::uint32_t epoch);

  std::uint64_t examples() const;
  // Fills in the counts and the metrics of training.
  void Report(TrainReport& report) const;

  void StartPhase();
  // Adds the time and the rate; and while training, the examples and the metrics.
  void Show(TrainProgress progress);

 private:
  struct Sample {
    Clock::time_point time;
    std::uint64_t examples;
  };

  const ProgressCallback progress_;
  Clock::time_point phase_start_;
  std::deque<Sample> samples_;

  mutable std::mutex mutex_;
  std::uint64_t examples_ = 0;
  std::uint64_t pushes_ = 0;
  RunningMetrics first_epoch_;
  RecentMetrics recent_;
};

}  // namespace cr::learn
