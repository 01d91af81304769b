// What holds for TCP, TLS, shared memory and verbs alike: carrying frames, and the turns of a loop.

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <filesystem>
#include <thread>

#include "tests/transport/loop_fixture.h"
#include "transport/stream/frame_codec.h"

namespace cr::transport {
namespace {

using ::testing::HasSubstr;
using ::testing::IsEmpty;

TEST_P(LoopTest, FramesSentBeforeTheHandshakeArriveInOrderAndAreAnswered) {
  Host server(With());
  Host client(With());
  server.EchoFrames();
  const ConnectionId connection = client.loop->Connect(server.Listen(AnyPort()));
  constexpr std::size_t kCount = 3000;
  for (std::size_t i = 0; i < kCount; ++i)
    client.loop->Send(connection, Numbered(i, i % 50, i % 99));
  EXPECT_GT(client.loop->Backlog(connection), kCount * sizeof(FramePrefix));

  RunUntil({&client, &server}, [&] { return client.frames.size() == kCount; });
  for (std::size_t i = 0; i < kCount; ++i) {
    ASSERT_TRUE(IsNumbered(client.frames[i], i, i % 50, i % 99)) << i;
  }
  EXPECT_EQ(client.loop->Backlog(connection), 0);
  ASSERT_EQ(server.accepted.size(), 1);
  EXPECT_EQ(client.loop->UsesVerbs(connection), verbs());
  EXPECT_EQ(server.loop->UsesVerbs(server.accepted[0]), verbs());
}

TEST_P(LoopTest, RoundTripsOneAtATime) {
  Host server(With());
  Host client(With());
  const ConnectionId connection = Open(client, server, server.Listen(AnyPort()));
  server.EchoFrames();
  for (std::size_t i = 0; i < 200; ++i) {
    client.loop->Send(connection, Numbered(i, 5, i * 41));
    client.loop->EndTurn();
    EXPECT_EQ(client.loop->Backlog(connection), 0);
    RunUntil({&server, &client}, [&] { return client.frames.size() > i; });
    ASSERT_TRUE(IsNumbered(client.frames[i], i, 5, i * 41)) << i;
  }
}

TEST_P(LoopTest, CarriesEverySizeUpToTheLimits) {
  Host server(With());
  Host client(With());
  const ConnectionId connection = Open(client, server, server.Listen(AnyPort()));
  std::vector<std::pair<std::size_t, std::size_t>> sizes{{0, 0}};
  for (std::size_t power = 2; power <= kMiB; power *= 2) {
    sizes.insert(sizes.end(), {{0, power}, {power - 1, 0}, {3, power + 1}});
  }
  sizes.emplace_back(kHeaderBytesMax, kPayloadBytesMax);
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    client.loop->Send(connection, Numbered(i, sizes[i].first, sizes[i].second));
  }
  RunUntil({&client, &server}, [&] { return server.frames.size() == sizes.size(); });
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    EXPECT_TRUE(IsNumbered(server.frames[i], i, sizes[i].first, sizes[i].second)) << i;
  }
}

TEST_P(LoopTest, JoinsMorePiecesThanOneWriteTakes) {
  Host server(With());
  Host client(With());
  const ConnectionId connection = Open(client, server, server.Listen(AnyPort()));
  std::vector<Bytes> pieces;
  pieces.reserve(1500);
  for (std::size_t i = 0; i < 1500; ++i) {
    pieces.push_back(Pattern(i % 2 == 0 ? FrameEncoder::kSharedBytesMin + i : i % 7, i));
  }
  client.loop->Send(connection, {.payload = pieces});
  RunUntil({&client, &server}, [&] { return !server.frames.empty(); });
  EXPECT_TRUE(server.frames[0].payload.text() == Bytes::Join(pieces).text());
}

TEST_P(LoopTest, AFrameOverTheLimitEndsOnlyItsConnection) {
  Host server(With());
  Host client(With());
  const Endpoint endpoint = server.Listen(AnyPort());
  const ConnectionId connection = Open(client, server, endpoint);
  client.loop->Send(connection, {.payload = std::vector(33, Pattern(kMiB, 0))});
  EXPECT_THAT(client.closed, IsEmpty());
  RunUntil({&client, &server}, [&] { return !server.closed.empty(); });
  EXPECT_THAT(client.closed[connection], Fails(Code::kResourceExhausted, "over the limits"));
  Open(client, server, endpoint);
}

TEST_P(LoopTest, BothDirectionsSaturated) {
  Host server(With());
  Host client(With());
  const ConnectionId connection = Open(client, server, server.Listen(AnyPort()));
  constexpr std::size_t kCount = 100;
  const auto size = [](std::size_t i) { return i * 7919 % 200000; };
  for (std::size_t i = 0; i < kCount; ++i) {
    client.loop->Send(connection, Numbered(i, 5, size(i)));
    server.loop->Send(server.accepted[0], Numbered(i, 9, size(i)));
  }
  client.loop->EndTurn();
  server.loop->EndTurn();
  ASSERT_GT(client.loop->Backlog(connection), 0);
  ASSERT_GT(server.loop->Backlog(server.accepted[0]), 0);

  std::thread other([&] { RunUntil({&server}, [&] { return !server.closed.empty(); }); });
  RunUntil({&client},
           [&] { return client.frames.size() == kCount && client.loop->Backlog(connection) == 0; });
  client.loop->Close(connection);
  std::atomic<bool> joined = false;
  std::thread closer([&] { RunUntil({&client}, [&] { return joined.load(); }); });
  other.join();
  joined = true;
  closer.join();
  ASSERT_EQ(server.frames.size(), kCount);
  for (std::size_t i = 0; i < kCount; ++i) {
    EXPECT_TRUE(IsNumbered(server.frames[i], i, 5, size(i))) << i;
    EXPECT_TRUE(IsNumbered(client.frames[i], i, 9, size(i))) << i;
  }
}

TEST_P(LoopTest, AFloodGetsOnlyItsShareOfEachTurn) {
  Host server(With());
  Host client(With());
  const Endpoint endpoint = server.Listen(AnyPort());
  const ConnectionId flood = Open(client, server, endpoint);
  const ConnectionId quiet = Open(client, server, endpoint);
  constexpr std::size_t kCount = 128;
  for (std::size_t i = 0; i < kCount; ++i) client.loop->Send(flood, Numbered(i, 5, 64 * kKiB));
  client.loop->Send(quiet, Numbered(kCount));

  std::size_t seen = 0;
  server.on_turn_end = [&] {
    EXPECT_LE(server.frames.size() - std::exchange(seen, server.frames.size()), 2 * kMiB / 65536);
  };
  RunUntil({&client, &server}, [&] { return server.frames.size() == kCount + 1; });
  EXPECT_NE(server.frames.back().map_version, MapVersion{kCount});
}

TEST_P(LoopTest, EachLaneGetsItsConnectionsOnItsOwnThread) {
  constexpr std::uint32_t kLanes = 3;
  std::vector<std::unique_ptr<Host>> lanes;
  std::vector<Loop*> loops;
  for (std::uint32_t lane = 0; lane < kLanes; ++lane) {
    lanes.push_back(std::make_unique<Host>(With("s")));
    lanes.back()->EchoFrames();
    loops.push_back(lanes.back()->loop.get());
  }
  const std::unique_ptr<Listener> listener = Must(Listener::Create(AnyPort(), loops));
  std::vector<std::jthread> threads;
  threads.reserve(kLanes);
  for (Loop* loop : loops) {
    threads.emplace_back([loop](const std::stop_token& stop) {
      while (!stop.stop_requested()) loop->RunOnce(kTickInterval);
    });
  }

  // Over verbs, more than may be in their handshake at once.
  constexpr std::uint32_t kEach = 8;
  Host client(With("s"));
  for (std::uint32_t i = 0; i < kLanes * kEach; ++i) {
    client.loop->Send(client.loop->Connect({listener->address(), i % kLanes, verbs()}),
                      Numbered(i % kLanes));
  }
  RunUntil({&client}, [&] { return client.frames.size() == kLanes * kEach; });
  EXPECT_THAT(FailureOf(client, {listener->address(), kLanes, verbs()}),
              Fails(Code::kUnavailable, "has no lane 3"));
  threads.clear();
  for (std::uint32_t lane = 0; lane < kLanes; ++lane) {
    EXPECT_EQ(lanes[lane]->accepted.size(), kEach);
    for (const Frame& frame : lanes[lane]->frames) EXPECT_TRUE(IsNumbered(frame, lane));
  }
}

TEST_P(LoopTest, ThreadsMayTakeTurnsAtOneLoop) {
  Host server(With());
  Host client(With());
  const ConnectionId connection = Open(client, server, server.Listen(AnyPort()));
  server.EchoFrames();
  for (std::size_t i = 0; i < 10; ++i) {
    std::thread([&] {
      client.loop->Send(connection, Numbered(i));
      client.loop->EndTurn();
    }).join();
    std::thread([&] {
      RunUntil({&client, &server}, [&] { return client.frames.size() > i; });
    }).join();
    EXPECT_TRUE(IsNumbered(client.frames[i], i));
  }
}

TEST_P(LoopTest, AForkedChildLeavesTheParentsConnectionsAlone) {
  Host server(With());
  Host client(With());
  const ConnectionId connection = Open(client, server, server.Listen(AnyPort()));
  server.EchoFrames();
  client.loop->Send(connection, Numbered(0, 5, kMiB));
  RunUntil({&client, &server}, [&] { return !client.frames.empty(); });
  // The child finds a frame that was received, and one that is on its way.
  client.loop->Send(connection, Numbered(1, 5, kMiB));
  client.loop->EndTurn();
  const pid_t child = fork();
  if (child == 0) {
    const bool same = IsNumbered(client.frames[0], 0, 5, kMiB);
    client.frames.clear();
    server.frames.clear();
    client.loop.reset();
    const std::vector<Bytes> in_their_place{Pattern(kMiB, 7), Pattern(kMiB, 8), Pattern(kMiB, 9)};
    _exit(same ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  client.loop->Send(connection, Numbered(2, 5, kMiB));
  RunUntil({&client, &server}, [&] { return client.frames.size() == 3; });
  for (std::size_t i = 0; i < 3; ++i) EXPECT_TRUE(IsNumbered(client.frames[i], i, 5, kMiB)) << i;
}

TEST_P(LoopTest, PostedWorkRunsInOrderOrIsDropped) {
  Host host(With());
  constexpr int kCount = 2000;
  std::array<int, 2> done{};
  const auto post = [&](int& next) {
    for (int i = 0; i < kCount; ++i) host.loop->Post([&next, i] { EXPECT_EQ(next++, i); });
  };
  {
    const std::jthread first(post, std::ref(done[0]));
    const std::jthread second(post, std::ref(done[1]));
    RunUntil({&host}, [&] { return done[0] + done[1] == 2 * kCount; });
  }
  const auto held = std::make_shared<int>();
  host.loop->Post([held] { ADD_FAILURE(); });
  host.loop.reset();
  EXPECT_EQ(held.use_count(), 1);
}

// A turn that is not woken waits for the tick, so a turn without one shows the wake-up.
TEST_P(LoopTest, WakeCutsAWaitShort) {
  Host host(With());
  bool cut_short = false;
  for (int i = 0; i < 1000 && !cut_short; ++i) {
    const std::size_t ticks = host.ticks.size();
    const std::jthread waker([&] { host.loop->Wake(); });
    host.loop->RunOnce(Duration::max());
    cut_short = host.ticks.size() == ticks;
  }
  EXPECT_TRUE(cut_short);
}

TEST_P(LoopTest, TicksComeUnbiddenAndHideAFreeze) {
  Host host(With());
  std::this_thread::sleep_for(kPingInterval + kTickInterval);
  while (host.ticks.size() < 3) host.loop->RunOnce(Duration::max());
  EXPECT_EQ(host.ticks[0], kPingInterval);
  EXPECT_GE(host.ticks[2], kTickInterval);
}

TEST_P(LoopTest, NoDescriptorOutlivesItsConnectionOrAnExec) {
  const auto descriptors = [] {
    std::vector<int> found;
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
      found.push_back(std::stoi(entry.path().filename()));
    }
    return found;
  };
  const auto inheritable = [&] {
    int count = 0;
    for (const int descriptor : descriptors()) count += fcntl(descriptor, F_GETFD) == 0 ? 1 : 0;
    return count;
  };
  const int inheritable_before = inheritable();
  Host server(With());
  Host client(With());
  const Endpoint endpoint = server.Listen(AnyPort());
  const std::size_t before = descriptors().size();
  const ConnectionId connection = Open(client, server, endpoint);
  EXPECT_GT(descriptors().size(), before);
  EXPECT_EQ(inheritable(), inheritable_before);
  client.loop->Close(connection);
  RunUntil({&client, &server}, [&] { return descriptors().size() == before; });
}

TEST_P(LoopTest, ABusyPortIsNamed) {
  Host first(With());
  Host second(With());
  const std::string address = first.Listen(AnyPort()).address;
  EXPECT_THAT(MessageOf(Listener::Create(address, {second.loop.get()}).status()),
              HasSubstr(address + ": the port is in use; stop"));
}

INSTANTIATE_TEST_SUITE_P(Tcp, LoopTest, ::testing::Values(Carrier::kTcp));
INSTANTIATE_TEST_SUITE_P(Tls, LoopTest, ::testing::Values(Carrier::kTls));
INSTANTIATE_TEST_SUITE_P(SharedKey, LoopTest, ::testing::Values(Carrier::kSharedKey));
INSTANTIATE_TEST_SUITE_P(SharedMemory, LoopTest,
                         ::testing::Values(Carrier::kSharedMemory,
                                           Carrier::kSharedMemoryAfterSharedKey));
INSTANTIATE_TEST_SUITE_P(EncryptedVerbs, LoopTest, ::testing::Values(Carrier::kSharedKeyOverVerbs));
INSTANTIATE_TEST_SUITE_P(Verbs, LoopTest, ::testing::Values(Carrier::kVerbs));

}  // namespace
}  // namespace cr::transport
