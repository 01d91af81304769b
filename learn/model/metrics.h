#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "learn/model/spill.h"
#include "learn/text/options.h"

// Every row counts once here, whatever its importance weight. In an AUC, a tie counts half.
namespace cr::learn {

// Negatives, then positives.
using ClassCounts = std::array<std::uint64_t, 2>;

// What the metrics need of one row.
struct Outcome {
  Outcome(bool is_positive, float logit);
  Outcome(Loss of_quantity, double target, double prediction);

  double loss;
  float error = 0;        // Of a quantity.
  std::uint16_t bin = 0;  // Of its log-odds.
  bool positive = false;
  bool correct = false;
  Loss kind = Loss::kLogistic;
};

// For endless streams, in constant memory. Its AUC takes log-odds within 1/256 as tied.
class RunningMetrics {
 public:
  RunningMetrics();
  void Add(std::span<const Outcome> outcomes);
  Evaluation Result() const;

 private:
  Loss kind_ = Loss::kLogistic;
  std::uint64_t examples_ = 0;
  std::uint64_t correct_ = 0;
  double loss_ = 0;
  double squared_errors_ = 0;
  double absolute_errors_ = 0;
  std::vector<ClassCounts> bins_;
};

// Running metrics of only the latest `window` rows.
class RecentMetrics {
 public:
  explicit RecentMetrics(std::size_t window) : window_(window) {}
  void Add(std::span<const Outcome> outcomes);
  Evaluation Result() const;

 private:
  std::size_t window_;
  std::vector<Outcome> ring_;
  std::size_t oldest_ = 0;
};

// With an exact AUC. It holds at most `sorted_max` scores in memory twice over, and goes through
// more in passes over a temporary file.
class ExactMetrics {
 public:
  explicit ExactMetrics(std::size_t sorted_max = std::size_t{4} << 20);
  void Add(std::span<const Outcome> outcomes, std::span<const float> logits);
  Evaluation Result() const;

 private:
  template <typename Visit>
  void ForEachScore(std::size_t first_bucket, std::size_t end_bucket, const Visit& visit) const;
  std::optional<double> Auc() const;

  std::size_t sorted_max_;
  RunningMetrics running_;
  Spill scores_;                        // Each is its place among all floats, then its label's bit.
  std::vector<std::uint64_t> buckets_;  // How many have each value of the high bits.
};

}  // namespace cr::learn
