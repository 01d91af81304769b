#pragma once

#include "server/frontend/slices.h"

// The rule for a job's pushes, which core/map/job_positions.h explains.
namespace cr::server {

// Whether the write's last run is a position in a chunk.
bool HasPosition(const Write& write);

// Lets a write that HasPosition keep its rows only if it starts where this arc stands in the chunk.
// The rows of a push that the arc has from an earlier worker are dropped. Any other push is
// refused: it follows one that was refused, and applying it would hide that gap.
void CheckPosition(Write& write);

}  // namespace cr::server
