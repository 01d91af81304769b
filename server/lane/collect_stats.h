#pragma once

#include "server/frontend/lane_stats.h"
#include "server/frontend/request_counters.h"
#include "server/lane/manager_link.h"

namespace cr::server {

// The figures that come from a lane's arcs and its meter.
Figures MeasureArcs(const Arcs& arcs, const ArcContext& context, const Meter& meter);

// Whether this start of the server is in sync in all of the lane's chains that it is to be in.
bool InSyncWherePlaced(const ArcContext& context, std::uint32_t lane);

}  // namespace cr::server
