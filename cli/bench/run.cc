#include "cli/bench/run.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cmath>
#include <functional>
#include <string>
#include <thread>

#include <chainring/error.h>
#include <fmt/core.h>

namespace cr::bench {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kStopPollMilliseconds = 200;

}  // namespace

void Latencies::Add(Duration latency) {
  ++counts_[std::bit_cast<std::uint32_t>(static_cast<float>(latency.count())) >> kDroppedBits];
  ++total_;
  longest_ = std::max(longest_, latency);
}

void Latencies::Add(const Latencies& others) {
  std::transform(counts_.begin(), counts_.end(), others.counts_.begin(), counts_.begin(),
                 std::plus());
  total_ += others.total_;
  longest_ = std::max(longest_, others.longest_);
}

Latencies::Duration Latencies::Quantile(double fraction) const {
  const auto wanted = static_cast<std::uint64_t>(std::ceil(fraction * static_cast<double>(total_)));
  std::uint32_t bin = 0;
  for (std::uint64_t seen = counts_[0]; seen < wanted; seen += counts_[bin]) ++bin;
  const auto middle = std::bit_cast<float>((2 * bin + 1) << (kDroppedBits - 1));
  return std::min(Duration(middle), longest_);
}

void Measurement::Add(const Measurement& other) {
  steps += other.steps;
  keys += other.keys;
  bytes += other.bytes;
  elapsed += other.elapsed;
  latencies.Add(other.latencies);
}

double Measurement::PerSecond(std::uint64_t count) const {
  return count == 0 ? 0 : static_cast<double>(count) / elapsed.count();
}

double Measurement::StallMilliseconds() const {
  return std::chrono::duration<double, std::milli>(latencies.longest()).count();
}

cli::Json::Members Measurement::JsonMembers() const {
  return {{"steps", steps},
          {"seconds", elapsed.count()},
          {"keys_per_second", PerSecond(keys)},
          {"bytes_per_second", PerSecond(bytes)},
          {"p50_us", latencies.Quantile(0.5).count()},
          {"p99_us", latencies.Quantile(0.99).count()},
          {"max_stall_ms", StallMilliseconds()}};
}

template <typename Start, typename Finish>
void Run::ForEachPart(const Start& start, const Finish& finish) {
  std::vector<Part> parts(in_flight_);
  std::size_t started = 0;
  std::size_t finished = 0;
  while (true) {
    if (started < workload_.parts() && started - finished < in_flight_ && !stop_) {
      const std::size_t slot = started % in_flight_;
      workload_.MakePart(started++, parts[slot]);
      start(slot, parts[slot]);
    } else if (finished < started) {
      const std::size_t slot = finished++ % in_flight_;
      finish(slot, parts[slot], store_.Wait(slot));
    } else {
      return ThrowIfStopped();
    }
  }
}

Measurement Run::Fill() {
  Measurement fill{.steps = workload_.parts(), .keys = workload_.rows()};
  fill.bytes = fill.keys * workload_.dim() * sizeof(float);
  std::vector<Clock::time_point> starts(in_flight_);
  const Clock::time_point begin = Clock::now();
  ForEachPart(
      [&](std::size_t slot, const Part& part) {
        starts[slot] = Clock::now();
        store_.StartPush(slot, part.batch());
      },
      [&](std::size_t slot, const Part&, std::span<const float>) {
        fill.latencies.Add(Clock::now() - starts[slot]);
      });
  fill.elapsed = Clock::now() - begin;
  return fill;
}

Measurement Run::Time(chainring::Seconds length, const Schedule& schedule) {
  struct Step {
    Batch batch;
    std::size_t requests_started = 0;  // 0 while the slot is idle.
    Clock::time_point request_start;
  };
  const std::span<const Workload::Request> requests =
      schedule.requests.empty() ? workload_.requests() : schedule.requests;
  std::vector<Step> steps(in_flight_);
  Measurement result;
  std::size_t busy = 0;
  const Clock::time_point begin = Clock::now();
  std::size_t slot = 0;
  do {
    Step& step = steps[slot];
    if (step.requests_started > 0) store_.Wait(slot);
    Clock::time_point now = Clock::now();
    if (step.requests_started > 0) result.latencies.Add(now - step.request_start);
    if (step.requests_started == requests.size()) {
      step.requests_started = 0;
      --busy;
    }
    if (step.requests_started == 0 && schedule.steps_per_second != 0) {
      now = begin +
            std::chrono::nanoseconds(result.steps * 1'000'000'000 / schedule.steps_per_second);
      if (now - begin < length) std::this_thread::sleep_until(now);
    }
    const bool starts_step = step.requests_started == 0 && now - begin < length && !stop_;
    if (starts_step) {
      step.batch = workload_.BatchOf(steps_ + result.steps++);
      ++busy;
    }
    if (starts_step || step.requests_started > 0) {
      step.request_start = now;
      requests[step.requests_started++] == Workload::Request::kPull
          ? store_.StartPull(slot, step.batch)
          : store_.StartPush(slot, step.batch);
    }
    slot = (slot + 1) % in_flight_;
  } while (busy > 0);
  result.elapsed = Clock::now() - begin;
  result.keys = result.steps * workload_.keys_per_step();
  result.bytes = result.steps * workload_.bytes_per_step();
  steps_ += result.steps;
  ThrowIfStopped();
  return result;
}

void Run::Check() {
  const std::vector<float> expected = workload_.Expected(steps_);
  const std::size_t dim = workload_.dim();
  std::uint64_t right = 0;
  std::string example;
  ForEachPart([&](std::size_t slot, const Part& part) { store_.StartPull(slot, part.batch()); },
              [&](std::size_t, const Part& part, std::span<const float> rows) {
                const bool listed = !part.keys.empty();
                for (std::size_t i = 0; i < std::min(rows.size(), part.values.size()) / dim; ++i) {
                  const float* want = &expected[(listed ? part.rows[i] : i) * dim];
                  const auto [wanted, got] = std::mismatch(want, want + dim, &rows[i * dim]);
                  if (wanted == want + dim) {
                    ++right;
                  } else if (example.empty()) {
                    example = fmt::format("; the key {} has {} in place of {}",
                                          listed ? part.keys[i] : i, *got, *wanted);
                  }
                }
              });
  if (right == workload_.rows()) return;
  throw chainring::Error(fmt::format("{} of {} rows do not hold what was pushed{}",
                                     workload_.rows() - right, workload_.rows(), example));
}

bool Run::AwaitCue() const {
  for (char byte = 0; byte != '\n';) {
    ThrowIfStopped();
    pollfd input{.fd = STDIN_FILENO, .events = POLLIN};
    if (poll(&input, 1, kStopPollMilliseconds) <= 0) continue;
    const ssize_t size = read(STDIN_FILENO, &byte, 1);
    if (size == 0 || (size < 0 && errno != EINTR && errno != EAGAIN)) return false;
  }
  return true;
}

void Run::ThrowIfStopped() const {
  if (stop_) throw chainring::Error("got a signal to stop");
}

}  // namespace cr::bench
