#include <chrono>

#include "tests/server/head_fixture.h"

namespace cr::server {
namespace {

using namespace std::chrono_literals;

using HeadWrites = HeadTest;

TEST_F(HeadWrites, APushIsAcknowledgedOnlyOnceItsOwnDeltaHasCommitted) {
  const Ticket first = Send(Push(kAlice, 1, 1));
  const Ticket second = Send(Push(kAlice, 2, 2));
  EXPECT_EQ(AnswerTo(first), "none");
  CommitOneDelta();
  EXPECT_EQ(AnswerTo(first), "ack");
  EXPECT_EQ(AnswerTo(second), "none");
  CommitOneDelta();
  EXPECT_EQ(AnswerTo(second), "ack");
  EXPECT_EQ(CommittedValue(), "3");
}

TEST_F(HeadWrites, ADuplicateIsNotAppliedAndWaitsForTheOriginalToCommit) {
  Send(Push(kAlice, 1, 5));
  const Ticket duplicate = Send(Push(kAlice, 1, 5));
  EXPECT_EQ(AnswerTo(duplicate), "none");
  Commit();
  EXPECT_EQ(AnswerTo(duplicate), "ack");
  EXPECT_EQ(AnswerTo(Send(Push(kAlice, 1, 5))), "ack");
  EXPECT_EQ(CommittedValue(), "5");
}

TEST_F(HeadWrites, RetriesAtTheNextHeadApplyOnlyWhatWasLost) {
  Send(Push(kAlice, 1, 1));
  Commit();
  Send(Push(kAlice, 2, 10));
  FailOver();
  EXPECT_EQ(CommittedValue(), "1");
  Send(Push(kAlice, 1, 1));
  Send(Push(kAlice, 2, 10));
  EXPECT_EQ(CommittedValue(), "11");
}

TEST_F(HeadWrites, APushAfterAGapIsSentBackAndConsumesNothing) {
  EXPECT_EQ(AnswerTo(Send(Push(kAlice, 2, 10))), "RESEND");
  EXPECT_TRUE(missing_pushes_.empty());
  Send(Push(kAlice, 1, 1));
  Send(Push(kAlice, 2, 10));
  EXPECT_EQ(CommittedValue(), "11");
}

TEST_F(HeadWrites, SequencesThatWentToOtherArcsAreNoGap) {
  Send(Push(kAlice, 1, 1));
  Write later = Push(kAlice, 9, 10);
  later.previous = Sequence{1};
  Send(later);
  EXPECT_EQ(CommittedValue(), "11");
}

TEST_F(HeadWrites, AGapThatTheClientHadAcknowledgedIsReportedAsALoss) {
  Write write = Push(kAlice, 2, 1);
  write.confirmed = Sequence{1};
  EXPECT_EQ(AnswerTo(Send(write)), "RESEND");
  EXPECT_EQ(missing_pushes_, std::set{ArcId{}});
}

TEST_F(HeadWrites, ARefusalIsReplicatedUntilTheClientConfirmsIt) {
  disk_full_ = true;
  const Ticket refused = Send(Push(kAlice, 1, 1));
  EXPECT_EQ(AnswerTo(refused), "none");
  Commit();
  EXPECT_EQ(AnswerTo(refused), "RESOURCE_EXHAUSTED");

  // The next head has the disk, and must still refuse the retry.
  disk_full_ = false;
  FailOver();
  Send(Push(kAlice, 2, 10));
  Commit();
  EXPECT_EQ(AnswerTo(Send(Push(kAlice, 1, 1))), "RESOURCE_EXHAUSTED");

  Write confirming = Push(kAlice, 3, 100);
  confirming.confirmed = Sequence{2};
  Send(confirming);
  EXPECT_EQ(CommittedValue(), "110");
  EXPECT_TRUE(state_.common().Find(kAlice)->refusals.empty());
}

TEST_F(HeadWrites, AClientThatConfirmsNoRefusalsIsHeldBack) {
  std::uint64_t sequence = 0;
  while (sequence < 1024) {
    Write write = Push(kAlice, ++sequence, 1);
    write.Refuse(Fail(Code::kInvalidArgument, "bad"));
    Send(write);
    Commit();
  }
  Write next = Push(kAlice, sequence + 1, 1);
  EXPECT_EQ(AnswerTo(Send(next)), "RESEND");
  next.confirmed = Sequence{1};
  Send(next);
  EXPECT_EQ(CommittedValue(), "1");
}

TEST_F(HeadWrites, APushThatWouldOverflowIsRefusedAndLeavesItsRow) {
  Send(Push(kAlice, 1, 3e38F));
  const Ticket overflowing = Send(Push(kAlice, 2, 3e38F));
  EXPECT_EQ(CommittedValue(), "3e+38");
  EXPECT_EQ(AnswerTo(overflowing), "OUT_OF_RANGE");
  EXPECT_EQ(overflowed_[kTable], 1);
}

TEST_F(HeadWrites, APushOfAnEndedSessionIsRefusedEvenIfTheSessionIsListedAgain) {
  const Write delayed = Push(kBob, 1, 1);
  EndSession(kBob);
  EXPECT_EQ(AnswerTo(Send(delayed)), "ABORTED");
  map_.version = Next(map_.version);
  map_.sessions[kBob].opened = map_.version;
  EXPECT_EQ(AnswerTo(Send(delayed)), "ABORTED");
  EXPECT_EQ(CommittedValue(), "0");
}

using HeadReads = HeadTest;

TEST_F(HeadReads, AnAnswerIsHeldUntilItsRowsCommitAndShowsNoLaterPush) {
  EXPECT_EQ(AnswerTo(Send(Pull(kBob))), "0");
  Send(Push(kAlice, 1, 1));
  const Ticket pull = Send(Pull(kBob));
  Send(Push(kAlice, 2, 10));
  EXPECT_EQ(AnswerTo(pull), "none");
  CommitOneDelta();
  EXPECT_EQ(AnswerTo(pull), "1");
}

TEST_F(HeadReads, APullWaitsForThePushesThatItNames) {
  Read read = Pull(kAlice);
  read.after.push_back({kAlice, Sequence{2}});
  const Ticket pull = Send(read);
  Send(Push(kAlice, 1, 1));
  Commit();
  EXPECT_EQ(head_->parked_reads(), 1);
  Send(Push(kAlice, 2, 10));
  Commit();
  EXPECT_EQ(AnswerTo(pull), "11");
}

TEST_F(HeadReads, APullWaitsForEveryWorkersClockAndNamesTheSlowest) {
  MakeGroup(Mode::kBounded, {kAlice, kBob, kCarol});
  Send(Ending(1, Push(kAlice, 1, 1)));
  const Ticket pull = Send(Needing(1, Pull(kAlice)));
  Wait(50ms);
  EXPECT_EQ(blockers_[pull], kBob);
  Send(Ending(1, Push(kBob, 1, 10)));
  Commit();
  Wait(50ms);
  EXPECT_EQ(blockers_[pull], kCarol);
  Send(Ending(1, Push(kCarol, 1, 100)));
  EXPECT_EQ(AnswerTo(pull), "none");
  Commit();
  EXPECT_EQ(AnswerTo(pull), "111");
}

TEST_F(HeadReads, AClockCountsOnlyOverItsOwnRangeAndSurvivesAFailover) {
  MakeGroup(Mode::kBounded, {kBob});
  Send(Ending(1, Push(kBob, 1, 1), {0, 9}));
  Commit();
  FailOver();
  EXPECT_EQ(AnswerTo(Send(Needing(1, Pull(kBob), {0, 9}))), "1");
  EXPECT_EQ(AnswerTo(Send(Needing(1, Pull(kBob), {0, 10}))), "none");
}

TEST_F(HeadReads, AWorkerThatSuspendsOrLeavesBlocksNoPull) {
  GroupInfo& group = MakeGroup(Mode::kBounded, {kAlice, kBob, kCarol});
  Send(Ending(1, Push(kAlice, 1, 1)));
  Commit();
  const Ticket pull = Send(Needing(1, Pull(kAlice)));
  EndSession(kBob);
  EXPECT_EQ(head_->parked_reads(), 1);
  group.workers.back().suspended = true;
  head_->OnMapChanged({});
  Commit();
  EXPECT_EQ(AnswerTo(pull), "1");
}

TEST_F(HeadReads, APushDoesNotPassAParkedPullThatItFollows) {
  MakeGroup(Mode::kBounded, {kAlice, kBob});
  Send(Ending(1, Push(kAlice, 1, 1)));
  const Ticket pull = Send(Needing(1, Pull(kAlice)));
  Write next = Push(kAlice, 2, 100);
  next.follows = {pull};
  EXPECT_EQ(AnswerTo(Send(next)), "BEHIND_PULL");
  Send(Ending(1, Push(kBob, 1, 10)));
  Send(next);
  EXPECT_EQ(CommittedValue(), "111");
  EXPECT_EQ(AnswerTo(pull), "11");
}

TEST_F(HeadReads, AFullQuotaOfParkedPullsDoesNotBlockThePushThatTheyWaitFor) {
  MakeGroup(Mode::kBounded, {kAlice});
  Ticket last_parked = 0;
  for (int i = 0; i < 4; ++i) last_parked = Send(Needing(1, Pull(kAlice)));
  EXPECT_EQ(AnswerTo(Send(Needing(1, Pull(kAlice)))), "RESEND");
  Send(Ending(1, Push(kAlice, 1, 1)));
  Commit();
  EXPECT_EQ(AnswerTo(last_parked), "1");
}

TEST_F(HeadReads, AParkedPullIsReleasedOnceTheTableHasALongerDelay) {
  MakeGroup(Mode::kBounded, {kAlice, kBob});
  const Ticket pull = Send(Needing(3, Pull(kAlice)));
  for (const Iteration delay : {2, 3}) {
    EXPECT_EQ(AnswerTo(pull), "none");
    spec().delay = delay;
    head_->OnMapChanged({});
    EndTurn();
  }
  EXPECT_EQ(AnswerTo(pull), "0");
}

TEST_F(HeadReads, AStuckChainSendsBackItsNewestPullsAndKeepsTheOldest) {
  Send(Push(kAlice, 1, 1));
  Read large = Pull(kBob);
  large.answer_bytes = tuning_.unread_bytes_max / 5;
  const Ticket oldest = Send(large);
  Send(large);
  const Ticket newest = Send(large);
  Wait(400ms);
  EXPECT_EQ(AnswerTo(newest), "none");
  Wait(200ms);
  EXPECT_EQ(AnswerTo(newest), "RESEND");
  Commit();
  EXPECT_EQ(AnswerTo(oldest), "1");
}

using HeadRounds = HeadTest;

TEST_F(HeadRounds, ARoundWaitsForEveryRankAndSumsInRankOrder) {
  MakeGroup(Mode::kSequential, {kAlice, kBob, kCarol});
  // In the order of arrival these floats sum to 0, and in rank order to 1.
  const Ticket carol = Send(Ending(1, Push(kCarol, 1, 1)));
  Send(Ending(1, Push(kAlice, 1, 1e10F)));
  EXPECT_EQ(CommittedValue(), "0");
  Wait(50ms);
  EXPECT_EQ(AnswerTo(carol), "none");
  EXPECT_EQ(blockers_[carol], kBob);
  Send(Ending(1, Push(kBob, 1, -1e10F)));
  EXPECT_EQ(CommittedValue(), "1");
  EXPECT_EQ(AnswerTo(carol), "ack");
}

TEST_F(HeadRounds, ARoundWaitsForARanksLastSlice) {
  MakeGroup(Mode::kSequential, {kAlice, kBob});
  Send(Ending(1, Push(kBob, 1, 1)));
  const Ticket first = Send(Push(kAlice, 1, 10));
  EXPECT_EQ(CommittedValue(), "0");
  Send(Ending(1, Push(kAlice, 2, 100, kKey + 1)));
  EXPECT_EQ(CommittedValue(), "11");
  EXPECT_EQ(AnswerTo(first), "ack");
}

TEST_F(HeadRounds, ASliceThatWaitsPinsNothingOfItsFrame) {
  MakeGroup(Mode::kSequential, {kAlice, kBob});
  Write write = Ending(1, Push(kAlice, 1, 1));
  const std::weak_ptr<const void> frame = write.memory;
  Send(std::move(write));
  EXPECT_TRUE(frame.expired());
  Send(Ending(1, Push(kBob, 1, 10)));
  EXPECT_EQ(CommittedValue(), "11");
}

TEST_F(HeadRounds, TheCommonMarkNeitherEndsARoundNorConsumesItsSequence) {
  MakeGroup(Mode::kSequential, {kAlice, kBob});
  for (const SessionId session : {kAlice, kBob}) {
    Write mark = Push(session, 1, 0);
    mark.runs = {};
    mark.sequential_table = {};
    Send(Ending(1, mark));
  }
  const Ticket pull = Send(Needing(1, Pull(kAlice)));
  Send(Ending(1, Push(kAlice, 1, 1)));
  Commit();
  EXPECT_EQ(AnswerTo(pull), "none");
  Send(Ending(1, Push(kBob, 1, 10)));
  Commit();
  EXPECT_EQ(AnswerTo(pull), "11");
}

TEST_F(HeadRounds, ARankWithNoRowsOnlyMovesItsClock) {
  MakeGroup(Mode::kSequential, {kAlice, kBob});
  Write empty = Ending(1, Push(kBob, 1, 0));
  empty.runs = {};
  const Ticket bob = Send(empty);
  Commit();
  EXPECT_EQ(AnswerTo(bob), "ack");
  Send(Ending(1, Push(kAlice, 1, 1)));
  EXPECT_EQ(CommittedValue(), "1");
}

TEST_F(HeadRounds, ASlotThatIsSentAgainCountsOnce) {
  MakeGroup(Mode::kSequential, {kAlice, kBob});
  const Write alice = Ending(1, Push(kAlice, 1, 1));
  const Ticket at_old_head = Send(alice);
  Commit();
  FailOver();
  EXPECT_EQ(AnswerTo(at_old_head), "NOT_HEAD");
  const Ticket replaced = Send(alice);
  Send(alice);
  EXPECT_EQ(AnswerTo(replaced), "RESEND");
  Send(Ending(1, Push(kBob, 1, 10)));
  Send(alice);
  EXPECT_EQ(CommittedValue(), "11");
}

TEST_F(HeadRounds, AGroupThatLostARankRunsNoRound) {
  GroupInfo& group = MakeGroup(Mode::kSequential, {kAlice, kBob, kCarol});
  Send(Ending(1, Push(kAlice, 1, 1)));
  const Ticket bob = Send(Ending(1, Push(kBob, 1, 10)));
  group.failed = true;
  EndSession(kCarol);
  EndSession(kBob);
  EXPECT_EQ(CommittedValue(), "0");
  EXPECT_EQ(AnswerTo(bob), "ABORTED");
}

TEST_F(HeadRounds, OnlyRanksMayPush) {
  MakeGroup(Mode::kSequential, {kAlice});
  const Ticket outsider = Send(Push(kBob, 1, 1));
  EXPECT_EQ(CommittedValue(), "0");
  EXPECT_EQ(AnswerTo(outsider), "INVALID_ARGUMENT");
}

using HeadLifetime = HeadTest;

TEST_F(HeadLifetime, ResigningRedirectsEverySliceThatWaits) {
  MakeGroup(Mode::kSequential, {kAlice, kBob});
  const std::vector<Ticket> waiting{Send(Ending(1, Push(kAlice, 1, 1))),
                                    Send(Ending(1, Push(kBob, 1, 1))),    // Uncommitted.
                                    Send(Pull(kAlice)),                   // Read and held.
                                    Send(Ending(2, Push(kAlice, 2, 1))),  // In a slot.
                                    Send(Needing(2, Pull(kBob)))};        // Parked.
  LoseHead();
  for (const Ticket ticket : waiting) EXPECT_EQ(AnswerTo(ticket), "NOT_HEAD") << ticket;

  const Ticket deferred = Send(Pull(kAlice));
  LoseHead();
  EXPECT_EQ(AnswerTo(deferred), "NOT_HEAD");
}

TEST_F(HeadLifetime, ANewHeadDefersSlicesUntilItHasFetchedAndKeepsTheirOrder) {
  LoseHead();
  const Ticket before = Send(Pull(kAlice));
  const Ticket push = Send(Push(kAlice, 1, 1));
  const Ticket after = Send(Pull(kAlice));
  EXPECT_EQ(AnswerTo(before), "none");
  FinishFetching();
  Commit();
  EXPECT_EQ(AnswerTo(before), "0");
  EXPECT_EQ(AnswerTo(push), "ack");
  EXPECT_EQ(AnswerTo(after), "1");
}

TEST_F(HeadLifetime, ADroppedTableRefusesItsParkedPullsAndSlots) {
  MakeGroup(Mode::kSequential, {kAlice, kBob});
  const Ticket push = Send(Ending(1, Push(kAlice, 1, 1)));
  const Ticket pull = Send(Needing(1, Pull(kAlice)));
  DropTable();
  EndTurn();
  EXPECT_EQ(AnswerTo(push), "NOT_FOUND");
  EXPECT_EQ(AnswerTo(pull), "NOT_FOUND");
}

TEST_F(HeadLifetime, AClosedConnectionLeavesNoParkedPullOrSlot) {
  MakeGroup(Mode::kSequential, {kAlice, kBob});
  Send(Ending(1, Push(kBob, 1, 10)));
  Send(Needing(1, Pull(kBob)));
  replies_.Close(ConnectionOf(kBob));
  head_->OnClientGone(ConnectionOf(kBob));
  EXPECT_EQ(head_->parked_reads(), 0);
  Send(Ending(1, Push(kAlice, 1, 1)));
  EXPECT_EQ(CommittedValue(), "0");
}

}  // namespace
}  // namespace cr::server
