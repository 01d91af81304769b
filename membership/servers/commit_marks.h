#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "core/map/cluster_map.h"
#include "storage/disk.h"

namespace cr::membership {

// For each arc, the last delta that any server has reported as committed. A folder that claims to
// have everything, and is short of its arc's mark, is an old copy.
//
// Marks change with every push, so they are kept in the manager's own folder and not in the map,
// which would go to every process and into etcd's history each time. A mark that is out of date
// proves less, but nothing wrong.
class CommitMarks {
 public:
  // `map` is the draft. `folder` may report finished writes on any thread.
  CommitMarks(const ClusterMap& map, storage::Disk& folder) : map_(map), folder_(folder) {}

  // Takes up the stored marks, if they are sound and of this cluster. Blocks.
  void Load();
  Position Of(ArcId arc) const;
  void Hear(ArcId arc, Position committed);
  // Stores the marks, if they have changed and were not stored just now.
  void OnTick(Duration now);

 private:
  // Whether the chain has been revived without the delta, which then proves nothing.
  bool Abandoned(ArcId arc, Position committed) const;

  const ClusterMap& map_;
  storage::Disk& folder_;
  std::vector<Position> marks_;
  bool changed_ = false;
  Duration store_at_{};
  std::shared_ptr<std::atomic<bool>> storing_ = std::make_shared<std::atomic<bool>>();
};

}  // namespace cr::membership
