// Scenarios about tables that run for months: admission, expiry, eviction, memory limits, captures
// and changes since an export.

#include <numeric>

#include "core/base/limits.h"
#include "tests/sim/growth/long_run.h"

namespace cr::sim {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Pair;

TEST_F(LongRun, AKeyGetsItsRowAtTheNthPush) {
  Begin({}, {.retention = {.admit_after = 3, .sketch_bytes = kMiB}});
  AwaitOk(client().Write(table(), {9}, {5}, nullptr, WriteKind::kSet));
  for (int push = 0; push < 2; ++push) AwaitOk(client().Write(table(), {kKey, 9}, {1, 1}));
  EXPECT_THAT(Stored(), ElementsAre(9));
  EXPECT_EQ(Value(9), 7);
  AwaitOk(Push(10));
  AwaitOk(Push(20));
  EXPECT_EQ(Value(), 30);
}

TEST_F(LongRun, RowsExpireOnTimeThroughAFailover) {
  Begin({}, {.retention = {.ttl = 60s}});
  AwaitOk(client().Write(table(), {1, 2}, {1, 1}));
  world().RunFor(30s);
  AwaitOk(Push(1, 2));
  a().Crash();
  world().RunFor(29s);
  EXPECT_THAT(Stored(), ElementsAre(1, 2));
  world().RunFor(7s);
  EXPECT_THAT(Stored(), ElementsAre(2));
  world().RunFor(30s);
  EXPECT_THAT(Stored(), IsEmpty());
  cluster().RequireEqualReplicas();
}

TEST_F(LongRun, ANewHeadSoonLooksAtEveryRowHoweverLongTheTtl) {
  Begin({.servers = 1, .settings = {.replicas = 1}}, {.retention = {.ttl = 400s}});
  Fill(60'000, 1);
  const auto expired = Watch(Probe::kRowExpired);
  // No head lasts for a sweep at the usual pace, which takes 10 s.
  for (int run = 0; run < 140 && expired() == 0; ++run) {
    world().RunFor(3s);
    AwaitOk(Push(1));
    RestartAll();
  }
  world().RunFor(3s);
  EXPECT_THAT(Stored(), ElementsAre(kKey));
}

TEST_F(LongRun, RowsOfAStagedTableAgeOnlyOnceItIsPublished) {
  Begin();
  const SessionId session = client().node().plain().id();
  const worker::ManagerPtr staged = client().node().manager().CreateTable(
      {.name = "staged", .retention = {.ttl = 10s}, .staged_by = session});
  AwaitOk(staged);
  AwaitOk(client().Write(staged->table, {kKey}, {5}, nullptr, WriteKind::kSet));
  world().RunFor(20s);
  AwaitOk(client().node().manager().PublishTables(session, {}));
  world().RunFor(8s);
  EXPECT_THAT(cluster().Pull(staged->table, {kKey}), ElementsAre(5));
  world().RunFor(8s);
  EXPECT_THAT(cluster().Pull(staged->table, {kKey}), ElementsAre(0));
}

TEST_F(LongRun, AgesSurviveACheckpointARestartAndACopy) {
  Begin({.tuning = {.page_bytes = 64, .log_bytes_min = 1024}}, {.retention = {.max_rows = 50}});
  const auto checkpoints = Watch(Probe::kLogDropped);
  for (int round = 0; round < 4; ++round) {
    for (Key key = 50; key > 0; --key) AwaitOk(Push(1, key));
  }
  EXPECT_GT(checkpoints(), 0);
  RestartAll();
  for (Server* server : {&a(), &b(), &c()}) {
    Remove(*server);
    server->ReplaceDisk();
    server->Start();
    Settle();
    cluster().AwaitHealthy();
  }
  AwaitOk(Push(1, 50));
  AwaitOk(client().Write(table(), {101, 102}, {1, 1}));
  const std::vector<Key> stored = Stored();
  ASSERT_EQ(stored.size(), 50);
  EXPECT_THAT(std::vector(stored.end() - 4, stored.end()), ElementsAre(47, 50, 101, 102));
  cluster().RequireEqualReplicas();
}

TEST_F(LongRun, AnIncrementHasJustWhatChangedAlsoAfterAFailover) {
  Begin();
  Fill(10, 1);
  Export(1);
  AwaitOk(Push(2, 1001));
  Erase({1002, 77});
  Export(2);
  AwaitOk(Push(5, 3));
  Remove(a());
  EXPECT_THAT(*Since(1), ElementsAre(Pair(3, 5), Pair(1001, 3), Pair(1002, std::nullopt)));
  EXPECT_THAT(*Since(2), ElementsAre(Pair(3, 5)));
}

TEST_F(LongRun, AnUntrackedTableStillTellsWhetherItWasWrittenSinceAnExport) {
  Begin();
  Fill(10, 1);
  Export(1);
  Export(0);
  EXPECT_THAT(*Since(1), IsEmpty());
  AwaitOk(Push(2, 1001));
  Export(2);
  Export(0);
  Remove(a());
  EXPECT_EQ(Since(1).status().code(), Code::kOutOfRange);
  EXPECT_THAT(*Since(2), IsEmpty());
  Erase({1002});
  EXPECT_EQ(Since(2).status().code(), Code::kOutOfRange);
}

TEST_F(LongRun, ADenseTableTellsOfAnErasedRowAsAChangedOne) {
  Begin({}, {.dense_size = 100});
  AwaitOk(client().Write(table(), {7, 8}, {1, 1}));
  Export(1);
  Erase({7});
  AwaitOk(Push(2, 9));
  EXPECT_THAT(*Since(1), ElementsAre(Pair(7, 0), Pair(9, 2)));
}

TEST_F(LongRun, TombstonesAreBoundedAndTheOldestExportsAreForgottenFirst) {
  Begin({.tuning = {.tombstones_min = 100}});
  std::vector<Key> keys(30);
  for (std::uint32_t number = 1; number <= 4; ++number) {
    Export(number);
    std::iota(keys.begin(), keys.end(), 100 * number);
    AwaitOk(client().Write(table(), keys, std::vector<float>(keys.size(), 1)));
    Erase(keys);
  }
  Remove(a());
  EXPECT_EQ(Since(2).status().code(), Code::kOutOfRange);
  EXPECT_EQ(Since(3)->size(), 60);
}

TEST_F(LongRun, TrackingThatIsStoppedFreesItsMemoryAndVoidsTokens) {
  Begin();
  const auto memory = [&] {
    const worker::ManagerPtr op = client().node().manager().GetReport();
    AwaitOk(op);
    return op->report.servers.at(cluster().IdOf(c())).memory_bytes;
  };
  Export(1);
  Fill(20'000, 1);
  const std::uint64_t tracking = memory();
  Export(0);
  world().RunFor(3s);
  EXPECT_LE(memory(), tracking - 20'000 * 2);
  EXPECT_GT(memory(), tracking * 0.85);
  Export(2);
  EXPECT_EQ(Since(1).status().code(), Code::kOutOfRange);
  EXPECT_THAT(*Since(2), IsEmpty());
  cluster().RequireEqualReplicas();
}

TEST_F(LongRun, ACaptureIsTheArcAsItWasWhenItBegan) {
  for (const TableSpec& spec :
       {TableSpec{}, TableSpec{.updater = {"adam"}}, TableSpec{.dense_size = 2000}}) {
    Begin({.tuning = {.page_bytes = 128}}, spec);
    const std::vector<Key> keys = Fill(60, 1);
    std::map<Key, float> expected;
    for (const Key key : keys) expected[key] = Value(key);

    std::map<Key, float> captured;
    for (std::uint64_t number = 0;; ++number) {
      const worker::ReadPtr op = CapturePage(number);
      const worker::Page page = op->AsPage();
      ASSERT_FALSE(op->restart);
      if (page.rows == 0) break;
      for (std::size_t i = 0; i < page.rows; ++i) {
        const float weight = page.values()[i * page.width];
        if (weight != 0) captured[page.keys()[i]] = weight;
      }
      AwaitOk(client().Write(table(), {keys[number * 7 % 60], number % 900}, {1, 1}));
      Erase({keys[(59 - number * 3 % 60)]});
    }
    EXPECT_EQ(captured, expected) << spec.updater.name << " " << spec.dense_size;
  }
}

TEST_F(LongRun, ACaptureStartsAgainAfterAFailoverOrALongPause) {
  Begin({.tuning = {.page_bytes = 64}});
  Fill(60, 1);
  EXPECT_FALSE(CapturePage(0)->restart);
  Remove(a());
  EXPECT_TRUE(CapturePage(1)->restart);
  EXPECT_FALSE(CapturePage(0)->restart);
  world().RunFor(31s);
  EXPECT_TRUE(CapturePage(1)->restart);
}

// Each row has a page of its own.
constexpr std::uint32_t kPageDim = 10'000;

TEST_F(LongRun, AFullTailRefusesNewDenseRowsAndServesTheRest) {
  Begin({}, {.dim = kPageDim, .dense_size = 10});
  const std::vector<float> row(kPageDim, 1);
  AwaitOk(client().Write(table(), {1}, row));
  c().free_bytes = 0;
  Settle();
  const Status refused = Outcome(client().Write(table(), {2}, row));
  EXPECT_EQ(refused.code(), Code::kResourceExhausted);
  EXPECT_THAT(MessageOf(refused), HasSubstr("memory limit"));
  AwaitOk(client().Write(table(), {1}, row));
  EXPECT_EQ(Value(1), 2);
  c().free_bytes = kMiB;
  Settle();
  AwaitOk(client().Write(table(), {2}, row));
}

TEST_F(LongRun, ChangesAreForgottenOnlyOnceNoRowIsLeftToMoveOut) {
  Begin();
  Export(1);
  Fill(10, 1);
  Erase({1001});
  c().free_bytes = 0;
  Settle();
  AwaitOk(Push(1, 5));
  EXPECT_EQ(Since(1)->size(), 11);
  c().free_bytes = -1;
  world().RunFor(5s);
  EXPECT_TRUE(Since(1).ok());
  world().RunFor(6s);
  EXPECT_EQ(Since(1).status().code(), Code::kOutOfRange);
}

TEST_F(LongRun, RowsAgeFromWhenExpiryIsSwitchedOn) {
  Begin({.tuning = {.page_bytes = 64}});
  Export(1);  // This starts the arc's clock.
  const std::vector<Key> keys = Fill(30, 1);
  world().RunFor(100s);
  ChangeRetention({.ttl = 60s});
  world().RunFor(55s);
  AwaitOk(Push(1, keys[0]));
  EXPECT_EQ(Stored(), keys);
  world().RunFor(12s);
  EXPECT_THAT(Stored(), ElementsAre(keys[0]));

  // A write while expiry is off leaves the row's old stamp behind, which must not count.
  ChangeRetention({});
  world().RunFor(100s);
  AwaitOk(Push(1, keys[0]));
  ChangeRetention({.ttl = 60s});
  world().RunFor(55s);
  EXPECT_THAT(Stored(), ElementsAre(keys[0]));
  world().RunFor(12s);
  EXPECT_THAT(Stored(), IsEmpty());
}

TEST_F(LongRun, AHeadWithNoRoomForItsSketchAdmitsNothingAndServesTheRest) {
  Begin({}, {.retention = {.admit_after = 2, .sketch_bytes = 8 * kMiB}});
  AwaitOk(client().Write(table(), {9}, {5}, nullptr, WriteKind::kSet));
  a().free_bytes = 4 * kMiB;
  Settle();
  EXPECT_EQ(Outcome(Push(1)).code(), Code::kResourceExhausted);
  AwaitOk(Push(1, 9));
  EXPECT_EQ(Value(9), 6);
  a().free_bytes = 16 * kMiB;
  Settle();
  AwaitOk(Push(1));
  EXPECT_THAT(Stored(), ElementsAre(9));
}

TEST_F(LongRun, ACaptureGivesUpItsCopiesOverTheMemoryLimit) {
  Begin({.tuning = {.page_bytes = 64}});
  Fill(60, 1);
  a().free_bytes = -1;
  CapturePage(0);
  world().RunFor(11s);
  EXPECT_FALSE(CapturePage(1)->restart);
  AwaitOk(Push(1, 1059));
  world().RunFor(11s);
  EXPECT_TRUE(CapturePage(2)->restart);
}

TEST_F(LongRun, ABurstWaitsToHearWhatRoomIsLeft) {
  Begin({}, {.dim = kPageDim, .dense_size = 50});
  const std::vector<float> row(kPageDim, 1);
  c().free_bytes = sizeof(float) * kPageDim * 10;
  Settle();
  world().Block(c().machine, b().machine);
  std::vector<worker::OpPtr> pushes(50);
  for (Key key = 0; key < pushes.size(); ++key) pushes[key] = client().Write(table(), {key}, row);
  Settle();
  c().free_bytes = 0;
  Settle();
  world().Unblock(c().machine, b().machine);
  const auto applied = std::count_if(pushes.begin(), pushes.end(),
                                     [&](const worker::OpPtr& op) { return Outcome(op).ok(); });
  EXPECT_EQ(applied, 10);
}

TEST_F(LongRun, AFullChainLetsFewBytesTravelAtOnce) {
  constexpr std::uint32_t kDim = 100'000;
  Begin({}, {.dim = kDim, .updater = {"adam"}});  // A row takes 1.2 MB.
  const std::vector<float> row(kDim, 1);
  for (const Key key : {1, 2}) AwaitOk(client().Write(table(), {key}, row));
  c().free_bytes = 0;
  Settle();
  world().Block(c().machine, b().machine);
  const worker::OpPtr first = client().Write(table(), {1}, row);
  Settle();
  const auto sent_back = Watch(Probe::kClientOverItsLimit);
  const worker::OpPtr second = client().Write(table(), {2}, row);
  Settle();
  EXPECT_EQ(sent_back(), 1) << "it is sent back, and then waits for the first";
  world().Unblock(c().machine, b().machine);
  AwaitOk(first);
  AwaitOk(second);
}

TEST_F(LongRun, ALargeWriteOnAFullChainDoesNotWaitForSmallOnes) {
  constexpr std::uint32_t kDim = 200'000;
  Begin({}, {.dim = kDim, .updater = {"adam"}});  // A row takes 2.4 MB.
  const TableId small = cluster().CreateTable({.name = "small"});
  const std::vector<float> row(kDim, 1);
  AwaitOk(client().Write(table(), {1}, row));
  AwaitOk(client().Write(small, {1}, {1}));
  c().free_bytes = 0;
  Settle();
  world().Block(c().machine, b().machine);
  const worker::OpPtr first = client().Write(small, {1}, {1});
  Settle();
  const auto sent_back = Watch(Probe::kClientOverItsLimit);
  const worker::OpPtr second = client().Write(table(), {1}, row);
  Settle();
  EXPECT_EQ(sent_back(), 0);
  world().Unblock(c().machine, b().machine);
  AwaitOk(first);
  AwaitOk(second);
}

TEST_F(LongRun, AFullChainThatIsStuckTakesNoMoreAsTimePasses) {
  constexpr std::uint32_t kDim = 100'000;
  Begin({.servers = 1, .settings = {.replicas = 1, .failure_timeout = 100s}},
        {.dim = kDim, .updater = {"adam"}});
  const std::vector<float> row(kDim, 1);
  for (const Key key : {1, 2}) AwaitOk(client().Write(table(), {key}, row));
  a().free_bytes = 0;
  Settle();
  a().disk.Stall(true);
  const worker::OpPtr first = client().Write(table(), {1}, row);
  world().RunFor(6s);
  const auto sent_back = Watch(Probe::kClientOverItsLimit);
  const worker::OpPtr second = client().Write(table(), {2}, row);
  Settle();
  EXPECT_EQ(sent_back(), 1) << "it is sent back, and then waits for the first";
  a().disk.Stall(false);
  AwaitOk(first);
  AwaitOk(second);
}

TEST_F(LongRun, ALoadOfTheWrongWidthIsRefused) {
  Begin({}, {.updater = {"adagrad"}});
  const auto load = [&](const std::vector<float>& row) {
    const worker::Layout& layout = *client().node().layout();
    return Outcome(client().node().Write(
        table(), *worker::CutLoad(worker::Shape(*client().map().Find(table())), layout, {&kKey, 1},
                                  row, static_cast<std::uint32_t>(row.size()))));
  };
  EXPECT_THAT(MessageOf(load({1, 2, 3})), HasSubstr("has 2 floats with its state, not 3"));
  EXPECT_TRUE(load({5, 9}).ok());
  EXPECT_THAT(CapturePage(0)->AsPage().values(), ElementsAre(5, 9));
}

}  // namespace
}  // namespace cr::sim
