#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "core/map/cluster_map.h"
#include "storage/disk.h"

namespace cr::membership {

// Records, for each arc, the last delta that any server has reported as committed. A folder that
// claims to be lossless, yet is behind its arc's mark, is an old copy.
//
// Marks change with every push, so they are stored in the manager's own folder. In the map, each
// change would go to every process and into etcd's history. A stale mark detects fewer old copies,
// but never accuses a current one.
class CommitMarks {
 public:
  // `map` is the draft. `folder` may report finished writes on any thread.
  CommitMarks(const ClusterMap& map, storage::Disk& folder) : map_(map), folder_(folder) {}

  // Loads the stored marks, if they are intact and belong to this cluster. Blocks.
  void Load();
  Position Of(ArcId arc) const;
  void Advance(ArcId arc, Position committed);
  // Stores the marks if they have changed, at most a few times a second.
  void OnTick(Duration now);

 private:
  // Whether the chain has been revived without that delta. A folder may then lack it legitimately.
  bool Abandoned(ArcId arc, Position committed) const;

  const ClusterMap& map_;
  storage::Disk& folder_;
  std::vector<Position> marks_;
  bool changed_ = false;
  Duration store_at_{};
  std::shared_ptr<std::atomic<bool>> storing_ = std::make_shared<std::atomic<bool>>();
};

}  // namespace cr::membership
