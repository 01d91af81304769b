#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "membership/servers/commit_marks.h"

namespace cr::pb {
class Heartbeat;
class Register;
}  // namespace cr::pb

namespace cr::membership {

// Compares the commits that servers report with the chains' revivals. It finds the replicas that
// must be held back and the evidence that acknowledged updates are lost, and feeds the CommitMarks.
class CommitTracker {
 public:
  // A server, and the index of one of its lanes.
  using LaneId = std::pair<ServerId, std::uint32_t>;
  // Evidence that acknowledged updates are gone.
  struct Losses {
    // Committed deltas that a revival went without, though it is recorded as lossless.
    std::vector<std::pair<ArcId, Position>> lacked;
    // Arcs that lack a push which a client saw acknowledged.
    std::set<ArcId> missed;
  };

  // `map` is the draft.
  CommitTracker(const ClusterMap& map, CommitMarks& marks) : map_(map), marks_(marks) {}

  // Each report replaces the lane's previous one. `version` is that of the lane's map.
  void OnRegister(LaneId lane, const pb::Register& registration);
  void OnHeartbeat(LaneId lane, MapVersion version, const pb::Heartbeat& heartbeat);
  // Reads the commits of a folder that was refused as a copy. It may be the original, with updates
  // that the copy which took its place never had.
  void OnRefused(MapVersion version, const pb::Register& registration);
  void OnGone(LaneId lane) { commits_.erase(lane); }

  // Returns the server's last committed delta of the arc, if a revival went without it. That
  // replica is held back: until an operator decides, it stays unchanged and out of its chain,
  // since joining would overwrite what may be the only copy of acknowledged updates.
  std::optional<Position> HeldBack(ServerId server, ArcId arc) const;
  std::vector<ArcId> ArcsHeldBack(ServerId server) const;

  // Returns the losses found since the last call. The caller must declare a rollback for them.
  Losses TakeLosses() { return std::exchange(losses_, {}); }
  // Returns whether anything that bears on the chains was found since the last call.
  bool TakeChanged() { return std::exchange(changed_, false); }

 private:
  using Commits = std::map<ArcId, Position>;

  void Replace(LaneId lane, Commits commits);
  void CheckForLoss(ArcId arc, Position committed);

  const ClusterMap& map_;
  CommitMarks& marks_;
  std::map<LaneId, Commits> commits_;
  Losses losses_;
  bool changed_ = false;
};

}  // namespace cr::membership
