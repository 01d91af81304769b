// The calls on many tables, and lent values, through the public classes.

#include <cmath>
#include <memory>
#include <numeric>

#include "tests/worker/sdk_fixture.h"

namespace chainring {
namespace {

using ::testing::Each;
using ::testing::IsEmpty;

class ManyTables : public SharedCluster {
 protected:
  chainring::Table Make(const std::string& suffix, const TableOptions& options = {}) {
    return client_.Table(name_ + suffix, options);
  }

  const Keys keys_{5, 1, 5};
  const Floats three_{1, 2, 4};
};

TEST_F(ManyTables, DoWhatACallForEachPartWouldWhateverTheKindsOfTable) {
  const auto narrow = Make("narrow");
  const auto wide = Make("wide", {.dim = 2});
  const auto dense = Make("dense", {.dense_size = 10});
  const auto filtered = Make("filtered", {.filters = ParseFilters("keys,zeros")});
  const Floats six{1, 2, 3, 4, 5, 6};
  const Pending pushed = client_.PushMany({{narrow, keys_, three_},
                                           {wide, keys_, six},
                                           {wide, {}, {}},
                                           {narrow, keys_, three_},
                                           {dense, keys_, three_},
                                           {filtered, keys_, three_}});
  const std::vector<TableKeys> parts{
      {filtered, keys_}, {wide, keys_}, {narrow, {}}, {narrow, keys_}, {dense, keys_}};
  EXPECT_THAT(client_.PullMany(parts),
              ElementsAre(ElementsAre(5, 2, 5), ElementsAre(6, 8, 3, 4, 6, 8), IsEmpty(),
                          ElementsAre(10, 4, 10), ElementsAre(5, 2, 5)));
  EXPECT_THAT(client_.PullManyAsync(parts).Wait(),
              ElementsAre(5, 2, 5, 6, 8, 3, 4, 6, 8, 10, 4, 10, 5, 2, 5));
  pushed.Wait();
  EXPECT_THAT(client_.PullMany({}), IsEmpty());
  client_.PushMany({}).Wait();
}

TEST_F(ManyTables, ABadPartQueuesNothing) {
  const auto good = Make("good");
  const auto other = Make("other");
  const auto sequential = Make("sequential", {.delay = Delay::Sequential()});
  const auto refusal = [&](const TableValues& bad) {
    return MessageOf<Error>([&] { client_.PushMany({{good, keys_, three_}, bad}); });
  };
  EXPECT_THAT(refusal({other, keys_, Floats{1}}), HasSubstr("3 keys need 3 values, not 1"));
  EXPECT_THAT(refusal({other, keys_, Floats{1, NAN, 1}}), HasSubstr("key 1 of table '" + name_));
  EXPECT_THAT(refusal({sequential, keys_, three_}), HasSubstr("only a worker may push"));
  Client stranger = ConnectTo(*cluster_);
  EXPECT_THAT(refusal({stranger.OpenTable(other.Name()), keys_, three_}),
              HasSubstr("another Client"));
  client_.DropTable(other.Name());
  EXPECT_THAT(refusal({other, keys_, three_}), HasSubstr("dropped"));
  EXPECT_THAT(good.Pull(keys_), Each(0));
  Floats out(2);
  EXPECT_THAT(MessageOf<InvalidArgument>([&] {
                client_.PullMany({{good, keys_}}, out);
              }),
              HasSubstr("room for 3 values, not 2"));
}

TEST_F(ManyTables, AnOverflowFailsThePushAndLeavesTheOtherTablesApplied) {
  const auto first = Make("first");
  const auto second = Make("second");
  const Keys key{1};
  first.Set(key, Floats{3e38F});
  const Pending push = client_.PushMany({{first, key, Floats{3e38F}}, {second, key, Floats{1}}});
  EXPECT_THAT(MessageOf<Error>([&] { push.Wait(); }), HasSubstr("overflow key 1"));
  EXPECT_THAT(client_.PullManyAsync({{first, key}, {second, key}}).Wait(), ElementsAre(3e38F, 1));
}

TEST_F(ManyTables, WorkersKeepTheDelayOfEachTable) {
  constexpr int kSteps = 20;
  const std::vector<chainring::Table> tables{Make("a", {.delay = 0}), Make("b", {.delay = 2}),
                                             Make("c", {.delay = Delay::Sequential()})};
  Keys keys(200);
  std::iota(keys.begin(), keys.end(), 0);
  const Floats ones(keys.size(), 1);
  InParallel(2, [&](std::uint32_t) {
    Worker worker = client_.Join(name_, {.size = 2});
    for (int step = 0; step < kSteps; ++step) {
      const auto rows = worker.PullMany({{tables[0], keys}, {tables[1], keys}, {tables[2], keys}});
      EXPECT_THAT(rows[0], Each(testing::Ge(2 * step)));
      EXPECT_THAT(rows[1], Each(testing::Ge(2 * step - 2)));
      EXPECT_THAT(rows[2], Each(2 * step));
      const Pending push = worker.PushMany(
          {{tables[0], keys, ones}, {tables[1], keys, ones}, {tables[2], keys, ones}});
      EXPECT_THAT(MessageOf<InvalidArgument>([&] { push.Wait(); }), HasSubstr("NextIteration"));
      worker.NextIteration();
    }
    worker.Finish();
  });
  for (const auto& table : tables) EXPECT_THAT(table.Pull(keys), Each(2 * kSteps));
}

TEST_F(ManyTables, APullThatTimesOutLeavesTheCallersArrayAlone) {
  const auto bounded = Make("bounded", {.delay = 0});
  const auto dense = Make("dense", {.dense_size = 10, .delay = 0});
  std::vector<std::optional<Worker>> workers(2);
  InParallel(2, [&](std::uint32_t rank) { workers[rank] = client_.Join(name_, {2, rank}); });
  const std::vector<TableKeys> parts{{bounded, keys_}, {dense, keys_}};
  workers[0]->NextIteration();
  Floats out(6, -1);
  EXPECT_TRUE(TimesOutSaying("worker 1", [&] { workers[0]->PullMany(parts, out, kBrief); }));
  workers[1]->NextIteration();
  EXPECT_THAT(workers[0]->PullManyAsync(parts).Wait(), Each(0));
  EXPECT_THAT(out, Each(-1));
}

TEST_F(ManyTables, CallsMadeBackToBackAreSentThoughNobodyWaits) {
  const auto table = Make("");
  table.Pull(keys_);
  for (int i = 0; i < 50; ++i) table.Push(Keys{1}, Floats{1});
  Client other = ConnectTo(*cluster_);
  const auto seen = other.OpenTable(name_);
  EXPECT_TRUE(Eventually([&] { return seen.Pull(Keys{1})[0] == 50; }));
}

using LentValues = SharedCluster;

TEST_F(LentValues, ArePushedAndThenLetGo) {
  for (const std::uint64_t size : {0, 1001}) {
    const auto table = client_.Table(name_ + std::to_string(size), {.dense_size = size});
    auto values = std::make_shared<Floats>(999);
    std::iota(values->begin(), values->end(), 0.0F);
    table.PushRangeLent(1, {*values, values}).Wait();
    EXPECT_EQ(table.PullRange(1, 1000), *values);
    EXPECT_TRUE(Eventually([&] { return values.use_count() == 1; }));
    values->back() = INFINITY;
    EXPECT_THAT(MessageOf<InvalidArgument>([&] {
                  table.PushRangeLent(1, {*values, values});
                }),
                HasSubstr("key 999"));
  }
}

}  // namespace
}  // namespace chainring
