// The rules of a replica, with no server, network or disk around it.

#include <gmock/gmock.h>

#include <random>

#include "core/base/checksum.h"
#include "core/proto/chain.pb.h"
#include "replication/codec.h"
#include "tests/replication/scripted_chain.h"

namespace cr::replication {
namespace {

using ::testing::HasSubstr;
using ::testing::IsEmpty;

Position At(std::uint64_t birth, std::uint64_t index) { return {Epoch{birth}, DeltaIndex{index}}; }
std::uint64_t CommittedAt(const FakeServer& head) { return Raw(head.replica.committed()); }

using Chains = ScriptedChain;

TEST_F(Chains, ADeltaCommitsOnlyOnceEveryMemberHoldsIt) {
  Start({&a, &b, &c});
  std::uint64_t committed = 0;
  for (FakeServer* slow : {&a, &b, &c}) {
    slow->slow_disk = true;
    const char value = static_cast<char>('0' + committed);
    Push(a, 'x', value);
    EXPECT_EQ(c.rows['x'], value) << "a member forwards a delta without waiting for its own disk";
    EXPECT_EQ(CommittedAt(a), committed);
    slow->slow_disk = false;
    slow->FinishWrites();
    Settle();
    EXPECT_EQ(CommittedAt(a), ++committed);
  }
}

TEST_F(Chains, NothingCommitsOnFewerThanMinCopiesAndAJoinerIsNoCopy) {
  min_copies = 2;
  Start({&a});
  Push(a, 'x', '1');
  EXPECT_EQ(CommittedAt(a), 0);

  Start({&a}, {&b});
  Feed(a);
  ASSERT_EQ(b.rows, a.rows);
  EXPECT_EQ(CommittedAt(a), 0);

  Start({&a, &b});
  EXPECT_EQ(CommittedAt(a), 1);
}

TEST_F(Chains, PushesShareADeltaWhileTheWindowIsFull) {
  Start({&a, &b});
  Block(b, a);
  for (const char key : {'w', 'x', 'y', 'z'}) Push(a, key, '1');
  EXPECT_EQ(a.replica.position(), At(1, 2));
  EXPECT_EQ(a.replica.Latest(), DeltaIndex{3});

  UnblockAll();
  Settle();
  EXPECT_EQ(CommittedAt(a), 3);
  EXPECT_EQ(b.rows, a.rows);
}

TEST_F(Chains, ADeltaResentInANewEpochKeepsItsBirthEpoch) {
  Start({&a, &b, &c});
  Block(b, c);
  Push(a, 'x', '1');
  b.outbox.clear();
  UnblockAll();

  Start({&b, &c});
  EXPECT_EQ(c.replica.position(), At(1, 1));
  EXPECT_EQ(c.rows['x'], '1');
  EXPECT_EQ(b.replica.known_committed(), At(1, 1));
}

TEST_F(Chains, ABrokenLinkResendsWhatItLostWithinTheEpoch) {
  Start({&a, &b});
  Block(a, b);
  Push(a, 'x', '1');
  ResetLink(a, b);
  UnblockAll();
  Settle();
  EXPECT_EQ(CommittedAt(a), 1);

  Block(b, a);
  Push(a, 'x', '2');
  ResetLink(a, b);
  UnblockAll();
  Settle();
  EXPECT_EQ(CommittedAt(a), 2) << "the lost acknowledgement is sent again";
}

TEST_F(Chains, ADemotedHeadCutsWhatItHasApplied) {
  Start({&a, &b});
  a.Push('x', '1');
  NewEpoch({&b, &a});
  EXPECT_EQ(a.replica.position(), At(1, 1));
  Settle();
  EXPECT_EQ(b.rows['x'], '1');
}

TEST_F(Chains, ANewHeadFetchesFromEveryInSyncMemberBeforeItServes) {
  Start({&a, &b, &c});
  Block(b, c);
  Push(a, 'x', '1');
  Block(a, b);
  Push(a, 'y', '2');
  UnblockAll();

  Block(a, c);
  Start({&c, &b, &a});
  EXPECT_EQ(c.rows, (Rows{{'x', '1'}}));
  EXPECT_FALSE(c.replica.serving());

  ResetLink(c, a);
  UnblockAll();
  Settle();
  EXPECT_TRUE(c.replica.serving());
  EXPECT_EQ(CommittedAt(c), 2);
  for (const FakeServer* member : {&b, &c}) EXPECT_EQ(member->rows, a.rows);
}

TEST_F(Chains, AHeadThatStaysTheHeadServesAtOnce) {
  Start({&a, &b, &c});
  Push(a, 'x', '1');
  NewEpoch({&a, &c});
  EXPECT_TRUE(a.replica.serving());
  EXPECT_EQ(CommittedAt(a), 1);
}

TEST_F(Chains, AnInSyncMemberOfAnotherHistoryIsReportedAndNotOverwritten) {
  NewEpoch({&a, &b});
  Deliver(a, b);
  Deliver(b, a);
  EXPECT_EQ(Forge(b, a, ProbeReply{At(1, 7), true}).code(), Code::kDataLoss);
  EXPECT_THAT(a.Waiting<CopyBegin>(), IsEmpty());
}

TEST_F(Chains, TheHeadLearnsTheLeastFreeMemoryDownstream) {
  b.free_bytes = 5000;
  c.free_bytes = 1000;
  Start({&a, &b, &c});
  EXPECT_EQ(a.replica.free_behind(), 1000);
  c.free_bytes = 999;
  Settle();
  EXPECT_EQ(a.replica.free_behind(), 1000) << "a change within a level is not worth a message";
  c.free_bytes = -1;
  Settle();
  EXPECT_EQ(a.replica.free_behind(), -1);
  Start({&a});
  EXPECT_EQ(a.replica.free_behind(), kNoLimit);
}

TEST_F(Chains, VerifyDigestsEveryInSyncMemberAtOneIndex) {
  Start({&a, &b, &c}, {&d});
  a.Push('x', '1');
  a.replica.Verify(7);
  Settle();
  ASSERT_EQ(a.verified[7].size(), 3);
  std::uint64_t server = 0;
  for (const Digest& digest : a.verified[7]) {
    EXPECT_EQ(digest.server, ++server);
    EXPECT_EQ(digest.index, 1);
    EXPECT_EQ(digest.contents, 1);
  }
}

using Commits = ScriptedChain;

TEST_F(Commits, AreAnnouncedOnceAndPassedDownTheChain) {
  Start({&a, &b, &c});
  Push(a, 'x', '1');
  EXPECT_EQ(b.replica.known_committed(), Position{});
  for (FakeServer* member : {&a, &b, &c}) {
    EXPECT_EQ(member->replica.known_committed(), At(1, 1));
    EXPECT_TRUE(member->replica.AnnounceCommits());
    EXPECT_FALSE(member->replica.AnnounceCommits());
    Settle();
  }
}

TEST_F(Commits, ThatHaveNotHappenedAreNotAnnounced) {
  Start({&a, &b});
  b.slow_disk = true;
  Push(a, 'x', '1');
  EXPECT_FALSE(a.replica.AnnounceCommits());
}

TEST_F(Commits, AreAnnouncedAgainAfterABrokenLink) {
  Start({&a, &b});
  Push(a, 'x', '1');
  ASSERT_TRUE(a.replica.AnnounceCommits());
  ResetLink(a, b);
  Settle();
  EXPECT_TRUE(a.replica.AnnounceCommits());
  Settle();
  EXPECT_EQ(b.replica.known_committed(), At(1, 1));
}

class Copies : public ScriptedChain {
 protected:
  // A has four rows that B lacks, and has told B that a copy begins.
  void BeginCopy() {
    Start({&a});
    for (const char key : {'w', 'x', 'y', 'z'}) Push(a, key, '1');
    Start({&a}, {&b});
    ASSERT_TRUE(a.replica.feeding());
  }
};

TEST_F(Copies, CarryAllRowsAmongTheLiveDeltas) {
  b.rows['q'] = '9';
  BeginCopy();
  a.replica.Feed();
  Push(a, 'w', '2');
  EXPECT_EQ(CommittedAt(a), 5) << "commits go on during a copy";
  EXPECT_EQ(b.caught_up_in, std::nullopt);
  Feed(a);
  EXPECT_EQ(b.rows, a.rows);
  EXPECT_EQ(b.replica.position(), a.replica.position());
  EXPECT_EQ(b.caught_up_in, epoch);
}

TEST_F(Copies, TheHeadCutsADeltaBeforeItsRowsGoToAPage) {
  BeginCopy();
  a.Push('w', '2');
  a.replica.Feed();
  ASSERT_EQ(a.outbox.size(), 2);
  EXPECT_TRUE(std::holds_alternative<ForwardedDelta>(a.outbox[0].message.content));
  EXPECT_EQ(std::get<CopyPage>(a.outbox[1].message.content).body.text(), "w2");
}

TEST_F(Copies, PagesAreHeldBackWhileTheOldCopyIsInMemory) {
  b.old_copy_in_memory = true;
  BeginCopy();
  Feed(a);
  EXPECT_EQ(b.rows.size(), 2);
  Push(a, 'w', '2');
  EXPECT_EQ(CommittedAt(a), 5) << "deltas have credit of their own";
  EXPECT_FALSE(a.replica.CanFeed());

  b.old_copy_in_memory = false;
  Settle();
  Feed(a);
  EXPECT_EQ(b.rows, a.rows);
}

TEST_F(Copies, AHalfMadeCopyNeverCountsAsComplete) {
  BeginCopy();
  a.replica.Feed();
  Settle();
  ASSERT_EQ(b.replica.position(), a.replica.position());

  ResetLink(a, b);
  Deliver(a, b);
  EXPECT_FALSE(b.Waiting<ProbeReply>().at(0).has_complete_state);
  EXPECT_FALSE(Forge(a, b, CaughtUp{a.replica.position()}).ok());
  Settle();
  EXPECT_EQ(b.wipes, 2);

  Start({&a}, {&b});
  EXPECT_EQ(b.wipes, 3);
  EXPECT_EQ(b.caught_up_in, std::nullopt);
  Feed(a);
  EXPECT_EQ(b.rows, a.rows);
}

TEST_F(Copies, AJoinerThatLacksOnlyTheBacklogKeepsItsState) {
  Start({&a, &b});
  Block(a, b);
  Push(a, 'x', '1');
  UnblockAll();
  Start({&a}, {&b});
  EXPECT_EQ(b.wipes, 0);
  EXPECT_EQ(b.rows, a.rows);
  EXPECT_EQ(b.caught_up_in, epoch);
}

TEST_F(Copies, AJoinerWithTheSameIndexButAnotherBirthEpochIsCopied) {
  Start({&a, &b});
  a.Push('x', '1');
  Start({&b});
  Push(b, 'y', '2');
  ASSERT_EQ(a.replica.position().index, b.replica.position().index);
  Start({&b}, {&a});
  Feed(b);
  EXPECT_EQ(a.rows, (Rows{{'y', '2'}}));
}

TEST_F(Copies, NeverWipeAMemberThatIsInSyncOrMayBe) {
  BeginCopy();
  Feed(a);
  EXPECT_FALSE(Forge(a, b, CopyBegin{}).ok());
  NewEpoch({&a, &b});
  EXPECT_FALSE(Forge(a, b, CopyBegin{}).ok());
  EXPECT_EQ(b.rows, a.rows);
}

TEST_F(Copies, DiscardWhatTheJoinerKnewOfCommits) {
  Start({&b, &a});
  Push(b, 'x', '1');
  Start({&a});
  Push(a, 'x', '2');
  ASSERT_EQ(b.replica.known_committed(), At(1, 1));
  Start({&a}, {&b});
  EXPECT_EQ(b.replica.known_committed(), Position{});
}

using BadPeer = ScriptedChain;

TEST_F(BadPeer, AMessageOfAnotherEpochIsIgnored) {
  Start({&a, &b});
  Start({&a, &b});
  EXPECT_EQ(b.replica.OnMessage(a.id, {Epoch{1}, ForwardedDelta{{At(1, 1), Bytes::Copy("x1")}}}),
            Ok());
  EXPECT_THAT(b.rows, IsEmpty());
}

TEST_F(BadPeer, OnlyTheRightMemberMaySendEachMessage) {
  Start({&a, &b, &c});
  const Delta delta{At(1, 1), Bytes::Copy("x1")};
  for (const Message::Content& content : std::vector<Message::Content>{
           FetchRequest{}, FetchedDelta{delta}, FetchDone{}, ProbeRequest{}, ProbeReply{},
           ForwardedDelta{delta}, Ack{}, Committed{}, CopyBegin{}, CopyPage{}, PageAck{},
           CaughtUp{}, VerifyRequest{}, VerifyReply{}}) {
    const FakeServer& wrong_side = DirectionOf({epoch, content}) == Direction::kUp ? a : c;
    EXPECT_THAT(MessageOf(Forge(wrong_side, b, content)), HasSubstr("out of place"));
    EXPECT_THAT(MessageOf(Forge(d, b, content)), HasSubstr("out of place"));
  }
  EXPECT_THAT(b.rows, IsEmpty());
  EXPECT_THAT(b.outbox, IsEmpty());
}

TEST_F(BadPeer, AMessageThatDoesNotFitTheHistoryChangesNothing) {
  Start({&a, &b, &c});
  Push(a, 'x', '1');
  for (const Position position : {At(1, 1), At(1, 3), At(0, 2), At(2, 2)}) {
    EXPECT_FALSE(Forge(a, b, ForwardedDelta{{position, Bytes::Copy("x9")}}).ok());
  }
  EXPECT_FALSE(Forge(a, b, ForwardedDelta{{At(1, 2), Bytes::Copy("odd")}}).ok());
  EXPECT_FALSE(Forge(a, b, CopyPage{Bytes::Copy("x9")}).ok());
  EXPECT_FALSE(Forge(a, b, Committed{At(1, 2)}).ok());
  EXPECT_FALSE(Forge(c, b, Ack{DeltaIndex{2}}).ok());
  EXPECT_EQ(b.rows, a.rows);

  Push(a, 'x', '2');
  EXPECT_EQ(CommittedAt(a), 2);
}

TEST_F(BadPeer, RandomMessagesCrashNoReplica) {
  std::mt19937_64 random(1);
  const auto any_server = [&]() -> FakeServer& { return *std::array{&a, &b, &c}[random() % 3]; };
  const auto near = [&](std::uint64_t number) {
    return std::array<std::uint64_t, 5>{0, number, number, number + 1, UINT64_MAX}[random() % 5];
  };
  for (int step = 0; step < 30'000; ++step) {
    if (step % 100 == 0) NewEpoch({&a, &b}, {&c});
    if (step % 100 == 50) NewEpoch({&b}, {&c, &a});
    FakeServer& to = any_server();
    pb::ChainMessage header;
    header.set_kind(static_cast<std::uint32_t>(random() % 2 * 63 + random() % 10));
    header.set_epoch(Raw(epoch));
    header.set_birth(near(Raw(to.replica.position().birth)));
    header.set_index(near(Raw(to.replica.position().index)));
    header.set_number(near(INT64_MAX));
    const Bytes body = Bytes::Copy(std::string(random() % 3 * 16, 'x'));
    header.set_checksum(Checksum(body.span()));
    Result<Message> message = Decode(header, body);
    if (message.ok()) to.replica.OnMessage(any_server().id, *std::move(message)).IgnoreError();
    if (to.replica.serving()) to.Push('x', '1');
    if (to.replica.CanFeed()) to.replica.Feed();
    to.replica.EndTurn();
    to.replica.AnnounceCommits();
    for (const FakeServer::Sent& sent : std::exchange(to.outbox, {})) Encode(sent.message, header);
  }
}

}  // namespace
}  // namespace cr::replication
