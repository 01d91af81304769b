// How a server stops, and what its store then says at the next start.

#include "server/journal/migrations.h"
#include "server/journal/store_reader.h"
#include "tests/sim/scenario.h"

namespace cr::sim {
namespace {

class Stopping : public Scenario {
 protected:
  void AwaitExit(Server& server) {
    cluster().Await([&] { return !server.running(); }, "a server to exit", 90s);
  }
  static bool MarkedClean(Server& server) {
    return server::ReadIdentity(server.disk).value().value().clean_stop != 0;
  }
};

TEST_F(Stopping, AllLanesHandOverBeforeAnyStops) {
  Begin({.threads = 2, .settings = {.arcs = 4}});
  const ServerId leaver = cluster().IdOf(a());
  a().Leave();
  AwaitExit(a());
  for (const Chain& each : cluster().map().chains) EXPECT_NE(each.members[0].server, leaver);
  EXPECT_EQ(a().outcome(), Ok());
  EXPECT_TRUE(MarkedClean(a()));
}

TEST_F(Stopping, AHandOverThatNeverEndsIsGivenUp) {
  Begin({.settings = {.failure_timeout = 100s}});
  cluster().manager.disk.Stall(true);
  const Duration began = world().now();
  a().Leave();
  AwaitExit(a());
  EXPECT_GE(world().now() - began, server::Shutdown::kLeaveTimeout);
  EXPECT_TRUE(MarkedClean(a()));
}

TEST_F(Stopping, ALaneWhoseWriteFailsStopsTheOthersAndLeavesNoCleanMark) {
  Begin({.threads = 2});
  a().disk.Fill(true);
  Push(1);
  AwaitExit(a());
  EXPECT_EQ(a().outcome().code(), Code::kResourceExhausted);
  EXPECT_FALSE(MarkedClean(a()));
}

// A migration was killed after its write, and the release of format 1 then started once more.
TEST(StoreMigrations, TheRecordOfStartsFollowsTheIdentityHoweverOftenItIsMade) {
  World world(1, {});
  SimDisk disk(world);
  for (const std::uint64_t incarnation : {2, 3}) {
    const server::Identity identity{DiskId{1}, Incarnation{incarnation}, {}, 0, 1};
    ASSERT_EQ(disk.WriteNow({.puts = {PutRecord(std::string(server::kIdentityKey), identity)}}),
              Ok());
    ASSERT_EQ(Migrate(disk, 1, 2, server::StoreMigrations(), [](std::uint32_t) { return Ok(); }),
              Ok());
    const server::Starts starts = server::ReadStarts(disk).value();
    EXPECT_EQ(starts.recent[0], StartId{incarnation});
    EXPECT_EQ(starts.recent[incarnation - 1], StartId{1});
    EXPECT_EQ(starts.recent[incarnation], StartId{});
  }
}

}  // namespace
}  // namespace cr::sim
