#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>
#include <random>

#include "core/base/limits.h"
#include "worker/pslite/links.h"
#include "worker/pslite/nodes.h"
#include "worker/pslite/pairs.h"

namespace cr::pslite {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

TEST(Pairs, AnyKeysComeBackInTheOrderAskedFromAnyNumberOfServers) {
  std::mt19937_64 random(1);
  for (int trial = 0; trial < 300; ++trial) {
    const bool ragged = trial % 2 == 0;
    std::vector<Key> universe{0, ps::kMaxKey, ps::kMaxKey - 1, ps::kMaxKey / 3};
    for (int i = 0; i < 20; ++i) universe.push_back(random());
    std::vector<Key> keys(random() % 30);
    for (Key& key : keys) key = universe[random() % universe.size()];
    if (trial % 3 == 0) std::ranges::sort(keys);
    std::vector<std::int16_t> vals;
    std::vector<int> lens;
    for (const Key key : keys) {
      lens.push_back(ragged ? static_cast<int>(key % 4) : 2);
      for (int i = 0; i < lens.back(); ++i) vals.push_back(static_cast<std::int16_t>(key + i));
    }
    std::vector<std::int16_t> got_vals;
    std::vector<int> got_lens;
    RawCall call{.pull = true, .value_size = sizeof(std::int16_t)};
    call.pairs = {ps::SArray<Key>(keys), ps::SArray<char>(ps::SArray<std::int16_t>(vals)),
                  ragged ? ps::SArray<int>(lens) : ps::SArray<int>()};
    call.room_for_vals = [&](std::size_t count) { return got_vals.resize(count), got_vals.data(); };
    call.room_for_lens = [&](std::size_t count) { return got_lens.resize(count), got_lens.data(); };

    const std::vector<ps::Range> ranges = JobSize{1 + trial % 7, 1}.KeyRanges();
    const RawSlices slices = SliceByRange(Sorted(call.pairs, 2), 2, ranges);
    std::vector<RawPairs> echoes;
    for (std::size_t server = 0; server < slices.size(); ++server) {
      const auto& [sent, pairs] = slices[server];
      ASSERT_EQ(sent, !pairs.keys.empty());
      if (!sent) continue;
      ASSERT_TRUE(std::is_sorted(pairs.keys.begin(), pairs.keys.end()));
      ASSERT_GE(pairs.keys.front(), ranges[server].begin());
      ASSERT_TRUE(pairs.keys.back() < ranges[server].end() || server + 1 == slices.size());
      echoes.push_back(pairs);
    }
    if (trial % 5 == 0) std::ranges::shuffle(echoes, random);
    Merge(call, echoes);
    ASSERT_EQ(got_vals, vals);
    ASSERT_EQ(got_lens, lens);
  }
}

TEST(Pairs, AResponseThatLacksAKeyIsAnError) {
  RawCall call{.pull = true};
  call.pairs.keys = {1, 2};
  EXPECT_THAT([&] { Merge(call, {{{1}, {'a'}}}); }, ThrowsMessage<dmlc::Error>(HasSubstr("key 2")));
}

Frame Received(const OutFrame& frame) {
  return {frame.type, {}, Bytes::Copy(frame.header), Bytes::Join(frame.payload)};
}

Message Numbered(std::size_t value_bytes, int priority = 0) {
  std::string values(value_bytes, 0);
  for (std::size_t i = 0; i < values.size(); i += 997) values[i] = static_cast<char>(i);
  return MessageWith({.kind = Kind::kPairsRequest, .priority = priority},
                     {{7, 9}, ps::SArray<char>(std::vector(values.begin(), values.end())), {1, 2}});
}

TEST(Messages, OfAnySizeArriveWholeAndAreNeverCopiedToBeSent) {
  MessageReader reader;
  for (const std::size_t size : {std::size_t{0}, std::size_t{3}, 8 * kMiB - 24, 9 * kMiB + 1}) {
    const Message sent = Numbered(size);
    const std::vector<OutFrame> frames = FramesOf(sent);
    EXPECT_EQ(frames.size(), size < 8 * kMiB ? 1 : 10);
    EXPECT_TRUE(size == 0 || frames[0].payload[0].data() == sent.values.data());
    std::optional<Message> got;
    for (const OutFrame& frame : frames) {
      ASSERT_FALSE(got);
      got = *reader.Add(Received(frame));
    }
    ASSERT_TRUE(got);
    EXPECT_TRUE(got->text() == sent.text());
    EXPECT_THAT(got->keys.As<Key>(), ElementsAre(7, 9));
    EXPECT_THAT(got->lens.As<int>(), ElementsAre(1, 2));
  }
}

TEST(Messages, WhoseSizesDisagreeWithTheirFrameAreRefused) {
  const Frame good = Received(FramesOf(Numbered(16))[0]);
  constexpr std::size_t kSizesAt = sizeof(Header);
  for (std::size_t at = kSizesAt; at < good.header.size(); ++at) {
    std::string header(good.header.text());
    header[at] = static_cast<char>(header[at] ^ 0x40);
    Frame bad = good;
    bad.header = Bytes::Copy(header);
    const Result<std::optional<Message>> message = MessageReader().Add(bad);
    EXPECT_TRUE(!message.ok() || !message->has_value()) << at;
  }
  Frame other = good;
  other.type = FrameType::kRequest;
  EXPECT_FALSE(MessageReader().Add(other).ok());
}

struct SlowWire : Network, Links::Owner {
  ConnectionId Connect(const Endpoint&) override { return ConnectionId{1}; }
  void Send(ConnectionId, OutFrame frame) override {
    const Message message = **MessageReader().Add(Received(frame));
    last = std::move(frame);
    backlog += message.values.size();
    sent.push_back(message.header.timestamp);
  }
  void Close(ConnectionId) override {}
  std::size_t Backlog(ConnectionId) const override { return backlog; }
  void OnMessage(ConnectionId, Message) override {}
  void OnLost(ConnectionId, const Status&) override {}
  void OnTick(Duration) override {}

  std::size_t backlog = 0;
  std::vector<int> sent;
  OutFrame last;
};

TEST(Links, AnUrgentMessagePassesThoseThatWaitForTheConnection) {
  SlowWire wire;
  Links links(wire, wire);
  const ConnectionId connection = links.Connect({});
  int number = 0;
  for (const int priority : {0, 0, 5, 0, 5}) {
    Message message = Numbered(kMiB, priority);
    message.header.timestamp = number++;
    links.Send(connection, message);
    links.OnTurnEnd();
  }
  EXPECT_FALSE(links.wants_turn());
  while (wire.backlog = 0, links.wants_turn()) links.OnTurnEnd();
  EXPECT_THAT(wire.sent, ElementsAre(0, 2, 4, 1, 3));
}

TEST(Links, AResponseCannotChangeOnceItsChecksumMayHaveBeenTaken) {
  SlowWire wire;
  Links links(wire, wire);
  RawPairs stored{{1}, ps::SArray<char>(64 * kKiB, 'a')};
  links.Send(links.Connect({}), MessageWith({.kind = Kind::kPairsResponse}, stored));
  links.OnTurnEnd();
  stored.vals[0] = 'b';
  EXPECT_EQ(wire.last.payload.at(0).text()[0], 'a');
}

TEST(SArray, SharesItsMemoryUntilItOutgrowsIt) {
  ps::SArray<int> whole = {1, 2, 3, 4};
  ps::SArray<int> part = whole.segment(1, 3);
  part[0] = 7;
  part.push_back(8);
  part[1] = 9;
  part.append(part);
  EXPECT_THAT(std::vector(whole.begin(), whole.end()), ElementsAre(1, 7, 3, 4));
  EXPECT_THAT(std::vector(part.begin(), part.end()), ElementsAre(7, 9, 8, 7, 9, 8));
  EXPECT_EQ(ps::DebugStr(part.data(), 6, 2), "[6]: 7 9 ... 9 8 ");

  const ps::SArray<char> bytes(whole);
  whole.clear();
  EXPECT_EQ(ps::SArray<int>(bytes).back(), 4);
  EXPECT_THROW(ps::SArray<int>(bytes.segment(0, 3)), dmlc::Error);
  EXPECT_THROW(bytes.segment(2, 17), dmlc::Error);
  EXPECT_EQ(ps::FindRange(ps::SArray<int>{1, 3, 5, 7}, 2, 7).size(), 2);
}

TEST(Logging, AFailedCheckThrowsItsTextAndEvaluatesOnce) {
  int calls = 0;
  EXPECT_THAT([&] { CHECK_EQ(++calls, 2) << "why " << 3 << std::flush; },
              ThrowsMessage<dmlc::Error>(HasSubstr("++calls == 2 why 3")));
  CHECK(calls == 1) << ++calls;
  LOG_IF(FATAL, calls != 1) << ++calls;
  EXPECT_EQ(*CHECK_NOTNULL(&calls), 1);
  EXPECT_THROW(CHECK_NOTNULL(static_cast<int*>(nullptr)), dmlc::Error);
}

}  // namespace
}  // namespace cr::pslite
