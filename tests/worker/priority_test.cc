#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/worker/scripted_peers.h"

namespace cr::worker {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using Rows = std::vector<std::uint32_t>;
constexpr TableId kA{1}, kB{2}, kC{3};

// Three tables, and credit for one slice. A push is told from others by its number of rows, which
// all lie on one arc.
class Priorities : public ::testing::Test {
 protected:
  explicit Priorities(Mode mode = Mode::kEventual) : peers_(mode, {.credit_slices = 1}) {
    for (const TableId table : {kB, kC}) {
      peers_.map.tables[table].spec = peers_.spec();
      peers_.map.tables[table].spec.name += std::to_string(Raw(table));
    }
    peers_.map.root.last_table = kC;
    peers_.Publish();
  }

  WriteBatch Batch(std::size_t rows, int priority) {
    std::vector<Key> keys(rows);
    for (Key key = 0; key < rows; ++key) keys[key] = key;
    WriteBatch batch = peers_.Batch(keys);
    batch.priority = priority;
    return batch;
  }

  OpPtr Push(TableId table, std::size_t rows, int priority) {
    OpPtr op = peers_.node.Write(table, Batch(rows, priority));
    peers_.node.OnTurnEnd();
    return op;
  }

  ReadPtr Pull(TableId table, int priority) {
    const std::vector<Key> keys{0};
    auto op = std::make_shared<ReadOp>();
    op->rows.resize(1);
    op->out = op->rows;
    ReadPlan plan = *CutRead(Shape(peers_.spec()), *peers_.node.layout(), Keys::List(keys));
    plan.priority = priority;
    peers_.node.Pull(table, std::move(plan), op);
    return op;
  }

  // Leaves one push unanswered, and a second waiting for its credit.
  void Congest() {
    Push(kC, 1, 0);
    peers_.Admit();
    Push(kC, 2, 0);
  }

  Rows AcknowledgeAll() {
    Rows rows;
    for (auto sent = peers_.Pushes(); !sent.empty(); sent = peers_.Pushes()) {
      for (const pb::PushSlice& slice : sent) rows.push_back(slice.runs(1));
      peers_.Acknowledge(sent);
    }
    return rows;
  }

  ScriptedPeers peers_;
};

TEST_F(Priorities, WaitingPushesLeaveHighestFirstAndEqualOnesInOrder) {
  Congest();
  Push(kA, 3, -2);
  Push(kB, 4, -1);
  Push(kC, 5, -2);
  Push(kB, 6, -1);
  EXPECT_THAT(AcknowledgeAll(), ElementsAre(1, 2, 4, 6, 3, 5));
}

TEST_F(Priorities, APositivePriorityPassesCallsThatHaveNone) {
  peers_.node.ExpectPriority(7);
  Congest();
  Push(kA, 3, 0);
  Push(kB, 4, 7);
  EXPECT_THAT(AcknowledgeAll(), ElementsAre(1, 2, 4, 3));
}

TEST_F(Priorities, ACallLendsItsPriorityToEarlierOnesOnItsTableAndPassesNone) {
  Congest();
  Push(kB, 3, -5);
  Push(kA, 4, -9);
  Push(kA, 5, -1);
  EXPECT_THAT(AcknowledgeAll(), ElementsAre(1, 2, 4, 5, 3));
}

TEST_F(Priorities, AnUrgentPullPassesOtherTablesButNamesItsOwnTablesPush) {
  Congest();
  Push(kB, 3, -1);
  Push(kA, 4, -2);
  Pull(kB, -1);
  EXPECT_THAT(peers_.Pulls(), IsEmpty());
  Pull(kA, 0);
  const std::vector<pb::PullSlice> pulls = peers_.Pulls();
  ASSERT_EQ(pulls.size(), 1);
  EXPECT_EQ(pulls[0].after(1), 3) << "the push to its table has the third sequence";
  EXPECT_THAT(AcknowledgeAll(), ElementsAre(1, 2, 4, 3));
  EXPECT_EQ(peers_.Pulls().size(), 1);
}

TEST_F(Priorities, NothingWaitsOnAnIdlePathOrForLongOnOneThatIsStuck) {
  Pull(kA, -1);
  EXPECT_EQ(peers_.Pulls().size(), 1);
  Congest();
  Pull(kB, -1);
  EXPECT_THAT(peers_.Pulls(), IsEmpty());
  peers_.Pass(std::chrono::milliseconds(110));
  EXPECT_EQ(peers_.Pulls().size(), 1);
}

TEST_F(Priorities, ADeferredPushIsFlushedAndFailsWithItsTable) {
  Congest();
  const OpPtr dropped = Push(kA, 3, -1);
  Push(kB, 4, -1);
  dropped->observed = true;
  const OpPtr flush = peers_.node.plain().Flush();
  peers_.map.tables.erase(kA);
  peers_.Publish();
  EXPECT_TRUE(absl::IsNotFound(dropped->status));
  EXPECT_FALSE(flush->done);
  EXPECT_THAT(AcknowledgeAll(), ElementsAre(1, 2, 4));
  EXPECT_TRUE(flush->done && flush->status.ok());
}

class PrioritiesInLockstep : public Priorities {
 protected:
  PrioritiesInLockstep() : Priorities(Mode::kSequential) {}
};

TEST_F(PrioritiesInLockstep, RoundsWaitForAFullConnectionAndLeaveHighestFirst) {
  const std::shared_ptr<GroupWorker> worker = peers_.Join();
  peers_.map.groups[ScriptedPeers::kGroup].tables = {kA, kB, kC};
  peers_.Publish();
  const auto push = [&](TableId table, std::size_t rows, int priority) {
    worker->Push(table, Batch(rows, priority));
    ASSERT_TRUE(worker->NextIteration(table, {0, 9}).ok());
    peers_.node.OnTurnEnd();
  };
  push(kC, 1, 0);
  EXPECT_THAT(AcknowledgeAll(), ElementsAre(1));
  peers_.backlog = 8 * kMiB;
  push(kA, 2, -2);
  push(kB, 3, -1);
  EXPECT_THAT(peers_.Pushes(), IsEmpty());
  peers_.backlog = 0;
  EXPECT_THAT(AcknowledgeAll(), ElementsAre(3, 2));
}

}  // namespace
}  // namespace cr::worker
