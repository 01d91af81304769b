// The parts that do no I/O: frames, the handshake, polling, and the credits of the RDMA transport.

#include <array>
#include <deque>
#include <random>

#include "tests/transport/harness.h"
#include "transport/stream/frame_codec.h"
#include "transport/stream/handshake.h"
#include "transport/stream/poll_policy.h"
#include "transport/verbs/credits.h"

namespace cr::transport {
namespace {

using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

std::string Encode(const std::vector<OutFrame>& frames) {
  FrameEncoder encoder;
  SendQueue queue;
  for (const OutFrame& frame : frames) EXPECT_TRUE(encoder.Encode(frame, queue).ok());
  std::string bytes;
  for (const Bytes& piece : queue.pieces()) bytes += piece.text();
  return bytes;
}

struct Decoded {
  std::vector<Frame> frames;
  Status status;

  void Feed(FrameDecoder& decoder, std::string_view bytes) {
    while (!bytes.empty() && status.ok()) {
      const std::span<std::byte> space = decoder.Space();
      const std::size_t size = bytes.copy(reinterpret_cast<char*>(space.data()), space.size());
      bytes.remove_prefix(size);
      decoder.Commit(size);
      Result<std::optional<Frame>> next = decoder.Next();
      for (; next.ok() && next->has_value(); next = decoder.Next()) frames.push_back(**next);
      status = next.status();
    }
  }
};

Decoded Decode(std::string_view bytes) {
  FrameDecoder decoder;
  Decoded decoded;
  decoded.Feed(decoder, bytes);
  return decoded;
}

TEST(FrameCodec, TheLayoutIsFixed) {
  const std::string bytes =
      Encode({{FrameType::kPull, MapVersion{7}, "abc", {Bytes::Copy("d"), Bytes::Copy("e")}}});
  using std::string_literals::operator""s;
  ASSERT_EQ(bytes.size(), 48);
  EXPECT_EQ(bytes.substr(8, 20), "\7\0\0\0\0\0\0\0\3\0\0\0\2\0\0\0\21\0\0\0"s);
  EXPECT_EQ(bytes.substr(32), "abc\0\0\0\0\0de\0\0\0\0\0\0"s);
}

TEST(FrameCodec, AnyFramesSurviveAnyCuts) {
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    const auto any_size = [&] {
      const std::size_t power = std::size_t{1} << (random() % 18);
      return random() % 4 == 0 ? power : random() % power;
    };
    std::vector<OutFrame> frames;
    frames.reserve(60);
    for (int i = 0; i < 60; ++i) {
      const std::size_t header_size = random() % 2 == 0 ? 0 : any_size();
      frames.push_back(Numbered(i, header_size, any_size()));
    }
    const std::string bytes = Encode(frames);
    FrameDecoder decoder;
    Decoded decoded;
    for (std::size_t at = 0, size = 0; at < bytes.size(); at += size) {
      size = any_size();
      decoded.Feed(decoder, std::string_view(bytes).substr(at, size));
      if (random() % 2 == 0) decoder.Trim();
    }
    ASSERT_EQ(decoded.frames.size(), frames.size()) << decoded.status;
    for (std::size_t i = 0; i < frames.size(); ++i) {
      ASSERT_TRUE(
          IsNumbered(decoded.frames[i], i, frames[i].header.size(), frames[i].payload[0].size()));
    }
  }
}

TEST(FrameCodec, EveryFlippedBitIsCaught) {
  const std::string good = Encode({Numbered(1, 5, 11)});
  for (std::size_t bit = 0; bit < 8 * good.size(); ++bit) {
    std::string bad = good;
    bad[bit / 8] = static_cast<char>(bad[bit / 8] ^ (1 << bit % 8));
    const Decoded decoded = Decode(bad);
    EXPECT_EQ(decoded.status.code(), Code::kDataLoss) << bit;
    EXPECT_THAT(decoded.frames, IsEmpty());
  }
}

TEST(FrameCodec, OnlyAChainFrameMayLeaveItsPayloadToChecksumsOfItsOwn) {
  for (const FrameType type : {FrameType::kChain, FrameType::kPush}) {
    const std::string good = Encode({{type, {}, "head", {Pattern(64, 1)}, true}});
    const auto passes_with_damage_at = [&](std::size_t at) {
      std::string bad = good;
      ++bad[at];
      return Decode(bad).frames.size() == 1;
    };
    EXPECT_EQ(Decode(good).frames.size(), 1);
    EXPECT_FALSE(passes_with_damage_at(sizeof(FramePrefix)));
    EXPECT_EQ(passes_with_damage_at(good.size() - 1), type == FrameType::kChain);
  }
}

TEST(FrameCodec, AFlagThatDoesNotSuitTheFrameOrTheStreamIsRefused) {
  for (const std::uint16_t flags :
       {FramePrefix::kPayloadHasChecksums, FramePrefix::kPayloadIsLent, std::uint16_t{4}}) {
    FramePrefix prefix{.type = FrameType::kPush, .flags = flags};
    prefix.prefix_checksum = prefix.Checksum();
    EXPECT_THAT(Decode({reinterpret_cast<const char*>(&prefix), sizeof(prefix)}).status,
                Fails(Code::kDataLoss, "damaged"));
  }
}

TEST(FrameCodec, AStreamThatProtectsItsBytesGetsNoChecksum) {
  SendQueue queue;
  ASSERT_TRUE(FrameEncoder({.checksums = false}).Encode(Numbered(1, 5, 11), queue).ok());
  const Bytes bytes = queue.pieces().front();
  EXPECT_TRUE(IsNumbered(Must(FrameDecoder({.checksums = false}).DecodeInPlace(bytes)), 1, 5, 11));
  EXPECT_THAT(FrameDecoder().DecodeInPlace(bytes).status(), Fails(Code::kDataLoss, "checksum"));
}

TEST(FrameCodec, SizesOverTheLimitsAreRefusedFromThePrefixAlone) {
  for (FramePrefix prefix : {FramePrefix{.header_size = kHeaderBytesMax + 1},
                             FramePrefix{.payload_size = kPayloadBytesMax + 1},
                             FramePrefix{.header_size = ~0U, .payload_size = ~0U}}) {
    prefix.prefix_checksum = prefix.Checksum();
    EXPECT_THAT(Decode({reinterpret_cast<const char*>(&prefix), sizeof(prefix)}).status,
                Fails(Code::kDataLoss, "over the limits"));
  }
}

TEST(FrameCodec, SmallFramesShareAPieceAndLargePiecesAreNotCopied) {
  FrameEncoder encoder;
  SendQueue queue;
  for (int i = 0; i < 20; ++i) ASSERT_TRUE(encoder.Encode(Numbered(i, 5, 30), queue).ok());
  const OutFrame large = Numbered(0, 5, FrameEncoder::kSharedBytesMin);
  ASSERT_TRUE(encoder.Encode(large, queue).ok());
  ASSERT_EQ(queue.pieces().size(), 2);
  EXPECT_EQ(queue.pieces()[1].data(), large.payload[0].data());
}

TEST(FrameCodec, OnlyATinyFrameIsCopiedOutOfTheReceiveBuffer) {
  const auto lies_where_read = [](std::size_t payload_size) {
    const std::string bytes = Encode({Numbered(0, 0, payload_size)});
    FrameDecoder decoder;
    Decoded decoded;
    decoded.Feed(decoder, bytes);  // Which earns the next its room.
    decoded.Feed(decoder, bytes.substr(0, sizeof(FramePrefix)));
    const std::byte* space = decoder.Space().data();
    decoded.Feed(decoder, bytes.substr(sizeof(FramePrefix)));
    return decoded.frames.at(1).payload.data() == space;
  };
  EXPECT_FALSE(lies_where_read(100));
  EXPECT_TRUE(lies_where_read(FrameDecoder::kSharedBytesMin));
  EXPECT_TRUE(lies_where_read(kMiB));
}

TEST(FrameCodec, AnAnnouncedFrameTakesMemoryOnlyAsItArrives) {
  const std::string bytes = Encode({Numbered(0, 0, kPayloadBytesMax)});
  FrameDecoder decoder;
  Decoded decoded;
  for (std::size_t at = 0, size = sizeof(FramePrefix); at < bytes.size(); at += size, size = at) {
    ASSERT_LE(decoder.Space().size(), std::max(FrameDecoder::kBufferBytes, 3 * at));
    decoded.Feed(decoder, std::string_view(bytes).substr(at, size));
  }
  EXPECT_TRUE(IsNumbered(decoded.frames.at(0), 0, 0, kPayloadBytesMax));
}

void Feed(Handshake& handshake, std::string_view bytes) {
  for (; !bytes.empty() && handshake.pending(); bytes.remove_prefix(1)) {
    handshake.Space()[0] = static_cast<std::byte>(bytes[0]);
    handshake.Commit(1);
  }
}

// A whole handshake, a byte at a time. The byte at `damage`, counted over both directions, is
// changed.
struct Exchange {
  Exchange(Handshake connecting_side, Handshake accepting_side, std::size_t damage = ~0U)
      : connecting(std::move(connecting_side)), accepting(std::move(accepting_side)) {
    const auto pass = [&](Handshake& from, Handshake& to, std::string& record) {
      std::string bytes(from.TakeOutput().text());
      const std::size_t at = damage - asked.size() - answered.size();
      if (at < bytes.size()) bytes[at] = static_cast<char>(bytes[at] ^ 0x10);
      record += bytes;
      Feed(to, bytes);
    };
    for (int round = 0; round < 2; ++round) {
      pass(connecting, accepting, asked);
      pass(accepting, connecting, answered);
    }
  }

  Handshake connecting;
  Handshake accepting;
  std::string asked;
  std::string answered;
};

TEST(Handshake, CarriesTheLaneAndNotTheSecret) {
  const Exchange exchange(Handshake::Connecting("sesame", 2), Handshake::Accepting("sesame", 3));
  EXPECT_TRUE(exchange.connecting.passed());
  ASSERT_TRUE(exchange.accepting.passed());
  EXPECT_EQ(exchange.accepting.lane(), 2);
  EXPECT_THAT(exchange.asked + exchange.answered, Not(HasSubstr("sesame")));
}

TEST(Handshake, BothSidesNameBothVersions) {
  const Exchange exchange(Handshake::Connecting("", 0, 7), Handshake::Accepting("", 1, 9));
  EXPECT_THAT(exchange.connecting.refusal(),
              Fails(Code::kFailedPrecondition, "version 9 and this process version 7"));
  EXPECT_THAT(exchange.accepting.refusal(),
              Fails(Code::kFailedPrecondition, "version 7 and this process version 9"));
}

TEST(Handshake, AnotherProtocolIsToldApart) {
  Handshake handshake = Handshake::Connecting("", 0);
  Feed(handshake, "HTTP/1.1 400 Bad Request\r\n");
  EXPECT_THAT(handshake.refusal(), Fails(Code::kFailedPrecondition, "not a Chainring process"));
}

TEST(Handshake, ARecordingOfEitherSideIsWorthless) {
  const Exchange recorded(Handshake::Connecting("s", 0), Handshake::Accepting("s", 1));
  Handshake accepting = Handshake::Accepting("s", 1);
  Feed(accepting, recorded.asked);
  EXPECT_EQ(accepting.refusal().code(), Code::kUnauthenticated);
  Handshake connecting = Handshake::Connecting("s", 0);
  Feed(connecting, recorded.answered);
  EXPECT_EQ(connecting.refusal().code(), Code::kUnauthenticated);
}

TEST(Handshake, AMirrorDoesNotPass) {
  Handshake handshake = Handshake::Connecting("s", 0);
  Feed(handshake, handshake.TakeOutput().text());
  Feed(handshake, std::string("\1\0\0\0\1\0\0\0", 8));
  Feed(handshake, handshake.TakeOutput().text());
  EXPECT_EQ(handshake.refusal().code(), Code::kUnauthenticated);
}

TEST(Handshake, AWrongGuessLearnsNothing) {
  const Exchange exchange(Handshake::Connecting("guess", 5), Handshake::Accepting("s", 2));
  EXPECT_EQ(exchange.connecting.refusal().code(), Code::kUnauthenticated);
  EXPECT_EQ(exchange.answered.substr(56), '\2' + std::string(39, '\0'));
}

Handshake AcceptingReaders(const std::string& secret, const std::string& read_secret) {
  Handshake handshake = Handshake::Accepting(secret, 1);
  handshake.AdmitReaders(read_secret);
  return handshake;
}

TEST(Handshake, TheSecretThatIsShownDecidesWhoOnlyReads) {
  for (const std::string secret : {"full", "read"}) {
    const Exchange exchange(Handshake::Connecting(secret, 0), AcceptingReaders("full", "read"));
    ASSERT_TRUE(exchange.connecting.passed() && exchange.accepting.passed());
    EXPECT_EQ(exchange.connecting.read_only(), secret == "read");
    EXPECT_EQ(exchange.accepting.read_only(), secret == "read");
  }
}

TEST(Handshake, AReaderCannotPoseAsAServer) {
  const Exchange exchange(Handshake::Connecting("full", 0), AcceptingReaders("guess", "read"));
  EXPECT_EQ(exchange.connecting.refusal().code(), Code::kUnauthenticated);
}

TEST(Handshake, ARelayBetweenTwoChannelsDoesNotPass) {
  for (const std::uint8_t channel : {1, 2}) {
    Handshake connecting = Handshake::Connecting("s", 0);
    Handshake accepting = Handshake::Accepting("s", 1);
    connecting.Bind({1});
    accepting.Bind({channel});
    const Exchange exchange(std::move(connecting), std::move(accepting));
    EXPECT_EQ(exchange.accepting.passed(), channel == 1);
    EXPECT_EQ(exchange.connecting.passed(), channel == 1);
  }
}

TEST(Handshake, EveryByteIsCovered) {
  for (std::size_t damage = 0; damage <= 184; ++damage) {
    const Exchange exchange(Handshake::Connecting("s", 0), Handshake::Accepting("s", 99), damage);
    EXPECT_EQ(exchange.connecting.passed(), damage == 184) << damage;
  }
}

PollPolicy::Time At(int microseconds) {
  return PollPolicy::Time(std::chrono::microseconds(microseconds));
}

TEST(PollPolicy, PollsOnlyAfterAShortWaitAndOnlyBriefly) {
  PollPolicy policy;
  EXPECT_FALSE(policy.MayPoll(At(0), At(0)));
  policy.OnEvent(At(0), At(130));
  EXPECT_TRUE(policy.MayPoll(At(140), At(189)));
  EXPECT_FALSE(policy.MayPoll(At(140), At(190)));
  policy.OnEvent(At(140), At(1140));
  EXPECT_FALSE(policy.MayPoll(At(1150), At(1150)));
  policy.OnEvent(At(1150), At(1160));
  policy.OnTimeout();
  EXPECT_FALSE(policy.MayPoll(At(1170), At(1170)));
}

TEST(PollPolicy, PausesOnceAYieldHasLostTheCore) {
  PollPolicy policy;
  policy.OnEvent(At(0), At(0));
  policy.OnYielded(At(0), At(20));
  EXPECT_TRUE(policy.MayPoll(At(0), At(20)));
  policy.OnYielded(At(0), At(1000));
  EXPECT_FALSE(policy.MayPoll(At(50'999), At(50'999)));
  EXPECT_TRUE(policy.MayPoll(At(51'000), At(51'000)));
  policy.OnYielded(At(0), At(60'000'000));  // The process was frozen.
  EXPECT_TRUE(policy.MayPoll(At(60'200'000), At(60'200'000)));
}

// One end of a connection on a device that makes progress only when told to.
struct End {
  Credits credits;
  int to_send = 300;
  int read = 0;
  std::uint32_t posted = Credits::kReceiveSlots;
  std::uint32_t unread = 0;
  std::uint64_t slots_in_use = 0;
  std::uint64_t completed = 0;
  std::deque<Credits::Ticket> on_the_wire;
  std::deque<MessageHeader> received;
  std::deque<std::uint64_t> completions;

  bool Send(MessageKind kind) {
    if (!credits.CanSend(kind)) return false;
    on_the_wire.push_back(credits.Send(kind));
    EXPECT_LE(++slots_in_use, Credits::kSendSlots);
    return true;
  }

  // Whether this step could be taken.
  bool Step(std::size_t step, End& peer) {
    switch (step) {
      case 0:
        if (to_send == 0) return Send(MessageKind::kEnd);
        return Send(MessageKind::kData) && --to_send >= 0;
      case 1:
        return Send(MessageKind::kCredit);
      case 2:
        if (on_the_wire.empty()) return false;
        EXPECT_GT(peer.posted--, 0) << "receiver not ready";
        peer.received.push_back(on_the_wire.front().header);
        if (on_the_wire.front().signalled) completions.push_back(on_the_wire.front().number);
        on_the_wire.pop_front();
        return true;
      case 3:
        if (completions.empty()) return false;
        credits.OnCompleted(completions.front());
        slots_in_use -= completions.front() + 1 - std::exchange(completed, completions.front() + 1);
        completions.pop_front();
        return true;
      case 4:
        if (received.empty()) return false;
        EXPECT_TRUE(credits.OnReceived(received.front()).ok());
        ++(received.front().kind == MessageKind::kData ? unread : posted);
        received.pop_front();
        return true;
      default:
        if (unread == 0) return false;
        --unread, ++posted, ++read;
        credits.OnDataSlotPosted();
        return true;
    }
  }
};

TEST(Credits, UnderAnyTimingNoSendLacksAReceiveAndNothingDeadlocks) {
  constexpr std::size_t kSteps = 12;
  for (std::uint64_t seed = 0; seed < 60 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    std::array<End, 2> ends;
    const int answers = ends[1].to_send = static_cast<int>(seed % 4 * seed);
    // Steps in a fixed order of preference, changed now and then, starve some for long stretches.
    std::array<std::size_t, kSteps> order{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
    for (bool moved = true; moved;) {
      if (random() % (1 + seed * 4) == 0) std::shuffle(order.begin(), order.end(), random);
      moved = std::any_of(order.begin(), order.end(), [&](std::size_t step) {
        return ends[step % 2].Step(step / 2, ends[1 - step % 2]);
      });
    }
    EXPECT_EQ(ends[1].read, 300);
    EXPECT_EQ(ends[0].read, answers);
    for (const End& end : ends) EXPECT_TRUE(end.credits.delivered() && end.credits.peer_ended());
  }
}

TEST(Credits, TheWorstCaseFillsEveryReceiveSlot) {
  End full;
  End peer;
  const auto repeat = [](End& end, std::size_t step, End& other, int times) {
    for (int i = 0; i < times; ++i) ASSERT_TRUE(end.Step(step, other) || step == 3);
  };
  repeat(full, 0, peer, Credits::kDataSlots);
  repeat(full, 2, peer, Credits::kDataSlots);
  repeat(peer, 4, full, Credits::kDataSlots);
  for (int batch = 0; batch < 2; ++batch) {
    repeat(peer, 5, full, Credits::kBatch);
    ASSERT_TRUE(peer.Send(MessageKind::kCredit));
  }
  peer.to_send = Credits::kDataSlots;
  while (peer.Step(0, full) || peer.Step(2, full) || peer.Step(3, full)) {
  }
  EXPECT_TRUE(peer.credits.delivered());
  EXPECT_EQ(full.posted, 0);
}

TEST(Credits, AnyMessageRepaysALoanAndOneIsDueUntilThen) {
  Credits lender;
  Credits borrower;
  for (const MessageKind kind : {MessageKind::kData, MessageKind::kLoan, MessageKind::kLoan}) {
    ASSERT_TRUE(borrower.OnReceived(lender.Send(kind).header).ok());
  }
  borrower.OnDataSlotPosted();
  EXPECT_FALSE(borrower.receipt_due());
  borrower.OnLoanSlotPosted();
  EXPECT_TRUE(borrower.receipt_due());
  EXPECT_EQ(lender.data_returned(), 0);
  ASSERT_TRUE(lender.OnReceived(borrower.Send(MessageKind::kData).header).ok());
  EXPECT_FALSE(borrower.receipt_due());
  EXPECT_EQ(lender.data_returned(), 2);
  EXPECT_EQ(lender.data_sent(), 3);
}

TEST(Credits, APeerThatBreaksTheRulesIsAnError) {
  EXPECT_FALSE(Credits().OnReceived({MessageKind::kData, 1}).ok());
  EXPECT_FALSE(Credits().OnReceived({MessageKind::kCredit, 0}).ok());
  EXPECT_FALSE(Credits().OnReceived({MessageKind{}}).ok());
  Credits flooded;
  for (std::uint32_t i = 0; i <= Credits::kDataSlots; ++i) {
    EXPECT_EQ(flooded.OnReceived({MessageKind::kData}).ok(), i < Credits::kDataSlots);
  }
  Credits ended;
  EXPECT_TRUE(ended.OnReceived({MessageKind::kEnd}).ok());
  EXPECT_FALSE(ended.OnReceived({MessageKind::kData}).ok());
  EXPECT_FALSE(ended.OnReceived({MessageKind::kEnd}).ok());
}

}  // namespace
}  // namespace cr::transport
