#include "membership/manager/manager.h"

#include <algorithm>
#include <set>
#include <utility>

#include "core/base/limits.h"
#include "core/base/log.h"
#include "core/proto/manager.pb.h"
#include "membership/manager/recovery.h"
#include "membership/manager/report.h"
#include "membership/manager/requests.h"

namespace cr::membership {
namespace {

using Role = Peers::Role;

constexpr std::size_t kRunsKept = 16;
// This bounds one connection's pending requests. Replies wait for the disk, so they would pile up
// while it stalls.
constexpr std::size_t kUnansweredMax = 1024;

// `stored` is null for a new cluster.
Result<Settings> Resolve(const SettingsFlags& flags, const Settings* stored) {
  Settings settings = stored == nullptr ? Settings{} : *stored;
  if (stored != nullptr && flags.arcs && *flags.arcs != stored->arcs) {
    return Fail(Code::kInvalidArgument,
                "the cluster was created with --arcs {}, which cannot change to {}; leave it out",
                stored->arcs, *flags.arcs);
  }
  if (flags.replicas && (stored == nullptr || *flags.replicas != stored->replicas)) {
    settings.replicas = *flags.replicas;
    settings.min_copies = (settings.replicas + 1) / 2;
  }
  settings.arcs = flags.arcs.value_or(settings.arcs);
  settings.min_copies = flags.min_copies.value_or(settings.min_copies);
  settings.durability = flags.durability.value_or(settings.durability);
  settings.flush_interval = flags.flush_interval.value_or(settings.flush_interval);
  settings.failure_timeout = flags.failure_timeout.value_or(settings.failure_timeout);
  settings.copy_bytes_per_second =
      flags.copy_bytes_per_second.value_or(settings.copy_bytes_per_second);
  CR_RETURN_IF_ERROR(Check(settings));
  return settings;
}

Status Unexpected(const Frame& frame) {
  return Fail(Code::kInvalidArgument,
              "a frame of type {} is malformed or out of place; this address is a manager's",
              Raw(frame.type));
}

class ManagerImpl final : public Manager {
 public:
  ManagerImpl(ManagerConfig config, ManagerIds ids, Network& network, storage::Disk& disk,
              storage::Disk& folder)
      : config_(std::move(config)),
        ids_(ids),
        map_store_(disk),
        peers_(network, map_store_.published()),
        marks_(map_store_.draft(), folder),
        commits_(map_store_.draft(), marks_),
        registry_(map_store_, peers_, marks_, commits_, now_, config_.rebuild_after,
                  ids.run / 4 + 1) {}

  Status Load() {
    if (config_.rebuild_after < Duration{}) {
      return Fail(Code::kInvalidArgument, "--rebuild-after must not be negative");
    }
    if (!config_.recover && !config_.lost.empty()) {
      return Fail(Code::kInvalidArgument, "--lost has a meaning only with --recover");
    }
    Status loaded = map_store_.Load();
    if (absl::IsDataLoss(loaded) && !config_.recover) {
      return Fail(Code::kDataLoss, "{}; start the manager with --recover", MessageOf(loaded));
    }
    if (!loaded.ok() && !absl::IsDataLoss(loaded)) return loaded;
    if (!config_.recover) return Begin();
    recovery_.emplace(peers_, map_store_.draft(), config_.lost);
    map_store_.Clear();
    return Ok();
  }

  const ClusterMap& map() const override { return map_store_.published().map(); }
  const Status& halted() const override { return halted_; }

  ManagerStats CollectStats() const override {
    ManagerStats stats{.leads = true,
                       .incidents = {registry_.failures(), chains_.failovers(), rollbacks_.count(),
                                     sessions_.expired()}};
    if (!halted_.ok()) {
      stats.unready = "has halted";
    } else if (recovery_) {
      stats.unready = "is recovering its map";
    } else if (map_store_.starting()) {
      stats.unready = "is starting, and waits for its servers";
    } else {
      stats.cluster = CollectClusterStats(map_store_, registry_, estimator_.Estimate(), watch_);
    }
    return stats;
  }

  void OnAccepted(ConnectionId connection) override {
    peers_.Add(connection, now_);
    if (!halted_.ok()) DismissAll();
  }

  void OnFrame(ConnectionId connection, Frame frame) override {
    Peers::Peer* peer = peers_.Find(connection);
    if (peer == nullptr) return;
    peer->heard = now_;
    if (frame.type == FrameType::kGoodbye) {
      // A goodbye from a lane is no sign that its process ended: the lane may go on committing.
      Drop(connection, Fail(Code::kUnavailable, "it said goodbye"), peer->role != Role::kLane);
    } else if (peers_.StoppedReading(connection)) {
      Drop(connection, Fail(Code::kUnavailable, "it does not read what it is sent"), false);
    } else if (const Status status = Dispatch(connection, peer->role, frame); !status.ok()) {
      Drop(connection, status, false);
    }
  }

  void OnClosed(ConnectionId connection, const Status&) override {
    if (peers_.Find(connection) == nullptr) return;
    const Role role = peers_.Find(connection)->role;
    peers_.Forget(connection);
    OnGone(connection, role, "its connection closed", true);
  }

  void OnTick(Duration elapsed) override {
    if (!halted_.ok()) return;
    now_ += elapsed;
    registry_.OnTick();
    marks_.OnTick(now_);
    if (now_ + kTickInterval / 2 >= next_round_) {
      next_round_ = now_ + kPingInterval;
      StartRound();
    }
    if (watch_.suspects().empty() || map_store_.starting()) return;
    if (const std::optional<PollNumber> answered = registry_.AnsweredByAll()) {
      sessions_.Expire(*answered);
    }
  }

  void OnTurnEnd() override {
    if (recovery_ && halted_.ok()) TryToRecover();
    if (recovery_ || !halted_.ok()) return;
    const Result<bool> published = map_store_.Publish();
    if (!published.ok()) {
      Halt(Fail(published.status().code(), "the manager cannot store its map: {}",
                MessageOf(published.status())));
      return;
    }
    if (*published) {
      peers_.SendNewMap();
      registry_.OnPublished();
      SendReplies();
    }
    if (map_store_.starting()) TryToEndGrace();
    if (!map_store_.writing()) {
      if (!map_store_.starting()) chains_.Step();
      replies_ = requests_.TakeReplies();
      if (!map_store_.Commit()) SendReplies();
    }
    registry_.SendPolls(watch_.suspects());
  }

 private:
  // Starts this run from the draft, or creates a new cluster if there is no map.
  Status Begin() {
    const bool known = map_store_.draft().known();
    const Result<Settings> settings =
        Resolve(config_.settings, known ? &map_store_.draft().settings() : nullptr);
    if (!settings.ok()) return settings.status();
    ClusterMap& draft = map_store_.Edit();
    draft.root.settings = *settings;
    if (!known) {
      draft.cluster = ids_.cluster;
      draft.chains.resize(settings->arcs);
    }
    std::vector<ManagerRun>& runs = draft.root.runs;
    runs.push_back({ids_.run, map_store_.next_version(), config_.recover});
    while (runs.size() > kRunsKept) runs.erase(runs.begin());
    marks_.Load();
    registry_.Start();
    sessions_.Start();
    // A recovery needs no grace period, since it has waited for the servers already.
    if (config_.recover) return Ok();
    for (const Chain& chain : draft.chains) {
      for (const Member& member : chain.members) awaited_.insert(member.server);
    }
    TryToEndGrace();
    return Ok();
  }

  void TryToEndGrace() {
    std::vector<ServerId> absent;
    for (const ServerId id : awaited_) {
      if (!map_store_.draft().Find(id)->up) absent.push_back(id);
    }
    if (!absent.empty()) {
      if (now_ < config_.grace) return;
      for (const ServerId id : absent) registry_.OnNeverHeard(id);
    }
    map_store_.FinishStarting();
    registry_.EndGrace();
  }

  void TryToRecover() {
    std::optional<ClusterMap> recovered = recovery_->Finish();
    if (!recovered) return;
    map_store_.Edit() = *std::move(recovered);
    if (const Status begun = Begin(); !begun.ok()) {
      Halt(begun);
      return;
    }
    // This many lost servers could have committed in a chain of their own, under a map that no
    // other server saw.
    if (recovery_->lost_count() >= map_store_.draft().settings().min_copies) {
      std::vector<ArcId> arcs(map_store_.draft().chains.size());
      for (std::uint32_t arc = 0; arc < arcs.size(); ++arc) arcs[arc] = ArcId{arc};
      rollbacks_.Declare(arcs, "the servers named with --lost may have gone on without the rest");
    }
    const std::map<ConnectionId, Recovery::Lane> lanes = recovery_->lanes();
    recovery_.reset();
    for (const auto& [connection, lane] : lanes) {
      const Status status = RegisterLane(connection, lane.registered_under, lane.registration);
      if (!status.ok()) peers_.Dismiss(connection, status);
    }
  }

  void StartRound() {
    for (const ConnectionId connection : peers_.Unresponsive(now_)) {
      Drop(connection, Fail(Code::kUnavailable, "it was silent for long, or did not read"), false);
    }
    if (recovery_) {
      recovery_->Poll();
      return;
    }
    registry_.JudgeSlowness();
    // A manager that hears no server may be the one that is cut off, so it must not expire
    // sessions.
    if (map_store_.starting() || !registry_.AnsweredByAll()) watch_.ResetTimeouts();
    watch_.ListSuspects(registry_.PollSoon());
  }

  // Handles one frame. If that fails, the caller drops the connection.
  Status Dispatch(ConnectionId connection, Role role, const Frame& frame) {
    const auto is = [&](FrameType type, Role from) { return frame.type == type && role == from; };
    if (frame.read_only && role != Role::kClient && frame.type != FrameType::kHello) {
      return Fail(Code::kPermissionDenied,
                  "the read-only secret is for clients; give a server the cluster's full secret");
    }
    if (is(FrameType::kHeartbeat, Role::kLane)) return OnHeartbeat(connection, frame);
    if (is(FrameType::kPing, Role::kClient)) return OnPing(connection, frame);
    if (is(FrameType::kHello, Role::kUnidentified)) return OnHello(connection, frame);
    if (is(FrameType::kRegister, Role::kUnidentified)) return OnRegister(connection, frame);
    if (is(FrameType::kMapUpdate, Role::kAwaitingRecovery))
      return recovery_->OnMapUpdate(connection, frame);
    // A late answer to a recovery is ignored, as is a heartbeat from a lane that is not yet
    // accepted.
    if (is(FrameType::kMapUpdate, Role::kLane) ||
        is(FrameType::kHeartbeat, Role::kAwaitingRecovery)) {
      return Ok();
    }
    if (is(FrameType::kRequest, Role::kClient)) return OnRequest(connection, frame);
    if (is(FrameType::kMapRequest, Role::kClient) || is(FrameType::kMapRequest, Role::kLane)) {
      pb::MapRequest request;
      if (!ParseHeader(frame, request)) return Unexpected(frame);
      if (role == Role::kClient && peers_.Behind(connection)) {
        return Fail(Code::kUnavailable, "it asks for a map, and has not read what it was sent");
      }
      peers_.SendMapSince(connection, MapVersion{request.have()});
      return Ok();
    }
    return Unexpected(frame);
  }

  Status OnRequest(ConnectionId connection, const Frame& frame) {
    pb::Request request;
    if (!ParseHeader(frame, request)) return Unexpected(frame);
    std::size_t& unanswered = peers_.Find(connection)->unanswered;
    if (unanswered >= kUnansweredMax || (request.has_report() && peers_.Behind(connection))) {
      pb::Response response;
      peers_.Send(connection, FrameType::kResponse,
                  SerializeResponse(request.id(), TooManyRequests(), response));
      return Ok();
    }
    ++unanswered;
    requests_.OnRequest(connection, request, frame.read_only);
    return Ok();
  }

  Status OnHello(ConnectionId connection, const Frame& frame) {
    pb::Hello hello;
    if (!ParseHeader(frame, hello)) return Unexpected(frame);
    // A server must have a recovered map before any client does. Otherwise a second recovery could
    // reuse that map's version.
    if (config_.recover && !heard_heartbeat_)
      return Fail(Code::kUnavailable, "the manager is recovering its map");
    const bool has_map = hello.cluster() != 0;
    if (has_map && ClusterId{hello.cluster()} != map_store_.draft().cluster) {
      return Fail(Code::kFailedPrecondition,
                  "the manager now runs cluster {:016x}, not {:016x}; connect again",
                  Raw(map_store_.draft().cluster), hello.cluster());
    }
    // A new client must not get the stored map of an earlier run. If this folder is a copy, that
    // map would let the client into the live cluster, whose servers recognize an outsider only by
    // the run that made its map.
    if (!has_map && map_store_.published().map().known() &&
        map_store_.published().map().run() != ids_.run) {
      return Fail(Code::kUnavailable, "the manager is starting, and waits for its servers");
    }
    if (has_map && !map_store_.draft().DescendsFrom(hello.run(), frame.map_version)) {
      return Fail(Code::kUnavailable,
                  "the manager's map is older than this client's; restart it with --recover");
    }
    peers_.Admit(connection, Role::kClient, has_map ? frame.map_version : MapVersion{});
    return Ok();
  }

  Status OnPing(ConnectionId connection, const Frame& frame) {
    pb::Ping ping;
    if (!ParseHeader(frame, ping)) return Unexpected(frame);
    if (frame.read_only) ping.clear_sessions();
    for (const pb::Ping::Session& session : ping.sessions()) {
      watch_.HeardDirectly(SessionId{session.id()}, connection);
      watch_.SetIteration(SessionId{session.id()}, session.iteration());
    }
    peers_.Send(connection, FrameType::kPong, {});
    return Ok();
  }

  Status OnRegister(ConnectionId connection, const Frame& frame) {
    pb::Register lane;
    if (!ParseHeader(frame, lane)) return Unexpected(frame);
    CR_RETURN_IF_ERROR(CheckRegister(lane));
    const MapVersion version = lane.cluster() == 0 ? MapVersion{} : frame.map_version;
    const ClusterId cluster = recovery_ ? recovery_->cluster() : map_store_.draft().cluster;
    if (lane.cluster() != 0 && cluster != ClusterId{} && ClusterId{lane.cluster()} != cluster) {
      RefuseOtherCluster(connection, lane, cluster);
      return Ok();
    }
    if (!recovery_) return RegisterLane(connection, version, lane);
    own_server_seen_ = true;
    peers_.Admit(connection, Role::kAwaitingRecovery, version);
    recovery_->OnRegister(connection, {version, std::move(lane)});
    return Ok();
  }

  void RefuseOtherCluster(ConnectionId connection, const pb::Register& lane, ClusterId cluster) {
    Log(LogLevel::kWarning, "refused the server at {}: it belongs to another cluster",
        lane.address());
    peers_.Dismiss(connection,
                   Fail(Code::kFailedPrecondition,
                        "this folder belongs to cluster {:016x}, but the manager runs {:016x}; "
                        "check --manager, or start with an empty --dir",
                        lane.cluster(), Raw(cluster)));
    if (own_server_seen_ || !(map_store_.starting() || map_store_.draft().servers.empty())) return;
    Halt(Fail(Code::kFailedPrecondition,
              "the server at {} belongs to cluster {:016x}, but this folder to {:016x}; give the "
              "manager its own --dir, or an empty one with --recover",
              lane.address(), lane.cluster(), Raw(cluster)));
  }

  Status RegisterLane(ConnectionId connection, MapVersion version, const pb::Register& lane) {
    if (version != MapVersion{} && !map_store_.draft().DescendsFrom(lane.run(), version)) {
      if (registry_.RunsElsewhere(lane)) {
        return Fail(Code::kAborted,
                    "this folder is a copy of that of a running server, and has followed a copy of "
                    "the manager; start with an empty --dir");
      }
      HaltAsStale(version);
      return Ok();
    }
    if (Status status = registry_.OnRegister(connection, version, lane); !status.ok()) {
      Log(absl::IsUnavailable(status) ? LogLevel::kDebug : LogLevel::kWarning,
          "refused the server at {}: {}", lane.address(), MessageOf(status));
      return status;
    }
    own_server_seen_ = true;
    peers_.Admit(connection, Role::kLane, version);
    return Ok();
  }

  Status OnHeartbeat(ConnectionId connection, const Frame& frame) {
    pb::Heartbeat heartbeat;
    if (!ParseHeader(frame, heartbeat)) return Unexpected(frame);
    if (frame.map_version > map_store_.draft().version) {
      HaltAsStale(frame.map_version);
      return Ok();
    }
    for (const pb::Heartbeat::Heard& heard : heartbeat.heard()) {
      watch_.HeardByServer(SessionId{heard.session()}, Duration(heard.silent_us()));
    }
    heard_heartbeat_ = true;
    registry_.OnHeartbeat(connection, frame.map_version, heartbeat);
    return Ok();
  }

  void Drop(ConnectionId connection, const Status& reason, bool by_peer) {
    const Role role = peers_.Find(connection)->role;
    peers_.Dismiss(connection, reason);
    OnGone(connection, role, MessageOf(reason), by_peer);
  }

  void OnGone(ConnectionId connection, Role role, std::string_view why, bool by_peer) {
    if (role == Role::kLane) registry_.OnGone(connection, why, by_peer);
    if (role == Role::kClient) {
      watch_.OnGone(connection, by_peer);
      requests_.OnGone(connection);
    }
    if (role == Role::kAwaitingRecovery) recovery_->OnGone(connection);
  }

  void SendReplies() {
    for (Requests::Reply& reply : std::exchange(replies_, {})) {
      if (Peers::Peer* peer = peers_.Find(reply.connection)) --peer->unanswered;
      peers_.Send(reply.connection, FrameType::kResponse, std::move(reply.response));
    }
  }

  void HaltAsStale(MapVersion shown) {
    Halt(Fail(Code::kFailedPrecondition,
              "a server has version {} of the map, which this folder never held, so the folder is "
              "out of date; start the manager with --recover",
              Raw(shown)));
  }

  void Halt(const Status& reason) {
    halted_ = reason;
    DismissAll();
  }

  // The code is kUnavailable, so that servers and clients keep trying until another manager starts.
  void DismissAll() {
    peers_.DismissAll(Fail(Code::kUnavailable, "the manager has halted: {}", MessageOf(halted_)));
  }

  const ManagerConfig config_;
  const ManagerIds ids_;
  Duration now_{};
  MapStore map_store_;
  Peers peers_;
  CommitMarks marks_;
  CommitTracker commits_;
  ServerRegistry registry_;
  SessionWatch watch_{now_};
  Barriers barriers_{map_store_, now_};
  Sessions sessions_{map_store_, watch_, barriers_};
  CapacityEstimator estimator_{map_store_, registry_, now_};
  Rollbacks rollbacks_{map_store_, sessions_};
  ChainKeeper chains_{
      map_store_, registry_, estimator_, marks_, commits_, rollbacks_, config_.initial_servers};
  Scheduler scheduler_{map_store_, sessions_, watch_};
  Requests requests_{{now_, map_store_, registry_, estimator_, chains_, rollbacks_, watch_,
                      sessions_, barriers_, scheduler_}};
  std::optional<Recovery> recovery_;

  std::set<ServerId> awaited_;            // The servers that the grace period waits for.
  std::vector<Requests::Reply> replies_;  // These replies wait for the write in progress.
  Duration next_round_{};
  bool own_server_seen_ = false;
  bool heard_heartbeat_ = false;
  Status halted_;
};

}  // namespace

Result<std::unique_ptr<Manager>> Manager::Create(const ManagerConfig& config, ManagerIds ids,
                                                 Network& network, storage::Disk& disk,
                                                 storage::Disk& folder) {
  CR_CHECK(ids.cluster != ClusterId{} && ids.run != 0);
  auto manager = std::make_unique<ManagerImpl>(config, ids, network, disk, folder);
  CR_RETURN_IF_ERROR(manager->Load());
  return std::unique_ptr<Manager>(std::move(manager));
}

}  // namespace cr::membership
