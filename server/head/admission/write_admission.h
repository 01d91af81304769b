#pragma once

#include "server/frontend/slices.h"
#include "server/head/admission/chain_memory.h"
#include "server/head/admission/new_key_filter.h"
#include "server/state/arc_state.h"

namespace cr::server {

// Decides whether a write, whose turn it is, may change rows now. Followers cannot refuse a delta,
// so every limit has to be enforced here, before the head applies the write.
class WriteAdmission {
 public:
  WriteAdmission(const ClusterMap& map, LaneMemory& lane_memory,
                 const replication::Replica& replica)
      : memory_(lane_memory, replica), new_keys_(map) {}

  // kRetryLater is backpressure: the write consumes nothing, and the client must send it again.
  // An admitted write must consume its sequence. It may have lost the keys that the table does not
  // store yet; or it may have been refused for good, and then has a `refusal` and no rows.
  // `record` is the session's, or null before its first write.
  [[nodiscard]] Admission AdmitWrite(Write& write, const TableSpec& spec, const Shard& shard,
                                     const SessionRecord* record);

  std::int64_t ChainFreeBytes() const { return memory_.FreeBytes(); }

  void AfterCommit() { memory_.AfterCommit(); }
  void OnTick(Duration elapsed) { memory_.OnTick(elapsed); }
  void ForgetDroppedTables() { new_keys_.ForgetDroppedTables(); }

 private:
  [[nodiscard]] Admission AdmitRows(Write& write, const TableSpec& spec, const Shard& shard);

  ChainMemory memory_;
  NewKeyFilter new_keys_;
};

}  // namespace cr::server
