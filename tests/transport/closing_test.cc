// How connections end, over TCP, TLS, shared memory and verbs.

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <filesystem>

#include "tests/transport/loop_fixture.h"

namespace cr::transport {
namespace {

using ::testing::IsEmpty;

class EchoProcess {
 public:
  explicit EchoProcess(std::string listen, std::string transport) {
    std::string program =
        std::filesystem::read_symlink("/proc/self/exe").replace_filename("transport_echo_server");
    std::array<int, 2> ends{};
    CR_CHECK(pipe2(ends.data(), O_CLOEXEC) == 0);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    const std::array<char*, 4> arguments{program.data(), listen.data(), transport.data(), nullptr};
    CR_CHECK(posix_spawn(&pid_, program.c_str(), &actions, nullptr, arguments.data(), environ) ==
             0);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    for (char c = 0; read(ends[0], &c, 1) == 1 && c != '\n';) address_ += c;
    close(ends[0]);
  }
  ~EchoProcess() {
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
  }

  const std::string& address() const { return address_; }

 private:
  pid_t pid_ = 0;
  std::string address_;
};

TEST_P(LoopTest, CloseDeliversWhatWasSentThoughThePeerKeepsSending) {
  Host server(With());
  Host client(With());
  const ConnectionId connection = Open(client, server, server.Listen(AnyPort()));
  server.on_turn_end = [&] { server.loop->Send(server.accepted[0], Numbered(9, 5, 1000)); };
  client.loop->Send(connection, Numbered(1, 5, 600 * kKiB));
  client.loop->Send(connection, Numbered(2));
  client.loop->Close(connection);
  client.loop->Send(connection, Numbered(3));

  RunUntil({&server, &client}, [&] { return !server.closed.empty(); });
  ASSERT_EQ(server.frames.size(), 2);
  EXPECT_TRUE(IsNumbered(server.frames[1], 2));
  EXPECT_THAT(server.closed.begin()->second, Fails(Code::kUnavailable, "lost the connection"));
  EXPECT_THAT(client.frames, IsEmpty());
  EXPECT_THAT(client.closed, IsEmpty());
}

TEST_P(LoopTest, CloseBeforeTheHandshakeStillDelivers) {
  Host server(With());
  Host client(With());
  const ConnectionId connection = client.loop->Connect(server.Listen(AnyPort()));
  client.loop->Send(connection, Numbered(1));
  client.loop->Close(connection);
  RunUntil({&server, &client}, [&] { return !server.closed.empty(); });
  EXPECT_EQ(server.frames.size(), 1);
}

TEST_P(LoopTest, LastWordsSurviveTheLoopThatSaidThem) {
  Host server(With());
  Host client(With());
  const ConnectionId connection = Open(client, server, server.Listen(AnyPort()));
  server.loop->Send(server.accepted[0], Numbered(0));  // Never read.
  server.loop->EndTurn();
  client.loop->Send(connection, Numbered(1));
  client.loop->Close(connection);
  client.loop.reset();

  // Writing to the departed peer first must neither raise SIGPIPE nor hide its frame.
  for (int i = 0; i < 3; ++i) {
    server.loop->Send(server.accepted[0], Numbered(0));
    server.loop->EndTurn();
  }
  RunUntil({&server}, [&] { return !server.closed.empty(); });
  ASSERT_EQ(server.frames.size(), 1);
  EXPECT_TRUE(IsNumbered(server.frames[0], 1));
}

TEST_P(LoopTest, AFrameCutOffByItsSenderArrivesWholeOrNotAtAllAndNoneOvertakesIt) {
  Host server(With());
  const Endpoint endpoint = server.Listen(AnyPort());
  for (int turns = 0; turns < 3; ++turns) {
    Host client(With());
    const ConnectionId connection = Open(client, server, endpoint);
    for (std::size_t i = 0; i < 4; ++i) client.loop->Send(connection, Numbered(i, 5, i % 2 * kMiB));
    client.loop->EndTurn();
    for (int i = 0; i < turns; ++i) server.loop->RunOnce({});
    client.loop.reset();
    const std::vector<Bytes> in_their_place{Pattern(kMiB, 7), Pattern(kMiB, 8), Pattern(kMiB, 9)};
    RunUntil({&server}, [&] { return server.closed.contains(server.accepted.back()); });
    for (std::size_t i = 0; i < server.frames.size(); ++i) {
      EXPECT_TRUE(IsNumbered(server.frames[i], i, 5, i % 2 * kMiB)) << i;
    }
    server.frames.clear();
  }
}

TEST_P(LoopTest, ClosingFromOnFrameSilencesTheRest) {
  Host server(With());
  Host client(With());
  const ConnectionId connection = Open(client, server, server.Listen(AnyPort()));
  server.on_frame = [&](ConnectionId from, const Frame&) { server.loop->Close(from); };
  for (int i = 0; i < 10; ++i) client.loop->Send(connection, Numbered(i));
  RunUntil({&client, &server}, [&] { return !client.closed.empty(); });
  EXPECT_EQ(server.frames.size(), 1);
  EXPECT_THAT(server.closed, IsEmpty());
}

TEST_P(LoopTest, ClosingOnAPeerThatNeverReadsFreesTheBacklog) {
  Host server(With());
  Host client(With());
  const ConnectionId connection = Open(client, server, server.Listen(AnyPort()));
  const Buffer payload(kMiB);
  std::memset(payload.data(), 0, payload.size());
  for (int i = 0; i < 32; ++i) client.loop->Send(connection, {.payload = {payload.Share()}});
  client.loop->Close(connection);
  client.loop->EndTurn();
  ASSERT_FALSE(payload.Unshared());
  RunUntil({&client}, [&] { return payload.Unshared(); });
}

TEST_P(LoopTest, TheDeathOfThePeerEndsTheConnectionAndFreesItsPort) {
  if (encrypted()) GTEST_SKIP() << "not for this run: the echo server cannot encrypt";
  auto process = std::make_unique<EchoProcess>(AnyPort(), verbs() ? "verbs" : "auto");
  const Endpoint endpoint{process->address(), 0, verbs()};
  Host client(With());
  const ConnectionId idle = client.loop->Connect(endpoint);
  const ConnectionId busy = client.loop->Connect(endpoint);
  client.loop->Send(idle, Numbered(0));
  client.loop->Send(busy, Numbered(0));
  RunUntil({&client}, [&] { return client.frames.size() == 2; });
  client.loop->Send(busy, Numbered(1, 5, 16 * kMiB));
  client.loop->EndTurn();

  process.reset();
  RunUntil({&client}, [&] { return client.closed.size() == 2; });
  EXPECT_THAT(client.closed[idle], Fails(Code::kUnavailable, endpoint.address));
  EXPECT_THAT(client.closed[busy], Fails(Code::kUnavailable, endpoint.address));
  EXPECT_THAT(FailureOf(client, endpoint), Fails(Code::kUnavailable, "connection refused"));

  Host successor(With());
  Open(client, successor, successor.Listen(endpoint.address));
}

TEST_P(LoopTest, AListenerThatNeverAnswersRunsOutTheDeadline) {
  Host frozen(With());
  Host client(Within(std::chrono::milliseconds(50)));
  EXPECT_THAT(FailureOf(client, frozen.Listen(AnyPort())), Fails(Code::kUnavailable, "no answer"));
}

}  // namespace
}  // namespace cr::transport
