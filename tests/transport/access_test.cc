// Who gets in, and what those who do not can cost, over TCP, TLS and verbs.

#include <array>

#include "core/map/map_follower.h"
#include "tests/transport/loop_fixture.h"
#include "transport/stream/connection.h"
#include "transport/stream/reactor.h"
#include "transport/stream/tcp.h"
#include "transport/verbs/verbs.h"

namespace cr::transport {
namespace {

using ::testing::IsEmpty;

// Connects with a bare Stream, to send what no Loop would.
class RawPeer {
 public:
  RawPeer(const Endpoint& endpoint, const Options& options) : tls_(options.tls) {
    const SocketAddress address = *NumericAddress(Must(ParseAddress(endpoint.address)));
    stream_ = Must(endpoint.verbs ? Must(Verbs::Open(*reactor_))->Dial(address) : DialTcp(address));
    if (tls_ == nullptr && !options.plaintext && !options.secret.empty()) {
      tls_ = Must(Tls::FromSecrets(options.secret, ""));
    }
    if (tls_ != nullptr) stream_ = tls_->Connect(std::move(stream_), address.host());
    stream_->Watch(*reactor_, [] {});
  }

  void Write(const Bytes& bytes) { output_.Append(bytes); }
  void WriteAsFrame(const Bytes& bytes) {
    output_.Append(bytes);
    output_.EndFrame(bytes.size());
  }

  // Takes a turn, and says whether the stream has ended.
  bool Ended() {
    reactor_->Wait({});
    if (!output_.empty()) output_.Consume(stream_->Write(output_));
    for (std::array<std::byte, 256> space;;) {
      const Result<std::size_t> size = stream_->Read(space);
      if (!size.ok()) return true;
      if (*size == 0) break;
      input_.append(reinterpret_cast<const char*>(space.data()), *size);
    }
    stream_->Arm();
    return false;
  }

  Status Greet(Host& server, const std::string& secret) {
    Handshake handshake = Handshake::Connecting(secret, 0);
    while (handshake.pending()) {
      Write(handshake.TakeOutput());
      const std::span<std::byte> space = handshake.Space();
      RunUntil({&server}, [&] { return !Ended() && input_.size() == space.size(); });
      std::memcpy(space.data(), std::exchange(input_, {}).data(), space.size());
      handshake.Bind(stream_->binding());
      handshake.Commit(space.size());
    }
    return handshake.refusal();
  }

  const std::string& input() const { return input_; }

 private:
  std::shared_ptr<const Tls> tls_;
  std::unique_ptr<Reactor> reactor_ = Must(Reactor::Create());
  std::unique_ptr<Stream> stream_;
  SendQueue output_;
  std::string input_;
};

TEST_P(LoopTest, WrongAndMissingSecretsAreRefusedInSoManyWords) {
  Host guarded(With("right"));
  Host unguarded(With(""));
  const Endpoint endpoint = guarded.Listen(AnyPort());
  Host wrong(With("wrong"));
  Host none(With(""));
  Host right(With("right"));
  EXPECT_THAT(FailureOf(wrong, endpoint, {&guarded}),
              Fails(Code::kUnauthenticated, endpoint.address + " has another secret"));
  EXPECT_THAT(FailureOf(none, endpoint, {&guarded}),
              Fails(Code::kUnauthenticated, "needs a secret"));
  EXPECT_THAT(FailureOf(right, unguarded.Listen(AnyPort()), {&unguarded}),
              Fails(Code::kUnauthenticated, "has no secret"));
  EXPECT_THAT(guarded.accepted, IsEmpty());
  EXPECT_THAT(unguarded.accepted, IsEmpty());
  Open(right, guarded, endpoint);
}

TEST_P(LoopTest, ASilentStrangerIsDropped) {
  Host server(Within(std::chrono::milliseconds(50)));
  RawPeer stranger(server.Listen(AnyPort()), With());
  RunUntil({&server}, [&] { return stranger.Ended(); });
  EXPECT_THAT(server.accepted, IsEmpty());
}

TEST_P(LoopTest, AStrangerIsToldNothingAndHarmsNobody) {
  Host server(Within(std::chrono::hours(1)));
  Host client(With());
  const Endpoint endpoint = server.Listen(AnyPort());
  for (const Bytes& garbage : {Bytes::Copy("hi\n"), Pattern(kMiB, 1)}) {
    RawPeer stranger(endpoint, With());
    stranger.Write(garbage);
    RunUntil({&server}, [&] { return stranger.Ended(); });
    EXPECT_EQ(stranger.input(), "");
  }
  EXPECT_THAT(server.accepted, IsEmpty());
  Open(client, server, endpoint);
}

TEST_P(LoopTest, GarbageAfterTheHandshakeEndsTheConnection) {
  Host server(With());
  RawPeer peer(server.Listen(AnyPort()), With());
  ASSERT_EQ(peer.Greet(server, With().secret), Ok());
  SendQueue good;
  ASSERT_TRUE(FrameEncoder().Encode(Numbered(7), good).ok());
  peer.Write(good.pieces().front());
  peer.Write(Pattern(100, 1));
  RunUntil({&server}, [&] { return peer.Ended(); });
  ASSERT_EQ(server.frames.size(), 1);
  EXPECT_TRUE(IsNumbered(server.frames[0], 7));
  EXPECT_THAT(server.closed[server.accepted.at(0)], Fails(Code::kUnavailable, "damaged"));
}

TEST_P(LoopTest, BulkGarbageIsNotFetchedBeforeTheHandshakeNorBelievedAfter) {
  Host hasty(Within(std::chrono::milliseconds(300)));
  RawPeer stranger(hasty.Listen(AnyPort()), With());
  stranger.WriteAsFrame(Pattern(kBulkBytesMin, 1));
  const Tally before = Tally::Now();
  RunUntil({&hasty}, [&] { return stranger.Ended(); });
  EXPECT_EQ((Tally::Now() - before).reads, 0);

  Host server(With());
  RawPeer peer(server.Listen(AnyPort()), With());
  ASSERT_EQ(peer.Greet(server, With().secret), Ok());
  peer.WriteAsFrame(Pattern(kBulkBytesMin, 1));
  RunUntil({&server}, [&] { return peer.Ended(); });
  EXPECT_EQ((Tally::Now() - before).reads, lends() ? 1 : 0);
  EXPECT_THAT(server.closed[server.accepted.at(0)], Fails(Code::kUnavailable, "damaged"));
}

Options AdmittingReaders(Options options) {
  options.read_secret = "read";
  return options;
}

TEST_P(LoopTest, AReadersFramesAreMarkedAndNothingIsLentOnItsConnection) {
  Host server(AdmittingReaders(With("full")));
  server.EchoFrames();
  const Endpoint endpoint = server.Listen(AnyPort());
  for (const bool reader : {false, true}) {
    Host client(With(reader ? "read" : "full"));
    const Tally before = Tally::Now();
    client.loop->Send(client.loop->Connect(endpoint), Numbered(1, 5, 100 * kKiB));
    RunUntil({&client, &server}, [&] { return !client.frames.empty(); });
    EXPECT_EQ(server.frames.back().read_only, reader);
    EXPECT_FALSE(client.frames[0].read_only);
    EXPECT_TRUE(IsNumbered(client.frames[0], 1, 5, 100 * kKiB));
    EXPECT_EQ((Tally::Now() - before).reads > 0, lends() && !reader);
  }
  Host wrong(With("wrong"));
  EXPECT_THAT(FailureOf(wrong, endpoint, {&server}), Fails(Code::kUnauthenticated, "another"));
}

TEST_P(LoopTest, OnlyAReadersHeaderIsLimitedToAMebibyte) {
  for (const bool reader : {false, true}) {
    Host server(AdmittingReaders(With("full")));
    Host client(With(reader ? "read" : "full"));
    const ConnectionId connection = client.loop->Connect(server.Listen(AnyPort()));
    client.loop->Send(connection, Numbered(1, kMiB, 0));
    client.loop->Send(connection, Numbered(2, kMiB + 1, 0));
    RunUntil({&client, &server},
             [&] { return server.frames.size() == 2 || !server.closed.empty(); });
    EXPECT_EQ(server.frames.size(), reader ? 1 : 2);
    if (!reader) continue;
    EXPECT_THAT(server.closed[server.accepted.at(0)], Fails(Code::kResourceExhausted, "read-only"));
  }
}

TEST_P(LoopTest, NothingIsFetchedFromAReader) {
  Host server(AdmittingReaders(With("full")));
  RawPeer reader(server.Listen(AnyPort()), With("read"));
  ASSERT_EQ(reader.Greet(server, "read"), Ok());
  reader.WriteAsFrame(Pattern(kBulkBytesMin, 1));
  const Tally before = Tally::Now();
  RunUntil({&server}, [&] { return reader.Ended(); });
  EXPECT_EQ((Tally::Now() - before).reads, 0);
  EXPECT_THAT(server.closed[server.accepted.at(0)],
              Fails(Code::kUnavailable, lends() ? "read-only" : "damaged"));
}

TEST_P(LoopTest, AFullListenerSaysSoAndKeepsAQuarterFromReaders) {
  Options options = AdmittingReaders(With("full"));
  options.connections_max = 4;
  Host server(options);
  Host reader(With("read"));
  Host writer(With("full"));
  const Endpoint endpoint = server.Listen(AnyPort());
  for (int i = 0; i < 3; ++i) Open(reader, server, endpoint);
  EXPECT_THAT(FailureOf(reader, endpoint, {&server}),
              Fails(Code::kResourceExhausted, "limit of 3 connections"));
  const ConnectionId last = Open(writer, server, endpoint);
  EXPECT_THAT(FailureOf(writer, endpoint, {&server}),
              Fails(Code::kResourceExhausted, "limit of 4 connections"));
  writer.loop->Close(last);
  RunUntil({&writer, &server}, [&] { return !server.closed.empty(); });
  Open(writer, server, endpoint);
}

TEST(NoSecret, APeerThatLacksTheUsersIsRefused) {
  Host server({Kind::kTcp});
  RawPeer stranger(server.Listen("127.0.0.1:0"), {});
  EXPECT_THAT(stranger.Greet(server, ""), Fails(Code::kUnauthenticated, "another secret"));
  EXPECT_THAT(server.accepted, IsEmpty());
}

TEST(ReadSecret, NeedsAFullOneThatDiffers) {
  for (const char* secret : {"", "read"}) {
    EXPECT_THAT(Loop::Create(AdmittingReaders({.secret = secret})).status(),
                Fails(Code::kInvalidArgument, "--read-secret-file needs"));
  }
}

// A server's end of things, with a reader connected.
class ReadersMaps : public ::testing::Test, private MapFollower::Owner {
 protected:
  static Frame Update(std::uint64_t version) {
    ClusterMap map{.cluster = ClusterId{1}, .version = MapVersion{version}};
    map.chains.resize(map.settings().arcs);
    return {FrameType::kMapUpdate, map.version, EncodeUpdate({}, map)};
  }

  void SetUp() override {
    link_ = Open(reader_, server_, server_.Listen("127.0.0.1:0"));
    HearFromManager(1);
    server_.on_frame = [this](ConnectionId from, const Frame& frame) {
      follower_.OnFrame(from, frame, false);
    };
  }
  void HearFromManager(std::uint64_t version) { follower_.OnFrame({}, Update(version), true); }

  Host server_{AdmittingReaders({Kind::kTcp, "full"})};
  Host reader_{{Kind::kTcp, "read"}};
  ConnectionId link_{};
  MapFollower follower_{*server_.loop, *this};
  int handled_ = 0;
  Status gone_;

 private:
  void OnMap(const MapChanges&, const Bytes&) override {}
  void OnCurrentFrame(ConnectionId, Frame) override { ++handled_; }
  void OnPeerGone(ConnectionId, const Status& reason) override { gone_ = reason; }
};

TEST_F(ReadersMaps, AreNeverTaken) {
  reader_.loop->Send(link_,
                     {FrameType::kMapUpdate, MapVersion{2}, std::string(Update(2).header.text())});
  RunUntil({&reader_, &server_}, [&] { return !server_.frames.empty(); });
  EXPECT_THAT(gone_, Fails(Code::kPermissionDenied, "read-only"));
  EXPECT_EQ(follower_.map().version, MapVersion{1});
}

TEST_F(ReadersMaps, AreNotAskedForButAwaitedFromTheManager) {
  for (const int version : {2, 3}) reader_.loop->Send(link_, Numbered(version));
  RunUntil({&reader_, &server_}, [&] { return server_.frames.size() == 2; });
  EXPECT_EQ(handled_, 0);
  HearFromManager(2);
  EXPECT_EQ(handled_, 1);
  HearFromManager(3);
  EXPECT_EQ(handled_, 2);
  server_.loop->Send(server_.accepted[0], Numbered(9));
  RunUntil({&reader_, &server_}, [&] { return !reader_.frames.empty(); });
  EXPECT_TRUE(IsNumbered(reader_.frames[0], 9)) << "no request came before it";
}

TEST_F(ReadersMaps, ThatNeverComeHoldLittle) {
  for (int i = 0; i < 20; ++i) reader_.loop->Send(link_, Numbered(99, 5, kMiB));
  RunUntil({&reader_, &server_}, [&] { return !gone_.ok() || server_.frames.size() == 20; });
  EXPECT_THAT(gone_, Fails(Code::kUnavailable, "waiting for a newer map"));
  EXPECT_EQ(server_.frames.size(), 8);
}

}  // namespace
}  // namespace cr::transport
