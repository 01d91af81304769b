#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "core/base/types.h"

namespace cr::membership {

// How many more arcs a server can take under its --memory-limit. The default value is unlimited.
struct Capacity {
  // How many more copies the server may begin, besides those under way.
  std::optional<std::size_t> copies;
  // The arcs whose rows the server still has, sorted. Rejoining their chains needs no new memory.
  std::vector<ArcId> kept;

  bool Keeps(ArcId arc) const { return std::binary_search(kept.begin(), kept.end(), arc); }
  bool Fits(ArcId arc) const { return copies != 0U || Keeps(arc); }
  // Whether a copy of `arc` may begin while `others` are under way. A copy in progress takes more
  // memory than its rows will, so fewer copies run at once as capacity runs out.
  bool FitsBeside(ArcId arc, std::size_t others) const {
    return !copies || Keeps(arc) || *copies > 2 * others;
  }
};

}  // namespace cr::membership
