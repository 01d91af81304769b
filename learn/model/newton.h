#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "learn/text/options.h"

namespace cr::learn {

// Rows in memory, whose features are numbered from 1. The bias is number 0, and no row lists it.
struct Design {
  Loss loss = Loss::kLogistic;
  std::vector<std::uint32_t> starts;  // Of each row's features, and then the end of the last.
  std::span<const std::uint32_t> features;
  std::span<const float> values;
  std::vector<double> targets;

  std::size_t rows() const { return targets.size(); }
  std::vector<double> Scores(std::span<const double> weights) const;
};

// Minimises the sum of each row's loss times its importance, plus half the sum of each weight's
// square times its penalty, by Newton's method with conjugate gradients. It goes on from `weights`
// until a step promises less than `tolerance`. It calls `between_steps`
// often, which may throw.
void Minimize(const Design& design, std::span<const double> importances,
              std::span<const double> penalties, double tolerance,
              const std::function<void()>& between_steps, std::vector<double>& weights);

}  // namespace cr::learn
