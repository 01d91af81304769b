#pragma once

#include <map>
#include <vector>

#include "server/frontend/commit_queue.h"
#include "server/frontend/request_counters.h"
#include "server/head/row_writer.h"
#include "server/reads/reader.h"
#include "server/state/arc_state.h"

namespace cr::server {

// For each table, the number of row updates that were skipped because they would have overflowed.
using OverflowCounts = std::map<TableId, std::uint64_t>;

// Applies admitted writes: changes the rows, advances the session's sequence and clock, queues the
// answer, and retries the reads that waited for the write.
//
// Invariant: rows and sequence change in one step, and so travel in one delta. A replica that had
// the rows without the sequence would apply the client's retry a second time.
class WriteApplier {
 public:
  WriteApplier(ArcState& state, const ClusterMap& map, RowWriter& row_writer, CommitQueue& commits,
               Reader& reader, RequestCounters& counters, OverflowCounts& overflowed)
      : state_(state),
        map_(map),
        row_writer_(row_writer),
        commits_(commits),
        reader_(reader),
        counters_(counters),
        overflowed_(overflowed) {}

  // `shard` has the record of the write's sequence. The write's runs must be bound.
  void ApplyWrite(Write write, Shard& shard);
  void ApplyRound(Round round, const TableSpec& spec, Shard& shard);

 private:
  // Adds the keys to the table's count of overflows, and sorts them.
  void CountAndSort(TableId table, std::vector<Key>& overflowed);
  // Records the write, and any refusal, in its session's record, and queues its answer.
  void AdvanceSequence(Write& write, Shard& shard);

  ArcState& state_;
  const ClusterMap& map_;
  RowWriter& row_writer_;
  CommitQueue& commits_;
  Reader& reader_;
  RequestCounters& counters_;
  OverflowCounts& overflowed_;
};

}  // namespace cr::server
