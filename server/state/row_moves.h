#pragma once

#include <span>

#include "server/cold/cold_reader.h"
#include "server/state/arc_state.h"

// How a head moves the rows of a sparse shard between memory and the cold records. A move changes
// no value. It travels in the next delta, so all members keep the same rows in memory.
namespace cr::server {

inline ColdTable ColdTableOf(const Shard& shard) {
  return {shard.table, shard.rows->stored().width()};
}

// Each number must be held. The rows take their marks and stamps along.
void MoveOut(ArcState& state, Shard& shard, const TableSpec& spec,
             std::span<const RowNumber> numbers);
// `record` must be the key's present one. Returns false if the row is in memory already.
bool MoveIn(ArcState& state, Shard& shard, const TableSpec& spec, Key key,
            const ColdRecord& record);

// Erases rows, of any kind of shard, that are in memory or absent, and any records that they left.
void EraseRows(ArcState& state, Shard& shard, Keys keys);

// Writes the `dim` weights of a row that lies in a cold record.
void UnpackWeights(const Rows& rows, const float* stored_row, std::size_t dim, float* out);

// When a cold row was last written, on the clock of its shard's stamps.
Duration LastWriteOf(const ColdRecord& record, Duration stamped_from);

}  // namespace cr::server
