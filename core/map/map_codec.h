#pragma once

#include <vector>

#include "core/base/bytes.h"
#include "core/base/status.h"
#include "core/map/cluster_map.h"

namespace cr {

namespace pb {
class JobInput;
class TableSpec;
}  // namespace pb

// What an update changed. The records themselves are in the map, or gone from it.
struct MapChanges {
  bool applied = false;
  std::vector<ArcId> arcs;  // Whose chain or target changed.
  std::vector<ServerId> servers;
  std::vector<TableId> tables;
  std::vector<SessionId> sessions;
  std::vector<GroupId> groups;
};

// A serialized pb::MapUpdate that turns `from` into `to`. From ClusterMap{}, it is the whole map.
Bytes EncodeUpdate(const ClusterMap& from, const ClusterMap& to);

// Applies a difference from the map's version, or a newer whole map; any other update is passed
// over, and not `applied`. One that is malformed, of another cluster, or would leave the map
// inconsistent is an error and changes nothing.
Result<MapChanges> ApplyUpdate(const Bytes& update, ClusterMap& map);

void Encode(const TableSpec& spec, pb::TableSpec& out);
// Normalizes it too.
Result<TableSpec> Decode(const pb::TableSpec& spec);

void Encode(const InputInfo& input, pb::JobInput& out);
Result<InputInfo> Decode(const pb::JobInput& input);

}  // namespace cr
