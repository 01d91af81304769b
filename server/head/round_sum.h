#pragma once

#include <vector>

#include "server/frontend/slices.h"
#include "server/rows/rows.h"

namespace cr::server {

// One iteration of a sequential table on one arc: each rank's slices, in rank order. Neither the
// round nor any of its ranks is empty.
using Round = std::vector<std::vector<Write>>;

// Sums each key's values in rank order, and runs the updater once on the sums. The fixed order
// makes the result bit-identical whenever the pushes arrived. Returns the keys whose rows are
// unchanged because they would have overflowed, or lost a count.
std::vector<Key> UpdateWithSum(const Round& round, const TableSpec& spec, Rows& rows);

}  // namespace cr::server
