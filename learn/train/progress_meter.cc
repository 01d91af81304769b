#include "learn/train/progress_meter.h"

namespace cr::learn {
namespace {

constexpr std::chrono::seconds kRateInterval{5};

}  // namespace

void ProgressMeter::Count(std::span<const Outcome> outcomes, std::uint32_t epoch) {
  const std::lock_guard lock(mutex_);
  ++pushes_;
  examples_ += outcomes.size();
  if (epoch == 0) first_epoch_.Add(outcomes);
  recent_.Add(outcomes);
}

std::uint64_t ProgressMeter::examples() const {
  const std::lock_guard lock(mutex_);
  return examples_;
}

void ProgressMeter::Report(TrainReport& report) const {
  const std::lock_guard lock(mutex_);
  report.examples = examples_;
  report.pushes = pushes_;
  report.progressive = first_epoch_.Result();
  report.recent = recent_.Result();
}

void ProgressMeter::StartPhase() {
  phase_start_ = Clock::now();
  samples_ = {{phase_start_, 0}};
}

void ProgressMeter::Show(TrainProgress progress) {
  if (!progress_) return;
  if (progress.phase == TrainProgress::Phase::kTraining) {
    const std::lock_guard lock(mutex_);
    progress.examples = examples_;
    progress.recent = recent_.Result();
  }
  const Clock::time_point now = Clock::now();
  samples_.push_back({now, progress.examples});
  while (now - samples_[1].time > kRateInterval) samples_.pop_front();
  const auto [then, examples_then] = samples_.front();
  progress.seconds = chainring::Seconds(now - phase_start_).count();
  if (now > then) {
    progress.examples_per_second = static_cast<double>(progress.examples - examples_then) /
                                   chainring::Seconds(now - then).count();
  }
  progress_(progress);
}

}  // namespace cr::learn
