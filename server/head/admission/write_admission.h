#pragma once

#include "server/frontend/slices.h"
#include "server/head/admission/chain_memory.h"
#include "server/head/admission/new_key_filter.h"
#include "server/head/cold/spiller.h"
#include "server/state/arc_state.h"

namespace cr::server {

// Decides whether a write, whose turn it is, may change rows now. Followers cannot refuse a delta,
// so every limit has to be enforced here, before the head applies the write.
class WriteAdmission {
 public:
  WriteAdmission(ArcState& state, const ClusterMap& map, ChainMemory& memory,
                 const replication::Replica& replica, Spiller& spiller)
      : state_(state),
        map_(map),
        replica_(replica),
        memory_(memory),
        spiller_(spiller),
        new_keys_(map) {}

  // kRetryLater is backpressure: the write consumes nothing, and the client must send it again.
  // An admitted write must consume its sequence. A run may have lost the keys that its table does
  // not store yet; or it may have been refused for good, and then has no rows.
  [[nodiscard]] Admission AdmitWrite(Write& write);
  // Whether the chain has no memory for the write's rows now, but may have soon.
  bool MustWait(const Write& write) const;

  void OnMapChanged() { new_keys_.OnMapChanged(); }

 private:
  void LimitClockSegments(Write& write);
  void AdmitRows(Write& write, TableRun& run);

  ArcState& state_;
  const ClusterMap& map_;
  const replication::Replica& replica_;
  ChainMemory& memory_;
  Spiller& spiller_;
  NewKeyFilter new_keys_;
};

}  // namespace cr::server
