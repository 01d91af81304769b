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
// For one connection. Replies wait for the disk, which may have stalled.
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
        ledger_(disk),
        peers_(network, ledger_.published()),
        marks_(ledger_.draft(), folder),
        roster_(ledger_, peers_, marks_, now_, config_.rebuild_after, ids.run / 4 + 1) {}

  Status Load() {
    if (config_.rebuild_after < Duration{}) {
      return Fail(Code::kInvalidArgument, "--rebuild-after must not be negative");
    }
    if (!config_.recover && !config_.lost.empty()) {
      return Fail(Code::kInvalidArgument, "--lost has a meaning only with --recover");
    }
    Status loaded = ledger_.Load();
    if (absl::IsDataLoss(loaded) && !config_.recover) {
      return Fail(Code::kDataLoss, "{}; start the manager with --recover", MessageOf(loaded));
    }
    if (!loaded.ok() && !absl::IsDataLoss(loaded)) return loaded;
    if (!config_.recover) return Begin();
    recovery_.emplace(peers_, ledger_.draft(), config_.lost);
    ledger_.Clear();
    return Ok();
  }

  const ClusterMap& map() const override { return ledger_.published().map(); }
  const Status& halted() const override { return halted_; }

  Figures Measure() const override {
    Figures figures{.leads = true,
                    .incidents = {roster_.failures(), chains_.failovers(), rollbacks_.count(),
                                  sessions_.expired()}};
    if (!halted_.ok()) {
      figures.unready = "has halted";
    } else if (recovery_) {
      figures.unready = "is recovering its map";
    } else if (ledger_.frozen()) {
      figures.unready = "is starting, and waits for its servers";
    } else {
      figures.cluster = MeasureCluster(ledger_, roster_, surveyor_.Measure(), watch_);
    }
    return figures;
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
      // A lane that says goodbye goes on running, and may go on committing.
      Drop(connection, Fail(Code::kUnavailable, "it said goodbye"), peer->role != Role::kLane);
    } else if (peers_.Clogged(connection)) {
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
    roster_.OnTick();
    marks_.OnTick(now_);
    if (now_ + kTickInterval / 2 >= next_round_) {
      next_round_ = now_ + kPingInterval;
      StartRound();
    }
    if (watch_.suspects().empty() || ledger_.frozen()) return;
    if (const std::optional<PollNumber> answered = roster_.AnsweredByAll()) {
      sessions_.Expire(*answered);
    }
  }

  void OnTurnEnd() override {
    if (recovery_ && halted_.ok()) TryToRecover();
    if (recovery_ || !halted_.ok()) return;
    const Result<bool> published = ledger_.Publish();
    if (!published.ok()) {
      Halt(Fail(published.status().code(), "the manager cannot store its map: {}",
                MessageOf(published.status())));
      return;
    }
    if (*published) {
      peers_.SendNewMap();
      roster_.OnPublished();
      SendReplies();
    }
    if (ledger_.frozen()) TryToEndGrace();
    if (!ledger_.writing()) {
      if (!ledger_.frozen()) chains_.Step();
      replies_ = requests_.Settle();
      if (!ledger_.Commit()) SendReplies();
    }
    roster_.SendPolls(watch_.suspects());
  }

 private:
  // Takes over the draft, or makes a new cluster if there is none.
  Status Begin() {
    const bool known = ledger_.draft().known();
    const Result<Settings> settings =
        Resolve(config_.settings, known ? &ledger_.draft().settings() : nullptr);
    if (!settings.ok()) return settings.status();
    ClusterMap& draft = ledger_.Edit();
    draft.root.settings = *settings;
    if (!known) {
      draft.cluster = ids_.cluster;
      draft.chains.resize(settings->arcs);
    }
    std::vector<ManagerRun>& runs = draft.root.runs;
    runs.push_back({ids_.run, ledger_.next_version(), config_.recover});
    while (runs.size() > kRunsKept) runs.erase(runs.begin());
    marks_.Load();
    roster_.Start();
    sessions_.Start();
    // A recovery has waited for the servers already.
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
      if (!ledger_.draft().Find(id)->up) absent.push_back(id);
    }
    if (!absent.empty()) {
      if (now_ < config_.grace) return;
      for (const ServerId id : absent) roster_.OnNeverHeard(id);
    }
    ledger_.Thaw();
    roster_.EndGrace();
  }

  void TryToRecover() {
    std::optional<ClusterMap> recovered = recovery_->Finish();
    if (!recovered) return;
    ledger_.Edit() = *std::move(recovered);
    if (const Status begun = Begin(); !begun.ok()) {
      Halt(begun);
      return;
    }
    // So many could have formed a chain of their own, under a map that no other server saw.
    if (recovery_->lost_count() >= ledger_.draft().settings().min_copies) {
      std::vector<ArcId> arcs(ledger_.draft().chains.size());
      for (std::uint32_t arc = 0; arc < arcs.size(); ++arc) arcs[arc] = ArcId{arc};
      rollbacks_.Declare(arcs, "the servers named with --lost may have gone on without the rest");
    }
    const std::map<ConnectionId, Recovery::Lane> lanes = recovery_->lanes();
    recovery_.reset();
    for (const auto& [connection, lane] : lanes) {
      const Status status = Enroll(connection, lane.registered_under, lane.registration);
      if (!status.ok()) peers_.Dismiss(connection, status);
    }
  }

  void StartRound() {
    for (const ConnectionId idler : peers_.Idlers(now_)) {
      Drop(idler, Fail(Code::kUnavailable, "it was silent for long, or did not read"), false);
    }
    if (recovery_) {
      recovery_->Poll();
      return;
    }
    roster_.JudgeSlowness();
    // A manager that hears no server may be the one that is cut off.
    if (ledger_.frozen() || !roster_.AnsweredByAll()) watch_.Pardon();
    watch_.Sweep(roster_.PollSoon());
  }

  // An error is the reason to drop the connection.
  Status Dispatch(ConnectionId connection, Role role, const Frame& frame) {
    const auto is = [&](FrameType type, Role from) { return frame.type == type && role == from; };
    if (frame.read_only && role != Role::kClient && frame.type != FrameType::kHello) {
      return Fail(Code::kPermissionDenied,
                  "the read-only secret is for clients; give a server the cluster's full secret");
    }
    if (is(FrameType::kHeartbeat, Role::kLane)) return OnHeartbeat(connection, frame);
    if (is(FrameType::kPing, Role::kClient)) return OnPing(connection, frame);
    if (is(FrameType::kHello, Role::kStranger)) return OnHello(connection, frame);
    if (is(FrameType::kRegister, Role::kStranger)) return OnRegister(connection, frame);
    if (is(FrameType::kMapUpdate, Role::kParked)) return recovery_->OnMapUpdate(connection, frame);
    // A late answer to a recovery, and news from a lane that is not yet accepted.
    if (is(FrameType::kMapUpdate, Role::kLane) || is(FrameType::kHeartbeat, Role::kParked)) {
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
                  Seal(request.id(), TooManyRequests(), response));
      return Ok();
    }
    ++unanswered;
    requests_.OnRequest(connection, request, frame.read_only);
    return Ok();
  }

  Status OnHello(ConnectionId connection, const Frame& frame) {
    pb::Hello hello;
    if (!ParseHeader(frame, hello)) return Unexpected(frame);
    // Were a client alone to have a recovered map, another recovery could give out its version
    // again.
    if (config_.recover && !heard_heartbeat_)
      return Fail(Code::kUnavailable, "the manager is recovering its map");
    const bool has_map = hello.cluster() != 0;
    if (has_map && ClusterId{hello.cluster()} != ledger_.draft().cluster) {
      return Fail(Code::kFailedPrecondition,
                  "the manager now runs cluster {:016x}, not {:016x}; connect again",
                  Raw(ledger_.draft().cluster), hello.cluster());
    }
    // The stored map would let a client of a copied folder into the live cluster. Servers know a
    // client for a stranger only by the run that made its map.
    if (!has_map && ledger_.published().map().known() &&
        ledger_.published().map().run() != ids_.run) {
      return Fail(Code::kUnavailable, "the manager is starting, and waits for its servers");
    }
    if (has_map && !ledger_.draft().DescendsFrom(hello.run(), frame.map_version)) {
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
    const ClusterId cluster = recovery_ ? recovery_->cluster() : ledger_.draft().cluster;
    if (lane.cluster() != 0 && cluster != ClusterId{} && ClusterId{lane.cluster()} != cluster) {
      RefuseForeigner(connection, lane, cluster);
      return Ok();
    }
    if (!recovery_) return Enroll(connection, version, lane);
    heard_own_ = true;
    peers_.Admit(connection, Role::kParked, version);
    recovery_->OnRegister(connection, {version, std::move(lane)});
    return Ok();
  }

  void RefuseForeigner(ConnectionId connection, const pb::Register& lane, ClusterId cluster) {
    Log(LogLevel::kWarning, "refused the server at {}: it belongs to another cluster",
        lane.address());
    peers_.Dismiss(connection,
                   Fail(Code::kFailedPrecondition,
                        "this folder belongs to cluster {:016x}, but the manager runs {:016x}; "
                        "check --manager, or start with an empty --dir",
                        lane.cluster(), Raw(cluster)));
    if (heard_own_ || !(ledger_.frozen() || ledger_.draft().servers.empty())) return;
    Halt(Fail(Code::kFailedPrecondition,
              "the server at {} belongs to cluster {:016x}, but this folder to {:016x}; give the "
              "manager its own --dir, or an empty one with --recover",
              lane.address(), lane.cluster(), Raw(cluster)));
  }

  Status Enroll(ConnectionId connection, MapVersion version, const pb::Register& lane) {
    if (version != MapVersion{} && !ledger_.draft().DescendsFrom(lane.run(), version)) {
      if (roster_.RunsElsewhere(lane)) {
        return Fail(Code::kAborted,
                    "this folder is a copy of that of a running server, and has followed a copy of "
                    "the manager; start with an empty --dir");
      }
      HaltAsStale(version);
      return Ok();
    }
    if (Status status = roster_.OnRegister(connection, version, lane); !status.ok()) {
      Log(absl::IsUnavailable(status) ? LogLevel::kDebug : LogLevel::kWarning,
          "refused the server at {}: {}", lane.address(), MessageOf(status));
      return status;
    }
    heard_own_ = true;
    peers_.Admit(connection, Role::kLane, version);
    return Ok();
  }

  Status OnHeartbeat(ConnectionId connection, const Frame& frame) {
    pb::Heartbeat heartbeat;
    if (!ParseHeader(frame, heartbeat)) return Unexpected(frame);
    if (frame.map_version > ledger_.draft().version) {
      HaltAsStale(frame.map_version);
      return Ok();
    }
    for (const pb::Heartbeat::Heard& heard : heartbeat.heard()) {
      watch_.HeardByServer(SessionId{heard.session()}, Duration(heard.silent_us()));
    }
    heard_heartbeat_ = true;
    roster_.OnHeartbeat(connection, frame.map_version, heartbeat);
    return Ok();
  }

  void Drop(ConnectionId connection, const Status& reason, bool by_peer) {
    const Role role = peers_.Find(connection)->role;
    peers_.Dismiss(connection, reason);
    OnGone(connection, role, MessageOf(reason), by_peer);
  }

  void OnGone(ConnectionId connection, Role role, std::string_view why, bool by_peer) {
    if (role == Role::kLane) roster_.OnGone(connection, why, by_peer);
    if (role == Role::kClient) {
      watch_.OnGone(connection, by_peer);
      requests_.OnGone(connection);
    }
    if (role == Role::kParked) recovery_->OnGone(connection);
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

  // Servers and clients keep trying, for the manager that will take this one's place.
  void DismissAll() {
    peers_.DismissAll(Fail(Code::kUnavailable, "the manager has halted: {}", MessageOf(halted_)));
  }

  const ManagerConfig config_;
  const ManagerIds ids_;
  Duration now_{};
  Ledger ledger_;
  Peers peers_;
  CommitMarks marks_;
  Roster roster_;
  SessionWatch watch_{now_};
  Barriers barriers_{ledger_, now_};
  Sessions sessions_{ledger_, watch_, barriers_};
  Surveyor surveyor_{ledger_, roster_, now_};
  Rollbacks rollbacks_{ledger_, sessions_};
  ChainKeeper chains_{ledger_, roster_, surveyor_, marks_, rollbacks_, config_.initial_servers};
  Scheduler scheduler_{ledger_, sessions_, watch_};
  Requests requests_{{now_, ledger_, roster_, surveyor_, chains_, rollbacks_, watch_, sessions_,
                      barriers_, scheduler_}};
  std::optional<Recovery> recovery_;

  std::set<ServerId> awaited_;            // Those that the grace waits for.
  std::vector<Requests::Reply> replies_;  // Those that wait for the write in progress.
  Duration next_round_{};
  bool heard_own_ = false;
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
