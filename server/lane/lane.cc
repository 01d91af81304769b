#include "server/lane/lane.h"

#include <algorithm>

#include "core/base/limits.h"
#include "core/base/log.h"
#include "core/base/probe.h"
#include "core/map/map_follower.h"
#include "core/proto/common.pb.h"
#include "server/frontend/requests.h"
#include "server/lane/arc.h"
#include "server/lane/collect_stats.h"
#include "server/lane/manager_link.h"

namespace cr::server {
namespace {

// Whoever connects pings. A frozen client that wakes after this simply connects again.
constexpr Duration kSilenceMin = std::chrono::seconds(30);

// A sync of much data can rightly take seconds.
constexpr int kFailureTimeoutsForADisk = 10;

// Deltas that a new head fetches go back on its own connection, and are bounded by their windows.
constexpr std::size_t kPeerBacklogBytesMax = 4096 * kMiB;

Status NotReading() { return Fail(Code::kUnavailable, "the peer does not read what it is sent"); }

bool ForReaders(FrameType type) {
  return type == FrameType::kHello || type == FrameType::kPing || type == FrameType::kPong ||
         type == FrameType::kPull || type == FrameType::kQuery;
}

class LaneImpl final : public Lane,
                       private MapFollower::Owner,
                       private Peers::Sink,
                       private Requests::Sink {
 public:
  LaneImpl(LaneOptions options, StoredLane& stored, Network& network, storage::Disk& disk)
      : options_(std::move(options)),
        lane_(stored.lane),
        provenance_(std::move(stored.provenance)),
        network_(network),
        follower_(network, *this, std::move(stored.map)),
        journal_(disk, stored, options_.tuning),
        peers_(network, map(), stored.identity.disk, lane_, options_.tuning.fragment_bytes, *this),
        meter_(options_.clock),
        unread_(network, options_.tuning.unread_bytes_max),
        replies_(network, map(), options_.tuning, unread_, meter_),
        requests_(map(), replies_, *this),
        context_{map(),  stored.identity, options_.tuning,      journal_,
                 peers_, replies_,        Room(options_.memory)},
        manager_(options_, lane_, network, context_, arcs_, provenance_) {
    CR_CHECK(!options_.managers.empty());
    for (auto& [id, arc] : std::exchange(stored.arcs, {})) AddArc(id, std::move(arc));
    if (map().known()) journal_.OnMap(map(), {});
  }

  void OnAccepted(ConnectionId connection) override {
    if (stopped_) return network_.Close(connection);
    accepted_[connection] = {now_, now_};
  }

  void OnFrame(ConnectionId connection, Frame frame) override {
    const bool from_manager = connection == manager_.connection();
    if (const auto accepted = accepted_.find(connection); accepted != accepted_.end()) {
      if (Flooded(connection)) return DropStalled(connection);
      accepted->second.heard = now_;
      // Its pings may be far back in a long transfer, to which nothing else answers until the end.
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
    unread_.OnClosed(connection);
    Forget(connection, reason);
  }

  void OnTick(Duration elapsed) override {
    if (stopped_) return;
    now_ += elapsed;
    peers_.OnTick(elapsed);
    journal_.OnTick(elapsed);
    if (!manager_.OnTick(elapsed)) {
      Dismiss(manager_.connection(), Fail(Code::kUnavailable, "the manager does not answer"));
    } else if (DiskHangs() && manager_.connection() != ConnectionId{}) {
      Log(LogLevel::kWarning, "the disk finishes no write; leaving the cluster until it does");
      Dismiss(manager_.connection(), Fail(Code::kUnavailable, "the disk hangs"));
    }
    context_.room.OnTick(elapsed);
    if (now_ >= announce_at_) AnnounceCommits();
    // The links that a head needs to answer without the manager take a moment to make.
    if (manager_.since_poll() > 2 * kPingInterval) {
      for (const auto& [id, arc] : arcs_) {
        if (arc->leads()) ChainConfirms(id);
      }
    }
    const int level = replication::LevelOf(context_.room.free());
    const bool news = std::exchange(memory_level_, level) != level;
    for (auto& [id, arc] : arcs_) {
      arc->OnTick(elapsed);
      if (news) arc->Touch();
    }

    std::vector<ConnectionId> silent;
    for (const auto& [connection, accepted] : accepted_) {
      if (now_ - accepted.heard > std::max(kSilenceMin, 3 * map().settings().failure_timeout))
        silent.push_back(connection);
    }
    for (const ConnectionId connection : silent) Disconnect(connection);
    for (const ConnectionId connection : unread_.OnTick(elapsed)) DropStalled(connection);

    // At most a tenth of a second's worth is saved up.
    const double rate =
        static_cast<double>(map().settings().copy_bytes_per_second) / context_.identity.lanes;
    copy_budget_ =
        std::min(copy_budget_ + rate * std::chrono::duration<double>(elapsed).count(), rate / 10);
  }

  void OnTurnEnd() override {
    if (!journal_.failure().ok() && !ended_) {
      // Going on would mean acknowledging what is not held. The chains carry on without us.
      CloseAll();
      ended_ = journal_.failure();
    }
    if (stopped_) return;
    FeedJoiners();
    journal_.Work();
    // By index, as an arc's turn may touch it again.
    for (std::size_t i = 0; i < context_.touched.size(); ++i) context_.touched[i]->EndTurn();
    context_.touched.clear();
    peers_.Flush();
    replies_.Flush();
    meter_.EndTurn();
    unread_.OnTurnEnd();
    journal_.Flush();
    if (!DiskHangs()) manager_.Flush();
  }

  void Leave() override { manager_.Leave(); }
  bool HandedOver() const override { return stopped_ || manager_.HandedOver(); }
  void Stop() override { Finish(Ok()); }
  const std::optional<Status>& ended() const override { return ended_; }

  Figures Measure() override {
    caught_up_ = caught_up_ || (manager_.accepted() && InSyncWherePlaced(context_, lane_));
    Figures figures = MeasureArcs(arcs_, context_, meter_);
    figures.caught_up = caught_up_;
    figures.manager_connected = manager_.accepted();
    figures.leaving = manager_.leaving() || stopped_;
    figures.disk_hangs = DiskHangs();
    figures.unread_bytes = unread_.bytes();
    return figures;
  }

 private:
  // A connection that another process made.
  struct Accepted {
    Duration heard;
    Duration answered;
  };

  const ClusterMap& map() const { return follower_.map(); }

  // Such a server answers every ping, yet holds up every chain that it is in.
  bool DiskHangs() const {
    return journal_.disk_wait() > kFailureTimeoutsForADisk * map().settings().failure_timeout;
  }

  void OnMap(const MapChanges& changes, const Bytes& update) override {
    for (const TableId table : changes.tables) {
      for (auto& [id, arc] : arcs_) arc->OnTableChanged(table);
      if (map().Find(table) != nullptr) continue;
      context_.overflowed.erase(table);
      meter_.OnTableDropped(table);
    }
    if (!FindSelf()) return;
    if (std::exchange(rollback_, map().root.rollback.version) != map().root.rollback.version) {
      context_.missing_pushes.clear();
    }
    journal_.OnMap(map(), update);
    for (const ServerId server : changes.servers) peers_.OnServerChanged(server);

    // An arc's part depends on its chain, and in small ways on the settings and on who is up.
    if (std::exchange(settings_, map().settings()) != map().settings() ||
        !changes.servers.empty()) {
      context_.room.sharers = SharersIn(map());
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
      ForEachHead([&](Arc& arc) { arc.TouchHead()->OnMapChanged(ended); });
    }
  }

  // A client of a copied manager must not hand over the copy's map, so each run of a manager is
  // believed only once it has spoken to this lane itself.
  bool TakesFromPeers(std::uint64_t run) const override { return run == map().run(); }

  // Returns false, and stops, if another process has become this server.
  bool FindSelf() {
    const ServerId id = map().ServerWithDisk(context_.identity.disk);
    const ServerInfo* listed = map().Find(id);
    const bool was_listed = std::exchange(context_.self, {}).server != ServerId{};
    if (listed != nullptr && listed->start == provenance_.start()) {
      context_.self = {id, listed->incarnation};
      if (!was_listed && lane_ == 0)
        journal_.SetStarts({provenance_.start(), provenance_.starts.recent});
    } else if (listed != nullptr && was_listed) {
      Finish(
          Fail(Code::kFailedPrecondition,
               "while this server was out of reach, the manager gave it up or took a copy of its "
               "folder for it; start it with an empty --dir, or with --from-backup"));
      return false;
    }
    return true;
  }

  void AnnounceCommits() {
    for (auto& [id, arc] : arcs_) {
      if (!arc->AnnounceCommits()) continue;
      announce_at_ = now_ + kPingInterval;
      context_.news_for_manager = true;
    }
  }

  // Whether every other member has lately shown that it knows of no later chain. Any later head is
  // one of them.
  bool ChainConfirms(ArcId arc) {
    bool all = true;
    for (const Member& member : map().chain(arc).members) {
      if (member.server != context_.self.server) all = peers_.Confirms(member.server, arc) && all;
    }
    return all;
  }

  void Reconfigure(ArcId id) {
    Arc* arc = FindArc(id);
    if (arc == nullptr && map().chain(id).Find(context_.self.server) != nullptr)
      arc = &AddArc(id, StoredArc(id));
    if (arc != nullptr) arc->Reconfigure();
  }

  void OnCurrentFrame(ConnectionId connection, Frame frame) override {
    peers_.OnConfirmed(connection);
    if (const Status handled = Handle(connection, frame); !handled.ok())
      Dismiss(connection, handled);
  }

  Status Handle(ConnectionId connection, const Frame& frame) {
    const bool client = replies_.IsOpen(connection);
    if (frame.read_only && !ForReaders(frame.type)) return ReadOnly();
    switch (frame.type) {
      case FrameType::kPush:
      case FrameType::kPull:
      case FrameType::kQuery:
        if (!client) break;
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
      case FrameType::kRegister:
        return NotAManager();
      case FrameType::kPing:
        return OnPing(connection, frame);
      case FrameType::kPong:
        return Ok();
      default:
        break;
    }
    return Fail(Code::kInvalidArgument, "a server takes no frame of type {} here", Raw(frame.type));
  }

  Status NotAManager() const {
    return Fail(Code::kFailedPrecondition,
                "{} is a server, not a manager; give the address that the manager listens on",
                options_.address);
  }

  Status OnHello(ConnectionId connection, const Frame& frame) {
    pb::Hello hello;
    if (!ParseHeader(frame, hello)) return Fail(Code::kInvalidArgument, "a hello is malformed");
    if (hello.cluster() == 0) return NotAManager();
    // Servers come and go at one address, so the peer's map may be behind.
    if (ClusterId{hello.cluster()} != map().cluster) {
      return Fail(Code::kUnavailable, "the server at {} belongs to another cluster",
                  options_.address);
    }
    const auto its_run = [&](const ManagerRun& run) { return run.id == hello.run(); };
    if (std::ranges::none_of(map().root.runs, its_run) ||
        !map().DescendsFrom(hello.run(), frame.map_version)) {
      return ForeignMap();
    }
    if (hello.server() == 0) {
      replies_.Open(connection);
    } else if (frame.read_only) {
      return ReadOnly();
    } else if (ServerId{hello.to_server()} == context_.self.server) {
      peers_.Accept(connection, ServerId{hello.server()}, hello.lane());
    } else {
      return Fail(Code::kUnavailable, "the server at {} is not server {}", options_.address,
                  hello.to_server());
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
    Forget(connection, reason);
  }

  Status OnChainMessage(ServerId from, ArcId id, replication::Message message) override {
    Arc* arc = FindArc(id);
    if (arc == nullptr) return Ok();
    const Status handled = arc->Touch().OnMessage(from, std::move(message));
    if (!handled.ok()) {
      return Fail(handled.code(), "from server {}, on arc {}: {}", Raw(from), Raw(id),
                  MessageOf(handled));
    }
    if (arc->replica().feeding() &&
        std::find(feeding_.begin(), feeding_.end(), arc) == feeding_.end()) {
      feeding_.push_back(arc);
    }
    return Ok();
  }

  void OnLinkReset(ServerId server, std::uint32_t lane) override {
    for (auto& [id, arc] : arcs_) {
      if (map().Find(server)->LaneOf(id) == lane) arc->Touch().OnLinkReset(server);
    }
  }

  void Disconnect(ConnectionId connection) override {
    Drop(connection, Fail(Code::kUnavailable, "the connection was closed"));
  }

  void Drop(ConnectionId connection, const Status& reason) {
    network_.Close(connection);
    Forget(connection, reason);
  }

  bool Flooded(ConnectionId connection) {
    return peers_.Has(connection) ? network_.Backlog(connection) > kPeerBacklogBytesMax
                                  : unread_.Flooded(connection);
  }

  void DropStalled(ConnectionId connection) {
    ++meter_.counts().clients_dropped;
    Dismiss(connection, NotReading());
  }

  void Dismiss(ConnectionId connection, const Status& reason) {
    Log(reason.code() == Code::kUnavailable ? LogLevel::kDebug : LogLevel::kWarning,
        "closing a connection: {}", MessageOf(reason));
    SayGoodbye(network_, connection, reason);
    Forget(connection, reason);
  }

  void Forget(ConnectionId connection, const Status& reason) {
    unread_.OnClosing(connection);
    follower_.Forget(connection);
    accepted_.erase(connection);
    peers_.OnClosed(connection);
    if (replies_.IsOpen(connection)) {
      replies_.Close(connection);
      manager_.OnClientGone(connection);
      ForEachHead([&](Arc& arc) { arc.head()->OnClientGone(connection); });
    }
    if (connection == manager_.connection() && !stopped_) {
      if (Status fatal = manager_.OnClosed(reason); !fatal.ok()) Finish(std::move(fatal));
    }
  }

  void OnWrite(ArcId arc, Write write) override {
    if (Head* head = HeadFor(arc, write.origin)) head->OnWrite(std::move(write));
  }
  void OnRead(ArcId arc, Read read) override {
    Head* head = HeadFor(arc, read.origin);
    if (head == nullptr) return;
    // A head that is cut off may have been deposed, and its rows then grow ever older.
    if (manager_.since_poll() < map().settings().failure_timeout || ChainConfirms(arc)) {
      return head->OnRead(std::move(read));
    }
    Reached(Probe::kHeadInDoubt);
    replies_.NotHead(read.origin);
  }
  void OnVerify(ArcId arc, const Origin& origin) override {
    if (Head* head = HeadFor(arc, origin)) head->OnVerify(origin);
  }

  // Answers the slice if there is none.
  Head* HeadFor(ArcId id, const Origin& origin) {
    Arc* arc = FindArc(id);
    Head* head = arc == nullptr ? nullptr : arc->TouchHead();
    if (head == nullptr) replies_.NotHead(origin);
    return head;
  }

  // The oldest copy first, so that some chains are full again early instead of all of them late.
  void FeedJoiners() {
    std::erase_if(feeding_, [](const Arc* arc) { return !arc->replica().feeding(); });
    for (Arc* arc : feeding_) {
      while (copy_budget_ > 0 && arc->replica().CanFeed()) {
        const std::size_t bytes = arc->Touch().Feed();
        copy_budget_ -= static_cast<double>(bytes);
        meter_.counts().copy_bytes += bytes;
      }
    }
  }

  void Finish(Status outcome) {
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

  Arc& AddArc(ArcId id, StoredArc stored) {
    Arc& arc = *(arcs_[id] = std::make_unique<Arc>(id, std::move(stored), context_));
    by_number_.resize(map().chains.size());
    by_number_[Raw(id)] = &arc;
    return arc;
  }

  Arc* FindArc(ArcId id) const {
    return Raw(id) < by_number_.size() ? by_number_[Raw(id)] : nullptr;
  }

  template <typename Visit>
  void ForEachHead(Visit visit) {
    for (auto& [id, arc] : arcs_) {
      if (arc->leads()) visit(*arc);
    }
  }

  const LaneOptions options_;
  const std::uint32_t lane_;
  const Provenance provenance_;
  Network& network_;
  MapFollower follower_;
  Journal journal_;
  Peers peers_;
  Meter meter_;
  Unread unread_;
  Replies replies_;
  Requests requests_;
  ArcContext context_;
  Arcs arcs_;
  std::vector<Arc*> by_number_;
  ManagerLink manager_;

  std::optional<Settings> settings_;
  MapVersion rollback_{};
  Duration now_{};
  Duration announce_at_{};
  int memory_level_ = 0;
  std::map<ConnectionId, Accepted> accepted_;
  std::vector<Arc*> feeding_;
  double copy_budget_ = 0;  // In bytes.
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
