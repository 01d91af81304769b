// Scenarios in which a member needs its old copy of an arc, because the new one is never finished.

#include "server/journal/store_reader.h"
#include "tests/sim/operations/operator_scenario.h"

namespace cr::sim {
namespace {

using ::testing::Each;

// B returns with every acknowledged update, and is sent a copy because A has applied one more.
class OldCopy : public OperatorScenario, public ::testing::WithParamInterface<Durability> {
 protected:
  std::vector<Key> BeginToRejoin() {
    Begin({.settings = {.durability = GetParam(),
                        .flush_interval = 10ms,
                        .copy_bytes_per_second = 2000},
           .tuning = {.page_bytes = 64, .log_bytes_min = 256}});
    Remove(c());
    std::vector<Key> keys = Fill(200, 2);
    Settle();
    Remove(b());
    Push(1);
    Settle();
    const auto kept = Watch(Probe::kOldCopyKept);
    b().Start();
    cluster().Await([&] { return kept() > 0; }, "a copy to begin");
    client().Kill();
    return keys;
  }
  void LoseTheSourceAndRevive() {
    a().ReplaceDisk();
    c().Start();
    world().RunFor(1s);
    ASSERT_EQ(Revive(), Ok());
    a().Start();
    cluster().AwaitHealthy();
    cluster().RequireEqualReplicas();
  }
};

TEST_P(OldCopy, OutlastsANewOneThatIsNeverFinished) {
  const std::vector<Key> keys = BeginToRejoin();
  Settle();
  LoseTheSourceAndRevive();
  EXPECT_THAT(cluster().Pull(table(), keys), Each(2));
  CrashAll();
  for (Server& server : cluster().servers) server.Start();
  EXPECT_THAT(cluster().Pull(table(), keys), Each(2));
}

TEST_P(OldCopy, IsRevivedFromMemoryWhileTheDiskHasYetToTakeIt) {
  const std::vector<Key> keys = BeginToRejoin();
  b().disk.Stall(true);
  world().After(1500ms, [&] { b().disk.Stall(false); });
  LoseTheSourceAndRevive();
  EXPECT_THAT(cluster().Pull(table(), keys), Each(2));
}

// The lane drops its unwritten changes here, although the disk still takes writes.
TEST_P(OldCopy, ThatIsFoundDamagedStopsTheServerWithNoMarkOfACleanStop) {
  BeginToRejoin();
  Settle();
  b().disk.Corrupt(storage::Space::kPages);
  a().ReplaceDisk();
  c().Start();
  world().RunFor(1s);
  ASSERT_EQ(Revive(), Ok());
  AwaitRefusal(b(), "damaged on disk");
  EXPECT_EQ(server::ReadIdentity(b().disk).value().value().clean_stop, 0);
}

TEST_P(OldCopy, OutlastsACrashAtAnyMomentOfTheCopy) {
  for (Duration after = 0ms; after < 2s; after += 1ms + after / 2) {
    SCOPED_TRACE(after.count());
    const std::vector<Key> keys = BeginToRejoin();
    world().RunFor(after);
    a().Crash();
    b().Crash();
    b().Start();
    LoseTheSourceAndRevive();
    ASSERT_THAT(cluster().Pull(table(), keys), Each(2));
  }
}

INSTANTIATE_TEST_SUITE_P(AtEachLevel, OldCopy,
                         ::testing::Values(Durability::kAsync, Durability::kLog,
                                           Durability::kFsync));

}  // namespace
}  // namespace cr::sim
