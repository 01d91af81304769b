#pragma once

#include <algorithm>
#include <cmath>

#include "learn/text/options.h"

// Each loss as a function of a row's score. Under the squared loss, targets are in units of the
// model's label_scale.
namespace cr::learn {

// A Poisson mean stays within e to this power and its inverse, and so within a float.
inline constexpr double kPoissonScoreMax = 45;

inline double Sigmoid(double logit) { return 1 / (1 + std::exp(-logit)); }

// The expected target. The loss's derivative is this, less the target.
inline double MeanAt(Loss loss, double score) {
  if (loss == Loss::kLogistic) return Sigmoid(score);
  if (loss == Loss::kSquared) return score;
  return std::exp(std::clamp(score, -kPoissonScoreMax, kPoissonScoreMax));
}

// The loss's second derivative.
inline double CurvatureAt(Loss loss, double mean) {
  return loss == Loss::kLogistic ? mean * (1 - mean) : loss == Loss::kSquared ? 1 : mean;
}

// Up to a term that does not depend on the score.
inline double LossAt(Loss loss, double score, double target) {
  if (loss == Loss::kSquared) return (score - target) * (score - target) / 2;
  if (loss == Loss::kPoisson) return std::exp(score) - target * score;
  return std::max(score, 0.0) + std::log1p(std::exp(-std::abs(score))) - target * score;
}

}  // namespace cr::learn
