
#include <algorithm>
#include <atomic>
#include <cmath>
#include <fstream>
#include <limits>
#include <numeric>
#include <random>

#include "tests/support/heap.h"
#include "tests/worker/sdk_fixture.h"

namespace chainring {
namespace {

using Tables = SharedCluster;
constexpr Key kGreatest = std::numeric_limits<Key>::max();
constexpr float kHuge = std::numeric_limits<float>::max();

Keys FirstKeys(std::size_t count) {
  Keys keys(count);
  std::iota(keys.begin(), keys.end(), Key{0});
  return keys;
}

std::vector<std::pair<Key, Floats>> Scanned(const Table& table,
                                            std::optional<std::pair<Key, Key>> range = {}) {
  std::vector<std::pair<Key, Floats>> all;
  const auto visit = [&](std::span<const Key> keys, std::span<const float> rows) {
    for (std::size_t i = 0; i < keys.size(); ++i) {
      const std::span<const float> row = rows.subspan(i * table.Dim(), table.Dim());
      all.emplace_back(keys[i], Floats(row.begin(), row.end()));
    }
    return true;
  };
  range ? table.Scan(range->first, range->second, visit) : table.Scan(visit);
  return all;
}

TEST_F(Tables, RandomWritesMatchAModelWithoutBeingWaitedFor) {
  constexpr Key kSize = 200;
  for (const Key dense_size : {Key{0}, kSize}) {
    SCOPED_TRACE(dense_size);
    const Table table =
        client_.Table(name_ + std::to_string(dense_size),
                      {.dim = 3, .dense_size = dense_size, .initializer = Constant(7)});
    std::map<Key, Floats> model;
    const auto rows_of = [&](const Keys& keys) {
      Floats rows;
      for (const Key key : keys) {
        const Floats row = model.contains(key) ? model[key] : Floats(3, 7);
        rows.insert(rows.end(), row.begin(), row.end());
      }
      return rows;
    };
    std::mt19937_64 random(dense_size);
    for (int step = 0; step < 300; ++step) {
      Keys keys(random() % 40);
      const bool run = random() % 2 == 0;
      const Key first = random() % (kSize - keys.size() + 1);
      for (std::size_t i = 0; i < keys.size(); ++i) keys[i] = run ? first + i : random() % kSize;
      Floats values(3 * keys.size());
      for (float& value : values) value = static_cast<float>(random() % 9);
      enum Kind { kPush, kPushPull, kSet, kErase };
      const auto kind = static_cast<Kind>(random() % 4);
      for (std::size_t i = 0; i < values.size(); ++i) {
        float& stored = model.try_emplace(keys[i / 3], 3, 7).first->second[i % 3];
        stored = kind == kSet ? values[i] : stored + values[i];
      }
      if (kind == kPush) run ? table.PushRange(first, values) : table.Push(keys, values);
      if (kind == kSet) run ? table.SetRange(first, values) : table.Set(keys, values);
      if (kind == kPushPull) {
        ASSERT_EQ((run ? table.PushPullRange(first, values) : table.PushPull(keys, values)).Wait(),
                  rows_of(keys));
      }
      if (kind == kErase) {
        table.Erase(keys);
        for (const Key key : keys) model.erase(key);
      }
      if (step % 3 != 0) continue;
      ASSERT_EQ(run ? table.PullRange(first, first + keys.size()) : table.Pull(keys),
                rows_of(keys));
    }
    for (Key key = 0; key < dense_size; ++key) model.try_emplace(key, 3, 7);
    using List = std::vector<std::pair<Key, Floats>>;
    EXPECT_EQ(Scanned(table), List(model.begin(), model.end()));
    EXPECT_EQ(Scanned(table, {{50, 120}}), List(model.lower_bound(50), model.lower_bound(120)));
  }
}

TEST_F(Tables, UnderAssignTheLastValueOfAKeyWins) {
  const Table table = client_.Table(name_, {.updater = Assign()});
  table.Push(Keys{kGreatest, 0, kGreatest}, Floats{kHuge, 2, kHuge / 2});
  EXPECT_THAT(table.Pull(Keys{0, kGreatest, 0}), ElementsAre(2, kHuge / 2, 2));
  EXPECT_EQ(Scanned(table).back().first, kGreatest);
}

TEST_F(Tables, ARequestOfManyFramesArrivesWholeAndAScanCanStopEarly) {
  const Table table = client_.Table(name_, {.dim = 1024});
  const Keys keys = FirstKeys(6000);
  Floats values(keys.size() * 1024);
  std::iota(values.begin(), values.end(), 0.0F);
  EXPECT_TRUE(table.PushPull(keys, values).Wait() == values);
  int batches = 0;
  table.Scan([&](std::span<const Key> some, std::span<const float>) {
    EXPECT_LT(some.size(), keys.size());
    return ++batches < 2;
  });
  EXPECT_EQ(batches, 2);
  client_.DropTable(name_);
}

TEST_F(Tables, BadInputIsNamedAndChangesNothing) {
  const Table table = client_.Table("bad", {.dim = 2});
  const Table dense = client_.Table("bad dense", {.dense_size = 10});
  const Table sequential = client_.Table("bad sequential", {.delay = Delay::Sequential()});
  const float nan = std::nanf("");
  const float infinity = std::numeric_limits<float>::infinity();
  Floats room(3);
  const std::vector<std::pair<std::string, std::function<void()>>> cases{
      {"2 keys need 4 values, not 3",
       [&] {
         table.Push(Keys{1, 2}, Floats{1, 1, 1});
       }},
      {"0 keys need 0 values, not 2",
       [&] {
         table.Set(Keys{}, Floats{1, 1});
       }},
      {"3 values are not whole rows",
       [&] {
         table.PushRange(0, Floats{1, 1, 1});
       }},
      {"need room for 2 values, not 3", [&] { table.Pull(Keys{1}, room); }},
      {"key 2 of table 'bad' is NaN",
       [&] {
         table.Push(Keys{1, 2}, Floats{1, 1, 1, nan});
       }},
      {"key 9 of table 'bad dense' is infinite",
       [&] {
         dense.SetRange(8, Floats{1, -infinity});
       }},
      {"repeated key 5",
       [&] {
         table.Push(Keys{1, 5, 5}, Floats{1, 1, 1, kHuge, 1, kHuge});
       }},
      {"key 10 is outside",
       [&] {
         dense.PushPull(Keys{1, 10}, Floats{1, 1});
       }},
      {"key 10 is outside",
       [&] {
         dense.PushRange(9, Floats{1, 1});
       }},
      {"key 11 is outside", [&] { dense.Pull(Keys{11}); }},
      {"runs past the dense table", [&] { dense.PullRange(0, 11); }},
      {"run past the greatest key",
       [&] {
         table.PushRange(kGreatest, Floats{1, 1, 1, 1});
       }},
      {"ends before it begins", [&] { table.PullRangeAsync(5, 4); }},
      {"ends before it begins",
       [&] {
         Scanned(table, {{5, 4}});
       }},
      {"scan it instead", [&] { table.PullRange(0, kGreatest); }},
      {"only a worker may push", [&] { sequential.Push(Keys{1}, Floats{1}); }},
      {"a timeout must be a number", [&] { table.Pull(Keys{1}, Seconds{nan}); }},
      {"a table name must be", [&] { client_.Table(""); }},
      {"dim must be", [&] { client_.Table("t", {.dim = 0}); }},
      {"the delay must be", [&] { client_.Table("t", {.delay = -1}); }},
      {"there is no updater 'magic'", [&] { client_.Table("t", {.updater = Updater{"magic"}}); }},
      {"has no setting 'lr'", [&] { table.Configure({.lr = 1}); }},
      {"to or from sequential", [&] { sequential.Configure({.delay = 3}); }},
      {"a group's size", [&] { client_.Join("g", {.size = 0}); }},
      {"rank 2 is not below", [&] { client_.Join("g", {.size = 2, .rank = 2}); }},
      {"this Table is empty", [&] { Table().Pull(Keys{1}); }},
      {"this Pending is empty", [&] { Pending().Wait(); }},
  };
  for (const auto& [words, call] : cases) {
    EXPECT_THAT(MessageOf<InvalidArgument>(call), HasSubstr(words));
  }
  EXPECT_TRUE(Scanned(table).empty());
  EXPECT_EQ(dense.PullRange(0, 10), Floats(10));
  EXPECT_THROW(client_.OpenTable("t"), NotFound);
  sequential.Set(Keys{1, 2}, Floats{4, 5});
  sequential.Erase(Keys{2});
  EXPECT_THAT(sequential.Pull(Keys{1, 2}), ElementsAre(4, 0));
}

TEST_F(Tables, OpeningWithOtherSettingsNamesTheDifference) {
  const Table table = client_.Table(
      name_, {.dim = 4, .updater = Sgd({.lr = 0.5}), .delay = 2, .attributes = {{"a", "1"}}});
  const std::vector<std::pair<std::string, TableOptions>> cases{
      {"dim 4, not 8; seed 0, not 1", {.dim = 8, .seed = 1}},
      {"sparse keys, not 5 dense keys", {.dense_size = 5}},
      {"updater sgd, not adam", {.updater = Adam({.beta1 = 0.5})}},
      {"momentum 0, not 0.9", {.updater = Sgd({.momentum = 0.9})}},
      {"initializer zeros, not uniform(0, 1)", {.initializer = Uniform(0, 1)}},
      {"delay 2, not sequential", {.delay = Delay::Sequential()}},
  };
  for (const auto& c : cases) {
    EXPECT_THAT(MessageOf<SettingsMismatch>([&] { client_.Table(name_, c.second); }),
                HasSubstr(c.first));
  }

  table.Configure({.lr = 1, .delay = Delay::Eventual(), .attributes = {{"a", ""}, {"b", "2"}}});
  EXPECT_EQ(table.Settings().delay, Delay::Eventual());
  EXPECT_EQ(table.Settings().attributes, (std::map<std::string, std::string>{{"b", "2"}}));
  EXPECT_THAT(table.PushPull(Keys{1}, Floats(4, 3)).Wait(), ElementsAre(-3, -3, -3, -3));
}

TEST_F(Tables, HandlesOutliveADroppedTableAndAClosedClient) {
  const Table dropped = client_.Table(name_);
  dropped.Push(Keys{1}, Floats{1}).Wait();
  client_.DropTable(name_);
  const Table table = client_.Table(name_);
  EXPECT_THROW(dropped.Pull(Keys{1}), NotFound);
  EXPECT_THROW(dropped.Push(Keys{1}, Floats{1}), NotFound);
  EXPECT_THROW(dropped.Settings(), NotFound);

  const Pending push = table.Push(Keys{1}, Floats{5});
  client_ = ConnectTo(*cluster_);
  EXPECT_TRUE(push.Done()) << "closing flushes";
  EXPECT_THROW(table.Pull(Keys{1}), SessionEnded);
  EXPECT_THROW(table.Push(Keys{1}, Floats{1}), SessionEnded);
  EXPECT_THAT(client_.OpenTable(name_).Pull(Keys{1}), ElementsAre(5));
  client_.Close();
  EXPECT_THROW(client_.Tables(), SessionEnded);
  EXPECT_THROW(client_.Join(name_), SessionEnded);
}

TEST_F(Tables, ManyThreadsShareOneClient) {
  constexpr std::uint32_t kThreads = 8;
  constexpr int kSteps = 200;
  const Table table = client_.Table(name_);
  std::atomic<int> called = 0;
  InParallel(kThreads, [&](std::uint32_t thread) {
    const Keys keys{thread, 100};
    for (int step = 1; step <= kSteps; ++step) {
      const Pending push = table.Push(keys, Floats{1, 1});
      push.Then([&](const std::exception_ptr& error) { called += error ? 0 : 1; });
      if (thread % 4 == 0) push.Wait();
      if (thread % 4 == 1) client_.Flush();
      if (thread % 4 == 2) continue;
      ASSERT_EQ(table.Pull(keys)[0], step);
    }
  });
  EXPECT_THAT(table.Pull(Keys{100}), ElementsAre(kThreads * kSteps));
  client_.Close();
  EXPECT_EQ(called, kThreads * kSteps);
}

TEST_F(Tables, CallbacksNeedNoWaiterAndMayUseOrCloseTheClient) {
  const Table table = client_.Table(name_);
  std::atomic<bool> done = false;
  std::function<void(float)> step = [&](float count) {
    table.PushPull(Keys{1}, Floats{1})
        .Then([&, count](const std::exception_ptr& error, std::span<const float> rows) {
          EXPECT_FALSE(error);
          EXPECT_THAT(Floats(rows.begin(), rows.end()), ElementsAre(count));
          EXPECT_THAT(table.Pull(Keys{1}), ElementsAre(count));
          if (count < 50) return step(count + 1);
          client_.Close();
          done = true;
        });
  };
  step(1);
  ASSERT_TRUE(Eventually([&] { return done.load(); }));
  EXPECT_THROW(table.Pull(Keys{1}), SessionEnded);
}

TEST(Connecting, BadOptionsAndAnAbsentManagerAreNamed) {
  LocalCluster cluster({.servers = 0, .replicas = 1, .secret = "the right secret"});
  const std::string address = cluster.address();
  const cr::testing::TempDir dir;
  std::ofstream(dir / "wrong") << "the wrong secret";
  std::ofstream(dir / "right") << "the right secret";
  EXPECT_THAT(MessageOf<ConnectionError>([&] { Connect(address, {.secret_file = dir / "wrong"}); }),
              HasSubstr("secret"));
  EXPECT_THAT(MessageOf<InvalidArgument>([&] { Connect(address, {.secret_file = dir / "none"}); }),
              HasSubstr(dir / "none"));
  EXPECT_THAT(MessageOf<InvalidArgument>([&] { Connect("127.0.0.1:port"); }),
              HasSubstr("127.0.0.1:port"));
  EXPECT_THROW(Connect(address + ","), InvalidArgument);
  EXPECT_THROW(Connect(address, {.timeout = Seconds{0}}), InvalidArgument);
  EXPECT_THROW(Connect(address, {.session_timeout = Seconds{0.01}}), InvalidArgument);

  const LocalCluster other({.servers = 0, .replicas = 1, .secret = "the right secret"});
  cluster.StopManager();
  EXPECT_THAT(MessageOf<ConnectionError>([&] { Connect(address, {.timeout = kBrief}); }),
              HasSubstr("the manager at " + address));
  EXPECT_TRUE(
      Connect(address + "," + other.address(), {.secret_file = dir / "right"}).Tables().empty());
}

TEST(Faults, ATimedOutPushIsAppliedOnceAndATimedOutPullWritesNothing) {
  LocalCluster cluster({.servers = 0, .replicas = 1});
  Client client = ConnectTo(cluster);
  EXPECT_TRUE(TimesOutSaying("--replicas", [&] { cr::worker::Verify(client, kBrief); }));
  cluster.StartServer(0);
  const Table table = client.Table("t");
  cluster.StopServer(0);
  const Pending push = table.Push(Keys{1}, Floats{1});
  EXPECT_TRUE(TimesOutSaying("is down, and waits for server 1", [&] { push.Wait(kBrief); }));
  Floats out{-1};
  EXPECT_THROW(table.Pull(Keys{1}, out, kBrief), Timeout);
  cluster.StartServer(0);
  push.Wait();
  EXPECT_THAT(table.Pull(Keys{1}), ElementsAre(1));
  EXPECT_THAT(out, ElementsAre(-1));
}

TEST(Faults, WritesBlockWhileTheQueueIsFull) {
  LocalCluster cluster({.servers = 1});
  Client client = ConnectTo(cluster);
  const Table table = client.Table("t", {.dense_size = 8});
  cluster.StopServer(0);
  // Each push is eight slices, and a slice counts for a little over 4 KiB of the 256 MiB.
  constexpr int kRoom = (256 << 20) / (8 * (4096 + 8)) + 1;
  std::atomic<int> pushes = 0;
  InParallel(2, [&](std::uint32_t thread) {
    for (; thread == 0 && pushes < kRoom + 100; ++pushes) table.PushRange(0, Floats(8, 1));
    if (thread == 0) return;
    EXPECT_TRUE(Eventually([&] { return pushes >= kRoom; }));
    EXPECT_THROW(client.Flush(kBrief), Timeout);
    EXPECT_EQ(pushes, kRoom);
    cluster.StartServer(0);
  });
  EXPECT_EQ(table.PullRange(0, 8), Floats(8, kRoom + 100));
}

TEST(Faults, StoppedServersAndAStoppedManagerGoUnseen) {
  LocalCluster cluster;
  Client client = ConnectTo(cluster);
  const Table table = client.Table("t");
  const Keys keys = FirstKeys(500);
  std::atomic<int> pushes = 0;
  std::atomic<bool> stop = false;
  const auto goes_on = [&] {
    return Eventually([&, before = pushes.load()] { return pushes > before + 20; });
  };
  InParallel(2, [&](std::uint32_t thread) {
    while (thread == 0 && !stop) {
      for (int i = 0; i < 3; ++i) table.Push(keys, Floats(keys.size(), 1));
      ASSERT_EQ(table.Pull(keys), Floats(keys.size(), static_cast<float>(pushes += 3)));
    }
    if (thread == 0) return;
    for (std::size_t server = 0; server < 3; ++server) {
      EXPECT_TRUE(BecomesHealthy(client));
      cluster.StopServer(server);
      EXPECT_TRUE(goes_on());
      cluster.StartServer(server);
    }
    EXPECT_TRUE(BecomesHealthy(client));
    const cr::worker::Verification verified = cr::worker::Verify(client);
    EXPECT_EQ(verified.copies, 3 * verified.arcs);
    EXPECT_TRUE(verified.differences.empty());
    cluster.StopManager();
    EXPECT_TRUE(goes_on());
    cluster.StartManager();
    stop = true;
  });
  EXPECT_EQ(client.Tables().size(), 1);

  EXPECT_TRUE(BecomesHealthy(client));
  const std::string address = cluster.ServerAddress(2);
  cluster.StopServer(1);
  cluster.StopServer(2);
  const Pending push = table.Push(keys, Floats(keys.size(), 1));
  EXPECT_TRUE(TimesOutSaying("has 1 of the 2 copies", [&] { push.Wait(kBrief); }));
  EXPECT_TRUE(TimesOutSaying(address, [&] { push.Wait(kBrief); }));
  cluster.StartServer(1);
  EXPECT_EQ(table.Pull(keys), Floats(keys.size(), static_cast<float>(pushes + 1)));
}

TEST(Faults, DrainEmptiesAServerAndReviveEndsSessions) {
  LocalCluster cluster({.servers = 2, .replicas = 1});
  Client client = ConnectTo(cluster);
  const Table table = client.Table("t");
  table.PushRange(0, Floats(100, 1)).Wait();
  cr::ServerId first{};
  ASSERT_TRUE(Eventually([&] {
    const auto [map, report] = cr::worker::GetReport(client);
    for (const auto& [id, server] : map.servers) {
      if (server.address == cluster.ServerAddress(0)) first = id;
    }
    return map.servers.size() == 2 && report.healthy;
  }));
  cr::worker::Drain(client, first);
  cluster.StopServer(0);
  EXPECT_EQ(table.PullRange(0, 100), Floats(100, 1));

  cluster.StopServer(1);
  EXPECT_TRUE(TimesOutSaying("is down", [&] { table.PullRange(0, 100, kBrief); }));
  cluster.StartServer(2);
  ASSERT_TRUE(Eventually(
      [&] { return cr::worker::GetReport(client).map.root.last_server == cr::ServerId{3}; }));
  EXPECT_EQ(cr::worker::Revive(client, {}, true).size(), 8);
  EXPECT_THAT(MessageOf<SessionEnded>([&] { table.Push(Keys{1}, Floats{1}); }),
              HasSubstr("rolled back"));
  EXPECT_THROW(client.Close(), SessionEnded);
  EXPECT_THAT(ConnectTo(cluster).OpenTable("t").Pull(Keys{1}), ElementsAre(0));
}

class Full : public ::testing::Test {
 protected:
  void SetUp() override {
    const char* full = std::getenv("CHAINRING_TEST_FULL");
    if (full == nullptr || std::string(full) != "1")
      GTEST_SKIP() << "not for this run: it needs --full";
  }
};

TEST_F(Full, ARequestOverTwoGibibytesWorks) {
#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
  GTEST_SKIP() << "not for this run: a sanitizer would multiply the memory that this takes";
#endif
  const LocalCluster cluster({.servers = 1, .durability = cr::Durability::kAsync});
  Client client = ConnectTo(cluster);
  constexpr std::size_t kDim = 4096;
  const Table table = client.Table("t", {.dim = kDim});
  const Keys keys = FirstKeys((std::size_t{1} << 29) / kDim + 100);
  Floats values(keys.size() * kDim);
  for (const Key key : keys) values[key * kDim + key % kDim] = static_cast<float>(key);
  table.Push(keys, values).Wait(Seconds{600});
  for (const Key key : keys) values[key * kDim + key % kDim] = -1;
  table.Pull(keys, values, Seconds{600});
  for (const Key key : keys) ASSERT_EQ(values[key * kDim + key % kDim], static_cast<float>(key));
}

TEST_F(Full, MemoryStaysLevelOverMillionsOfRequests) {
#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
  GTEST_SKIP() << "not for this run: a sanitizer has an allocator of its own";
#endif
  const LocalCluster cluster({.servers = 1, .durability = cr::Durability::kAsync});
  Client client = ConnectTo(cluster);
  const Table table = client.Table("t", {.delay = 4});
  Worker worker = client.Join("job");
  const Floats one{1};
  const auto bytes_after = [&](int rounds) {
    for (int round = 0; round < rounds; ++round) {
      for (Key key = 0; key < 100; ++key) {
        table.Push({&key, 1}, one);
        worker.PushPull(table, {&key, 1}, one);
      }
      worker.NextIteration();
      worker.Flush();
      client.Flush();
    }
    return cr::HeapStatistics().uordblks;
  };
  const std::size_t before = bytes_after(500);
  EXPECT_LT(bytes_after(7000), before + (std::size_t{8} << 20));
}

}  // namespace
}  // namespace chainring
