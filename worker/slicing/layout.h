#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "core/map/cluster_map.h"
#include "core/map/ring.h"

namespace cr::worker {

class RecentPulls;

// The fixed settings of a table on which the cutting of its requests depends.
struct Shape {
  explicit Shape(const TableSpec& spec);
  bool dense() const { return dense_size != 0; }
  // Whether a slice may hold rows of this table beside those of others.
  bool shares_slices() const { return !dense() && !sequential && !filtered; }

  std::string name;
  std::uint32_t dim;
  std::uint64_t dense_size;
  bool last_wins;  // The last pushed value of a repeated key counts. Otherwise they are summed.
  bool sequential;
  bool filtered;
  bool counts;  // A sum of repeated keys must not lose a count.
  Precision dtype;
};

// The order in which a client lays out the arcs of a request. Arcs with the same destination are
// neighbours, so that their slices leave as one piece of memory. A layout from an older map is as
// correct, only slower.
struct Layout {
  Layout(const ClusterMap& map, std::size_t slice_bytes);

  Ring ring;
  std::size_t slice_bytes_max;
  std::vector<ArcId> arcs;
  std::vector<std::uint16_t> places;          // The index of each arc in `arcs`.
  std::shared_ptr<RecentPulls> recent_pulls;  // The client's pulls that were cut in this layout.
};

}  // namespace cr::worker
