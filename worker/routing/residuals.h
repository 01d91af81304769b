#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstddef>
#include <cstdint>
#include <vector>

#include "core/base/types.h"

namespace cr::worker {

// What lossy pushes have yet to deliver, a row a key, in two generations of bounded size. When the
// young generation is full, the old one is dropped. Eviction depends only on the sequence of calls,
// so results stay deterministic.
class Residuals {
 public:
  Residuals(std::uint32_t dim, bool dense, std::size_t bytes_max);

  bool has_capacity() const { return pages_max_ > 0; }
  // Null for a key with no residual. Both results are valid until the next call of At.
  float* Find(Key key);
  // Requires has_capacity(). A new row is zeros.
  float* At(Key key);

  std::size_t bytes() const;

 private:
  struct Generation {
    absl::flat_hash_map<Key, std::size_t> pages;  // Where each starts in `values`.
    std::vector<float> values;
  };

  float* FindIn(Generation& generation, Key key) const;

  std::size_t dim_;
  int page_shift_;  // Neighbours in a dense table share a page, and so an entry.
  std::size_t page_floats_;
  std::size_t pages_max_;  // Of one generation.
  Generation young_;
  Generation old_;
};

}  // namespace cr::worker
