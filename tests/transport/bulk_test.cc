// Lending and fetching bulk frames, with memcpy for a device.

#include <deque>
#include <random>

#include "tests/transport/harness.h"
#include "transport/stream/frame_codec.h"
#include "transport/verbs/inbox.h"
#include "transport/verbs/loans.h"

namespace cr::transport {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

constexpr std::size_t kSlotBytes = 4 * kKiB;

std::span<const std::byte> BodyOf(const std::vector<Extent>& extents) {
  return std::as_bytes(std::span(extents));
}

class BulkTest : public ::testing::Test {
 protected:
  Bytes InArena(const Bytes& bytes) const {
    const std::shared_ptr<std::byte> block = ours_->Take(bytes.size());
    if (block == nullptr) return bytes;
    std::memcpy(block.get(), bytes.data(), bytes.size());
    return {block, block.get(), bytes.size()};
  }

  // Sends one frame, as message `number` and into the slot of that number.
  const std::vector<Extent>& Lend(std::uint32_t number, const std::vector<Bytes>& payload) {
    SendQueue queue;
    EXPECT_TRUE(FrameEncoder().Encode({.payload = payload}, queue).ok());
    SendQueue::Reader reader(queue);
    const std::vector<Extent>& extents = offers_.emplace_back(loans_.Lend(reader, region_, number));
    EXPECT_EQ(reader.taken(), extents.empty() ? 0 : queue.size());
    EXPECT_EQ(inbox_.AddLoan(number, BodyOf(extents)).ok(), !extents.empty());
    return extents;
  }

  // Says how many fetches there were.
  int FetchAll() {
    int count = 0;
    while (const std::optional<Inbox::Fetch> fetch = inbox_.NextFetch(theirs_.get(), kSlotBytes)) {
      const auto [address, size, key] = fetch->from;
      const std::span from(ours_->data() + (address - region_.address), size);
      EXPECT_TRUE(ours_->Holds(from) && key == region_.remote_key);
      EXPECT_TRUE(fetch->direct ? theirs_->Holds({fetch->to, size}) : size <= kSlotBytes);
      std::memcpy(fetch->to, from.data(), size);
      inbox_.OnFetched(size);
      ++count;
    }
    return count;
  }

  Bytes TakePayload() {
    return Must(FrameDecoder().DecodeInPlace(inbox_.TakeFrame(freed_))).payload;
  }

  std::shared_ptr<Arena> ours_ = Must(Arena::Create(4 * kMiB));
  std::shared_ptr<Arena> theirs_ = Must(Arena::Create(kMiB));
  Region region_{ours_.get(), std::uint64_t{5} << 40, 1, 2};
  Loans loans_;
  std::deque<std::vector<Extent>> offers_;
  Inbox inbox_;
  std::vector<std::uint32_t> freed_;
};

TEST_F(BulkTest, APayloadInTheArenaIsLentWhereItLiesAndKeptUntilRepaid) {
  Bytes payload = InArena(Pattern(3 * kMiB, 1));
  const std::vector<Extent>& extents = Lend(7, {payload});
  ASSERT_EQ(extents.size(), 2);
  EXPECT_EQ(extents[0].size, sizeof(FramePrefix));
  EXPECT_EQ(extents[1].address, region_.AddressOf(payload.data()));
  payload = {};
  loans_.OnReturned(7);
  EXPECT_EQ(ours_->Take(3 * kMiB), nullptr);
  loans_.OnReturned(8);
  EXPECT_NE(ours_->Take(4 * kMiB), nullptr);
}

TEST_F(BulkTest, AFrameForWhichTheSenderHasNoRoomIsLeftInTheQueue) {
  EXPECT_THAT(Lend(0, {Pattern(4 * kMiB, 1)}), IsEmpty());
  EXPECT_TRUE(loans_.empty());
}

TEST_F(BulkTest, AnyMixOfPiecesArrivesWhole) {
  for (std::uint32_t seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    // The first has more pieces than one message could list.
    std::vector<Bytes> pieces{Pattern(kBulkBytesMin, seed)};
    for (std::size_t count = seed == 0 ? 600 : random() % 20; count > 0; --count) {
      const std::size_t size = seed == 0 ? 2048 : 1 + random() % (1 << random() % 18);
      const Bytes piece = Pattern(size, count);
      pieces.push_back((seed == 0 ? count : random()) % 2 == 0 ? InArena(piece) : piece);
    }
    EXPECT_LE(Lend(seed, pieces).size(), Loans::kExtentsMax);
    FetchAll();
    EXPECT_TRUE(TakePayload().text() == Bytes::Join(pieces).text());
    loans_.OnReturned(seed + 1);
  }
}

TEST_F(BulkTest, AFullArenaDelaysOnlyFramesThatAreNotNext) {
  const Bytes payload = InArena(Pattern(600 * kKiB, 1));
  for (std::uint32_t number = 0; number < 3; ++number) Lend(number, {payload});
  EXPECT_EQ(FetchAll(), 2);
  Bytes held = TakePayload();
  EXPECT_TRUE(theirs_->Holds(held.span()));

  EXPECT_FALSE(inbox_.NextFetch(theirs_.get(), 0));
  EXPECT_EQ(FetchAll(), 1 + payload.size() / kSlotBytes);
  held = {};
  EXPECT_EQ(FetchAll(), 2) << "there is room for the third now";
  for (int i = 0; i < 2; ++i) EXPECT_TRUE(TakePayload().text() == payload.text());
  EXPECT_FALSE(inbox_.fetches_left());
}

TEST_F(BulkTest, NothingOvertakesAFrameThatIsNotYetFetched) {
  const Bytes words = Bytes::Copy("abc");
  inbox_.AddData(0, words.span());
  Lend(1, {Pattern(kBulkBytesMin, 1)});
  inbox_.AddData(2, {});
  inbox_.AddData(3, words.span());
  std::array<std::byte, 10> space;
  EXPECT_EQ(inbox_.Read(space, freed_), 3);
  EXPECT_EQ(inbox_.Read(space, freed_), 0);
  EXPECT_TRUE(inbox_.TakeFrame(freed_).empty());
  EXPECT_THAT(freed_, ElementsAre(0));
  FetchAll();
  EXPECT_EQ(TakePayload().size(), kBulkBytesMin);
  EXPECT_EQ(inbox_.Read(space, freed_), 3);
  EXPECT_THAT(freed_, ElementsAre(0, 1, 2, 3));
}

TEST_F(BulkTest, AMalformedOfferIsRefused) {
  const std::vector<std::vector<Extent>> offers{
      {}, {{0, 31}}, {{0, 100}, {0, 0}}, {{0, 64 * kMiB}, {0, 33}}, {{0, ~0U}, {0, 100}}};
  for (const std::vector<Extent>& offer : offers) {
    EXPECT_THAT(inbox_.AddLoan(0, BodyOf(offer)), Fails(Code::kDataLoss, "malformed"));
  }
  EXPECT_FALSE(inbox_.AddLoan(0, BodyOf({{0, 100}, {0, 100}}).first(24)).ok());
  EXPECT_TRUE(inbox_.empty());
}

TEST(SendQueue, AReaderStopsAtEachBulkFrameOfWhichNothingHasGone) {
  FrameEncoder encoder;
  SendQueue queue;
  constexpr std::size_t kPrefix = sizeof(FramePrefix);
  for (const std::size_t size : {kPrefix, kBulkBytesMin, 2 * kBulkBytesMin, kBulkBytesMin - 8}) {
    ASSERT_TRUE(encoder.Encode(Numbered(0, 0, size - kPrefix), queue).ok());
  }
  const auto sizes = [&] {
    const SendQueue::Reader reader(queue);
    return std::vector{reader.bulk_size(), reader.plain_size()};
  };
  EXPECT_THAT(sizes(), ElementsAre(0, kPrefix));
  queue.Consume(kPrefix);
  EXPECT_THAT(sizes(), ElementsAre(kBulkBytesMin, kBulkBytesMin));
  queue.Consume(1);
  EXPECT_THAT(sizes(), ElementsAre(0, kBulkBytesMin - 1));
  queue.Consume(kBulkBytesMin - 1);
  EXPECT_THAT(sizes(), ElementsAre(2 * kBulkBytesMin, queue.size()));
}

TEST(FrameCodec, AWholeFrameIsCheckedLikeAnyOther) {
  SendQueue queue;
  ASSERT_TRUE(FrameEncoder().Encode(Numbered(1, 5, 11), queue).ok());
  const std::string good(queue.pieces().front().text());
  FrameDecoder decoder;
  const auto decode = [&](const std::string& bytes) {
    return decoder.DecodeInPlace(Bytes::Copy(bytes));
  };
  EXPECT_TRUE(IsNumbered(Must(decode(good)), 1, 5, 11));
  for (std::size_t at = 0; at < good.size(); ++at) {
    std::string bad = good;
    ++bad[at];
    EXPECT_EQ(decode(bad).status().code(), Code::kDataLoss) << at;
    EXPECT_EQ(decode(good.substr(0, at)).status().code(), Code::kDataLoss) << at;
  }
  EXPECT_FALSE(decode(good + good).ok());
  decoder.Space()[0] = {};
  decoder.Commit(1);
  EXPECT_THAT(decode(good).status(), Fails(Code::kDataLoss, "cut short"));
}

}  // namespace
}  // namespace cr::transport
