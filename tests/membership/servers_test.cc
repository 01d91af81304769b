#include <random>

#include "core/base/limits.h"
#include "tests/membership/stage.h"

namespace cr::membership {
namespace {

using namespace std::chrono_literals;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

using Servers = Stage;

pb::Request Drain(std::uint32_t server) {
  pb::Request request;
  request.mutable_drain()->set_server(server);
  return request;
}

// Fails the test if a chain ever has fewer members in sync.
auto AtLeast(std::uint32_t copies) {
  return [copies](const ClusterMap&, const ClusterMap& after) {
    for (const Chain& chain : after.chains) ASSERT_GE(chain.InSyncCount(), copies);
  };
}

TEST_F(Servers, TheClusterFormsWhenEnoughAreUp) {
  Start();
  AddServer();
  AddServer();
  Run(1s);
  EXPECT_TRUE(map().chains[0].members.empty());
  EXPECT_THAT(Report().problems(), ElementsAre(HasSubstr("2 servers up, and --replicas is 3")));
  AddServer();
  Settle();
  EXPECT_TRUE(Healthy());
  EXPECT_TRUE(Report().healthy());
  for (const Chain& chain : map().chains) EXPECT_EQ(chain.epoch, Epoch{1});
  const MapVersion version = map().version;
  Run(10s);
  EXPECT_EQ(map().version, version);
}

TEST_F(Servers, AKilledOneIsRemovedInNoTimeAndRejoinsWhereItWas) {
  StartCluster(4);
  const std::vector<Chain> before = map().chains;
  Kill(2);
  Settle();
  EXPECT_EQ(Holds(2), 0);
  EXPECT_FALSE(Report().healthy());
  Restart(2);
  Run(1s);
  EXPECT_TRUE(Healthy());
  for (std::size_t arc = 0; arc < before.size(); ++arc) {
    EXPECT_EQ(map().chains[arc].target, before[arc].target);
  }
}

TEST_F(Servers, AFrozenOneIsRemovedAtTheTimeoutAndComesBackAsAJoiner) {
  StartCluster(3);
  server(1).silent = true;
  server(1).copies = false;
  Run(1s);
  EXPECT_EQ(Holds(1), 16);
  Run(300ms);
  EXPECT_EQ(Holds(1), 0);
  server(1).silent = false;
  Run(1s);
  EXPECT_EQ(Holds(1), 8) << "the copies are bounded";
  for (const Chain& chain : map().chains) EXPECT_EQ(chain.InSyncCount(), 2);
  server(1).copies = true;
  Run(1s);
  EXPECT_TRUE(Healthy());
}

TEST_F(Servers, ACopyOfAnEarlierEpochDoesNotCount) {
  StartCluster(3);
  Restart(1);
  server(1).copies = false;
  Run(1s);
  ASSERT_FALSE(map().chains[0].members.back().in_sync);
  const auto report = [&](std::uint64_t epoch) {
    pb::Heartbeat heartbeat;
    heartbeat.add_synced()->set_epoch(epoch);
    Deliver(server(1).connections[0], MakeFrame(FrameType::kHeartbeat, map().version, heartbeat));
    Settle();
    return map().chains[0].InSyncCount();
  };
  EXPECT_EQ(report(Raw(map().chains[0].epoch) - 1), 2);
  EXPECT_EQ(report(Raw(map().chains[0].epoch)), 3);
}

TEST_F(Servers, NobodyIsRemovedWithoutAWitness) {
  StartCluster(3);
  const std::vector<Chain> before = map().chains;
  server(2).silent = server(3).silent = true;
  Kill(1);
  Run(5s);
  EXPECT_EQ(map().chains, before);
}

TEST_F(Servers, AManagerThatWasCutOffFindsItsChainsIntact) {
  StartCluster(3);
  const std::vector<Chain> before = map().chains;
  for (StageServer& each : servers) each.silent = true;
  Run(5s);
  for (StageServer& each : servers) {
    each.silent = false;
    Run(100ms);
  }
  Run(1s);
  EXPECT_EQ(map().chains, before);
}

TEST_F(Servers, ALostReplicaIsRebuiltAfterAWaitOrAtOnceBelowMinCopies) {
  StartCluster(6);
  Kill(1);
  Run(2900ms);
  EXPECT_THAT(Report().problems(), Contains(HasSubstr("server 1: down")));
  Run(500ms);
  EXPECT_TRUE(Report().healthy());

  const std::vector<ServerId> target = map().chains[0].target;
  Kill(Raw(target[0]));
  Kill(Raw(target[1]));
  Run(500ms);
  EXPECT_TRUE(Healthy());
}

TEST_F(Servers, JoinsAndDrainsNeverLowerTheCopies) {
  StartCluster(3);
  on_map = AtLeast(3);
  StageClient& client = AddClient();
  EXPECT_THAT(StatusOf(Call(client, Drain(1))), Fails(Code::kFailedPrecondition, "--replicas"));
  EXPECT_THAT(StatusOf(Call(client, Drain(9))), Fails(Code::kNotFound, "server 9"));
  AddServer();
  Run(1s);
  EXPECT_EQ(Holds(4), 12);
  EXPECT_EQ(Leads(4), 4);
  EXPECT_THAT(StatusOf(Call(client, Drain(1))), Fails(Code::kUnavailable, "still holds"));
  Run(1s);
  EXPECT_EQ(StatusOf(Call(client, Drain(1))), Ok());
  EXPECT_EQ(Holds(1), 0);
  Kill(1);
  Settle();
  EXPECT_EQ(map().Find(ServerId{1}), nullptr);
  EXPECT_EQ(StatusOf(Call(client, Drain(1))), Ok());
  EXPECT_TRUE(Healthy());
}

TEST_F(Servers, AnEmptyDiskAtTheSameAddressReplacesTheOldServer) {
  StartCluster(3);
  Kill(3);
  AddServer().address = server(3).address;
  Run(4s);
  EXPECT_TRUE(Healthy());
  EXPECT_EQ(map().Find(ServerId{3}), nullptr);
}

TEST_F(Servers, ACopiedOrOldFolderIsRefusedAndALaterStartTakesOver) {
  StartCluster(3);
  Restart(1);
  Run(1s);
  for (const std::uint64_t incarnation : {1, 2, 3}) {
    StageServer& copy = AddServer();
    copy.disk = server(1).disk;
    copy.incarnation = incarnation;
    copy.earlier_starts = server(1).earlier_starts;
    Settle();
    EXPECT_THAT(copy.refusal, Fails(Code::kAborted, "copy or an old backup"));
    EXPECT_TRUE(Healthy());
  }
  server(1).silent = true;
  StageServer& later = AddServer();
  later.disk = server(1).disk;
  later.earlier_starts = {server(1).start};
  Run(1s);
  EXPECT_NE(map().Find(ServerId{1})->address, later.address);
  Run(2s);
  EXPECT_TRUE(Healthy());
  EXPECT_EQ(map().Find(ServerId{1})->address, later.address);
}

TEST_F(Servers, ALeavingOneIsDemotedThenRemovedThenReleased) {
  StartCluster(3);
  on_map = [](const ClusterMap& before, const ClusterMap& after) {
    for (std::size_t arc = 0; arc < after.chains.size(); ++arc) {
      EXPECT_NE(after.chains[arc].Find(before.chains[arc].members[0].server), nullptr);
      EXPECT_GE(after.chains[arc].InSyncCount(), 2);
    }
  };
  server(1).leaving = true;
  Run(100ms);
  EXPECT_TRUE(server(1).may_stop);
  EXPECT_EQ(Holds(1), 0);

  // The next one waits until the first is back in sync.
  Restart(1);
  server(1).copies = false;
  server(2).leaving = true;
  Run(5s);
  EXPECT_EQ(Leads(2), 0);
  EXPECT_FALSE(server(2).may_stop);
  server(1).copies = true;
  Run(1s);
  EXPECT_TRUE(server(2).may_stop);
  EXPECT_EQ(Holds(2), 0);
}

TEST_F(Servers, ALeavingOneWithTheOnlyCopyWaitsForAReplacement) {
  config.settings.replicas = 1;
  StartCluster(2);
  server(2).copies = false;
  server(1).leaving = true;
  Run(1s);
  EXPECT_FALSE(server(1).may_stop);
  server(2).copies = true;
  Run(1s);
  EXPECT_TRUE(server(1).may_stop);
  EXPECT_EQ(Leads(2), 16);
}

TEST_F(Servers, WhenAllLeaveAllMayStop) {
  StartCluster(3);
  const std::vector<Chain> before = map().chains;
  for (StageServer& each : servers) each.leaving = true;
  Run(100ms);
  for (const StageServer& each : servers) EXPECT_TRUE(each.may_stop);
  EXPECT_EQ(map().chains, before);
}

TEST_F(Servers, TheOneWithMoreBrokenLinksGoesUntilTheyHeal) {
  StartCluster(3);
  server(2).unreachable = {1};
  Run(100ms);
  server(3).unreachable = {1};
  server(1).unreachable = {2, 3};
  EXPECT_TRUE(Healthy());
  Run(2s);
  EXPECT_EQ(Holds(1), 0);
  EXPECT_THAT(Report().problems(), Contains(HasSubstr("links 1-2, 1-3")));
  for (StageServer& each : servers) each.unreachable.clear();
  Run(1s);
  EXPECT_TRUE(Healthy());
}

TEST_F(Servers, AThirdServerStandsInForOneEndOfABrokenLink) {
  StartCluster(4);
  on_map = AtLeast(2);
  server(1).unreachable = {2};
  Run(2s);
  EXPECT_TRUE(Healthy());
  for (const Chain& chain : map().chains) {
    EXPECT_FALSE(chain.Find(ServerId{1}) && chain.Find(ServerId{2}));
  }
}

TEST_F(Servers, AComplaintAboutAFrozenServerDoesNotRemoveTheOneWhoComplains) {
  StartCluster(3);
  server(1).silent = true;
  server(2).unreachable = {1};
  Run(2s);
  EXPECT_EQ(Holds(1), 0);
  EXPECT_EQ(Holds(2), 16);
}

TEST_F(Servers, TwoHundredJoinAndTwoDie) {
  config.settings.arcs = 256;
  Start();
  for (int i = 0; i < 200; ++i) {
    AddServer().lanes = 1;
    if (i == 2) Settle();
  }
  Run(1s);
  ASSERT_TRUE(Healthy());
  Kill(1);
  Kill(100);
  Settle();
  EXPECT_EQ(Holds(1) + Holds(100), 0);
  Run(3200ms);
  EXPECT_TRUE(Healthy());
}

class RandomFaults : public Stage, public ::testing::WithParamInterface<int> {};

TEST_P(RandomFaults, NeverBreakTheRulesAndAlwaysHeal) {
  std::mt19937 random(GetParam());
  config.settings.replicas = 1 + random() % 3;
  config.rebuild_after = 500ms;
  StartCluster(3);
  on_map = [](const ClusterMap& before, const ClusterMap& after) {
    for (std::size_t arc = 0; arc < after.chains.size(); ++arc) {
      const Chain& old = before.chains[arc];
      for (const Member& member : after.chains[arc].members) {
        if (!member.in_sync) continue;
        // It was in sync, or was the joiner, or revives a chain in which it was in sync.
        const Member* was = old.Find(member.server);
        ASSERT_NE(was, nullptr);
        const bool revives = was->incarnation != member.incarnation;
        ASSERT_TRUE(!revives || (was->in_sync && after.chains[arc].InSyncCount() == 1));
      }
    }
  };
  for (int fault = 0; fault < 40; ++fault) {
    const std::size_t number = 1 + random() % servers.size();
    StageServer& victim = server(number);
    const std::vector<std::function<void()>> faults{
        [&] { Kill(number); },
        [&] { Restart(number); },
        [&] { Restart(number); },
        [&] { victim.silent = !victim.silent; },
        [&] { victim.copies = !victim.copies; },
        [&] { victim.leaving = true; },
        [&] { victim.unreachable = {static_cast<std::uint32_t>(random() % 6)}; },
        [&] { disk.stalled = !disk.stalled; },
        [&] { servers.size() < 6 ? void(AddServer(random() % 2 == 0 ? "a" : "b")) : Start(); }};
    faults[random() % faults.size()]();
    Run(random() % 2 * (random() % 80) * kTickInterval);
  }
  disk.stalled = false;
  for (std::size_t number = 1; number <= servers.size(); ++number) {
    if (!server(number).running || server(number).leaving) Restart(number);
    server(number).silent = false;
    server(number).copies = true;
    server(number).unreachable.clear();
  }
  Run(4s);
  EXPECT_THAT(Report().problems(), ElementsAre());
  EXPECT_EQ(map().root.rollback, Rollback{});
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomFaults, ::testing::Range(0, 30));

}  // namespace
}  // namespace cr::membership
