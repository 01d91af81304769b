#pragma once

#include <map>
#include <set>

#include "server/journal/stored_lane.h"
#include "storage/delta_log.h"

namespace cr::server {

// Rebuilds a store's arcs from their checkpoints and their logged deltas. A damaged arc is left
// incomplete. The methods block, and are called in the order listed.
class ArcLoader {
 public:
  ArcLoader(storage::Disk& disk, const ClusterMap& map) : disk_(disk), map_(map) {}

  // Loads the manifests that lie under the prefix, and their pages.
  Status LoadCheckpoints(std::string_view manifest_prefix);
  // Returns false if the delta should apply but does not, which shows that the log is damaged.
  bool Replay(std::uint64_t record, const storage::LoggedDelta& delta);
  // Fails if the store is sound but needs other plugins.
  Status Finish();

  std::map<ArcId, StoredArc>& arcs() { return arcs_; }
  const std::set<ArcId>& damaged() const { return damaged_; }

 private:
  // Returns null if the ring has no such arc.
  StoredArc* Find(ArcId arc);
  bool Apply(const Bytes& body, StoredArc& stored);
  void MarkDamaged(ArcId arc, StoredArc& stored);

  storage::Disk& disk_;
  const ClusterMap& map_;
  std::map<ArcId, StoredArc> arcs_;
  std::set<ArcId> damaged_;
  Status plugin_error_;
};

// Writes the pages of a complete arc, and gives it a manifest that names them, which the caller
// must store in a batch that erases pages. Blocks.
Status WriteCheckpoint(storage::Disk& disk, ArcId arc, StoredArc& stored, std::uint64_t generation,
                       std::uint64_t log_from);

}  // namespace cr::server
