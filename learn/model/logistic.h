#pragma once

#include <cmath>
#include <cstdint>
#include <span>
#include <vector>

#include "learn/formats/rows.h"

namespace cr::learn {

inline double Sigmoid(double logit) { return 1 / (1 + std::exp(-logit)); }

// The arithmetic of logistic regression on one batch, with the pairwise term of a factorization
// machine (Rendle, 2010) if there are factors. No result depends on what the keys are, only
// on where they repeat. Reuse it: after the first few, a batch takes no allocation.
class LogisticBatch {
 public:
  explicit LogisticBatch(std::uint32_t factors = 0) : factors_(factors) {}

  // Finds the distinct keys. `rows` must stay as it is while the calls below are made.
  void Index(const Rows& rows);

  // The bias's key comes first.
  std::span<const std::uint64_t> keys() const { return {keys_.data(), key_count_}; }
  // For the caller to fill in: for each key, its weight and then its factors.
  std::span<float> weights() { return weights_; }

  // The log-odds of each row, which are finite.
  std::span<const float> Score();
  // Returns the gradient of the weighted log-loss, summed over the rows, with one element for each
  // of weights(). Call Score first.
  std::span<const float> Gradient();

 private:
  // False if the keys are too many for a table of that size.
  bool IndexWithin(std::size_t slots);
  double ScorePairs(std::size_t r);
  void AddPairGradient(std::size_t r, double error);

  std::size_t factors_;
  const Rows* rows_ = nullptr;
  std::vector<std::uint32_t> table_;   // Open addressing, of places in keys_. 0 is free.
  std::vector<std::uint32_t> places_;  // For each feature of each row.
  std::vector<std::uint64_t> keys_;    // It only grows.
  std::size_t key_count_ = 0;
  std::vector<float> weights_;
  std::vector<float> logits_;
  std::vector<double> factor_sums_;  // For each row, the sum of its features' factors.
  std::vector<double> pair_scales_;  // For each row.
  std::vector<double> sums_;
  std::vector<float> gradient_;
};

}  // namespace cr::learn
