#include "worker/routing/data_path.h"

#include <algorithm>

#include "core/proto/data.pb.h"
#include "worker/link/explain.h"

namespace cr::worker {

DataPath::DataPath(Context& context, const ManagerLink& manager)
    : context_(context),
      manager_(manager),
      outbox_(context),
      reply_(std::make_unique<pb::Reply>()) {}

DataPath::~DataPath() = default;

const std::shared_ptr<const Layout>& DataPath::layout() {
  if (layout_ == nullptr) {
    const std::size_t given = context_.options.slice_bytes_max;
    layout_ = std::make_shared<Layout>(
        context_.map(), given != 0 ? given : SliceBytesMax(context_.map().settings().arcs));
  }
  return layout_;
}

TableId DataPath::SequenceOf(TableId table) const {
  const TableSpec* spec = context_.map().Find(table);
  return spec != nullptr && spec->mode == Mode::kSequential ? table : TableId{};
}

template <typename Kind>
Kind& DataPath::ChannelOf(std::map<ChannelKey, Kind>& channels, SessionId session, TableId table) {
  const ChannelKey key(table, session);
  if (const auto found = channels.find(key); found != channels.end()) return found->second;
  const std::uint32_t arcs = context_.map().settings().arcs;
  const std::size_t given = context_.options.credit_bytes;
  const StreamScope scope{context_, outbox_, session, table,
                          given != 0 ? given : CreditBytes(arcs)};
  Kind& channel = channels.emplace(key, Kind{{scope}}).first->second;
  channel.streams.resize(arcs);
  return channel;
}

template <typename Kind>
Kind& DataPath::StreamOf(Channel<Kind>& channel, ArcId arc) {
  std::unique_ptr<Kind>& stream = channel.streams[Raw(arc)];
  if (stream == nullptr) {
    stream = std::make_unique<Kind>(channel.scope, arc);
    streams_.push_back(stream.get());
  }
  Schedule(*stream);
  return *stream;
}

std::shared_ptr<SliceEncoder> DataPath::EncoderOf(SessionId session, const Tables& tables) {
  const TableSpec* spec = tables.size() == 1 ? context_.map().Find(tables[0]) : nullptr;
  if (spec == nullptr || !spec->filters.any()) return nullptr;
  std::shared_ptr<SliceEncoder>& encoder = encoders_[{tables[0], session}];
  if (encoder == nullptr) {
    encoder = std::make_shared<SliceEncoder>(
        *spec, context_.options.residual_bytes / context_.map().settings().arcs);
  }
  return encoder;
}

void DataPath::Write(SessionId session, const Tables& tables, WriteBatch batch, const OpPtr& op) {
  if (batch.slices.empty()) return;
  PushChannel& channel = ChannelOf(push_channels_, session, SequenceOf(tables[0]));
  const auto request = std::make_shared<Request>(
      Request{tables, batch.width, std::move(batch.partition),
              batch.kind == WriteKind::kLoad ? nullptr : EncoderOf(session, tables)});
  if (batch.kind != WriteKind::kUpdate) DropResiduals(tables[0], batch);
  for (Slice& slice : batch.slices) {
    channel.sequence = Next(channel.sequence);
    PushStream& stream = StreamOf(channel, slice.arc);
    stream.Add(channel.sequence, batch.kind, std::move(slice), request, op);
  }
  for (const TableId table : tables) channel.last_writes[table] = channel.sequence;
}

void DataPath::DropResiduals(TableId table, const WriteBatch& batch) {
  for (auto at = encoders_.lower_bound({table, SessionId{}});
       at != encoders_.end() && at->first.first == table; ++at) {
    for (const Slice& slice : batch.slices) at->second->DropResiduals(slice);
  }
}

void DataPath::End(SessionId session, const RangeIteration& ends, const OpPtr& op) {
  PushChannel& channel = ChannelOf(push_channels_, session, SequenceOf(ends.table));
  const auto end_on = [&](ArcId arc) {
    PushStream& stream = StreamOf(channel, arc);
    if (stream.PiggybackIterationEnd(ends)) return;
    channel.sequence = Next(channel.sequence);
    stream.Add(channel.sequence, WriteKind::kUpdate, {arc}, no_rows_, op);
    stream.PiggybackIterationEnd(ends);
  };
  const TableSpec* spec = context_.map().Find(ends.table);
  if (spec == nullptr || !spec->dense()) {
    for (const ArcId arc : layout()->arcs) end_on(arc);
    return;
  }
  const Ring ring = context_.map().ring();
  const std::uint64_t size = spec->dense_size;
  for (Key key = ends.range.first; key <= std::min(ends.range.last, size - 1);) {
    const ArcId arc = ring.ArcOfDense(key, size);
    end_on(arc);
    key = ring.DenseKeys(arc, size)->last + 1;
  }
}

// A worker's pushes to a sequential table are not applied until its group's are, so naming them
// would make another reader wait for the group. The worker's own clock covers them.
DataPath::Writers DataPath::WritersSeenBy(SessionId reader, const Tables& tables) const {
  const TableId sequential = SequenceOf(tables[0]);
  Writers writers;
  for (auto at = push_channels_.lower_bound({sequential, SessionId{}});
       at != push_channels_.end() && at->first.first == sequential; ++at) {
    const auto& [key, channel] = *at;
    const bool own = reader == SessionId{} || reader == key.second;
    if (key.second != context_.plain && !(own && sequential == TableId{})) continue;
    // Later writes to other tables are not named, since those may be waiting for a parked pull.
    Sequence through{};
    for (const TableId table : tables) {
      const auto last = channel.last_writes.find(table);
      if (last != channel.last_writes.end()) through = std::max(through, last->second);
    }
    if (through != Sequence{}) writers.push_back({&channel, through});
  }
  return writers;
}

void DataPath::Read(ReadChannel& channel, const Writers& writers, Slice slice,
                    const RequestPtr& request, const ReadPtr& op, bool exact) {
  AfterList after;
  for (const auto& [writer, through] : writers) {
    const PushStream* stream = writer->streams[Raw(slice.arc)].get();
    const Sequence last = stream == nullptr ? Sequence{} : stream->UnacknowledgedThrough(through);
    if (last != Sequence{}) after.push_back({writer->scope.session, last});
  }
  ReadStream& stream = StreamOf(channel, slice.arc);
  stream.Add(std::move(slice), request, std::move(after), op, exact);
}

void DataPath::Pull(SessionId worker, const Tables& tables, ReadPlan plan, const ReadPtr& op,
                    bool exact) {
  CR_CHECK(op->out.size() == plan.floats);
  if (plan.floats == 0) return context_.completions.Complete(*op, Ok());
  ReadChannel& channel =
      ChannelOf(read_channels_, worker, tables.size() == 1 ? tables[0] : TableId{});
  const auto request = std::make_shared<Request>(
      Request{tables, plan.width, std::move(plan.partition), EncoderOf(worker, tables)});
  const Writers writers = WritersSeenBy(worker, tables);
  op->streams = &channel.streams;
  for (Slice& slice : plan.slices) Read(channel, writers, std::move(slice), request, op, exact);
}

void DataPath::AwaitGroup(SessionId worker, TableId table, const ReadPtr& op) {
  ReadChannel& channel = ChannelOf(read_channels_, worker, table);
  op->streams = &channel.streams;
  const TableSpec& spec = *context_.map().Find(table);
  const auto request = std::make_shared<Request>(Request{{table}, spec.dim});
  for (const ArcId arc : layout()->arcs) {
    const std::optional<KeyRange> keys =
        spec.dense() ? layout()->ring.DenseKeys(arc, spec.dense_size) : kAllKeys;
    if (keys) Read(channel, {}, {.arc = arc, .range = *keys}, request, op);
  }
}

void DataPath::Scan(TableId table, ArcId arc, KeyRange range, std::uint32_t rows_max,
                    const ReadPtr& op) {
  op->kind = ReadOp::Kind::kScan;
  const auto request = std::make_shared<Request>(Request{{table}, context_.map().Find(table)->dim});
  Read(ChannelOf(read_channels_, SessionId{}, table), WritersSeenBy(SessionId{}, {table}),
       {arc, rows_max, false, range}, request, op);
}

void DataPath::Verify(ArcId arc, const ReadPtr& op) {
  op->kind = ReadOp::Kind::kVerify;
  // A comparison shows no rows, so a rollback must not drop it with the client's reads.
  constexpr SessionId kApart{~std::uint64_t{0}};
  Read(ChannelOf(read_channels_, kApart, TableId{}), {}, {arc}, no_rows_, op);
}

void DataPath::Capture(ArcId arc, const ReadPtr& op) {
  op->kind = ReadOp::Kind::kCapture;
  Read(ChannelOf(read_channels_, SessionId{}, TableId{}), {}, {arc}, no_rows_, op);
}

template <typename Predicate>
void DataPath::DropIf(Predicate should_drop, const Status& reason) {
  const auto stream_doomed = [&](const Stream* stream) {
    return should_drop(ChannelKey(stream->scope().table, stream->scope().session));
  };
  for (Stream* stream : streams_) {
    if (stream_doomed(stream)) stream->Fail(reason);
  }
  for (std::vector<Stream*>* list : {&streams_, &scheduled_, &paused_, &starved_, &behind_pulls_}) {
    std::erase_if(*list, stream_doomed);
  }
  const auto entry_doomed = [&](const auto& entry) { return should_drop(entry.first); };
  std::erase_if(push_channels_, entry_doomed);
  std::erase_if(read_channels_, entry_doomed);
  std::erase_if(encoders_, entry_doomed);
}

void DataPath::Drop(SessionId session, const Status& reason) {
  DropIf([&](const ChannelKey& key) { return key.second == session; }, reason);
}

void DataPath::DropAll(const Status& reason) {
  DropIf([](const ChannelKey&) { return true; }, reason);
}

void DataPath::DropNeeds(SessionId worker, TableId table) {
  const auto channel = read_channels_.find({table, worker});
  if (channel == read_channels_.end()) return;
  for (const std::unique_ptr<ReadStream>& stream : channel->second.streams) {
    if (stream == nullptr) continue;
    Restart(*stream);
    stream->ForgetClocks();
  }
}

void DataPath::FreeCancelledReads() {
  for (Stream* stream : streams_) {
    if (!stream->pushes()) static_cast<ReadStream*>(stream)->FreeCancelledReads();
  }
}

void DataPath::Schedule(Stream& stream) {
  if (!std::exchange(stream.scheduled, true)) scheduled_.push_back(&stream);
}

void DataPath::ScheduleAll() {
  for (Stream* stream : streams_) {
    if (stream->HasUnsent()) Schedule(*stream);
  }
}

void DataPath::ScheduleBehindPulls() {
  for (Stream* stream : behind_pulls_) Schedule(*stream);
  behind_pulls_.clear();
}

// Until the next tick, at least.
void DataPath::Pause(Stream& stream) {
  if (!std::exchange(stream.paused, true)) paused_.push_back(&stream);
}

void DataPath::OnProgress(Stream& stream) {
  if (!stream.paused) stream.backoff.Reset();
  if (stream.HasUnsent()) Schedule(stream);
}

// A server that the map calls down is tried too: only the manager may be cut off from it.
ServerLink* DataPath::LinkTo(const Member& member, ArcId arc) {
  const ServerInfo& server = *context_.map().Find(member.server);
  if (server.incarnation != member.incarnation) return nullptr;
  if (context_.options.verbs_only && !server.verbs) return nullptr;
  const std::uint32_t lane = server.LaneOf(arc);
  const std::tuple key(member.server, member.incarnation, lane);
  auto found = links_.find(key);
  if (found == links_.end()) {
    found = links_.emplace(key, ServerLink{Link(context_), server.EndpointOf(lane)}).first;
  }
  return &found->second;
}

ServerLink* DataPath::Route(ArcId arc) {
  if (routes_.empty()) routes_.resize(context_.map().settings().arcs);
  ServerLink*& route = routes_[Raw(arc)];
  if (route == nullptr) {
    const std::vector<Member>& members = context_.map().chain(arc).members;
    if (!members.empty()) route = LinkTo(members.front(), arc);
  }
  return route;
}

bool DataPath::Open(ServerLink& link) {
  if (link.link.open()) return true;
  if (!link.link.Open(link.endpoint)) return false;
  connections_[link.link.connection()] = &link;
  return true;
}

ServerLink* DataPath::LinkOf(ConnectionId connection) const {
  const auto found = connections_.find(connection);
  return found == connections_.end() ? nullptr : found->second;
}

void DataPath::OnTurnEnd() {
  for (Stream* stream : scheduled_) {
    stream->scheduled = false;
    if (!stream->HasUnsent() || stream->backoff.Pausing(context_.now)) continue;
    ServerLink* const link = Route(stream->arc());
    if (link == nullptr || !Open(*link)) {
      Pause(*stream);
      if (!manager_.link().error().ok()) SeekMap(stream->arc());
      continue;
    }
    stream->link = link;
    if (link->pushes.empty() && link->reads.empty()) busy_.push_back(link);
    (stream->pushes() ? link->pushes : link->reads).push_back(stream);
  }
  scheduled_.clear();
  for (ServerLink* link : busy_) Pump(*link);
  busy_.clear();
}

// Pushes go first, so that the pulls that include them need not be parked. Those that follow a pull
// go after it.
void DataPath::Pump(ServerLink& link) {
  const auto behind_pull = [](Stream* stream) {
    return static_cast<PushStream*>(stream)->behind_pull();
  };
  outbox_.Begin(link.link.connection());
  for (Stream* stream : link.pushes) stream->Pump();
  for (Stream* stream : link.reads) stream->Pump();
  for (Stream* stream : link.pushes) {
    if (behind_pull(stream)) stream->Pump();
    if (behind_pull(stream)) behind_pulls_.push_back(stream);
  }
  outbox_.Flush();
  for (std::vector<Stream*>* pumped : {&link.pushes, &link.reads}) {
    for (Stream* stream : *pumped) {
      if (stream->HasUnsent() && !std::exchange(stream->starved, true)) starved_.push_back(stream);
    }
    pumped->clear();
  }
}

std::size_t DataPath::Backlog() const {
  std::size_t bytes = 0;
  for (const auto& [connection, link] : connections_) bytes += context_.network.Backlog(connection);
  return bytes;
}

bool DataPath::Congested() {
  std::erase_if(starved_, [](Stream* stream) {
    stream->starved = stream->HasUnsent() &&
                      !(stream->pushes() && static_cast<PushStream*>(stream)->behind_pull());
    return !stream->starved;
  });
  return !starved_.empty() || Backlog() > kPayloadBytesTarget * connections_.size();
}

// With the head and the manager both gone, only the rest of the chain can know of a newer map.
void DataPath::SeekMap(ArcId arc) {
  for (const Member& member : context_.map().chain(arc).members) {
    if (ServerLink* link = LinkTo(member, arc)) Open(*link);
  }
}

Status DataPath::OnReply(const ServerLink& from, const Frame& frame) {
  const auto malformed = [] { return Fail(Code::kUnavailable, "the server's reply is malformed"); };
  context_.bytes_received += frame.header.size() + frame.payload.size();
  if (!ParseHeader(frame, *reply_)) return malformed();
  std::size_t bytes = 0;
  for (const pb::Answer& answer : reply_->answers()) {
    if (answer.payload_bytes() % kAlignment != 0) return malformed();
    bytes += answer.payload_bytes();
  }
  if (bytes != frame.payload.size()) return malformed();

  for (const std::uint64_t ticket : reply_->acknowledged()) {
    Stream* const stream = outbox_.Holder(ticket);
    if (stream == nullptr) continue;
    if (stream->link != &from || !stream->pushes()) return malformed();
    static_cast<PushStream*>(stream)->OnAcknowledged(ticket);
    OnProgress(*stream);
  }
  // Rows are used where they lie. Other answers have sizes and keys, which the server could change
  // in shared memory after they have been checked.
  const auto plain_rows = [](const pb::Answer& answer) {
    return (answer.rows() | answer.packed_values() | answer.packed_changes()) == 0;
  };
  const bool copy = frame.payload_is_shared && !std::ranges::all_of(reply_->answers(), plain_rows);
  const Bytes arrays = copy ? Bytes::Copy(frame.payload.span()) : frame.payload;
  const std::byte* next = arrays.data();
  for (const pb::Answer& answer : reply_->answers()) {
    const std::span payload(next, answer.payload_bytes());
    next += payload.size();
    Stream* const stream = outbox_.Holder(answer.ticket());
    if (stream == nullptr) continue;
    if (stream->link != &from) return malformed();
    const Stream::AnswerOutcome verdict = stream->OnAnswer(answer, payload);
    if (verdict == Stream::AnswerOutcome::kMalformed) return malformed();
    if (verdict == Stream::AnswerOutcome::kContinue) {
      OnProgress(*stream);
    } else if (!stream->backoff.Pausing(context_.now)) {
      stream->backoff.Start(context_.now);
      Pause(*stream);
    }
  }
  ScheduleBehindPulls();
  return Ok();
}

void DataPath::Restart(Stream& stream) {
  stream.Rewind();
  stream.link = nullptr;
  stream.backoff.Reset();
  if (stream.HasUnsent()) Schedule(stream);
}

void DataPath::Forget(ConnectionId connection) {
  connections_.erase(connection);
  outbox_.caches().Drop(connection);
}

void DataPath::OnLost(ServerLink& link, const Status& reason) {
  Forget(link.link.connection());
  link.link.Lost(reason);
  for (Stream* stream : streams_) {
    if (stream->link == &link) Restart(*stream);
  }
}

void DataPath::OnMap(const MapChanges& changes) {
  for (const TableId table : changes.tables) {
    if (context_.map().Find(table) == nullptr) OnTableDropped(table);
  }
  // A server checks a client's history only in its Hello, which must so name the manager's new run.
  const bool new_run = std::exchange(run_, context_.map().run()) != context_.map().run();
  if (new_run || !changes.arcs.empty() || !changes.servers.empty()) OnRoutesChanged(new_run);
}

// The heads refuse what is left: the table's part in calls on many tables.
void DataPath::OnTableDropped(TableId table) {
  DropIf([&](const ChannelKey& key) { return key.first == table; }, TableGone());
  for (auto& [key, channel] : push_channels_) {
    if (channel.last_writes.erase(table) == 0) continue;
    for (const std::unique_ptr<PushStream>& stream : channel.streams) {
      if (stream != nullptr) stream->FailTable(table, TableGone());
    }
  }
}

void DataPath::OnRoutesChanged(bool drop_all_links) {
  layout_ = nullptr;
  routes_.clear();
  for (auto at = links_.begin(); at != links_.end();) {
    const auto& [id, incarnation, lane] = at->first;
    const ServerInfo* server = context_.map().Find(id);
    if (!drop_all_links && server != nullptr && server->incarnation == incarnation &&
        lane < server->lanes && server->EndpointOf(lane) == at->second.endpoint) {
      ++at;
      continue;
    }
    for (Stream* stream : streams_) {
      if (stream->link == &at->second) Restart(*stream);
    }
    Forget(at->second.link.connection());
    at->second.link.Close();
    at = links_.erase(at);
  }
  for (Stream* stream : streams_) {
    if (stream->link != nullptr && stream->link != Route(stream->arc())) Restart(*stream);
  }
  // What the paused ones were waiting for may have come with this map.
  for (Stream* stream : paused_) {
    stream->backoff.Reset();
    Schedule(*stream);
  }
}

void DataPath::OnTick() {
  ScheduleBehindPulls();  // A pull may have been cancelled, or have failed.
  std::erase_if(paused_, [&](Stream* stream) {
    if (stream->backoff.Pausing(context_.now)) return false;
    stream->paused = false;
    Schedule(*stream);
    return true;
  });
}

void DataPath::Ping(const std::string& header) {
  for (auto& [key, link] : links_) {
    if (const Status silent = link.link.Ping(header); !silent.ok()) OnLost(link, silent);
  }
}

std::string DataPath::DescribeProblem(const Stream& stream, const Blocker& blocker) const {
  const ClusterMap& map = context_.map();
  if (std::string trouble = ChainTrouble(map, stream.arc()); !trouble.empty()) return trouble;
  const Member& head = map.chain(stream.arc()).members.front();
  const ServerInfo& server = *map.Find(head.server);
  if (context_.options.verbs_only && !server.verbs) return LacksVerbs(map, head.server);
  const auto link = links_.find({head.server, head.incarnation, server.LaneOf(stream.arc())});
  if (const std::string trouble = link == links_.end() ? "" : link->second.link.DescribeProblem();
      !trouble.empty()) {
    return fmt::format(
        "cannot reach {}, the head of arc {} ({}); check that it runs, and that its --advertise "
        "address can be reached from here",
        NameOf(map, head.server), Raw(stream.arc()), trouble);
  }
  if (blocker.session == SessionId{}) return "";
  const TableSpec* spec = map.Find(stream.scope().table);
  return fmt::format("waiting for {}, which is at iteration {}{}", NameOf(map, blocker.session),
                     blocker.clock,
                     spec != nullptr ? fmt::format(" in table '{}'", spec->name) : "");
}

std::string DataPath::Explain(const Op& op) const {
  if (op.step != nullptr && !op.step->done) return Explain(*op.step);
  for (const OpPtr& member : op.members) {
    if (!member->done) return Explain(*member);
  }
  if (op.why) return op.why();
  for (const ReadPtr& pull : op.follows) {
    if (!pull->done) return "an earlier call on the table comes first: " + Explain(*pull);
  }
  std::string reason;
  const Stream* first = nullptr;
  for (const Stream* stream : streams_) {
    const std::optional<Blocker> blocker = stream->Holds(op);
    if (!blocker) continue;
    if (first == nullptr) first = stream;
    reason = DescribeProblem(*stream, *blocker);
    if (!reason.empty()) break;
  }
  if (first == nullptr) return "waiting for the cluster";
  if (reason.empty()) {
    const bool opening = context_.plain != SessionId{} && !context_.plain_open;
    const ServerId head = context_.map().chain(first->arc()).members.front().server;
    reason = opening ? "waiting for the manager to open a session"
                     : fmt::format("waiting for {} to answer for arc {}",
                                   NameOf(context_.map(), head), Raw(first->arc()));
  }
  const std::string manager = manager_.DescribeProblem();
  return manager.empty() ? reason : fmt::format("{}; {}", reason, manager);
}

}  // namespace cr::worker
