// What is particular to shared memory. LoopTest covers what it has in common with TCP.

#include <absl/cleanup/cleanup.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <fstream>
#include <random>
#include <thread>

#include "tests/transport/harness.h"
#include "transport/event_loop.h"
#include "transport/shared_memory/borrower.h"
#include "transport/shared_memory/lender.h"
#include "transport/shared_memory/region.h"

namespace cr::transport::shared_memory {
namespace {

using ::testing::IsEmpty;

constexpr const char* kAnyPort = "127.0.0.1:0";

bool Shares(const Host& host, ConnectionId connection) {
  return static_cast<const EventLoop&>(*host.loop).UsesSharedMemory(connection);
}

// Returns the start of each region that this process has mapped.
std::vector<std::byte*> MappedRegions() {
  std::vector<std::byte*> starts;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find("memfd:chainring") == std::string::npos) continue;
    if (line.find("rw-s 00000000") == std::string::npos) continue;
    starts.push_back(reinterpret_cast<std::byte*>(std::stoull(line, nullptr, 16)));
  }
  return starts;
}

std::size_t PagesHeld(std::byte* region) {
  std::vector<unsigned char> pages(kRegionBytes / WholePages(1));
  EXPECT_EQ(mincore(region, kRegionBytes, pages.data()), 0);
  return std::ranges::count_if(pages, [](unsigned char page) { return (page & 1) != 0; });
}

void RunTicks(Host& host, std::size_t count) {
  const std::size_t goal = host.ticks.size() + count;
  while (host.ticks.size() < goal) host.loop->RunOnce(Duration::max());
}

TEST(SharedMemory, IsUsedByDefaultAndNotIfEitherEndAsksForTcp) {
  for (const Kind server_kind : {Kind::kAuto, Kind::kTcp}) {
    for (const Kind client_kind : {Kind::kAuto, Kind::kTcp}) {
      Host server({server_kind});
      Host client({client_kind});
      const ConnectionId connection = Open(client, server, server.Listen(kAnyPort));
      const bool expected = server_kind == Kind::kAuto && client_kind == Kind::kAuto;
      EXPECT_EQ(Shares(client, connection), expected);
      ASSERT_EQ(server.accepted.size(), 1);
      EXPECT_EQ(Shares(server, server.accepted[0]), expected);
      EXPECT_EQ(MappedRegions().size(), expected ? 2 : 0);
    }
  }
}

TEST(SharedMemory, IsNotOfferedToAPeerThatIsRefused) {
  Host server({.secret = "right", .plaintext = true});
  Host client({.secret = "wrong", .plaintext = true});
  server.on_turn_end = [] { EXPECT_THAT(MappedRegions(), IsEmpty()); };
  EXPECT_THAT(FailureOf(client, server.Listen(kAnyPort), {&server}),
              Fails(Code::kUnauthenticated, "another secret"));
}

TEST(SharedMemory, APeerBehindAProxyStaysOnTcp) {
  Host server({});
  Host client({});
  const SocketAddress target = *NumericAddress(Must(ParseAddress(server.Listen(kAnyPort).address)));
  SocketAddress proxy = *NumericAddress({"127.0.0.1", 0});
  const Descriptor listener(socket(AF_INET, SOCK_STREAM, 0));
  socklen_t size = sizeof(proxy.storage);
  ASSERT_EQ(bind(listener.get(), proxy.get(), proxy.size()), 0);
  ASSERT_EQ(listen(listener.get(), 1), 0);
  ASSERT_EQ(getsockname(listener.get(), proxy.get(), &size), 0);

  const ConnectionId connection = client.loop->Connect({proxy.ToString()});
  const Descriptor near(accept(listener.get(), nullptr, nullptr));
  const Descriptor far(socket(AF_INET, SOCK_STREAM, 0));
  ASSERT_EQ(connect(far.get(), target.get(), target.size()), 0);
  const auto forward = [](const Descriptor& from, const Descriptor& to) {
    std::array<char, 4096> bytes;
    const ssize_t got = recv(from.get(), bytes.data(), bytes.size(), MSG_DONTWAIT);
    if (got > 0) CR_CHECK(send(to.get(), bytes.data(), got, MSG_NOSIGNAL) == got);
  };
  client.loop->Send(connection, Numbered(1));
  RunUntil({&client, &server}, [&] {
    forward(near, far);
    forward(far, near);
    return !server.frames.empty();
  });
  EXPECT_FALSE(Shares(client, connection));
  EXPECT_EQ(server.accepted.size(), 1);
}

// The server's turns run on a thread that first calls `move_away`.
void ExpectTcpFromAfar(const std::function<bool()>& move_away) {
  const Options options{.secret = "s"};
  Host server(options);
  Host client(options);
  server.EchoFrames();
  const ConnectionId connection = client.loop->Connect(server.Listen(kAnyPort));
  client.loop->Send(connection, Numbered(1));
  std::atomic<bool> moved = false;
  {
    const std::jthread serving([&](const std::stop_token& stop) {
      moved = move_away();
      while (!stop.stop_requested()) server.loop->RunOnce(kTickInterval);
    });
    RunUntil({&client}, [&] { return !client.frames.empty(); });
  }
  if (!moved) GTEST_SKIP() << "only root can move a thread to another user or namespace";
  EXPECT_FALSE(Shares(client, connection));
  EXPECT_EQ(server.accepted.size(), 1) << "the server saw the difference itself";
}

// Unlike seteuid, the system call changes only the calling thread.
bool BecomeUser(uid_t user) { return syscall(SYS_setresuid, -1, user, -1) == 0; }

TEST(SharedMemory, APeerInAnotherNetworkNamespaceStaysOnTcp) {
  ExpectTcpFromAfar([] { return unshare(CLONE_NEWNET) == 0; });
}

TEST(SharedMemory, AnotherUsersPeerStaysOnTcp) {
  ExpectTcpFromAfar([] { return BecomeUser(54321); });
}

TEST(SharedMemory, AClientThatRejectsTheMemoryConnectsAgainOverTcp) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can move a thread to another user";
  Host server({.secret = "s"});
  Host client({.secret = "s"});
  const ConnectionId connection = client.loop->Connect(server.Listen(kAnyPort));
  client.loop->Send(connection, Numbered(1));
  RunUntil({&client, &server}, [&] { return !MappedRegions().empty(); });
  {
    ASSERT_TRUE(BecomeUser(54321));
    const absl::Cleanup restore = [] { BecomeUser(0); };
    RunUntil({&client, &server}, [&] { return !server.frames.empty() && !server.closed.empty(); });
  }
  EXPECT_TRUE(IsNumbered(server.frames[0], 1));
  EXPECT_FALSE(Shares(client, connection));
  EXPECT_THAT(client.closed, IsEmpty());
  EXPECT_THAT(MappedRegions(), IsEmpty());
}

TEST(SharedMemory, OnlyAFileThatCannotShrinkIsMapped) {
  const Descriptor sealed = CreateRegionFile();
  EXPECT_NE(ftruncate(sealed.get(), 0), 0);
  EXPECT_NE(Region::Map(sealed), nullptr);

  const Descriptor unsealed(memfd_create("unsealed", MFD_ALLOW_SEALING));
  ASSERT_EQ(ftruncate(unsealed.get(), kRegionBytes), 0);
  EXPECT_EQ(Region::Map(unsealed), nullptr);
}

TEST(SharedMemory, AReferenceOutsideTheHeapIsRefused) {
  Borrower borrower(Region::Map(CreateRegionFile()), Side::kConnecting);
  EXPECT_TRUE(borrower.Borrow({kHeapBytes - 8, kLoansMax - 1}, 8, true).ok());
  for (const PayloadReference bad :
       {PayloadReference{kHeapBytes - 8, 0}, {~7U, 0}, {4, 0}, {0, kLoansMax}}) {
    EXPECT_THAT(borrower.Borrow(bad, 16, true).status(), Fails(Code::kDataLoss, "damaged"));
  }
}

class SharedMemoryPair : public ::testing::Test {
 protected:
  // Sends a frame from the client, and returns it as the server has received it.
  Frame Cross(OutFrame frame) {
    client_.loop->Send(connection_, std::move(frame));
    RunUntil({&client_, &server_}, [&] { return !server_.frames.empty(); });
    return std::exchange(server_.frames, {}).front();
  }

  Host server_{{.secret = "full", .read_secret = "read"}};
  Host client_{{.secret = "full"}};
  Endpoint endpoint_ = server_.Listen(kAnyPort);
  ConnectionId connection_ = Open(client_, server_, endpoint_);
  std::byte* region_ = MappedRegions().at(0);
};

TEST_F(SharedMemoryPair, OnlyAPushOrAReplyIsUsedWhereItWasWritten) {
  for (const FrameType type :
       {FrameType::kPush, FrameType::kReply, FrameType::kPull, FrameType::kChain}) {
    const Buffer buffer = client_.loop->AllocatePayload(connection_, kMiB);
    std::memset(buffer.data(), 1, buffer.size());
    const Frame frame =
        Cross({.type = type, .payload = {buffer.Share(64, 8), buffer.Share(72, 100 * kKiB)}});
    ASSERT_EQ(frame.payload.size(), 8 + 100 * kKiB);
    buffer.data()[64] = std::byte{2};
    const bool in_place = type == FrameType::kPush || type == FrameType::kReply;
    EXPECT_EQ(frame.payload_is_shared, in_place);
    EXPECT_EQ(frame.payload.data()[0], std::byte(in_place ? 2 : 1));
  }
}

TEST_F(SharedMemoryPair, ScatteredOrUnalignedPiecesAreJoined) {
  const Buffer buffer = client_.loop->AllocatePayload(connection_, 64 * kKiB);
  std::ranges::copy(Pattern(buffer.size(), 1).span(), buffer.data());
  for (const std::vector<Bytes>& pieces :
       {std::vector{buffer.Share(3, 9000)}, {buffer.Share(16384, 8192), buffer.Share(0, 8192)}}) {
    const Frame frame = Cross({.type = FrameType::kReply, .payload = pieces});
    EXPECT_TRUE(frame.payload.text() == Bytes::Join(pieces).text());
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(frame.payload.data()) % kAlignment, 0);
  }
}

TEST_F(SharedMemoryPair, AReadersPayloadIsAlwaysCopied) {
  Host reader({.secret = "read"});
  const ConnectionId connection = Open(reader, server_, endpoint_);
  ASSERT_TRUE(Shares(reader, connection));
  reader.loop->Send(connection, Numbered(1, 5, 100 * kKiB));
  RunUntil({&reader, &server_}, [&] { return !server_.frames.empty(); });
  EXPECT_TRUE(server_.frames[0].read_only);
  EXPECT_FALSE(server_.frames[0].payload_is_shared);
}

TEST_F(SharedMemoryPair, PayloadsAreCopiedWhileTooManyAreKeptAndOutliveTheirConnection) {
  for (const std::size_t size : {kMiB, 8 * kKiB}) {
    const std::size_t pinned_max =
        std::min(Borrower::kPinnedBytesMax / size, Borrower::kPinnedCountMax);
    std::vector<Frame> kept(3 * pinned_max);
    for (std::size_t i = 0; i < kept.size(); ++i) kept[i] = Cross(Numbered(i, 5, size));
    for (std::size_t i = 0; i < kept.size(); ++i) {
      ASSERT_TRUE(IsNumbered(kept[i], i, 5, size)) << i;
      ASSERT_EQ(kept[i].payload_is_shared, i < pinned_max) << i;
    }
    std::thread([&] { kept.clear(); }).join();
  }
  Frame last = Cross(Numbered(1, 5, kMiB));
  EXPECT_TRUE(last.payload_is_shared);
  client_.loop.reset();
  RunUntil({&server_}, [&] { return !server_.closed.empty(); });
  EXPECT_TRUE(IsNumbered(last, 1, 5, kMiB));
  last = {};
  EXPECT_THAT(MappedRegions(), IsEmpty());
  EXPECT_EQ(ResidentBytes(), 0);
}

TEST_F(SharedMemoryPair, BuffersThatAreNeverSentLeaveRoomForOthers) {
  std::vector<Buffer> unsent(kHeapBytes / kMiB + 1);
  for (Buffer& buffer : unsent) buffer = client_.loop->AllocatePayload(connection_, kMiB);
  EXPECT_EQ(unsent.back().size(), kMiB);
  EXPECT_TRUE(Cross(Numbered(1, 5, kMiB)).payload_is_shared);
}

TEST_F(SharedMemoryPair, AForkedChildReturnsNoneOfItsParentsPayloads) {
  Frame kept = Cross(Numbered(1, 5, kMiB));
  const pid_t child = fork();
  if (child == 0) {
    kept = {};
    _exit(0);
  }
  ASSERT_EQ(waitpid(child, nullptr, 0), child);
  Cross(Numbered(2, 5, kMiB));
  EXPECT_TRUE(IsNumbered(kept, 1, 5, kMiB));
}

TEST_F(SharedMemoryPair, LightTrafficHoldsThreePagesEvenAfterABurst) {
  for (int i = 0; i < 1000; ++i) Cross(Numbered(i, 50, 200));
  EXPECT_LE(PagesHeld(region_), 3);
  Cross(Numbered(1, 100 * kKiB, 4 * kMiB));
  EXPECT_GT(PagesHeld(region_), 4 * kMiB / WholePages(1));
  RunUntil({&client_, &server_}, [&] { return ResidentBytes() == 0 && PagesHeld(region_) <= 3; });
  EXPECT_TRUE(IsNumbered(Cross(Numbered(2, 5, kMiB)), 2, 5, kMiB));
}

TEST_F(SharedMemoryPair, PayloadsBeyondTheQuotaStillArrive) {
  const absl::Cleanup restore = [] { LimitResidentBytes(SIZE_MAX); };
  // The first has room at neither end, the second at the sender's, and the third at both.
  for (const std::size_t quota : {kMiB / 2, kMiB, 2 * kMiB}) {
    LimitResidentBytes(quota);
    const Frame frame = Cross(Numbered(1, 5, kMiB));
    EXPECT_TRUE(IsNumbered(frame, 1, 5, kMiB));
    EXPECT_EQ(frame.payload_is_shared, quota == 2 * kMiB);
    EXPECT_LE(ResidentBytes(), quota);
  }
}

TEST_F(SharedMemoryPair, WhatAHungPeerHasNotReadIsBacklogAndItsReadingWakesTheSender) {
  constexpr std::size_t kCount = 12;
  // Headers fill the ring, and payloads the heap.
  for (const auto& [header, payload] : {std::pair<std::size_t, std::size_t>{kMiB, 0}, {5, kMiB}}) {
    for (std::size_t i = 0; i < kCount; ++i) {
      client_.loop->Send(connection_, Numbered(i, header, payload));
    }
    RunTicks(client_, 2);
    EXPECT_GE(client_.loop->Backlog(connection_), kCount * kMiB - Lender::kUnreadBytesMax);
    RunUntil({&server_, &client_}, [&] { return server_.frames.size() == kCount; });
    EXPECT_TRUE(IsNumbered(server_.frames.back(), kCount - 1, header, payload));
    server_.frames.clear();
  }
}

TEST_F(SharedMemoryPair, APeerThatHangsAndThenEndsWithinAFrameHoldsUpNobody) {
  client_.loop->Send(connection_, Numbered(1, 3 * kRingBytes, kMiB));
  client_.loop->EndTurn();
  RunTicks(server_, 2);
  Host other({.secret = "full"});
  Open(other, server_, endpoint_);
  EXPECT_THAT(server_.closed, IsEmpty());

  client_.loop.reset();
  RunUntil({&server_}, [&] { return server_.closed.contains(server_.accepted[0]); });
  EXPECT_THAT(server_.frames, IsEmpty());
}

TEST_F(SharedMemoryPair, AnImpossibleCountEndsTheConnection) {
  auto* counters = reinterpret_cast<Counters*>(region_ + CountersOffset(Side::kAccepting));
  counters->read = 1 << 30;
  server_.loop->Send(server_.accepted[0], Numbered(1));
  RunUntil({&server_}, [&] { return !server_.closed.empty(); });
  EXPECT_THAT(server_.closed.begin()->second, Fails(Code::kUnavailable, "damaged"));

  counters->written = kRingBytes + 1;
  RunUntil({&client_}, [&] { return !client_.closed.empty(); });
  EXPECT_THAT(client_.closed[connection_], Fails(Code::kUnavailable, "damaged"));
}

TEST(SharedMemory, NonsenseWithinAFrameHarmsOnlyItsOwnConnection) {
  Host server(Insecure(Kind::kAuto));
  const Endpoint endpoint = server.Listen(kAnyPort);
  Host bystander(Insecure(Kind::kTcp));
  const ConnectionId untouched = Open(bystander, server, endpoint);
  std::size_t damaged = 0;
  for (std::uint64_t seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    Host client(Insecure(Kind::kAuto));
    server.on_frame = nullptr;
    const ConnectionId connection = Open(client, server, endpoint);
    server.EchoFrames();
    // The buffer keeps the client's mapping, whatever becomes of the connection.
    const Buffer anchor = client.loop->AllocatePayload(connection, 4 * kKiB);
    std::byte* const region = anchor.data() - HeapOffset(Side::kConnecting);
    for (int round = 0; round < 20 && client.closed.empty(); ++round) {
      client.loop->Send(connection,
                        Numbered(1, random() % 8 == 0 ? kRingBytes : 8, random() % 9000));
      client.loop->EndTurn();
      const std::array<std::size_t, 3> places{random() % (2 * sizeof(Counters)),
                                              RingOffset(Side::kConnecting) + random() % 64,
                                              RingOffset(Side::kAccepting) + random() % 64};
      region[places[seed % places.size()]] = static_cast<std::byte>(random());
      server.loop->RunOnce({});
      client.loop->RunOnce({});
    }
    client.loop.reset();
    RunUntil({&server}, [&] { return server.closed.contains(server.accepted.back()); });
    damaged += MessageOf(server.closed[server.accepted.back()]).ends_with("damaged") ? 1 : 0;
    server.frames.clear();
  }
  EXPECT_GT(damaged, 10);
  bystander.loop->Send(untouched, Numbered(7));
  RunUntil({&bystander, &server}, [&] { return !bystander.frames.empty(); });
  EXPECT_TRUE(IsNumbered(bystander.frames[0], 7));
}

}  // namespace
}  // namespace cr::transport::shared_memory
