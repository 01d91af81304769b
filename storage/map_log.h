#pragma once

#include <string>

#include "core/map/map_cache.h"
#include "storage/disk.h"

namespace cr::storage {

// Keeps a cluster map in Space::kMeta, as one full map and the differences since.
class MapLog {
 public:
  // `name` tells apart the logs of one store.
  explicit MapLog(const std::string& name) : prefix_("map/" + name + "/") {}

  // Returns a map that is not known() if none is stored.
  Result<MapCache> Load(Disk& disk) const;

  // Adds to `batch` the changes that store `map`, which `update` has just made from the previous
  // map.
  void Append(const ClusterMap& map, const Bytes& update, WriteBatch& batch);
  // Adds to `batch` the changes that replace the log with `map`.
  void Replace(const ClusterMap& map, WriteBatch& batch);

 private:
  std::string prefix_;
  std::size_t bytes_until_replace_ = 0;
};

}  // namespace cr::storage
