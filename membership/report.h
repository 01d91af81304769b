#pragma once

#include <span>

#include "membership/figures.h"
#include "membership/ledger.h"
#include "membership/roster.h"
#include "membership/session_watch.h"
#include "membership/surveyor.h"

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
