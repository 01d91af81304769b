#include "membership/chains/chain_keeper.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "core/base/log.h"
#include "core/base/log_event.h"
#include "membership/chains/chain_steps.h"
#include "membership/state/plurals.h"

namespace cr::membership {
namespace {

bool Formed(const ClusterMap& map) { return !map.chains.front().members.empty(); }

std::size_t CountAvailable(const ClusterMap& map) {
  return std::count_if(map.servers.begin(), map.servers.end(), [](const auto& server) {
    return server.second.up && !server.second.draining;
  });
}

// Returns the most copies that one server may receive at once, which is also the most it may send.
std::uint32_t CopiesMax(const Settings& settings) { return std::max(8U, settings.arcs / 16); }

bool EqualIgnoringCapacity(const std::vector<Host>& a, const std::vector<Host>& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), [](const Host& x, const Host& y) {
    return x.id == y.id && x.zone == y.zone && x.availability == y.availability;
  });
}

// A log event's name, and the verb of its message.
using Change = std::pair<std::string_view, std::string_view>;
constexpr Change kJoins{"chain_joined", "joins"};
constexpr Change kSyncs{"chain_synced", "is in sync in"};
constexpr Change kLeaves{"chain_left", "is removed from"};

// Collects changes of membership, so that the log has one line for each server and reason instead
// of one for each arc.
class MemberLog {
 public:
  void Note(ServerId server, Change what, std::string_view why) { ++chains_[{server, what, why}]; }
  void Write() const {
    for (const auto& [change, chains] : chains_) {
      const auto& [server, what, why] = change;
      LogEvent({what.first, server},
               fmt::format("server {} {} {}", Raw(server), what.second, Count(chains, "chain")),
               why);
    }
  }

 private:
  std::map<std::tuple<ServerId, Change, std::string_view>, std::size_t> chains_;
};

}  // namespace

Status CheckFormed(const ClusterMap& map) {
  if (Formed(map)) return Ok();
  if (CountAvailable(map) >= map.settings().replicas) {
    return Fail(Code::kUnavailable,
                "the cluster has not formed: it has {} up, and waits for --initial-servers",
                Count(CountAvailable(map), "server"));
  }
  return Fail(Code::kUnavailable,
              "the cluster has not formed: it has {} up, and --replicas is {}; start more servers, "
              "or restart the manager with a lower --replicas",
              Count(CountAvailable(map), "server"), map.settings().replicas);
}

void ChainKeeper::Step() {
  bool changed = std::exchange(step_again_, false);
  changed |= registry_.TakeChanged();
  changed |= commits_.TakeChanged();
  if (!changed) return;
  StepState step{registry_.Snapshot()};
  if (Formed(map())) {
    ReportLosses();
    FindUnsettled(step);
    Repair(step);
    step.capacity = estimator_.Estimate();
    CancelCopies(step);
    Retarget(step);
    AdvanceChains(step);
    AddJoiners(step);
    registry_.WatchHoldings(!step.capacity.by_server.empty() && !step.unsettled.empty());
    if (!std::exchange(all_settled_, step.unsettled.empty()) && all_settled_) {
      Log(LogLevel::kInfo, "every arc is where it belongs, with all of its members in sync");
    }
  } else {
    Form(step.live);
  }
  for (const auto& [id, info] : map().servers) {
    if (info.up && step.live.Of(id).leaving && !step.needed.contains(id)) registry_.Release(id);
  }
  ForgetServers();
}

void ChainKeeper::Form(const Liveness& live) {
  std::vector<Host> hosts;
  for (const auto& [id, info] : map().servers) {
    if (live.Staying(id) && !info.draining) hosts.push_back({id, info.zone});
  }
  if (hosts.size() < std::max(map().settings().replicas, initial_servers_)) return;
  auto targets = PlaceArcs(map().chains, hosts, map().settings().replicas);
  for (std::size_t arc = 0; arc < targets.size(); ++arc) {
    Chain& chain = map_store_.Edit().chains[arc];
    chain.epoch = Next(chain.epoch);
    chain.target = std::move(targets[arc]);
    for (const ServerId id : chain.target) chain.members.push_back({id, live.Of(id).incarnation});
  }
  LogEvent({"cluster_formed"},
           fmt::format("the cluster has formed, with {} on {}", Count(targets.size(), "arc"),
                       Count(hosts.size(), "server")),
           "enough servers are up");
}

void ChainKeeper::FindUnsettled(StepState& step) const {
  step.unsettled.clear();
  for (std::uint32_t arc = 0; arc < map().chains.size(); ++arc) {
    if (!IsSettled(map().chains[arc], step.live)) step.unsettled.push_back(ArcId{arc});
  }
}

void ChainKeeper::SetMembers(StepState& step, ArcId arc, std::vector<Member> members) {
  if (members == map().chain(arc).members) return;
  Chain& chain = map_store_.Edit().chains[Raw(arc)];
  if (step.changed.insert(arc).second) chain.epoch = Next(chain.epoch);
  for (const Member& member : chain.members) step.needed.insert(member.server);
  chain.members = std::move(members);
  step_again_ = true;
}

void ChainKeeper::Repair(StepState& step) {
  MemberLog log;
  std::map<ArcId, Revival> revivals;
  for (const ArcId arc : step.unsettled) {
    const Chain& chain = map().chain(arc);
    Chain next{.members = RemoveFailed(chain, step.live)};
    const Member last = next.members.back();
    if (!last.in_sync && commits_.HeldBack(last.server, arc)) next.members.pop_back();
    for (const Member& member : chain.members) {
      if (next.Find(member.server) != nullptr) continue;
      std::string_view why = "it is cut off from another member";
      if (!step.live.Alive(member)) {
        why = step.live.Of(member.server).up ? "it has restarted" : "it is down";
      } else if (IsDown(chain, step.live)) {
        why = "nobody is left to copy from";
      } else if (commits_.HeldBack(member.server, arc)) {
        why = "it holds updates that the chain was revived without";
      }
      log.Note(member.server, kLeaves, why);
    }
    if (next.Find(chain.members.front().server) == nullptr) ++failovers_;
    Member& tail = next.members.back();
    if (!tail.in_sync && registry_.Synced(tail.server, arc, chain.epoch)) {
      tail.in_sync = true;
      log.Note(tail.server, kSyncs, "it has caught up");
    }
    SetMembers(step, arc, std::move(next.members));

    if (!IsDown(chain, step.live)) continue;
    const auto holding_of = [&](ServerId server) { return registry_.HoldingOf(server, arc); };
    if (const auto revival = ChooseReviver(chain, marks_.Of(arc), step.live, holding_of)) {
      revivals[arc] = *revival;
    }
  }
  log.Write();
  ApplyRevivals(step, revivals);
}

void ChainKeeper::ApplyRevivals(StepState& step, const std::map<ArcId, Revival>& revivals) {
  std::map<ServerId, std::size_t> intact;
  std::vector<ArcId> rolled_back;
  for (const auto& [arc, revival] : revivals) {
    SetMembers(step, arc, {{revival.server, step.live.Of(revival.server).incarnation}});
    Chain& chain = map_store_.Edit().chains[Raw(arc)];
    RecordRevival({chain.epoch, revival.position, revival.kind}, chain);
    if (revival.kind != PastRevival::Kind::kLossless) {
      rolled_back.push_back(arc);
    } else {
      ++intact[revival.server];
    }
  }
  for (const auto& [server, arcs] : intact) {
    LogEvent({"arcs_revived", server},
             fmt::format("server {} revives {} with nothing lost", Raw(server), Count(arcs, "arc")),
             "it has all that was acknowledged");
  }
  rollbacks_.Declare(rolled_back, "no replica that is left is known to have them all");
}

void ChainKeeper::ReportLosses() {
  CommitTracker::Losses losses = commits_.TakeLosses();
  rollbacks_.Declare({losses.missed.begin(), losses.missed.end()},
                     "a client misses a push that was acknowledged");
  std::vector<ArcId> lacking;
  for (const auto& [arc, committed] : losses.lacked) {
    const Chain& chain = map().chain(arc);
    const PastRevival* revival = chain.RevivalLacking(committed);
    if (revival == nullptr || revival->kind != PastRevival::Kind::kLossless) continue;
    map_store_.Edit().chains[Raw(arc)].revivals[revival - chain.revivals.data()].kind =
        PastRevival::Kind::kRollback;
    lacking.push_back(arc);
  }
  rollbacks_.Declare(lacking, "a server has updates that their revival went without");
}

void ChainKeeper::CancelCopies(StepState& step) {
  std::map<ServerId, std::size_t> cancelled;
  for (const ArcId arc : step.unsettled) {
    const std::vector<Member>& members = map().chain(arc).members;
    const ServerId tail = members.back().server;
    const bool lacks_memory =
        step.capacity.over.contains(tail) && !step.capacity.Of(tail).Fits(arc);
    if (members.back().in_sync || !(lacks_memory || step.capacity.disk_full.contains(tail)))
      continue;
    ++cancelled[tail];
    SetMembers(step, arc, {members.begin(), members.end() - 1});
  }
  for (const auto& [server, copies] : cancelled) {
    LogEvent({.name = kLeaves.first, .server = server, .level = LogLevel::kWarning},
             fmt::format("server {} is removed from {}", Raw(server), Count(copies, "chain")),
             step.capacity.disk_full.contains(server)
                 ? "its disk filled up while it joined"
                 : "it went over its --memory-limit while joining");
    estimator_.OnCopiesCancelled(server, copies, step.capacity);
  }
}

std::vector<Host> ChainKeeper::Hosts(const StepState& step) const {
  std::set<ServerId> urgent;
  for (const ArcId arc : step.unsettled) {
    const Chain& chain = map().chain(arc);
    if (!IsDown(chain, step.live) &&
        BelowMinCopies(chain, map().settings().min_copies, step.live)) {
      urgent.insert(chain.target.begin(), chain.target.end());
    }
  }
  std::vector<Host> hosts;
  for (const auto& [id, info] : map().servers) {
    Host& host = hosts.emplace_back(Host{id, info.zone});
    host.capacity = step.capacity.Of(id);
    if (!info.draining && step.live.Staying(id)) continue;
    const bool evicted =
        info.draining || step.live.Of(id).overdue || step.live.Of(id).slow || urgent.contains(id);
    host.availability = evicted ? Host::Availability::kEvicted : Host::Availability::kKept;
  }
  return hosts;
}

void ChainKeeper::Retarget(StepState& step) {
  std::vector<Host> hosts = Hosts(step);
  // The chain's members decide which end of a broken link is replaced.
  const bool members_matter = !broken_.empty() && !step.changed.empty();
  std::string_view why = "the servers that can take arcs have changed";
  if (EqualIgnoringCapacity(hosts, hosts_)) {
    if (step.live.broken != broken_ || members_matter) {
      why = "the links between servers have changed";
    } else if (SpareCapacity(map().chains, hosts) != spare_capacity_) {
      why = "the room on the servers has changed";
    } else {
      return;
    }
  }
  hosts_ = std::move(hosts);
  broken_ = step.live.broken;

  auto targets = PlaceArcs(map().chains, hosts_, map().settings().replicas, broken_);
  std::size_t retargeted = 0;
  std::set<ServerId> sources;
  std::set<ServerId> destinations;
  for (std::size_t arc = 0; arc < targets.size(); ++arc) {
    if (targets[arc] == map().chains[arc].target) continue;
    std::vector<ServerId>& target = map_store_.Edit().chains[arc].target;
    const auto collect = [](const auto& of, const auto& not_in, std::set<ServerId>& out) {
      for (const ServerId id : of) {
        if (std::find(not_in.begin(), not_in.end(), id) == not_in.end()) out.insert(id);
      }
    };
    collect(target, targets[arc], sources);
    collect(targets[arc], target, destinations);
    target = std::move(targets[arc]);
    ++retargeted;
  }
  spare_capacity_ = SpareCapacity(map().chains, hosts_);
  if (retargeted == 0) return;
  LogEvent({"arcs_placed"},
           fmt::format("placing {} anew{}{}", Count(retargeted, "arc"),
                       sources.empty() ? "" : ", off " + Named("server", sources),
                       destinations.empty() ? "" : ", onto " + Named("server", destinations)),
           why);
  FindUnsettled(step);
}

std::optional<Member> ChainKeeper::JoinerWithCapacity(const StepState& step, ArcId arc) const {
  return NextJoiner(map().chain(arc), step.live, [&](ServerId server) {
    return step.capacity.Of(server).Fits(arc) && !commits_.HeldBack(server, arc);
  });
}

void ChainKeeper::AdvanceChains(StepState& step) {
  MemberLog log;
  for (const ArcId arc : step.unsettled) {
    const Chain& chain = map().chain(arc);
    Chain next{.members = AdvanceToTarget(chain, map().settings().min_copies, step.live)};
    for (const Member& member : chain.members) {
      if (next.Find(member.server) != nullptr) continue;
      std::string_view why = step.live.Of(member.server).slow ? "it is slow" : "it is stopping";
      if (step.live.Staying(member.server)) why = "another has its place";
      log.Note(member.server, kLeaves, why);
    }
    SetMembers(step, arc, std::move(next.members));
    if (!chain.members.back().in_sync || !AllAlive(chain, step.live) ||
        JoinerWithCapacity(step, arc)) {
      for (const Member& member : chain.members) {
        if (step.live.Alive(member)) step.needed.insert(member.server);
      }
    }
  }
  log.Write();
}

void ChainKeeper::AddJoiners(StepState& step) {
  MemberLog log;
  std::map<ServerId, std::uint32_t> receiving;
  std::map<ServerId, std::uint32_t> sending;
  std::vector<std::pair<std::uint32_t, ArcId>> by_copies;
  for (const ArcId arc : step.unsettled) {
    const std::vector<Member>& members = map().chain(arc).members;
    if (members.back().in_sync) {
      const auto staying = [&](const Member& member) { return step.live.Staying(member.server); };
      by_copies.emplace_back(std::count_if(members.begin(), members.end(), staying), arc);
    } else {
      ++receiving[members.back().server];
      ++sending[members[members.size() - 2].server];
    }
  }
  std::sort(by_copies.begin(), by_copies.end());
  for (const auto& [copies, arc] : by_copies) {
    const Chain& chain = map().chain(arc);
    const std::optional<Member> joiner = JoinerWithCapacity(step, arc);
    if (!joiner || step.capacity.unknown.contains(joiner->server)) continue;
    // A chain that cannot commit gets a higher limit, so that it does not queue behind copies that
    // only balance the load.
    const bool stalled = chain.members.size() < map().settings().min_copies;
    const std::uint32_t most = CopiesMax(map().settings()) * (stalled ? 2 : 1);
    std::uint32_t& incoming = receiving[joiner->server];
    std::uint32_t& outgoing = sending[chain.members.back().server];
    if (incoming >= most || outgoing >= most) continue;
    if (!step.capacity.Of(joiner->server).FitsBeside(arc, incoming)) continue;
    ++incoming;
    ++outgoing;
    step.capacity.NoteCopy(joiner->server, arc);
    log.Note(
        joiner->server, kJoins,
        copies < map().settings().replicas ? "a copy is missing" : "it is to replace a member");
    std::vector<Member> members = chain.members;
    members.push_back(*joiner);
    SetMembers(step, arc, std::move(members));
  }
  log.Write();
}

std::vector<ArcId> ChainKeeper::ArcsOf(ServerId server) const {
  std::vector<ArcId> arcs;
  for (std::uint32_t arc = 0; arc < map().chains.size(); ++arc) {
    const Chain& chain = map().chains[arc];
    if (chain.Find(server) != nullptr ||
        std::find(chain.target.begin(), chain.target.end(), server) != chain.target.end()) {
      arcs.push_back(ArcId{arc});
    }
  }
  return arcs;
}

void ChainKeeper::ForgetServers() {
  std::set<std::string_view> addresses;
  for (const auto& [id, info] : map().servers) {
    if (info.up) addresses.insert(info.address);
  }
  std::vector<std::pair<ServerId, bool>> unwanted;
  for (const auto& [id, info] : map().servers) {
    if (!info.up && (info.draining || addresses.contains(info.address)) && ArcsOf(id).empty()) {
      unwanted.emplace_back(id, info.draining);
    }
  }
  for (const auto& [id, drained] : unwanted) {
    registry_.Forget(id, drained ? "it is drained and down" : "another has taken its address");
  }
}

Status ChainKeeper::Drain(ServerId server) {
  const ServerInfo* info = map().Find(server);
  if (info == nullptr) {
    const bool forgotten = server != ServerId{} && server <= map().root.last_server;
    return forgotten ? Ok() : Fail(Code::kNotFound, "there is no server {}", Raw(server));
  }
  const std::vector<ArcId> arcs = ArcsOf(server);
  if (!info->draining) {
    CR_RETURN_IF_ERROR(map_store_.Admit());
    const std::size_t left = CountAvailable(map()) - (info->up ? 1 : 0);
    if (!arcs.empty() && left < map().settings().replicas) {
      return Fail(Code::kFailedPrecondition,
                  "draining server {} would leave {} up, and --replicas is {}; start another first",
                  Raw(server), Count(left, "server"), map().settings().replicas);
    }
    LogEvent({"server_draining", server}, fmt::format("server {} is draining", Raw(server)),
             "an operator asked for it");
    map_store_.Edit().servers[server].draining = true;
    step_again_ = true;
  }
  if (arcs.empty()) return Ok();
  const CapacityEstimate capacity = estimator_.Estimate();
  const Liveness live = registry_.Snapshot();
  std::set<ServerId> lacking_capacity;
  for (const ArcId arc : arcs)
    lacking_capacity.merge(capacity.ServersLackingCapacity(map(), arc, live));
  return Fail(
      Code::kUnavailable, "server {} still holds {}{}", Raw(server), Named("arc", arcs),
      lacking_capacity.empty() ? "" : ", and cannot finish: " + capacity.Explain(lacking_capacity));
}

std::vector<ArcId> ChainKeeper::HeldBackAmong(ServerId server, std::span<const ArcId> arcs) const {
  std::vector<ArcId> held = commits_.ArcsHeldBack(server);
  std::erase_if(
      held, [&](ArcId arc) { return !arcs.empty() && std::ranges::find(arcs, arc) == arcs.end(); });
  return held;
}

Status ChainKeeper::ReviveFrom(ServerId server, std::span<const ArcId> arcs,
                               std::vector<ArcId>& settled) {
  const ServerInfo* info = map().Find(server);
  if (info == nullptr) return Fail(Code::kNotFound, "there is no server {}", Raw(server));
  if (!info->up)
    return Fail(Code::kFailedPrecondition, "server {} is down; start it first", Raw(server));
  settled = HeldBackAmong(server, arcs);
  std::map<ArcId, Revival> revivals;
  for (const ArcId arc : settled) {
    revivals[arc] = {server, registry_.HoldingOf(server, arc).position,
                     PastRevival::Kind::kOrdered};
  }
  StepState step{registry_.Snapshot()};
  ApplyRevivals(step, revivals);
  return Ok();
}

void ChainKeeper::Discard(std::span<const ArcId> arcs, std::vector<ArcId>& settled) {
  ReportLosses();
  std::set<ArcId> discarded;
  for (const auto& [id, info] : map().servers) {
    if (!info.up) continue;
    for (const ArcId arc : HeldBackAmong(id, arcs)) {
      DiscardHeldBack(commits_.HeldBack(id, arc).value_or(Position{}),
                      map_store_.Edit().chains[Raw(arc)]);
      discarded.insert(arc);
    }
  }
  if (discarded.empty()) return;
  // A joiner with a held-back replica has ignored the current epoch, so its copy needs a new one.
  for (const ArcId arc : discarded)
    map_store_.Edit().chains[Raw(arc)].epoch = Next(map().chain(arc).epoch);
  LogEvent({.name = "updates_discarded", .level = LogLevel::kWarning},
           fmt::format("the updates held back from {} are given up", Named("arc", discarded)),
           "an operator asked for it");
  settled.assign(discarded.begin(), discarded.end());
  step_again_ = true;
}

Status ChainKeeper::Revive(std::span<const ArcId> arcs, bool empty, std::vector<ArcId>& revived) {
  StepState step{registry_.Snapshot()};
  FindUnsettled(step);
  const std::set<ArcId> asked(arcs.begin(), arcs.end());
  std::vector<ServerId> up;
  for (const auto& [id, info] : map().servers) {
    if (info.up) up.push_back(id);
  }
  std::map<ArcId, Revival> revivals;
  std::vector<ArcId> lost;
  for (const ArcId arc : step.unsettled) {
    if (!IsDown(map().chain(arc), step.live) || (!asked.empty() && !asked.contains(arc))) continue;
    const auto holding_of = [&](ServerId server) { return registry_.HoldingOf(server, arc); };
    if (const auto revival = ForceReviver(map().chain(arc), up, empty, holding_of)) {
      revivals[arc] = *revival;
      revived.push_back(arc);
    } else {
      lost.push_back(arc);
    }
  }
  ApplyRevivals(step, revivals);
  if (lost.empty()) return Ok();
  if (up.empty()) return Fail(Code::kFailedPrecondition, "no server is up; start one first");
  return Fail(Code::kFailedPrecondition,
              "no server that is up has a replica of {}; start one that has, or revive with "
              "--empty to give up their rows",
              Named("arc", lost));
}

}  // namespace cr::membership
