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

// The copies that one server takes in at once, and also that it feeds.
std::uint32_t CopiesMax(const Settings& settings) { return std::max(8U, settings.arcs / 16); }

bool SameButForRoom(const std::vector<Host>& a, const std::vector<Host>& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(), [](const Host& x, const Host& y) {
    return x.id == y.id && x.zone == y.zone && x.standing == y.standing;
  });
}

// An event's name, and its words.
using Change = std::pair<std::string_view, std::string_view>;
constexpr Change kJoins{"chain_joined", "joins"};
constexpr Change kSyncs{"chain_synced", "is in sync in"};
constexpr Change kLeaves{"chain_left", "is removed from"};

// Gathers what happens to members, so that the log has a line for each server and reason, and not
// for each arc.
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
  const bool news = roster_.TakeNews();
  if (!std::exchange(again_, false) && !news) return;
  Pass pass{roster_.Snapshot()};
  if (Formed(map())) {
    ReportLosses();
    FindRestless(pass);
    Repair(pass);
    pass.survey = surveyor_.Measure();
    GiveUpCopies(pass);
    Retarget(pass);
    Approach(pass);
    AddJoiners(pass);
    roster_.WatchHoldings(!pass.survey.rooms.empty() && !pass.restless.empty());
    if (!std::exchange(at_rest_, pass.restless.empty()) && at_rest_) {
      Log(LogLevel::kInfo, "every arc is where it belongs, with all of its members in sync");
    }
  } else {
    Form(pass.live);
  }
  for (const auto& [id, info] : map().servers) {
    if (info.up && pass.live.Of(id).leaving && !pass.needed.contains(id)) roster_.Release(id);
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
    Chain& chain = ledger_.Edit().chains[arc];
    chain.epoch = Next(chain.epoch);
    chain.target = std::move(targets[arc]);
    for (const ServerId id : chain.target) chain.members.push_back({id, live.Of(id).incarnation});
  }
  LogEvent({"cluster_formed"},
           fmt::format("the cluster has formed, with {} on {}", Count(targets.size(), "arc"),
                       Count(hosts.size(), "server")),
           "enough servers are up");
}

void ChainKeeper::FindRestless(Pass& pass) const {
  pass.restless.clear();
  for (std::uint32_t arc = 0; arc < map().chains.size(); ++arc) {
    if (!AtRest(map().chains[arc], pass.live)) pass.restless.push_back(ArcId{arc});
  }
}

void ChainKeeper::SetMembers(Pass& pass, ArcId arc, std::vector<Member> members) {
  if (members == map().chain(arc).members) return;
  Chain& chain = ledger_.Edit().chains[Raw(arc)];
  if (pass.changed.insert(arc).second) chain.epoch = Next(chain.epoch);
  for (const Member& member : chain.members) pass.needed.insert(member.server);
  chain.members = std::move(members);
  again_ = true;
}

void ChainKeeper::Repair(Pass& pass) {
  MemberLog log;
  std::map<ArcId, Revival> revivals;
  for (const ArcId arc : pass.restless) {
    const Chain& chain = map().chain(arc);
    Chain next{.members = Prune(chain, pass.live)};
    const Member last = next.members.back();
    if (!last.in_sync && roster_.HeldBack(last.server, arc)) next.members.pop_back();
    for (const Member& member : chain.members) {
      if (next.Find(member.server) != nullptr) continue;
      std::string_view why = "it is cut off from another member";
      if (!pass.live.Alive(member)) {
        why = pass.live.Of(member.server).up ? "it has restarted" : "it is down";
      } else if (IsDown(chain, pass.live)) {
        why = "nobody is left to copy from";
      } else if (roster_.HeldBack(member.server, arc)) {
        why = "it holds updates that the chain was revived without";
      }
      log.Note(member.server, kLeaves, why);
    }
    if (next.Find(chain.members.front().server) == nullptr) ++failovers_;
    Member& tail = next.members.back();
    if (!tail.in_sync && roster_.Synced(tail.server, arc, chain.epoch)) {
      tail.in_sync = true;
      log.Note(tail.server, kSyncs, "it has caught up");
    }
    SetMembers(pass, arc, std::move(next.members));

    if (!IsDown(chain, pass.live)) continue;
    const auto holding_of = [&](ServerId server) { return roster_.HoldingOf(server, arc); };
    if (const auto revival = ChooseReviver(chain, marks_.Of(arc), pass.live, holding_of)) {
      revivals[arc] = *revival;
    }
  }
  log.Write();
  Restart(pass, revivals);
}

void ChainKeeper::Restart(Pass& pass, const std::map<ArcId, Revival>& revivals) {
  std::map<ServerId, std::size_t> intact;
  std::vector<ArcId> rolled_back;
  for (const auto& [arc, revival] : revivals) {
    SetMembers(pass, arc, {{revival.server, pass.live.Of(revival.server).incarnation}});
    Chain& chain = ledger_.Edit().chains[Raw(arc)];
    Record({chain.epoch, revival.position, revival.kind}, chain);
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
  Roster::Losses losses = roster_.TakeLosses();
  rollbacks_.Declare({losses.missed.begin(), losses.missed.end()},
                     "a client misses a push that was acknowledged");
  std::vector<ArcId> lacking;
  for (const auto& [arc, committed] : losses.lacked) {
    const Chain& chain = map().chain(arc);
    const PastRevival* revival = chain.RevivalLacking(committed);
    if (revival == nullptr || revival->kind != PastRevival::Kind::kLossless) continue;
    ledger_.Edit().chains[Raw(arc)].revivals[revival - chain.revivals.data()].kind =
        PastRevival::Kind::kRollback;
    lacking.push_back(arc);
  }
  rollbacks_.Declare(lacking, "a server has updates that their revival went without");
}

void ChainKeeper::GiveUpCopies(Pass& pass) {
  std::map<ServerId, std::size_t> given_up;
  for (const ArcId arc : pass.restless) {
    const std::vector<Member>& members = map().chain(arc).members;
    const ServerId tail = members.back().server;
    if (members.back().in_sync || !pass.survey.over.contains(tail) ||
        pass.survey.Of(tail).Fits(arc)) {
      continue;
    }
    ++given_up[tail];
    SetMembers(pass, arc, {members.begin(), members.end() - 1});
  }
  for (const auto& [server, copies] : given_up) {
    LogEvent({.name = kLeaves.first, .server = server, .level = LogLevel::kWarning},
             fmt::format("server {} is removed from {}", Raw(server), Count(copies, "chain")),
             "it went over its --memory-limit while joining");
    surveyor_.OnGivenUp(server, copies, pass.survey);
  }
}

std::vector<Host> ChainKeeper::Hosts(const Pass& pass) const {
  std::set<ServerId> urgent;
  for (const ArcId arc : pass.restless) {
    const Chain& chain = map().chain(arc);
    if (!IsDown(chain, pass.live) && Starved(chain, map().settings().min_copies, pass.live)) {
      urgent.insert(chain.target.begin(), chain.target.end());
    }
  }
  std::vector<Host> hosts;
  for (const auto& [id, info] : map().servers) {
    Host& host = hosts.emplace_back(Host{id, info.zone});
    host.room = pass.survey.Of(id);
    if (!info.draining && pass.live.Staying(id)) continue;
    const bool evicted =
        info.draining || pass.live.Of(id).overdue || pass.live.Of(id).slow || urgent.contains(id);
    host.standing = evicted ? Host::Standing::kEvicted : Host::Standing::kKept;
  }
  return hosts;
}

void ChainKeeper::Retarget(Pass& pass) {
  std::vector<Host> hosts = Hosts(pass);
  // Which end of a broken link gives way depends on the members.
  const bool members_matter = !broken_.empty() && !pass.changed.empty();
  std::string_view why = "the servers that can take arcs have changed";
  if (SameButForRoom(hosts, hosts_)) {
    if (pass.live.broken != broken_ || members_matter) {
      why = "the links between servers have changed";
    } else if (RoomToSpare(map().chains, hosts) != room_to_spare_) {
      why = "the room on the servers has changed";
    } else {
      return;
    }
  }
  hosts_ = std::move(hosts);
  broken_ = pass.live.broken;

  auto targets = PlaceArcs(map().chains, hosts_, map().settings().replicas, broken_);
  std::size_t retargeted = 0;
  std::set<ServerId> givers;
  std::set<ServerId> takers;
  for (std::size_t arc = 0; arc < targets.size(); ++arc) {
    if (targets[arc] == map().chains[arc].target) continue;
    std::vector<ServerId>& target = ledger_.Edit().chains[arc].target;
    const auto collect = [](const auto& of, const auto& not_in, std::set<ServerId>& out) {
      for (const ServerId id : of) {
        if (std::find(not_in.begin(), not_in.end(), id) == not_in.end()) out.insert(id);
      }
    };
    collect(target, targets[arc], givers);
    collect(targets[arc], target, takers);
    target = std::move(targets[arc]);
    ++retargeted;
  }
  room_to_spare_ = RoomToSpare(map().chains, hosts_);
  if (retargeted == 0) return;
  LogEvent({"arcs_placed"},
           fmt::format("placing {} anew{}{}", Count(retargeted, "arc"),
                       givers.empty() ? "" : ", off " + Named("server", givers),
                       takers.empty() ? "" : ", onto " + Named("server", takers)),
           why);
  FindRestless(pass);
}

std::optional<Member> ChainKeeper::JoinerWithRoom(const Pass& pass, ArcId arc) const {
  return NextJoiner(map().chain(arc), pass.live, [&](ServerId server) {
    return pass.survey.Of(server).Fits(arc) && !roster_.HeldBack(server, arc);
  });
}

void ChainKeeper::Approach(Pass& pass) {
  MemberLog log;
  for (const ArcId arc : pass.restless) {
    const Chain& chain = map().chain(arc);
    Chain next{.members = Advance(chain, map().settings().min_copies, pass.live)};
    for (const Member& member : chain.members) {
      if (next.Find(member.server) != nullptr) continue;
      std::string_view why = pass.live.Of(member.server).slow ? "it is slow" : "it is stopping";
      if (pass.live.Staying(member.server)) why = "another has its place";
      log.Note(member.server, kLeaves, why);
    }
    SetMembers(pass, arc, std::move(next.members));
    if (!chain.members.back().in_sync || !AllAlive(chain, pass.live) || JoinerWithRoom(pass, arc)) {
      for (const Member& member : chain.members) {
        if (pass.live.Alive(member)) pass.needed.insert(member.server);
      }
    }
  }
  log.Write();
}

void ChainKeeper::AddJoiners(Pass& pass) {
  MemberLog log;
  std::map<ServerId, std::uint32_t> taking;
  std::map<ServerId, std::uint32_t> feeding;
  std::vector<std::pair<std::uint32_t, ArcId>> by_copies;
  for (const ArcId arc : pass.restless) {
    const std::vector<Member>& members = map().chain(arc).members;
    if (members.back().in_sync) {
      const auto staying = [&](const Member& member) { return pass.live.Staying(member.server); };
      by_copies.emplace_back(std::count_if(members.begin(), members.end(), staying), arc);
    } else {
      ++taking[members.back().server];
      ++feeding[members[members.size() - 2].server];
    }
  }
  std::sort(by_copies.begin(), by_copies.end());
  for (const auto& [copies, arc] : by_copies) {
    const Chain& chain = map().chain(arc);
    const std::optional<Member> joiner = JoinerWithRoom(pass, arc);
    if (!joiner || pass.survey.unknown.contains(joiner->server)) continue;
    // A chain that cannot commit does not queue behind copies that only even out the load.
    const bool stalled = chain.members.size() < map().settings().min_copies;
    const std::uint32_t most = CopiesMax(map().settings()) * (stalled ? 2 : 1);
    std::uint32_t& taken = taking[joiner->server];
    std::uint32_t& fed = feeding[chain.members.back().server];
    if (taken >= most || fed >= most) continue;
    if (!pass.survey.Of(joiner->server).FitsBeside(arc, taken)) continue;
    ++taken;
    ++fed;
    pass.survey.NoteCopy(joiner->server, arc);
    log.Note(
        joiner->server, kJoins,
        copies < map().settings().replicas ? "a copy is missing" : "it is to replace a member");
    std::vector<Member> members = chain.members;
    members.push_back(*joiner);
    SetMembers(pass, arc, std::move(members));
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
    roster_.Forget(id, drained ? "it is drained and down" : "another has taken its address");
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
    CR_RETURN_IF_ERROR(ledger_.Admit());
    const std::size_t left = CountAvailable(map()) - (info->up ? 1 : 0);
    if (!arcs.empty() && left < map().settings().replicas) {
      return Fail(Code::kFailedPrecondition,
                  "draining server {} would leave {} up, and --replicas is {}; start another first",
                  Raw(server), Count(left, "server"), map().settings().replicas);
    }
    LogEvent({"server_draining", server}, fmt::format("server {} is draining", Raw(server)),
             "an operator asked for it");
    ledger_.Edit().servers[server].draining = true;
    again_ = true;
  }
  if (arcs.empty()) return Ok();
  const Survey survey = surveyor_.Measure();
  const Liveness live = roster_.Snapshot();
  std::set<ServerId> cramped;
  for (const ArcId arc : arcs) cramped.merge(survey.Cramped(map(), arc, live));
  return Fail(Code::kUnavailable, "server {} still holds {}{}", Raw(server), Named("arc", arcs),
              cramped.empty() ? "" : ", and cannot finish: " + survey.Explain(cramped));
}

std::vector<ArcId> ChainKeeper::HeldBackAmong(ServerId server, std::span<const ArcId> arcs) const {
  std::vector<ArcId> held = roster_.ArcsHeldBack(server);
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
    revivals[arc] = {server, roster_.HoldingOf(server, arc).position, PastRevival::Kind::kOrdered};
  }
  Pass pass{roster_.Snapshot()};
  Restart(pass, revivals);
  return Ok();
}

void ChainKeeper::Discard(std::span<const ArcId> arcs, std::vector<ArcId>& settled) {
  ReportLosses();
  std::set<ArcId> discarded;
  for (const auto& [id, info] : map().servers) {
    if (!info.up) continue;
    for (const ArcId arc : HeldBackAmong(id, arcs)) {
      GiveUp(roster_.HeldBack(id, arc).value_or(Position{}), ledger_.Edit().chains[Raw(arc)]);
      discarded.insert(arc);
    }
  }
  if (discarded.empty()) return;
  // A joiner that held back has ignored this epoch.
  for (const ArcId arc : discarded)
    ledger_.Edit().chains[Raw(arc)].epoch = Next(map().chain(arc).epoch);
  LogEvent({.name = "updates_discarded", .level = LogLevel::kWarning},
           fmt::format("the updates held back from {} are given up", Named("arc", discarded)),
           "an operator asked for it");
  settled.assign(discarded.begin(), discarded.end());
  again_ = true;
}

Status ChainKeeper::Revive(std::span<const ArcId> arcs, bool empty, std::vector<ArcId>& revived) {
  Pass pass{roster_.Snapshot()};
  FindRestless(pass);
  const std::set<ArcId> asked(arcs.begin(), arcs.end());
  std::vector<ServerId> up;
  for (const auto& [id, info] : map().servers) {
    if (info.up) up.push_back(id);
  }
  std::map<ArcId, Revival> revivals;
  std::vector<ArcId> lost;
  for (const ArcId arc : pass.restless) {
    if (!IsDown(map().chain(arc), pass.live) || (!asked.empty() && !asked.contains(arc))) continue;
    const auto holding_of = [&](ServerId server) { return roster_.HoldingOf(server, arc); };
    if (const auto revival = ForceReviver(map().chain(arc), up, empty, holding_of)) {
      revivals[arc] = *revival;
      revived.push_back(arc);
    } else {
      lost.push_back(arc);
    }
  }
  Restart(pass, revivals);
  if (lost.empty()) return Ok();
  if (up.empty()) return Fail(Code::kFailedPrecondition, "no server is up; start one first");
  return Fail(Code::kFailedPrecondition,
              "no server that is up has a replica of {}; start one that has, or revive with "
              "--empty to give up their rows",
              Named("arc", lost));
}

}  // namespace cr::membership
