// Pulls with a max_age, and tables that are replaced under their readers.
#include "tests/sim/scenario.h"

namespace cr::sim {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr Duration kLong = 100s;

class Serving : public Scenario {
 protected:
  // A reader that can reach this server and no other.
  Client& ReaderOf(Server& server) {
    Client& reader = cluster().AddClient(server.address());
    for (const Machine other : cluster().Machines()) {
      if (other != server.machine && other != reader.machine) world().Block(reader.machine, other);
    }
    cluster().AwaitOk(reader, reader.node().connected());
    return reader;
  }
  std::vector<float> Read(Client& reader, Duration max_age, const std::vector<Key>& keys = {kKey}) {
    const worker::ReadPtr op = reader.Read({{table(), keys}}, max_age);
    cluster().AwaitOk(reader, op);
    return op->rows;
  }
  // Has every member ready to answer, with all that has been written.
  void Warm() {
    Read(client(), 0s);
    world().RunFor(300ms);
  }
  bool Answers(Client& reader, Duration max_age) {
    const worker::ReadPtr op = reader.Read({{table(), {kKey}}}, max_age);
    const bool done = world().RunUntil([&] { return op->done; }, 150ms);
    reader.node().Cancel(*op);
    return done;
  }
  // Counts the frames of pulls that each machine is sent from now on.
  void CountPulls() {
    world().tap = [this](Machine, Machine to, const Frame& frame) {
      if (frame.type == FrameType::kPull) ++pulls_[to];
    };
  }
  void Rename(TableId table, TableId replaced) {
    const std::string name = cluster().map().Find(replaced)->name;
    AwaitOk(client().node().manager().RenameTable(table, name, replaced));
  }

  std::map<Machine, int> pulls_;
};

class ServingEachLayout : public Serving, public ::testing::WithParamInterface<std::uint64_t> {};
INSTANTIATE_TEST_SUITE_P(SparseAndDense, ServingEachLayout, ::testing::Values(0, 8));

TEST_P(ServingEachLayout, NoMemberShowsRowsThatWereChangedMadeOrErasedButHaveNotCommitted) {
  Begin({}, {.dense_size = GetParam(), .initializer = {InitializerKind::kConstant, 9}});
  AwaitOk(client().Write(table(), {1, 2}, {1, 2}, nullptr, WriteKind::kSet));
  Warm();
  // Every member gets the writes, and the tail even holds them.
  b().disk.Stall(true);
  client().Write(table(), {2}, {}, nullptr, WriteKind::kErase);
  const worker::OpPtr last = client().Write(table(), {1, 3}, {10, 10});
  Settle();
  ASSERT_FALSE(last->done);
  for (Server* server : {&a(), &b(), &c()}) {
    const auto held = server->Peek({}, chain().epoch, table(), *client().map().Find(table()), {1});
    EXPECT_THAT(held.value(), ElementsAre(11));
    EXPECT_THAT(Read(ReaderOf(*server), kLong, {1, 2, 3, 4}), ElementsAre(1, 2, 9, 9));
  }
  b().disk.Stall(false);
  AwaitOk(last);
  for (Server* server : {&a(), &b(), &c()}) {
    EXPECT_THAT(Read(ReaderOf(*server), 0s, {1, 2, 3, 4}), ElementsAre(11, 9, 19, 9));
  }
}

TEST_F(Serving, AnEvictionIsHiddenUntilItCommits) {
  Begin({}, {.retention = {.max_rows = 1}});
  AwaitOk(Push(1));
  Warm();
  b().disk.Stall(true);
  Push(2, kKey + 1);
  Settle();
  for (Server* server : {&a(), &c()}) {
    EXPECT_THAT(Read(ReaderOf(*server), kLong, {kKey, kKey + 1}), ElementsAre(1, 0));
  }
}

TEST_F(Serving, AFirstReadWaitsForWhatWasWrittenBeforeItToCommit) {
  Begin();
  b().disk.Stall(true);
  Push(1);
  Settle();
  for (Server* server : {&a(), &c()}) EXPECT_FALSE(Answers(ReaderOf(*server), kLong));
}

TEST_F(Serving, ReadsGoOnBesideAnyFrozenMemberThroughItsFailover) {
  for (std::size_t place = 0; place < 3; ++place) {
    Begin({.zones = 3});
    // The reader has only ever asked the member that freezes.
    Server& frozen = *cluster().ChainOf({})[place];
    Client& reader = cluster().AddClient(kManagerAddress, frozen.zone);
    cluster().AwaitOk(reader, reader.node().connected());
    AwaitOk(Push(1));
    Read(reader, 2s);
    world().RunFor(300ms);
    frozen.Freeze(true);
    float latest = 0;
    for (const Duration end = world().now() + 4s; world().now() < end; world().RunFor(20ms)) {
      Push(1);
      const Duration began = world().now();
      latest = Read(reader, 2s)[0];
      ASSERT_LT(world().now() - began, 50ms) << "beside member " << place;
    }
    EXPECT_FALSE(InChain(frozen));
    EXPECT_GT(latest, 100);
  }
}

TEST_F(Serving, AMemberThatIsCutOffStopsOnceItsRowsAreTooOld) {
  for (std::size_t place = 0; place < 3; ++place) {
    Begin();
    Server& server = *cluster().ChainOf({})[place];
    Warm();
    cluster().Isolate(server.machine);
    Client& reader = ReaderOf(server);
    EXPECT_TRUE(Answers(reader, 1s));
    AwaitOk(Push(1));
    world().RunFor(1s);
    EXPECT_FALSE(Answers(reader, 1s));
    EXPECT_THAT(Read(reader, kLong), ElementsAre(0));
  }
}

TEST_F(Serving, AHeadAndAFollowerCannotVouchForEachOther) {
  Begin({.settings = {.min_copies = 1}});
  Warm();
  for (Server* server : {&a(), &b()}) {
    for (const Machine other : {c().machine, cluster().manager.machine, client().machine}) {
      cluster().Partition(server->machine, other);
    }
  }
  AwaitOk(Push(1));
  for (Server* server : {&a(), &b()}) EXPECT_FALSE(Answers(ReaderOf(*server), 500ms));
}

TEST_F(Serving, AMemberThatWakesFromAFreezeKnowsHowLongItSlept) {
  Begin();
  Warm();
  cluster().Isolate(c().machine);
  Client& reader = ReaderOf(c());
  c().Freeze(true);
  AwaitOk(Push(1));
  world().RunFor(2s);
  c().Freeze(false);
  EXPECT_FALSE(Answers(reader, 1s));
}

TEST_F(Serving, AnswersThatWereHeldUpDoNotMakeAMemberFresh) {
  Begin({.settings = {.failure_timeout = 60s}});
  Warm();
  Client& reader = ReaderOf(c());
  // The tail asks, and the answers arrive only much later, after which it is cut off.
  for (Server* other : {&a(), &b()}) world().Block(other->machine, c().machine);
  world().RunFor(3s);
  for (Server* other : {&a(), &b()}) {
    world().Block(c().machine, other->machine);
    world().Unblock(other->machine, c().machine);
  }
  Settle();
  EXPECT_FALSE(Answers(reader, 2s));
  EXPECT_TRUE(Answers(reader, 4s));
}

TEST_F(Serving, AJoinerAnswersOnlyOnceItIsInSync) {
  Begin({.settings = {.copy_bytes_per_second = 1000}, .tuning = {.page_bytes = 64}});
  const std::vector<Key> keys = Fill(200, 1);
  Warm();
  c().ReplaceDisk();
  c().Start();
  cluster().Await([&] { return Joining(c()); }, "a joiner");
  Settle();
  Client& reader = ReaderOf(c());
  EXPECT_FALSE(Answers(reader, kLong));
  EXPECT_THAT(Read(client(), 0s, keys), Each(1));
  ASSERT_TRUE(Joining(c()));
  AwaitInSync(c());
  EXPECT_THAT(Read(reader, kLong, keys), Each(1));
}

TEST_F(Serving, ADeposedHeadNeverShowsWhatOnlyItHad) {
  Begin();
  Warm();
  Client& writer = Connect();
  cluster().AwaitOk(writer, writer.Write(table(), {kKey}, {1}));
  for (const Machine other : {b().machine, c().machine, cluster().manager.machine}) {
    cluster().Partition(a().machine, other);
  }
  writer.Write(table(), {kKey}, {100});
  Settle();
  writer.Kill();
  AwaitRemoval(a());
  // The new head gives the same index to another delta, and commits it.
  AwaitOk(Push(2));
  Client& reader = ReaderOf(a());
  EXPECT_LE(Read(reader, kLong)[0], 1);
  for (const Machine other : {b().machine, c().machine, cluster().manager.machine}) {
    world().Unblock(a().machine, other);
    world().Unblock(other, a().machine);
  }
  AwaitInSync(a());
  EXPECT_THAT(Read(reader, kLong), ElementsAre(3));
}

TEST_F(Serving, ARollbackFailsAReader) {
  Begin({.settings = {.durability = Durability::kAsync, .flush_interval = 100s}});
  AwaitOk(Push(1));
  Client& reader = Connect();
  EXPECT_THAT(Read(reader, kLong), ElementsAre(1));
  for (Server* server : {&a(), &b(), &c()}) server->Crash();
  const worker::ReadPtr op = reader.Read({{table(), {kKey}}}, kLong);
  for (Server* server : {&a(), &b(), &c()}) server->Start();
  EXPECT_TRUE(absl::IsDataLoss(cluster().Await(reader, op)));
}

TEST_F(Serving, AReaderNeedsNoManagerAndNoSession) {
  Begin();
  AwaitOk(Push(1));
  cluster().manager.Crash();
  Client& reader = cluster().AddClient(b().address());
  cluster().AwaitOk(reader, reader.node().connected());
  cluster().AwaitOk(reader, reader.node().manager().SyncWithAny());
  world().RunFor(10s);
  EXPECT_THAT(Read(reader, 0s), ElementsAre(1));
  EXPECT_THAT(MessageOf(cluster().Await(reader, reader.node().manager().Sync())),
              HasSubstr("is a server, not a manager"));
}

TEST_F(Serving, AReaderKeepsToItsZoneOrElseSpreadsItsPulls) {
  Begin({.zones = 3, .settings = {.arcs = 8}});
  const std::vector<Key> keys = Fill(100, 1);
  Warm();
  Client& local = cluster().AddClient(kManagerAddress, b().zone);
  cluster().AwaitOk(local, local.node().connected());
  CountPulls();
  for (int i = 0; i < 20; ++i) EXPECT_THAT(Read(local, 2s, keys), Each(1));
  EXPECT_GE(pulls_[b().machine], 20);
  EXPECT_LE(pulls_[a().machine] + pulls_[c().machine], 1);
  pulls_.clear();
  for (int i = 0; i < 90; ++i) Read(client(), 2s, keys);
  for (Server* server : {&a(), &b(), &c()}) EXPECT_GT(pulls_[server->machine], 10);
}

TEST_F(Serving, OnlyTablesThatAreReadThisWayKeepEarlierRowsAndOnlyForAWhile) {
  Begin();
  const TableId other = cluster().CreateTable({});
  Settle();
  AwaitOk(client().Write(other, {kKey}, {1}));
  Warm();
  for (Server* server : {&a(), &b(), &c()}) {
    EXPECT_TRUE(server->KeepsEarlierRows({}, table()));
    EXPECT_FALSE(server->KeepsEarlierRows({}, other));
  }
  world().RunFor(61s);
  for (Server* server : {&a(), &b(), &c()}) EXPECT_FALSE(server->KeepsEarlierRows({}, table()));
}

TEST_F(Serving, WithNoMemoryForEarlierRowsTheHeadAnswersOnceItsRowsHaveCommitted) {
  Begin({.tuning = {.earlier_rows_bytes_max = 0}});
  Warm();
  const auto dropped = Watch(Probe::kEarlierRowsDropped);
  b().disk.Stall(true);
  Push(1);
  Settle();
  const worker::ReadPtr op = client().Read({{table(), {kKey}}}, kLong);
  Settle();
  EXPECT_GT(dropped(), 0);
  EXPECT_FALSE(op->done);
  b().disk.Stall(false);
  AwaitOk(op);
  EXPECT_THAT(op->rows, ElementsAre(1));
}

TEST_F(Serving, APullThatIsUnderWayDuringASwapShowsOnlyTheNewTable) {
  for (const std::optional<Duration> max_age : {std::optional(kLong), std::optional<Duration>()}) {
    Begin({.servers = 2, .settings = {.arcs = 4, .replicas = 1, .min_copies = 1}});
    const std::vector<Key> keys = Fill(40, 1);
    const TableId fresh = cluster().CreateTable({.name = "fresh"});
    Settle();
    AwaitOk(client().Write(fresh, keys, std::vector<float>(keys.size(), 2)));
    Client& reader = Connect();
    world().Block(reader.machine, a().machine);
    const worker::ReadPtr op = reader.Read({{table(), keys}}, max_age);
    Settle();
    ASSERT_THAT(op->rows, ::testing::Contains(1));
    ASSERT_FALSE(op->done);
    Rename(fresh, table());
    world().UnblockAll();
    cluster().AwaitOk(reader, op);
    EXPECT_THAT(op->rows, Each(2));
  }
}

TEST_F(Serving, AReaderThatMissedSeveralSwapsFindsTheLastTableButNotOneMadeAfterADrop) {
  Begin();
  const std::string name = client().map().Find(table())->name;
  Client& reader = Connect();
  reader.Freeze(true);
  TableId current = table();
  // There are more changes than the manager keeps differences for.
  for (int value = 1; value <= 40; ++value) {
    const TableId next = cluster().CreateTable({.name = "next"});
    AwaitOk(client().node().manager().Sync());
    AwaitOk(client().Write(next, {kKey}, {static_cast<float>(value)}));
    Rename(next, std::exchange(current, next));
  }
  cluster().Isolate(reader.machine);
  world().Cut(reader.machine, cluster().manager.machine);
  reader.Freeze(false);
  const worker::ReadPtr op = reader.Read({{table(), {kKey}}}, kLong);
  world().UnblockAll();
  cluster().AwaitOk(reader, op);
  EXPECT_THAT(op->rows, ElementsAre(40));

  reader.Freeze(true);
  AwaitOk(client().node().manager().DropTable(current));
  cluster().CreateTable({.name = name});
  Settle();
  const worker::ReadPtr late = reader.Read({{current, {kKey}}}, kLong);
  reader.Freeze(false);
  EXPECT_TRUE(absl::IsNotFound(cluster().Await(reader, late)));
}

TEST_F(Serving, ALateCopyOfARenameDropsNoLaterTable) {
  Begin();
  const std::string name = client().map().Find(table())->name;
  const TableId first = cluster().CreateTable({.name = "first"});
  const TableId second = cluster().CreateTable({.name = "second"});
  Rename(first, table());
  AwaitOk(client().node().manager().RenameTable(first, "aside", {}));
  AwaitOk(client().node().manager().RenameTable(second, name, {}));
  const worker::OpPtr late = client().node().manager().RenameTable(first, name, table());
  EXPECT_TRUE(absl::IsAlreadyExists(cluster().Await(client(), late)));
  EXPECT_EQ(cluster().map().TableNamed(name), second);
}

}  // namespace
}  // namespace cr::sim
