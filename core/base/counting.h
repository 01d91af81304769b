#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>

// Sums of a counting table: one of float32 with the updater `sum`. Such a table counts exactly, or
// its push fails.
namespace cr {

// A float holds every whole number up to this one, and only some beyond it.
inline constexpr float kCountExactMax = 0x1p24F;

// Whether a + b would round a count away. Every large float is whole, so two large ones are taken
// for measurements, which may round.
inline bool LosesCount(float a, float b) {
  const float sum = a + b;
  return (sum - a != b || sum - b != a) && std::floor(a) == a && std::floor(b) == b &&
         std::min(std::abs(a), std::abs(b)) <= kCountExactMax;
}

// Returns a + b, or NaN if that would lose a count.
inline float AddCount(float a, float b) {
  const float sum = a + b;
  const bool lost = std::abs(sum) >= kCountExactMax && std::isfinite(sum) && LosesCount(a, b);
  return lost ? std::numeric_limits<float>::quiet_NaN() : sum;
}

// Adds `values` to `sums` as AddCount does.
inline void AddCounts(float* __restrict sums, const float* __restrict values, std::size_t count) {
  constexpr std::size_t kBlock = 32;  // Loops of a fixed length become vector instructions.
  std::size_t at = 0;
  for (; at + kBlock <= count; at += kBlock) {
    int large = 0;
    for (std::size_t i = 0; i < kBlock; ++i) {
      large |= std::abs(sums[at + i] + values[at + i]) >= kCountExactMax ? 1 : 0;
    }
    if (large != 0) break;
    for (std::size_t i = 0; i < kBlock; ++i) sums[at + i] += values[at + i];
  }
  for (; at < count; ++at) sums[at] = AddCount(sums[at], values[at]);
}

}  // namespace cr
