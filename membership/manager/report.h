#pragma once

#include <span>

#include "membership/chains/capacity_estimator.h"
#include "membership/clients/session_watch.h"
#include "membership/manager/manager_stats.h"
#include "membership/servers/server_registry.h"
#include "membership/state/map_store.h"

namespace cr::pb {
class Report;
}

namespace cr::membership {

// Describes the draft in `report`. `unanswered` lists the servers that count as up, but whose
// statistics are old.
void WriteReport(const MapStore& map_store, const ServerRegistry& registry,
                 const CapacityEstimate& capacity, const SessionWatch& watch,
                 std::span<const ServerId> unanswered, pb::Report& report);
// Returns the same facts as numbers, for metrics.
ClusterStats CollectClusterStats(const MapStore& map_store, const ServerRegistry& registry,
                                 const CapacityEstimate& capacity, const SessionWatch& watch);

}  // namespace cr::membership
