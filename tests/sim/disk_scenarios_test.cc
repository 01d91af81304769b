// Scenarios about what disks hold: revival of a chain that is down, and checkpoints.

#include "tests/sim/scenario.h"

namespace cr::sim {
namespace {

using ::testing::Each;
using ::testing::HasSubstr;

using Revival = Scenario;

class Checkpoint : public Scenario {
 protected:
  void BeginAlone(Durability durability, int seed) {
    Begin({.seed = static_cast<std::uint64_t>(seed),
           .servers = 1,
           .settings = {.replicas = 1, .durability = durability, .flush_interval = 10ms},
           .tuning = {.page_bytes = 24, .log_bytes_min = 256}});
  }

  void CrashAfter(int writes) {
    writes_left_ = writes;
    a().disk.on_written = [this](const storage::WriteBatch&) {
      if (--writes_left_ != 0) return;
      world().After({}, [this] {
        a().disk.Stall(true);
        a().Crash();
        a().Start();
      });
    };
  }
  bool crashed() const { return writes_left_ < 0; }

 private:
  int writes_left_ = 0;
};

TEST_F(Revival, HeadReturnsAloneWithoutTheDeltaThatTheTailHolds) {
  Begin({.settings = {.min_copies = 1}});
  AwaitOk(Push(1));
  a().disk.Stall(true);
  const worker::OpPtr push = Push(2);
  Settle();
  EXPECT_FALSE(push->done);
  for (Server& server : cluster().servers) server.Crash();

  a().Start();
  AwaitOk(push);
  EXPECT_EQ(Value(), 3);
  b().Start();
  c().Start();
  cluster().AwaitHealthy();
  cluster().RequireEqualReplicas();
  EXPECT_FALSE(RolledBack());
}

TEST_F(Revival, RemovedMemberCannotReviveTheChainUnlessAnOperatorSaysSo) {
  Begin({.settings = {.min_copies = 1}});
  AwaitOk(Push(1));
  Remove(a());
  AwaitOk(Push(2));
  b().Crash();
  c().Crash();
  a().Start();
  world().RunFor(10s);
  EXPECT_FALSE(InChain(a()));

  cluster().AwaitOk(cluster().admin(), cluster().admin().node().manager().Revive({}));
  EXPECT_EQ(Value(), 1);
  EXPECT_TRUE(RolledBack());
}

TEST_F(Revival, WholenessLostInARebootStaysLostOverARestart) {
  Begin({.settings = {.min_copies = 1, .durability = Durability::kLog}});
  AwaitOk(Push(2));
  b().Crash();
  c().Crash();
  a().LosePower(false);
  world().Block(a().machine, cluster().manager.machine);
  a().Start();
  Settle();
  a().Crash();
  a().Start();
  world().UnblockAll();
  world().RunFor(10s);
  EXPECT_FALSE(cluster().map().Alive(chain().members[0]));

  b().Start();
  EXPECT_EQ(Value(), 2);
  EXPECT_FALSE(RolledBack());
}

TEST_F(Revival, WithNoWholeMemberTheMostAdvancedWinsAndSessionsEnd) {
  Begin({.settings = {.durability = Durability::kLog}});
  AwaitOk(Push(1));
  c().disk.OfLane(0).Sync();
  AwaitOk(Push(2));
  for (Server& server : cluster().servers) server.LosePower(false);
  a().Start();
  b().Start();
  world().RunFor(10s);
  EXPECT_FALSE(RolledBack());

  c().Start();
  cluster().AwaitHealthy();
  EXPECT_EQ(Value(), 1);
  EXPECT_THAT(MessageOf(cluster().Await(client(), Push(4))), HasSubstr("roll"));
}

TEST_F(Revival, TheDefaultSurvivesALossOfPowerEverywhere) {
  Begin();
  AwaitOk(Push(2));
  for (Server& server : cluster().servers) server.LosePower(false);
  for (Server& server : cluster().servers) server.Start();
  EXPECT_EQ(Value(), 2);
  EXPECT_FALSE(RolledBack());
}

TEST_F(Revival, AsyncLosesOneIntervalAndACleanStopLosesNothing) {
  Begin({.servers = 1,
         .settings = {.replicas = 1, .durability = Durability::kAsync, .flush_interval = 10s}});
  AwaitOk(Push(1));
  a().Stop();
  cluster().Await([&] { return !a().running(); }, "a clean stop");
  a().Start();
  AwaitOk(Push(2));
  EXPECT_FALSE(RolledBack());

  world().RunFor(11s);
  AwaitOk(Push(4));
  a().Crash();
  a().Start();
  cluster().AwaitHealthy();
  EXPECT_EQ(Value(), 3);
  EXPECT_TRUE(RolledBack());
}

// These crash the one server after each of its writes in turn, while checkpoints run.
TEST_F(Checkpoint, CrashAtAnyWriteLosesAndDoublesNothing) {
  const auto dropped = Watch(Probe::kLogDropped);
  for (int write = 1; write <= 60; ++write) {
    SCOPED_TRACE(write);
    BeginAlone(Durability::kLog, write);
    // These rows are in pages alone, behind those of a table that grows.
    const std::vector<Key> cold = Fill(20, 1);
    const TableId hot = cluster().CreateTable({});
    AwaitOk(client().node().manager().Sync());
    CrashAfter(write);

    // The window is full, and keys are erased and pushed again, so that they change slots.
    std::vector<Key> keys;
    std::vector<float> expected;
    for (std::size_t step = 0; step < 80; ++step) {
      keys.push_back(step);
      expected.push_back(0);
      const std::size_t moved = step * 7 % keys.size();
      client().Write(hot, {moved, moved / 2}, {}, nullptr, WriteKind::kErase);
      expected[moved] = expected[moved / 2] = 0;
      world().RunFor(100us);
      client().Write(hot, keys, std::vector<float>(keys.size(), 1));
      for (float& value : expected) ++value;
      world().RunFor(400us);
    }
    AwaitOk(client().node().plain().Flush());
    ASSERT_TRUE(crashed());
    ASSERT_EQ(cluster().Pull(hot, keys), expected);
    ASSERT_THAT(cluster().Pull(table(), cold), Each(1));
    ASSERT_FALSE(RolledBack());
  }
  EXPECT_GT(dropped(), 60);
}

TEST_F(Checkpoint, CrashUnderAsyncLeavesAStateThatOnceWas) {
  for (int write = 1; write <= 40; ++write) {
    SCOPED_TRACE(write);
    BeginAlone(Durability::kAsync, write);
    const std::vector<Key> keys = Fill(40, 1);
    CrashAfter(write);
    // Each push is one slice, so the keys are equal in every state that the arc goes through.
    while (!crashed()) {
      client().Write(table(), keys, std::vector<float>(keys.size(), 1));
      world().RunFor(300us);
    }
    cluster().AwaitHealthy();
    const std::vector<float> rows = cluster().Pull(table(), keys);
    ASSERT_THAT(rows, Each(rows[0]));
  }
}

TEST_F(Checkpoint, UncutChangesAreCutBeforeTheyAreWrittenBehind) {
  Begin({.settings = {.durability = Durability::kAsync, .flush_interval = 50ms}});
  // A's window is full, so the third push is uncut when it goes to A's disk. Were it stored under
  // the second delta's position, A would come back looking equal to the others.
  world().Block(b().machine, a().machine);
  for (const float value : {1.0F, 2.0F, 4.0F}) {
    Push(value);
    world().RunFor(1ms);
  }
  Settle();
  client().Freeze(true);
  Remove(a());
  world().UnblockAll();
  a().Start();
  cluster().AwaitHealthy();
  cluster().RequireEqualReplicas();
}

TEST_F(Checkpoint, DiskStaysBoundedUnderEndlessPushes) {
  for (const Durability durability : {Durability::kAsync, Durability::kLog, Durability::kFsync}) {
    Begin({.settings = {.durability = durability, .flush_interval = 10ms},
           .tuning = {.page_bytes = 64, .log_bytes_min = 2048}});
    std::size_t most = 0;
    for (int push = 0; push < 1000; ++push) {
      Fill(10, 1);
      most = std::max(
          most, c().disk.Count(storage::Space::kLog) + c().disk.Count(storage::Space::kPages));
    }
    EXPECT_LT(most, 30);
  }
}

TEST_F(Checkpoint, DamagedArcIsCopiedAgain) {
  Begin({.tuning = {.page_bytes = 64, .log_bytes_min = 256}});
  std::vector<Key> keys;
  for (int push = 0; push < 10; ++push) keys = Fill(40, 1);
  Settle();
  const auto damaged = Watch(Probe::kArcDamaged);
  Remove(a());
  a().disk.Corrupt(storage::Space::kPages);
  a().Start();
  EXPECT_EQ(damaged(), 1);
  cluster().AwaitHealthy();
  cluster().RequireEqualReplicas();
  EXPECT_THAT(cluster().Pull(table(), keys), Each(10));
}

}  // namespace
}  // namespace cr::sim
