#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "worker/slicing/slices.h"

namespace cr::worker {

// A list of keys, sorted by the place of their arcs in a layout and otherwise in the order given.
struct Partition {
  // The keys of one arc.
  struct Part {
    ArcId arc;
    std::size_t rows;
  };

  static Partition Of(const Shape& shape, const Layout& layout, std::span<const Key> keys);

  std::span<const Key> keys() const {
    return {reinterpret_cast<const Key*>(key_bytes.data()), key_bytes.size() / sizeof(Key)};
  }
  // For each of keys(), its index in the list.
  const std::size_t* order() const {
    return reinterpret_cast<const std::size_t*>(order_bytes.data());
  }
  // False is certain. True may also mean that finding out would have been slow.
  bool MayRepeatKeys() const;

  std::vector<Part> parts;
  Bytes key_bytes;
  Bytes order_bytes;
};

// A push mostly has the keys of a recent pull, so each thread keeps its last few partitions, in
// bounded memory. What Recall returns is what Partition::Of would.
void Remember(const Shape& shape, const Layout& layout, std::span<const Key> keys,
              Partition partition);
std::optional<Partition> Recall(const Shape& shape, const Layout& layout,
                                std::span<const Key> keys);

}  // namespace cr::worker
