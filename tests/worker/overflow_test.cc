// Writes that would make a row infinite or lose a count, as the SDK's callers see them.

#include <limits>
#include <numeric>

#include "tests/worker/sdk_fixture.h"
#include "worker/link/op.h"

namespace chainring {
namespace {

using Overflows = SharedCluster;
constexpr float kHuge = std::numeric_limits<float>::max();

TEST_F(Overflows, FailThePushOfEveryUpdaterInEveryLayout) {
  constexpr Key kBad = 37;
  Keys keys(100);
  std::iota(keys.begin(), keys.end(), Key{0});
  for (const Updater& updater : {Sum(), Sgd({.lr = 4}), Sgd({.lr = 4, .momentum = 0.5}), AdaGrad(),
                                 RowWiseAdaGrad(), Ftrl(), Adam()}) {
    for (const std::uint32_t dim : {1, 40}) {
      for (const std::uint64_t dense_size : {0, 100}) {
        SCOPED_TRACE(testing::Message() << updater.name << " " << dim << " " << dense_size);
        const Table table =
            client_.Table(name_, {.dim = dim, .dense_size = dense_size, .updater = updater});
        table.Set(Keys{kBad}, Floats(dim, kHuge)).Wait();
        Floats values(keys.size() * dim, 1);
        values[kBad * dim] = kHuge;
        const auto push = [&] {
          (dense_size == 0 ? table.Push(keys, values) : table.PushRange(0, values)).Wait();
        };
        EXPECT_THAT(MessageOf<Overflow>(push), HasSubstr("key 37 of table '" + name_ + "'"));
        EXPECT_EQ(table.Pull(Keys{kBad}), Floats(dim, kHuge));
        EXPECT_THAT(table.Pull(keys), testing::Each(testing::Ne(0)));
        client_.DropTable(name_);
      }
    }
  }
}

TEST_F(Overflows, ReachFlushAndPushPull) {
  const Table table = client_.Table(name_);
  table.Push(Keys{1}, Floats{kHuge});
  table.Push(Keys{1}, Floats{kHuge});
  EXPECT_THROW(client_.Flush(), Overflow);
  EXPECT_THROW(table.PushPull(Keys{1}, Floats{kHuge}).Wait(), Overflow);
  EXPECT_THAT(table.PushPull(Keys{1}, Floats{-kHuge}).Wait(), ElementsAre(0));
}

TEST_F(Overflows, AreNotMadeOrHiddenByLossyFilters) {
  Keys keys(2000);
  std::iota(keys.begin(), keys.end(), Key{0});
  const Floats huge(keys.size(), kHuge);
  for (const char* filters :
       {"push=fp16,pull=fp16", "push=bf16,pull=bf16", "push=int8,pull=int8", "push-threshold=1"}) {
    SCOPED_TRACE(filters);
    const Table table = client_.Table(name_, {.filters = ParseFilters(filters)});
    table.Push(keys, huge).Wait();
    EXPECT_THAT(table.Pull(keys), testing::Each(testing::FloatNear(kHuge, kHuge / 64)));
    EXPECT_THROW(table.Push(keys, huge).Wait(), Overflow);
    client_.DropTable(name_);
  }
}

TEST_F(Overflows, LeaveNoResidualForTheNextPush) {
  const Table table = client_.Table(name_, {.dim = 64,
                                            .updater = AdaGrad({.lr = 1, .initial_accumulator = 3}),
                                            .filters = ParseFilters("push=bf16")});
  EXPECT_THROW(table.Push(Keys{1}, Floats(64, 2e19F)).Wait(), Overflow);
  EXPECT_THAT(table.PushPull(Keys{1}, Floats(64, 1)).Wait(), testing::Each(-0.5));
}

TEST(OverflowAmongFailures, GivesWayToOneThatLeftOtherRowsUnapplied) {
  for (const bool overflow_first : {true, false}) {
    cr::worker::Completions completions;
    cr::worker::Op push;
    push.parts = 3;
    const cr::Status overflow = cr::Fail(cr::Code::kOutOfRange, "overflow");
    const cr::Status full = cr::Fail(cr::Code::kResourceExhausted, "full");
    completions.CompletePart(push, overflow_first ? overflow : full);
    completions.CompletePart(push, overflow_first ? full : overflow);
    completions.CompletePart(push, cr::Ok());
    EXPECT_EQ(push.status, full);
  }
}

TEST_F(Overflows, OfTheSumOfDenseRanksFailEachOfThem) {
  const Table table = client_.Table(name_, {.dense_size = 3, .delay = Delay::Sequential()});
  InParallel(2, [&](std::uint32_t rank) {
    Worker worker = client_.Join(name_, {.size = 2, .rank = rank});
    const Pending push = worker.PushRange(table, 0, Floats{1, kHuge, 2});
    worker.NextIteration();
    EXPECT_THAT(MessageOf<Overflow>([&] { push.Wait(); }), HasSubstr("key 1 of"));
    EXPECT_THAT(worker.PullRange(table, 0, 3), ElementsAre(2, 0, 4));
  });
}

TEST_F(Overflows, ACountGoesOnExactlyOrItsPushFails) {
  for (const std::uint64_t dense_size : {0, 100}) {
    const Table table = client_.Table(name_, {.dense_size = dense_size});
    table.Push(Keys{1}, Floats{0x1p24F - 1}).Wait();
    table.Push(Keys{1}, Floats{1}).Wait();
    const std::string message = MessageOf<Overflow>([&] {
      table.Push(Keys{1, 2}, Floats{1, 1}).Wait();
    });
    EXPECT_THAT(message, HasSubstr("key 1 of"));
    EXPECT_THAT(message, HasSubstr("counts exactly only up to 16777216"));
    EXPECT_THAT(table.PushPull(Keys{1, 2}, Floats{2, 2}).Wait(), ElementsAre(16777218, 3));
    EXPECT_THAT(MessageOf<InvalidArgument>([&] {
                  table.Push(Keys{3, 4, 3}, Floats{0x1p24F, 1, 1});
                }),
                HasSubstr("repeated key 3"));
    EXPECT_THAT(table.Pull(Keys{3, 4}), ElementsAre(0, 0));
    client_.DropTable(name_);
  }
}

TEST_F(Overflows, OfACountOverRanksFailEachOfThem) {
  for (const std::uint64_t dense_size : {0, 2}) {
    const Table table =
        client_.Table(name_, {.dense_size = dense_size, .delay = Delay::Sequential()});
    InParallel(2, [&](std::uint32_t rank) {
      Worker worker = client_.Join(name_ + std::to_string(dense_size), {.size = 2, .rank = rank});
      const Pending push = worker.PushRange(table, 0, Floats{1, rank == 0 ? 0x1p24F : 1});
      worker.NextIteration();
      EXPECT_THAT(MessageOf<Overflow>([&] { push.Wait(); }), HasSubstr("counts exactly"));
      EXPECT_THAT(worker.PullRange(table, 0, 2), ElementsAre(2, 0));
    });
    client_.DropTable(name_);
  }
}

}  // namespace
}  // namespace chainring
