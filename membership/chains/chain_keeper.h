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

// OK once the cluster has formed; until then kUnavailable, saying what it waits for.
Status CheckFormed(const ClusterMap& map);

// Keeps the draft's chains and targets, by applying placement, the chain steps and revival to what
// the Roster hears.
class ChainKeeper {
 public:
  ChainKeeper(Ledger& ledger, Roster& roster, Surveyor& surveyor, const CommitMarks& marks,
              Rollbacks& rollbacks, std::uint32_t initial_servers)
      : ledger_(ledger),
        roster_(roster),
        surveyor_(surveyor),
        marks_(marks),
        rollbacks_(rollbacks),
        initial_servers_(initial_servers) {}

  // Takes every chain one step, if anything has happened. Only while the ledger is thawed and not
  // writing, so that each step is a map of its own.
  void Step();

  // kUnavailable until the server holds nothing.
  Status Drain(ServerId server);
  // Revives those of `arcs` (or of all, if there are none) that are down, and lists them in
  // `revived`. Fails if it must leave some down. The Roster's holdings must be fresh.
  Status Revive(std::span<const ArcId> arcs, bool empty, std::vector<ArcId>& revived);

  // These two settle those of `arcs` (or of all) where updates are held back, and list them in
  // `settled`: by going back to the server's replicas, or by giving those updates up.
  Status ReviveFrom(ServerId server, std::span<const ArcId> arcs, std::vector<ArcId>& settled);
  void Discard(std::span<const ArcId> arcs, std::vector<ArcId>& settled);

  // Arcs whose head failed and was replaced by another member.
  std::uint64_t failovers() const { return failovers_; }

 private:
  // What one step has done and found.
  struct Pass {
    Liveness live;
    std::vector<ArcId> restless;  // In order.
    std::set<ArcId> changed;
    std::set<ServerId> needed;  // Members of chains that have more steps to take.
    Survey survey;
  };

  const ClusterMap& map() const { return ledger_.draft(); }
  void Form(const Liveness& live);
  void FindRestless(Pass& pass) const;
  void ReportLosses();
  std::vector<ArcId> HeldBackAmong(ServerId server, std::span<const ArcId> arcs) const;
  void Repair(Pass& pass);
  void Restart(Pass& pass, const std::map<ArcId, Revival>& revivals);
  void GiveUpCopies(Pass& pass);
  void Retarget(Pass& pass);
  std::vector<Host> Hosts(const Pass& pass) const;
  void Approach(Pass& pass);
  std::optional<Member> JoinerWithRoom(const Pass& pass, ArcId arc) const;
  void AddJoiners(Pass& pass);
  void SetMembers(Pass& pass, ArcId arc, std::vector<Member> members);
  void ForgetServers();
  // Whose chain or target has the server.
  std::vector<ArcId> ArcsOf(ServerId server) const;

  Ledger& ledger_;
  Roster& roster_;
  Surveyor& surveyor_;
  const CommitMarks& marks_;
  Rollbacks& rollbacks_;
  const std::uint32_t initial_servers_;
  std::uint64_t failovers_ = 0;
  bool again_ = false;
  bool at_rest_ = true;
  // What the targets were last placed for.
  std::vector<Host> hosts_;
  std::set<Link> broken_;
  std::vector<std::ptrdiff_t> room_to_spare_;
};

}  // namespace cr::membership
