#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "learn/formats/rows.h"
#include "learn/formats/schema.h"

// A few passes of small steps leave a model of a small input far from its best. Such an input fits
// in memory, though, so its best weights can be computed.
namespace cr::learn {

// An input is small if its rows and their features are at most this many together.
inline constexpr std::size_t kExactFitSizeMax = 2'000'000;

struct Fit {
  std::vector<std::uint64_t> keys;
  std::vector<float> weights;
  // For each key, the sum of its squared gradients at those weights, which tells an updater how
  // firmly the weight is known.
  std::vector<float> squared_gradients;
};

// Solves a regression with an L2 penalty, whose strength is chosen by cross-validation. `rows` are
// scaled, and in random order. A feature that fewer than `count_least` rows hold is left out. It
// calls `between_steps` often, which may throw.
Fit FitExactly(const Rows& rows, const Schema& schema, std::size_t count_least,
               const std::function<void()>& between_steps);

}  // namespace cr::learn
