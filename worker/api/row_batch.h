#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "core/base/limits.h"
#include "core/base/types.h"

namespace cr::worker {

// A part of a table, or of its changes. Erasures take effect before the rows do.
struct RowBatch {
  std::size_t size() const { return keys.size() + erased.size(); }
  void Clear() {
    keys.clear();
    values.clear();
    erased.clear();
  }

  std::vector<Key> keys;
  std::vector<float> values;
  std::vector<Key> erased;
};

// How many rows make a batch of a few megabytes.
inline std::size_t BatchRows(std::uint32_t dim) {
  return std::max<std::size_t>(1, 4 * kMiB / (sizeof(Key) + dim * sizeof(float)));
}

}  // namespace cr::worker
