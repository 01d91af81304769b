// Scenarios in which a loss of updates, or a stale read, could pass unnoticed.

#include "core/proto/manager.pb.h"
#include "tests/sim/operations/operator_scenario.h"

namespace cr::sim {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

class SilentLoss : public OperatorScenario {
 protected:
  Status Ask(pb::Request request) {
    return cluster().Await(cluster().admin(), cluster().admin().node().manager().Ask(request));
  }
};

TEST_F(SilentLoss, ARollbackStaysInTheStatusUntilItIsAcknowledged) {
  Begin({.servers = 1, .settings = {.replicas = 1, .durability = Durability::kAsync}});
  const MapVersion before = cluster().map().version;
  a().Crash();
  a().Start();
  cluster().AwaitHealthy();
  cluster().manager.Crash();
  cluster().manager.Start();
  cluster().AwaitHealthy();
  EXPECT_THAT(Problems(), ElementsAre(HasSubstr("chainring acknowledge")));

  pb::Request request;
  request.mutable_acknowledge()->set_version(Raw(before));
  EXPECT_THAT(MessageOf(Ask(request)), HasSubstr("another rollback"));
  request.mutable_acknowledge()->set_version(Raw(cluster().map().version));
  EXPECT_EQ(Ask(request), Ok());
  EXPECT_THAT(Problems(), IsEmpty());
}

TEST_F(SilentLoss, LogSyncsWithinASecond) {
  Begin({.servers = 1, .settings = {.replicas = 1, .durability = Durability::kLog}});
  AwaitOk(Push(1));
  world().RunFor(1s);
  a().LosePower(false);
  a().Start();
  EXPECT_EQ(Value(), 1);
}

TEST_F(SilentLoss, HeadsThatAreCutOffStopAnswering) {
  Begin({.settings = {.min_copies = 1}});
  AwaitOk(Push(1));
  // Its successor is on its side, so only the whole chain can tell it that it is not deposed.
  for (const Machine inside : {a().machine, b().machine, client().machine}) {
    cluster().Partition(inside, c().machine);
    cluster().Partition(inside, cluster().manager.machine);
  }
  world().RunFor(cluster().map().settings().failure_timeout + 100ms);
  const worker::ReadPtr pull = client().Pull(table(), {kKey});
  AwaitRemoval(a());
  Client& outside = Connect();
  cluster().AwaitOk(outside, outside.Write(table(), {kKey}, {99}));
  EXPECT_FALSE(pull->done);

  world().UnblockAll();
  AwaitOk(pull);
  EXPECT_THAT(pull->rows, ElementsAre(100));
}

TEST_F(SilentLoss, AHeadThatHearsItsChainNeedsNoManagerToAnswer) {
  Begin();
  cluster().manager.Crash();
  const auto doubted = Watch(Probe::kHeadInDoubt);
  for (int pull = 0; pull < 100; ++pull) {
    AwaitOk(client().Pull(table(), {kKey}));
    world().RunFor(50ms);
  }
  EXPECT_EQ(doubted(), 0);
}

}  // namespace
}  // namespace cr::sim
