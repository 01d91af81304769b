#include "learn/model/newton.h"

#include <numeric>

#include "learn/model/loss.h"

namespace cr::learn {
namespace {

using Vector = std::vector<double>;

constexpr int kStepsMax = 50;
constexpr int kProductsPerStepMax = 100;
constexpr int kHalvingsMax = 30;
// A direction is good enough once its residual's squared length has shrunk to this share.
constexpr double kResidualShare = 0.01;

double Dot(std::span<const double> a, std::span<const double> b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

double Score(const Design& design, std::size_t row, std::span<const double> weights) {
  double score = weights[0];
  for (std::uint32_t i = design.starts[row]; i < design.starts[row + 1]; ++i) {
    score += weights[design.features[i]] * design.values[i];
  }
  return score;
}

void AddRow(const Design& design, std::size_t row, double times, Vector& sums) {
  sums[0] += times;
  for (std::uint32_t i = design.starts[row]; i < design.starts[row + 1]; ++i) {
    sums[design.features[i]] += times * design.values[i];
  }
}

// The objective's second-order expansion at some weights.
class Expansion {
 public:
  Expansion(const Design& design, std::span<const double> importances,
            std::span<const double> penalties, const Vector& weights, const Vector& scores)
      : design_(design),
        penalties_(penalties),
        gradient_(weights.size()),
        diagonal_(penalties.begin(), penalties.end()),
        curvatures_(design.rows()) {
    for (std::size_t j = 0; j < weights.size(); ++j) gradient_[j] = penalties[j] * weights[j];
    for (std::size_t r = 0; r < design.rows(); ++r) {
      if (importances[r] == 0) continue;
      const double mean = MeanAt(design.loss, scores[r]);
      AddRow(design, r, importances[r] * (mean - design.targets[r]), gradient_);
      curvatures_[r] = importances[r] * CurvatureAt(design.loss, mean);
      diagonal_[0] += curvatures_[r];
      for (std::uint32_t i = design.starts[r]; i < design.starts[r + 1]; ++i) {
        diagonal_[design.features[i]] += curvatures_[r] * design.values[i] * design.values[i];
      }
    }
  }

  const Vector& gradient() const { return gradient_; }

  // Returns about the step to the expansion's minimum. The diagonal preconditions the search.
  Vector Step(const std::function<void()>& between_steps) const {
    const std::size_t size = gradient_.size();
    Vector step(size);
    Vector residual(size);
    Vector direction(size);
    Vector product(size);
    for (std::size_t j = 0; j < size; ++j) {
      residual[j] = -gradient_[j];
      direction[j] = residual[j] / diagonal_[j];
    }
    double length = Dot(residual, direction);
    const double enough = kResidualShare * length;
    for (int round = 0; round < kProductsPerStepMax && length > enough; ++round) {
      between_steps();
      MultiplyByHessian(direction, product);
      const double stride = length / Dot(direction, product);
      double next_length = 0;
      for (std::size_t j = 0; j < size; ++j) {
        step[j] += stride * direction[j];
        residual[j] -= stride * product[j];
        product[j] = residual[j] / diagonal_[j];
        next_length += residual[j] * product[j];
      }
      const double kept = next_length / length;
      for (std::size_t j = 0; j < size; ++j) direction[j] = product[j] + kept * direction[j];
      length = next_length;
    }
    return step;
  }

 private:
  void MultiplyByHessian(const Vector& vector, Vector& product) const {
    for (std::size_t j = 0; j < vector.size(); ++j) product[j] = penalties_[j] * vector[j];
    for (std::size_t r = 0; r < design_.rows(); ++r) {
      if (curvatures_[r] != 0)
        AddRow(design_, r, curvatures_[r] * Score(design_, r, vector), product);
    }
  }

  const Design& design_;
  std::span<const double> penalties_;
  Vector gradient_;
  Vector diagonal_;
  Vector curvatures_;  // For each row.
};

}  // namespace

Vector Design::Scores(std::span<const double> weights) const {
  Vector scores(rows());
  for (std::size_t r = 0; r < rows(); ++r) scores[r] = Score(*this, r, weights);
  return scores;
}

void Minimize(const Design& design, std::span<const double> importances,
              std::span<const double> penalties, double tolerance,
              const std::function<void()>& between_steps, Vector& weights) {
  const auto objective = [&](const Vector& at, const Vector& scores) {
    double sum = 0;
    for (std::size_t j = 0; j < at.size(); ++j) sum += penalties[j] * at[j] * at[j] / 2;
    for (std::size_t r = 0; r < design.rows(); ++r) {
      if (importances[r] != 0)
        sum += importances[r] * LossAt(design.loss, scores[r], design.targets[r]);
    }
    return sum;
  };
  Vector scores = design.Scores(weights);
  double value = objective(weights, scores);
  for (int round = 0; round < kStepsMax; ++round) {
    const Expansion expansion(design, importances, penalties, weights, scores);
    const Vector step = expansion.Step(between_steps);
    const double promise = -Dot(expansion.gradient(), step) / 2;
    Vector next(weights.size());
    double share = 1;
    for (int halvings = 0;; ++halvings, share /= 2) {
      if (halvings == kHalvingsMax || !(promise > 0)) return;
      for (std::size_t j = 0; j < next.size(); ++j) next[j] = weights[j] + share * step[j];
      scores = design.Scores(next);
      const double next_value = objective(next, scores);
      if (!(next_value <= value - share * promise / 10)) continue;
      value = next_value;
      break;
    }
    weights = std::move(next);
    if (promise < tolerance) return;
  }
}

}  // namespace cr::learn
