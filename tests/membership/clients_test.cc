#include <random>

#include "core/base/limits.h"
#include "tests/membership/clients.h"

namespace cr::membership {
namespace {

using namespace std::chrono_literals;
using ::testing::ElementsAre;

TEST_F(Stage, TablesAndSessionsWaitForTheClusterToForm) {
  Start();
  AddServer();
  StageClient& client = AddClient();
  pb::Request open;
  open.mutable_open_session();
  for (const pb::Request& request : {CreateTable("w"), open}) {
    EXPECT_THAT(StatusOf(Call(client, request)),
                Fails(Code::kUnavailable, "1 server up, and --replicas is 3"));
  }
}

TEST_F(Clients, AResponseWaitsForItsMapToBeStored) {
  disk.stalled = true;
  const std::uint64_t first = Ask(clients[0], CreateTable("a"));
  Ask(clients[0], CreateTable("a"));
  Ask(clients[0], CreateTable("b"));
  Ask(clients[0], CreateTable("c"));
  const MapVersion version = map().version;
  Run(2s);
  EXPECT_TRUE(clients[0].responses.empty());
  EXPECT_TRUE(clients[0].cache.map().tables.empty());
  disk.stalled = false;
  Settle();
  EXPECT_EQ(clients[0].responses.size(), 4);
  EXPECT_EQ(clients[0].responses[first].table(), 1);
  EXPECT_EQ(clients[0].cache.map().tables.size(), 3);
  EXPECT_EQ(Raw(map().version), Raw(version) + 2);
  EXPECT_TRUE(Healthy());
}

TEST_F(Clients, TablesAreConfiguredCountedAndDropped) {
  EXPECT_THAT(Do(0, CreateTable("")), Fails(Code::kInvalidArgument, "table name"));
  ASSERT_EQ(Do(0, CreateTable("w")), Ok());
  EXPECT_EQ(Report().tables(0).rows(), 16);
  StartJob(1);
  ASSERT_EQ(Use(1, 1), Ok());

  pb::Request request;
  pb::Request::ConfigureTable& changes = *request.mutable_configure_table();
  changes.set_table(1);
  changes.set_lr(0.5);
  changes.set_mode(Raw(Mode::kBounded));
  changes.set_delay(4);
  changes.add_attributes()->set_name("k");
  changes.mutable_attributes(0)->set_value("v");
  ASSERT_EQ(Do(0, request), Ok());
  const TableSpec configured = *map().Find(TableId{1});
  EXPECT_EQ(configured.updater.settings.at("lr"), 0.5);
  EXPECT_EQ(configured.delay, 4);
  EXPECT_EQ(configured.attributes.at("k"), "v");
  changes.mutable_attributes(0)->clear_value();
  changes.set_lr(-1);
  EXPECT_THAT(Do(0, request), Fails(Code::kInvalidArgument, "lr"));
  changes.clear_lr();
  changes.set_mode(Raw(Mode::kSequential));
  EXPECT_THAT(Do(0, request), Fails(Code::kFailedPrecondition, "sequential"));
  EXPECT_EQ(*map().Find(TableId{1}), configured);
  changes.clear_mode();
  ASSERT_EQ(Do(0, request), Ok());
  EXPECT_TRUE(map().Find(TableId{1})->attributes.empty());

  request.mutable_drop_table()->set_table(1);
  for (int i = 0; i < 2; ++i) EXPECT_EQ(Do(0, request), Ok());
  EXPECT_TRUE(job().tables.empty());
  EXPECT_THAT(Use(1, 1), Fails(Code::kNotFound, "table 1"));
  EXPECT_EQ(Call(clients[0], CreateTable("w")).table(), 2);
}

TEST_F(Clients, TheMapStaysSmallEnoughToSend) {
  for (StageServer& each : servers) each.silent = true;
  for (int i = 1; i < 6; ++i) Kill(clients[i]);
  Status status;
  for (int i = 0; i < 200 && status.ok(); ++i) {
    pb::Request request = CreateTable(std::to_string(i));
    request.mutable_create_table()->mutable_spec()->add_attributes()->set_value(
        std::string(kAttributeBytesMax, 'x'));
    status = Do(0, request);
  }
  EXPECT_THAT(status, Fails(Code::kResourceExhausted, "map is full"));
  pb::Request drop;
  drop.mutable_drop_table()->set_table(1);
  EXPECT_EQ(Do(0, drop), Ok());
  EXPECT_EQ(Do(0, CreateTable("small")), Ok());
}

TEST_F(Clients, AStartingManagerServesReadsAndPutsOffChanges) {
  ASSERT_EQ(Do(0, CreateTable("w")), Ok());
  ASSERT_EQ(Open(1), Ok());
  Kill(clients[1]);
  Kill(3);
  Start();
  EXPECT_EQ(Call(clients[0], CreateTable("w")).table(), 1);
  EXPECT_THAT(Do(0, CreateTable("v")), Fails(Code::kUnavailable, "starting"));
  EXPECT_THAT(Open(2), Fails(Code::kUnavailable, "starting"));
  Run(6500ms);
  EXPECT_TRUE(Listed(1)) << "its timeout starts when the grace ends";
  EXPECT_EQ(Open(2), Ok());
  Run(1s);
  EXPECT_FALSE(Listed(1));
}

TEST_F(Clients, ASessionEndsWhenNobodyHearsItForItsTimeout) {
  for (const std::uint64_t session : {1, 2, 3, 4}) ASSERT_EQ(Open(session), Ok());
  EXPECT_EQ(map().Find(SessionId{4})->opened, map().version);
  Kill(clients[1]);
  clients[2].silent = clients[3].silent = true;
  server(2).hears = {3};
  Run(1900ms);
  EXPECT_TRUE(Listed(1));
  Run(300ms);
  EXPECT_FALSE(Listed(1));
  Run(1700ms);
  EXPECT_TRUE(Listed(2));
  Run(300ms);
  EXPECT_FALSE(Listed(2));
  Run(60s);
  EXPECT_TRUE(Listed(3));
  EXPECT_TRUE(Listed(4));
  EXPECT_THAT(Do(0, Barrier(2, 1)), Fails(Code::kAborted, "has ended"));
}

TEST_F(Clients, ASessionOutlivesItsTimeoutWhileAServerMightHaveHeardIt) {
  ASSERT_EQ(Open(1), Ok());
  clients[1].silent = true;
  Run(3500ms);
  server(1).silent = true;
  Run(1s);
  EXPECT_TRUE(Listed(1));
  Run(500ms);
  EXPECT_FALSE(Listed(1));
}

TEST_F(Clients, AManagerThatHearsNobodyEndsNoSession) {
  ASSERT_EQ(Open(1), Ok());
  clients[1].silent = true;
  for (StageServer& each : servers) each.silent = true;
  Run(20s);
  for (StageServer& each : servers) each.silent = false;
  Run(1s);
  EXPECT_TRUE(Listed(1));
}

TEST_F(Clients, AGroupStartsWhenFullAndEndsWhenEmpty) {
  EXPECT_THAT(Join(1, "job", 0), Fails(Code::kInvalidArgument, "size"));
  EXPECT_THAT(Join(1, "job", 3, 3), Fails(Code::kInvalidArgument, "rank"));
  ASSERT_EQ(Join(1, "job", 3, 1), Ok());
  ASSERT_EQ(Join(1, "job", 3, 1), Ok());
  EXPECT_THAT(Join(2, "job", 2), Fails(Code::kAlreadyExists, "size 3, not 2"));
  EXPECT_THAT(Join(2, "job", 3, 1), Fails(Code::kFailedPrecondition, "taken by host:1"));
  ASSERT_EQ(Join(2, "job", 3), Ok());
  EXPECT_FALSE(job().started);
  ASSERT_EQ(Join(3, "job", 3), Ok());
  EXPECT_TRUE(job().started);
  EXPECT_EQ(worker(2).rank, 0);
  EXPECT_EQ(worker(3).rank, 2);
  for (const std::uint64_t session : {1, 2, 3, 3}) EXPECT_EQ(End(session), Ok());
  EXPECT_TRUE(map().groups.empty());
}

TEST_F(Clients, LateJoinersAndResumersStartAtTheSlowestUnsuspendedWorker) {
  StartJob(3);
  clients[2].sessions[2] = 20;
  clients[3].sessions[3] = 30;
  ASSERT_EQ(Suspend(1, true, 5), Ok());
  Run(kPingInterval);
  ASSERT_EQ(Join(4, "job", 3), Ok());
  EXPECT_EQ(worker(4), (WorkerInfo{SessionId{4}, 3, 20}));
  ASSERT_EQ(Suspend(1, false, 5), Ok());
  EXPECT_EQ(worker(1), (WorkerInfo{SessionId{1}, 0, 20}));
  ASSERT_EQ(Suspend(3, true, 30), Ok());
  ASSERT_EQ(Suspend(3, false, 30), Ok());
  EXPECT_EQ(worker(3).start, 30);
}

TEST_F(Clients, ASequentialTableTakesOneFixedGroup) {
  ASSERT_EQ(Do(0, CreateTable("w", Mode::kSequential)), Ok());
  StartJob(2);
  ASSERT_EQ(Suspend(2, true), Ok());
  EXPECT_THAT(Use(1, 1), Fails(Code::kFailedPrecondition, "suspended"));
  ASSERT_EQ(Suspend(2, false), Ok());
  ASSERT_EQ(Use(1, 1), Ok());
  ASSERT_EQ(Use(2, 1), Ok());
  EXPECT_THAT(job().tables, ElementsAre(TableId{1}));
  EXPECT_THAT(Suspend(1, true), Fails(Code::kFailedPrecondition, "sequential"));
  EXPECT_THAT(Join(3, "job", 2), Fails(Code::kFailedPrecondition, "sequential"));
  ASSERT_EQ(Join(3, "other", 1), Ok());
  EXPECT_THAT(Use(3, 1), Fails(Code::kFailedPrecondition, "group 'job'"));

  Kill(clients[1]);
  Kill(clients[2]);
  EXPECT_THAT(Use(3, 1), Fails(Code::kUnavailable, "disconnected"));
  EXPECT_THAT(Join(4, "job", 5), Fails(Code::kUnavailable, "disconnected"));
  Run(2200ms);
  EXPECT_EQ(Use(3, 1), Ok());
  EXPECT_EQ(Join(4, "job", 5), Ok());
}

TEST_F(Clients, ARestartedWorkerWaitsForItsOldRank) {
  StartJob(2);
  Kill(clients[1]);
  EXPECT_THAT(Join(3, "job", 2), Fails(Code::kUnavailable, "rank 0 (host:1)"));
  EXPECT_THAT(Join(3, "job", 2, 0), Fails(Code::kUnavailable, "rank 0 (host:1)"));
  Run(2200ms);
  ASSERT_EQ(Join(3, "job", 2), Ok());
  EXPECT_EQ(worker(3).rank, 0);
}

TEST_F(Clients, ABarrierNamesWhomItWaitsForAndRemembersWhoWaits) {
  StartJob(3);
  EXPECT_THAT(Do(1, Barrier(1, 1)), Fails(Code::kUnavailable, "ranks 1 (host:2), 2 (host:3)"));
  const std::uint64_t held = Ask(clients[2], Barrier(2, 1));
  EXPECT_EQ(job().barriers_passed, 0);
  EXPECT_EQ(Do(3, Barrier(3, 1)), Ok());
  EXPECT_EQ(StatusOf(clients[2].responses.at(held)), Ok());
  EXPECT_EQ(job().barriers_passed, 1);
  Start();
  EXPECT_EQ(Do(1, Barrier(1, 1)), Ok());
  EXPECT_THAT(Do(1, Barrier(1, 2)), Fails(Code::kUnavailable, "barrier 2"));
}

TEST_F(Clients, ABarrierPassesOnceTheMissingAreSuspendedClosedOrDead) {
  StartJob(4);
  Ask(clients[1], Barrier(1, 1));
  ASSERT_EQ(Suspend(2, true), Ok());
  ASSERT_EQ(End(3), Ok());
  EXPECT_EQ(job().barriers_passed, 0);
  Kill(clients[4]);
  Run(2200ms);
  EXPECT_EQ(job().barriers_passed, 1);

  ASSERT_EQ(Suspend(2, false), Ok());
  const std::uint64_t held = Ask(clients[1], Barrier(1, 2));
  ASSERT_EQ(End(1), Ok());
  EXPECT_THAT(StatusOf(clients[1].responses.at(held)), Fails(Code::kAborted, "has ended"));
  EXPECT_EQ(job().barriers_passed, 1);
}

TEST_F(Clients, ThoseThatAreSilentOrDoNotReadAreDropped) {
  backlogs[clients[1].connection] = 1024 * kMiB;
  clients[2].silent = true;
  Run(31s);
  clients[2].silent = false;
  Settle();
  EXPECT_EQ(clients[0].goodbye, Ok());
  EXPECT_THAT(clients[1].goodbye, Fails(Code::kUnavailable, "read"));
  EXPECT_THAT(clients[2].goodbye, Fails(Code::kUnavailable, "silent"));
}

TEST_F(Clients, OneFromAnotherClusterOrTheFutureIsTurnedAway) {
  ClusterMap future = map();
  future.version = Next(future.version);
  ASSERT_EQ(clients.emplace_back().cache.Apply(EncodeUpdate({}, future)).status(), Ok());
  Settle();
  EXPECT_THAT(clients.back().goodbye, Fails(Code::kUnavailable, "--recover"));
  future.cluster = Next(future.cluster);
  ASSERT_EQ(clients.emplace_back().cache.Apply(EncodeUpdate({}, future)).status(), Ok());
  Settle();
  EXPECT_THAT(clients.back().goodbye, Fails(Code::kFailedPrecondition, "cluster"));
  EXPECT_EQ(manager->halted(), Ok());
}

TEST_F(Clients, MalformedFramesHarmNobodyElse) {
  StartJob(2);
  std::mt19937 random(1);
  const std::vector<pb::Request> samples{CreateTable("w"), Barrier(1, 1)};
  for (int i = 0; i < 2000; ++i) {
    const ConnectionId connection = Accept();
    if (i % 4 != 0) Deliver(connection, {FrameType::kHello});
    std::string header = samples[random() % samples.size()].SerializeAsString();
    // The first byte chooses the kind of request.
    header[0] = static_cast<char>((random() % 14) << 3 | 2);
    header[random() % header.size()] = static_cast<char>(random());
    Deliver(connection, {i % 2 == 0 ? static_cast<FrameType>(random() % 54) : FrameType::kRequest,
                         MapVersion{}, header});
    manager->OnClosed(connection, Fail(Code::kUnavailable, "reset"));
    Settle();
  }
  EXPECT_EQ(manager->halted(), Ok());
  EXPECT_TRUE(Report().healthy());
}

}  // namespace
}  // namespace cr::membership
