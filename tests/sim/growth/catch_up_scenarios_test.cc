// Scenarios in which cost follows change: a member that returns, and a checkpoint.

#include "core/base/limits.h"
#include "tests/sim/growth/long_run.h"

namespace cr::sim {
namespace {

using ::testing::Each;

class CatchUp : public LongRun {
 protected:
  void Return(Server& server) {
    server.Start();
    AwaitInSync(server);
    cluster().RequireEqualReplicas();
  }
  static auto WatchCopies() { return Watch(Probe::kCopyBegun); }
};

TEST_F(CatchUp, AMemberFromAnyPlaceIsSentOnlyWhatItMissed) {
  Begin({.tuning = {.page_bytes = 512}});
  Fill(1000, 1);
  const auto copies = WatchCopies();
  const auto reads = Watch(Probe::kMissedDeltasRead);
  for (Server* server : {&a(), &c(), &a()}) {
    Remove(*server);
    for (Key key = 0; key < 50; ++key) AwaitOk(Push(1, key));
    Erase({1005});
    Return(*server);
  }
  EXPECT_EQ(copies(), 0);
  EXPECT_GT(reads(), 0);
  EXPECT_EQ(Value(7), 3);
}

TEST_F(CatchUp, SoIsAHeadThatDiedBeforeItLoggedItsLastDelta) {
  Begin();
  Fill(1000, 1);
  a().disk.Stall(true);
  const worker::OpPtr push = Push(1);
  Settle();
  const auto copies = WatchCopies();
  Remove(a());
  AwaitOk(push);
  Return(a());
  EXPECT_EQ(copies(), 0);
}

TEST_F(CatchUp, AMemberOnAnotherHistoryTakesACopy) {
  Begin();
  Fill(1000, 1);
  cluster().Partition(a().machine, b().machine);
  const worker::OpPtr push = Push(1);
  Settle();
  Remove(a());
  AwaitOk(push);
  AwaitOk(Push(1));
  world().Unblock(a().machine, b().machine);
  world().Unblock(b().machine, a().machine);
  const auto copies = WatchCopies();
  Return(a());
  EXPECT_EQ(copies(), 1);
}

TEST_F(CatchUp, MissedDeltasAreGivenUpOnceACopyIsSmaller) {
  Begin({.tuning = {.page_bytes = 512, .missed_bytes_min = 0}});
  Fill(100, 1);
  Remove(c());
  const std::size_t pages = b().disk.Count(storage::Space::kPages);
  for (int push = 0; push < 100; ++push) AwaitOk(Push(1));
  Settle();
  EXPECT_EQ(b().disk.Count(storage::Space::kPages), pages);
  const auto copies = WatchCopies();
  Return(c());
  EXPECT_EQ(copies(), 1);
}

TEST_F(CatchUp, PushesCommitMeanwhileAndTheJoinerHasThemBeforeItCounts) {
  Begin({.settings = {.min_copies = 1}, .tuning = {.page_bytes = 512}});
  Fill(1000, 1);
  Remove(c());
  for (int push = 0; push < 50; ++push) AwaitOk(Push(1));
  Settle();
  b().disk.StallJobs(storage::Job::kLookup, true);
  c().Start();
  cluster().Await([&] { return Joining(c()); }, "a joiner");
  AwaitOk(Push(1));
  Settle();
  EXPECT_TRUE(Joining(c()));
  b().disk.StallJobs(storage::Job::kLookup, false);
  AwaitInSync(c());
  Remove(a());
  Remove(b());
  EXPECT_EQ(Value(), 51);
}

TEST_F(CatchUp, ACheckpointWritesOnlyWhatChanged) {
  Begin({.servers = 1, .settings = {.replicas = 1}, .tuning = {.log_bytes_min = 8 * kKiB}});
  const std::vector<Key> keys = Fill(20'000, 1);
  const auto rounds = Watch(Probe::kLogDropped);
  while (rounds() < 1) AwaitOk(client().Write(table(), keys, std::vector<float>(keys.size(), 0)));
  while (rounds() < 2)
    AwaitOk(
        client().Write(table(), {keys.begin(), keys.begin() + 200}, std::vector<float>(200, 0)));

  std::size_t page_bytes = 0;
  a().disk.on_written = [&](const storage::WriteBatch& batch) {
    for (const auto& put : batch.puts) {
      page_bytes += put.space == storage::Space::kPages ? put.value[0].size() : 0;
    }
  };
  // A session that ends between two checkpoints must not come back with the first.
  Client& brief = Connect();
  cluster().AwaitOk(brief, brief.Write(table(), {keys[9'000]}, {0}));
  Erase({keys[10'000]});
  float pushes = 0;
  for (; rounds() < 3; ++pushes) AwaitOk(Push(1));
  brief.Kill();
  world().RunFor(5s);
  for (; rounds() < 4; ++pushes) AwaitOk(Push(1));
  EXPECT_LT(page_bytes, keys.size() * 12 / 10);

  const auto digest = [&] {
    const worker::ReadPtr op = cluster().admin().node().Verify({});
    cluster().AwaitOk(cluster().admin(), op);
    return op->digests.at(0).digest;
  };
  const std::uint64_t before = digest();
  const std::size_t bytes_before = page_bytes;
  RestartAll();
  EXPECT_EQ(digest(), before);
  EXPECT_EQ(page_bytes, bytes_before);
  EXPECT_EQ(Value(), pushes);
  EXPECT_EQ(Value(keys[10'000]), 0);
  EXPECT_THAT(cluster().Pull(table(), {keys.begin(), keys.begin() + 10'000}), Each(1));
}

}  // namespace
}  // namespace cr::sim
