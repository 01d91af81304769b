#pragma once

#include <span>
#include <vector>

#include "server/head/captures.h"
#include "server/head/retention.h"
#include "server/head/round_sum.h"

namespace cr::server {

// Changes the rows of an arc as a write asks. It saves the old rows for running captures first,
// undoes the work of a plugin's updater that throws, and reports the change to Retention.
class RowWriter {
 public:
  RowWriter(ArcState& state, Captures& captures, Retention& retention)
      : state_(state), captures_(captures), retention_(retention) {}

  // Both return the keys whose rows are unchanged because they would have overflowed. After an
  // error, all rows are unchanged.
  Result<std::vector<Key>> Apply(WriteKind kind, const TableRun& run);
  Result<std::vector<Key>> Apply(const Round& round, const TableSpec& spec, Shard& shard);

 private:
  // `change` writes the rows of `parts`, and returns the keys that overflowed. Only a single part
  // may have hints.
  template <typename Change>
  Result<std::vector<Key>> WriteRows(const TableSpec& spec, Shard& shard,
                                     std::span<const Keys> parts, RowHints hints, bool runs_updater,
                                     Change change);
  void Erase(const TableSpec& spec, Shard& shard, Keys keys);

  ArcState& state_;
  Captures& captures_;
  Retention& retention_;
};

}  // namespace cr::server
