// Slices that hold many tables, the one sequence and the one clock that tables share, and pushes
// that name their pull.

#include <numeric>

#include "core/proto/data.pb.h"
#include "tests/sim/scenario.h"

namespace cr::sim {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;

class ManyTables : public Scenario {
 protected:
  TableId AddTable(const TableSpec& spec = {}) {
    const TableId id = cluster().CreateTable(spec);
    Settle();
    return id;
  }

  // Counts the push slices that reach the head from now on.
  void CountSlices(int& slices) {
    world().tap = [&, this](Machine, Machine to, const Frame& frame) {
      pb::Push push;
      if (to != a().machine || frame.type != FrameType::kPush) return;
      ASSERT_TRUE(ParseHeader(frame, push));
      slices += push.slices_size();
    };
  }
};

TEST_F(ManyTables, OneSliceCarriesAllTablesAndIsAppliedOnceThroughAFailover) {
  Begin();
  const TableId wide = AddTable({.dim = 2});
  int slices = 0;
  CountSlices(slices);
  const std::vector<Client::Part> parts{{table(), {kKey, 9}, {1, 2}}, {wide, {kKey}, {3, 4}}};
  AwaitOk(client().PushMany(parts));
  EXPECT_EQ(slices, 1);

  c().Freeze(true);
  const worker::OpPtr retried = client().PushMany(parts);
  Settle();
  a().Crash();
  c().Freeze(false);
  AwaitOk(retried);
  const worker::ReadPtr pull = client().PullMany(parts);
  AwaitOk(pull);
  EXPECT_THAT(pull->rows, ElementsAre(2, 4, 6, 8));
}

TEST_F(ManyTables, ADroppedTableFailsItsPartAndLeavesNoGapInTheSequence) {
  Begin();
  const TableId doomed = AddTable();
  Client& other = Connect();
  client().Freeze(true);
  cluster().AwaitOk(other, other.node().manager().DropTable(doomed));
  Settle();
  const worker::OpPtr alone = client().Write(doomed, {kKey}, {1});
  const worker::OpPtr mixed = client().PushMany({{doomed, {kKey}, {1}}, {table(), {kKey}, {10}}});
  const worker::OpPtr later = Push(100);
  client().Freeze(false);
  AwaitOk(later);
  EXPECT_EQ(alone->status.code(), Code::kNotFound);
  EXPECT_EQ(mixed->status.code(), Code::kNotFound);
  EXPECT_EQ(Value(), 110);
}

TEST_F(ManyTables, OneMarkEndsAnIterationOnAllTables) {
  Begin({}, {.mode = Mode::kBounded});
  std::vector<Client::Part> parts{{table(), {kKey}, {1}}};
  for (int i = 0; i < 5; ++i) parts.push_back({AddTable({.mode = Mode::kBounded}), {kKey}, {1}});
  const std::vector<Worker> group = JoinGroup(2);
  for (const Worker& member : group) {
    cluster().AwaitOk(*member.client, member.client->PushMany(parts, member.worker.get()));
  }
  int slices = 0;
  CountSlices(slices);
  EndIteration(group[0]);
  const worker::ReadPtr pull = group[0].client->PullMany(parts, group[0].worker.get());
  Settle();
  EXPECT_FALSE(pull->done);
  EndIteration(group[1]);
  cluster().AwaitOk(*group[0].client, pull);
  EXPECT_THAT(pull->rows, Each(2));
  EXPECT_EQ(slices, 2);
}

TEST_F(ManyTables, TheMarkWaitsForAPushThatIsHeldBehindAPull) {
  Begin({}, {.mode = Mode::kBounded});
  const std::vector<Worker> group = JoinGroup(2);
  const auto& [slow_client, slow] = group[0];
  const auto& [fast_client, fast] = group[1];
  // This pull goes unanswered while its own iteration's mark would get through.
  world().tap = [machine = slow_client->machine](Machine, Machine to, Frame& frame) {
    if (to == machine && frame.type == FrameType::kReply) frame = {FrameType::kPong};
  };
  slow_client->Pull(table(), {kKey}, slow.get());
  slow_client->Write(table(), {kKey}, {1}, slow.get());
  EndIteration(group[0]);
  EndIteration(group[1]);
  const worker::ReadPtr pull = fast_client->Pull(table(), {kKey}, fast.get());
  Settle();
  EXPECT_FALSE(pull->done);
  world().tap = nullptr;
  a().Crash();
  cluster().AwaitOk(*fast_client, pull);
  EXPECT_THAT(pull->rows, ElementsAre(1));
}

TEST_F(ManyTables, AParkedPullAndAWaitingRoundHoldUpNoOtherTable) {
  Begin();
  const TableId bounded = AddTable({.mode = Mode::kBounded});
  const TableId sequential = AddTable({.mode = Mode::kSequential});
  const std::vector<Worker> group = JoinGroup(2);
  const auto& [own, worker] = group[0];
  const worker::OpPtr round = own->Write(sequential, {kKey}, {1}, worker.get());
  EndIteration(group[0]);
  const worker::ReadPtr parked = own->Pull(bounded, {kKey}, worker.get());
  const worker::OpPtr held = own->Write(bounded, {kKey}, {1}, worker.get());
  own->Write(table(), {kKey}, {5}, worker.get());
  const worker::ReadPtr free = own->Pull(table(), {kKey}, worker.get());
  cluster().AwaitOk(*own, free);
  EXPECT_THAT(free->rows, ElementsAre(5));
  EXPECT_FALSE(parked->done || held->done || round->done);

  // The round's slot is lost with the head, and the later push must not pass it off as applied.
  Remove(a());
  EndIteration(group[1]);
  for (const worker::OpPtr& op : {round, held}) cluster().AwaitOk(*own, op);
  EXPECT_THAT(cluster().Pull(sequential, {kKey}), ElementsAre(1));
}

TEST_F(ManyTables, EachTableOfAPullKeepsItsOwnDelayAndRanges) {
  Begin({}, {.mode = Mode::kBounded, .delay = 2});
  const TableId ranged = AddTable({.mode = Mode::kBounded});
  const std::vector<Worker> group = JoinGroup(2);
  const auto& [own, worker] = group[0];
  const std::vector<Client::Part> parts{{table(), {kKey}}, {ranged, {kKey}}};
  const auto end_range = [&](const Worker& member) {
    member.client->node();
    ASSERT_TRUE(member.worker->NextIteration(ranged, {0, 9}).ok());
  };
  EndIteration(group[0]);
  end_range(group[0]);
  const worker::ReadPtr pull = own->PullMany(parts, worker.get());
  end_range(group[1]);
  Settle();
  EXPECT_FALSE(pull->done);
  end_range(group[1]);
  cluster().AwaitOk(*own, pull);
  EXPECT_EQ(pull->staleness, 1);
}

TEST_F(ManyTables, APullAtTheBaseWaitsOnlyForTheRangeThatItReads) {
  Begin({}, {.mode = Mode::kBounded});
  const std::vector<Worker> group = JoinGroup(2);
  const auto& [own, worker] = group[0];
  EndIteration(group[0]);
  group[1].client->node();
  ASSERT_TRUE(group[1].worker->NextIteration(table(), {0, 9}).ok());
  const worker::ReadPtr outside = own->Pull(table(), {10}, worker.get());
  cluster().AwaitOk(*own, own->Pull(table(), {9}, worker.get()));
  EXPECT_FALSE(outside->done);
}

TEST_F(ManyTables, APipelinedPushNeverGetsAheadOfTheMarkThatItsPullNeeds) {
  Begin({}, {.mode = Mode::kBounded});
  const TableId other = AddTable();
  const Worker member = JoinGroup(1)[0];
  const auto& [own, worker] = member;
  own->Write(table(), {kKey}, {1}, worker.get());
  own->Pull(other, {kKey}, worker.get());
  own->Write(other, {kKey}, {1}, worker.get());
  EndIteration(member);
  const worker::ReadPtr pull = own->Pull(table(), {kKey}, worker.get());
  cluster().AwaitOk(*own, own->Write(table(), {kKey}, {10}, worker.get()));
  EXPECT_THAT(pull->rows, ElementsAre(1));
}

TEST_F(ManyTables, APipelineThatWaitsForAStragglerHoldsUpNoOtherTable) {
  Begin();
  const TableId bounded = AddTable({.mode = Mode::kBounded});
  const std::vector<Worker> group = JoinGroup(2);
  const auto& [own, worker] = group[0];
  own->Write(table(), {kKey}, {1}, worker.get());
  own->Write(bounded, {kKey}, {1}, worker.get());
  EndIteration(group[0]);
  const worker::ReadPtr parked = own->Pull(bounded, {kKey}, worker.get());
  own->Write(bounded, {kKey}, {1}, worker.get());
  own->Pull(table(), {kKey}, worker.get());
  own->Write(table(), {kKey}, {1}, worker.get());
  EndIteration(group[0]);
  own->Write(table(), {kKey}, {1}, worker.get());
  const worker::ReadPtr free = own->Pull(table(), {kKey}, worker.get());
  cluster().AwaitOk(*own, free);
  EXPECT_THAT(free->rows, ElementsAre(3));
  EXPECT_FALSE(parked->done);
}

TEST_F(ManyTables, ARangeThatLagsInOneTableWithholdsNoIterationFromAnother) {
  Begin({}, {.mode = Mode::kBounded});
  const TableId ranged = AddTable({.mode = Mode::kBounded});
  const std::vector<Worker> group = JoinGroup(2);
  const auto& [own, worker] = group[0];
  own->Write(table(), {kKey}, {1}, worker.get());
  for (int i = 0; i < 2; ++i) ASSERT_TRUE(worker->NextIteration(ranged, {0, 9}).ok());
  own->Pull(ranged, {kKey}, worker.get());
  const worker::OpPtr held = own->Write(ranged, {kKey}, {1}, worker.get());
  for (const Worker& member : group) EndIteration(member);
  const worker::ReadPtr pull = group[1].client->Pull(table(), {kKey}, group[1].worker.get());
  cluster().AwaitOk(*group[1].client, pull);
  EXPECT_THAT(pull->rows, ElementsAre(1));
  EXPECT_FALSE(held->done);
}

TEST_F(ManyTables, APullWaitsForAPushThatIsHeldByTheClockOfAnotherTable) {
  Begin();
  const TableId ranged = AddTable({.mode = Mode::kBounded});
  const auto first = client().node().Join({"group", 2, 0});
  const auto second = client().node().Join({"group", 2, 1});
  AwaitOk(first->joined());
  AwaitOk(second->joined());
  ASSERT_TRUE(first->NextIteration(ranged, {0, 9}).ok());
  client().Pull(ranged, {kKey}, first.get());
  client().PushMany({{ranged, {kKey}, {1}}, {table(), {kKey}, {5}}}, first.get());
  const worker::ReadPtr pull = client().Pull(table(), {kKey}, first.get());
  Settle();
  ASSERT_TRUE(second->NextIteration(ranged, {0, 9}).ok());
  AwaitOk(pull);
  EXPECT_THAT(pull->rows, ElementsAre(5));
}

class NamedPulls : public Scenario {
 protected:
  static constexpr std::size_t kRows = 100;

  NamedPulls() : keys_(kRows) { std::iota(keys_.begin(), keys_.end(), 1000); }

  void PullKeys() { AwaitOk(client().Pull(table(), keys_)); }
  // Pushes ones, and returns whether the keys crossed the network.
  bool PushSendsKeys() {
    const std::uint64_t before = client().node().bytes_sent();
    AwaitOk(client().Write(table(), keys_, std::vector<float>(kRows, 1)));
    return client().node().bytes_sent() - before >= kRows * sizeof(Key);
  }

  std::vector<Key> keys_;
};

TEST_F(NamedPulls, APushAfterAPullOfItsKeysSendsNone) {
  Begin();
  PullKeys();
  EXPECT_FALSE(PushSendsKeys());
  EXPECT_TRUE(PushSendsKeys());
  PullKeys();
  std::swap(keys_[0], keys_[1]);
  EXPECT_TRUE(PushSendsKeys());
  EXPECT_THAT(cluster().Pull(table(), keys_), Each(3));
}

TEST_F(NamedPulls, RowsWhoseNumbersWentToOtherKeysAreLookedUpAgain) {
  Begin();
  Fill(kRows, 7);
  PullKeys();
  Client& other = Connect();
  std::vector<Key> usurpers(kRows);
  std::iota(usurpers.begin(), usurpers.end(), 5000);
  other.Write(table(), keys_, {}, nullptr, WriteKind::kErase);
  cluster().AwaitOk(other, other.Write(table(), usurpers, std::vector<float>(kRows, 20)));
  EXPECT_FALSE(PushSendsKeys());
  EXPECT_THAT(cluster().Pull(table(), keys_), Each(1));
  EXPECT_THAT(cluster().Pull(table(), usurpers), Each(20));
  cluster().RequireEqualReplicas();
}

TEST_F(NamedPulls, AForgottenPullConsumesNoSequenceAndTheKeysFollow) {
  Begin({.tuning = {.kept_pull_bytes_max = 0}});
  const auto misses = Watch(Probe::kKeyListMissed);
  PullKeys();
  EXPECT_TRUE(PushSendsKeys());
  PullKeys();
  EXPECT_TRUE(PushSendsKeys());
  EXPECT_EQ(misses(), 1) << "a head that has forgotten one is not asked again at once";
  EXPECT_THAT(cluster().Pull(table(), keys_), Each(2));
}

TEST_F(NamedPulls, ANewHeadGetsTheKeys) {
  Begin();
  PullKeys();
  a().Crash();
  EXPECT_TRUE(PushSendsKeys());
  EXPECT_THAT(cluster().Pull(table(), keys_), Each(1));
}

}  // namespace
}  // namespace cr::sim
