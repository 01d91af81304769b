#include "worker/session/client_node.h"

#include "core/base/log.h"
#include "worker/link/explain.h"
#include "worker/routing/data_path.h"
#include "worker/routing/replica_path.h"

namespace cr::worker {
namespace {

// With a silent manager, when another may have taken over.
constexpr Duration kStandbyPatience = std::chrono::seconds(4);
constexpr Duration kDeferralStallMax = std::chrono::milliseconds(100);

Status UnexpectedFrame(const Frame& frame) {
  return Fail(Code::kUnavailable, "the peer sent a client a frame of type {}", Raw(frame.type));
}

}  // namespace

ClientNode::ClientNode(NodeOptions options, Network& network)
    : context_(std::move(options), network, *this),
      manager_(context_),
      data_(std::make_unique<DataPath>(context_, manager_)),
      replicas_(std::make_unique<ReplicaPath>(context_)),
      swaps_(context_),
      order_(context_, *this),
      random_(context_.options.seed),
      plain_(std::make_shared<PlainSession>(context_, manager_, *data_, order_)) {
  CR_CHECK(!context_.options.managers.empty());
  connected_->why = [this] {
    const std::string trouble = manager_.DescribeProblem();
    return trouble.empty()
               ? fmt::format("the manager at {} has not answered; check that it is running",
                             context_.options.managers.front())
               : trouble;
  };
}

// Operations and their callbacks keep each other alive until they complete.
ClientNode::~ClientNode() { FailAll(Fail(Code::kAborted, "the client is closed")); }

const std::shared_ptr<const Layout>& ClientNode::layout() { return data_->layout(); }

SessionId ClientNode::NewSessionId() { return SessionId{std::max<std::uint64_t>(random_(), 1)}; }

Status ClientNode::Usable() const {
  CR_RETURN_IF_ERROR(shut_down_);
  CR_RETURN_IF_ERROR(plain_->ended());
  return rolled_back_;
}

Status ClientNode::Usable(const Tables& tables) const {
  CR_RETURN_IF_ERROR(Usable());
  return AllListed(map(), tables);
}

OpPtr ClientNode::OpenPlain() {
  if (const Status usable = Usable(); !usable.ok()) return DoneOp(usable);
  if (plain_->id() == SessionId{}) {
    context_.plain = NewSessionId();
    plain_->Open(context_.plain, std::nullopt);
  }
  return plain_->opening();
}

Status ClientNode::CheckWrite(const Tables& tables, WriteKind kind) const {
  CR_RETURN_IF_ERROR(Usable(tables));
  const TableSpec& spec = *map().Find(tables[0]);
  if (spec.mode != Mode::kSequential || kind != WriteKind::kUpdate) return Ok();
  return Fail(Code::kInvalidArgument,
              "table '{}' is sequential, so only a worker may push to it; join a group", spec.name);
}

OpPtr ClientNode::Write(const Tables& tables, WriteBatch batch) {
  if (const Status usable = CheckWrite(tables, batch.kind); !usable.ok()) return DoneOp(usable);
  if (!batch.slices.empty()) {
    OpenPlain();
    AwaitGroups(tables[0]);
  }
  return plain_->Write(tables, std::move(batch), {});
}

void ClientNode::Pull(const Tables& tables, ReadPlan plan, const ReadPtr& op, bool exact) {
  if (const Status usable = Usable(tables); !usable.ok()) {
    return context_.completions.Complete(*op, usable);
  }
  CallOrder::Call call{
      .kind = CallOrder::Kind::kPull, .range = plan.range, .priority = plan.priority};
  order_.Submit(tables, std::move(call), op,
                [this, tables, plan = std::move(plan), op, exact]() mutable {
                  data_->Pull(SessionId{}, tables, std::move(plan), op, exact);
                });
}

void ClientNode::Read(std::vector<ReadPart> parts, const ReadPtr& op,
                      std::optional<Duration> max_age) {
  const auto start = [this, max_age](const Tables& tables, ReadPlan plan, const ReadPtr& part) {
    if (!max_age) return Pull(tables, std::move(plan), part);
    // This pull needs no session, so it goes on even if the plain one has ended.
    Status usable = shut_down_.ok() ? rolled_back_ : shut_down_;
    usable.Update(AllListed(map(), tables));
    if (!usable.ok()) return context_.completions.Complete(*part, usable);
    replicas_->Pull(tables, std::move(plan), part, *max_age);
  };
  swaps_.Pull(std::move(parts), op, start);
}

void ClientNode::Couple(const ReadPtr& pull, Op& write) {
  if (pull->done) return;
  ++pull->parts;
  Then(write,
       [this, pull](const Status& status) { context_.completions.CompletePart(*pull, status); });
}

ReadPtr ClientNode::ScanPage(TableId table, ArcId arc, KeyRange range, std::uint32_t rows_max,
                             std::uint32_t since, std::uint64_t scan) {
  if (const Status usable = Usable({table}); !usable.ok()) return DoneOp<ReadOp>(usable);
  auto op = std::make_shared<ReadOp>();
  op->since = since;
  op->scan = scan;
  order_.Submit(
      Tables{table}, {CallOrder::Kind::kScan}, op,
      [this, table, arc, range, rows_max, op] { data_->Scan(table, arc, range, rows_max, op); });
  return op;
}

ReadPtr ClientNode::CapturePage(ArcId arc, std::uint64_t id, std::uint64_t page) {
  if (const Status usable = Usable(); !usable.ok()) return DoneOp<ReadOp>(usable);
  auto op = std::make_shared<ReadOp>();
  op->capture = id;
  op->capture_page = page;
  data_->Capture(arc, op);
  return op;
}

ReadPtr ClientNode::Verify(ArcId arc) {
  if (!shut_down_.ok()) return DoneOp<ReadOp>(shut_down_);
  auto op = std::make_shared<ReadOp>();
  data_->Verify(arc, op);
  return op;
}

bool ClientNode::HasSeveralWorkers() const {
  return std::count_if(workers_.begin(), workers_.end(),
                       [](const auto& worker) { return worker->ended().ok(); }) > 1;
}

void ClientNode::AwaitGroups(TableId table) {
  for (const auto& worker : workers_) {
    if (!HasSeveralWorkers() || worker->caller() == context_.caller()) worker->AwaitGroup(table);
  }
}

OpPtr ClientNode::After(TableId table, CallOrder::Kind kind) {
  auto op = std::make_shared<Op>();
  order_.Submit(Tables{table}, {kind}, op, nullptr);
  return op;
}

// A head takes a rate from its map, whenever that comes. So the earlier pushes are applied before
// the manager hears of it, and the later ones name a map that has it. A sequential table's next
// round cannot run on any arc without this client's end of the iteration, which names that map too.
OpPtr ClientNode::BeforeChange(TableId table, const TableChange& change) {
  const TableSpec* spec = map().Find(table);
  // A new delay waits for nothing, because it is the way to release pulls that the old one holds.
  if (spec == nullptr || (!change.lr && !change.retention && change.attributes.empty())) {
    return DoneOp(Ok());
  }
  if (!change.lr || spec->mode != Mode::kSequential)
    return After(table, CallOrder::Kind::kAfterWrites);
  AwaitGroups(table);
  return After(table, CallOrder::Kind::kAfterAll);
}

OpPtr ClientNode::BeforeDrop(TableId table) {
  return map().Find(table) == nullptr ? DoneOp(Ok()) : After(table, CallOrder::Kind::kDrop);
}

OpPtr ClientNode::BeforeCapture() {
  return order_.SubmitEverywhere({CallOrder::Kind::kAfterWrites});
}

ManagerPtr ClientNode::ConfigureTable(TableId table, TableChange change) {
  const std::vector<std::shared_ptr<GroupWorker>> live = workers();
  change.session = live.empty() ? plain_->id() : live.front()->id();
  return manager_.ConfigureTable(table, change);
}

std::size_t ClientNode::CommonTables(SessionId worker) const {
  const auto found = std::ranges::find(workers_, worker, &GroupWorker::id);
  return found == workers_.end() ? 0 : (*found)->CommonTables();
}

bool ClientNode::Lags(const GroupWait& wait, SessionId worker, std::optional<Caller> caller) const {
  return std::any_of(workers_.begin(), workers_.end(), [&](const auto& candidate) {
    const bool counts = worker != SessionId{} ? candidate->id() == worker
                                              : !caller || candidate->caller() == *caller;
    return counts && candidate->Lags(wait);
  });
}

std::shared_ptr<GroupWorker> ClientNode::Join(const GroupRequest& group) {
  auto worker = std::make_shared<GroupWorker>(context_, manager_, *data_, order_);
  if (const Status& refusal = shut_down_.ok() ? rolled_back_ : shut_down_; refusal.ok()) {
    worker->Join(NewSessionId(), group);
    workers_.push_back(worker);
  } else {
    worker->End(refusal);
  }
  return worker;
}

std::vector<std::shared_ptr<GroupWorker>> ClientNode::workers() const {
  std::vector<std::shared_ptr<GroupWorker>> live = workers_;
  std::erase_if(live, [](const auto& worker) { return !worker->ended().ok(); });
  return live;
}

Status ClientNode::GroupFailure() const {
  for (const auto& worker : workers_) CR_RETURN_IF_ERROR(worker->GroupFailure());
  return Ok();
}

Status ClientNode::Unreported() const {
  for (const auto& worker : workers_) CR_RETURN_IF_ERROR(worker->Unreported());
  return plain_->Unreported();
}

void ClientNode::NoteReported(const Status& error) {
  for (const auto& worker : workers_) worker->NoteReported(error);
  plain_->NoteReported(error);
}

void ClientNode::NoteAllReported() {
  for (const auto& worker : workers_) worker->NoteAllReported();
  plain_->NoteAllReported();
}

std::string ClientNode::Explain(const Op& op) const { return data_->Explain(op); }

void ClientNode::Cancel(Op& op) {
  if (op.done) return;
  const bool has_slices = op.parts > 0;
  context_.completions.Cancel(op);
  if (has_slices) data_->FreeCancelledReads();
}

void ClientNode::Cancel(const std::vector<ReadPtr>& reads) {
  for (const ReadPtr& read : reads) {
    if (read != nullptr) context_.completions.Cancel(*read);
  }
  data_->FreeCancelledReads();
}

void ClientNode::FailAll(const Status& reason) {
  if (!shut_down_.ok()) return;
  shut_down_ = reason;
  context_.completions.Complete(*connected_, reason);
  plain_->End(reason);
  for (const auto& worker : std::exchange(workers_, {})) worker->End(reason);
  data_->DropAll(reason);
  replicas_->DropAll(reason);
  manager_.Shutdown(reason);
}

void ClientNode::Shutdown(const Status& reason) {
  FailAll(reason);
  context_.completions.Run();
}

bool ClientNode::wants_turn() const {
  return context_.completions.pending() ||
         (shut_down_.ok() && (manager_.wants_turn() || data_->wants_turn() ||
                              replicas_->wants_turn() || order_.newly_deferred()));
}

void ClientNode::OnAccepted(ConnectionId connection) { context_.network.Close(connection); }

void ClientNode::OnFrame(ConnectionId connection, Frame frame) {
  if (!shut_down_.ok()) return;
  const bool from_manager = connection == manager_.link().connection();
  ServerLink* const server = from_manager ? nullptr : data_->LinkOf(connection);
  Link* link = server != nullptr ? &server->link : replicas_->LinkOf(connection);
  if (from_manager) link = &manager_.link();
  if (link == nullptr) return;
  link->Heard();
  if (from_manager && frame.type == FrameType::kMapUpdate && !map().known()) link->Answered();
  context_.follower.OnFrame(connection, std::move(frame), from_manager);
}

void ClientNode::OnReplicaFrame(ConnectionId connection, Link& link, const Frame& frame) {
  Status status;
  if (frame.type == FrameType::kReply) {
    status = replicas_->OnReply(connection, frame);
  } else if (frame.type != FrameType::kPong) {
    status = UnexpectedFrame(frame);
  }
  if (status.ok()) return link.Answered();
  SayGoodbye(context_.network, connection, status);
  OnClosed(connection, status);
}

void ClientNode::OnCurrentFrame(ConnectionId connection, Frame frame) {
  if (Link* link = replicas_->LinkOf(connection)) return OnReplicaFrame(connection, *link, frame);
  ServerLink* const server = data_->LinkOf(connection);
  Status status;
  if (server != nullptr && frame.type == FrameType::kReply) {
    status = data_->OnReply(*server, frame);
  } else if (server == nullptr && frame.type == FrameType::kResponse) {
    status = manager_.OnResponse(frame);
  } else if (frame.type != FrameType::kPong) {
    status = UnexpectedFrame(frame);
  }
  if (status.ok()) return (server != nullptr ? server->link : manager_.link()).Answered();
  SayGoodbye(context_.network, connection, status);
  OnClosed(connection, status);
}

void ClientNode::OnPeerGone(ConnectionId connection, const Status& reason) {
  OnClosed(connection, reason);
}

void ClientNode::OnClosed(ConnectionId connection, const Status& reason) {
  if (!shut_down_.ok()) return;
  if (ServerLink* const server = data_->LinkOf(connection)) {
    Log(LogLevel::kDebug, "lost the server at {}: {}", server->endpoint.address, MessageOf(reason));
    return data_->OnLost(*server, reason);
  }
  if (replicas_->LinkOf(connection) != nullptr) return replicas_->OnLost(connection, reason);
  if (connection != manager_.link().connection()) return;
  Log(LogLevel::kDebug, "lost the manager: {}", MessageOf(reason));
  manager_.OnLost(reason);
  const Code code = reason.code();
  if (!connected_->done && (code == Code::kUnauthenticated || code == Code::kInvalidArgument ||
                            code == Code::kFailedPrecondition || code == Code::kResourceExhausted ||
                            code == Code::kPermissionDenied)) {
    context_.completions.Complete(*connected_, reason);
  }
}

void ClientNode::OnMap(const MapChanges& changes, const Bytes& /*update*/) {
  if (!connected_->done) {
    Status status;
    for (const auto& [id, server] : map().servers) {
      if (!context_.options.verbs_only || !server.up || server.verbs) continue;
      status.Update(Status(Code::kFailedPrecondition, LacksVerbs(map(), id)));
    }
    context_.completions.Complete(*connected_, status);
  }
  if (connected_at_ == MapVersion{}) connected_at_ = map().version;
  if (rolled_back_.ok() && map().root.rollback.version > connected_at_) OnRollback();
  swaps_.OnMap(changes);
  for (const TableId table : changes.tables) {
    if (map().Find(table) == nullptr) order_.FailTable(table, TableGone());
  }
  data_->OnMap(changes);
  replicas_->OnMap(changes);
  plain_->OnMap(changes);
  for (const auto& worker : workers_) worker->OnMap(changes);
}

// Every answer names its head's map, so this comes before any row that was rolled back. A client
// that has no session only loses its reads, and may still ask the manager and close cleanly.
void ClientNode::OnRollback() {
  rolled_back_ = RolledBack(map().root.rollback);
  if (plain_->id() != SessionId{}) plain_->Close(rolled_back_);
  for (const auto& worker : workers_) worker->Close(rolled_back_);
  order_.FailWorker(SessionId{}, rolled_back_);
  data_->Drop(SessionId{}, rolled_back_);
  replicas_->DropAll(rolled_back_);
}

void ClientNode::OnTick(Duration elapsed) {
  if (!shut_down_.ok()) return;
  context_.now += elapsed;
  std::erase_if(workers_, [](const auto& worker) {
    return !worker->ended().ok() && worker->Unreported().ok() && worker->GroupFailure().ok();
  });
  order_.OnTick();
  manager_.OnTick();
  data_->OnTick();
  replicas_->OnTick();
  if (context_.now < next_ping_) return;
  next_ping_ = context_.now + kPingInterval;
  Ping();
}

void ClientNode::Ping() {
  std::vector<std::pair<SessionId, Iteration>> sessions;
  if (plain_->id() != SessionId{}) sessions.emplace_back(plain_->id(), 0);
  for (const auto& worker : workers()) sessions.emplace_back(worker->id(), worker->Progress());
  const std::string header = EncodePing(sessions);
  data_->Ping(header);
  replicas_->Ping();
  // With no other to try, a first connection gets all the time that looking up its name takes.
  const bool alone = context_.options.managers.size() == 1;
  if (!map().known() && alone) return;
  const Duration silence_max = alone ? Duration::max() : kStandbyPatience;
  if (const Status silent = manager_.link().Ping(header, silence_max); !silent.ok())
    manager_.OnLost(silent);
}

void ClientNode::OnTurnEnd() {
  context_.completions.Run();
  if (!shut_down_.ok()) return;
  manager_.OnTurnEnd();
  data_->OnTurnEnd();
  replicas_->OnTurnEnd();
  if (order_.has_deferred()) StartDeferred();
}

// What fills the data path may be waiting for another worker, which may in turn be waiting for a
// deferred call. So all deferred calls start once nothing has moved for a while.
void ClientNode::StartDeferred() {
  const auto moved =
      static_cast<std::int64_t>(context_.bytes_sent + context_.bytes_received - data_->Backlog());
  if (moved > bytes_moved_) moved_at_ = context_.now;
  bytes_moved_ = moved;
  const bool stalled = context_.now - moved_at_ >= kDeferralStallMax;
  while (order_.StartMostUrgent(!stalled && data_->Congested())) data_->OnTurnEnd();
}

}  // namespace cr::worker
