#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "core/base/types.h"

namespace cr::membership {

// What a server can take in under its --memory-limit, as a plain value. By default, anything.
struct Room {
  // How many more copies it may begin, besides those under way.
  std::optional<std::size_t> copies;
  // Arcs whose rows it has from before, so that joining their chains takes no room. Sorted.
  std::vector<ArcId> kept;

  bool Keeps(ArcId arc) const { return std::binary_search(kept.begin(), kept.end(), arc); }
  bool Fits(ArcId arc) const { return copies != 0U || Keeps(arc); }
  // Whether that copy may begin beside others. While it lasts, a copy takes more memory than its
  // rows will, so they go fewer at a time as room runs out.
  bool FitsBeside(ArcId arc, std::size_t others) const {
    return !copies || Keeps(arc) || *copies > 2 * others;
  }
};

}  // namespace cr::membership
