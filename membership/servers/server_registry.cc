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
// Reports of one broken link wait this long for others, which show whose fault it is.
constexpr Duration kComplaintWait = std::chrono::milliseconds(200);
// Servers that lost the manager together find it again within about this long of each other.
constexpr Duration kReturnWait = std::chrono::milliseconds(500);
// Room changes all the time, so it is news only this often.
constexpr Duration kRoomReview = std::chrono::milliseconds(500);
constexpr Duration kHoldingsAgeMax = 6 * kRoomReview;
// Longer delays all count as this.
constexpr Duration kDelayMeasuredMax = std::chrono::seconds(10);
// Keeps sums over lanes and arcs from overflowing, whatever is reported.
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

PollNumber Roster::Server::Answered() const {
  PollNumber least = lanes.front().answered;
  for (const Lane& lane : lanes) least = std::min(least, lane.answered);
  return least;
}

Roster::Roster(Ledger& ledger, Peers& peers, CommitMarks& marks, const Duration& now,
               Duration rebuild_after, PollNumber first_poll)
    : ledger_(ledger),
      peers_(peers),
      marks_(marks),
      now_(now),
      rebuild_after_(rebuild_after),
      first_poll_(first_poll),
      next_poll_(first_poll) {}

void Roster::Start() {
  for (auto& [id, info] : ledger_.Edit().servers) {
    info.up = false;
    servers_[id] = {.lanes = std::vector<Lane>(info.lanes), .since = now_};
  }
  alarms_.insert(now_ + rebuild_after_);
}

void Roster::EndGrace() {
  for (auto& [id, server] : servers_) server.suspected = Suspect();
  news_ = true;
}

void Roster::OnNeverHeard(ServerId server) {
  LogServer("server_absent", server, "is given up on", WhyDown(server));
}

Result<ServerId> Roster::Identify(MapVersion version, const pb::Register& lane) {
  ServerInfo info{DiskId{lane.disk()}, Incarnation{lane.incarnation()},
                  lane.address(),      lane.zone(),
                  lane.lanes(),        lane.pid(),
                  lane.verbs()};
  info.start = StartId{lane.start()};
  info.updaters.assign(lane.updaters().begin(), lane.updaters().end());
  std::sort(info.updaters.begin(), info.updaters.end());
  CR_RETURN_IF_ERROR(CheckServes(ledger_.draft(), info.updaters));
  ServerId id = ledger_.draft().ServerWithDisk(info.disk);
  if (id == ServerId{}) {
    if (servers_.size() >= kServersMax) {
      return Fail(Code::kResourceExhausted, "a cluster lists at most {} servers; drain dead ones",
                  kServersMax);
    }
    id = ledger_.Edit().root.last_server = Next(ledger_.draft().root.last_server);
    servers_[id].since = now_;
    servers_[id].why_up = "it is new";
    servers_[id].why_down = "not all of its threads have connected";
  } else {
    const ServerInfo& known = *ledger_.draft().Find(id);
    if (info.start == known.start) {
      if (info.lanes == known.lanes) return id;
      return Fail(Code::kInvalidArgument, "the threads of server {} disagree on their number",
                  Raw(id));
    }
    if (Status status = CheckNotAnOldCopy(lane, id, ledger_.draft(), marks_); !status.ok()) {
      HearRefused(version, lane);
      return status;
    }
    CR_RETURN_IF_ERROR(CheckReplaceable(id, lane));
    info.incarnation = std::max(info.incarnation, Next(known.incarnation));
    info.draining = known.draining;
    servers_[id].slowness = {};
    servers_[id].why_up = "it has restarted";
    for (Lane& old : servers_[id].lanes)
      Dismiss(old, "a later start of this server has registered");
  }
  Server& server = servers_[id];
  server.lanes.assign(info.lanes, {});
  server.leaving = server.may_stop = false;
  ledger_.Edit().servers[id] = std::move(info);
  return id;
}

// A clone must not displace a server that runs, and a restart must not be mistaken for a clone. So
// a new start waits until the last is either found down or has answered since.
Status Roster::CheckReplaceable(ServerId id, const pb::Register& lane) {
  Server& server = servers_[id];
  const std::string& address = ledger_.draft().Find(id)->address;
  if (server.up) {
    if (server.rival.first != StartId{lane.start()})
      server.rival = {StartId{lane.start()}, PollSoon()};
    if (server.Answered() >= server.rival.second) {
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

// A folder that is refused may be the original, with updates that the copy in its place never had.
void Roster::HearRefused(MapVersion version, const pb::Register& lane) {
  // A server that a recovery went without may have numbered its deltas in a history of its own.
  const auto recovered_since = [&](const ManagerRun& run) {
    return run.recovered && run.first > version;
  };
  if (std::ranges::any_of(ledger_.draft().root.runs, recovered_since)) return;
  for (const Holdings& holdings : {Holdings(lane.loaded()), Holdings(lane.holdings())}) {
    for (const auto& [arc, holding] : holdings.listed()) {
      marks_.Hear(arc, holding.committed);
      NoteLoss(arc, holding.committed);
    }
  }
}

bool Roster::RunsElsewhere(const pb::Register& lane) const {
  const ClusterMap& map = ledger_.draft();
  const ServerInfo* listed = map.Find(map.ServerWithDisk(DiskId{lane.disk()}));
  return listed != nullptr && listed->up && listed->start != StartId{lane.start()};
}

void Roster::NoteLoss(ArcId arc, Position committed) {
  if (Raw(arc) >= ledger_.draft().chains.size()) return;
  const PastRevival* revival = ledger_.draft().chain(arc).RevivalLacking(committed);
  if (revival == nullptr || revival->kind != PastRevival::Kind::kLossless) return;
  losses_.lacked.emplace_back(arc, committed);
  news_ = true;
}

void Roster::ReadCommits(ServerId id, Lane& lane, std::map<ArcId, Position> commits) {
  const ClusterMap& map = ledger_.draft();
  commits.erase(commits.lower_bound(ArcId{map.settings().arcs}), commits.end());
  lane.commits = std::move(commits);
  for (const auto& [arc, committed] : lane.commits) {
    marks_.Hear(arc, committed);
    if (!HeldBack(id, arc)) continue;
    NoteLoss(arc, committed);
    news_ |= map.chain(arc).Find(id) != nullptr;
  }
}

Status Roster::OnRegister(ConnectionId connection, MapVersion version, const pb::Register& lane) {
  const Result<ServerId> id = Identify(version, lane);
  if (!id.ok()) return id.status();
  std::vector<Lane>& lanes = servers_[*id].lanes;
  Lane& added = lanes[lane.lane()];
  Dismiss(added, "this thread has registered again");
  added.connection = connection;
  added.holdings = Holdings(lane.holdings());
  added.holdings_read = now_;
  std::map<ArcId, Position> commits;
  for (const auto& [arc, holding] : added.holdings.listed()) commits[arc] = holding.committed;
  ReadCommits(*id, added, std::move(commits));
  lanes_[connection] = {*id, lane.lane()};
  if (std::all_of(lanes.begin(), lanes.end(),
                  [](const Lane& each) { return each.connection != ConnectionId{}; })) {
    MarkUp(*id);
  }
  AcceptLanes(*id);
  CollectComplaints();
  return Ok();
}

void Roster::MarkUp(ServerId id) {
  Server& server = servers_[id];
  news_ = true;
  if (std::exchange(server.up, true)) return;
  server.since = now_;
  server.up_from = next_poll_;
  alarms_.insert(now_ + kReturnWait);
  ServerInfo& info = ledger_.Edit().servers[id];
  if (server.seen_to_end == info.incarnation) server.seen_to_end = {};
  info.up = true;
  LogServer("server_up", id,
            fmt::format("is up at {} (start {}, {})", info.address, Raw(info.incarnation),
                        Count(info.lanes, "thread")),
            std::exchange(server.why_up, Server().why_up));
}

void Roster::MarkDown(ServerId id, std::string_view why) {
  Server& server = servers_[id];
  if (!std::exchange(server.up, false)) return;
  server.since = now_;
  server.suspected = Suspect();
  alarms_.insert(now_ + rebuild_after_);
  ledger_.Edit().servers[id].up = false;
  news_ = true;
  if (!server.leaving && !ledger_.draft().Find(id)->draining) ++failures_;
  server.why_down = server.may_stop ? "it has stopped, as it was asked to" : why;
  LogServer("server_down", id, "is down", server.why_down);
  CollectComplaints();
}

void Roster::Dismiss(Lane& lane, std::string_view why) {
  peers_.Dismiss(lane.connection, Status(Code::kUnavailable, std::string(why)));
  lanes_.erase(lane.connection);
  lane = {};
}

void Roster::AcceptLanes(ServerId id) {
  const ServerInfo* listed = ledger_.published().map().Find(id);
  if (listed == nullptr || listed->incarnation != ledger_.draft().Find(id)->incarnation) return;
  for (Lane& lane : servers_[id].lanes) {
    if (lane.connection == ConnectionId{} || std::exchange(lane.accepted, true)) continue;
    lane.heard = now_;
    PollSoon();
  }
}

void Roster::OnPublished() {
  for (const auto& [id, server] : servers_) AcceptLanes(id);
}

void Roster::OnHeartbeat(ConnectionId connection, MapVersion version,
                         const pb::Heartbeat& heartbeat) {
  const auto [id, index] = lanes_.at(connection);
  Server& server = servers_[id];
  Lane& lane = server.lanes[index];

  // Only a new answer shows that the connection works both ways.
  const PollNumber poll = heartbeat.poll();
  if (poll >= first_poll_ && poll < next_poll_ && poll > lane.answered) {
    news_ |= lane.answered < last_suspicion_;
    lane.answered = poll;
    lane.heard = now_;
  }
  if (heartbeat.has_holdings()) {
    lane.holdings = Holdings(heartbeat.holdings());
    lane.holdings_read = now_;
    lane.holdings_poll = lane.answered;
    lane.holdings_version = version;
    news_ = true;
  }

  std::map<ArcId, Position> commits;
  for (const pb::Heartbeat::Commit& commit : heartbeat.commits()) {
    commits[ArcId{commit.arc()}] = {Epoch{commit.birth()}, DeltaIndex{commit.index()}};
  }
  ReadCommits(id, lane, std::move(commits));
  // A rollback ends the sessions that missed their pushes.
  if (version >= ledger_.draft().root.rollback.version) {
    for (const std::uint32_t arc : heartbeat.missing_pushes()) {
      if (arc < ledger_.draft().chains.size()) news_ |= losses_.missed.insert(ArcId{arc}).second;
    }
  }
  lane.disk_wait = std::clamp<Duration>(Duration(heartbeat.disk_wait_us()), {}, kDelayMeasuredMax);

  std::vector<std::pair<ArcId, Epoch>> synced;
  for (const auto& each : heartbeat.synced()) {
    synced.emplace_back(ArcId{each.arc()}, Epoch{each.epoch()});
  }
  std::sort(synced.begin(), synced.end());
  news_ |= !std::includes(lane.synced.begin(), lane.synced.end(), synced.begin(), synced.end());
  lane.synced = std::move(synced);

  std::vector<ServerId> unreachable;
  for (const std::uint32_t other : heartbeat.unreachable()) unreachable.push_back(ServerId{other});
  if (unreachable != lane.unreachable) {
    lane.unreachable = std::move(unreachable);
    CollectComplaints();
  }

  if (heartbeat.leaving() && !std::exchange(server.leaving, true)) {
    LogServer("server_stopping", id, "is stopping, and hands over its arcs",
              "it was asked to stop");
    news_ = true;
  }

  Memory memory{std::min(heartbeat.memory_bytes(), kLaneBytesMax)};
  if (heartbeat.has_free_bytes()) memory.free_bytes = heartbeat.free_bytes();
  memory.refused_bytes = std::min(heartbeat.refused_bytes(), kLaneBytesMax);
  const auto over = [](const Memory& of) { return of.free_bytes.value_or(0) < 0; };
  news_ |= !lane.memory || (over(memory) && !over(*lane.memory));
  lane.memory = memory;

  lane.load = {.copies_sent = heartbeat.copies_sent()};
  for (const auto& table : heartbeat.tables()) {
    lane.load.tables[TableId{table.table()}] = {table.rows(), table.overflowed()};
  }
}

void Roster::CollectComplaints() {
  std::map<Link, Complaint> current;
  for (const auto& [id, server] : servers_) {
    if (!server.up) continue;
    for (const Lane& lane : server.lanes) {
      for (const ServerId other : lane.unreachable) {
        const auto accused = servers_.find(other);
        if (other == id || accused == servers_.end() || !accused->second.up) continue;
        const Link link = LinkOf(id, other);
        if (const auto known = complaints_.find(link); known != complaints_.end()) {
          current.insert(*known);
        } else if (current.try_emplace(link, Complaint{now_, Suspect()}).second) {
          LogServer("link_broken", id, fmt::format("cannot reach server {}", Raw(other)),
                    "no answer within --failure-timeout");
          alarms_.insert(now_ + kComplaintWait);
        }
      }
    }
  }
  const auto up = [&](ServerId id) { return servers_.contains(id) && servers_.at(id).up; };
  for (const auto& [link, complaint] : complaints_) {
    if (current.contains(link)) continue;
    news_ = true;
    if (!up(link.first) || !up(link.second)) continue;
    LogServer("link_mended", link.first, fmt::format("reaches server {} again", Raw(link.second)),
              "neither complains of the other");
  }
  complaints_ = std::move(current);
}

void Roster::OnGone(ConnectionId connection, std::string_view why, bool closed) {
  const auto [id, index] = lanes_.at(connection);
  if (closed && servers_[id].up) servers_[id].seen_to_end = ledger_.draft().Find(id)->incarnation;
  MarkDown(id, why);
  Dismiss(servers_[id].lanes[index], why);
  news_ = true;
}

void Roster::ReviewRoom() {
  room_reviewed_ = now_;
  for (const auto& [id, server] : servers_) {
    const std::optional<Memory>& memory = server.lanes.front().memory;
    news_ |= memory && memory->free_bytes;
  }
  if (watch_holdings_) PollForHoldings();
}

void Roster::OnTick() {
  if (now_ - room_reviewed_ >= kRoomReview) ReviewRoom();
  while (!alarms_.empty() && *alarms_.begin() <= now_) {
    alarms_.erase(alarms_.begin());
    news_ = true;
  }
  const Duration timeout = ledger_.draft().settings().failure_timeout;
  for (auto& [id, server] : servers_) {
    for (const Lane& lane : server.lanes) {
      if (!lane.accepted || now_ - lane.heard < timeout) continue;
      OnGone(lane.connection, fmt::format("it answered no poll for {} ms", timeout.count() / 1000),
             /*closed=*/false);
    }
  }
}

Duration Roster::DelayOf(const Server& server) const {
  Duration delay{};
  for (const Lane& lane : server.lanes) {
    const PollNumber unanswered = next_poll_ - std::max(lane.answered + 1, server.up_from);
    if (lane.accepted && unanswered > 0) {
      const std::size_t back = std::min<PollNumber>(unanswered, polled_at_.size());
      delay = std::max(delay, now_ - polled_at_[polled_at_.size() - back]);
    }
    delay = std::max(delay, lane.disk_wait);
  }
  return delay;
}

void Roster::JudgeSlowness() {
  std::vector<std::pair<Duration, ServerId>> delays;
  for (const auto& [id, server] : servers_) {
    if (server.up) delays.emplace_back(DelayOf(server), id);
  }
  std::ranges::sort(delays);
  for (std::size_t place = 0; place < delays.size(); ++place) {
    const auto [delay, id] = delays[place];
    // The lower median of the others. A lone server has nobody to be slower than.
    const std::size_t median = delays.size() < 2 ? 0 : (delays.size() - 2) / 2;
    const Duration usual = delays[delays.size() > 1 && place <= median ? median + 1 : median].first;
    if (!servers_[id].slowness.Observe(now_, delay, usual)) continue;
    news_ = true;
    if (Slow(id)) {
      LogEvent({.name = "server_slow", .server = id, .level = LogLevel::kWarning},
               fmt::format("server {} is slow", Raw(id)),
               "it or its disk keeps being far later than the others");
    } else {
      LogServer("server_timely", id, "is no longer slow", "it has been answering in time");
    }
  }
}

PollNumber Roster::PollSoon() {
  poll_wanted_ = true;
  return next_poll_;
}

PollNumber Roster::PollForHoldings() {
  holdings_wanted_ = true;
  return PollSoon();
}

PollNumber Roster::Suspect() { return last_suspicion_ = PollSoon(); }

void Roster::SendPolls(std::span<const SessionId> suspects) {
  if (!std::exchange(poll_wanted_, false)) return;
  pb::Poll poll;
  poll.set_number(next_poll_++);
  polled_at_.push_back(now_);
  while (now_ - polled_at_.front() > kDelayMeasuredMax) polled_at_.pop_front();
  poll.set_want_holdings(std::exchange(holdings_wanted_, false));
  for (const SessionId session : suspects) poll.add_suspects(Raw(session));
  for (const auto& [id, server] : servers_) {
    poll.set_may_stop(server.may_stop);
    for (const Lane& lane : server.lanes) {
      if (lane.accepted) peers_.Send(lane.connection, FrameType::kPoll, poll.SerializeAsString());
    }
  }
}

Liveness Roster::Snapshot() const {
  Liveness live;
  live.servers.reserve(servers_.size());
  const auto timely = [&](const auto& entry) {
    const auto& [id, server] = entry;
    return server.up && !server.leaving && !server.slowness.slow() &&
           !ledger_.draft().Find(id)->draining;
  };
  // A slow copy is better than too few.
  const bool can_spare =
      std::ranges::count_if(servers_, timely) >= ledger_.draft().settings().min_copies;
  for (const auto& [id, server] : servers_) {
    live.servers[id] = {.incarnation = ledger_.draft().Find(id)->incarnation,
                        .up = server.up,
                        .leaving = server.leaving,
                        .overdue = !server.up && now_ - server.since >= rebuild_after_,
                        .just_returned = server.up && now_ - server.since < kReturnWait,
                        .slow = server.up && server.slowness.slow() && can_spare,
                        .seen_to_end = server.seen_to_end,
                        .answered = server.Answered(),
                        .up_from = server.up_from,
                        .suspected = server.suspected};
  }
  for (const auto& [link, complaint] : complaints_) {
    if (now_ - complaint.since >= kComplaintWait &&
        live.Of(link.first).answered >= complaint.poll &&
        live.Of(link.second).answered >= complaint.poll) {
      live.broken.insert(link);
    }
  }
  return live;
}

std::optional<PollNumber> Roster::AnsweredByAll() const {
  std::optional<PollNumber> least;
  for (const auto& [id, server] : servers_) {
    if (server.up) least = std::min(least.value_or(next_poll_), server.Answered());
  }
  return least;
}

std::vector<ServerId> Roster::Unanswered(PollNumber poll) const {
  std::vector<ServerId> ids;
  for (const auto& [id, server] : servers_) {
    if (server.up && server.lanes.front().accepted && server.Answered() < poll) ids.push_back(id);
  }
  return ids;
}

bool Roster::HoldingsFresh(PollNumber poll, MapVersion version) const {
  for (const auto& [id, server] : servers_) {
    for (const Lane& lane : server.lanes) {
      if (server.up && (lane.holdings_poll < poll || lane.holdings_version != version))
        return false;
    }
  }
  return true;
}

const Roster::Lane& Roster::LaneOf(ServerId server, ArcId arc) const {
  return servers_.at(server).lanes[ledger_.draft().Find(server)->LaneOf(arc)];
}

Holding Roster::HoldingOf(ServerId server, ArcId arc) const {
  return LaneOf(server, arc).holdings.Of(arc);
}

std::optional<Position> Roster::HeldBack(ServerId server, ArcId arc) const {
  const Chain& chain = ledger_.draft().chain(arc);
  if (chain.revivals.empty()) return std::nullopt;
  const std::map<ArcId, Position>& commits = LaneOf(server, arc).commits;
  const auto found = commits.find(arc);
  if (found == commits.end() || chain.RevivalLacking(found->second) == nullptr) return std::nullopt;
  return found->second;
}

std::vector<ArcId> Roster::ArcsHeldBack(ServerId server) const {
  std::vector<ArcId> arcs;
  for (const Lane& lane : servers_.at(server).lanes) {
    for (const auto& [arc, committed] : lane.commits) {
      if (HeldBack(server, arc)) arcs.push_back(arc);
    }
  }
  std::ranges::sort(arcs);
  return arcs;
}

bool Roster::Synced(ServerId server, ArcId arc, Epoch epoch) const {
  const Lane& lane = LaneOf(server, arc);
  return std::binary_search(lane.synced.begin(), lane.synced.end(), std::pair(arc, epoch));
}

Roster::Load Roster::LoadOf(ServerId server) const {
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

std::optional<Roster::Memory> Roster::MemoryOf(ServerId server) const {
  Memory whole;
  for (const Lane& lane : servers_.at(server).lanes) {
    if (!lane.memory) return std::nullopt;
    whole.used_bytes += lane.memory->used_bytes;
    whole.refused_bytes = std::max(whole.refused_bytes, lane.memory->refused_bytes);
    if (const std::optional<std::int64_t> free = lane.memory->free_bytes) {
      whole.free_bytes = std::min(whole.free_bytes.value_or(*free), *free);
    }
  }
  return whole;
}

std::vector<ArcId> Roster::KeptBy(ServerId server) const {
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

void Roster::Release(ServerId server) {
  if (std::exchange(servers_.at(server).may_stop, true)) return;
  LogServer("server_released", server, "may stop", "it has handed over all that it can");
  PollSoon();
}

void Roster::Forget(ServerId server, std::string_view why) {
  for (const Lane& lane : servers_.at(server).lanes) {
    if (lane.connection != ConnectionId{}) return;
  }
  LogServer("server_forgotten", server, "is forgotten", why);
  servers_.erase(server);
  ledger_.Edit().servers.erase(server);
}

}  // namespace cr::membership
