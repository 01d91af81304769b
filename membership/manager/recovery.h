#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/proto/manager.pb.h"
#include "membership/state/peers.h"

namespace cr::membership {

// Finds the cluster's map among the servers, for a manager whose own is missing or stale.
class Recovery {
 public:
  struct Lane {
    MapVersion version{};
    pb::Register registration;
    MapVersion registered_under = version;  // The map whose run the registration names.
  };

  // `stored` is the manager's own map, if it has one.
  Recovery(Peers& peers, ClusterMap stored, std::vector<ServerId> lost);

  // Returns zero until the cluster is known.
  ClusterId cluster() const { return cluster_; }
  // Returns the connected lanes, all of which wait to be accepted.
  const std::map<ConnectionId, Lane>& lanes() const { return lanes_; }

  // The lane must have passed CheckRegister, and must not belong to another cluster.
  void OnRegister(ConnectionId connection, Lane lane);
  // If this fails, the caller dismisses the lane.
  Status OnMapUpdate(ConnectionId connection, const Frame& frame);
  void OnGone(ConnectionId connection) { lanes_.erase(connection); }
  // Asks for any newer map that the lanes have learned since they registered.
  void Poll();

  // Returns how many of the map's servers were named as lost. Valid after Finish.
  std::size_t lost_count() const;

  // Returns the map to continue from, once every server of its chains has registered or is named as
  // lost. Its versions, epochs and ids are raised above any that a map unknown to the servers could
  // have used.
  std::optional<ClusterMap> Finish();

 private:
  void Ask(ConnectionId connection, MapVersion have);
  bool Lost(const pb::Register& lane, const ClusterMap& map) const;
  // Describes what the recovery still waits for, or returns the empty string.
  std::string Awaited() const;

  Peers& peers_;
  ClusterMap newest_;
  ClusterId cluster_;
  bool newest_is_own_;  // Whether `newest_` came from the manager's folder, not a server.
  std::vector<ServerId> lost_;
  std::set<DiskId> lost_disks_;  // The disks of servers that are named as lost, yet running.
  std::map<ConnectionId, Lane> lanes_;
  bool changed_ = true;
  std::string awaited_;
  std::string logged_;
};

}  // namespace cr::membership
