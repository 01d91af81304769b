#pragma once

#include <array>
#include <string_view>

#include "core/map/cluster_map.h"

namespace cr {

// The names that --durability takes and that the status shows, in the order of Durability's values.
inline constexpr std::array<std::string_view, 3> kDurabilityNames{"async", "log", "fsync"};

inline std::string_view DurabilityName(Durability durability) {
  return kDurabilityNames.at(Raw(durability));
}

}  // namespace cr
