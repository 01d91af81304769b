// Filters under evictions, broken connections and failovers.

#include <numeric>

#include "core/proto/data.pb.h"
#include "tests/sim/scenario.h"

namespace cr::sim {
namespace {

using ::testing::Each;

class Filters : public Scenario {
 protected:
  static constexpr std::size_t kRows = 100;
  // A server with room for one list of kRows keys.
  static ClusterOptions Cramped() { return {.tuning = {.kept_bytes_max = 1200}}; }

  static std::vector<Key> List(Key first) {
    std::vector<Key> keys(kRows);
    std::iota(keys.begin(), keys.end(), first);
    return keys;
  }
  worker::OpPtr PushList(Key first, float value) {
    return client().Write(table(), List(first), std::vector<float>(kRows, value));
  }
  std::vector<float> PullList(Key first) {
    const worker::ReadPtr op = client().Pull(table(), List(first));
    AwaitOk(op);
    return op->rows;
  }
  bool KeysCross(Key first) {
    const std::uint64_t before = client().node().bytes_sent();
    PullList(first);
    return client().node().bytes_sent() - before >= kRows * sizeof(Key);
  }
};

TEST_F(Filters, ListThatAnotherClientPushedOutIsSentAgainUnseen) {
  Begin(Cramped(), {.filters = {.keys = true}});
  const auto misses = Watch(Probe::kKeyListMissed);
  EXPECT_TRUE(KeysCross(100));
  EXPECT_FALSE(KeysCross(100));

  // Its list has the same number, on its own connection.
  Client& other = Connect();
  cluster().AwaitOk(other, other.Pull(table(), List(500)));
  const worker::OpPtr missing = PushList(100, 1);
  const worker::OpPtr behind = Push(2, 100);
  AwaitOk(missing);
  AwaitOk(behind);
  EXPECT_EQ(misses(), 1);
  EXPECT_FALSE(KeysCross(100));
  EXPECT_EQ(Value(100), 3);
  EXPECT_EQ(Value(101), 1);

  const worker::ReadPtr pull = other.Pull(table(), List(500));
  cluster().AwaitOk(other, pull);
  EXPECT_THAT(pull->rows, Each(0));
  EXPECT_EQ(misses(), 2);
}

TEST_F(Filters, ListsThatPushEachOtherOutStillGetThrough) {
  Begin(Cramped(), {.filters = {.keys = true}});
  for (int round = 0; round < 5; ++round) {
    for (const Key first : {100, 300, 500}) PushList(first, 1);
  }
  for (const Key first : {100, 300, 500}) EXPECT_THAT(PullList(first), Each(5));
}

TEST_F(Filters, ServerForgetsWhatItsClientHasAndSoEvictsNobodyElses) {
  Begin({.tuning = {.kept_bytes_max = 3000}, .client = {.filter_cache_bytes = 1200}},
        {.filters = {.keys = true}});
  const auto misses = Watch(Probe::kKeyListMissed);
  Client& other = Connect();
  cluster().AwaitOk(other, other.Pull(table(), List(0)));
  for (Key first = 100; first < 1000; first += 100) EXPECT_TRUE(KeysCross(first));
  cluster().AwaitOk(other, other.Pull(table(), List(0)));
  EXPECT_EQ(misses(), 0);
}

TEST_F(Filters, PushByNumberWhoseAckIsLostReachesTheNextHeadWithItsKeys) {
  Begin({}, {.filters = {.keys = true, .zeros = true, .lz4 = true, .pull_threshold = 0.5}});
  const auto duplicates = Watch(Probe::kDuplicatePush);
  EXPECT_THAT(PullList(100), Each(0));
  world().Block(a().machine, client().machine);
  const worker::OpPtr applied = PushList(100, 1);
  Settle();
  world().Block(client().machine, a().machine);
  const worker::OpPtr lost = PushList(100, 2);
  Settle();

  a().Crash();
  AwaitOk(applied);
  AwaitOk(lost);
  EXPECT_EQ(duplicates(), 1);
  EXPECT_THAT(PullList(100), Each(3));
}

TEST_F(Filters, ResentSliceCarriesTheValuesThatItFirstHad) {
  Begin({}, {.filters = {.push = Precision::kBf16}});
  // The first travels as 256, and leaves 1 for the second.
  world().Block(client().machine, a().machine);
  const worker::OpPtr first = PushList(100, 257);
  Settle();
  a().Crash();
  AwaitOk(first);
  EXPECT_THAT(PullList(100), Each(256));
  AwaitOk(PushList(100, 2));
  EXPECT_THAT(PullList(100), Each(259));
}

TEST_F(Filters, PullGetsEveryValueOnceTheServerHasForgottenTheLastAnswer) {
  Begin({}, {.filters = {.pull_threshold = 1}});
  EXPECT_THAT(PullList(100), Each(0));
  AwaitOk(PushList(100, 0.5));
  EXPECT_THAT(PullList(100), Each(0));
  world().Cut(client().machine, a().machine);
  EXPECT_THAT(PullList(100), Each(0.5));
}

TEST_F(Filters, LossySequentialTableEndsTheSameForAnyServersAndFailures) {
  const auto train = [&](std::uint32_t servers, const FilterSpec& filters) {
    // Small enough that residuals are dropped.
    Begin({.seed = servers,
           .servers = servers,
           .settings = {.arcs = 4, .replicas = std::min(servers, 3U)},
           .client = {.residual_bytes = 8000}},
          {.dim = 3,
           .updater = {"adagrad", {{"lr", 0.3}}},
           .mode = Mode::kSequential,
           .filters = filters});
    const std::vector<Worker> group = JoinGroup(2);
    for (Key step = 0; step < 12; ++step) {
      for (Key rank = 0; rank < group.size(); ++rank) {
        const Worker& member = group[rank];
        const std::vector<Key> keys = List(step % 3 * 20 + rank * 10);
        const worker::ReadPtr pull = member.client->Pull(table(), keys, member.worker.get());
        cluster().AwaitOk(*member.client, pull);
        std::vector<float> gradient = pull->rows;
        for (std::size_t i = 0; i < gradient.size(); ++i) gradient[i] -= static_cast<float>(i) / 77;
        member.client->Write(table(), keys, gradient, member.worker.get());
        EndIteration(member);
      }
      if (step == 5 && servers > 1) a().Crash();
    }
    const worker::ReadPtr last = group[0].client->Pull(table(), List(0), group[0].worker.get());
    cluster().AwaitOk(*group[0].client, last);
    return last->rows;
  };
  const FilterSpec lossy{true, true, true, Precision::kInt8, Precision::kFp16, 0.3};
  const std::vector<float> alone = train(1, lossy);
  EXPECT_EQ(train(3, lossy), alone);
  EXPECT_EQ(train(5, lossy), alone);
  EXPECT_NE(train(1, {}), alone);
}

TEST_F(Filters, ClientDropsAServerWhoseAnswerIsMalformedAndAsksAgain) {
  Begin({}, {.filters = {.keys = true, .zeros = true}});
  AwaitOk(Push(7, 100));
  const std::vector<std::function<void(pb::Answer&)>> faults{
      [](pb::Answer& answer) { answer.set_packed_values(answer.packed_values() - 1); },
      [](pb::Answer& answer) { answer.set_packed_values(1 << 30); },
      [](pb::Answer& answer) { answer.set_packed_changes(answer.packed_values()); },
      // To a slice that had its keys with it.
      [](pb::Answer& answer) { answer.set_outcome(pb::Answer::KEYS_UNKNOWN); }};
  std::size_t replies = 0;
  std::size_t goodbyes = 0;
  world().tap = [&](Machine from, Machine, Frame& frame) {
    if (frame.type == FrameType::kGoodbye && from == client().machine) ++goodbyes;
    pb::Reply reply;
    if (frame.type != FrameType::kReply || replies == faults.size() || !ParseHeader(frame, reply))
      return;
    faults[replies++](*reply.mutable_answers(0));
    frame.header = Bytes::Copy(reply.SerializeAsString());
  };
  std::vector<float> expected(kRows);
  expected[0] = 7;
  EXPECT_EQ(PullList(100), expected);
  EXPECT_EQ(goodbyes, faults.size());
  world().tap = nullptr;
}

}  // namespace
}  // namespace cr::sim
