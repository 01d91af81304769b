#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "core/base/network.h"
#include "worker/slicing/layout.h"

namespace cr::worker {

// One table's keys in a request.
struct KeyList {
  const Shape* shape;
  std::span<const Key> keys;
  std::uint32_t width;  // The floats that each key has in the request, or in its answer.
};

// Some rows of one part of a request, within a slice.
struct Run {
  std::uint32_t part;
  std::uint32_t rows;
};

// The keys of a request, cut into slices. They are sorted by the place of their arcs in a layout,
// and otherwise stay in the order given, part after part.
struct Partition {
  struct Part {
    std::size_t first_row;  // The keys of all earlier parts.
    std::size_t first_float;
    std::uint32_t width;
  };
  struct Cut {
    ArcId arc;
    std::uint32_t rows = 0;
    std::size_t first_row = 0;
    std::size_t floats = 0;
    std::size_t first_run = 0;
    std::size_t run_count = 0;
  };
  // How a pull last sent one of the slices.
  struct Sending {
    ConnectionId connection{};
    std::uint64_t ticket = 0;
  };

  // There is at least one key. Only a request of one part may be for a dense table.
  static std::shared_ptr<Partition> Of(const Layout& layout, std::span<const KeyList> lists);

  std::span<const Key> keys() const { return key_bytes.As<Key>(); }
  // For each of keys(), its index among the keys of all parts.
  const std::size_t* order() const { return order_bytes.As<std::size_t>().data(); }
  std::span<const Run> RunsOf(const Cut& cut) const {
    return std::span(runs).subspan(cut.first_run, cut.run_count);
  }
  // Whether a part may have a key twice. False is certain, but true may also mean that finding out
  // would have been slow.
  bool MayRepeatKeys() const;

  std::vector<Part> parts;
  std::vector<Cut> cuts;
  std::vector<Run> runs;
  Bytes key_bytes;
  Bytes order_bytes;
  // If a push may reuse this partition, there is one for each cut. Only the node uses them.
  std::vector<Sending> pulled;
};

}  // namespace cr::worker
