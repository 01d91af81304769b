#pragma once

#include "server/state/arc_state.h"

namespace cr::server {

// Writes the keys of `range` that changed since export number `since`, in the layout that
// core/proto/data.proto gives. Returns how many keys it wrote, which is at most `rows_max`.
//
// Invariant: each change since export N has a stamp of N or later, or else the arc's `forgotten` is
// at least N. So the scan either is complete or fails, even on a table that tracks no changes.
Result<std::size_t> ScanChanges(const Shard& shard, const TableSpec& spec, std::uint32_t since,
                                KeyRange range, std::size_t rows_max, ByteWriter& out);

}  // namespace cr::server
