#pragma once

#include <string>

#include "core/map/map_cache.h"
#include "storage/disk.h"

namespace cr::storage {

// Keeps a cluster map in Space::kMeta, as one whole map and the differences since.
class MapLog {
 public:
  // `name` tells apart the logs of one store.
  explicit MapLog(const std::string& name) : prefix_("map/" + name + "/") {}

  // The stored map; one that is not known() if there is none.
  Result<MapCache> Load(Disk& disk) const;

  // Adds to `batch` what stores `map`, which `update` has just made from the map before it.
  void Append(const ClusterMap& map, const Bytes& update, WriteBatch& batch);
  // Adds to `batch` what replaces the log with `map`.
  void Replace(const ClusterMap& map, WriteBatch& batch);

 private:
  std::string prefix_;
  std::size_t bytes_until_replace_ = 0;
};

}  // namespace cr::storage
