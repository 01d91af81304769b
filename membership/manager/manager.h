#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "core/base/network.h"
#include "core/base/status.h"
#include "core/map/cluster_map.h"
#include "storage/disk.h"

namespace cr::membership {

struct ManagerStats;

// Settings as the operator gave them. One that is left out keeps its stored value, or takes its
// default in a new cluster.
struct SettingsFlags {
  std::optional<std::uint32_t> arcs;  // Must match the stored number, if there is one.
  std::optional<std::uint32_t> replicas;
  // If this is left out while `replicas` is new or changes, it becomes half of that, rounded up.
  std::optional<std::uint32_t> min_copies;
  std::optional<Durability> durability;
  std::optional<Duration> flush_interval;
  std::optional<Duration> failure_timeout;
  std::optional<std::uint64_t> copy_bytes_per_second;
};

struct ManagerConfig {
  SettingsFlags settings;
  // How long a server may be down before its arcs are rebuilt on others.
  Duration rebuild_after = std::chrono::seconds(3);
  // How long a starting manager waits for the servers in its chains before it changes anything.
  Duration grace = std::chrono::seconds(3);
  // Whether to take the map from the servers, for a folder that is empty or stale.
  bool recover = false;
  // Servers that a recovery is not to wait for.
  std::vector<ServerId> lost;
  // A new cluster forms once this many servers are up, and at least `replicas`.
  std::uint32_t initial_servers = 0;
};

// Both ids must be random, and not zero.
struct ManagerIds {
  ClusterId cluster{};  // Used only if the cluster is new.
  std::uint64_t run = 0;
};

// The server manager: it maintains the cluster map, and serves core/proto/manager.proto. It accepts
// connections but opens none. It is deterministic: the same events give the same actions.
class Manager : public Node {
 public:
  // Reads the stored map, and fails if that is damaged or conflicts with the settings. `network`
  // and `disk` must outlive the Manager. The disk must report finished writes on the Manager's
  // thread, within a turn, and never after the Manager is destroyed. `folder` is this manager's own
  // store, for its CommitMarks. It is the same as `disk` unless the map is in etcd.
  static Result<std::unique_ptr<Manager>> Create(const ManagerConfig& config, ManagerIds ids,
                                                 Network& network, storage::Disk& disk,
                                                 storage::Disk& folder);

  // Returns the newest map that is stored.
  virtual const ClusterMap& map() const = 0;

  // Call this only between turns.
  virtual ManagerStats CollectStats() const = 0;

  // Returns an error, with the cause and the remedy, once the manager has halted for good: its disk
  // failed, or its map is not the cluster's. A halted manager closes all connections, old and new.
  virtual const Status& halted() const = 0;
};

}  // namespace cr::membership
