#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <condition_variable>
#include <cstdint>
#include <map>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "learn/train/model.h"

namespace cr::learn::testing {

// FTRL-proximal (McMahan et al., 2013) at the trainer's default setting, in a map. It keeps the
// SDK's rules for waiting, so a trainer that would deadlock on a cluster times out here.
class MemoryModel final : public Model {
 public:
  explicit MemoryModel(chainring::Delay delay = 4) : delay_(delay) {}

  std::optional<Schema> StoredSchema() override { return FromAttributes(attributes_, "model"); }
  bool Prepare(const Schema& schema, const Start& /*start*/) override {
    if (attributes_.empty()) attributes_ = ToAttributes(schema);
    return false;
  }
  Scales StoredScales() override { return ScalesIn(attributes_, "model"); }
  void AddScales(const Scales& scales) override { attributes_.merge(ToAttributes(scales)); }
  bool Sequential() override { return delay_ == chainring::Delay::Sequential(); }
  bool StepsShrink() override { return steps_shrink; }

  std::unique_ptr<Member> Join(std::uint32_t rank, std::uint32_t size) override {
    std::unique_lock lock(mutex_);
    if (joined_ % size == 0) clocks_.assign(size, 0);
    ++joined_;
    changed_.notify_all();
    Await(lock, [&] { return joined_ % size == 0; });
    return std::make_unique<Rank>(*this, rank);
  }

  void Pull(std::span<const std::uint64_t> keys, std::span<float> weights) override {
    const std::lock_guard lock(mutex_);
    for (std::size_t i = 0; i < keys.size(); ++i) {
      const auto found = rows_.find(keys[i]);
      weights[i] = found == rows_.end() ? 0 : static_cast<float>(found->second.Weight());
    }
  }

  std::map<std::uint64_t, double> Weights() const {
    std::map<std::uint64_t, double> weights;
    for (const auto& [key, row] : rows_) weights[key] = row.Weight();
    return weights;
  }

  bool steps_shrink = true;
  // Called before each push, and may throw.
  std::function<void(std::uint32_t rank, std::int64_t iteration)> before_push;

 private:
  static constexpr std::int64_t kFinished = INT64_MAX;

  struct Row {
    static constexpr double kAlpha = 0.1;
    double z = 0;
    double n = 0;

    double Weight() const { return -z / ((1 + std::sqrt(n)) / kAlpha + 1); }
    void Update(double gradient) {
      const double next_n = n + gradient * gradient;
      z += gradient - (std::sqrt(next_n) - std::sqrt(n)) / kAlpha * Weight();
      n = next_n;
    }
  };
  using Gradient = std::vector<std::pair<std::uint64_t, float>>;

  class Rank final : public Member {
   public:
    Rank(MemoryModel& model, std::uint32_t rank) : model_(model), rank_(rank) {}

    void Pull(std::span<const std::uint64_t> keys, std::span<float> weights) override {
      const bool bounded = model_.delay_ != chainring::Delay::Eventual();
      if (bounded) model_.AwaitIteration(iteration_ - model_.delay_.iterations);
      model_.Pull(keys, weights);
    }
    void Push(const Update& update) override {
      if (model_.before_push) model_.before_push(rank_, iteration_);
      Gradient gradient;
      for (std::size_t i = 0; i < update.keys.size(); ++i)
        gradient.emplace_back(update.keys[i], update.gradient[i]);
      model_.Advance(rank_, ++iteration_, std::move(gradient));
    }
    void Finish() override {
      model_.Advance(rank_, kFinished, {});
      if (model_.delay_ == chainring::Delay::Sequential()) model_.AwaitIteration(iteration_);
    }

   private:
    MemoryModel& model_;
    std::uint32_t rank_;
    std::int64_t iteration_ = 0;
  };

  void Await(std::unique_lock<std::mutex>& lock, const std::function<bool()>& condition) {
    if (!changed_.wait_for(lock, std::chrono::minutes(1), condition)) {
      throw std::logic_error("the workers are deadlocked");
    }
  }
  std::int64_t Slowest() const { return *std::min_element(clocks_.begin(), clocks_.end()); }
  void AwaitIteration(std::int64_t iteration) {
    std::unique_lock lock(mutex_);
    Await(lock, [&] { return Slowest() >= iteration; });
  }

  void Advance(std::uint32_t rank, std::int64_t clock, Gradient gradient) {
    const std::lock_guard lock(mutex_);
    const std::int64_t slowest = Slowest();
    clocks_[rank] = clock;
    if (delay_ != chainring::Delay::Sequential()) {
      for (const auto& [key, value] : gradient) rows_[key].Update(value);
    } else {
      if (!gradient.empty()) slots_[rank] = std::move(gradient);
      if (Slowest() > slowest) ApplySlots();
    }
    changed_.notify_all();
  }

  void ApplySlots() {
    std::unordered_map<std::uint64_t, float> sums;
    for (const auto& [rank, gradient] : slots_) {
      for (const auto& [key, value] : gradient) sums[key] += value;
    }
    for (const auto& [key, sum] : sums) rows_[key].Update(sum);
    slots_.clear();
  }

  const chainring::Delay delay_;
  Attributes attributes_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::uint32_t joined_ = 0;
  std::vector<std::int64_t> clocks_;
  std::map<std::uint32_t, Gradient> slots_;
  std::unordered_map<std::uint64_t, Row> rows_;
};

}  // namespace cr::learn::testing
