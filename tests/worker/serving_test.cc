// Pulls with a MaxAge, and swaps, through the public API.
#include <atomic>
#include <cmath>
#include <numeric>

#include "tests/support/temp_dir.h"
#include "tests/worker/sdk_fixture.h"

namespace chainring {
namespace {

using ::testing::Each;

constexpr MaxAge kNow{Seconds{0}};
constexpr MaxAge kAnyAge{Seconds{INFINITY}};

class Serving : public SharedCluster {
 protected:
  Serving() { std::iota(keys_.begin(), keys_.end(), 0); }

  Table Filled(const std::string& name, float value, const TableOptions& options = {}) {
    Table table = client_.Table(name, options);
    table.Set(keys_, Floats(keys_.size() * table.Dim(), value)).Wait();
    return table;
  }

  Keys keys_ = Keys(200);
  const cr::testing::TempDir folder_;
};

TEST_F(Serving, EveryFormOfPullGivesWhatTheHeadsWould) {
  const Table sparse = client_.Table(
      name_,
      {.dim = 3, .initializer = Normal(0, 1), .filters = Filters{.keys = true, .lz4 = true}});
  const Table dense = client_.Table(name_ + "-dense", {.dense_size = 1'000'000});
  const Table plain = Filled(name_ + "-plain", 5);
  sparse.Push(Keys{7, 9}, Floats{1, 2, 3, 4, 5, 6}).Wait();
  Floats ramp(1'000'000);
  std::iota(ramp.begin(), ramp.end(), 0);
  dense.SetRange(0, ramp).Wait();

  const Keys keys{9, 8, 7, 9};
  Floats out(12);
  sparse.Pull(keys, out, kNow);
  EXPECT_EQ(out, sparse.Pull(keys));
  EXPECT_EQ(sparse.PullAsync(keys, kAnyAge).Wait(), out);
  EXPECT_EQ(sparse.PullRange(5, 11, kNow), sparse.PullRange(5, 11));
  EXPECT_TRUE(dense.PullRangeAsync(0, ramp.size(), kNow).Wait() == ramp);
  EXPECT_TRUE(sparse.Pull(Keys{}, kNow).empty());
  const std::vector<TableKeys> parts{{plain, keys}, {plain, keys_}, {dense, keys}, {sparse, keys}};
  EXPECT_EQ(client_.PullMany(parts, kNow), client_.PullMany(parts));
  EXPECT_EQ(client_.PullManyAsync(parts, kNow).Wait(), client_.PullManyAsync(parts).Wait());

  for (const double age : {-1.0, double{NAN}}) {
    EXPECT_THAT(MessageOf<InvalidArgument>([&] { plain.Pull(keys, MaxAge(Seconds{age})); }),
                HasSubstr("max_age must be 0 seconds or more"));
  }
  client_.DropTable(name_);
  EXPECT_THROW(sparse.Pull(keys, kAnyAge), NotFound);
}

TEST_F(Serving, ReadersCarryOnThroughEachKindOfSwapAndNeverSeeAMixture) {
  const Table model = Filled(name_, 1);
  model.Export(folder_ / "one.safetensors");
  model.Set(keys_, Floats(keys_.size(), 2)).Wait();
  client_.Snapshot(folder_ / "two");

  Client other = ConnectTo(*cluster_);
  const Table served = other.OpenTable(name_);
  std::atomic<bool> over = false;
  InParallel(3, [&](std::uint32_t thread) {
    while (thread > 0 && !over) {
      const Floats rows =
          thread == 1 ? served.Pull(keys_, kAnyAge) : served.PullAsync(keys_).Wait();
      ASSERT_THAT(rows, Each(rows[0]));
      ASSERT_NE(rows[0], 0);
    }
    if (thread > 0) return;
    const std::shared_ptr<void> finish(nullptr, [&](void*) { over = true; });
    const auto expect = [&](float value) {
      EXPECT_THAT(model.Pull(keys_, kAnyAge), Each(value));
      EXPECT_TRUE(Eventually([&] { return served.Pull(keys_, kAnyAge)[0] == value; }));
    };
    for (int round = 0; round < 3; ++round) {
      client_.ImportTable(name_, folder_ / "one.safetensors");
      expect(1);
      client_.Restore(folder_ / "two", {.tables = {name_}, .replace = true});
      expect(2);
      Filled(name_ + "-next", 3, {.updater = Assign()});
      client_.RenameTable(name_ + "-next", name_, /*replace=*/true);
      expect(3);
    }
  });
  // The handle takes the new table's settings, and here its rule for repeated keys.
  model.Push(Keys{1, 1}, Floats{5, 6}).Wait();
  EXPECT_THAT(model.Pull(Keys{1}), ElementsAre(6));
}

TEST_F(Serving, ASwapThatFailsOrIsRefusedLeavesTheOldTableWhole) {
  const Table model = Filled(name_, 1);
  model.Export(folder_ / "one.txt");
  client_.Snapshot(folder_ / "one");
  model.Set(keys_, Floats(keys_.size(), 2)).Wait();

  std::atomic<bool> stop = false;
  Client hasty = Connect(cluster_->address(), {.timeout = Seconds{120},
                                               .session_timeout = Seconds{120},
                                               .interrupted = [&] { return stop.load(); }});
  const TransferObserver interrupt{[&](const TransferProgress&) { stop = true; }};
  EXPECT_THAT(MessageOf<Error>([&] {
                hasty.ImportTable(name_, folder_ / "one.txt", {false, interrupt});
              }),
              HasSubstr("the table is as it was"));
  stop = false;

  client_.Table(name_ + "-wide", {.dim = 2});
  EXPECT_THAT(MessageOf<InvalidArgument>([&] { client_.RenameTable(name_ + "-wide", name_); }),
              HasSubstr("already exists"));
  EXPECT_THAT(
      MessageOf<InvalidArgument>([&] { client_.RenameTable(name_ + "-wide", name_, true); }),
      HasSubstr("is sparse with dim 1"));
  const RestoreOptions over_wide{.tables = {name_}, .new_name = name_ + "-wide", .replace = true};
  EXPECT_THAT(MessageOf<Error>([&] { client_.Restore(folder_ / "one", over_wide); }),
              HasSubstr("is sparse with dim 2"));
  EXPECT_THROW(client_.RenameTable(name_ + "-none", name_, true), NotFound);
  client_.RenameTable(name_, name_, true);
  EXPECT_THAT(client_.OpenTable(name_).Pull(keys_), Each(2));
}

TEST_F(Serving, AScanDoesNotGoOnInTheTableThatReplacedItsOwn) {
  const TableOptions options{.dim = 1 << 16, .dense_size = 40};
  const Table model = client_.Table(name_, options);
  client_.Table(name_ + "-next", options);
  const auto swap = [&](std::span<const Key>, std::span<const float>) {
    client_.RenameTable(name_ + "-next", name_, true);
    return true;
  };
  EXPECT_THAT(MessageOf<NotFound>([&] { model.Scan(swap); }), HasSubstr("dropped"));
}

TEST(ServingAlone, AReaderConnectsThroughAServerWhileTheManagerIsDown) {
  LocalCluster cluster;
  ConnectTo(cluster).Table("t").Push(Keys{1}, Floats{2}).Wait();
  cluster.StopManager();
  const ConnectOptions options{.timeout = Seconds{120}, .session_timeout = Seconds{120}};
  Client reader = Connect(cluster.ServerAddress(1), options);
  EXPECT_THAT(reader.OpenTable("t").Pull(Keys{1}, kNow), ElementsAre(2));
  EXPECT_EQ(reader.Table("t", {.dim = 1}).Dim(), 1);
  EXPECT_THROW(reader.OpenTable("none"), NotFound);
  EXPECT_THAT(MessageOf<ConnectionError>([&] { reader.Table("new"); }),
              HasSubstr("is a server, not a manager"));

  // A client that has both kinds of address turns to the manager when it needs to.
  cluster.StartManager();
  Client both = Connect(cluster.ServerAddress(0) + "," + cluster.address(), options);
  both.Table("new").Push(Keys{1}, Floats{3}).Wait();
  EXPECT_THAT(reader.OpenTable("new").Pull(Keys{1}, kNow), ElementsAre(3));
}

}  // namespace
}  // namespace chainring
