// What snapshots and exports ask of the client's state machine.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/worker/scripted_peers.h"
#include "worker/api/row_batch.h"
#include "worker/api/scan_merger.h"

namespace cr::worker {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
constexpr TableId kTable = ScriptedPeers::kTable;

Bytes PageOf(const std::vector<Key>& keys, const std::vector<float>& values,
             const std::vector<std::uint8_t>& erased = {}) {
  ByteWriter page;
  page.PutArray<Key>(keys);
  page.PutArray<float>(values);
  page.PutArray<std::uint8_t>(erased);
  return page.Finish();
}

template <typename T>
std::vector<T> Listed(std::span<const T> items) {
  return {items.begin(), items.end()};
}

const pb::Query& LastQuery(ScriptedPeers& peers, const std::string& at) {
  peers.node.OnTurnEnd();
  CR_CHECK(!peers.peer(at).queries.empty());
  return peers.peer(at).queries.back();
}

void AnswerQuery(ScriptedPeers& peers, const std::string& at, std::uint32_t rows,
                 std::uint32_t width, const Bytes& page, bool restart = false) {
  pb::Reply reply;
  pb::Answer& answer = *reply.add_answers();
  answer.set_ticket(LastQuery(peers, at).ticket());
  answer.set_rows(rows);
  answer.set_table(Raw(kTable));
  answer.set_width(width);
  answer.set_restart(restart);
  answer.set_payload_bytes(static_cast<std::uint32_t>(page.size()));
  peers.Deliver(at, FrameType::kReply, reply, page);
}

void FailOver(ScriptedPeers& peers) {
  peers.node.OnTurnEnd();
  peers.map.servers[ServerId{1}].up = false;
  for (Chain& chain : peers.map.chains) {
    chain = {Next(chain.epoch), {chain.members[1]}, {ServerId{2}}};
  }
  peers.Publish();
}

TEST(Capture, APageIsAskedOfTheNewHeadWhichHasItBegunAgain) {
  ScriptedPeers peers;
  const ReadPtr first = peers.node.CapturePage(ArcId{1}, 7, 0);
  AnswerQuery(peers, "a", 1, 3, PageOf({60}, {1, 2, 3}));
  ASSERT_TRUE(first->done && first->status.ok());
  EXPECT_EQ(first->page_table, kTable);
  EXPECT_THAT(Listed(first->AsPage().keys()), ElementsAre(60));
  EXPECT_THAT(Listed(first->AsPage().values()), ElementsAre(1, 2, 3));
  EXPECT_THAT(Listed(first->AsPage().erased()), IsEmpty());

  const ReadPtr second = peers.node.CapturePage(ArcId{1}, 7, 1);
  FailOver(peers);
  EXPECT_EQ(LastQuery(peers, "b").capture().id(), 7);
  EXPECT_EQ(LastQuery(peers, "b").capture().page(), 1);
  AnswerQuery(peers, "b", 0, 0, {}, /*restart=*/true);
  EXPECT_TRUE(second->done && second->status.ok() && second->restart);
}

TEST(Capture, APageThatDoesNotFitItsHeaderEndsTheConnection) {
  for (const std::uint32_t width : {0U, 1U, 5U, ~0U}) {
    ScriptedPeers peers;
    const ReadPtr op = peers.node.CapturePage(ArcId{0}, 7, 0);
    AnswerQuery(peers, "a", 1, width, width == 0 ? PageOf({4}, {}) : PageOf({4}, {1, 2, 3}));
    EXPECT_FALSE(op->done);
    EXPECT_THAT(peers.peer("a").frames, ::testing::Contains(FrameType::kGoodbye));
  }
}

TEST(Load, RowsGoOnceEachAndUnfilteredToANewHeadToo) {
  ScriptedPeers peers;
  const TableId table = peers.map.root.last_table = Next(kTable);
  TableSpec& spec = peers.map.tables[table].spec = peers.spec();
  spec.name = "filtered";
  spec.filters = {.keys = true, .zeros = true, .lz4 = true, .push = Precision::kFp16};
  peers.Publish();
  const OpPtr opened = peers.node.OpenPlain();
  peers.Admit();
  EXPECT_TRUE(opened->done && opened->status.ok());

  const std::vector<Key> keys{3, 4, 3};
  const std::vector<float> rows(keys.size() * 200);
  const OpPtr op =
      peers.node.Write(table, *CutLoad(Shape(spec), *peers.node.layout(), keys, rows, 200));
  FailOver(peers);
  const std::vector<pb::PushSlice> slices = peers.Pushes("b");
  ASSERT_EQ(slices.size(), 1);
  EXPECT_EQ(slices[0].kind(), pb::PushSlice::LOAD);
  EXPECT_EQ(slices[0].runs(1), 2);
  EXPECT_EQ(peers.peer("b").widths, std::vector<std::uint32_t>{200});
  EXPECT_EQ(slices[0].packed_values() + slices[0].keep_keys() + slices[0].kept_keys(), 0);
  peers.Acknowledge(slices, "b");
  EXPECT_TRUE(op->done && op->status.ok());
}

TEST(Changes, ComeFromANewHeadAndAreMergedWithErasedKeysApart) {
  ScriptedPeers peers;
  const ReadPtr op = peers.node.ScanPage(kTable, ArcId{0}, kAllKeys, 10, /*since=*/5, /*scan=*/77);
  FailOver(peers);
  EXPECT_EQ(LastQuery(peers, "b").scan().id(), 77);
  EXPECT_EQ(LastQuery(peers, "b").scan().since(), 5);
  AnswerQuery(peers, "b", 3, 0, PageOf({1, 4, 9}, {0.5, 0, 2}, {0, 1, 0}));
  ASSERT_TRUE(op->done && op->status.ok());

  ScanMerger merger(2, 1, kAllKeys);
  merger.Supply(op->page_rows, op->page);
  merger.Supply(2, PageOf({2, 3}, {0, 7}, {1, 0}));
  RowBatch batch;
  merger.Fill(100, batch.keys, batch.values, &batch.erased);
  EXPECT_THAT(batch.keys, ElementsAre(1, 3, 9));
  EXPECT_THAT(batch.values, ElementsAre(0.5, 7, 2));
  EXPECT_THAT(batch.erased, ElementsAre(2, 4));
}

TEST(Changes, APageThatDoesNotSayWhatIsErasedIsNotTaken) {
  ScriptedPeers peers;
  const ReadPtr op = peers.node.ScanPage(kTable, ArcId{0}, kAllKeys, 10, /*since=*/5);
  AnswerQuery(peers, "a", 1, 0, PageOf({1}, {0.5}));
  EXPECT_FALSE(op->done);
}

}  // namespace
}  // namespace cr::worker
