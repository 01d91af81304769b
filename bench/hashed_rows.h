#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include <absl/container/flat_hash_map.h>

#include "cli/bench/workload.h"

namespace cr::bench {

// w -= kLearningRate * g.
void Descend(std::span<float> weights, const float* gradient);

// The sparse table of the ps-lite baseline, with SGD. Every call must have the same `dim`.
class HashedRows {
 public:
  void Push(std::span<const Key> keys, std::size_t dim, const float* gradients);
  // An absent key gives zeros.
  void Pull(std::span<const Key> keys, std::size_t dim, float* out);

 private:
  absl::flat_hash_map<Key, float> scalars_;
  // Wider rows are found first and then visited, so that both steps can prefetch.
  absl::flat_hash_map<Key, std::size_t> offsets_;
  std::vector<float> rows_;  // The first is zeros.
  std::vector<std::size_t> found_;
};

}  // namespace cr::bench
