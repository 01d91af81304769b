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

  // These load the manifests of this format or of format 1, and their pages.
  Status LoadCheckpoints();
  Status LoadCheckpointsOfFormat1();
  // Returns false if the delta should apply but does not, which shows that the log is damaged.
  bool Replay(std::uint64_t record, const storage::LoggedDelta& delta);
  // Fails if the store is sound but needs other plugins, or if its cold rows cannot be read.
  Status Finish();

  std::map<ArcId, StoredArc>& arcs() { return arcs_; }
  const std::set<ArcId>& damaged() const { return damaged_; }

 private:
  // Returns null if the ring has no such arc.
  StoredArc* Find(ArcId arc);
  void TakeManifest(std::string_view key, const std::optional<Manifest>& manifest);
  Status LoadPages();
  // Gives the arc the cold rows that its manifest names.
  void OpenColdRows(ArcId arc, StoredArc& stored);
  bool Apply(const Bytes& body, StoredArc& stored, ArcState::ColdRecords cold_records);
  void MarkDamaged(ArcId arc, StoredArc& stored);

  storage::Disk& disk_;
  const ClusterMap& map_;
  std::map<ArcId, StoredArc> arcs_;
  std::set<ArcId> damaged_;
  Status error_;  // One that is no damage to an arc.
};

// Writes the pages and cold rows of a complete arc, and gives it a manifest that names them, which
// the caller must store in a batch that erases pages. Blocks.
Status WriteCheckpoint(storage::Disk& disk, ArcId arc, StoredArc& stored, std::uint64_t generation,
                       std::uint64_t log_from);

}  // namespace cr::server
