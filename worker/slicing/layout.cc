#include "worker/slicing/layout.h"

#include <algorithm>

#include "core/map/weights.h"
#include "worker/slicing/recent_pulls.h"

namespace cr::worker {

Shape::Shape(const TableSpec& spec)
    : name(spec.name),
      dim(spec.dim),
      dense_size(spec.dense_size),
      last_wins(spec.updater.name == "assign"),
      sequential(spec.mode == Mode::kSequential),
      filtered(spec.filters.any()),
      counts(Counts(spec.updater, spec.dtype)),
      dtype(spec.dtype) {}

Layout::Layout(const ClusterMap& map, std::size_t slice_bytes)
    : ring(map.ring()),
      slice_bytes_max(slice_bytes),
      places(ring.arcs()),
      recent_pulls(std::make_shared<RecentPulls>()) {
  std::vector<std::pair<std::uint64_t, ArcId>> order;
  order.reserve(ring.arcs());
  for (ArcId arc{}; Raw(arc) < ring.arcs(); arc = Next(arc)) {
    std::uint64_t destination = 0;
    if (const std::vector<Member>& members = map.chain(arc).members; !members.empty()) {
      const ServerId head = members.front().server;
      destination = std::uint64_t{Raw(head)} << 32 | map.Find(head)->LaneOf(arc);
    }
    order.emplace_back(destination, arc);
  }
  std::sort(order.begin(), order.end());
  for (const auto& [destination, arc] : order) {
    places[Raw(arc)] = static_cast<std::uint16_t>(arcs.size());
    arcs.push_back(arc);
  }
}

}  // namespace cr::worker
