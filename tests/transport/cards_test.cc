#include <cstdlib>

#include "tests/transport/fake_card.h"
#include "tests/transport/harness.h"
#include "tests/transport/logged.h"
#include "transport/stream/address.h"

namespace cr::transport {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;

MATCHER(IsRelaxed, "") { return (arg & IBV_ACCESS_RELAXED_ORDERING) != 0; }
MATCHER(IsOpenToPeers, "") { return (arg & IBV_ACCESS_REMOTE_READ) != 0; }

class CardTest : public ::testing::Test {
 protected:
  void SetUp() override { unsetenv("CHAINRING_RDMA_TOS"); }

  // Has frames of many sizes echoed over verbs, and returns how many READs that took.
  std::uint64_t Exchange() {
    Host server(Insecure(Kind::kVerbs));
    Host client(Insecure(Kind::kVerbs));
    server.EchoFrames();
    const Endpoint endpoint = server.Listen("127.0.0.1:0");
    tcp_port_ = Must(ParseAddress(endpoint.address)).port;
    const Tally before = Tally::Now();
    const ConnectionId connection = client.loop->Connect(endpoint);
    for (std::size_t size = 1; size <= 256 * kKiB; size *= 2) {
      client.frames.clear();
      client.loop->Send(connection, Numbered(size, 5, size));
      RunUntil({&client, &server}, [&] { return client.frames.size() + client.closed.size() > 0; });
      EXPECT_THAT(client.closed, IsEmpty()) << size;
      if (client.frames.empty()) break;
      EXPECT_TRUE(IsNumbered(client.frames[0], size, 5, size)) << size;
    }
    EXPECT_TRUE(client.loop->UsesVerbs(connection));
    return (Tally::Now() - before).reads;
  }

  int tcp_port_ = 0;
};

TEST_F(CardTest, AnOrdinaryCardGetsLoansInlineSendsAndRelaxedOrdering) {
  const CardUse& use = InstallFakeCard({});
  EXPECT_GT(Exchange(), 0);
  EXPECT_GT(use.inline_sends, 0);
  EXPECT_THAT(use.registrations, Each(IsRelaxed()));
  EXPECT_THAT(use.listened, ElementsAre(tcp_port_));
  EXPECT_THAT(use.types_of_service, ElementsAre(-1, -1));
}

TEST_F(CardTest, ACardThatIgnoresGivenAddressesSendsEverythingAndExposesNothing) {
  for (const std::uint32_t vendor : {0x1175, 0x434e, 0x15ad}) {
    const CardUse& use = InstallFakeCard({.vendor = vendor, .ignores_given_addresses = true});
    EXPECT_EQ(Exchange(), 0);
    EXPECT_THAT(use.registrations, Each(Not(IsOpenToPeers())));
  }
}

TEST_F(CardTest, IwarpListensOnAPortOfItsOwn) {
  const CardUse& use =
      InstallFakeCard({.node_type = IBV_NODE_RNIC, .transport = IBV_TRANSPORT_IWARP});
  EXPECT_EQ(Exchange(), 0);
  EXPECT_THAT(use.listened, ElementsAre(tcp_port_ + (tcp_port_ <= 55535 ? 10000 : -10000)));
}

TEST_F(CardTest, TheTypeOfServiceReachesListenersAndRoutes) {
  const CardUse& use = InstallFakeCard({});
  setenv("CHAINRING_RDMA_TOS", "106", 1);
  Exchange();
  EXPECT_THAT(use.types_of_service, ElementsAre(106, 106));
}

TEST_F(CardTest, ABadTypeOfServiceIsRefusedAtOnce) {
  InstallFakeCard({});
  for (const char* value : {"256", "-1", "lossless"}) {
    setenv("CHAINRING_RDMA_TOS", value, 1);
    EXPECT_THAT(Loop::Create({}).status(), Fails(Code::kInvalidArgument, "CHAINRING_RDMA_TOS"));
  }
}

TEST_F(CardTest, ASmallLimitOnInlineSendsIsKept) {
  const CardUse& use = InstallFakeCard({.inline_bytes_max = 101});
  Exchange();
  EXPECT_GT(use.inline_sends, 0);
}

TEST_F(CardTest, ACardMayRefuseInlineSendsAndRelaxedOrdering) {
  const CardUse& use = InstallFakeCard({.inline_bytes_max = 0, .refuses_relaxed_ordering = true});
  EXPECT_GT(Exchange(), 0);
  EXPECT_EQ(use.inline_sends, 0);
}

TEST_F(CardTest, EfaIsNamedAndTcpIsUsed) {
  InstallFakeCard({.node_type = IBV_NODE_UNSPECIFIED, .transport = IBV_TRANSPORT_UNSPECIFIED});
  EXPECT_THAT(Loop::Create({Kind::kVerbs}).status(), Fails(Code::kFailedPrecondition, "AWS EFA"));
  Host server({.secret = "s"});
  Endpoint endpoint;
  EXPECT_THAT(LoggedDuring([&] { endpoint = server.Listen("127.0.0.1:0"); }), HasSubstr("AWS EFA"));
  EXPECT_FALSE(endpoint.verbs);
  Host client({.kind = Kind::kTcp, .secret = "s"});
  EXPECT_FALSE(client.loop->UsesVerbs(Open(client, server, endpoint)));
}

}  // namespace
}  // namespace cr::transport
