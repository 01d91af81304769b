#include "learn/model/metrics.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace cr::learn {
namespace {

constexpr float kBinsPerUnit = 256;
constexpr float kBinnedLogitMax = 16;
constexpr std::size_t kBuckets = std::size_t{1} << 16;
constexpr int kBucketShift = 17;
constexpr std::size_t kScoresPerRead = std::size_t{1} << 16;

// Takes the groups of tied rows, from the lowest score up.
class AucSum {
 public:
  void Add(const ClassCounts& tied) {
    doubled_pairs_ += static_cast<__uint128_t>(tied[1]) * (2 * all_[0] + tied[0]);
    all_[0] += tied[0];
    all_[1] += tied[1];
  }
  std::optional<double> Result() const {
    if (all_[0] == 0 || all_[1] == 0) return std::nullopt;
    return static_cast<double>(doubled_pairs_) /
           (2 * static_cast<double>(all_[0]) * static_cast<double>(all_[1]));
  }

 private:
  __uint128_t doubled_pairs_ = 0;
  ClassCounts all_ = {};
};

std::uint32_t PlaceAmongFloats(float x) {
  const auto bits = std::bit_cast<std::uint32_t>(x == 0 ? 0.0F : x);
  return x < 0 ? ~bits : bits | 0x80000000U;
}

}  // namespace

Outcome::Outcome(bool is_positive, float logit)
    : positive(is_positive), correct((logit > 0) == is_positive) {
  const double against = logit * (1.0 - 2 * positive);
  loss = std::max(against, 0.0) + std::log(1 + std::exp(-std::abs(against)));
  const float above_least = std::clamp(logit + kBinnedLogitMax, 0.0F, 2 * kBinnedLogitMax);
  bin = static_cast<std::uint16_t>(above_least * kBinsPerUnit);
}

Outcome::Outcome(Loss of_quantity, double target, double prediction)
    : loss((prediction - target) * (prediction - target)),
      error(static_cast<float>(prediction - target)),
      kind(of_quantity) {
  if (kind != Loss::kPoisson) return;
  loss = 2 * (prediction - target + (target > 0 ? target * std::log(target / prediction) : 0));
}

RunningMetrics::RunningMetrics()
    : bins_(static_cast<std::size_t>(2 * kBinnedLogitMax * kBinsPerUnit) + 1) {}

void RunningMetrics::Add(std::span<const Outcome> outcomes) {
  for (const Outcome& outcome : outcomes) {
    loss_ += outcome.loss;
    kind_ = outcome.kind;
    squared_errors_ += static_cast<double>(outcome.error) * outcome.error;
    absolute_errors_ += std::abs(outcome.error);
    correct_ += outcome.correct;
    ++bins_[outcome.bin][outcome.positive];
  }
  examples_ += outcomes.size();
}

Evaluation RunningMetrics::Result() const {
  if (examples_ == 0) return {};
  AucSum auc;
  for (const ClassCounts& bin : bins_) auc.Add(bin);
  const auto count = static_cast<double>(examples_);
  return {examples_,
          loss_ / count,
          auc.Result(),
          static_cast<double>(correct_) / count,
          kind_,
          std::sqrt(squared_errors_ / count),
          absolute_errors_ / count};
}

void RecentMetrics::Add(std::span<const Outcome> outcomes) {
  for (const Outcome& outcome : outcomes) {
    if (ring_.size() < window_) {
      ring_.push_back(outcome);
      continue;
    }
    ring_[oldest_] = outcome;
    if (++oldest_ == window_) oldest_ = 0;
  }
}

Evaluation RecentMetrics::Result() const {
  RunningMetrics metrics;
  metrics.Add(ring_);
  return metrics.Result();
}

ExactMetrics::ExactMetrics(std::size_t sorted_max)
    : sorted_max_(sorted_max), scores_(sorted_max * sizeof(std::uint64_t)), buckets_(kBuckets) {}

void ExactMetrics::Add(std::span<const Outcome> outcomes, std::span<const float> logits) {
  running_.Add(outcomes);
  std::vector<std::uint64_t> scores(outcomes.size());
  for (std::size_t i = 0; i < outcomes.size(); ++i) {
    scores[i] = std::uint64_t{PlaceAmongFloats(logits[i])} * 2 + outcomes[i].positive;
    ++buckets_[scores[i] >> kBucketShift];
  }
  scores_.Append(std::as_bytes(std::span(scores)));
}

Evaluation ExactMetrics::Result() const {
  Evaluation result = running_.Result();
  if (result.loss == Loss::kLogistic) result.auc = Auc();
  return result;
}

template <typename Visit>
void ExactMetrics::ForEachScore(std::size_t first_bucket, std::size_t end_bucket,
                                const Visit& visit) const {
  std::vector<std::uint64_t> scores;
  const std::uint64_t count = scores_.size() / sizeof(std::uint64_t);
  for (std::uint64_t done = 0; done < count; done += scores.size()) {
    scores.resize(std::min<std::uint64_t>(count - done, kScoresPerRead));
    scores_.Read(done * sizeof(std::uint64_t), std::as_writable_bytes(std::span(scores)));
    for (const std::uint64_t score : scores) {
      const std::uint64_t bucket = score >> kBucketShift;
      if (bucket >= first_bucket && bucket < end_bucket) visit(score);
    }
  }
}

std::optional<double> ExactMetrics::Auc() const {
  AucSum auc;
  std::vector<std::uint64_t> sorted;
  for (std::size_t first = 0, end = 0; first < kBuckets; first = end) {
    std::uint64_t count = buckets_[end++];
    if (count > sorted_max_) {
      // Too many to sort, but they can differ only in their low bits.
      std::vector<ClassCounts> counts(kBuckets);
      ForEachScore(first, end,
                   [&](std::uint64_t score) { ++counts[score / 2 % kBuckets][score % 2]; });
      for (const ClassCounts& tied : counts) auc.Add(tied);
      continue;
    }
    while (end < kBuckets && count + buckets_[end] <= sorted_max_) count += buckets_[end++];
    if (count == 0) continue;
    sorted.clear();
    ForEachScore(first, end, [&](std::uint64_t score) { sorted.push_back(score); });
    std::sort(sorted.begin(), sorted.end());
    ClassCounts tied = {};
    for (std::size_t i = 0; i < sorted.size(); ++i) {
      ++tied[sorted[i] % 2];
      if (i + 1 == sorted.size() || sorted[i + 1] / 2 != sorted[i] / 2) {
        auc.Add(tied);
        tied = {};
      }
    }
  }
  return auc.Result();
}

}  // namespace cr::learn
