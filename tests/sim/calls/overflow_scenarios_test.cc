// Scenarios in which a push would make a row infinite.

#include "tests/sim/scenario.h"

namespace cr::sim {
namespace {

using ::testing::HasSubstr;

using Overflow = Scenario;
constexpr float kLarge = 3e38F;

TEST_F(Overflow, FailsThePushAndIsCounted) {
  Begin();
  AwaitOk(client().Write(table(), {kKey, 9}, {kLarge, kLarge}));
  const Status status =
      cluster().Await(client(), client().Write(table(), {9, 5, kKey}, {kLarge, 1, kLarge}));
  EXPECT_EQ(status.code(), Code::kOutOfRange);
  EXPECT_THAT(MessageOf(status), HasSubstr("key 4 and at least 1 more"));
  EXPECT_EQ(Value(), kLarge);
  EXPECT_EQ(Value(5), 1);
  const worker::ManagerPtr report = client().node().manager().GetReport();
  AwaitOk(report);
  EXPECT_EQ(report->report.tables[table()].overflowed, 2);
}

TEST_F(Overflow, RetryAtTheNextHeadFailsTooAndAppliesNothingAgain) {
  Begin();
  AwaitOk(Push(kLarge));
  const auto repeated = Watch(Probe::kDuplicateOfRefusedPush);
  world().Block(a().machine, client().machine);
  const worker::OpPtr overflowing = client().Write(table(), {kKey, 5}, {kLarge, 1});
  // After this one, the first would no longer overflow if it ran again.
  const worker::OpPtr next = Push(-kLarge);
  Settle();
  a().Crash();

  EXPECT_THAT(MessageOf(cluster().Await(client(), overflowing)), HasSubstr("overflow key 4 of"));
  EXPECT_EQ(repeated(), 1);
  AwaitOk(next);
  EXPECT_EQ(Value(), 0);
  EXPECT_EQ(Value(5), 1);
}

TEST_F(Overflow, OfARoundFailsTheRanksThatPushedTheKeyThroughAFailover) {
  Begin({}, {.mode = Mode::kSequential});
  const std::vector<Worker> group = JoinGroup(3);
  std::vector<worker::OpPtr> pushes(3);
  const auto push = [&](std::size_t rank, const std::vector<Key>& keys,
                        const std::vector<float>& values) {
    pushes[rank] = group[rank].client->Write(table(), keys, values, group[rank].worker.get());
    EndIteration(group[rank]);
  };
  const auto outcome = [&](std::size_t rank) {
    return cluster().Await(*group[rank].client, pushes[rank]);
  };
  const auto repeated = Watch(Probe::kDuplicateOfRefusedPush);
  push(0, {kKey, 5}, {kLarge, 1});
  push(1, {kKey}, {kLarge});
  Settle();
  world().Block(a().machine, group[0].client->machine);
  push(2, {5}, {2});
  EXPECT_EQ(outcome(2), Ok());
  EXPECT_THAT(MessageOf(outcome(1)), HasSubstr("overflow key 4 of"));
  a().Crash();
  EXPECT_THAT(MessageOf(outcome(0)), HasSubstr("overflow key 4 of"));
  EXPECT_EQ(repeated(), 1);

  for (std::size_t rank = 0; rank < 3; ++rank) push(rank, {kKey}, {1});
  for (std::size_t rank = 0; rank < 3; ++rank) EXPECT_EQ(outcome(rank), Ok());
  EXPECT_EQ(Value(), 3);
  EXPECT_EQ(Value(5), 3);
}

}  // namespace
}  // namespace cr::sim
