#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/worker/scripted_peers.h"

namespace cr::worker {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using namespace std::chrono_literals;
constexpr TableId kTable = ScriptedPeers::kTable;
constexpr GroupId kGroup = ScriptedPeers::kGroup;

// Each as "arc: sequence after previous, rows", and what it ends.
std::vector<std::string> Told(const std::vector<pb::PushSlice>& slices) {
  std::vector<std::string> told;
  for (const pb::PushSlice& slice : slices) {
    told.push_back(fmt::format("{}: {} after {}, {} rows", slice.arc(), slice.sequence(),
                               slice.previous(), slice.runs().empty() ? 0 : slice.runs(1)));
    if (slice.has_ends()) told.back() += fmt::format(", ends {}", slice.ends().iteration());
  }
  return told;
}

bool Succeeded(const OpPtr& op) { return op->done && op->status.ok(); }

void RemoveServerA(ScriptedPeers& peers, const std::string& told_by = "manager") {
  peers.map.servers[ServerId{1}].up = false;
  for (Chain& chain : peers.map.chains) {
    chain = {Next(chain.epoch), {chain.members[1]}, {ServerId{2}}};
  }
  peers.Publish(told_by);
}

TEST(Node, VerbsAloneCannotReachAServerWithoutThem) {
  const ScriptedPeers peers(Mode::kEventual, {.verbs_only = true});
  EXPECT_THAT(MessageOf(peers.node.connected()->status),
              HasSubstr("server 1 at a does not offer verbs"));
}

TEST(Node, APullWaitsForTheSessionAndFollowsThePushThatItNames) {
  ScriptedPeers peers;
  peers.Push({1});
  peers.Pull({1});
  EXPECT_THAT(peers.Pulls(), IsEmpty());
  const SessionId session = peers.Admit();
  EXPECT_THAT(peers.peer("a").frames,
              ElementsAre(FrameType::kHello, FrameType::kPush, FrameType::kPull));
  EXPECT_THAT(peers.Pulls().at(0).after(), ElementsAre(Raw(session), 1));

  peers.Acknowledge(peers.Pushes());
  peers.Pull({1});
  EXPECT_THAT(peers.Pulls().at(0).after(), IsEmpty());
}

TEST(Node, ANewHeadGetsWhatIsUnacknowledgedAtOnceAndInOrder) {
  ScriptedPeers peers;
  const OpPtr first = peers.Push({1});
  peers.Push({2});
  const OpPtr last = peers.Push({3});
  peers.Admit();
  const auto old = peers.Pushes();
  peers.Acknowledge({old.at(0)});
  EXPECT_TRUE(Succeeded(first));

  RemoveServerA(peers);
  const auto again = peers.Pushes("b");
  EXPECT_THAT(Told(again), ElementsAre("0: 2 after 1, 1 rows", "0: 3 after 2, 1 rows"));
  EXPECT_EQ(again.at(1).confirmed(), 1);
  peers.Acknowledge(old);
  EXPECT_FALSE(last->done) << "a ticket that was given up counts for nothing";
  EXPECT_THAT(peers.node.Explain(*last),
              HasSubstr("arc 0 has 1 of the 2 copies that it needs, and waits for server 1 at a"));
  peers.Acknowledge(again, "b");
  EXPECT_TRUE(Succeeded(last));
}

TEST(Node, ResendsAfterAPauseWhenToldToOrWhenTheConnectionBreaks) {
  ScriptedPeers peers;
  peers.Push({1});
  const OpPtr op = peers.Push({2});
  peers.Admit();
  const auto sent = peers.Pushes();
  peers.Answer(sent.at(1).ticket(), pb::Answer::RESEND);
  EXPECT_THAT(peers.Pushes(), IsEmpty());
  peers.Pass(10ms);
  EXPECT_THAT(peers.Pushes(), IsEmpty()) << "the earlier slice gets an answer of its own first";
  peers.Acknowledge({sent.at(0)});
  EXPECT_THAT(Told(peers.Pushes()), ElementsAre(Told(sent).at(1)));
  peers.Push({3});
  peers.Push({4});
  const std::vector<std::string> window = {Told(sent).at(1), "0: 3 after 2, 1 rows"};
  EXPECT_THAT(Told(peers.Pushes()), ElementsAre(window[1])) << "one answer allows one more";

  peers.Break("a");
  EXPECT_THAT(peers.Pushes(), IsEmpty());
  EXPECT_THAT(peers.node.Explain(*op), HasSubstr("cannot reach server 1 at a, the head of arc 0"));
  peers.Pass(20ms);
  EXPECT_EQ(Told(peers.Pushes()), window);

  peers.Pass(3s);
  EXPECT_EQ(peers.peer("a").connections, 3) << "a silent connection is made again";
  EXPECT_EQ(Told(peers.Pushes()), window);
}

TEST(Node, LearnsOfAFailoverFromTheChainWhileTheManagerIsGone) {
  ScriptedPeers peers;
  peers.Push({1});
  peers.Admit();
  peers.Break("manager");
  peers.Break("a");
  RemoveServerA(peers, "b");
  EXPECT_EQ(peers.Pushes("b").size(), 1);
}

TEST(Node, CreditIsByArcAndRoomComesBackWithAcknowledgements) {
  ScriptedPeers peers(Mode::kEventual, {.credit_slices = 2, .queued_bytes_max = 16 * kKiB});
  for (const Key key : {1, 2, 3, 99}) peers.Push({key});
  EXPECT_FALSE(peers.node.plain().HasCapacity());
  peers.Admit();
  const auto sent = peers.Pushes();
  EXPECT_THAT(Told(sent),
              ElementsAre("0: 1 after 0, 1 rows", "0: 2 after 1, 1 rows", "1: 4 after 0, 1 rows"));
  peers.Acknowledge({sent[0]});
  EXPECT_THAT(Told(peers.Pushes()), ElementsAre("0: 3 after 2, 1 rows"));
  EXPECT_TRUE(peers.node.plain().HasCapacity());
}

TEST(Node, FlushReportsARefusalOnceUnlessItWasObserved) {
  ScriptedPeers peers;
  const OpPtr observed = peers.Push({1});
  peers.Admit();
  peers.Answer(peers.Pushes().at(0).ticket(), pb::Answer::REFUSED);
  EXPECT_EQ(observed->status.code(), Code::kResourceExhausted);
  observed->observed = true;
  EXPECT_TRUE(Succeeded(peers.node.plain().Flush()));

  peers.Push({1});
  const OpPtr flush = peers.node.plain().Flush();
  peers.Push({2});
  peers.Answer(peers.Pushes().at(0).ticket(), pb::Answer::REFUSED);
  EXPECT_TRUE(flush->done) << "a later push does not hold it up";
  EXPECT_EQ(flush->status.code(), Code::kResourceExhausted);
}

TEST(Node, AReplyOfTheWrongSizeEndsTheConnectionAndWritesNothing) {
  ScriptedPeers peers;
  const ReadPtr op = peers.Pull({7, 3, 5});
  for (const std::size_t floats : {0, 2, 5}) {
    peers.Answer(peers.Pulls().at(0).ticket(), pb::Answer::DONE, std::vector<float>(floats, 9));
    EXPECT_EQ(peers.peer("a").frames.back(), FrameType::kGoodbye);
    peers.Pass(250ms);
  }
  pb::Reply reply;
  reply.add_acknowledged(peers.Pulls().at(0).ticket());
  peers.Deliver("a", FrameType::kReply, reply);
  peers.Pass(250ms);
  reply.Clear();
  reply.add_answers()->set_ticket(peers.Pulls().at(0).ticket());
  reply.mutable_answers(0)->set_payload_bytes(16);
  peers.Deliver("a", FrameType::kReply, reply);
  peers.Pass(250ms);
  EXPECT_THAT(op->rows, ElementsAre(0, 0, 0));

  peers.Answer(peers.Pulls().at(0).ticket(), pb::Answer::DONE, {7, 3, 5});
  EXPECT_TRUE(Succeeded(op));
  EXPECT_THAT(op->rows, ElementsAre(7, 3, 5));
}

TEST(Node, ACancelledPullIsNotWrittenTo) {
  ScriptedPeers peers;
  const ReadPtr op = peers.Pull({1});
  const auto sent = peers.Pulls();
  peers.node.Cancel(*op);
  peers.Answer(sent.at(0).ticket(), pb::Answer::DONE, {5});
  EXPECT_THAT(op->rows, ElementsAre(0));
}

TEST(Node, DigestsOverDifferentTablesAreAskedForAgain) {
  ScriptedPeers peers;
  const ReadPtr op = peers.node.Verify(ArcId{1});
  for (const std::uint64_t tables : {2, 1}) {
    EXPECT_FALSE(op->done);
    peers.Pass(10ms);
    pb::Reply reply;
    pb::Answer& answer = *reply.add_answers();
    answer.set_ticket(peers.peer("a").queries.back().ticket());
    answer.add_digests()->set_tables(1);
    answer.add_digests()->set_tables(tables);
    peers.Deliver("a", FrameType::kReply, reply);
  }
  EXPECT_EQ(op->digests.size(), 2);
}

TEST(Node, OnlyAnIdlePlainSessionThatTimedOutIsReplaced) {
  ScriptedPeers peers;
  peers.Push({1});
  const SessionId first = peers.Admit();
  peers.Acknowledge(peers.Pushes());
  peers.map.sessions.clear();
  peers.Publish();

  const OpPtr op = peers.Push({1});
  const SessionId second = peers.Admit();
  EXPECT_NE(second, first);
  EXPECT_THAT(Told(peers.Pushes()), ElementsAre("0: 1 after 0, 1 rows"));
  peers.map.sessions[second].opened = Next(peers.map.version);
  peers.Publish();
  EXPECT_THAT(MessageOf(op->status), HasSubstr("the session timed out"));
  EXPECT_EQ(peers.Push({1})->status, op->status);
}

TEST(Node, ARollbackEndsEvenAnIdleSessionAndNamesTheArc) {
  ScriptedPeers peers;
  peers.Push({1});
  peers.Admit();
  peers.Acknowledge(peers.Pushes());
  const auto worker = peers.Join();
  const OpPtr barrier = worker->Barrier();
  peers.map.sessions.clear();
  peers.map.groups.clear();
  peers.map.root.rollback = {Next(peers.map.version), ArcId{1}};
  peers.Publish();
  for (const OpPtr& op : {peers.Push({1}), OpPtr(peers.Pull({1})), barrier, worker->Finish()}) {
    EXPECT_EQ(op->status.code(), Code::kDataLoss);
    EXPECT_THAT(MessageOf(op->status), HasSubstr("arc 1"));
  }
}

TEST(Node, ABarrierOutlastsTheManagerAndPassesWithTheMap) {
  ScriptedPeers peers;
  const auto worker = peers.Join();
  peers.node.Cancel(*worker->Barrier());
  peers.Respond(peers.Requests().at(0), absl::UnavailableError("waiting for rank 1"));
  const OpPtr barrier = worker->Barrier();
  EXPECT_EQ(peers.node.Explain(*barrier), "waiting for rank 1");
  peers.Pass(20ms);
  EXPECT_EQ(peers.Requests().at(0).barrier().number(), 1);
  peers.Break("manager");
  EXPECT_THAT(peers.node.Explain(*barrier),
              HasSubstr("cannot reach the manager at manager (reset)"));
  peers.Pass(20ms);
  const auto again = peers.Requests();
  ASSERT_EQ(again.size(), 1) << "a session that was listed is not opened again";
  EXPECT_EQ(again[0].barrier().number(), 1);
  peers.map.groups[kGroup].barriers_passed = 1;
  peers.Publish();
  EXPECT_TRUE(Succeeded(barrier));
}

TEST(Node, ASuspensionThatFailsIsUndoneAtOnceAndOneThatIsGivenUpIsNot) {
  ScriptedPeers peers;
  const auto worker = peers.Join();
  worker->Push(kTable, peers.Batch({1}));
  peers.Answer(peers.Pushes().at(0).ticket(), pb::Answer::REFUSED);
  EXPECT_EQ(worker->Suspend()->status.code(), Code::kResourceExhausted);
  EXPECT_TRUE(worker->NextIteration().ok());

  peers.node.Cancel(*worker->Suspend());
  EXPECT_FALSE(worker->NextIteration().ok());
  worker->Resume();
  peers.Respond(peers.Requests().back(), Ok());
  EXPECT_TRUE(worker->NextIteration().ok());

  // The request that was given up arrives after all.
  peers.map.groups[kGroup].workers[0].suspended = true;
  peers.Publish();
  const pb::Request correction = peers.Requests().at(0);
  EXPECT_TRUE(correction.has_suspend() && !correction.suspend().suspended());
}

TEST(Node, EndsRideOnUnsentSlicesAndAPullsClockFollowsTheRanges) {
  ScriptedPeers peers(Mode::kBounded);
  const auto worker = peers.Join();
  worker->Push(kTable, peers.Batch({1}));
  ASSERT_TRUE(worker->NextIteration().ok());
  EXPECT_THAT(Told(peers.Pushes()),
              ElementsAre("0: 1 after 0, 1 rows, ends 1", "1: 2 after 0, 0 rows, ends 1"));
  for (int i = 0; i < 3; ++i) ASSERT_TRUE(worker->NextIteration(kTable, {10, 19}).ok());
  EXPECT_THAT(Told(peers.Pushes()), ElementsAre("0: 3 after 1, 0 rows, ends 4"));

  peers.Pull({30, 15, 60}, worker.get());
  std::vector<std::string> needs;
  for (const pb::PullSlice& slice : peers.Pulls()) {
    for (const pb::RangeIteration& need : slice.clock()) {
      needs.push_back(fmt::format("{}-{}: {}", need.first(), need.last(), need.iteration()));
    }
  }
  EXPECT_THAT(needs, ElementsAre("15-19: 4", "20-30: 1", "60-60: 1"));
}

TEST(Node, AClockIsSentOnceTheGroupUsesATableAndItIsBounded) {
  ScriptedPeers peers;
  const auto worker = peers.Join();
  ASSERT_TRUE(worker->NextIteration().ok());
  peers.ListTable();
  ASSERT_TRUE(worker->NextIteration().ok());
  EXPECT_THAT(peers.Pushes(), IsEmpty());
  peers.spec().mode = Mode::kBounded;
  peers.Publish();
  EXPECT_THAT(Told(peers.Pushes()),
              ElementsAre("0: 1 after 0, 0 rows, ends 2", "1: 2 after 0, 0 rows, ends 2"));

  peers.Pull({1}, worker.get());
  EXPECT_EQ(peers.Pulls().at(0).clock_size(), 1);
  peers.spec().mode = Mode::kEventual;
  peers.Publish();
  peers.Pull({1}, worker.get());
  EXPECT_EQ(peers.Pulls().at(0).clock_size(), 0);
}

TEST(Node, AWorkerCountsOnFromAnyStartThatAMapGives) {
  ScriptedPeers peers(Mode::kBounded);
  const auto worker = peers.Join();
  peers.map.groups.begin()->second.workers[0].start = kIterationFinished;
  peers.ListTable();
  const Iteration start = worker->iteration();
  ASSERT_LT(start, kIterationFinished);
  EXPECT_TRUE(worker->NextIteration().ok());
  EXPECT_EQ(worker->iteration(), start + 1);
}

TEST(Node, AParkedPullLendsItsCreditToOthers) {
  ScriptedPeers peers(Mode::kBounded, {.slice_bytes_max = 12, .credit_bytes = 12});
  const auto worker = peers.Join();
  const ReadPtr slow = peers.Pull({1, 2}, worker.get());
  const ReadPtr other = peers.Pull({40}, worker.get());
  const auto parked = peers.Pulls();
  ASSERT_EQ(parked.size(), 1);
  peers.Answer(parked[0].ticket(), pb::Answer::WAITING);
  EXPECT_THAT(peers.node.Explain(*slow), HasSubstr("worker 1 (host:1) of group 'job'"));
  peers.Answer(peers.Pulls().at(0).ticket(), pb::Answer::DONE, {40});
  EXPECT_TRUE(Succeeded(other));
  peers.Answer(parked[0].ticket(), pb::Answer::DONE, {1});
  peers.Answer(peers.Pulls().at(0).ticket(), pb::Answer::DONE, {2});
  EXPECT_THAT(slow->rows, ElementsAre(1, 2));
}

TEST(Node, ASequentialIterationWaitsForAPullThatAnotherThreadMade) {
  Caller thread{1};
  ScriptedPeers peers(Mode::kSequential, {.caller = [&] { return thread; }});
  const auto worker = peers.Join();
  peers.ListTable();
  peers.Pull({1}, worker.get());
  thread = Caller{2};
  worker->Push(kTable, peers.Batch({1}));
  ASSERT_TRUE(worker->NextIteration().ok());
  EXPECT_THAT(peers.Pushes(), IsEmpty());
  peers.Answer(peers.Pulls().at(0).ticket(), pb::Answer::DONE, {0});
  EXPECT_EQ(peers.Pushes().size(), 2);
}

TEST(Node, ASequentialIterationWaitsForTheMapItsPullsAndTheOneBefore) {
  ScriptedPeers peers(Mode::kSequential, {.slice_bytes_max = 12, .credit_slices = 1});
  const auto worker = peers.Join();
  const OpPtr push = worker->Push(kTable, peers.Batch({1, 2}));
  worker->Push(kTable, peers.Batch({2}));
  EXPECT_TRUE(push->buffered);
  EXPECT_TRUE(Succeeded(worker->Flush()));
  ASSERT_TRUE(worker->NextIteration(kTable, {0, 49}).ok());
  EXPECT_THAT(peers.Pushes(), IsEmpty());
  peers.ListTable();
  const auto first = peers.Pushes();
  EXPECT_THAT(Told(first), ElementsAre("0: 1 after 0, 1 rows", "0: 2 after 1, 1 rows, ends 1"));

  ASSERT_TRUE(worker->NextIteration(kTable, {0, 49}).ok());
  peers.Pull({1}, worker.get());
  ASSERT_TRUE(worker->NextIteration(kTable, {0, 49}).ok());
  EXPECT_THAT(peers.Pushes(), IsEmpty());
  peers.Acknowledge(first);
  EXPECT_TRUE(Succeeded(push));
  const auto second = peers.Pushes();
  EXPECT_THAT(Told(second), ElementsAre("0: 3 after 2, 0 rows, ends 2"));
  peers.Acknowledge(second);
  EXPECT_THAT(peers.Pushes(), IsEmpty());
  peers.Answer(peers.Pulls().at(0).ticket(), pb::Answer::DONE, {1});
  EXPECT_THAT(Told(peers.Pushes()), ElementsAre("0: 4 after 3, 0 rows, ends 3"));
}

TEST(Node, SequentialPushesFailIfTheTableIsAnotherGroups) {
  ScriptedPeers peers(Mode::kSequential);
  const auto worker = peers.Join();
  const OpPtr ended = worker->Push(kTable, peers.Batch({1}));
  ASSERT_TRUE(worker->NextIteration().ok());
  const OpPtr held = worker->Push(kTable, peers.Batch({1}));
  peers.Pull({1}, worker.get());
  EXPECT_EQ(peers.Pulls().at(0).clock_size(), 1);
  const Status taken = absl::FailedPreconditionError("taken");
  peers.Respond(peers.Requests().at(0), taken);
  EXPECT_EQ(peers.Pulls().at(0).clock_size(), 0) << "it is read as by any client";
  EXPECT_EQ(ended->status, taken);
  EXPECT_EQ(held->status, taken);
  EXPECT_EQ(worker->Flush()->status, taken);
}

TEST(Node, FinishWaitsForAcknowledgementsButNotForAFrozenManager) {
  ScriptedPeers peers(Mode::kBounded);
  const auto worker = peers.Join();
  peers.ListTable();
  const OpPtr finish = worker->Finish();
  const auto sent = peers.Pushes();
  ASSERT_EQ(sent.size(), 2);
  EXPECT_EQ(sent[0].ends().iteration(), kIterationFinished);
  EXPECT_THAT(peers.Requests(), IsEmpty());
  peers.Acknowledge(sent);
  EXPECT_TRUE(peers.Requests().at(0).has_close_session());
  peers.Pass(1s);
  EXPECT_TRUE(Succeeded(finish));
}

TEST(Node, DestroyingItCallsNothingAndFreesEverything) {
  std::vector<std::weak_ptr<void>> held;
  bool called = false;
  {
    ScriptedPeers peers(Mode::kSequential);
    const auto worker = peers.Join();
    const OpPtr push = worker->Push(kTable, peers.Batch({1}));
    held = {worker, push, peers.Pull({1}, worker.get())};
    ASSERT_TRUE(worker->NextIteration().ok());
    held.push_back(worker->Barrier());
    held.push_back(worker->Finish());
    peers.node.Then(*push, [&](const Status&) { called = true; });
  }
  EXPECT_FALSE(called);
  for (const std::weak_ptr<void>& pointer : held) EXPECT_TRUE(pointer.expired());
}

}  // namespace
}  // namespace cr::worker
