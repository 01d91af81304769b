// Scenarios about the manager, worker groups and flow control.

#include <numeric>

#include "tests/sim/scenario.h"

namespace cr::sim {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

using ManagerFault = Scenario;
using Group = Scenario;
using Sequential = Scenario;
using Flow = Scenario;

TEST(Forming, WaitsForTheInitialServers) {
  World world(1, {});
  Manager manager(world, {.settings = {.arcs = 4, .replicas = 2}, .initial_servers = 4});
  manager.Start();
  std::deque<Server> servers;
  for (int i = 0; i < 4; ++i) {
    world.RunFor(1s);
    EXPECT_TRUE(manager.map().chain({}).members.empty());
    servers.emplace_back(world, server::Tuning{}).Start();
  }
  world.RunFor(1s);
  for (const Chain& chain : manager.map().chains) {
    EXPECT_TRUE(manager.map().Healthy(chain));
    EXPECT_EQ(chain.epoch, Epoch{1});
  }
}

TEST_F(ManagerFault, MapGivenToOneWorkerReachesTheServersThroughIt) {
  Begin();
  for (const Server& server : cluster().servers)
    world().Block(cluster().manager.machine, server.machine);
  const auto from_peer = Watch(Probe::kMapFromPeer);
  const worker::ManagerPtr created = client().node().manager().CreateTable({.name = "new"});
  AwaitOk(created);
  cluster().manager.Crash();

  AwaitOk(client().Write(created->table, {kKey}, {2}));
  const worker::ReadPtr pull = client().Pull(created->table, {kKey});
  AwaitOk(pull);
  EXPECT_THAT(pull->rows, ElementsAre(2));
  EXPECT_GE(from_peer(), 3);
}

TEST_F(ManagerFault, PushesGoOnWhileItIsDownAndFailoverWaitsForIt) {
  Begin();
  cluster().manager.Crash();
  world().RunFor(20s);
  AwaitOk(Push(1));
  a().Crash();
  const worker::OpPtr push = Push(2);
  world().RunFor(5s);
  EXPECT_FALSE(push->done);

  cluster().manager.Start();
  AwaitOk(push);
  EXPECT_EQ(Value(), 3);
}

TEST_F(ManagerFault, AfterItsRestartAClientGreetsItsServersAgain) {
  Begin();
  int hellos = 0;
  world().tap = [&](Machine from, Machine to, const Frame& frame) {
    if (from == client().machine && to == a().machine && frame.type == FrameType::kHello) ++hellos;
  };
  const std::uint64_t run = client().map().run();
  cluster().manager.Crash();
  cluster().manager.Start();
  cluster().Await([&] { return client().map().run() != run; }, "the new run");
  AwaitOk(Push(1));
  world().tap = nullptr;
  EXPECT_EQ(hellos, 1);
}

TEST_F(ManagerFault, RestartRemovesNobodyWhoIsMerelySlowToReturn) {
  Begin();
  const Chain before = chain();
  cluster().manager.Crash();
  cluster().Partition(a().machine, cluster().manager.machine);
  cluster().manager.Start();
  world().RunFor(2s);
  world().UnblockAll();
  world().RunFor(5s);
  EXPECT_EQ(chain(), before);
}

TEST_F(ManagerFault, OldBackupHaltsAndRecoveryMendsIt) {
  Begin();
  SimDisk backup(world());
  backup.CopyFrom(cluster().manager.disk);
  Remove(a());
  AwaitOk(Push(2));
  cluster().manager.Crash();
  cluster().manager.disk.CopyFrom(backup);
  a().Start();
  cluster().manager.Start();
  cluster().Await([&] { return !cluster().manager.halted().ok(); }, "the manager to halt");
  EXPECT_THAT(MessageOf(cluster().manager.halted()), HasSubstr("--recover"));
  AwaitOk(Push(4));

  cluster().manager.Crash();
  cluster().manager.config.recover = true;
  cluster().manager.Start();
  Settle();
  cluster().AwaitHealthy();
  AwaitOk(Push(8));
  EXPECT_EQ(Value(), 14);
  cluster().RequireEqualReplicas();
}

TEST_F(ManagerFault, SecondRecoveryOutranksOneThatOnlyClientsRemember) {
  Begin({.servers = 1, .settings = {.replicas = 1, .durability = Durability::kFsync}});
  const auto recover = [&] {
    cluster().manager.Crash();
    cluster().manager.disk.CopyFrom(SimDisk(world()));
    cluster().manager.config.recover = true;
    cluster().manager.Start();
  };
  a().disk.Stall(true);
  recover();
  for (const char* name : {"one", "two", "three"})
    AwaitOk(client().node().manager().CreateTable({.name = name}));
  const MapVersion forgotten = client().map().version;
  recover();
  a().Crash();
  a().Start();
  AwaitOk(Push(2));
  EXPECT_GT(client().map().version, forgotten);
  EXPECT_EQ(Value(), 2);
}

TEST_F(ManagerFault, RecoveryLosesJustTheTableThatNoServerHadStored) {
  Begin({.servers = 1, .settings = {.replicas = 1, .durability = Durability::kFsync}});
  const TableId stored = cluster().CreateTable({.name = "stored"});
  Settle();
  AwaitOk(Push(2));
  a().disk.Stall(true);
  const TableId unstored = cluster().CreateTable({.name = "unstored"});
  cluster().manager.Crash();
  cluster().manager.disk.CopyFrom(SimDisk(world()));
  cluster().manager.config.recover = true;
  a().Crash();
  cluster().manager.Start();
  a().Start();
  AwaitOk(Push(3));
  EXPECT_EQ(Value(), 5);
  EXPECT_NE(cluster().map().Find(stored), nullptr);
  EXPECT_EQ(cluster().map().Find(unstored), nullptr);
}

TEST_F(ManagerFault, OldBackupHaltsEvenIfItHasCountedPastTheServers) {
  Begin();
  SimDisk backup(world());
  backup.CopyFrom(cluster().manager.disk);
  cluster().CreateTable({.name = "after the backup"});
  Settle();
  cluster().manager.Crash();
  cluster().manager.disk.CopyFrom(backup);
  for (Client& each : cluster().clients) each.Kill();
  for (const Server& server : cluster().servers)
    cluster().Partition(server.machine, cluster().manager.machine);
  cluster().manager.Start();
  Client& fresh = Connect();
  for (const char* name : {"one", "two", "three"}) {
    cluster().AwaitOk(fresh, fresh.node().manager().CreateTable({.name = name}));
  }
  world().UnblockAll();
  cluster().Await([&] { return !cluster().manager.halted().ok(); }, "the manager to halt");
}

TEST_F(ManagerFault, CutOffFromEveryWorkerItRemovesNone) {
  Begin({}, {.mode = Mode::kBounded});
  const std::vector<Worker> group = JoinGroup(2);
  const auto iterate = [&] {
    for (const Worker& member : group) {
      member.client->Write(table(), {kKey}, {1}, member.worker.get());
      EndIteration(member);
    }
    const worker::ReadPtr pull = group[0].client->Pull(table(), {kKey}, group[0].worker.get());
    cluster().AwaitOk(*group[0].client, pull);
    return pull->rows[0];
  };
  EXPECT_EQ(iterate(), 2);
  for (const Worker& member : group)
    cluster().Partition(member.client->machine, cluster().manager.machine);
  world().RunFor(30s);
  EXPECT_EQ(iterate(), 4);
  world().UnblockAll();
  world().RunFor(1s);
  EXPECT_EQ(iterate(), 6);
}

TEST_F(ManagerFault, CutOffFromEveryServerItRemovesNone) {
  Begin();
  const Chain before = chain();
  cluster().Isolate(cluster().manager.machine);
  world().RunFor(10s);
  AwaitOk(Push(2));
  EXPECT_EQ(chain().members, before.members);
  world().UnblockAll();
  cluster().AwaitHealthy();
  EXPECT_EQ(Value(), 2);
}

TEST_F(Group, WorkerWithNoInputForAnHourHoldsNobodyUp) {
  Begin({.world = {.tick = 100ms}}, {.mode = Mode::kBounded, .delay = 1});
  const std::vector<Worker> group = JoinGroup(2);
  const Worker& busy = group[0];
  const Worker& idle = group[1];
  cluster().AwaitOk(*idle.client, idle.worker->Suspend());
  for (int minute = 0; minute < 60; ++minute) {
    cluster().AwaitOk(*busy.client, busy.client->Pull(table(), {kKey}, busy.worker.get()));
    EndIteration(busy);
    world().RunFor(60s);
  }
  cluster().AwaitOk(*idle.client, idle.worker->Resume());
  EXPECT_EQ(idle.worker->iteration(), 60);

  // From here on it is waited for again.
  Settle();
  EndIteration(busy);
  EndIteration(busy);
  const worker::ReadPtr pull = busy.client->Pull(table(), {kKey}, busy.worker.get());
  Settle();
  EXPECT_FALSE(pull->done);
  EndIteration(idle);
  cluster().AwaitOk(*busy.client, pull);
}

TEST_F(Group, LateJoinerStartsAtTheSlowestRangeWhereOnlyRangesAreEnded) {
  Begin({}, {.mode = Mode::kBounded});
  const Worker first = JoinGroup(1)[0];
  first.client->node();
  for (int i = 0; i < 101; ++i)
    ASSERT_TRUE(
        first.worker->NextIteration(table(), i % 2 == 0 ? KeyRange{0, 9} : KeyRange{10, 19}).ok());
  Settle();
  const std::shared_ptr<worker::GroupWorker> late = client().node().Join({"group", 1});
  AwaitOk(late->joined());
  EXPECT_EQ(late->iteration(), 50);
  cluster().AwaitOk(*first.client, first.client->Pull(table(), {15}, first.worker.get()));
}

TEST_F(Group, FrozenWorkerIsNamedThenRemovedThenFenced) {
  Begin({.client = {.session_timeout = 2s}}, {.mode = Mode::kBounded});
  const std::vector<Worker> group = JoinGroup(2);
  const Worker& frozen = group[1];
  cluster().AwaitOk(*frozen.client,
                    frozen.client->Write(table(), {kKey}, {1}, frozen.worker.get()));
  cluster().Isolate(frozen.client->machine);
  const worker::OpPtr late = frozen.client->Write(table(), {kKey}, {2}, frozen.worker.get());
  const Duration since = world().now();
  EndIteration(group[0]);
  const worker::ReadPtr pull = group[0].client->Pull(table(), {kKey}, group[0].worker.get());
  const worker::OpPtr barrier = group[0].worker->Barrier();
  Settle();
  frozen.client->Freeze(true);
  EXPECT_THAT(group[0].client->node().Explain(*pull), HasSubstr("worker 1 (client3)"));

  cluster().AwaitOk(*group[0].client, pull);
  cluster().AwaitOk(*group[0].client, barrier);
  EXPECT_LT(world().now() - since, 2200ms);
  const auto fenced = Watch(Probe::kPushOfEndedSession);
  world().UnblockAll();
  Settle();
  EXPECT_EQ(fenced(), 1);
  frozen.client->Freeze(false);
  EXPECT_EQ(cluster().Await(*frozen.client, late).code(), Code::kAborted);
  EXPECT_EQ(Value(), 1);
}

TEST_F(Sequential, HeadDiesHoldingSomeRanksPushes) {
  Begin({}, {.mode = Mode::kSequential});
  const std::vector<Worker> group = JoinGroup(3);
  // Only in rank order do these sum to 0.
  const std::vector<float> values{1e8F, 0.5F, -1e8F};
  std::vector<worker::OpPtr> pushes(3);
  const auto push = [&](std::size_t rank) {
    pushes[rank] =
        group[rank].client->Write(table(), {kKey}, {values[rank]}, group[rank].worker.get());
    EndIteration(group[rank]);
    Settle();
  };
  push(2);
  push(0);
  EXPECT_FALSE(pushes[0]->done);
  Remove(a());
  Settle();
  push(1);
  for (std::size_t rank = 0; rank < 3; ++rank) cluster().AwaitOk(*group[rank].client, pushes[rank]);
  EXPECT_EQ(Value(), 0);
}

TEST_F(Sequential, FastRankRunsAheadOfAStragglerAndStillSeesEachIteration) {
  Begin({}, {.mode = Mode::kSequential});
  const std::vector<Worker> group = JoinGroup(2);
  const auto run = [&](const Worker& member, float value) {
    std::vector<worker::ReadPtr> pulls;
    for (int iteration = 0; iteration < 5; ++iteration) {
      pulls.push_back(member.client->Pull(table(), {kKey}, member.worker.get()));
      member.client->Write(table(), {kKey}, {value}, member.worker.get());
      EndIteration(member);
    }
    return pulls;
  };
  const std::vector<worker::ReadPtr> fast = run(group[0], 1);
  Settle();
  EXPECT_FALSE(fast[1]->done);
  const std::vector<worker::ReadPtr> slow = run(group[1], 10);
  for (std::size_t iteration = 0; iteration < 5; ++iteration) {
    cluster().AwaitOk(*group[0].client, fast[iteration]);
    cluster().AwaitOk(*group[1].client, slow[iteration]);
    EXPECT_THAT(fast[iteration]->rows, ElementsAre(11 * iteration));
    EXPECT_THAT(slow[iteration]->rows, ElementsAre(11 * iteration));
  }
}

// Three ranks. The first two have pushed and ended an iteration, and wait for the third.
class LosingARank : public Scenario {
 protected:
  void SetUp() override {
    Begin({.client = {.session_timeout = 2s}}, {.mode = Mode::kSequential});
    group_ = JoinGroup(3);
  }

  void Wait() {
    for (const Worker& member : {group_[0], group_[1]}) {
      waits_.push_back(member.client->Write(table(), {kKey}, {1}, member.worker.get()));
      EndIteration(member);
      waits_.push_back(member.client->Pull(table(), {kKey}, member.worker.get()));
      waits_.push_back(member.worker->Barrier());
    }
    Settle();
  }

  void ExpectFailure() {
    for (const worker::OpPtr& op : waits_) {
      const Status& status = cluster().Await(*group_[0].client, op);
      EXPECT_EQ(status.code(), Code::kAborted);
      EXPECT_THAT(MessageOf(status), HasSubstr("rank 2 (client4)"));
    }
    EXPECT_EQ(group_[0].worker->NextIteration(), waits_[0]->status);
    EXPECT_EQ(group_[0].client->node().GroupFailure(), waits_[0]->status);
    EXPECT_EQ(group_[0].worker->Finish()->status, waits_[0]->status);
    EXPECT_EQ(Value(), 0);
  }

  std::vector<Worker> group_;
  std::vector<worker::OpPtr> waits_;
};

TEST_F(LosingARank, ThatDiesFailsTheOthersAndTheGroupCanStartAgain) {
  Wait();
  group_[2].client->Kill();
  ExpectFailure();
  const Worker again = JoinGroup(1)[0];
  const worker::OpPtr push = again.client->Write(table(), {kKey}, {5}, again.worker.get());
  EndIteration(again);
  cluster().AwaitOk(*again.client, push);
  EXPECT_EQ(Value(), 5);
}

TEST_F(LosingARank, RunsNoRoundWhileTheOthersHaveYetToHear) {
  Wait();
  for (const Worker& member : {group_[0], group_[1]}) member.client->Freeze(true);
  cluster().AwaitOk(*group_[2].client, group_[2].worker->Abandon());
  Settle();
  EXPECT_EQ(Value(), 0);
  for (const Worker& member : {group_[0], group_[1]}) member.client->Freeze(false);
  ExpectFailure();
}

TEST_F(LosingARank, ThatAbandonsSendsNothingOfItsIteration) {
  Wait();
  group_[2].client->Write(table(), {kKey}, {1}, group_[2].worker.get());
  cluster().AwaitOk(*group_[2].client, group_[2].worker->Abandon());
  ExpectFailure();
}

TEST_F(LosingARank, CountsEvenBeforeTheGroupUsesTheTable) {
  group_[2].client->Kill();
  cluster().Await([&] { return cluster().map().groups.begin()->second.workers.size() == 2; },
                  "a removal");
  const worker::OpPtr push = group_[0].client->Write(table(), {kKey}, {1}, group_[0].worker.get());
  for (const Worker& member : {group_[0], group_[1]}) EndIteration(member);
  waits_ = {push};
  ExpectFailure();
}

TEST_F(LosingARank, IsNotOneThatFinishedWhileTheManagerRestarted) {
  Wait();
  cluster().manager.Crash();
  Settle();
  world().After(3s, [&] { cluster().manager.Start(); });
  group_[2].client->node();
  cluster().AwaitOk(*group_[2].client, group_[2].worker->Finish());
  group_[2].client->Kill();
  for (const worker::OpPtr& op : waits_) cluster().AwaitOk(*group_[0].client, op);
  EXPECT_EQ(Value(), 2);
}

using RollingBack = Scenario;

TEST_F(RollingBack, FailsEveryReadOfAClientWithNoSession) {
  Begin({.servers = 1,
         .settings = {.replicas = 1, .durability = Durability::kAsync, .flush_interval = 3600s}});
  AwaitOk(client().node().manager().BeginExport(table(), 1));
  AwaitOk(Push(20));
  Client& reader = Connect();
  const auto read = [&] {
    return std::vector{reader.Pull(table(), {kKey}),
                       reader.node().ScanPage(table(), {}, kAllKeys, 8),
                       reader.node().ScanPage(table(), {}, kAllKeys, 8, 1),
                       reader.node().CapturePage({}, reader.node().NewCaptureId(), 0)};
  };
  for (const worker::ReadPtr& op : read()) cluster().AwaitOk(reader, op);

  a().Crash();
  const std::vector<worker::ReadPtr> in_flight = read();
  a().Start();
  const Status& told = cluster().Await(reader, in_flight[0]);
  EXPECT_EQ(told.code(), Code::kDataLoss);
  Settle();
  EXPECT_EQ(told, client().node().plain().ended());
  for (const worker::ReadPtr& op : in_flight) EXPECT_EQ(op->status, told);
  for (const worker::ReadPtr& op : read()) EXPECT_EQ(op->status, told);
  EXPECT_EQ(reader.Write(table(), {kKey}, {1})->status, told);
  EXPECT_EQ(reader.node().Join({"late", 1})->joined()->status, told);
  // It has lost nothing of its own, and one that connects now reads what is left.
  EXPECT_EQ(reader.node().plain().Flush()->status, Ok());
  EXPECT_EQ(Value(), 0);
}

TEST_F(Flow, ParkedPullsDoNotBlockThePushThatTheyWaitFor) {
  // They use up the client's credit, and also all that the server will park.
  Begin({.tuning = {.held_bytes_max = 700}, .client = {.credit_slices = 4}},
        {.mode = Mode::kBounded});
  // Two workers of one client, and so on one connection.
  const Worker ahead{&client(), client().node().Join({"group", 2})};
  const Worker behind{&client(), client().node().Join({"group", 2})};
  AwaitOk(ahead.worker->joined());
  AwaitOk(behind.worker->joined());
  EndIteration(ahead);
  std::vector<worker::ReadPtr> pulls(100);
  for (worker::ReadPtr& pull : pulls) pull = client().Pull(table(), {kKey}, ahead.worker.get());
  Settle();
  EXPECT_FALSE(pulls[0]->done);

  AwaitOk(client().Pull(table(), {kKey}, behind.worker.get()));
  client().Write(table(), {kKey}, {2}, behind.worker.get());
  EndIteration(behind);
  for (const worker::ReadPtr& pull : pulls) {
    AwaitOk(pull);
    EXPECT_THAT(pull->rows, ElementsAre(2));
  }
}

TEST_F(Flow, ServersThatFollowEachOtherBothSaturatedKeepGoing) {
  Begin({.servers = 2,
         .settings = {.arcs = 2, .replicas = 2},
         .tuning = {.fragment_bytes = 64, .held_bytes_max = 4096},
         .client = {.slice_bytes_max = 128}});
  ASSERT_NE(cluster().ChainOf(ArcId{0})[0], cluster().ChainOf(ArcId{1})[0]);
  const auto saturated = Watch(Probe::kClientOverItsLimit);
  std::vector<Key> keys(100);
  std::iota(keys.begin(), keys.end(), 0);
  for (int push = 0; push < 20; ++push)
    client().Write(table(), keys, std::vector<float>(keys.size(), 1));
  AwaitOk(client().node().plain().Flush());
  EXPECT_GT(saturated(), 0);
  EXPECT_THAT(cluster().Pull(table(), keys), Each(20));
}

TEST_F(Flow, PushToADroppedTableCostsItsNeighboursNothing) {
  Begin();
  const TableId doomed = cluster().CreateTable({.dim = 5});
  Settle();
  world().Block(cluster().manager.machine, client().machine);
  world().Block(a().machine, client().machine);
  cluster().AwaitOk(cluster().admin(), cluster().admin().node().manager().DropTable(doomed));
  Settle();
  const worker::OpPtr lost = client().Write(doomed, {kKey}, std::vector<float>(5));
  const worker::OpPtr kept = Push(2);
  Settle();
  world().UnblockAll();
  EXPECT_EQ(cluster().Await(client(), lost).code(), Code::kNotFound);
  AwaitOk(kept);
  EXPECT_EQ(Value(), 2);
}

TEST_F(Flow, TransfersThatOutlastTheFailureTimeoutArrive) {
  // The round, and then its delta, each take about five seconds to cross a link, in many frames.
  Begin({.settings = {.failure_timeout = 2s},
         .world = {.per_byte = 1us},
         .tuning = {.fragment_bytes = 65536}},
        {.dim = 300, .mode = Mode::kSequential});
  const Chain before = chain();
  const Worker only = JoinGroup(1)[0];
  std::vector<Key> keys(4000);
  std::iota(keys.begin(), keys.end(), 0);
  const worker::OpPtr push = only.client->Write(
      table(), keys, std::vector<float>(keys.size() * 300, 1), only.worker.get());
  EndIteration(only);
  cluster().AwaitOk(*only.client, push);
  EXPECT_EQ(chain(), before);
}

TEST_F(Flow, SequentialTrafficDownTheChainDoesNotGrowWithTheWorkers) {
  const auto chain_bytes = [&](std::uint32_t workers) {
    Begin({}, {.dim = 16, .mode = Mode::kSequential});
    const std::vector<Worker> group = JoinGroup(workers);
    std::vector<Key> keys(1000);
    std::iota(keys.begin(), keys.end(), 0);
    std::size_t bytes = 0;
    world().tap = [&](Machine, Machine, const Frame& frame) {
      if (frame.type == FrameType::kChain) bytes += frame.payload.size();
    };
    for (const Worker& member : group) {
      member.client->Write(table(), keys, std::vector<float>(keys.size() * 16, 1),
                           member.worker.get());
      EndIteration(member);
    }
    for (const Worker& member : group) cluster().AwaitOk(*member.client, member.worker->Flush());
    world().tap = nullptr;
    return static_cast<double>(bytes);
  };
  const double one = chain_bytes(1);
  EXPECT_LT(chain_bytes(8), 1.05 * one);
}

}  // namespace
}  // namespace cr::sim
