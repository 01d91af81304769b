// Scenarios about copies of folders: backups, snapshots of disks, and clones.

#include "core/proto/manager.pb.h"
#include "tests/sim/operations/operator_scenario.h"

namespace cr::sim {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

class Copies : public OperatorScenario {
 protected:
  void BeginAlone() { Begin({.servers = 1, .settings = {.replicas = 1}}); }

  const SimDisk& CopyOf(const SimDisk& folder) {
    SimDisk& copy = copies_.emplace_back(world());
    copy.CopyFrom(folder);
    return copy;
  }
  static void StartOn(Server& server, const SimDisk& folder) {
    server.Crash();
    server.disk.CopyFrom(folder);
    server.Start();
  }
  bool Down() { return !cluster().map().Alive(chain().members[0]); }

  void HideCommitsFromTheManager() {
    world().tap = [](Machine, Machine, Frame& frame) {
      pb::Heartbeat heartbeat;
      pb::Register lane;
      if (frame.type == FrameType::kHeartbeat && ParseHeader(frame, heartbeat)) {
        heartbeat.clear_commits();
        frame.header = Bytes::Copy(heartbeat.SerializeAsString());
      } else if (frame.type == FrameType::kRegister && ParseHeader(frame, lane)) {
        lane.clear_holdings();
        frame.header = Bytes::Copy(lane.SerializeAsString());
      }
    };
  }

  // The key is 3 on B and C, and the chain goes on from a copy of A in which it is 1. The manager
  // cannot know, since it has heard nothing of the second push.
  void ReviveFromACopyThatNobodyPresentCanFault(std::uint32_t servers) {
    Begin({.servers = servers, .settings = {.min_copies = 1}, .rebuild_after = 10ms});
    AwaitOk(Push(1));
    const SimDisk& copy = CopyOf(a().disk);
    HideCommitsFromTheManager();
    AwaitOk(Push(2));
    Settle();
    CrashAll();
    Settle();
    world().tap = nullptr;
    StartOn(a(), copy);
    cluster().Await([&] { return !Down(); }, "a revival");
    ASSERT_EQ(Value(), 1);
    ASSERT_FALSE(RolledBack());
  }

 private:
  std::deque<SimDisk> copies_;
};

TEST_F(Copies, ABackupIsRefusedHoweverOftenItIsStarted) {
  Begin();
  Remove(a());
  const SimDisk& backup = CopyOf(a().disk);
  a().Start();
  cluster().AwaitHealthy();
  const SimDisk& original = CopyOf(a().disk);
  StartOn(a(), backup);
  for (int attempt = 0; attempt < 100; ++attempt) {
    a().Start();
    AwaitRefusal(a(), "not the one that last started");
  }
  StartOn(a(), original);
  cluster().AwaitHealthy();
}

TEST_F(Copies, AFolderIsKnownAfterAnyNumberOfStartsThatNoManagerHeard) {
  Begin();
  cluster().manager.Crash();
  for (int attempt = 0; attempt < 100; ++attempt) {
    a().Crash();
    a().Start();
  }
  cluster().manager.Start();
  cluster().AwaitHealthy();
}

TEST_F(Copies, TheManagerKnowsASnapshotOfADiskEvenAfterItsOwnRestart) {
  BeginAlone();
  AwaitOk(Push(1));
  const SimDisk& snapshot = CopyOf(a().disk);
  AwaitOk(Push(9));
  world().RunFor(500ms);
  cluster().manager.Crash();
  a().Crash();
  const SimDisk& original = CopyOf(a().disk);
  cluster().manager.Start();
  StartOn(a(), snapshot);
  AwaitRefusal(a(), "lacks acknowledged updates of arc 0");

  StartOn(a(), original);
  EXPECT_EQ(Value(), 10);
  EXPECT_FALSE(RolledBack());
}

TEST_F(Copies, AnOperatorCanGoBackToABackupAndThatIsARollback) {
  BeginAlone();
  AwaitOk(Push(1));
  const SimDisk& backup = CopyOf(a().disk);
  a().Crash();
  a().Start();
  AwaitOk(Push(9));
  a().from_backup = true;
  StartOn(a(), backup);
  cluster().AwaitHealthy();
  EXPECT_EQ(Value(), 1);
  EXPECT_TRUE(RolledBack());
}

TEST_F(Copies, OneFolderRevivesNothingOnItsOwnWord) {
  Begin({.settings = {.min_copies = 1}});
  AwaitOk(Push(1));
  const SimDisk& snapshot = CopyOf(a().disk);
  cluster().manager.Crash();
  AwaitOk(Push(2));
  CrashAll();
  cluster().manager.Start();
  StartOn(a(), snapshot);
  world().RunFor(20s);
  EXPECT_TRUE(Down());

  b().Start();
  c().Start();
  cluster().AwaitHealthy();
  EXPECT_EQ(Value(), 3);
  EXPECT_FALSE(RolledBack());
}

TEST_F(Copies, OfSeveralTheMostAdvancedWinsThoughItComesAMomentLater) {
  Begin();
  AwaitOk(Push(1));
  const SimDisk& snapshot = CopyOf(a().disk);
  AwaitOk(Push(2));
  CrashAll();
  StartOn(a(), snapshot);
  Settle();
  b().Start();
  EXPECT_EQ(Value(), 3);
  EXPECT_FALSE(RolledBack());
}

TEST_F(Copies, CommittedUpdatesThatARevivalWentWithoutWaitForAnOperator) {
  ReviveFromACopyThatNobodyPresentCanFault(3);
  b().Start();
  c().Start();
  world().RunFor(20s);
  EXPECT_TRUE(RolledBack());
  EXPECT_THAT(Problems(), Contains(HasSubstr("revive --from")));
  EXPECT_FALSE(InChain(b()) || InChain(c()));

  b().Crash();
  b().Start();
  world().RunFor(1s);
  EXPECT_EQ(Revive({.from = cluster().IdOf(b())}), Ok());
  cluster().AwaitHealthy();
  EXPECT_EQ(Value(), 3);
  cluster().RequireEqualReplicas();
}

TEST_F(Copies, TheirHolderTakesNoCopyEvenIfTheManagerMakesItAJoiner) {
  ReviveFromACopyThatNobodyPresentCanFault(3);
  HideCommitsFromTheManager();
  b().Start();
  world().RunFor(2s);
  EXPECT_TRUE(Joining(b()));
  world().tap = nullptr;
  AwaitRemoval(b());
  EXPECT_EQ(Revive({.from = cluster().IdOf(b())}), Ok());
  EXPECT_EQ(Value(), 3);
}

TEST_F(Copies, AnOperatorCanGiveThoseUpdatesUp) {
  ReviveFromACopyThatNobodyPresentCanFault(3);
  b().Start();
  cluster().Await([&] { return RolledBack(); }, "a rollback");
  EXPECT_EQ(Revive({.discard = true}), Ok());
  c().Start();
  cluster().AwaitHealthy();
  EXPECT_EQ(Value(), 1);
  cluster().RequireEqualReplicas();
}

TEST_F(Copies, ThoseUpdatesAreKeptThoughTheChainIsFullWithoutThem) {
  ReviveFromACopyThatNobodyPresentCanFault(5);
  for (Server& server : cluster().servers) {
    if (&server != &b() && &server != &c()) server.Start();
  }
  cluster().AwaitHealthy();
  b().Start();
  world().RunFor(20s);
  EXPECT_EQ(Revive({.from = cluster().IdOf(b())}), Ok());
  EXPECT_EQ(Value(), 3);
}

TEST_F(Copies, ACloneDisplacesNeitherARunningServerNorLaterItsFolder) {
  Begin();
  Server& clone = cluster().AddClone(a().disk);
  const Chain before = chain();
  AwaitRefusal(clone, "which is running at " + a().address());
  EXPECT_EQ(chain(), before);

  Remove(a());
  world().RunFor(1s);
  clone.Start();
  AwaitRefusal(clone, "copy or an old backup");
  a().Start();
  cluster().AwaitHealthy();
}

TEST_F(Copies, ACloneOfABusyServerStaysRefusedOnceThatHasLeftItsChains) {
  Begin();
  const SimDisk& copy = CopyOf(a().disk);
  AwaitOk(Push(1));
  Settle();
  Server& clone = cluster().AddClone(copy);
  AwaitRefusal(clone, "lacks acknowledged updates");
  Remove(a());
  world().RunFor(1s);
  clone.Start();
  AwaitRefusal(clone, "copy or an old backup");
}

TEST_F(Copies, AnOriginalThatWentOnWhileCutOffShowsWhatItsCopyLacksAndStops) {
  BeginAlone();
  AwaitOk(Push(1));
  Settle();
  cluster().Partition(a().machine, cluster().manager.machine);
  cluster().Partition(client().machine, cluster().manager.machine);
  const SimDisk& copy = CopyOf(a().disk);
  AwaitOk(Push(2));
  client().Kill();
  world().RunFor(2s);
  cluster().AddClone(copy);
  world().RunFor(1s);
  ASSERT_FALSE(RolledBack());
  world().UnblockAll();
  AwaitRefusal(a(), "--from-backup");
  cluster().Await([&] { return RolledBack(); }, "a rollback");
}

TEST_F(Copies, WhatARefusedOriginalHasShownKeepsCopiesFromRevivingTheChain) {
  Begin();
  AwaitOk(Push(1));
  cluster().manager.Crash();
  const SimDisk& copy_of_a = CopyOf(a().disk);
  const SimDisk& copy_of_b = CopyOf(b().disk);
  AwaitOk(Push(2));
  Settle();
  CrashAll();
  cluster().manager.Start();
  cluster().AddClone(copy_of_a);
  world().RunFor(4s);
  a().Start();
  AwaitRefusal(a(), "not the one that last started");
  StartOn(b(), copy_of_b);
  AwaitRefusal(b(), "lacks acknowledged updates");
  EXPECT_TRUE(Down());
}

TEST_F(Copies, AManagerThatServersGaveUpOnHasNotSeenTheirChainEnd) {
  Begin({.settings = {.min_copies = 1}});
  cluster().manager.Freeze(true);
  // The servers close their connections, and never get through again.
  world().tap = [](Machine, Machine, Frame& frame) {
    if (frame.type == FrameType::kRegister) frame.type = FrameType::kGoodbye;
  };
  world().RunFor(5s);
  const SimDisk& snapshot = CopyOf(a().disk);
  AwaitOk(Push(2));
  for (Server& server : cluster().servers) server.LosePower();
  cluster().manager.Freeze(false);
  world().RunFor(5s);
  world().tap = nullptr;
  StartOn(a(), snapshot);
  world().RunFor(5s);
  EXPECT_TRUE(Down());
}

TEST_F(Copies, ACloneThatReachesAStartingManagerFirstWaitsForTheOriginal) {
  Begin();
  cluster().manager.Crash();
  Server& clone = cluster().AddClone(a().disk);
  world().Block(a().machine, cluster().manager.machine);
  cluster().manager.Start();
  world().RunFor(300ms);
  world().UnblockAll();
  AwaitRefusal(clone, "which is running");
  cluster().AwaitHealthy();
}

// Both count the same number of starts, and clients bring the copy the map that lists that number.
TEST_F(Copies, ACopyAtTheOriginalsAddressAnswersNothingWhileNoManagerHasTakenIt) {
  BeginAlone();
  a().Crash();
  const SimDisk& backup = CopyOf(a().disk);
  a().Start();
  AwaitOk(Push(1));
  cluster().manager.Crash();
  StartOn(a(), backup);
  const worker::ReadPtr pull = client().Pull(table(), {kKey});
  world().RunFor(5s);
  EXPECT_FALSE(pull->done);
}

TEST_F(Copies, ACopyOfTheManagerAndItsClientsNeverReachTheServers) {
  Begin();
  const TableId other = cluster().CreateTable({});
  AwaitOk(Push(1));
  Manager& copy = cluster().AddManagerClone(cluster().manager.disk);
  Client& stranger = cluster().AddClient(copy.address);
  cluster().AwaitOk(stranger, stranger.node().connected());
  cluster().AwaitOk(stranger, stranger.node().manager().DropTable(other));
  const worker::OpPtr push = stranger.Write(table(), {kKey}, {5});
  const worker::ReadPtr pull = stranger.Pull(table(), {kKey + 1});
  world().RunFor(2s);
  // Now the live map is the newer one.
  for (int table = 0; table < 10; ++table) cluster().CreateTable({});
  world().RunFor(2s);
  EXPECT_FALSE(push->done || pull->done);
  EXPECT_EQ(cluster().manager.halted(), Ok());
  EXPECT_EQ(Value(), 1);
  EXPECT_THAT(cluster().Pull(other, {kKey}), ElementsAre(0));
}

TEST_F(Copies, ACopyOfTheManagerGivesNoClientTheMapThatItLoaded) {
  Begin();
  Manager& copy = cluster().AddManagerClone(cluster().manager.disk);
  copy.disk.Stall(true);
  Client& stranger = cluster().AddClient(copy.address);
  world().RunFor(1s);
  EXPECT_FALSE(stranger.map().known());
}

TEST_F(Copies, ACloneThatFollowedACopyOfTheManagerDoesNotHaltTheOriginal) {
  Begin();
  Manager& copy = cluster().AddManagerClone(cluster().manager.disk);
  Server& clone = cluster().AddClone(a().disk);
  clone.Crash();
  clone.manager_address = copy.address;
  clone.Start();
  world().RunFor(2s);
  clone.Crash();
  clone.manager_address = kManagerAddress;
  clone.Start();
  AwaitRefusal(clone, "followed a copy of the manager");
  EXPECT_EQ(cluster().manager.halted(), Ok());
}

TEST_F(Copies, ARecoveryPassesOverTheVersionsThatACopyMadeAlone) {
  Begin();
  Manager& copy = cluster().AddManagerClone(cluster().manager.disk);
  Client& stranger = cluster().AddClient(copy.address);
  cluster().AwaitOk(stranger, stranger.node().connected());
  cluster().AwaitOk(stranger, stranger.node().manager().DropTable(table()));
  cluster().AwaitOk(stranger, stranger.node().manager().CreateTable({.name = "drill"}));
  const TableId later = cluster().CreateTable({});
  Settle();
  cluster().manager.Crash();
  cluster().manager.disk.CopyFrom(copy.disk);
  cluster().manager.config.recover = true;
  cluster().manager.Start();
  cluster().AwaitHealthy();
  EXPECT_NE(cluster().map().Find(table()), nullptr);
  EXPECT_NE(cluster().map().Find(later), nullptr);
}

TEST_F(Copies, AClientThatMissesItsAcknowledgedPushCausesARollback) {
  BeginAlone();
  AwaitOk(Push(1));
  Settle();
  const SimDisk& snapshot = CopyOf(a().disk);
  world().Block(a().machine, cluster().manager.machine);
  AwaitOk(Push(2));
  StartOn(a(), snapshot);
  world().Cut(a().machine, cluster().manager.machine);
  world().UnblockAll();
  cluster().AwaitHealthy();
  ASSERT_FALSE(RolledBack());
  EXPECT_THAT(MessageOf(cluster().Await(client(), Push(4))), HasSubstr("rolled back"));
}

}  // namespace
}  // namespace cr::sim
