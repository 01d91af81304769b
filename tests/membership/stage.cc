#include "tests/membership/stage.h"

#include <algorithm>
#include <utility>

#include "core/base/limits.h"
#include "storage/keys.h"

namespace cr::membership {
namespace {

template <typename Message>
Message Parse(const OutFrame& frame) {
  Message message;
  EXPECT_TRUE(message.ParseFromString(frame.header));
  return message;
}

Status GoodbyeOf(const OutFrame& frame) {
  const auto goodbye = Parse<pb::Goodbye>(frame);
  return FailureFromWire(goodbye.code(), goodbye.message());
}

void Follow(MapCache& cache, const OutFrame& frame) {
  if (frame.type == FrameType::kMapUpdate) {
    EXPECT_EQ(cache.Apply(Bytes::Copy(frame.header)).status(), Ok());
  }
  EXPECT_LE(frame.map_version, cache.map().version);
}

void ListHoldings(const StageServer& server, pb::Holdings& out) {
  out.set_others_whole(true);
  if (!server.holding) return;
  for (std::uint32_t arc = 0; arc < server.cache.map().chains.size(); ++arc) {
    pb::Holdings::Arc& held = *out.add_arcs();
    held.set_arc(arc);
    held.set_complete(server.holding->complete);
    held.set_whole(server.holding->lossless);
    held.set_birth(Raw(server.holding->position.birth));
    held.set_index(Raw(server.holding->position.index));
  }
}

}  // namespace

void StageDisk::Write(storage::WriteBatch batch, std::function<void(const Status&)> done) {
  EXPECT_TRUE(batch.sync);
  pending.emplace_back(std::move(batch), std::move(done));
}

Status StageDisk::WriteNow(storage::WriteBatch batch) {
  CR_RETURN_IF_ERROR(fault);
  for (const auto& erase : batch.erases) {
    records.erase(records.lower_bound(erase.begin), records.lower_bound(erase.end));
  }
  for (const auto& put : batch.puts) records[put.key] = Bytes::Join(put.value).text();
  return Ok();
}

Status StageDisk::Scan(storage::Space, std::string_view begin, std::string_view end,
                       const Visitor& visit) {
  for (const auto& [key, value] : records) {
    if (key >= begin && key < end && !visit(key, Bytes::Copy(value))) break;
  }
  return Ok();
}

bool StageDisk::FinishWrite() {
  if (stalled || pending.empty()) return false;
  auto [batch, done] = std::move(pending.front());
  pending.pop_front();
  done(WriteNow(std::move(batch)));
  return true;
}

Status Stage::TryStart() {
  manager.reset();
  disk.pending.clear();
  inboxes_.clear();
  for (StageServer& each : servers) each.connections.clear();
  for (StageClient& each : clients) each.connection = {};
  ++last_id_;
  auto made = Manager::Create(config, {ClusterId{last_id_}, last_id_ << 32}, *this, disk, disk);
  if (!made.ok()) return made.status();
  manager = *std::move(made);
  seen_ = map();
  Settle();
  return Ok();
}

void Stage::StartCluster(int count) {
  Start();
  for (int i = 0; i < count; ++i) AddServer();
  Run(std::chrono::seconds(1));
  ASSERT_TRUE(Healthy());
}

StageServer& Stage::AddServer(std::string zone) {
  ++last_id_;
  return servers.emplace_back(StageServer{.disk = last_id_,
                                          .start = last_id_,
                                          .address = fmt::format("host:{}", last_id_),
                                          .zone = std::move(zone)});
}

void Stage::Hang(ConnectionId connection) {
  if (inboxes_.erase(connection) != 0 && !closed_.contains(connection)) {
    manager->OnClosed(connection, Fail(Code::kUnavailable, "reset"));
  }
}

void Stage::Kill(std::size_t number) {
  server(number).running = false;
  for (const auto& [lane, connection] : std::exchange(server(number).connections, {})) {
    Hang(connection);
  }
}

void Stage::Restart(std::size_t number) {
  Kill(number);
  StageServer& again = server(number);
  ++again.incarnation;
  again.earlier_starts.push_back(std::exchange(again.start, ++last_id_));
  ++again.pid;
  again.running = true;
  again.dismissed_at_tick = -1;
  again.silent = again.leaving = again.may_stop = false;
}

StageClient& Stage::AddClient() {
  StageClient& client = clients.emplace_back();
  Settle();
  return client;
}

void Stage::Kill(StageClient& client) {
  client.silent = true;
  Hang(client.connection);
}

ConnectionId Stage::Accept(bool read_only) {
  const ConnectionId connection{++last_id_};
  if (read_only) read_only_.insert(connection);
  inboxes_[connection];
  manager->OnAccepted(connection);
  return connection;
}

void Stage::Deliver(ConnectionId connection, const OutFrame& frame) {
  if (closed_.contains(connection)) return;
  manager->OnFrame(connection, {frame.type,
                                frame.map_version,
                                Bytes::Copy(frame.header),
                                {},
                                read_only_.contains(connection)});
}

ConnectionId Stage::Connect(const Endpoint&) {
  ADD_FAILURE() << "a manager connects to nobody";
  return {};
}

void Stage::Send(ConnectionId connection, OutFrame frame) {
  EXPECT_FALSE(closed_.contains(connection));
  EXPECT_LT(frame.header.size(), kHeaderBytesMax);
  if (frame.map_version != MapVersion{}) {
    const std::string& newest = disk.records.rbegin()->first;
    EXPECT_LE(Raw(frame.map_version), storage::KeySuffix<std::uint64_t>(newest));
  }
  if (IsOpen(connection)) inboxes_[connection].push_back(std::move(frame));
}

std::size_t Stage::Backlog(ConnectionId connection) const {
  return backlogs.contains(connection) ? backlogs.at(connection) : 0;
}

void Stage::Register(StageServer& server, std::uint32_t lane) {
  const ClusterMap& has = server.cache.map();
  pb::Register message;
  message.set_cluster(Raw(has.cluster));
  message.set_run(has.run());
  message.set_disk(server.disk);
  message.set_incarnation(server.incarnation);
  message.set_start(server.start);
  for (const std::uint64_t start : server.earlier_starts) message.add_earlier_starts(start);
  message.set_address(server.address);
  message.set_zone(server.zone);
  message.set_lanes(server.lanes);
  message.set_lane(lane);
  message.set_pid(server.pid);
  for (const std::string& updater : server.updaters) message.add_updaters(updater);
  ListHoldings(server, *message.mutable_holdings());
  server.connections[lane] = Accept();
  Deliver(server.connections[lane], MakeFrame(FrameType::kRegister, has.version, message));
}

void Stage::Answer(StageServer& server, std::uint32_t lane, const pb::Poll& poll) {
  const ClusterMap& has = server.cache.map();
  const ServerId id = has.ServerWithDisk(DiskId{server.disk});
  ASSERT_NE(id, ServerId{});
  EXPECT_EQ(Raw(has.Find(id)->start), server.start);
  server.may_stop |= poll.may_stop();
  pb::Heartbeat heartbeat;
  heartbeat.set_poll(poll.number());
  heartbeat.set_leaving(server.leaving);
  pb::Heartbeat::TableRows& rows = *heartbeat.add_tables();
  rows.set_table(1);
  for (std::uint32_t arc = lane; arc < has.chains.size(); arc += server.lanes) {
    const Chain& chain = has.chains[arc];
    const Member* self = chain.Find(id);
    if (self == nullptr) continue;
    heartbeat.set_memory_bytes(heartbeat.memory_bytes() + server.arc_bytes);
    if (self == chain.members.data()) rows.set_rows(rows.rows() + 1);
    if (self->in_sync || !server.copies) continue;
    pb::Heartbeat::Synced& synced = *heartbeat.add_synced();
    synced.set_arc(arc);
    synced.set_epoch(Raw(chain.epoch));
  }
  if (server.movable) heartbeat.set_movable_bytes(heartbeat.memory_bytes());
  heartbeat.set_disk_full(server.disk_full);
  heartbeat.set_disk_wait_us(server.disk_wait.count());
  if (server.memory_limit) {
    const auto held = std::count_if(has.chains.begin(), has.chains.end(),
                                    [&](const Chain& chain) { return chain.Find(id) != nullptr; });
    heartbeat.set_free_bytes(*server.memory_limit -
                             held * static_cast<std::int64_t>(server.arc_bytes));
  }
  for (const std::uint32_t other : server.unreachable) heartbeat.add_unreachable(other);
  for (const std::uint64_t suspect : poll.suspects()) {
    if (server.hears.contains(suspect)) heartbeat.add_heard()->set_session(suspect);
  }
  if (poll.want_holdings()) ListHoldings(server, *heartbeat.mutable_holdings());
  Deliver(server.connections[lane], MakeFrame(FrameType::kHeartbeat, has.version, heartbeat));
}

bool Stage::Serve(StageServer& server) {
  if (!server.running || server.silent) return false;
  bool busy = false;
  for (std::uint32_t lane = 0; lane < server.lanes; ++lane) {
    if (!server.connections.contains(lane)) {
      if (!manager->halted().ok() || !server.refusal.ok() || server.dismissed_at_tick == ticks_)
        continue;
      Register(server, lane);
      busy = true;
    }
    const ConnectionId connection = server.connections[lane];
    for (const OutFrame& frame : std::exchange(inboxes_[connection], {})) {
      busy = true;
      Follow(server.cache, frame);
      if (frame.type == FrameType::kPoll) Answer(server, lane, Parse<pb::Poll>(frame));
      const ClusterMap& has = server.cache.map();
      if (frame.type == FrameType::kMapRequest &&
          Parse<pb::MapRequest>(frame).have() < Raw(has.version)) {
        Deliver(connection,
                {FrameType::kMapUpdate, has.version, std::string(EncodeUpdate({}, has).text())});
      }
      if (frame.type == FrameType::kGoodbye) {
        if (GoodbyeOf(frame).code() != Code::kUnavailable) server.refusal = GoodbyeOf(frame);
        server.connections.erase(lane);
        inboxes_.erase(connection);
        server.dismissed_at_tick = ticks_;
      }
    }
  }
  return busy;
}

bool Stage::Serve(StageClient& client) {
  if (client.silent || !client.goodbye.ok()) return false;
  if (client.connection == ConnectionId{}) {
    client.connection = Accept(client.read_only);
    pb::Hello hello;
    hello.set_cluster(Raw(client.cache.map().cluster));
    hello.set_run(client.cache.map().run());
    Deliver(client.connection, MakeFrame(FrameType::kHello, client.cache.map().version, hello));
  }
  const std::deque<OutFrame> frames = std::exchange(inboxes_[client.connection], {});
  for (const OutFrame& frame : frames) {
    Follow(client.cache, frame);
    if (frame.type == FrameType::kGoodbye) client.goodbye = GoodbyeOf(frame);
    if (frame.type != FrameType::kResponse) continue;
    const auto response = Parse<pb::Response>(frame);
    EXPECT_TRUE(client.responses.emplace(response.id(), response).second);
  }
  return !frames.empty();
}

void Stage::Settle() {
  for (int turn = 0; turn < 10000; ++turn) {
    bool busy = disk.FinishWrite();
    manager->OnTurnEnd();
    if (seen_.version != map().version) {
      if (on_map && seen_.known()) on_map(seen_, map());
      seen_ = map();
    }
    for (StageServer& each : servers) busy |= Serve(each);
    for (StageClient& each : clients) busy |= Serve(each);
    if (!busy && (disk.stalled || disk.pending.empty())) return;
  }
  FAIL() << "the manager does not come to rest";
}

void Stage::Run(Duration duration) {
  Settle();
  for (; duration > Duration{}; duration -= kTickInterval) {
    manager->OnTick(kTickInterval);
    if (++ticks_ % (kPingInterval / kTickInterval) == 0) {
      for (const StageClient& client : clients) {
        if (client.silent) continue;
        pb::Ping ping;
        for (const auto& [id, iteration] : client.sessions) {
          pb::Ping::Session& session = *ping.add_sessions();
          session.set_id(id);
          session.set_iteration(iteration);
        }
        Deliver(client.connection, MakeFrame(FrameType::kPing, client.cache.map().version, ping));
      }
    }
    Settle();
  }
}

std::uint64_t Stage::Ask(StageClient& client, pb::Request request) {
  request.set_id(++last_id_);
  Deliver(client.connection, MakeFrame(FrameType::kRequest, client.cache.map().version, request));
  Settle();
  return request.id();
}

pb::Response Stage::Call(StageClient& client, const pb::Request& request) {
  const std::uint64_t id = Ask(client, request);
  for (int tick = 0; tick < 500 && !client.responses.contains(id); ++tick) Run(kTickInterval);
  return client.responses.at(id);
}

pb::Response Stage::Repeat(StageClient& client, const pb::Request& request) {
  client.responses.erase(request.id());
  Deliver(client.connection, MakeFrame(FrameType::kRequest, client.cache.map().version, request));
  Settle();
  return client.responses.at(request.id());
}

pb::Report Stage::Report() {
  pb::Request request;
  request.mutable_report();
  StageClient& client = AddClient();
  pb::Report report = Call(client, request).report();
  Kill(client);
  return report;
}

bool Stage::Healthy() const {
  return std::all_of(map().chains.begin(), map().chains.end(),
                     [&](const Chain& chain) { return map().Healthy(chain); });
}

std::size_t Stage::Holds(std::uint32_t number) const {
  return std::count_if(map().chains.begin(), map().chains.end(),
                       [&](const Chain& chain) { return chain.Find(ServerId{number}) != nullptr; });
}

std::size_t Stage::Leads(std::uint32_t number) const {
  return std::count_if(map().chains.begin(), map().chains.end(), [&](const Chain& chain) {
    return chain.members.front().server == ServerId{number};
  });
}

}  // namespace cr::membership
