#pragma once

#include <string>

#include "core/map/cluster_map.h"
#include "membership/etcd/options.h"
#include "storage/disk.h"

namespace cr::membership::etcd {

// Refuses a manager's folder that has been used with etcd, since any map in it is out of date.
Status CheckNeverUsedWithEtcd(storage::Disk& folder, const std::string& dir);

// The folder of a manager that uses etcd. The folder is marked as such, and any map in it is moved
// to etcd, once. The mark is written first, so that no crash leaves two usable copies of the map.
class Folder {
 public:
  Folder(storage::Disk& disk, std::string dir, const EtcdOptions& options);

  storage::Disk& disk() const { return disk_; }

  // Returns whether the folder's map has yet to be copied to `store`, and fails if the two maps
  // conflict. With `recover`, both maps are ignored. Blocks.
  Result<bool> Reconcile(storage::Disk& store, bool recover, bool rival_leads);
  // Copies the folder's map to `store`. Only the leader calls this, after Reconcile has returned
  // true. Blocks.
  Status MoveTo(storage::Disk& store);

 private:
  Status Mark(const char* stage, ClusterId cluster);

  storage::Disk& disk_;
  const std::string dir_;
  const std::string place_;
  ClusterMap map_;  // The map that MoveTo is to copy.
};

}  // namespace cr::membership::etcd
