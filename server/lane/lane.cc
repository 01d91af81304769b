#include "server/lane/lane.h"

#include <algorithm>

#include "core/base/limits.h"
#include "core/base/log.h"
#include "core/map/map_follower.h"
#include "core/proto/common.pb.h"
#include "server/frontend/requests.h"
#include "server/lane/arc_table.h"
#include "server/lane/collect_stats.h"
#include "server/lane/copy_scheduler.h"
#include "server/lane/hello.h"
#include "server/lane/manager_link.h"
#include "server/lane/map_service.h"
#include "server/lane/slice_router.h"

namespace cr::server {
namespace {

// Every caller pings, so a connection that is silent for this long is closed. A frozen client that
// wakes later connects again.
constexpr Duration kSilenceMin = std::chrono::seconds(30);

// A disk gets this many failure timeouts, since a healthy one can take seconds to sync much data.
constexpr int kFailureTimeoutsForADisk = 10;

// A server's connection is outside the reply budget: the deltas that a new head fetches go back on
// it, and their windows already bound those.
constexpr std::size_t kPeerBacklogBytesMax = 4096 * kMiB;

constexpr std::size_t kParkedReplicaReadBytesMax = 32 * kMiB;

Status NotReading() { return Fail(Code::kUnavailable, "the peer does not read what it is sent"); }

bool AllowedWhenReadOnly(FrameType type) {
  return type == FrameType::kHello || type == FrameType::kPing || type == FrameType::kPong ||
         type == FrameType::kPull || type == FrameType::kQuery || type == FrameType::kRequest;
}

// Dispatches the events of one loop to the parts of the lane, and owns its connections.
class LaneImpl final : public Lane, private MapFollower::Owner, private Peers::Sink {
 public:
  LaneImpl(LaneOptions options, StoredLane& stored, Network& network, storage::Disk& disk)
      : options_(std::move(options)),
        lane_(stored.lane),
        provenance_(std::move(stored.provenance)),
        network_(network),
        follower_(network, *this, std::move(stored.map)),
        journal_(disk, stored, options_.tuning),
        cold_reader_(disk),
        peers_(network, map(), stored.identity.disk, lane_, options_.tuning.fragment_bytes, *this),
        counters_(options_.clock),
        reply_budget_(network, options_.tuning.unread_bytes_max),
        replies_(network, map(), options_.tuning, reply_budget_, counters_),
        context_{map(),
                 stored.identity,
                 options_.tuning,
                 journal_,
                 peers_,
                 replies_,
                 counters_,
                 cold_reader_,
                 LaneMemory(options_.memory, options_.tuning.transit_bytes),
                 ReplicaReads{map(),
                              replies_,
                              counters_,
                              cold_reader_,
                              options_.elapsed,
                              {options_.tuning.earlier_rows_bytes_max},
                              std::min(kParkedReplicaReadBytesMax, options_.tuning.request_bytes)}},
        manager_(options_, lane_, network, context_, arcs_, provenance_),
        router_(map(), context_.self, arcs_, manager_, peers_, replies_, options_.elapsed),
        requests_(map(), replies_, counters_, router_) {
    CR_CHECK(!options_.managers.empty() && options_.elapsed);
    for (auto& [id, arc] : std::exchange(stored.arcs, {})) arcs_.Add(id, std::move(arc), context_);
    if (map().known()) journal_.OnMap(map(), {});
  }

  void OnAccepted(ConnectionId connection) override {
    if (stopped_) return network_.Close(connection);
    accepted_[connection] = {now_, now_};
  }

  void OnFrame(ConnectionId connection, Frame frame) override {
    const bool from_manager = connection == manager_.connection();
    if (const auto accepted = accepted_.find(connection); accepted != accepted_.end()) {
      if (IsFlooded(connection)) return DropStalled(connection);
      accepted->second.heard = now_;
      // Any frame may get a pong. The caller's pings can be stuck behind a long transfer, and with
      // no sign of life it would take this server for dead.
      if (frame.type == FrameType::kPing || now_ - accepted->second.answered > 2 * kPingInterval) {
        accepted->second.answered = now_;
        network_.Send(connection, {FrameType::kPong, map().version});
      }
    } else if (from_manager) {
      manager_.OnHeard();
    } else if (frame.type != FrameType::kGoodbye) {
      peers_.OnHeard(connection);
    }
    follower_.OnFrame(connection, std::move(frame), from_manager);
  }

  void OnClosed(ConnectionId connection, const Status& reason) override {
    reply_budget_.OnClosed(connection);
    ForgetConnection(connection, reason);
  }

  void OnTick(Duration elapsed) override {
    if (stopped_) return;
    now_ += elapsed;
    peers_.OnTick(elapsed);
    journal_.OnTick(elapsed);
    if (!manager_.OnTick(elapsed)) {
      CloseWithGoodbye(manager_.connection(),
                       Fail(Code::kUnavailable, "the manager does not answer"));
    } else if (DiskHangs() && manager_.connection() != ConnectionId{}) {
      Log(LogLevel::kWarning, "the disk finishes no write; leaving the cluster until it does");
      CloseWithGoodbye(manager_.connection(), Fail(Code::kUnavailable, "the disk hangs"));
    }
    context_.memory.OnTick(elapsed);
    if (now_ >= announce_at_) AnnounceCommits();
    router_.OnTick();
    context_.replica_reads.served.OnTick(elapsed);
    const int level = replication::LevelOf(context_.memory.free_bytes());
    const bool disk_changed = MeasureDisk();
    const bool level_changed = std::exchange(memory_level_, level) != level || disk_changed;
    for (const auto& [id, arc] : arcs_) {
      arc->OnTick(elapsed);
      if (level_changed) arc->Touch();
    }

    std::vector<ConnectionId> silent;
    for (const auto& [connection, accepted] : accepted_) {
      if (now_ - accepted.heard > std::max(kSilenceMin, 3 * map().settings().failure_timeout))
        silent.push_back(connection);
    }
    for (const ConnectionId connection : silent) Disconnect(connection);
    for (const ConnectionId connection : reply_budget_.OnTick(elapsed)) DropStalled(connection);

    const auto copy_rate = static_cast<double>(map().settings().copy_bytes_per_second);
    copies_.OnTick(elapsed, copy_rate / context_.identity.lanes);
  }

  void OnTurnEnd() override {
    if (!cold_reader_.failure().ok()) journal_.Fail(cold_reader_.failure());
    if (!journal_.failure().ok() && !ended_) {
      // After a failed write, going on would acknowledge deltas that the disk does not hold. The
      // chains carry on without this server.
      CloseAll();
      ended_ = journal_.failure();
    }
    if (stopped_) return;
    counters_.counts().copy_bytes += copies_.SendPages();
    journal_.Work();
    // The loop goes by index, because an arc's EndTurn may append to the list.
    for (std::size_t i = 0; i < context_.touched.size(); ++i) context_.touched[i]->EndTurn();
    context_.touched.clear();
    cold_reader_.Flush();
    peers_.Flush();
    replies_.Flush();
    counters_.EndTurn();
    reply_budget_.OnTurnEnd();
    journal_.Flush();
    if (!DiskHangs()) manager_.Flush();
  }

  void Leave() override { manager_.Leave(); }
  bool HandedOver() const override { return stopped_ || manager_.HandedOver(); }
  void Stop() override { Shutdown(Ok()); }
  const std::optional<Status>& ended() const override { return ended_; }
  bool dropped_writes() const override { return !journal_.failure().ok(); }

  const Arc* FindArc(ArcId arc) const override { return arcs_.Find(arc); }

  LaneStats CollectStats() override {
    caught_up_ = caught_up_ || (manager_.accepted() && InSyncWherePlaced(context_, lane_));
    LaneStats stats = CollectArcStats(arcs_, context_);
    stats.caught_up = caught_up_;
    stats.manager_connected = manager_.accepted();
    stats.leaving = manager_.leaving() || stopped_;
    stats.disk_hangs = DiskHangs();
    stats.unread_bytes = reply_budget_.bytes();
    return stats;
  }

 private:
  // A connection that another process made.
  struct Accepted {
    Duration heard;
    Duration answered;
  };

  const ClusterMap& map() const { return follower_.map(); }

  // A server whose disk hangs answers every ping, yet holds up every chain that it is in.
  bool DiskHangs() const {
    return journal_.disk_wait() > kFailureTimeoutsForADisk * map().settings().failure_timeout;
  }

  // Returns whether the disk has become full, or has room again.
  bool MeasureDisk() {
    if (!options_.disk_full) return false;
    const auto lacks = [&](std::uint64_t bytes) {
      return options_.disk_full(bytes * context_.identity.lanes, context_.disk_full);
    };
    // Counting visits every shard, so it is done seldom, and only if the disk may be full.
    bool full = !manager_.accepted() ||
                lacks(journal_.BytesToShortenLogAtMost(manager_.reported_memory_bytes()));
    if (full && now_ >= count_disk_needs_at_) {
      count_disk_needs_at_ = now_ + std::chrono::milliseconds(500);
      disk_needs_ = journal_.BytesToShortenLog();
    }
    full = full && lacks(disk_needs_);
    if (std::exchange(context_.disk_full, full) == full) return false;
    // Another program may have taken the room for that.
    if (full && !options_.disk_full(disk_needs_ * context_.identity.lanes / 2, false)) {
      journal_.ShortenLog();
    }
    context_.news_for_manager = true;
    if (lane_ != 0) return true;
    Log(full ? LogLevel::kWarning : LogLevel::kInfo, "{}",
        full ? "the disk is nearly full; pushes are refused until there is room"
             : "the disk has room again");
    return true;
  }

  void OnMap(const MapChanges& changes, const Bytes& update) override {
    for (const TableId table : changes.tables) {
      for (const auto& [id, arc] : arcs_) arc->OnTableChanged(table);
      if (map().Find(table) != nullptr) continue;
      context_.overflowed.erase(table);
      counters_.OnTableDropped(table);
    }
    if (!UpdateSelf()) return;
    if (std::exchange(rollback_, map().root.rollback.version) != map().root.rollback.version) {
      context_.missing_pushes.clear();
    }
    journal_.OnMap(map(), update);
    for (const ServerId server : changes.servers) peers_.OnServerChanged(server);

    // An arc's role depends on its chain, but also on the settings and on which servers are up.
    if (std::exchange(settings_, map().settings()) != map().settings() ||
        !changes.servers.empty()) {
      context_.memory.competing_lanes = CompetingLanes(map());
      for (std::uint32_t arc = lane_; arc < map().chains.size(); arc += context_.identity.lanes) {
        Reconfigure(ArcId{arc});
      }
    } else {
      for (const ArcId arc : changes.arcs) {
        if (Raw(arc) % context_.identity.lanes == lane_) Reconfigure(arc);
      }
    }
    if (!changes.tables.empty() || !changes.sessions.empty() || !changes.groups.empty()) {
      std::vector<SessionId> ended = changes.sessions;
      std::erase_if(ended, [&](SessionId session) { return map().Find(session) != nullptr; });
      arcs_.ForEachLed([&](Arc& arc) { arc.TouchHead()->OnMapChanged(ended); });
    }
  }

  // A client of a copied manager must not hand over the copy's map, so each run of a manager is
  // believed only once it has spoken to this lane itself.
  bool TakesFromPeers(std::uint64_t run) const override { return run == map().run(); }

  // Returns false, and stops, if another process has become this server.
  bool UpdateSelf() {
    const ServerId id = map().ServerWithDisk(context_.identity.disk);
    const ServerInfo* listed = map().Find(id);
    const bool was_listed = std::exchange(context_.self, {}).server != ServerId{};
    if (listed != nullptr && listed->start == provenance_.start()) {
      context_.self = {id, listed->incarnation};
      if (!was_listed && lane_ == 0)
        journal_.SetStarts({provenance_.start(), provenance_.starts.recent});
    } else if (listed != nullptr && was_listed) {
      Shutdown(
          Fail(Code::kFailedPrecondition,
               "while this server was out of reach, the manager gave it up or took a copy of its "
               "folder for it; start it with an empty --dir, or with --from-backup"));
      return false;
    }
    return true;
  }

  void AnnounceCommits() {
    for (const auto& [id, arc] : arcs_) {
      if (!arc->AnnounceCommits()) continue;
      announce_at_ = now_ + kPingInterval;
      context_.news_for_manager = true;
    }
  }

  void Reconfigure(ArcId id) {
    Arc* arc = arcs_.Find(id);
    if (arc == nullptr && map().chain(id).Find(context_.self.server) != nullptr)
      arc = &arcs_.Add(id, StoredArc(id), context_);
    if (arc != nullptr) arc->Reconfigure();
  }

  void OnCurrentFrame(ConnectionId connection, Frame frame) override {
    peers_.OnConfirmed(connection);
    if (const Status handled = Dispatch(connection, frame); !handled.ok())
      CloseWithGoodbye(connection, handled);
  }

  Status Dispatch(ConnectionId connection, const Frame& frame) {
    const bool client = replies_.IsOpen(connection);
    if (frame.read_only && !AllowedWhenReadOnly(frame.type)) return ReadOnly();
    switch (frame.type) {
      case FrameType::kPush:
      case FrameType::kPull:
      case FrameType::kQuery:
        if (!client) break;
        context_.memory.NoteGrowth(frame.payload.size());
        replies_.set_allowance(context_.memory.RequestAllowance(options_.tuning));
        return requests_.OnFrame(connection, frame);
      case FrameType::kChain:
        if (!peers_.Has(connection)) break;
        return peers_.OnBatch(connection, frame);
      case FrameType::kPoll:
        if (connection != manager_.connection()) break;
        return manager_.OnPoll(frame);
      case FrameType::kHello:
        if (client || peers_.Has(connection) || !accepted_.contains(connection)) break;
        return OnHello(connection, frame);
      case FrameType::kRequest:
        if (!client) break;
        return AnswerForManager(connection, frame, map(), options_.address, network_);
      case FrameType::kRegister:
        return NotAManager(options_.address);
      case FrameType::kPing:
        return OnPing(connection, frame);
      case FrameType::kPong:
        return Ok();
      default:
        break;
    }
    return Fail(Code::kInvalidArgument, "a server takes no frame of type {} here", Raw(frame.type));
  }

  Status OnHello(ConnectionId connection, const Frame& frame) {
    const Result<Caller> caller = CheckHello(frame, map(), context_.self.server, options_.address);
    if (!caller.ok()) return caller.status();
    if (caller->server == ServerId{}) {
      replies_.Open(connection);
      if (caller->lacks_map) SendFullMap(connection, map(), network_);
    } else {
      peers_.Accept(connection, caller->server, caller->lane);
    }
    return Ok();
  }

  Status OnPing(ConnectionId connection, const Frame& frame) {
    pb::Ping ping;
    if (!ParseHeader(frame, ping)) return Fail(Code::kInvalidArgument, "a ping is malformed");
    if (replies_.IsOpen(connection) && !frame.read_only) {
      std::vector<SessionId> sessions;
      for (const auto& session : ping.sessions()) sessions.push_back(SessionId{session.id()});
      manager_.OnSessionsHeard(connection, std::move(sessions));
    }
    return Ok();
  }

  void OnPeerGone(ConnectionId connection, const Status& reason) override {
    ForgetConnection(connection, reason);
  }

  Status OnChainMessage(ServerId from, ArcId id, replication::Message message) override {
    Arc* arc = arcs_.Find(id);
    if (arc == nullptr) return Ok();
    const Status handled = arc->OnMessage(from, std::move(message));
    if (!handled.ok()) {
      return Fail(handled.code(), "from server {}, on arc {}: {}", Raw(from), Raw(id),
                  MessageOf(handled));
    }
    copies_.Track(*arc);
    return Ok();
  }

  void OnLinkReset(ServerId server, std::uint32_t lane) override {
    for (const auto& [id, arc] : arcs_) {
      if (map().Find(server)->LaneOf(id) == lane) arc->Touch().OnLinkReset(server);
    }
  }

  void Disconnect(ConnectionId connection) override {
    network_.Close(connection);
    ForgetConnection(connection, Fail(Code::kUnavailable, "the connection was closed"));
  }

  bool IsFlooded(ConnectionId connection) {
    return peers_.Has(connection) ? network_.Backlog(connection) > kPeerBacklogBytesMax
                                  : reply_budget_.IsFlooded(connection);
  }

  void DropStalled(ConnectionId connection) {
    ++counters_.counts().clients_dropped;
    CloseWithGoodbye(connection, NotReading());
  }

  void CloseWithGoodbye(ConnectionId connection, const Status& reason) {
    Log(reason.code() == Code::kUnavailable ? LogLevel::kDebug : LogLevel::kWarning,
        "closing a connection: {}", MessageOf(reason));
    SayGoodbye(network_, connection, reason);
    ForgetConnection(connection, reason);
  }

  void ForgetConnection(ConnectionId connection, const Status& reason) {
    reply_budget_.OnClosing(connection);
    follower_.Forget(connection);
    accepted_.erase(connection);
    peers_.OnClosed(connection);
    if (replies_.IsOpen(connection)) {
      replies_.Close(connection);
      manager_.OnClientGone(connection);
      arcs_.ForEachLed([&](Arc& arc) { arc.head()->OnClientGone(connection); });
    }
    if (connection == manager_.connection() && !stopped_) {
      if (Status fatal = manager_.OnClosed(reason); !fatal.ok()) Shutdown(std::move(fatal));
    }
  }

  void Shutdown(Status outcome) {
    if (stopped_) return;
    AnnounceCommits();
    peers_.Flush();
    if (manager_.accepted()) manager_.Flush();
    CloseAll();
    journal_.Finish([this, outcome = std::move(outcome)] { ended_ = outcome; });
  }

  void CloseAll() {
    if (std::exchange(stopped_, true)) return;
    if (manager_.connection() != ConnectionId{}) Disconnect(manager_.connection());
    while (!accepted_.empty()) Disconnect(accepted_.begin()->first);
    peers_.Shut();
  }

  const LaneOptions options_;
  const std::uint32_t lane_;
  const Provenance provenance_;
  Network& network_;
  MapFollower follower_;
  Journal journal_;
  ColdReader cold_reader_;
  Peers peers_;
  RequestCounters counters_;
  ReplyBudget reply_budget_;
  Replies replies_;
  ArcContext context_;
  ArcTable arcs_;
  ManagerLink manager_;
  SliceRouter router_;
  Requests requests_;
  CopyScheduler copies_;

  std::optional<Settings> settings_;
  MapVersion rollback_{};
  Duration now_{};
  Duration announce_at_{};
  Duration count_disk_needs_at_{};
  std::uint64_t disk_needs_ = 0;
  int memory_level_ = 0;
  std::map<ConnectionId, Accepted> accepted_;
  bool caught_up_ = false;
  bool stopped_ = false;
  std::optional<Status> ended_;
};

}  // namespace

std::unique_ptr<Lane> Lane::Create(const LaneOptions& options,
                                   const std::shared_ptr<StoredLane>& stored, Network& network,
                                   storage::Disk& disk) {
  return std::make_unique<LaneImpl>(options, *stored, network, disk);
}

}  // namespace cr::server
