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

  // Zero until it is known.
  ClusterId cluster() const { return cluster_; }
  // The lanes that are connected, all of them waiting to be accepted.
  const std::map<ConnectionId, Lane>& lanes() const { return lanes_; }

  // For a lane that passed CheckRegister, and is of no other cluster.
  void OnRegister(ConnectionId connection, Lane lane);
  // An error is the reason to dismiss the lane.
  Status OnMapUpdate(ConnectionId connection, const Frame& frame);
  void OnGone(ConnectionId connection) { lanes_.erase(connection); }
  // Asks for any newer map that the lanes have learned since they registered.
  void Poll();

  // After Finish: how many of the map's servers were named as lost.
  std::size_t lost_count() const;

  // The map to go on from, once every server of its chains is here or lost. Its numbers are beyond
  // any that a map which no server has seen could have used.
  std::optional<ClusterMap> Finish();

 private:
  void Ask(ConnectionId connection, MapVersion have);
  bool Lost(const pb::Register& lane, const ClusterMap& map) const;
  // Empty if nothing.
  std::string Awaited() const;

  Peers& peers_;
  ClusterMap newest_;
  ClusterId cluster_;
  bool newest_is_own_;  // It came from the manager's folder, and not from a server.
  std::vector<ServerId> lost_;
  std::set<DiskId> lost_disks_;  // Of lost servers that are running all the same.
  std::map<ConnectionId, Lane> lanes_;
  bool news_ = true;
  std::string awaited_;
  std::string logged_;
};

}  // namespace cr::membership
