// What no peer may do to the manager: change it with the read-only secret, or make it grow.

#include "core/base/limits.h"
#include "tests/membership/clients.h"
#include "tests/support/heap.h"

namespace cr::membership {
namespace {

using namespace std::chrono_literals;

// Under a sanitizer, whose allocator this does not see, it stays the same.
std::int64_t HeapBytes() {
  const auto heap = HeapStatistics();
  return static_cast<std::int64_t>(heap.uordblks + heap.hblkhd);
}

pb::Request Sync() {
  pb::Request request;
  request.mutable_sync();
  return request;
}

class Guards : public Clients {
 protected:
  StageClient& AddReader() {
    clients.push_back({.read_only = true});
    Settle();
    return clients.back();
  }
  // With no turn's end between them.
  void Flood(ConnectionId connection, const pb::Request& request, int count) {
    for (int i = 0; i < count; ++i) {
      Deliver(connection, MakeFrame(FrameType::kRequest, {}, Numbered(request)));
    }
  }
};

TEST_F(Guards, AReadOnlyClientMayOnlyLook) {
  ASSERT_EQ(Do(0, CreateTable("w")), Ok());
  StartJob(1);
  StageClient& reader = AddReader();
  const MapVersion version = map().version;
  int kinds = 0;
  for (std::uint32_t field = 2; field < 32; ++field) {
    // An empty message in that field.
    const std::uint32_t tag = field << 3 | 2;
    pb::Request request;
    ASSERT_TRUE(request.ParseFromString(tag < 128 ? std::string{static_cast<char>(tag), 0}
                                                  : std::string{static_cast<char>(tag), 1, 0}));
    kinds += request.kind_case() == pb::Request::KIND_NOT_SET ? 0 : 1;
    const pb::Response response = Call(reader, request);
    if (request.has_sync() || request.has_report()) {
      EXPECT_EQ(StatusOf(response), Ok());
      EXPECT_EQ(response.report().healthy(), request.has_report());
    } else {
      EXPECT_THAT(StatusOf(response), Fails(Code::kPermissionDenied, "read-only secret"));
    }
  }
  EXPECT_GE(kinds, 18);
  EXPECT_THAT(StatusOf(Call(reader, DropTable(1))), Fails(Code::kPermissionDenied, "read-only"));
  EXPECT_EQ(map().version, version);

  reader.sessions[1] = 99;
  Kill(clients[1]);
  Run(500ms);
  EXPECT_EQ(Report().workers(0).iteration(), 0);
  Run(2s);
  EXPECT_FALSE(Listed(1));
  EXPECT_TRUE(reader.cache.map() == map());
}

TEST_F(Guards, AReadOnlyPeerIsNeverTakenForAServer) {
  ClusterMap future = map();
  future.version = MapVersion{1 << 30};
  pb::Register lane;
  lane.set_cluster(Raw(map().cluster));
  lane.set_disk(77);
  lane.set_incarnation(1);
  lane.set_start(1);
  lane.set_address("host:77");
  lane.set_lanes(1);
  const std::vector<OutFrame> frames{
      MakeFrame(FrameType::kRegister, future.version, lane),
      MakeFrame(FrameType::kRegister, {}, lane),
      MakeFrame(FrameType::kHeartbeat, future.version, pb::Heartbeat()),
      {FrameType::kMapUpdate, future.version, std::string(EncodeUpdate({}, future).text())}};
  const MapVersion version = map().version;
  for (const OutFrame& frame : frames) {
    StageClient& stranger = clients.emplace_back(StageClient{Accept(/*read_only=*/true)});
    Deliver(stranger.connection, frame);
    StageClient& reader = AddReader();
    Deliver(reader.connection, frame);
    Settle();
    EXPECT_THAT(stranger.goodbye, Fails(Code::kPermissionDenied, "full secret"));
    EXPECT_NE(reader.goodbye, Ok());
  }
  EXPECT_EQ(manager->halted(), Ok());
  EXPECT_EQ(map().version, version);
}

TEST_F(Guards, RequestsDoNotPileUpBehindAStalledDisk) {
  StartJob(2);
  disk.stalled = true;
  Ask(clients[0], CreateTable("w"));
  Flood(clients[1].connection, Sync(), 1500);
  Settle();
  ASSERT_EQ(clients[1].responses.size(), 1 + 1500 - 1024);
  EXPECT_THAT(StatusOf(clients[1].responses.rbegin()->second),
              Fails(Code::kUnavailable, "earlier requests"));

  pb::Request report;
  report.mutable_report();
  const auto come_and_go = [&](int times) {
    for (int i = 0; i < times; ++i) {
      StageClient& client = AddClient();
      for (const pb::Request& request : {Sync(), report, Barrier(1, 1)}) {
        Flood(client.connection, request, 100);
      }
      Kill(client);
      clients.pop_back();
    }
    return HeapBytes();
  };
  const std::int64_t before = come_and_go(2);
  EXPECT_LT(come_and_go(50) - before, 8 * 1024);

  disk.stalled = false;
  Settle();
  EXPECT_EQ(clients[1].responses.size(), 1 + 1500);
  EXPECT_EQ(Do(1, Sync()), Ok());
}

TEST_F(Guards, NothingLargeIsAddedForAPeerThatDoesNotRead) {
  backlogs[clients[1].connection] = 2 * kMiB;
  pb::Request report;
  report.mutable_report();
  EXPECT_THAT(Do(1, report), Fails(Code::kUnavailable, "earlier requests"));
  Deliver(clients[1].connection, {FrameType::kMapRequest});
  server(1).silent = true;
  backlogs[server(1).connections[0]] = 1024 * kMiB;
  Run(200ms);
  EXPECT_THAT(clients[1].goodbye, Fails(Code::kUnavailable, "has not read"));
  EXPECT_FALSE(map().Find(ServerId{1})->up);
}

// Half of them join one lasting group, and half found their own. One in ten dies.
TEST_F(Stage, TenThousandWorkersComeAndGoAndLeaveNothingBehind) {
  constexpr int kAtOnce = 50;
  config.settings = {.arcs = 1, .replicas = 1};
  Start();
  AddServer().lanes = 1;
  StageClient& resident = AddClient();
  ASSERT_EQ(StatusOf(Call(resident, CreateTable("w"))), Ok());
  const auto send = [&](StageClient& client, pb::Request& request) {
    request.set_id(NextId());
    Deliver(client.connection, MakeFrame(FrameType::kRequest, {}, request));
  };
  const auto join = [&](StageClient& client, std::uint64_t session, const std::string& group) {
    pb::Request request;
    request.mutable_open_session()->set_session(session);
    request.mutable_open_session()->set_timeout_us(1);
    request.mutable_open_session()->set_group(group);
    request.mutable_open_session()->set_size(1);
    send(client, request);
    request.mutable_take_chunk()->set_session(session);
    request.mutable_take_chunk()->set_table(1);
    send(client, request);
    request = Barrier(session, 1);
    send(client, request);
  };
  resident.sessions[1];
  join(resident, 1, "lasting");
  Settle();
  const std::size_t map_bytes = EncodeUpdate({}, map()).size();

  std::uint64_t last_session = 1;
  std::size_t stored_bytes_max = 0;
  const auto come_and_go = [&](int workers) {
    for (int round = 0; round < workers / kAtOnce; ++round) {
      StageClient& client = AddClient();
      for (int i = 0; i < kAtOnce; ++i) {
        ++last_session;
        join(client, last_session, i % 2 == 0 ? "lasting" : std::to_string(last_session));
      }
      Settle();
      EXPECT_EQ(map().sessions.size(), 1 + kAtOnce);
      for (int i = kAtOnce / 10; i < kAtOnce; ++i) {
        pb::Request close;
        close.mutable_close_session()->set_session(last_session - i);
        send(client, close);
      }
      Kill(client);
      clients.pop_back();
      Run(500ms);
      std::size_t stored_bytes = 0;
      for (const auto& [key, value] : disk.records) stored_bytes += value.size();
      stored_bytes_max = std::max(stored_bytes_max, stored_bytes);
    }
    return HeapBytes();
  };
  const std::int64_t before = come_and_go(2'000);
  // The stored log, which is on this heap too, swings by about this much.
  EXPECT_LT(come_and_go(8'000) - before, 32 * 1024);
  EXPECT_LT(stored_bytes_max, 32 * kKiB);
  EXPECT_EQ(map().sessions.size(), 1);
  EXPECT_EQ(map().groups.size(), 1);
  EXPECT_LT(EncodeUpdate({}, map()).size(), map_bytes + 16) << "only counters have grown";
}

}  // namespace
}  // namespace cr::membership
