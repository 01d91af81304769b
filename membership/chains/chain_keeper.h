#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "membership/chains/capacity_estimator.h"
#include "membership/chains/placement.h"
#include "membership/chains/rollbacks.h"
#include "membership/servers/server_registry.h"
#include "membership/state/map_store.h"

namespace cr::membership {

// Returns OK once the cluster has formed, and until then kUnavailable with what it waits for.
Status CheckFormed(const ClusterMap& map);

// Maintains the draft's chains and targets. It applies placement, the chain steps and revival to
// what the ServerRegistry reports.
class ChainKeeper {
 public:
  ChainKeeper(MapStore& map_store, ServerRegistry& registry, CapacityEstimator& estimator,
              const CommitMarks& marks, CommitTracker& commits, Rollbacks& rollbacks,
              std::uint32_t initial_servers)
      : map_store_(map_store),
        registry_(registry),
        estimator_(estimator),
        marks_(marks),
        commits_(commits),
        rollbacks_(rollbacks),
        initial_servers_(initial_servers) {}

  // Takes every chain one step, if anything has changed. The MapStore must be neither starting nor
  // writing, so that each step is stored as a map of its own.
  void Step();

  // Starts to drain the server, and returns kUnavailable until it holds no arc.
  Status Drain(ServerId server);
  // Revives the arcs among `arcs` (or among all, if that is empty) that are down, and lists them in
  // `revived`. Fails if some must stay down. The ServerRegistry's holdings must be fresh.
  Status Revive(std::span<const ArcId> arcs, bool empty, std::vector<ArcId>& revived);

  // These two resolve the held-back replicas among `arcs` (or among all), and list their arcs in
  // `settled`. ReviveFrom goes back to the server's replicas; Discard gives up their updates.
  Status ReviveFrom(ServerId server, std::span<const ArcId> arcs, std::vector<ArcId>& settled);
  void Discard(std::span<const ArcId> arcs, std::vector<ArcId>& settled);

  // Counts the times that a failed head was replaced by another member.
  std::uint64_t failovers() const { return failovers_; }

 private:
  // The working state of one Step.
  struct StepState {
    Liveness live;
    std::vector<ArcId> unsettled;  // The arcs that have steps left to take, sorted.
    std::set<ArcId> changed;
    // The members of chains that have steps left, which may not stop yet.
    std::set<ServerId> needed;
    CapacityEstimate capacity;
  };

  const ClusterMap& map() const { return map_store_.draft(); }
  void Form(const Liveness& live);
  void FindUnsettled(StepState& step) const;
  void ReportLosses();
  std::vector<ArcId> HeldBackAmong(ServerId server, std::span<const ArcId> arcs) const;
  void Repair(StepState& step);
  void ApplyRevivals(StepState& step, const std::map<ArcId, Revival>& revivals);
  void CancelCopies(StepState& step);
  void Retarget(StepState& step);
  std::vector<Host> Hosts(const StepState& step) const;
  void AdvanceChains(StepState& step);
  std::optional<Member> JoinerWithCapacity(const StepState& step, ArcId arc) const;
  void AddJoiners(StepState& step);
  void SetMembers(StepState& step, ArcId arc, std::vector<Member> members);
  void ForgetServers();
  // Returns the arcs whose chain or target includes the server.
  std::vector<ArcId> ArcsOf(ServerId server) const;

  MapStore& map_store_;
  ServerRegistry& registry_;
  CapacityEstimator& estimator_;
  const CommitMarks& marks_;
  CommitTracker& commits_;
  Rollbacks& rollbacks_;
  const std::uint32_t initial_servers_;
  std::uint64_t failovers_ = 0;
  bool step_again_ = false;
  bool all_settled_ = true;
  // The inputs of the last placement, which is repeated only when they change.
  std::vector<Host> hosts_;
  std::set<Link> broken_;
  std::vector<std::ptrdiff_t> spare_capacity_;
};

}  // namespace cr::membership
