// Clients that ask for rows and never read them.

#include <numeric>

#include "tests/sim/scenario.h"

namespace cr::sim {
namespace {

using ::testing::Each;

constexpr std::size_t kBound = 256 * kKiB;
constexpr std::size_t kRows = 2048;
constexpr std::size_t kAnswerBytes = kRows * sizeof(float);

class StalledClients : public Scenario {
 protected:
  void Begin(ClusterOptions options = {}, Mode mode = Mode::kEventual) {
    options.tuning.unread_bytes_max = kBound;
    options.client.session_timeout = 1000s;
    Scenario::Begin(options, {.dense_size = 2 * kRows, .mode = mode});
    std::iota(keys.begin(), keys.end(), 0);
  }

  // From now on it hears nothing from the head, and asks for more than the whole lane may hold.
  void Stall(Client& stalled, worker::GroupWorker* worker = nullptr) {
    world().Block(a().machine, stalled.machine);
    stalled_.insert(stalled.machine);
    world().tap = [this](Machine, Machine to, const Frame& frame) {
      if (stalled_.contains(to) && frame.type == FrameType::kReply) unread += frame.payload.size();
    };
    for (std::size_t asked = 0; asked <= kBound; asked += kAnswerBytes) {
      pulls.push_back(stalled.Pull(table(), keys, worker));
    }
  }

  void ResumeAndExpectEveryAnswer() {
    world().UnblockAll();
    for (const worker::ReadPtr& pull : pulls) {
      AwaitOk(pull);
      EXPECT_EQ(pull->rows.size(), kRows);
    }
  }

  std::vector<Key> keys = std::vector<Key>(kRows);
  std::vector<worker::ReadPtr> pulls;
  std::size_t unread = 0;

 private:
  std::set<Machine> stalled_;
};

TEST_F(StalledClients, ManyShareOneBoundAndLoseTheirConnections) {
  Begin();
  std::vector<Client*> many(20);
  for (Client*& each : many) each = &Connect();
  for (Client* each : many) Stall(*each);
  Settle();
  EXPECT_GT(unread, kBound / 2);
  EXPECT_LE(unread, kBound);

  // The room that they have taken comes back, though they stay as they are.
  for (Client* each : many) each->Freeze(true);
  AwaitOk(client().Pull(table(), keys));
  for (Client* each : many) each->Freeze(false);
  ResumeAndExpectEveryAnswer();
}

TEST_F(StalledClients, AFewHoldUpNobody) {
  Begin();
  for (int i = 0; i < 3; ++i) {
    Stall(Connect());
    Settle();
  }
  const worker::ReadPtr pull = client().Pull(table(), keys);
  Settle();
  EXPECT_TRUE(pull->done);
  EXPECT_LE(unread, kBound);
}

TEST_F(StalledClients, ParkedPullsThatWakeTogetherKeepToTheBound) {
  Begin({}, Mode::kBounded);
  const std::vector<Worker> group = JoinGroup(6);
  for (const Worker& member : group) {
    cluster().AwaitOk(*member.client, member.client->Pull(table(), {kKey}, member.worker.get()));
  }
  for (const Worker& ahead : std::span(group).subspan(1)) EndIteration(ahead);
  Settle();
  for (const Worker& ahead : std::span(group).subspan(1)) Stall(*ahead.client, ahead.worker.get());
  Settle();
  EXPECT_EQ(unread, 0);
  EndIteration(group[0]);
  Settle();
  EXPECT_GT(unread, 0);
  EXPECT_LE(unread, kBound);
  ResumeAndExpectEveryAnswer();
}

TEST_F(StalledClients, AnswersThatWaitForOneChainLeaveRoomForAnother) {
  Begin({.servers = 1, .settings = {.arcs = 2, .replicas = 1, .failure_timeout = 100s}});
  std::vector<Client*> many(20);
  for (Client*& each : many) each = &Connect();
  a().disk.Stall(true);
  const worker::OpPtr push = Push(1);
  Settle();
  for (Client* each : many) {
    for (int i = 0; i < 4; ++i) pulls.push_back(each->Pull(table(), keys));
  }
  Settle();
  std::vector<Key> other_arc(kRows);
  std::iota(other_arc.begin(), other_arc.end(), kRows);
  const worker::ReadPtr pull = client().Pull(table(), other_arc);
  AwaitOk(pull);
  EXPECT_THAT(pull->rows, Each(0));
  EXPECT_FALSE(push->done);
  a().disk.Stall(false);
  ResumeAndExpectEveryAnswer();
}

TEST_F(StalledClients, OneClientsAnswersOnAStuckChainLeaveItRoomOnAnother) {
  Begin({.servers = 1, .settings = {.arcs = 2, .replicas = 1, .failure_timeout = 100s}});
  a().disk.Stall(true);
  const worker::OpPtr push = Push(1);
  Settle();
  for (std::size_t asked = 0; asked <= kBound; asked += kAnswerBytes) {
    pulls.push_back(client().Pull(table(), keys));
  }
  Settle();
  std::vector<Key> other_arc(kRows);
  std::iota(other_arc.begin(), other_arc.end(), kRows);
  AwaitOk(client().Pull(table(), other_arc));
  EXPECT_FALSE(push->done);
  a().disk.Stall(false);
  ResumeAndExpectEveryAnswer();
}

TEST_F(StalledClients, AChainThatIsOnlySlowStillAnswersItsOldestPulls) {
  Begin({.servers = 1, .settings = {.replicas = 1, .failure_timeout = 100s}});
  std::vector<Client*> many(20);
  for (Client*& each : many) each = &Connect();
  a().disk.Stall(true);
  Push(1);
  Settle();
  const worker::ReadPtr oldest = client().Pull(table(), keys);
  Settle();
  const std::uint64_t sent = client().node().bytes_sent();
  for (Client* each : many) {
    for (int i = 0; i < 4; ++i) pulls.push_back(each->Pull(table(), keys));
  }
  const auto sent_back = Watch(Probe::kClientOverItsLimit);
  world().RunFor(2s);
  EXPECT_GT(sent_back(), 0);
  a().disk.Stall(false);
  AwaitOk(oldest);
  EXPECT_EQ(client().node().bytes_sent(), sent) << "it was asked for once";
  ResumeAndExpectEveryAnswer();
}

}  // namespace
}  // namespace cr::sim
