// Addresses, secrets, limits, and the choice between the transports.

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <fstream>

#include "tests/support/temp_dir.h"
#include "tests/transport/harness.h"
#include "tests/transport/logged.h"
#include "transport/dialer.h"
#include "transport/stream/address.h"
#include "transport/stream/frame_codec.h"
#include "transport/stream/tcp.h"
#include "transport/verbs/library.h"

namespace cr::transport {
namespace {

using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::StartsWith;

// How many lines with `text` are logged at info or above while `action` runs.
int TimesLogged(const std::string& text, const std::function<void()>& action) {
  const std::string log = LoggedDuring(action);
  int count = 0;
  for (auto at = log.find(text); at != std::string::npos; at = log.find(text, at + 1)) ++count;
  return count;
}

// Lowers a limit while it lives.
class Limit {
 public:
  Limit(int resource, rlim_t value) : resource_(resource) {
    CR_CHECK(getrlimit(resource_, &before_) == 0);
    const rlimit lower{std::min(value, before_.rlim_cur), before_.rlim_max};
    CR_CHECK(setrlimit(resource_, &lower) == 0);
  }
  ~Limit() { setrlimit(resource_, &before_); }

 private:
  int resource_;
  rlimit before_{};
};

// Root may lock any amount, so it gives that right up. This has to precede every test, because the
// kernel refuses an RDMA handle that was opened under other credentials.
class HeldToLockedMemoryLimit final : public ::testing::Environment {
  void SetUp() override {
    __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
    std::array<__user_cap_data_struct, 2> rights{};
    ASSERT_EQ(syscall(SYS_capget, &header, rights.data()), 0);
    if ((rights[0].effective & CAP_TO_MASK(CAP_IPC_LOCK)) == 0) return;
    rights[0].effective &= ~CAP_TO_MASK(CAP_IPC_LOCK);
    ASSERT_EQ(syscall(SYS_capset, &header, rights.data()), 0);
  }
};
const auto* const kEnvironment = ::testing::AddGlobalTestEnvironment(new HeldToLockedMemoryLimit);

SocketAddress Numeric(const std::string& address) {
  return NumericAddress(Must(ParseAddress(address))).value();
}

TEST(Address, GoodOnesReadBackAsWritten) {
  for (const std::string text : {"a:1", "node-1.example:65535", "127.0.0.1:0", "[::1]:7400"}) {
    EXPECT_EQ(Must(ParseAddress(text)).ToString(), text);
  }
  EXPECT_EQ(Numeric("[::1]:7400").ToString(), "[::1]:7400");
}

TEST(Address, AMalformedOneGetsTheRemedy) {
  Host host({});
  for (const std::string text :
       {"", ":", "a", "a:", ":1", "a:b", "a:-1", "a:65536", "a:1 ", "::1:1", "[::1]", "[::1:1",
        "[]:1", "[a]:1", "[::g]:1", "a b:1", "a\n:1", "tcp://a:1", "a:1,b:2"}) {
    SCOPED_TRACE(text);
    const auto refused = Fails(Code::kInvalidArgument, "; write HOST:PORT");
    EXPECT_THAT(Listener::Create(text, {host.loop.get()}).status(), refused);
    EXPECT_THAT(FailureOf(host, {text}), refused);
  }
  EXPECT_THAT(FailureOf(host, {"127.0.0.1:0"}), Fails(Code::kInvalidArgument, "port 0"));
}

TEST(Address, AnUnknownHostIsNamed) {
  // Too long a label for DNS, so no name server is asked.
  const std::string name = std::string(70, 'x') + ".invalid";
  const auto refused = Fails(Code::kInvalidArgument, "unknown host '" + name + "'; check");
  Host host({});
  EXPECT_THAT(Listener::Create(name + ":0", {host.loop.get()}).status(), refused);
  EXPECT_THAT(FailureOf(host, {name + ":1"}), refused);
}

TEST(Address, ANameIsLookedUpForAllWhoWait) {
  Host server({});
  Host client({});
  const Endpoint endpoint = server.Listen("localhost:0");
  EXPECT_THAT(endpoint.address, StartsWith("localhost:"));
  client.loop->Close(client.loop->Connect(endpoint));
  for (int i = 0; i < 3; ++i) client.loop->Send(client.loop->Connect(endpoint), Numbered(i));
  RunUntil({&client, &server}, [&] { return server.frames.size() == 3; });
  EXPECT_EQ(server.accepted.size(), 3);
  client.loop->Connect(endpoint);  // Its look-up outlives the loop.
}

TEST(Address, Ipv6Works) {
  if (!TcpAcceptor::Bind({Numeric("[::1]:0")}).ok()) GTEST_SKIP() << "this machine has no IPv6";
  Host server({});
  Host client({});
  const Endpoint endpoint = server.Listen("[::1]:0");
  EXPECT_THAT(endpoint.address, StartsWith("[::1]:"));
  Open(client, server, endpoint);
}

TEST(Address, LoopbackIsKnownInEveryForm) {
  for (const char* text : {"127.0.0.1:1", "127.9.9.9:1", "[::1]:1", "[::ffff:127.0.0.1]:1"}) {
    EXPECT_TRUE(Numeric(text).loopback()) << text;
  }
  for (const char* text : {"0.0.0.0:1", "[::]:1", "[::11]:1", "12.7.0.1:1", "[127::1]:1"}) {
    EXPECT_FALSE(Numeric(text).loopback()) << text;
  }
}

TEST(Address, EachOfANamesIsTriedWithAShareOfTheTime) {
  const std::unique_ptr<Reactor> reactor = Must(Reactor::Create());
  Dialer dialer(Kind::kTcp, *reactor);
  Dial dial{.endpoint = {"name:1"}, .deadline = Duration(1000)};
  dialer.Plan(dial, {Numeric("127.0.0.1:1"), Numeric("127.0.0.2:1")}, {});
  ASSERT_TRUE(dialer.Next(dial, {}).ok());
  EXPECT_EQ(dial.route_deadline, Duration(500));
  dialer.OnStalled(dial, Duration(500));
  ASSERT_TRUE(dialer.Next(dial, Duration(500)).ok());
  EXPECT_EQ(dial.route->address.ToString(), "127.0.0.2:1");
  EXPECT_EQ(dial.route_deadline, Duration(1000));
  dialer.OnStalled(dial, Duration(1000));
  EXPECT_THAT(dialer.Next(dial, Duration(1000)).status(),
              Fails(Code::kUnavailable, "cannot reach name:1: no answer; check"));
}

TEST(SecretFile, LosesTrailingSpaceAndMustHoldSixteenBytes) {
  const testing::TempDir dir;
  std::ofstream(dir / "good") << " just 16 of them \r\n";
  std::ofstream(dir / "short") << "only 15 of them \n";
  std::ofstream(dir / "blank") << "\n";
  std::ofstream(dir / "huge") << std::string(kMiB, 'x');
  EXPECT_EQ(Must(ReadSecretFile(dir / "good")), " just 16 of them");
  EXPECT_THAT(ReadSecretFile(dir / "short").status(),
              Fails(Code::kInvalidArgument, "has 15 bytes, and needs at least 16"));
  EXPECT_THAT(ReadSecretFile(dir / "blank").status(), Fails(Code::kInvalidArgument, "has 0 bytes"));
  EXPECT_THAT(ReadSecretFile(dir / "huge").status(), Fails(Code::kInvalidArgument, "is over"));
  EXPECT_THAT(ReadSecretFile(dir / "none").status(), Fails(Code::kInvalidArgument, "no such file"));
  EXPECT_THAT(ReadSecretFile(dir.path()).status(), Fails(Code::kInvalidArgument, "a directory"));
}

TEST(Listener, ACrowdOfSilentStrangersDoesNotShutOthersOut) {
  const Options patient{.kind = Kind::kTcp, .connect_timeout = std::chrono::hours(1)};
  Host server(patient);
  Host crowd(patient);
  Host client(patient);
  const Endpoint endpoint = [&] {
    const Limit limit(RLIMIT_NOFILE, 512);  // That allows 64 pending peers.
    return server.Listen("127.0.0.1:0");
  }();
  for (int i = 0; i < 300; ++i) crowd.loop->Connect(endpoint);  // It never takes a turn.
  Open(client, server, endpoint);
  EXPECT_EQ(server.accepted.size(), 1);
}

TEST(Listener, LeavesHalfOfFewDescriptorsToTheRestOfTheProcess) {
  Host server({Kind::kTcp});
  Host client({Kind::kTcp});
  const Endpoint endpoint = [&] {
    const Limit limit(RLIMIT_NOFILE, 100);
    return server.Listen("127.0.0.1:0");
  }();
  for (int i = 0; i < 50; ++i) Open(client, server, endpoint);
  EXPECT_THAT(FailureOf(client, endpoint, {&server}),
              Fails(Code::kResourceExhausted, "limit of 50 connections"));
}

TEST(Listener, OutlastsAShortageOfDescriptors) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "not for this run: UBSan aborts if it cannot open a pipe to check a type";
#endif
  Host server({Kind::kTcp});
  Host client({Kind::kTcp});
  const Endpoint endpoint = server.Listen("127.0.0.1:0");
  Open(client, server, endpoint);
  client.loop->Send(client.loop->Connect(endpoint), Numbered(1));
  const int complaints = TimesLogged("cannot accept a connection: too many open files", [&] {
    const int lowest_free = dup(STDERR_FILENO);
    close(lowest_free);
    const Limit limit(RLIMIT_NOFILE, lowest_free);
    const std::size_t ticks = server.ticks.size();
    RunUntil({&client, &server}, [&] { return server.ticks.size() > ticks + 5; });
    EXPECT_THAT(FailureOf(client, endpoint), Fails(Code::kUnavailable, "raise `ulimit -n`"));
  });
  EXPECT_EQ(complaints, 1);
  RunUntil({&client, &server}, [&] { return !server.frames.empty(); });
}

class WithoutDevice : public ::testing::Test {
 protected:
  void SetUp() override {
    if (Loop::Create({Kind::kVerbs}).ok())
      GTEST_SKIP() << "not for this run: there is an RDMA device";
  }
};

TEST_F(WithoutDevice, InsistingSaysSo) {
  const Status status = Loop::Create({Kind::kVerbs}).status();
  EXPECT_THAT(status, Fails(Code::kFailedPrecondition, "no RDMA device"));
  EXPECT_THAT(MessageOf(status), HasSubstr("--transport tcp"));
}

TEST_F(WithoutDevice, AutoUsesTcpAndSaysWhyOnce) {
  Host server({.secret = "s"});
  Host client({.secret = "s"});
  Endpoint endpoint;
  EXPECT_EQ(TimesLogged("over TCP only", [&] { endpoint = server.Listen("127.0.0.1:0"); }), 1);
  EXPECT_FALSE(endpoint.verbs);
  const auto connect_thrice = [&](Host& to, Endpoint at) {
    at.verbs = true;
    return TimesLogged("no RDMA device", [&] {
      for (int i = 0; i < 3; ++i) Open(client, to, at);
    });
  };
  EXPECT_EQ(connect_thrice(server, endpoint), 0) << "shared memory is no fallback";
  Host tcp_only({.kind = Kind::kTcp, .secret = "s"});
  EXPECT_EQ(connect_thrice(tcp_only, tcp_only.Listen("127.0.0.1:0")), 1);
  EXPECT_THAT(client.closed, IsEmpty());
}

class VerbsTest : public ::testing::Test {
 protected:
  void SetUp() override { RequireDevice(host_); }
  std::string AnyPort() const { return host_ + ":0"; }

  std::string host_;
};

TEST_F(VerbsTest, IsChosenWhereBothEndsAllowItAndTcpIsAlwaysAccepted) {
  Host server(Insecure(Kind::kVerbs));
  const Endpoint endpoint = server.Listen(AnyPort());
  ASSERT_TRUE(endpoint.verbs);
  for (const Kind kind : {Kind::kAuto, Kind::kVerbs, Kind::kTcp}) {
    Host client({kind});
    EXPECT_EQ(client.loop->UsesVerbs(Open(client, server, endpoint)), kind != Kind::kTcp);
    EXPECT_FALSE(client.loop->UsesVerbs(Open(client, server, {endpoint.address})));
  }
}

// An end that offers protocol version 99, and makes no queues.
struct NewerEnd {
  VerbsPtr<rdma_cm_event> Await(rdma_cm_event_type type, Host& other) const {
    VerbsPtr<rdma_cm_event> event;
    RunUntil({&other}, [&] { return (event = Must(NextEvent(*channel))) != nullptr; });
    EXPECT_EQ(event->event, type);
    return event;
  }

  struct Offer {
    std::array<char, 4> magic{'C', 'R', 'V', 'B'};
    std::uint32_t version = 99;
    std::uint32_t slot_bytes = 4096;
    std::uint32_t features = 0;
  } offer;
  VerbsPtr<rdma_event_channel> channel = Must(NewEventChannel());
  VerbsPtr<rdma_cm_id> id = Must(NewId(*channel));
};

const std::string kBothVersions =
    "version 99 and this process version " + std::to_string(kProtocolVersion);

TEST_F(VerbsTest, AClientOfAnotherVersionIsRefusedAndToldOurs) {
  Host server(Insecure(Kind::kVerbs));
  SocketAddress address = Numeric(server.Listen(AnyPort()).address);
  const NewerEnd newer;
  ASSERT_EQ(Rdma().resolve_addr(newer.id.get(), nullptr, address.get(), 60'000), 0);
  newer.Await(RDMA_CM_EVENT_ADDR_RESOLVED, server);
  ASSERT_EQ(Rdma().resolve_route(newer.id.get(), 60'000), 0);
  newer.Await(RDMA_CM_EVENT_ROUTE_RESOLVED, server);
  rdma_conn_param request{
      .private_data = &newer.offer, .private_data_len = sizeof(newer.offer), .qp_num = 4242};
  ASSERT_EQ(Rdma().connect(newer.id.get(), &request), 0);

  VerbsPtr<rdma_cm_event> answer;
  const auto refuse = [&] { answer = newer.Await(RDMA_CM_EVENT_REJECTED, server); };
  EXPECT_EQ(TimesLogged(kBothVersions, refuse), 1);
  NewerEnd::Offer ours;
  ASSERT_GE(answer->param.conn.private_data_len, sizeof(ours));
  std::memcpy(&ours, answer->param.conn.private_data, sizeof(ours));
  EXPECT_EQ(ours.version, kProtocolVersion);
}

TEST_F(VerbsTest, AServerOfAnotherVersionIsNamedWithOurs) {
  Host client({Kind::kVerbs});
  const NewerEnd newer;
  ASSERT_EQ(Rdma().bind_addr(newer.id.get(), Numeric(AnyPort()).get()), 0);
  ASSERT_EQ(Rdma().listen(newer.id.get(), 1), 0);
  const std::string address = SocketAddress{newer.id->route.addr.src_storage}.ToString();
  const ConnectionId connection = client.loop->Connect({address, 0, true});

  const VerbsPtr<rdma_cm_id> asking(newer.Await(RDMA_CM_EVENT_CONNECT_REQUEST, client)->id);
  ASSERT_EQ(Rdma().reject(asking.get(), &newer.offer, sizeof(newer.offer)), 0);
  RunUntil({&client}, [&] { return client.closed.contains(connection); });
  EXPECT_THAT(client.closed[connection], Fails(Code::kFailedPrecondition, kBothVersions));
}

TEST_F(VerbsTest, LoopbackIsOnNoDevice) {
  Host insisting({Kind::kVerbs});
  EXPECT_THAT(Listener::Create("127.0.0.1:0", {insisting.loop.get()}).status(),
              Fails(Code::kFailedPrecondition, "on no RDMA device"));
  Host server({.secret = "s"});
  EXPECT_EQ(TimesLogged("on no RDMA device", [&] { server.Listen("127.0.0.1:0"); }), 1);
  EXPECT_FALSE(server.listener->verbs());
}

TEST_F(VerbsTest, AnOpenListenerUsesItOnlyOnRequestAndOneOnLoopbackNever) {
  for (const std::string& listen : {AnyPort(), std::string("127.0.0.1:0")}) {
    Host server(listen == AnyPort() ? Insecure(Kind::kAuto) : Options{});
    Endpoint endpoint;
    EXPECT_EQ(TimesLogged("only if --transport verbs", [&] { endpoint = server.Listen(listen); }),
              1);
    EXPECT_FALSE(endpoint.verbs);
    endpoint.address.replace(0, endpoint.address.find(':'), host_);
    Host insisting({Kind::kVerbs});
    EXPECT_THAT(FailureOf(insisting, {endpoint.address, 0, true}, {&server}),
                Fails(Code::kUnavailable, "over verbs: connection refused"));
  }
}

TEST_F(VerbsTest, AWildcardCoversTheDevice) {
  Host server({.secret = "s"});
  Host client({Kind::kVerbs, "s"});
  Endpoint endpoint = server.Listen("0.0.0.0:0");
  endpoint.address.replace(0, endpoint.address.find(':'), host_);
  EXPECT_TRUE(client.loop->UsesVerbs(Open(client, server, endpoint)));
}

TEST_F(VerbsTest, SharedMemoryComesFirstOnOneMachine) {
  Host server({.secret = "s"});
  Host client({.secret = "s"});
  const Endpoint endpoint = server.Listen(AnyPort());
  ASSERT_TRUE(endpoint.verbs);
  client.loop->Send(Open(client, server, endpoint), Numbered(1, 5, 100 * kKiB));
  RunUntil({&client, &server}, [&] { return !server.frames.empty(); });
  EXPECT_TRUE(server.frames[0].payload_is_shared);
}

TEST_F(VerbsTest, AutoFallsBackUnseenAndSaysWhyOnce) {
  Host server(Insecure(Kind::kTcp));
  Host client({});
  const Endpoint endpoint{server.Listen(AnyPort()).address, 0, true};
  const auto connect_thrice = [&] {
    for (int i = 0; i < 3; ++i)
      EXPECT_FALSE(client.loop->UsesVerbs(Open(client, server, endpoint)));
  };
  EXPECT_EQ(TimesLogged("instead of verbs: connection refused", connect_thrice), 1);
  EXPECT_THAT(client.closed, IsEmpty());

  Host insisting({Kind::kVerbs});
  EXPECT_THAT(FailureOf(insisting, endpoint, {&server}),
              Fails(Code::kUnavailable, "over verbs: connection refused"));
}

TEST_F(VerbsTest, ASilentPathIsPassedOverEvenIfTheNodeGivesUpFirst) {
  Host server(Insecure(Kind::kTcp));
  const Endpoint endpoint{server.Listen(AnyPort()).address, 0, true};
  const std::unique_ptr<Reactor> reactor = Must(Reactor::Create());
  const auto silent = Must(Must(Verbs::Open(*reactor))->Listen(Numeric(endpoint.address)));

  Host patient({});
  EXPECT_FALSE(patient.loop->UsesVerbs(Open(patient, server, endpoint)));

  Dialer dialer(Kind::kAuto, *reactor);
  const auto stall = [&] {
    Dial dial{.endpoint = endpoint, .deadline = std::chrono::seconds(10)};
    dialer.Plan(dial, {Numeric(endpoint.address)}, {});
    std::erase_if(dial.untried, [](const Dial::Route& route) {
      return route.sharing == Dial::Sharing::kRequired;
    });
    Must(dialer.Next(dial, {}));
    dialer.OnStalled(dial, {});
    return dial.route->verbs;
  };
  EXPECT_TRUE(stall());
  EXPECT_FALSE(stall());
  EXPECT_TRUE(stall()) << "TCP did no better, so the peer was at fault";
}

TEST_F(VerbsTest, TwentyEightEndsAndTheArenaFitEightMiB) {
  const Limit limit(RLIMIT_MEMLOCK, 8 * kMiB);
  Host server(Insecure(Kind::kVerbs));
  Host client({Kind::kVerbs});
  server.EchoFrames();
  const Endpoint endpoint = server.Listen(AnyPort());
  const Tally before = Tally::Now();
  for (int i = 0; i < 14; ++i) {
    client.loop->Send(client.loop->Connect(endpoint), Numbered(1, 5, 200 * kKiB));
  }
  RunUntil({&client, &server}, [&] { return client.frames.size() + client.closed.size() >= 14; });
  EXPECT_GT((Tally::Now() - before).reads, 0);
  EXPECT_THAT(client.closed, IsEmpty());
  for (const Frame& frame : client.frames) EXPECT_TRUE(IsNumbered(frame, 1, 5, 200 * kKiB));
}

// A client and a server that echoes, under a locked-memory limit.
struct EchoPair {
  EchoPair(const std::string& address, rlim_t locked_bytes_max)
      : limit(RLIMIT_MEMLOCK, locked_bytes_max),
        connection(Open(client, server, server.Listen(address))) {
    server.EchoFrames();
  }

  // The server keeps the frame, and the client does not.
  Tally RoundTrip(std::size_t payload_size) {
    const Tally before = Tally::Now();
    const std::uint64_t number = ++sent;
    client.loop->Send(connection, Numbered(number, 8, payload_size));
    client.loop->EndTurn();
    RunUntil({&server, &client}, [&] { return !client.frames.empty(); });
    EXPECT_TRUE(IsNumbered(std::exchange(client.frames, {}).front(), number, 8, payload_size));
    return Tally::Now() - before;
  }

  Limit limit;
  Host server{Insecure(Kind::kVerbs)};
  Host client{{Kind::kVerbs}};
  ConnectionId connection;
  std::uint64_t sent = 0;
};

TEST_F(VerbsTest, ABulkFrameCostsOneSendAndTwoReadsAndOnlyItsHeadIsCopied) {
  constexpr std::size_t kPayloadBytes = 256 * kKiB;
  constexpr std::size_t kHeadBytes = sizeof(FramePrefix) + 8;
  EchoPair pair(AnyPort(), 8 * kMiB);
  EXPECT_GT(pair.RoundTrip(kPayloadBytes).copied_bytes, kPayloadBytes) << "made before the arena";
  const Tally before = Tally::Now();
  constexpr std::uint64_t kFrames = 16;
  for (std::uint64_t i = 0; i < kFrames / 2; ++i) {
    pair.server.frames.clear();
    pair.RoundTrip(kPayloadBytes);
  }
  const Tally tally = Tally::Now() - before;
  EXPECT_EQ(tally.sends, kFrames);
  EXPECT_EQ(tally.reads, 2 * kFrames);
  EXPECT_EQ(tally.posts, 2 * kFrames);
  EXPECT_EQ(tally.signalled, kFrames + kFrames / 8);
  EXPECT_EQ(tally.read_bytes, kFrames * (kHeadBytes + kPayloadBytes));
  // The header goes next to the prefix, and then both go into the arena.
  EXPECT_EQ(tally.copied_bytes, kFrames * (8 + kHeadBytes));
}

TEST_F(VerbsTest, AnAllocatedPayloadIsFetchedFromWhereItWasWritten) {
  constexpr std::size_t kSliceBytes = 128 * kKiB;
  EchoPair pair(AnyPort(), 8 * kMiB);
  pair.RoundTrip(kSliceBytes);  // The first bulk frame registers the arena.
  const ConnectionId connection = pair.server.accepted.at(0);
  const Buffer rows = pair.server.loop->AllocatePayload(connection, 2 * kSliceBytes);
  std::ranges::copy(Pattern(rows.size(), 1).span(), rows.data());
  const Tally before = Tally::Now();
  for (const std::size_t offset : {std::size_t{0}, kSliceBytes}) {
    pair.server.loop->Send(connection, {.payload = {rows.Share(offset, kSliceBytes)}});
  }
  RunUntil({&pair.server, &pair.client}, [&] { return pair.client.frames.size() == 2; });
  EXPECT_EQ((Tally::Now() - before).copied_bytes, 2 * sizeof(FramePrefix));
  EXPECT_TRUE(pair.client.frames[1].payload.text() == rows.Share(kSliceBytes, kSliceBytes).text());
}

TEST_F(VerbsTest, TheFramesOfATurnArePostedTogether) {
  EchoPair pair(AnyPort(), 8 * kMiB);
  const Tally before = Tally::Now();
  for (int i = 0; i < 10; ++i) pair.client.loop->Send(pair.connection, Numbered(i));
  for (int i = 0; i < 7; ++i) pair.client.loop->Send(pair.connection, Numbered(i, 5, 20 * kKiB));
  pair.client.loop->EndTurn();
  const Tally tally = Tally::Now() - before;
  EXPECT_EQ(tally.sends, 1 + 7);
  EXPECT_EQ(tally.posts, 1);
  EXPECT_EQ(tally.signalled, 1);
}

TEST_F(VerbsTest, ALoanComesBackThoughNothingAnswersIt) {
  EchoPair pair(AnyPort(), 8 * kMiB);
  pair.RoundTrip(kMiB);
  pair.server.on_frame = nullptr;
  const Buffer payload(kMiB);
  std::memset(payload.data(), 0, payload.size());
  pair.client.loop->Send(pair.connection, {.payload = {payload.Share()}});
  pair.client.loop->EndTurn();
  ASSERT_EQ(pair.client.loop->Backlog(pair.connection), 0);
  ASSERT_FALSE(payload.Unshared());
  RunUntil({&pair.client, &pair.server}, [&] { return payload.Unshared(); });
  EXPECT_EQ(pair.server.frames.size(), 2);
}

TEST_F(VerbsTest, HeldFramesThatFillTheArenaCostCopiesUntilTheyGo) {
  constexpr std::size_t kPayloadBytes = 200 * kKiB;
  EchoPair pair(AnyPort(), 2 * kMiB);
  const auto fill = [&] {
    for (int i = 0; i < 7; ++i) pair.RoundTrip(kPayloadBytes);
  };
  EXPECT_EQ(TimesLogged("1 MiB of registered memory are full; for more, raise", fill), 1);
  const Tally full = pair.RoundTrip(kPayloadBytes);
  EXPECT_GE(full.copied_bytes, 2 * kPayloadBytes);
  for (std::size_t i = 0; i < pair.sent; ++i) {
    EXPECT_TRUE(IsNumbered(pair.server.frames[i], i + 1, 8, kPayloadBytes)) << i;
  }
  pair.server.frames.clear();
  EXPECT_LT(pair.RoundTrip(kPayloadBytes).copied_bytes, kKiB);
}

TEST_F(VerbsTest, WithNoRoomForAnArenaAllIsCopiedAndTheNeedIsNamedOnce) {
  EchoPair pair(AnyPort(), kMiB);
  const auto send = [&] { EXPECT_EQ(pair.RoundTrip(100 * kKiB).reads, 0); };
  EXPECT_EQ(TimesLogged("needs `ulimit -l` of 2048 KiB or more", send), 1);
}

TEST_F(VerbsTest, TooLittleLockedMemoryIsExplainedAtEitherEnd) {
  Host server(Insecure(Kind::kVerbs));
  Host client({Kind::kVerbs});
  const Endpoint endpoint = server.Listen(AnyPort());
  {
    const Limit limit(RLIMIT_MEMLOCK, 64 * kKiB);
    EXPECT_THAT(
        FailureOf(client, endpoint, {&server}),
        Fails(Code::kFailedPrecondition, "needs 140 KiB, and this process may lock 64 KiB"));
    Host fallback({});
    EXPECT_FALSE(fallback.loop->UsesVerbs(Open(fallback, server, endpoint)));
  }
  const ConnectionId connection = client.loop->Connect(endpoint);
  RunUntil({&client}, [&] {
    const Limit limit(RLIMIT_MEMLOCK, 64 * kKiB);
    server.loop->RunOnce({});
    return client.closed.contains(connection);
  });
  EXPECT_THAT(client.closed[connection], Fails(Code::kUnavailable, "raise its `ulimit -l`"));
}

TEST_F(VerbsTest, EndsWithDifferentLimitsAgreeOnASlotSize) {
  Host server(Insecure(Kind::kVerbs));
  Host client({Kind::kVerbs});
  server.EchoFrames();
  client.loop->Send(client.loop->Connect(server.Listen(AnyPort())), Numbered(1, 5, kMiB));
  RunUntil({&client}, [&] {
    const Limit limit(RLIMIT_MEMLOCK, 8 * kMiB);
    server.loop->RunOnce({});
    return !client.frames.empty();
  });
  EXPECT_TRUE(IsNumbered(client.frames[0], 1, 5, kMiB));
}

TEST_F(VerbsTest, AForkedChildIsToldToSpawn) {
  const Host parent({Kind::kVerbs});
  const pid_t child = fork();
  if (child == 0) {
    const std::string message = MessageOf(Loop::Create({Kind::kVerbs}).status());
    _exit(message.find("spawn") != std::string::npos ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace cr::transport
