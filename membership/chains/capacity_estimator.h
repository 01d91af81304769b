#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <string>

#include "membership/chains/capacity.h"
#include "membership/servers/server_registry.h"
#include "membership/state/map_store.h"

namespace cr::membership {

// The capacity of all servers at one moment.
struct CapacityEstimate {
  std::map<ServerId, Capacity> by_server;  // Covers the servers that have a limit or a full disk.
  std::set<ServerId> unknown;              // These servers are up, but have reported too little.
  std::set<ServerId> full;                 // These servers take no new rows of dense tables.
  std::set<ServerId> over;                 // These full servers have exceeded their limits.
  std::set<ServerId> disk_full;            // The chains of these servers refuse pushes.
  // The estimated memory of an arc that cannot move to disk; zero if no server has a limit.
  std::uint64_t arc_bytes = 0;

  const Capacity& Of(ServerId server) const;
  void NoteCopy(ServerId server, ArcId arc);
  // Returns the servers that could hold a missing copy of the arc, if all of them lack the
  // capacity. Otherwise returns the empty set.
  std::set<ServerId> ServersLackingCapacity(const ClusterMap& map, ArcId arc,
                                            const Liveness& live) const;
  // Returns the message "servers 2, 5 have no room for ...", with the remedy.
  std::string Explain(const std::set<ServerId>& lacking_capacity) const;
};

// Estimates each server's capacity from its heartbeats and the draft's chains. It assumes that all
// arcs have one size, since keys are spread evenly over them.
class CapacityEstimator {
 public:
  // `now` is the manager's clock.
  CapacityEstimator(const MapStore& map_store, const ServerRegistry& registry, const Duration& now)
      : map_store_(map_store), registry_(registry), now_(now) {}

  CapacityEstimate Estimate() const;
  // Corrects an estimate that was too high: the server exceeded its limit, and `copies` copies were
  // cancelled. The server may begin half as many again. That ceiling holds until the server
  // restarts, arcs shrink, or the ceiling expires.
  void OnCopiesCancelled(ServerId server, std::size_t copies, const CapacityEstimate& estimate);

 private:
  struct Ceiling {
    Incarnation incarnation{};
    std::size_t arcs = 0;
    std::uint64_t arc_bytes = 0;
    Duration since{};
    Duration lasts{};
  };

  // Returns the most chains that the server may be a member of.
  std::size_t CeilingOf(ServerId server, std::uint64_t arc_bytes) const;

  const MapStore& map_store_;
  const ServerRegistry& registry_;
  const Duration& now_;
  std::map<ServerId, Ceiling> ceilings_;
};

}  // namespace cr::membership
