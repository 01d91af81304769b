#include "membership/servers/server_registry.h"

#include <algorithm>

#include "core/base/limits.h"
#include "core/base/log_event.h"
#include "core/base/probe.h"
#include "core/proto/manager.pb.h"
#include "membership/servers/plugins.h"
#include "membership/state/plurals.h"

namespace cr::membership {
namespace {

constexpr std::size_t kServersMax = 4096;
constexpr int kUpdatersMax = 256;
// Servers that lost the manager together find it again within about this long of each other.
constexpr Duration kReturnWait = std::chrono::milliseconds(500);
// Free memory changes all the time, so it triggers a new placement only this often.
constexpr Duration kCapacityCheckInterval = std::chrono::milliseconds(500);
constexpr Duration kHoldingsAgeMax = 6 * kCapacityCheckInterval;
// This cap keeps sums over lanes and arcs from overflowing, whatever a lane reports.
constexpr std::uint64_t kLaneBytesMax = std::uint64_t{1} << 41;

void LogServer(std::string_view event, ServerId id, std::string_view what, std::string_view why) {
  LogEvent({event, id}, fmt::format("server {} {}", Raw(id), what), why);
}

}  // namespace

Status CheckRegister(const pb::Register& lane) {
  if (lane.disk() == 0 || lane.incarnation() == 0 || lane.start() == 0 ||
      lane.lanes() > kLanesMax || lane.lane() >= lane.lanes()) {
    return Fail(Code::kInvalidArgument, "the registration of thread {} of {} is malformed",
                lane.lane(), lane.lanes());
  }
  if (lane.updaters_size() > kUpdatersMax) {
    return Fail(Code::kInvalidArgument, "a server's plugins have at most {} updaters, not {}",
                kUpdatersMax, lane.updaters_size());
  }
  for (const std::string& name : lane.updaters()) CR_RETURN_IF_ERROR(CheckName("plugin's", name));
  CR_RETURN_IF_ERROR(CheckName("host", lane.address()));
  return lane.zone().empty() ? Ok() : CheckName("zone", lane.zone());
}

PollNumber ServerRegistry::Server::Answered() const {
  PollNumber least = lanes.front().answered;
  for (const Lane& lane : lanes) least = std::min(least, lane.answered);
  return least;
}

ServerRegistry::ServerRegistry(MapStore& map_store, Peers& peers, const CommitMarks& marks,
                               CommitTracker& commits, const Duration& now, Duration rebuild_after,
                               PollNumber first_poll)
    : map_store_(map_store),
      peers_(peers),
      marks_(marks),
      commits_(commits),
      now_(now),
      rebuild_after_(rebuild_after),
      first_poll_(first_poll),
      next_poll_(first_poll) {}

void ServerRegistry::Start() {
  for (auto& [id, info] : map_store_.Edit().servers) {
    info.up = false;
    servers_[id] = {.lanes = std::vector<Lane>(info.lanes), .since = now_};
  }
  alarms_.insert(now_ + rebuild_after_);
}

void ServerRegistry::EndGrace() {
  for (auto& [id, server] : servers_) server.suspected = Suspect();
  changed_ = true;
}

void ServerRegistry::OnNeverHeard(ServerId server) {
  LogServer("server_absent", server, "is given up on", WhyDown(server));
}

Result<ServerId> ServerRegistry::Identify(MapVersion version, const pb::Register& lane) {
  ServerInfo info{DiskId{lane.disk()}, Incarnation{lane.incarnation()},
                  lane.address(),      lane.zone(),
                  lane.lanes(),        lane.pid(),
                  lane.verbs()};
  info.start = StartId{lane.start()};
  info.updaters.assign(lane.updaters().begin(), lane.updaters().end());
  std::sort(info.updaters.begin(), info.updaters.end());
  CR_RETURN_IF_ERROR(CheckServes(map_store_.draft(), info.updaters));
  ServerId id = map_store_.draft().ServerWithDisk(info.disk);
  if (id == ServerId{}) {
    if (servers_.size() >= kServersMax) {
      return Fail(Code::kResourceExhausted, "a cluster lists at most {} servers; drain dead ones",
                  kServersMax);
    }
    id = map_store_.Edit().root.last_server = Next(map_store_.draft().root.last_server);
    servers_[id].since = now_;
    servers_[id].why_up = "it is new";
    servers_[id].why_down = "not all of its threads have connected";
  } else {
    const ServerInfo& known = *map_store_.draft().Find(id);
    if (info.start == known.start) {
      if (info.lanes == known.lanes) return id;
      return Fail(Code::kInvalidArgument, "the threads of server {} disagree on their number",
                  Raw(id));
    }
    if (Status status = CheckNotAnOldCopy(lane, id, map_store_.draft(), marks_); !status.ok()) {
      commits_.OnRefused(version, lane);
      return status;
    }
    CR_RETURN_IF_ERROR(CheckReplaceable(id, lane));
    info.incarnation = std::max(info.incarnation, Next(known.incarnation));
    info.draining = known.draining;
    slowness_.Forget(id);
    servers_[id].why_up = "it has restarted";
    for (Lane& old : servers_[id].lanes)
      Dismiss(old, "a later start of this server has registered");
  }
  Server& server = servers_[id];
  server.lanes.assign(info.lanes, {});
  server.leaving = server.may_stop = false;
  map_store_.Edit().servers[id] = std::move(info);
  return id;
}

// A clone must not displace a running server, and a restart must not be mistaken for a clone. So a
// new start waits until the previous one is either marked down or has answered a later poll.
Status ServerRegistry::CheckReplaceable(ServerId id, const pb::Register& lane) {
  Server& server = servers_[id];
  const std::string& address = map_store_.draft().Find(id)->address;
  if (server.up) {
    if (server.contender.first != StartId{lane.start()})
      server.contender = {StartId{lane.start()}, PollSoon()};
    if (server.Answered() >= server.contender.second) {
      Reached(Probe::kCopyOfFolderRefused);
      return Fail(Code::kAlreadyExists,
                  "this folder is a copy of that of server {}, which is running at {}; start with "
                  "an empty --dir",
                  Raw(id), address);
    }
  } else if (lane.address() == address || lane.stopped_cleanly() ||
             now_ - server.since >= kReturnWait) {
    return Ok();
  }
  return Fail(Code::kUnavailable, "server {} may still be running at {}", Raw(id), address);
}

bool ServerRegistry::RunsElsewhere(const pb::Register& lane) const {
  const ClusterMap& map = map_store_.draft();
  const ServerInfo* listed = map.Find(map.ServerWithDisk(DiskId{lane.disk()}));
  return listed != nullptr && listed->up && listed->start != StartId{lane.start()};
}

Status ServerRegistry::OnRegister(ConnectionId connection, MapVersion version,
                                  const pb::Register& lane) {
  const Result<ServerId> id = Identify(version, lane);
  if (!id.ok()) return id.status();
  std::vector<Lane>& lanes = servers_[*id].lanes;
  Lane& added = lanes[lane.lane()];
  Dismiss(added, "this thread has registered again");
  added.connection = connection;
  added.holdings = Holdings(lane.holdings());
  added.holdings_read = now_;
  commits_.OnRegister({*id, lane.lane()}, lane);
  lanes_[connection] = {*id, lane.lane()};
  if (std::all_of(lanes.begin(), lanes.end(),
                  [](const Lane& each) { return each.connection != ConnectionId{}; })) {
    MarkUp(*id);
  }
  AcceptLanes(*id);
  UpdateLinks();
  return Ok();
}

void ServerRegistry::MarkUp(ServerId id) {
  Server& server = servers_[id];
  changed_ = true;
  if (std::exchange(server.up, true)) return;
  server.since = now_;
  server.up_from = next_poll_;
  alarms_.insert(now_ + kReturnWait);
  ServerInfo& info = map_store_.Edit().servers[id];
  if (server.seen_to_exit == info.incarnation) server.seen_to_exit = {};
  info.up = true;
  LogServer("server_up", id,
            fmt::format("is up at {} (start {}, {})", info.address, Raw(info.incarnation),
                        Count(info.lanes, "thread")),
            std::exchange(server.why_up, Server().why_up));
}

void ServerRegistry::MarkDown(ServerId id, std::string_view why) {
  Server& server = servers_[id];
  if (!std::exchange(server.up, false)) return;
  server.since = now_;
  server.suspected = Suspect();
  alarms_.insert(now_ + rebuild_after_);
  map_store_.Edit().servers[id].up = false;
  changed_ = true;
  if (!server.leaving && !map_store_.draft().Find(id)->draining) ++failures_;
  server.why_down = server.may_stop ? "it has stopped, as it was asked to" : why;
  LogServer("server_down", id, "is down", server.why_down);
  UpdateLinks();
}

void ServerRegistry::Dismiss(Lane& lane, std::string_view why) {
  peers_.Dismiss(lane.connection, Status(Code::kUnavailable, std::string(why)));
  if (const auto gone = lanes_.extract(lane.connection)) commits_.OnGone(gone.mapped());
  lane = {};
}

void ServerRegistry::AcceptLanes(ServerId id) {
  const ServerInfo* listed = map_store_.published().map().Find(id);
  if (listed == nullptr || listed->incarnation != map_store_.draft().Find(id)->incarnation) return;
  for (Lane& lane : servers_[id].lanes) {
    if (lane.connection == ConnectionId{} || std::exchange(lane.accepted, true)) continue;
    lane.heard = now_;
    PollSoon();
  }
}

void ServerRegistry::OnPublished() {
  for (const auto& [id, server] : servers_) AcceptLanes(id);
}

void ServerRegistry::OnHeartbeat(ConnectionId connection, MapVersion version,
                                 const pb::Heartbeat& heartbeat) {
  const auto [id, index] = lanes_.at(connection);
  Server& server = servers_[id];
  Lane& lane = server.lanes[index];

  // Only an answer to a new poll shows that the connection works both ways.
  const PollNumber poll = heartbeat.poll();
  if (poll >= first_poll_ && poll < next_poll_ && poll > lane.answered) {
    changed_ |= lane.answered < last_suspicion_;
    lane.answered = poll;
    lane.heard = now_;
  }
  if (heartbeat.has_holdings()) {
    lane.holdings = Holdings(heartbeat.holdings());
    lane.holdings_read = now_;
    lane.holdings_poll = lane.answered;
    lane.holdings_version = version;
    changed_ = true;
  }

  commits_.OnHeartbeat({id, index}, version, heartbeat);
  lane.disk_wait = Duration(heartbeat.disk_wait_us());

  std::vector<std::pair<ArcId, Epoch>> synced;
  for (const auto& each : heartbeat.synced()) {
    synced.emplace_back(ArcId{each.arc()}, Epoch{each.epoch()});
  }
  std::sort(synced.begin(), synced.end());
  changed_ |= !std::includes(lane.synced.begin(), lane.synced.end(), synced.begin(), synced.end());
  lane.synced = std::move(synced);

  std::vector<ServerId> unreachable;
  for (const std::uint32_t other : heartbeat.unreachable()) unreachable.push_back(ServerId{other});
  if (unreachable != lane.unreachable) {
    lane.unreachable = std::move(unreachable);
    UpdateLinks();
  }

  if (heartbeat.leaving() && !std::exchange(server.leaving, true)) {
    LogServer("server_stopping", id, "is stopping, and hands over its arcs",
              "it was asked to stop");
    changed_ = true;
  }

  Memory memory{std::min(heartbeat.memory_bytes(), kLaneBytesMax)};
  if (heartbeat.has_free_bytes()) memory.free_bytes = heartbeat.free_bytes();
  memory.refused_bytes = std::min(heartbeat.refused_bytes(), kLaneBytesMax);
  memory.movable_bytes = std::min(heartbeat.movable_bytes(), memory.used_bytes);
  memory.disk_full = heartbeat.disk_full();
  const auto over = [](const Memory& of) {
    return of.free_bytes.value_or(0) < -static_cast<std::int64_t>(of.movable_bytes);
  };
  changed_ |= !lane.memory || (over(memory) && !over(*lane.memory)) ||
              memory.disk_full != lane.memory->disk_full;
  lane.memory = memory;

  lane.load = {.copies_sent = heartbeat.copies_sent()};
  for (const auto& table : heartbeat.tables()) {
    lane.load.tables[TableId{table.table()}] = {table.rows(), table.overflowed()};
  }
}

void ServerRegistry::UpdateLinks() {
  std::vector<LinkMonitor::Report> reports;
  for (const auto& [id, server] : servers_) {
    if (!server.up) continue;
    for (const Lane& lane : server.lanes) {
      for (const ServerId other : lane.unreachable) reports.push_back({id, other});
    }
  }
  const auto up = [&](ServerId id) { return servers_.contains(id) && servers_.at(id).up; };
  const LinkMonitor::Changes changes = links_.Update(reports, up, next_poll_);
  changed_ |= changes.removed;
  if (changes.added) {
    Suspect();
    alarms_.insert(now_ + LinkMonitor::kConfirmWait);
  }
}

void ServerRegistry::OnGone(ConnectionId connection, std::string_view why, bool closed) {
  const auto [id, index] = lanes_.at(connection);
  if (closed && servers_[id].up)
    servers_[id].seen_to_exit = map_store_.draft().Find(id)->incarnation;
  MarkDown(id, why);
  Dismiss(servers_[id].lanes[index], why);
  changed_ = true;
}

void ServerRegistry::RecheckCapacity() {
  capacity_checked_at_ = now_;
  for (const auto& [id, server] : servers_) {
    const std::optional<Memory>& memory = server.lanes.front().memory;
    changed_ |= memory && memory->free_bytes;
  }
  if (watch_holdings_) PollForHoldings();
}

void ServerRegistry::OnTick() {
  if (now_ - capacity_checked_at_ >= kCapacityCheckInterval) RecheckCapacity();
  while (!alarms_.empty() && *alarms_.begin() <= now_) {
    alarms_.erase(alarms_.begin());
    changed_ = true;
  }
  const Duration timeout = map_store_.draft().settings().failure_timeout;
  for (auto& [id, server] : servers_) {
    for (const Lane& lane : server.lanes) {
      if (!lane.accepted || now_ - lane.heard < timeout) continue;
      OnGone(lane.connection, fmt::format("it answered no poll for {} ms", timeout.count() / 1000),
             /*closed=*/false);
    }
  }
}

std::set<ServerId> ServerRegistry::JoinersShortOfSpace() const {
  std::set<ServerId> joiners;
  for (const Chain& chain : map_store_.draft().chains) {
    if (!chain.members.empty() && !chain.members.back().in_sync)
      joiners.insert(chain.members.back().server);
  }
  std::erase_if(joiners, [&](ServerId id) {
    const std::optional<Memory> memory = servers_.contains(id) ? MemoryOf(id) : std::nullopt;
    if (!memory) return true;
    const auto little = static_cast<std::int64_t>(memory->movable_bytes / 4);
    return !memory->disk_full && memory->free_bytes.value_or(INT64_MAX) > little;
  });
  return joiners;
}

void ServerRegistry::JudgeSlowness() {
  // Such a joiner writes whole arcs as fast as its disk takes them, so its disk is late by design.
  // If it were removed for that, no server could ever join with a table larger than memory.
  const std::set<ServerId> excused = JoinersShortOfSpace();
  std::vector<SlownessDetector::LaneLag> lags;
  for (const auto& [id, server] : servers_) {
    if (!server.up) continue;
    for (const Lane& lane : server.lanes) {
      const PollNumber unanswered = next_poll_ - std::max(lane.answered + 1, server.up_from);
      lags.push_back(
          {id, lane.accepted ? unanswered : 0, excused.contains(id) ? Duration{} : lane.disk_wait});
    }
  }
  changed_ |= slowness_.Judge(lags);
}

PollNumber ServerRegistry::PollSoon() {
  poll_wanted_ = true;
  return next_poll_;
}

PollNumber ServerRegistry::PollForHoldings() {
  holdings_wanted_ = true;
  return PollSoon();
}

PollNumber ServerRegistry::Suspect() { return last_suspicion_ = PollSoon(); }

void ServerRegistry::SendPolls(std::span<const SessionId> suspects) {
  if (!std::exchange(poll_wanted_, false)) return;
  pb::Poll poll;
  poll.set_number(next_poll_++);
  slowness_.OnPollsSent();
  poll.set_want_holdings(std::exchange(holdings_wanted_, false));
  for (const SessionId session : suspects) poll.add_suspects(Raw(session));
  for (const auto& [id, server] : servers_) {
    poll.set_may_stop(server.may_stop);
    for (const Lane& lane : server.lanes) {
      if (lane.accepted) peers_.Send(lane.connection, FrameType::kPoll, poll.SerializeAsString());
    }
  }
}

Liveness ServerRegistry::Snapshot() const {
  Liveness live;
  live.servers.reserve(servers_.size());
  const auto timely = [&](const auto& entry) {
    const auto& [id, server] = entry;
    return server.up && !server.leaving && !Slow(id) && !map_store_.draft().Find(id)->draining;
  };
  // A slow server is kept if it is needed for --min-copies: slow pushes are better than none.
  const bool can_spare =
      std::ranges::count_if(servers_, timely) >= map_store_.draft().settings().min_copies;
  for (const auto& [id, server] : servers_) {
    live.servers[id] = {.incarnation = map_store_.draft().Find(id)->incarnation,
                        .up = server.up,
                        .leaving = server.leaving,
                        .overdue = !server.up && now_ - server.since >= rebuild_after_,
                        .just_returned = server.up && now_ - server.since < kReturnWait,
                        .slow = server.up && Slow(id) && can_spare,
                        .seen_to_exit = server.seen_to_exit,
                        .answered = server.Answered(),
                        .up_from = server.up_from,
                        .suspected = server.suspected};
  }
  live.broken = links_.Confirmed(live);
  return live;
}

std::optional<PollNumber> ServerRegistry::AnsweredByAll() const {
  std::optional<PollNumber> least;
  for (const auto& [id, server] : servers_) {
    if (server.up) least = std::min(least.value_or(next_poll_), server.Answered());
  }
  return least;
}

std::vector<ServerId> ServerRegistry::Unanswered(PollNumber poll) const {
  std::vector<ServerId> ids;
  for (const auto& [id, server] : servers_) {
    if (server.up && server.lanes.front().accepted && server.Answered() < poll) ids.push_back(id);
  }
  return ids;
}

bool ServerRegistry::HoldingsFresh(PollNumber poll, MapVersion version) const {
  for (const auto& [id, server] : servers_) {
    for (const Lane& lane : server.lanes) {
      if (server.up && (lane.holdings_poll < poll || lane.holdings_version != version))
        return false;
    }
  }
  return true;
}

const ServerRegistry::Lane& ServerRegistry::LaneOf(ServerId server, ArcId arc) const {
  return servers_.at(server).lanes[map_store_.draft().Find(server)->LaneOf(arc)];
}

Holding ServerRegistry::HoldingOf(ServerId server, ArcId arc) const {
  return LaneOf(server, arc).holdings.Of(arc);
}

bool ServerRegistry::Synced(ServerId server, ArcId arc, Epoch epoch) const {
  const Lane& lane = LaneOf(server, arc);
  return std::binary_search(lane.synced.begin(), lane.synced.end(), std::pair(arc, epoch));
}

ServerRegistry::Load ServerRegistry::LoadOf(ServerId server) const {
  Load sum;
  for (const Lane& lane : servers_.at(server).lanes) {
    sum.copies_sent += lane.load.copies_sent;
    for (const auto& [table, load] : lane.load.tables) {
      sum.tables[table].rows += load.rows;
      sum.tables[table].overflowed += load.overflowed;
    }
  }
  return sum;
}

std::optional<ServerRegistry::Memory> ServerRegistry::MemoryOf(ServerId server) const {
  Memory total;
  for (const Lane& lane : servers_.at(server).lanes) {
    if (!lane.memory) return std::nullopt;
    total.used_bytes += lane.memory->used_bytes;
    total.movable_bytes += lane.memory->movable_bytes;
    total.disk_full |= lane.memory->disk_full;
    total.refused_bytes = std::max(total.refused_bytes, lane.memory->refused_bytes);
    if (const std::optional<std::int64_t> free = lane.memory->free_bytes) {
      total.free_bytes = std::min(total.free_bytes.value_or(*free), *free);
    }
  }
  return total;
}

std::vector<ArcId> ServerRegistry::ArcsKeptBy(ServerId server) const {
  std::vector<ArcId> arcs;
  for (const Lane& lane : servers_.at(server).lanes) {
    if (now_ - lane.holdings_read > kHoldingsAgeMax) continue;
    for (const auto& [arc, holding] : lane.holdings.listed()) {
      if (holding.complete && !holding.on_disk_only && holding.position.index != DeltaIndex{})
        arcs.push_back(arc);
    }
  }
  std::sort(arcs.begin(), arcs.end());
  return arcs;
}

void ServerRegistry::Release(ServerId server) {
  if (std::exchange(servers_.at(server).may_stop, true)) return;
  LogServer("server_released", server, "may stop", "it has handed over all that it can");
  PollSoon();
}

void ServerRegistry::Forget(ServerId server, std::string_view why) {
  for (const Lane& lane : servers_.at(server).lanes) {
    if (lane.connection != ConnectionId{}) return;
  }
  LogServer("server_forgotten", server, "is forgotten", why);
  servers_.erase(server);
  slowness_.Forget(server);
  map_store_.Edit().servers.erase(server);
}

}  // namespace cr::membership
