// Scenarios about chains: failover and copies. They begin with the chain [A, B, C].

#include "tests/sim/scenario.h"

namespace cr::sim {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

using Failover = Scenario;
using Copy = Scenario;

// Pages of a few rows, a few a second.
ClusterOptions SlowCopies(std::uint32_t replicas, std::uint32_t min_copies) {
  return {
      .servers = replicas,
      .settings = {.replicas = replicas, .min_copies = min_copies, .copy_bytes_per_second = 2000},
      .tuning = {.page_bytes = 64}};
}

TEST_F(Failover, RetryAfterLostAckIsAppliedOnce) {
  Begin();
  const auto duplicates = Watch(Probe::kDuplicatePush);
  world().Block(a().machine, client().machine);
  const worker::OpPtr push = Push(2);
  Settle();
  EXPECT_EQ(Value(), 2);
  EXPECT_FALSE(push->done);

  a().Crash();
  AwaitOk(push);
  EXPECT_EQ(duplicates(), 1);
  EXPECT_EQ(Value(), 2);
}

TEST_F(Failover, DuplicateIsNotAcknowledgedBeforeItsOriginalCommits) {
  Begin();
  const auto duplicates = Watch(Probe::kDuplicatePush);
  world().Block(a().machine, b().machine);
  const worker::OpPtr push = Push(2);
  Settle();
  world().Cut(client().machine, a().machine);
  Settle();
  EXPECT_EQ(duplicates(), 1);
  EXPECT_FALSE(push->done);

  world().Cut(a().machine, b().machine);
  a().Crash();
  AwaitOk(push);
  EXPECT_EQ(Value(), 2);
}

TEST_F(Failover, PullDoesNotShowWhatIsNotCommitted) {
  Begin();
  Client& reader = Connect();
  world().Block(a().machine, b().machine);
  Push(2);
  Settle();
  const worker::ReadPtr pull = reader.Pull(table(), {kKey});
  Settle();
  EXPECT_FALSE(pull->done);

  client().Kill();
  world().Cut(a().machine, b().machine);
  a().Crash();
  cluster().AwaitOk(reader, pull);
  EXPECT_THAT(pull->rows, ElementsAre(0));
}

TEST_F(Failover, RefusalThatWasLostIsGivenAgainByTheNextHead) {
  Begin();
  const auto repeated = Watch(Probe::kDuplicateOfRefusedPush);
  world().Block(a().machine, client().machine);
  const worker::OpPtr refused = client().PushNotFinite(table(), kKey);
  const worker::OpPtr next = Push(2);
  Settle();
  a().Crash();

  EXPECT_THAT(MessageOf(cluster().Await(client(), refused)), HasSubstr("not finite"));
  EXPECT_EQ(repeated(), 1);
  AwaitOk(next);
  EXPECT_EQ(Value(), 2);
}

TEST_F(Failover, DeposedHeadWithUncutChangesIsCopiedAgain) {
  Begin();
  // Two deltas reach everyone, but their acknowledgements do not come back, so a third push stays
  // uncut. Its client then dies, and the push must not live on in A alone.
  world().Block(b().machine, a().machine);
  for (const float value : {1.0F, 2.0F, 4.0F}) {
    Push(value);
    Settle();
  }
  client().Kill();
  const auto uncut = Watch(Probe::kCutOnNewEpoch);
  const auto copies = Watch(Probe::kCopyBegun);
  cluster().Partition(a().machine, cluster().manager.machine);
  world().Cut(a().machine, cluster().manager.machine);
  world().Unblock(cluster().manager.machine, a().machine);
  a().Freeze(true);
  AwaitRemoval(a());
  world().Cut(a().machine, b().machine);
  a().Freeze(false);
  world().UnblockAll();
  cluster().AwaitHealthy();

  EXPECT_EQ(uncut(), 1);
  EXPECT_EQ(copies(), 1);
  EXPECT_EQ(Value(), 3);
  cluster().RequireEqualReplicas();
}

TEST_F(Failover, NewHeadFetchesWhatOnlyTheOldHeadHas) {
  Begin({.settings = {.min_copies = 2}});
  // [A, B, C] becomes [B, ...] with A still in it, while A holds a delta that B never got.
  world().Block(a().machine, b().machine);
  const worker::OpPtr push = Push(2);
  Settle();
  const auto fetched = Watch(Probe::kDeltaFetched);
  const ServerId old_head = cluster().IdOf(a());
  cluster().manager.disk.on_written = [&](const storage::WriteBatch&) {
    // The manager goes no further than its first step, which takes the lead from A.
    world().After(1us, [&] { cluster().manager.disk.Stall(true); });
  };
  a().Leave();
  cluster().Await([&] { return chain().members[0].server != old_head; }, "a new head");
  ASSERT_TRUE(InChain(a()));
  Settle();
  world().Cut(a().machine, b().machine);
  world().UnblockAll();

  AwaitOk(push);
  EXPECT_TRUE(InChain(a()));
  EXPECT_EQ(fetched(), 1);
  EXPECT_EQ(Value(), 2);
  cluster().RequireEqualReplicas();
}

TEST_F(Failover, DeltaResentInANewEpochKeepsItsBirth) {
  Begin();
  world().Block(b().machine, c().machine);
  const worker::OpPtr push = Push(2);
  Settle();
  const auto resent = Watch(Probe::kDeltaResent);
  world().Cut(b().machine, c().machine);
  Remove(b());
  AwaitOk(push);
  EXPECT_EQ(resent(), 1);

  // B got it in the old epoch and C in the new. They agree that it is one delta, so B needs no
  // copy.
  const auto skipped = Watch(Probe::kCopySkipped);
  const auto copies = Watch(Probe::kCopyBegun);
  world().UnblockAll();
  b().Start();
  cluster().AwaitHealthy();
  EXPECT_GT(skipped(), 0);
  EXPECT_EQ(copies(), 0);
}

TEST_F(Failover, DeltasThatShareAnIndexButNotABirthAreToldApart) {
  Begin();
  Client& other = Connect();
  cluster().AwaitOk(other, other.Write(table(), {9}, {1}));
  world().Block(a().machine, b().machine);
  Push(2);
  Settle();
  client().Freeze(true);
  world().Cut(a().machine, b().machine);
  Remove(a());
  world().UnblockAll();
  cluster().AwaitOk(other, other.Write(table(), {kKey}, {5}));

  const auto copies = Watch(Probe::kCopyBegun);
  a().Start();
  cluster().AwaitHealthy();
  EXPECT_EQ(copies(), 1);
  EXPECT_EQ(Value(), 5);
  cluster().RequireEqualReplicas();
}

TEST_F(Failover, EveryMemberHoldsADeltaBeforeItIsAcknowledged) {
  Begin();
  for (Server* slow : {&a(), &b(), &c()}) {
    slow->disk.Stall(true);
    const worker::OpPtr push = Push(1);
    Settle();
    EXPECT_FALSE(push->done);
    slow->disk.Stall(false);
    AwaitOk(push);
  }
}

TEST_F(Failover, MemberWhoseDiskHangsLeavesAndComesBack) {
  Begin();
  b().disk.Stall(true);
  AwaitOk(Push(2));
  EXPECT_FALSE(InChain(b()));
  b().disk.Stall(false);
  cluster().AwaitHealthy();
  cluster().RequireEqualReplicas();
}

TEST_F(Failover, MembersForwardWithoutWaitingForTheirOwnDisks) {
  Begin();
  a().disk.Stall(true);
  b().disk.Stall(true);
  const std::size_t records = c().disk.Count(storage::Space::kLog);
  Push(1);
  Settle();
  EXPECT_EQ(c().disk.Count(storage::Space::kLog), records + 1);
}

TEST_F(Failover, TooFewCopiesCommitNothingAndSaySo) {
  Begin();
  Remove(b());
  Remove(c());
  const worker::OpPtr push = Push(2);
  world().RunFor(5s);
  EXPECT_FALSE(push->done);
  const std::string why = client().node().Explain(*push);
  EXPECT_THAT(why, HasSubstr("arc 0"));
  EXPECT_THAT(why, HasSubstr(b().address()));
  EXPECT_THAT(why, HasSubstr(c().address()));
}

TEST_F(Copy, LoneMemberWithAFullWindowTakesAJoiner) {
  Begin();
  world().Block(a().machine, b().machine);
  std::vector<worker::OpPtr> pushes;
  for (const float value : {1.0F, 2.0F, 4.0F}) {
    pushes.push_back(Push(value));
    Settle();
  }
  Remove(c());
  Remove(b());
  EXPECT_FALSE(pushes[0]->done);

  cluster().AddServer();
  for (const worker::OpPtr& push : pushes) AwaitOk(push);
  EXPECT_EQ(Value(), 7);
}

TEST_F(Copy, RowCopiedBeforeItsDeltaWasDueIsNotAppliedTwice) {
  Begin(SlowCopies(2, 1));
  const Key last = Fill(100, 0).back();
  Remove(b());
  b().ReplaceDisk();
  const auto copies = Watch(Probe::kCopyBegun);
  b().Start();
  cluster().Await([&] { return copies() > 0; }, "the copy");

  // A's window fills, so the third push is applied but uncut when its row's page is read. B then
  // finishes, A dies, and the retry must find the push's sequence beside the row.
  a().disk.Stall(true);
  std::vector<worker::OpPtr> pushes;
  for (const float value : {1.0F, 2.0F, 4.0F}) {
    pushes.push_back(Push(value, last));
    world().RunFor(20ms);
  }
  const auto cuts = Watch(Probe::kCutBeforePage);
  world().Block(cluster().manager.machine, a().machine);
  AwaitInSync(b());
  EXPECT_EQ(cuts(), 1);
  a().Crash();
  for (const worker::OpPtr& push : pushes) AwaitOk(push);
  EXPECT_EQ(Value(last), 7);
}

TEST_F(Copy, CarriesClocksSoThatAnOldRetryIsKnownAtTheFormerJoiner) {
  Begin({.servers = 2, .settings = {.replicas = 2, .min_copies = 1}});
  world().Block(a().machine, client().machine);
  const worker::OpPtr push = Push(2);
  Settle();
  client().Freeze(true);
  Remove(b());
  b().ReplaceDisk();
  b().Start();
  cluster().AwaitHealthy();
  Remove(a());

  client().Freeze(false);
  AwaitOk(push);
  EXPECT_EQ(Value(), 2);
}

TEST_F(Copy, JoinerThatDiesHalfCopiedIsCopiedAgain) {
  Begin(SlowCopies(3, 2));
  const std::vector<Key> keys = Fill(100, 1);
  Remove(c());
  AwaitOk(Push(2));
  const auto copies = Watch(Probe::kCopyBegun);
  c().Start();
  cluster().Await([&] { return copies() > 0; }, "the copy");
  Settle();
  ASSERT_TRUE(Joining(c()));
  Remove(c());

  c().Start();
  cluster().AwaitHealthy();
  EXPECT_EQ(copies(), 2);
  cluster().RequireEqualReplicas();
}

TEST_F(Copy, HalfCopiedJoinerNeverRevivesItsChain) {
  Begin(SlowCopies(2, 1));
  const std::vector<Key> keys = Fill(100, 1);
  Remove(b());
  b().ReplaceDisk();
  const auto copies = Watch(Probe::kCopyBegun);
  b().Start();
  cluster().Await([&] { return copies() > 0; }, "the copy");
  Settle();
  ASSERT_TRUE(Joining(b()));
  a().Crash();
  b().Crash();

  b().Start();
  world().RunFor(5s);
  EXPECT_FALSE(InChain(b()));
  EXPECT_FALSE(
      cluster()
          .Await(cluster().admin(), cluster().admin().node().manager().Revive({.arcs = {ArcId{}}}))
          .ok());

  a().Start();
  cluster().AwaitHealthy();
  EXPECT_THAT(cluster().Pull(table(), keys), Each(1));
  EXPECT_FALSE(RolledBack());
}

TEST_F(Copy, JoinerIsInSyncOnlyOnceItsCopyIsDurable) {
  Begin({.servers = 2, .settings = {.replicas = 2, .min_copies = 1}});
  Remove(b());
  AwaitOk(Push(2));
  b().Start();
  b().disk.Stall(true);
  cluster().Await([&] { return InChain(b()); }, "the joiner");
  Settle();
  EXPECT_TRUE(Joining(b()));

  b().disk.Stall(false);
  AwaitInSync(b());
  Remove(a());
  b().Crash();
  b().Start();
  EXPECT_EQ(Value(), 2);
}

}  // namespace
}  // namespace cr::sim
