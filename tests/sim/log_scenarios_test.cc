// Scenarios about a server's two stores, its logs and its Disk, which a crash cuts off
// independently, and about the migration from the format that had only one.

#include "server/journal/format_1.h"
#include "server/journal/migrations.h"
#include "server/journal/recovery.h"
#include "server/journal/store_reader.h"
#include "server/journal/stored_lane.h"
#include "tests/sim/scenario.h"

namespace cr::sim {
namespace {

using storage::Space;
using ::testing::Each;

class TwoStores : public Scenario {
 protected:
  void BeginAlone(Durability durability = Durability::kFsync) {
    Begin({.servers = 1,
           .settings = {.replicas = 1, .durability = durability},
           .tuning = {.page_bytes = 64, .log_bytes_min = 256}});
  }
  void Reboot() {
    a().LosePower(false);
    a().Start();
    cluster().AwaitHealthy();
  }
  // Pushes until a round of checkpoints has ended. Returns the number of pushes.
  float PushThroughARound(const std::vector<Key>& keys) {
    const auto dropped = Watch(Probe::kLogDropped);
    float pushes = 0;
    for (; dropped() == 0; ++pushes) {
      AwaitOk(client().Write(table(), keys, std::vector<float>(keys.size(), 1)));
    }
    return pushes;
  }
};

TEST_F(TwoStores, ADeltaThatIsDamagedOnItsWayIsNeitherLoggedNorForwarded) {
  Begin();
  bool damaged = false;
  world().tap = [&](Machine, Machine to, Frame& frame) {
    const float pushed = 1234.5F;
    std::string payload(frame.payload.text());
    const std::size_t at =
        payload.find(std::string_view(reinterpret_cast<const char*>(&pushed), sizeof(pushed)));
    if (to != b().machine || at == std::string::npos || std::exchange(damaged, true)) return;
    payload[at] ^= 1;
    frame.payload = Bytes::Copy(payload);
  };
  AwaitOk(Push(1234.5F));
  EXPECT_TRUE(damaged);
  cluster().RequireEqualReplicas();
}

TEST_F(TwoStores, ADeltaWaitsForTheMapThatNamesItsTable) {
  BeginAlone();
  a().disk.StallAllButLogs(true);
  const TableId later = cluster().CreateTable({});
  AwaitOk(client().node().manager().Sync());
  const worker::OpPtr push = client().Write(later, {kKey}, {2});
  Settle();
  EXPECT_FALSE(push->done);
  Reboot();
  AwaitOk(push);
  EXPECT_THAT(cluster().Pull(later, {kKey}), Each(2));
  EXPECT_FALSE(RolledBack());
}

TEST_F(TwoStores, ADeltaWhoseMapWasLostToDamageIsNotReplayed) {
  Begin();
  SimDisk earlier(world());
  earlier.CopyFrom(c().disk);
  const TableId later = cluster().CreateTable({});
  AwaitOk(client().node().manager().Sync());
  AwaitOk(client().Write(later, {kKey}, {2}));
  Remove(c());
  earlier.OfLane(0).CopyFrom(c().disk.OfLane(0));
  c().disk.CopyFrom(earlier);
  c().Start();
  AwaitInSync(c());
  cluster().RequireEqualReplicas();
}

TEST_F(TwoStores, AManifestWaitsUntilTheDeltasInItsPagesAreSynced) {
  BeginAlone(Durability::kLog);
  const std::vector<Key> keys = Fill(200, 0);
  const auto damaged = Watch(Probe::kArcDamaged);
  // The log stops at the first page, and pushes go on during the pass.
  a().disk.on_written = [&](const storage::WriteBatch&) {
    if (a().disk.Count(Space::kPages) > 0) a().disk.OfLane(0).Stall(true);
  };
  while (a().disk.Count(Space::kPages) == 0) {
    client().Write(table(), keys, std::vector<float>(keys.size(), 1));
    world().RunFor(300us);
  }
  Push(1);
  Settle();
  ASSERT_GT(a().disk.Count(Space::kPages), 20);
  ASSERT_EQ(a().disk.WriteNow({.sync = true}), Ok());
  a().LosePower(false);
  a().Start();
  EXPECT_EQ(damaged(), 0);
}

TEST_F(TwoStores, TheLogIsDroppedOnlyOnceTheManifestsThatReplaceItAreSynced) {
  BeginAlone();
  const std::vector<Key> keys = Fill(2, 0);
  float pushes = PushThroughARound(keys);
  world().RunFor(20ms);
  Reboot();
  EXPECT_THAT(cluster().Pull(table(), keys), Each(pushes));

  Settle();
  a().disk.StallAllButLogs(true);
  pushes += PushThroughARound(keys);
  Reboot();
  EXPECT_THAT(cluster().Pull(table(), keys), Each(pushes));
  EXPECT_FALSE(RolledBack());
}

TEST_F(TwoStores, AJoinersDeltasWaitForTheManifestThatEndsItsEarlierHistory) {
  Begin({.settings = {.min_copies = 1}});
  Fill(10, 1);
  Remove(c());
  c().ReplaceDisk();
  world().Block(b().machine, c().machine);
  c().Start();
  cluster().Await([&] { return Joining(c()); }, "a join");
  Settle();
  c().disk.StallAllButLogs(true);
  const auto begun = Watch(Probe::kCopyBegun);
  world().UnblockAll();
  cluster().Await([&] { return begun() > 0; }, "a copy to begin");
  for (int push = 0; push < 20; ++push) {
    Push(1);
    world().RunFor(2ms);
  }
  c().Crash();
  const auto lost = Watch(Probe::kNoLongerLossless);
  c().Start();
  EXPECT_EQ(lost(), 0) << "its log does not follow from its manifest";
}

TEST_F(TwoStores, AStrongerDurabilityIsRecordedOnlyOnceTheUnwrittenChangesAreSynced) {
  Begin({.servers = 1,
         .settings = {.replicas = 1, .durability = Durability::kAsync, .flush_interval = 100s}});
  AwaitOk(Push(1));
  a().disk.OfLane(0).Stall(true);
  cluster().manager.Crash();
  cluster().manager.config.settings.durability = Durability::kFsync;
  cluster().manager.Start();
  world().RunFor(1s);
  ASSERT_EQ(cluster().map().settings().durability, Durability::kFsync);
  a().Crash();
  const auto lost = Watch(Probe::kNoLongerLossless);
  a().Start();
  EXPECT_EQ(lost(), 1);
}

TEST_F(TwoStores, CommitsDoNotWaitForACheckpoint) {
  BeginAlone();
  const std::vector<Key> keys = Fill(100, 0);
  a().disk.StallAllButLogs(true);
  for (int push = 0; push < 20; ++push) Fill(100, 1);
  EXPECT_THAT(cluster().Pull(table(), keys), Each(20));
}

TEST_F(TwoStores, AServerLeavesWhenOnlyOneOfThemHangs) {
  Begin({.settings = {.min_copies = 1}});
  b().disk.OfLane(0).Stall(true);
  c().disk.StallAllButLogs(true);
  AwaitOk(Push(1));
  AwaitRemoval(b());
  AwaitRemoval(c());
}

TEST_F(TwoStores, ALogThatFailedLeavesNoMarkOfACleanStop) {
  BeginAlone();
  a().disk.OfLane(0).Fill(true);
  Push(1);
  cluster().Await([&] { return !a().running(); }, "a server to exit");
  EXPECT_EQ(a().outcome().code(), Code::kResourceExhausted);
  EXPECT_EQ(server::ReadIdentity(a().disk).value().value().clean_stop, 0);
}

TEST_F(TwoStores, AMissingLogIsALoss) {
  BeginAlone();
  AwaitOk(Push(1));
  a().Crash();
  a().disk.OfLane(0).CopyFrom(SimLog(world()));
  const auto lost = Watch(Probe::kNoLongerLossless);
  a().Start();
  EXPECT_EQ(lost(), 1);
}

TEST_F(TwoStores, AChangeOfThreadsThatIsInterruptedAndTakenBackLosesNothing) {
  for (int writes = 1, left = 0; left <= 0; ++writes) {
    SCOPED_TRACE(writes);
    Begin({.servers = 1, .threads = 2, .settings = {.arcs = 2, .replicas = 1}});
    for (int push = 0; push < 5; ++push) AwaitOk(Push(1));  // One log gets ahead of the other.
    const std::vector<Key> keys = Fill(20, 1);
    a().Crash();
    left = writes;
    a().disk.on_written = [&](const storage::WriteBatch&) { a().disk.Fill(--left <= 0); };
    a().threads = 1;
    a().Start();
    a().disk.on_written = nullptr;
    a().disk.Fill(false);
    a().threads = 2;
    Reboot();
    Fill(20, 2);
    Reboot();
    ASSERT_THAT(cluster().Pull(table(), keys), Each(3));
    ASSERT_FALSE(RolledBack());
  }
}

class Migration : public Scenario {
 protected:
  // Moves the manifests and the log of a server with one lane to where format 1 kept them.
  void Downgrade(SimDisk& disk) {
    storage::WriteBatch batch{.sync = true};
    const auto move = [&](std::string_view key, const std::optional<server::Manifest>& manifest) {
      batch.erases.push_back({Space::kMeta, std::string(key), storage::KeyAfter(key)});
      const auto arc = storage::KeySuffix<std::uint32_t>(key);
      const server::Manifest& now = manifest.value();
      ASSERT_EQ(now.Segments().size(), 1);
      batch.puts.push_back(server::PutRecord(
          storage::MakeKey(server::format_1::kManifestPrefix, arc),
          server::format_1::Manifest{now.complete, now.lossless_since, now.generation, now.pages,
                                     now.log_from, now.start, now.through}));
    };
    ASSERT_EQ(server::ScanRecords<server::Manifest>(disk, server::kManifestPrefix, move), Ok());
    const auto copy = [&](std::uint64_t number, const storage::LogRecord& record) {
      ByteWriter out;
      out.Put<std::uint64_t>(record.deltas.size());
      for (const storage::LoggedDelta& delta : record.deltas) {
        out.Put(server::format_1::LogEntry{Raw(delta.arc), delta.previous, delta.position,
                                           delta.body.size()});
      }
      for (const storage::LoggedDelta& delta : record.deltas) out.PutArray(delta.body.span());
      batch.puts.push_back({Space::kLog, server::format_1::LogKey(0, number), {out.Finish()}});
    };
    ASSERT_EQ(disk.OfLane(0).Replay(copy).status(), Ok());
    disk.OfLane(0).CopyFrom(SimLog(world()));
    ASSERT_EQ(disk.WriteNow(std::move(batch)), Ok());
  }

  // Describes the arc that a start finds, after it has migrated a store that is of `version`.
  static Result<std::string> Start(SimDisk& disk, std::uint32_t& version) {
    CR_RETURN_IF_ERROR(Migrate(disk, version, 2, server::StoreMigrations(), [&](std::uint32_t to) {
      version = to;
      return Ok();
    }));
    const auto lanes = server::LoadStore(disk, disk, {1, "boot", DiskId{1}, StartId{1}});
    CR_RETURN_IF_ERROR(lanes.status());
    server::StoredLane& lane = *lanes->at(0);
    server::ArcState& state = lane.arcs.at(ArcId{}).state;
    state.NumberRowsInKeyOrder();
    const server::Holding holding = lane.provenance.loaded.at(ArcId{});
    return fmt::format("complete {} lossless {} at {} committed {} digest {}", holding.complete,
                       holding.lossless, Raw(holding.position.index), Raw(holding.committed.index),
                       state.Digest());
  }

  // The power fails after each write of the migration and of the first start in turn.
  std::string ExpectEveryInterruptionToChangeNothing(Server& server) {
    server.Crash();
    SimDisk old(world());
    old.CopyFrom(server.disk);
    Downgrade(old);
    std::uint32_t version = 2;
    std::string expected = Start(server.disk, version).value();
    for (int writes = 1, left = 0; left <= 0; ++writes) {
      SCOPED_TRACE(writes);
      SimDisk disk(world());
      disk.CopyFrom(old);
      left = writes;
      disk.on_written = [&](const storage::WriteBatch&) { disk.Fill(--left <= 0); };
      version = 1;
      Start(disk, version).IgnoreError();
      disk.on_written = nullptr;
      disk.Fill(false);
      disk.LosePower();
      EXPECT_EQ(Start(disk, version).value(), expected);
      EXPECT_EQ(disk.Count(Space::kLog), 0);
    }
    return expected;
  }

  // B is down and lacks a push, so it will be sent a copy, slowly.
  void BeginWithAMemberBehind() {
    Begin({.settings = {.min_copies = 1, .copy_bytes_per_second = 2000},
           .tuning = {.page_bytes = 64, .log_bytes_min = 256}});
    Fill(200, 2);
    Remove(b());
    AwaitOk(Push(1));
  }
};

TEST_F(Migration, KeepsPagesAndLogWhereverItIsInterrupted) {
  Begin({.tuning = {.page_bytes = 64, .log_bytes_min = 256}});
  for (int push = 0; push < 10; ++push) Fill(40, 1);
  do {
    AwaitOk(Push(1));
    Settle();
  } while (a().disk.Count(Space::kLog) == 0);
  ASSERT_GT(a().disk.Count(Space::kPages), 0);
  EXPECT_THAT(ExpectEveryInterruptionToChangeNothing(a()),
              ::testing::StartsWith("complete true lossless true"));
}

TEST_F(Migration, KeepsAnOldCopyAndIgnoresTheNewOneThatIsHalfMade) {
  BeginWithAMemberBehind();
  const auto kept = Watch(Probe::kOldCopyKept);
  b().Start();
  cluster().Await([&] { return kept() > 0; }, "a copy to begin");
  Settle();
  ASSERT_TRUE(Joining(b()));
  EXPECT_THAT(ExpectEveryInterruptionToChangeNothing(b()), ::testing::StartsWith("complete true"));
}

TEST_F(Migration, LeavesAHalfMadeCopyIncomplete) {
  BeginWithAMemberBehind();
  b().ReplaceDisk();
  const auto begun = Watch(Probe::kCopyBegun);
  b().Start();
  cluster().Await([&] { return begun() > 0; }, "a copy to begin");
  Settle();
  EXPECT_THAT(ExpectEveryInterruptionToChangeNothing(b()), ::testing::StartsWith("complete false"));
}

TEST_F(Migration, DoesNotHideADamagedLog) {
  Begin();
  AwaitOk(Push(1));
  a().Crash();
  Downgrade(a().disk);
  a().disk.Corrupt(Space::kLog);
  std::uint32_t version = 1;
  EXPECT_THAT(Start(a().disk, version).value(), ::testing::HasSubstr("lossless false"));
}

TEST_F(Migration, OnlyAMemberThatMigratedAtAnotherPositionTakesACopy) {
  Begin();
  for (const Key key : {9, 3, 7}) AwaitOk(Push(1, key));
  Remove(c());
  for (const Key key : {8, 1}) AwaitOk(Push(1, key));
  Settle();
  const auto copies = Watch(Probe::kCopyBegun);
  for (Server& server : cluster().servers) server.Crash();
  for (Server& server : cluster().servers) {
    Downgrade(server.disk);
    ASSERT_EQ(Migrate(server.disk, 1, 2, server::StoreMigrations(), [](auto) { return Ok(); }),
              Ok());
    server.Start();
  }
  AwaitInSync(c());
  cluster().AwaitHealthy();
  EXPECT_EQ(copies(), 1);
  for (const Key key : {9, 3, 7, 8, 1}) AwaitOk(Push(1, key));
  cluster().RequireEqualReplicas();
  EXPECT_THAT(cluster().Pull(table(), {1, 3, 7, 8, 9}), Each(2));
}

}  // namespace
}  // namespace cr::sim
