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
  enum class Availability : std::uint8_t {
    kActive,   // The host takes its share of the arcs.
    kKept,     // The host is expected back soon: it keeps its arcs, and takes no new ones.
    kEvicted,  // The host gives up each arc that another can take.
  };

  ServerId id{};
  std::string zone;  // Empty if the host is a zone of its own.
  Availability availability = Availability::kActive;
  Capacity capacity;
};

// Computes each arc's next target from its present one, with few changes. The function is pure and
// idempotent. `hosts` must be sorted by id, and include every server of the chains.
//
// Its goals, in order of priority and as far as the active hosts allow, are:
// 1. A target has `replicas` servers, none evicted or short of capacity, and no broken link.
// 2. A target's servers are in different zones.
// 3. Any two servers differ by at most one in the arcs that they hold, and that they lead.
std::vector<std::vector<ServerId>> PlaceArcs(std::span<const Chain> chains,
                                             std::span<const Host> hosts, std::uint32_t replicas,
                                             const std::set<Link>& broken = {});

// Returns each host's capacity less the copies that the targets have yet to begin on it, capped at
// 1. While these values stay the same, a change of capacity cannot change the result of PlaceArcs.
std::vector<std::ptrdiff_t> SpareCapacity(std::span<const Chain> chains,
                                          std::span<const Host> hosts);

}  // namespace cr::membership
