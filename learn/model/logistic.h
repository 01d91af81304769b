#pragma once

#include <cmath>
#include <cstdint>
#include <span>
#include <vector>

#include "learn/formats/rows.h"
#include "learn/formats/schema.h"
#include "learn/model/loss.h"
#include "learn/model/metrics.h"

namespace cr::learn {

// The arithmetic of logistic or other regression on one batch, with the pairwise term of a
// factorization machine (Rendle, 2010) if there are factors. Reuse it: after the first few, a batch
// takes no allocation.
class LogisticBatch {
 public:
  explicit LogisticBatch(std::uint32_t factors = 0, const Schema& schema = {})
      : factors_(factors),
        loss_(schema.loss),
        version_(schema.version),
        label_scale_(schema.label_scale),
        weight_scale_(schema.weight_scale) {}

  // Finds the distinct keys. `rows` must stay as it is while the calls below are made.
  void Index(const Rows& rows);

  // The bias's key comes first.
  std::span<const std::uint64_t> keys() const { return {keys_.data(), key_count_}; }
  // For the caller to fill in: for each key, its weight and then its factors.
  std::span<float> weights() { return weights_; }

  // For each feature of each row, the index of its key.
  std::span<const std::uint32_t> places() const { return places_; }
  // Whether the key's floats are all zero, as they are for one that has no row in the table.
  bool IsUnseen(std::size_t place) const;
  // For each key, the number of rows that hold it.
  std::vector<std::uint32_t> CountRows() const;

  // The score of each row, which is finite. Under the logistic loss it is the log-odds.
  std::span<const float> Score();
  // The probability or the quantity that a score stands for.
  double Prediction(float score) const { return label_scale_ * MeanAt(loss_, score); }
  // Call Score first.
  std::span<const Outcome> Outcomes();
  // Returns the gradient of the weighted loss, summed over the rows, with one element for each
  // of weights(). Call Score first.
  std::span<const float> Gradient();

 private:
  // False if the keys are too many for a table of that size.
  bool IndexWithin(std::size_t slots);
  void MergeRepeats();
  void BreakSymmetry();
  double ScorePairs(std::size_t r);
  void AddPairGradient(std::size_t r, double error);

  std::size_t factors_;
  Loss loss_;
  int version_;
  double label_scale_;
  double weight_scale_;
  const Rows* rows_ = nullptr;
  std::vector<std::uint32_t> table_;   // Open addressing, of places in keys_. 0 is free.
  std::vector<std::uint32_t> places_;  // For each feature of each row.
  std::vector<std::uint64_t> keys_;    // It only grows.
  std::size_t key_count_ = 0;
  std::vector<float> weights_;
  std::vector<float> logits_;
  std::vector<Outcome> outcomes_;
  // For pairs, the first of a row's features with one key has the sum of their values.
  std::vector<float> pair_values_;
  std::vector<std::uint32_t> first_in_row_;  // For each key: 1 + the index of such a feature.
  std::vector<double> factor_sums_;          // For each row, the sum of its features' factors.
  std::vector<double> pair_scales_;          // For each row.
  std::vector<double> sums_;
  std::vector<float> gradient_;
};

}  // namespace cr::learn
