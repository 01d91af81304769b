// Scenarios about rows that lie on disk.

#include <array>
#include <numeric>

#include "core/base/limits.h"
#include "tests/sim/growth/long_run.h"

namespace cr::sim {
namespace {

using storage::Job;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Pair;

class ColdRows : public LongRun {
 protected:
  // Rows that move out are written at once, so that the next request must read the disk.
  static constexpr server::Tuning kTuning{
      .page_bytes = 64, .cold_batch_bytes = 1, .hot_bytes_min = 0};

  void SetFreeBytes(std::int64_t bytes) {
    for (Server& server : cluster().servers) server.free_bytes = bytes;
    Settle();
  }
  // The servers are over their limits for one step, which takes all rows of a small table.
  // Afterwards rows that are used stay in memory again.
  void MoveAllOut() {
    const auto moves = Watch(Probe::kRowMovedOut);
    for (Server& server : cluster().servers) server.free_bytes = -1;
    cluster().Await([&] { return moves() > 0; }, "rows to move out");
    SetFreeBytes(replication::kNoLimit);
  }
  // This is for a table of any size. Afterwards a row that moves in pushes another out.
  void StoreAllAndStayFull(std::size_t rows) {
    a().free_bytes = -1;
    cluster().Await([&] { return Records(a()) > rows; }, "all rows to move out");
    SetFreeBytes(0);
  }
  static std::size_t Records(Server& server) { return server.disk.cold()->values.size(); }
  std::vector<float> Values(const std::vector<Key>& keys) { return cluster().Pull(table(), keys); }
  std::map<Key, float> CaptureFrom(std::uint64_t page, const std::function<void()>& between) {
    std::map<Key, float> rows;
    for (;; ++page) {
      const worker::ReadPtr op = CapturePage(page);
      const worker::Page answer = op->AsPage();
      EXPECT_FALSE(op->restart);
      if (answer.rows == 0) return rows;
      for (std::size_t i = 0; i < answer.rows; ++i) {
        EXPECT_TRUE(rows.emplace(answer.keys()[i], answer.values()[i]).second);
      }
      between();
    }
  }
};

TEST_F(ColdRows, TheMemberWithTheLeastMemorySetsThePaceForAll) {
  Begin({.tuning = kTuning});
  const std::vector<Key> keys = Fill(50, 1);
  c().free_bytes = -1;
  world().RunFor(1s);
  for (Server& server : cluster().servers) EXPECT_EQ(Records(server), keys.size() + 1);
  AwaitOk(client().Write(table(), keys, std::vector<float>(keys.size(), 2)));
  EXPECT_THAT(Values(keys), Each(3));
  EXPECT_EQ(Stored(), keys);
  cluster().RequireEqualReplicas();
}

TEST_F(ColdRows, AFullChainKeepsTheRowsThatAreInUse) {
  Begin({.tuning = kTuning});
  Fill(100, 1);
  SetFreeBytes(0);
  const auto fetches = Watch(Probe::kRowMovedIn);
  for (Key key = 0; key < 1000; ++key) AwaitOk(client().Write(table(), {1050, 5000 + key}, {1, 1}));
  EXPECT_GT(Records(a()), 900);
  EXPECT_LE(fetches(), 1);
  EXPECT_EQ(Value(1050), 1001);
}

TEST_F(ColdRows, DenseRowsPushSparseOnesOut) {
  constexpr std::uint32_t kDim = 100;
  Begin({.tuning = kTuning});
  const TableId dense = cluster().CreateTable({.name = "dense", .dim = kDim, .dense_size = 1});
  const std::vector<Key> keys = Fill(200, 1);
  SetFreeBytes(0);
  AwaitOk(client().Write(dense, {0}, std::vector<float>(kDim, 1)));
  Settle();
  EXPECT_GE(Records(c()), kDim * sizeof(float) / 12);
  EXPECT_THAT(Values(keys), Each(1));
}

TEST_F(ColdRows, ASlowLookUpBringsBackNoOldValue) {
  Begin({.tuning = kTuning});
  AwaitOk(Push(1));
  MoveAllOut();
  a().disk.StallReports(Job::kLookup, true);
  const worker::OpPtr slow = Push(10);
  Settle();
  // Both look-ups have now read 1, and the row moves out again between their pushes.
  Client& other = Connect();
  const worker::OpPtr overtaking = other.Write(table(), {kKey}, {100});
  Settle();
  SetFreeBytes(-1);
  a().disk.StallReports(Job::kLookup, false);
  AwaitOk(slow);
  cluster().AwaitOk(other, overtaking);
  EXPECT_EQ(Value(), 111);
}

TEST_F(ColdRows, ALookUpHoldsUpOnlyTheLaterSlicesOfItsConnection) {
  Begin({.tuning = kTuning});
  AwaitOk(client().Write(table(), {kKey, 9}, {1, 1}));
  MoveAllOut();
  EXPECT_EQ(Value(9), 1);
  a().disk.StallJobs(Job::kLookup, true);
  const worker::ReadPtr pull = client().Pull(table(), {kKey, 9});
  const worker::OpPtr later = Push(5, 9);
  Settle();
  EXPECT_FALSE(pull->done || later->done);
  EXPECT_EQ(Value(9), 1);
  a().disk.StallJobs(Job::kLookup, false);
  AwaitOk(later);
  EXPECT_THAT(pull->rows, ElementsAre(1, 1));
}

TEST_F(ColdRows, AnErasedRowLeavesNoRecordBehind) {
  Begin({.tuning = kTuning});
  AwaitOk(client().Write(table(), {1, 2, 3}, {1, 1, 1}));
  MoveAllOut();
  EXPECT_EQ(Value(1), 1);
  Erase({1, 2});
  RestartAll();
  EXPECT_THAT(Values({1, 2, 3}), ElementsAre(0, 0, 1));
  EXPECT_THAT(Stored(), ElementsAre(3));
}

TEST_F(ColdRows, TheyReachTheDiskOnlyAfterTheirDeltas) {
  Begin({.servers = 1,
         .settings = {.replicas = 1, .durability = Durability::kLog},
         .tuning = kTuning});
  const auto damaged = Watch(Probe::kArcDamaged);
  a().free_bytes = -1;
  for (Key key = 0; key < 20; ++key) {
    AwaitOk(Push(1, key));
    cluster().Await([&] { return Records(a()) == key + 2; }, "a row on disk");
  }
  a().LosePower(/*keep_some=*/false);
  a().Start();
  EXPECT_EQ(damaged(), 0);
}

TEST_F(ColdRows, TheLogIsKeptUntilTheDiskHasTheRowsThatMovedOut) {
  Begin({.tuning = {.log_bytes_min = 8 * kKiB, .hot_bytes_min = 0}});
  const std::vector<Key> keys = Fill(50, 1);
  MoveAllOut();
  ASSERT_EQ(Records(a()), 0);
  const auto dropped = Watch(Probe::kLogDropped);
  while (dropped() < 6) AwaitOk(Push(1, 1));
  Settle();
  RestartAll();
  EXPECT_THAT(Values(keys), Each(1));
}

TEST_F(ColdRows, ASlowDiskSlowsTheChainInsteadOfFillingMemory) {
  Begin({.tuning = kTuning});
  SetFreeBytes(-1);
  c().disk.StallJobs(Job::kColdWrite, true);
  std::vector<worker::OpPtr> pushes;
  for (Key key = 0; key < 4; ++key) {
    pushes.push_back(Push(1, key));
    Settle();
  }
  EXPECT_FALSE(pushes.back()->done);
  c().disk.StallJobs(Job::kColdWrite, false);
  AwaitOk(pushes.back());
}

TEST_F(ColdRows, AStoreThatHasLostThemIsCopiedAgain) {
  Begin({.settings = {.min_copies = 1},
         .tuning = {.log_bytes_min = 1024, .cold_batch_bytes = 1, .hot_bytes_min = 0}});
  const std::vector<Key> keys = Fill(50, 1);
  MoveAllOut();
  const auto dropped = Watch(Probe::kLogDropped);
  while (dropped() < 6) AwaitOk(Push(1, 1));
  Remove(c());
  c().disk.cold()->values.clear();
  const auto damaged = Watch(Probe::kArcDamaged);
  c().Start();
  AwaitInSync(c());
  EXPECT_EQ(damaged(), 1);
  Remove(a());
  Remove(b());
  EXPECT_THAT(Values(keys), Each(1));
}

TEST_F(ColdRows, VerifyReadsTheDisk) {
  Begin({.tuning = kTuning});
  Fill(50, 1);
  MoveAllOut();
  cluster().RequireEqualReplicas();
  ++b().disk.cold()->values.rbegin()->second[0];
  EXPECT_THROW(cluster().RequireEqualReplicas(), Violation);
}

TEST_F(ColdRows, ADroppedTableAndAReplacedCopyFreeTheDisk) {
  Begin({.tuning = kTuning});
  Fill(50, 1);
  MoveAllOut();
  // The others forget at their restart what this member misses, so it takes a copy.
  b().Crash();
  Remove(c());
  b().Start();
  AwaitInSync(b());
  AwaitOk(Push(1, 1000));
  RestartAll();
  Settle();
  for (Server& server : cluster().servers) EXPECT_EQ(Records(server), 51);
  AwaitOk(client().node().manager().DropTable(table()));
  Settle();
  for (Server& server : cluster().servers) EXPECT_EQ(Records(server), 1);
}

TEST_F(ColdRows, ACaptureIsOneCutWhileRowsMove) {
  Begin({.tuning = kTuning});
  const std::vector<Key> keys = Fill(60, 1);
  MoveAllOut();
  AwaitOk(client().Write(table(), {1010, 1020, 1059}, {0, 0, 0}));
  std::map<Key, float> expected;
  for (const Key key : keys) expected[key] = 1;
  Key step = 0;
  const auto churn = [&] {
    ++step;
    AwaitOk(client().Write(table(), {keys[step * 7 % 60], 2000 + step}, {1, 1}));
    Erase({keys[59 - step * 3 % 60]});
    EXPECT_LE(Value(keys[step * 11 % 60]), 3);
    if (step % 3 == 0) MoveAllOut();
  };
  EXPECT_EQ(CaptureFrom(0, churn), expected);
}

TEST_F(ColdRows, AScanGivesEachRowOnceWhileRowsMove) {
  Begin({.tuning = kTuning});
  const std::vector<Key> keys = Fill(200, 1);
  MoveAllOut();
  std::vector<Key> seen;
  for (Key next = 0, step = 1;; ++step) {
    const worker::ReadPtr op = client().node().ScanPage(table(), {}, {next}, 7, 0, /*id=*/1);
    AwaitOk(op);
    const worker::Page page = op->AsPage();
    seen.insert(seen.end(), page.keys().begin(), page.keys().end());
    EXPECT_THAT(page.values(), Each(1));
    if (page.rows < 7) break;
    next = seen.back() + 1;
    const auto first = keys.begin() + static_cast<std::ptrdiff_t>(step * 37 % 100);
    Values({first, first + 100});
    if (step % 4 == 0) MoveAllOut();
  }
  EXPECT_EQ(seen, keys);
}

TEST_F(ColdRows, TheyKeepTheirPlaceInIncrements) {
  Begin({.tuning = kTuning});
  Fill(10, 1);
  Export(1);
  AwaitOk(Push(1, 1001));
  Export(2);
  AwaitOk(Push(2, 1002));
  AwaitOk(Push(2, 1003));
  MoveAllOut();
  Values({1002, 1004});
  Erase({1005});
  EXPECT_THAT(*Since(2), ElementsAre(Pair(1002, 3), Pair(1003, 3), Pair(1005, std::nullopt)));
  Remove(a());
  MoveAllOut();
  EXPECT_EQ(Since(1)->size(), 4);
}

TEST_F(ColdRows, TheyExpireOnTime) {
  Begin({.tuning = kTuning}, {.retention = {.ttl = 60s}});
  Fill(40, 1);
  world().RunFor(30s);
  AwaitOk(Push(1, 1007));
  MoveAllOut();
  EXPECT_EQ(Value(1008), 1);
  world().RunFor(25s);
  EXPECT_EQ(Stored().size(), 40);
  world().RunFor(10s);
  EXPECT_THAT(Stored(), ElementsAre(1007));
  world().RunFor(31s);
  EXPECT_THAT(Stored(), IsEmpty());
  cluster().RequireEqualReplicas();
}

TEST_F(ColdRows, TheyAgeFromWhenExpiryIsSwitchedOn) {
  Begin({.tuning = kTuning});
  const std::vector<Key> keys = Fill(40, 1);
  MoveAllOut();
  world().RunFor(100s);
  ChangeRetention({.ttl = 60s});
  world().RunFor(55s);
  EXPECT_EQ(Value(1008), 1);
  EXPECT_EQ(Stored(), keys);
  world().RunFor(12s);
  EXPECT_THAT(Stored(), IsEmpty());
}

TEST_F(ColdRows, TheOldestGoFirstWhereverTheyLie) {
  Begin({.tuning = kTuning}, {.retention = {.max_rows = 40}});
  for (Key key = 0; key < 40; ++key) AwaitOk(Push(1, key));
  MoveAllOut();
  Values({0, 3});
  AwaitOk(Push(1, 1));
  for (Key key = 40; key < 50; ++key) AwaitOk(Push(1, key));
  Settle();
  std::vector<Key> expected(40);
  std::iota(expected.begin(), expected.end(), 10);
  expected[0] = 1;
  EXPECT_EQ(Stored(), expected);
}

TEST_F(ColdRows, ANearlyFullDiskRefusesPushesUntilThereIsRoom) {
  Begin();
  AwaitOk(client().Write(table(), {kKey, 9}, {1, 1}));
  c().disk_nearly_full = true;
  Settle();
  const Status refused = Outcome(Push(1));
  EXPECT_EQ(refused.code(), Code::kResourceExhausted);
  EXPECT_THAT(MessageOf(refused), HasSubstr("disk is nearly full"));
  Erase({9});
  EXPECT_EQ(Value(), 1);
  c().disk_nearly_full = false;
  Settle();
  AwaitOk(Push(1));
  EXPECT_EQ(Value(), 2);
}

TEST_F(ColdRows, PullsMoveNoRowsWhileADiskIsFull) {
  Begin({.tuning = kTuning});
  const std::vector<Key> keys = Fill(20, 3);
  MoveAllOut();
  EXPECT_EQ(Value(keys[7]), 3);
  c().disk_nearly_full = true;
  world().RunFor(1s);
  const auto moves = Watch(Probe::kRowMovedIn);
  EXPECT_THAT(Values(keys), Each(3));
  EXPECT_EQ(Value(999'999), 0);
  EXPECT_EQ(moves(), 0);
}

TEST_F(ColdRows, AScanOfFewChangesAmongManyGoesOnInShortPages) {
  Begin({.servers = 1,
         .settings = {.replicas = 1},
         .tuning = {.cold_batch_bytes = 1, .hot_bytes_min = 0}});
  const std::vector<Key> keys = Fill(40'000, 1);
  Export(1);
  AwaitOk(client().Write(table(), {keys[5], keys.back()}, {1, 1}));
  a().free_bytes = -1;
  cluster().Await([&] { return Records(a()) > keys.size(); }, "all rows to move out");
  std::vector<Key> changed;
  int pages = 0;
  for (Key next = 0; pages == 0 || next != 0; ++pages) {
    const worker::ReadPtr op = client().node().ScanPage(table(), {}, {next}, 100, 1);
    AwaitOk(op);
    const worker::Page page = op->AsPage();
    changed.insert(changed.end(), page.keys().begin(), page.keys().end());
    next = op->resume_at;
  }
  EXPECT_THAT(changed, ElementsAre(keys[5], keys.back()));
  EXPECT_EQ(pages, 3);
}

TEST_F(ColdRows, NoneMoveInForPushesThatMustWait) {
  Begin({.tuning = {.cold_batch_bytes = 1, .hot_bytes_min = 0}});
  constexpr std::size_t kRows = 25'000;
  const std::vector<Key> keys = Fill(8 * kRows, 1);
  StoreAllAndStayFull(keys.size());
  c().Freeze(true);
  const auto moves = Watch(Probe::kRowMovedIn);
  worker::OpPtr last;
  for (auto first = keys.begin(); first != keys.end(); first += kRows) {
    last = client().Write(table(), {first, first + kRows}, std::vector<float>(kRows, 1));
    world().RunFor(100ms);
  }
  EXPECT_GT(moves(), 0);
  EXPECT_LE(moves(), 5) << "four of these pushes fill the allowance for deltas in transit";
  c().Freeze(false);
  AwaitOk(last);
  EXPECT_THAT(Values(keys), Each(2));
}

TEST_F(ColdRows, APushIsNotSentBackForItsOwnMove) {
  // With Adam's state, these rows exceed the allowance for deltas in transit, in one slice.
  constexpr std::uint32_t kDim = 1000;
  constexpr std::size_t kRows = 100;
  Begin({.tuning = kTuning}, {.dim = kDim, .updater = {"adam"}});
  std::vector<Key> keys(kRows);
  std::iota(keys.begin(), keys.end(), 1000);
  const std::vector<float> values(kRows * kDim, 1);
  AwaitOk(client().Write(table(), keys, values));
  StoreAllAndStayFull(kRows);
  const auto sent_back = Watch(Probe::kClientOverItsLimit);
  AwaitOk(client().Write(table(), keys, values));
  EXPECT_EQ(sent_back(), 0);
}

TEST_F(ColdRows, ClientsTakeTurnsToMoveRows) {
  // The rows stay in layers, so no pull waits for the disk.
  Begin({.tuning = {.hot_bytes_min = 0}});
  constexpr std::size_t kRows = 25'000;
  const std::vector<Key> keys = Fill(9 * kRows, 1);
  const std::array<Client*, 3> clients = {&client(), &Connect(), &Connect()};
  a().free_bytes = -1;
  world().RunFor(30s);
  SetFreeBytes(0);
  c().Freeze(true);
  // Four pulls fill the allowance for deltas in transit.
  std::vector<worker::ReadPtr> pulls;
  for (const int by : {1, 1, 1, 1, 0, 0, 0, 0, 2}) {
    const auto first = keys.begin() + static_cast<std::ptrdiff_t>(pulls.size() * kRows);
    pulls.push_back(clients.at(by)->Pull(table(), {first, first + kRows}));
    world().RunFor(50ms);
  }
  c().Freeze(false);
  cluster().AwaitOk(*clients[2], pulls.back());
  EXPECT_FALSE(pulls[7]->done);
  AwaitOk(pulls[7]);
}

TEST_F(ColdRows, AnIterationThatIsTooLargeForAFullServerIsRefused) {
  Begin({.tuning = {.request_bytes = 0, .slot_bytes_max = 1000}}, {.mode = Mode::kSequential});
  const std::vector<Worker> group = JoinGroup(1);
  SetFreeBytes(0);
  std::vector<Key> keys(200'000);
  std::iota(keys.begin(), keys.end(), 0);
  const worker::OpPtr push = group[0].client->Write(
      table(), keys, std::vector<float>(keys.size(), 1), group[0].worker.get());
  push->observed = true;
  EndIteration(group[0]);
  EXPECT_THAT(MessageOf(cluster().Await(*group[0].client, push)), HasSubstr("too large"));
}

TEST_F(ColdRows, AStuckArcOfAFullServerHoldsUpNoOther) {
  Begin({.servers = 1,
         .settings = {.arcs = 2, .replicas = 1, .failure_timeout = 100s},
         .tuning = {.request_bytes = 0}});
  std::array<std::vector<Key>, 2> keys;
  const Ring& ring = cluster().map().ring();
  for (Key key = 0; keys[0].size() < 20'000; ++key) keys[Raw(ring.ArcOfSparse(key))].push_back(key);
  SetFreeBytes(0);
  a().disk.Stall(true);
  const worker::OpPtr push = client().Write(table(), keys[0], std::vector<float>(20'000, 1));
  world().RunFor(6s);
  AwaitOk(client().Pull(table(), {keys[1][0]}));
  EXPECT_FALSE(push->done);
  a().disk.Stall(false);
  AwaitOk(push);
}

TEST_F(ColdRows, PullsMoveNoMoreRowsThanDeltasInTransitAllow) {
  Begin({.tuning = {.cold_batch_bytes = 1, .hot_bytes_min = 0}});
  constexpr std::size_t kRows = 25'000;
  const std::vector<Key> keys = Fill(8 * kRows, 1);
  StoreAllAndStayFull(keys.size());
  c().Freeze(true);
  const auto moves = Watch(Probe::kRowMovedIn);
  worker::ReadPtr last;
  for (auto first = keys.begin(); first != keys.end(); first += kRows) {
    last = client().Pull(table(), {first, first + kRows});
    world().RunFor(100ms);
  }
  EXPECT_GT(moves(), 0);
  EXPECT_LE(moves(), 5) << "four of these pulls fill the allowance for deltas in transit";
  c().Freeze(false);
  AwaitOk(last);
  EXPECT_THAT(last->out, Each(1));
}

TEST_F(ColdRows, NoneMoveInForPullsWhoseAnswersHaveNoRoom) {
  Begin({.tuning = {.cold_batch_bytes = 1, .hot_bytes_min = 0, .unread_bytes_max = 1000}});
  constexpr std::size_t kRows = 100;
  const std::vector<Key> keys = Fill(8 * kRows, 1);
  MoveAllOut();
  c().Freeze(true);
  const auto moves = Watch(Probe::kRowMovedIn);
  worker::ReadPtr last;
  for (auto first = keys.begin(); first != keys.end(); first += kRows) {
    last = client().Pull(table(), {first, first + kRows});
    world().RunFor(50ms);
  }
  EXPECT_EQ(moves(), 1) << "a client may hold half of the memory for answers";
  c().Freeze(false);
  AwaitOk(last);
  EXPECT_THAT(last->out, Each(1));
}

TEST_F(ColdRows, AnUntrackedWriteEndsIncrementsInATableThatErasesRowsToo) {
  Begin({}, {.retention = {.max_rows = 100}});
  Export(1);
  Export(0);
  Settle();
  AwaitOk(Push(1));
  Export(2);
  EXPECT_EQ(Outcome(client().node().ScanPage(table(), {}, kAllKeys, 10, 1)).code(),
            Code::kOutOfRange);
}

TEST_F(ColdRows, AFailedWriteOfThemIsNoCleanStop) {
  Begin({.servers = 1,
         .settings = {.replicas = 1, .durability = Durability::kAsync, .flush_interval = 1h},
         .tuning = kTuning});
  a().disk.cold()->full = true;
  AwaitOk(Push(1));
  a().free_bytes = -1;
  cluster().Await([&] { return !a().running(); }, "the server to stop");
  EXPECT_THAT(MessageOf(a().outcome()), HasSubstr("disk is full"));
  a().disk.cold()->full = false;
  const auto tainted = Watch(Probe::kNoLongerLossless);
  a().Start();
  EXPECT_EQ(tainted(), 1);
}

}  // namespace
}  // namespace cr::sim
