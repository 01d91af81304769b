#pragma once

#include <cstdint>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "core/map/cluster_map.h"
#include "membership/chains/capacity.h"
#include "membership/servers/liveness.h"

namespace cr::membership {

// A server, as placement sees it.
struct Host {
  enum class Standing : std::uint8_t {
    kActive,   // Takes its share.
    kKept,     // Expected back soon: keeps its places, and takes no new ones.
    kEvicted,  // Gives up each place that another can take.
  };

  ServerId id{};
  std::string zone;  // Empty for a zone of its own.
  Standing standing = Standing::kActive;
  Room room;
};

// Each arc's next target, made from its present one with few changes. Pure, and changes nothing
// when given its own result. `hosts` is in order of id, and has every server of the chains.
//
// In order of priority, and as far as the active hosts allow: a target has `replicas` servers, none
// evicted or without room for it, and no two with a broken link; they are in different zones; and
// the numbers of arcs that any two servers hold, and that they lead, differ by at most one.
std::vector<std::vector<ServerId>> PlaceArcs(std::span<const Chain> chains,
                                             std::span<const Host> hosts, std::uint32_t replicas,
                                             const std::set<Link>& broken = {});

// For each host, its room less the copies that the chains' targets have yet to begin on it; but at
// most 1. While these stay the same, a change of room does not change what PlaceArcs gives.
std::vector<std::ptrdiff_t> RoomToSpare(std::span<const Chain> chains, std::span<const Host> hosts);

}  // namespace cr::membership
