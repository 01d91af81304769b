#pragma once

#include <string>

#include "core/map/cluster_map.h"
#include "membership/etcd/options.h"
#include "storage/disk.h"

namespace cr::membership::etcd {

// Refuses a manager's folder that has been used with etcd: any map in it is out of date.
Status CheckNeverUsedWithEtcd(storage::Disk& folder, const std::string& dir);

// The folder of a manager that uses etcd. It is marked as such, and a map that it holds is moved to
// etcd, once. The mark comes first, so that no crash leaves two stores that could both be used.
class Folder {
 public:
  Folder(storage::Disk& disk, std::string dir, const EtcdOptions& options);

  storage::Disk& disk() const { return disk_; }

  // Says whether the folder's map has yet to be copied to `store`, and fails if the two do not go
  // together. With `recover`, neither map counts. Blocks.
  Result<bool> Reconcile(storage::Disk& store, bool recover, bool rival_leads);
  // For the leader, after Reconcile has called for it. Blocks.
  Status MoveTo(storage::Disk& store);

 private:
  Status Mark(const char* stage, ClusterId cluster);

  storage::Disk& disk_;
  const std::string dir_;
  const std::string place_;
  ClusterMap map_;  // The one that is to be moved.
};

}  // namespace cr::membership::etcd
