// What closes a loopback cluster that was given no secret.

#include "transport/user_secret.h"

#include <absl/cleanup/cleanup.h>
#include <sys/fsuid.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <latch>
#include <thread>

#include "tests/support/temp_dir.h"
#include "tests/transport/harness.h"
#include "transport/stream/socket_owner.h"
#include "transport/stream/tcp.h"

namespace cr::transport {
namespace {

namespace fs = std::filesystem;

using ::testing::Each;
using ::testing::IsEmpty;
using ::testing::Optional;

constexpr uid_t kOtherUser = 54321;

class UserSecretTest : public ::testing::Test {
 protected:
  UserSecrets NewProcess() const { return UserSecrets({first_, second_}); }
  Result<std::string> FindAsClient(const std::string& secret) const {
    return NewProcess().SecretFor({true, geteuid(), FingerprintOf(secret)}, /*insecure=*/false);
  }

  testing::TempDir dir_;
  std::string first_ = dir_ / "first";
  std::string second_ = dir_ / "second";
};

TEST_F(UserSecretTest, ProcessesThatRaceMakeOnePrivateFile) {
  const mode_t mask = umask(0);
  std::vector<std::string> secrets(8);
  std::latch start(std::ssize(secrets));
  std::vector<std::jthread> racers;
  racers.reserve(secrets.size());
  for (std::string& secret : secrets) {
    racers.emplace_back([&] {
      start.arrive_and_wait();
      secret = NewProcess().ReadOrCreate().value_or("");
    });
  }
  racers.clear();
  umask(mask);

  EXPECT_EQ(secrets[0].size(), 64);
  EXPECT_THAT(secrets, Each(Must(FindAsClient(secrets[0]))));
  EXPECT_EQ(fs::status(first_).permissions(), fs::perms::owner_all);
  EXPECT_EQ(fs::status(first_ + "/secret").permissions(), fs::perms{0600});
  EXPECT_EQ(std::distance(fs::directory_iterator(first_), {}), 1);
  EXPECT_FALSE(fs::exists(second_));
}

TEST_F(UserSecretTest, AFileThatOthersCouldReadOrPlantIsNeverUsed) {
  const std::string file = first_ + "/secret";
  const std::string moved = dir_ / "moved";
  std::vector<std::function<void()>> faults{
      [&] { fs::permissions(file, fs::perms::group_read, fs::perm_options::add); },
      [&] { fs::permissions(first_, fs::perms::others_write, fs::perm_options::add); },
      [&] { fs::resize_file(file, 3); },
      [&] {
        fs::rename(first_, moved);
        fs::create_directory_symlink(moved, first_);
      }};
  if (geteuid() == 0) {
    for (const std::string& path : {file, first_}) {
      faults.emplace_back([path] { ASSERT_EQ(chown(path.c_str(), kOtherUser, kOtherUser), 0); });
    }
  }
  for (const std::function<void()>& fault : faults) {
    const std::string exposed = Must(NewProcess().ReadOrCreate());
    fault();
    EXPECT_THAT(FindAsClient(exposed).status(), Fails(Code::kUnauthenticated, "no private file"));
    const std::string next = Must(NewProcess().ReadOrCreate());
    EXPECT_NE(next, exposed);
    EXPECT_EQ(Must(FindAsClient(next)), next);
    for (const std::string& folder : {first_, second_, moved}) fs::remove_all(folder);
  }
}

TEST_F(UserSecretTest, AClientFindsTheSecretOfAClusterThatHadNoHome) {
  const std::string homeless = Must(UserSecrets({dir_ / "no/home", second_}).ReadOrCreate());
  EXPECT_NE(Must(NewProcess().ReadOrCreate()), homeless);
  EXPECT_EQ(Must(FindAsClient(homeless)), homeless);
  EXPECT_THAT(UserSecrets({dir_ / "no/home"}).ReadOrCreate().status(),
              Fails(Code::kFailedPrecondition, "no/home: no such file or directory); set HOME"));
}

TEST_F(UserSecretTest, AProcessKeepsASecretWhoseFileIsRemoved) {
  const std::string secret = Must(NewProcess().ReadOrCreate());
  const UserSecrets::Peer peer{true, geteuid(), FingerprintOf(secret)};
  UserSecrets client = NewProcess();
  Must(client.SecretFor(peer, /*insecure=*/false));
  fs::remove_all(first_);
  EXPECT_EQ(Must(client.SecretFor(peer, /*insecure=*/false)), secret);
  EXPECT_THAT(FindAsClient(secret).status(), Fails(Code::kUnauthenticated, "restart the cluster"));
}

TEST_F(UserSecretTest, IsProvedOnlyOnLoopbackAndNeverToAnotherUser) {
  UserSecrets client = NewProcess();
  const std::uint32_t fingerprint = FingerprintOf(Must(client.ReadOrCreate()));
  for (const bool insecure : {false, true}) {
    EXPECT_THAT(client.SecretFor({false, std::nullopt, fingerprint}, insecure).status(),
                Fails(Code::kUnauthenticated, "only its own user, on loopback"));
    EXPECT_THAT(client.SecretFor({true, kOtherUser, fingerprint}, insecure).status(),
                Fails(Code::kUnauthenticated, "belongs to the user 54321"));
    for (const UserSecrets::Peer& open : {UserSecrets::Peer{}, {true, geteuid()}, {true, 0}}) {
      EXPECT_EQ(Must(client.SecretFor(open, insecure)), "");
    }
  }
}

// A connection over loopback, of plain sockets.
struct SocketPair {
  SocketPair(const std::string& listen, const std::string& dial) {
    const auto acceptor = Must(TcpAcceptor::Bind({*NumericAddress({listen, 0})}));
    CR_CHECK(acceptor->Listen().ok());
    const SocketAddress address = *NumericAddress({dial, acceptor->address().port()});
    near = socket(address.storage.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    CR_CHECK(connect(near, address.get(), address.size()) == 0);
    RunUntil({}, [&] {
      return (far = accept4(acceptor->descriptor(), nullptr, nullptr, SOCK_CLOEXEC)) >= 0;
    });
  }
  SocketPair(const SocketPair&) = delete;
  SocketPair& operator=(const SocketPair&) = delete;
  ~SocketPair() {
    close(near);
    if (far >= 0) close(far);
  }

  int near = -1;
  int far = -1;
};

TEST(SocketOwner, IsKnownOverEachKindOfLoopback) {
  EXPECT_THAT(Must(OwnerOfOtherEnd(SocketPair("127.0.0.2", "127.0.0.2").near)),
              Optional(geteuid()));
  if (!TcpAcceptor::Bind({*NumericAddress({"::1", 0})}).ok()) GTEST_SKIP() << "there is no IPv6";
  EXPECT_THAT(Must(OwnerOfOtherEnd(SocketPair("::1", "::1").near)), Optional(geteuid()));
  EXPECT_THAT(Must(OwnerOfOtherEnd(SocketPair("::ffff:127.0.0.1", "127.0.0.1").near)),
              Optional(geteuid()));
  EXPECT_THAT(Must(OwnerOfOtherEnd(SocketPair("127.0.0.1", "::ffff:127.0.0.1").near)),
              Optional(geteuid()));
}

TEST(SocketOwner, AnEndThatHasClosedOrResetPassesForNobody) {
  for (const int reset : {0, 1}) {
    SocketPair pair("127.0.0.1", "127.0.0.1");
    const linger how{reset, 0};
    ASSERT_EQ(setsockopt(pair.far, SOL_SOCKET, SO_LINGER, &how, sizeof(how)), 0);
    close(std::exchange(pair.far, -1));
    char byte = 0;
    ASSERT_LE(recv(pair.near, &byte, 1, 0), 0);
    EXPECT_THAT(OwnerOfOtherEnd(pair.near).status(), Fails(Code::kUnavailable, "closed"));
  }
}

TEST(NoSecret, IsForLoopbackUnlessInsecure) {
  const Host server({Kind::kTcp});
  EXPECT_THAT(Listener::Create("0.0.0.0:0", {server.loop.get()}).status(),
              Fails(Code::kInvalidArgument, "--secret-file, or --insecure"));
}

TEST(NoSecret, AnotherUsersOpenListenerIsTrustedOnlyOnRequest) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can make a socket for another user";
  Host impostor(Insecure(Kind::kTcp));
  // A socket belongs to the file system user of the thread that makes or accepts it.
  const absl::Cleanup restore = [] { setfsuid(0); };
  setfsuid(kOtherUser);
  const Endpoint endpoint = impostor.Listen("127.0.0.1:0");
  Host wary({Kind::kTcp});
  EXPECT_THAT(FailureOf(wary, endpoint, {&impostor}),
              Fails(Code::kUnauthenticated, "user 54321 and has no secret, so it may be posing"));
  EXPECT_THAT(impostor.accepted, IsEmpty());
  Host trusting(Insecure(Kind::kTcp));
  Open(trusting, impostor, endpoint);
}

}  // namespace
}  // namespace cr::transport
