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

// Describes the draft. `unanswered` are servers that count as up, but whose figures are old.
void WriteReport(const Ledger& ledger, const Roster& roster, const Survey& survey,
                 const SessionWatch& watch, std::span<const ServerId> unanswered,
                 pb::Report& report);
// The same in numbers.
ClusterFigures MeasureCluster(const Ledger& ledger, const Roster& roster, const Survey& survey,
                              const SessionWatch& watch);

}  // namespace cr::membership
