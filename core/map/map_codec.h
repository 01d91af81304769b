#pragma once

#include <vector>

#include "core/base/bytes.h"
#include "core/base/status.h"
#include "core/map/cluster_map.h"

namespace cr {

namespace pb {
class JobInput;
class Retention;
class TableSpec;
}  // namespace pb

// The ids of the records that an update added, changed or removed.
struct MapChanges {
  bool applied = false;
  std::vector<ArcId> arcs;  // The arcs whose chain or target changed.
  std::vector<ServerId> servers;
  std::vector<TableId> tables;
  std::vector<SessionId> sessions;
  std::vector<GroupId> groups;
};

// Serializes a pb::MapUpdate that turns `from` into `to`. From ClusterMap{}, that is a full map.
Bytes EncodeUpdate(const ClusterMap& from, const ClusterMap& to);

// Applies a difference from the map's version, or a newer full map. Any other update is ignored,
// and `applied` is false. An update that is malformed, is of another cluster, or would leave the
// map inconsistent is an error and changes nothing.
Result<MapChanges> ApplyUpdate(const Bytes& update, ClusterMap& map);

void Encode(const TableSpec& spec, pb::TableSpec& out);
// The result is normalized.
Result<TableSpec> Decode(const pb::TableSpec& spec);

void Encode(const RetentionSpec& retention, pb::Retention& out);
RetentionSpec Decode(const pb::Retention& retention);

void Encode(const InputInfo& input, pb::JobInput& out);
Result<InputInfo> Decode(const pb::JobInput& input);

}  // namespace cr
