// Placement under --memory-limit. Each of the 16 arcs takes 100 bytes.
#include "tests/membership/clients.h"

namespace cr::membership {
namespace {

using namespace std::chrono_literals;
using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr std::int64_t kArcBytes = 100;

class Limits : public Stage {
 protected:
  void StartWithRows(int count) {
    StartCluster(count);
    for (StageServer& each : servers) each.arc_bytes = kArcBytes;
    Run(200ms);
    // Counts each time that a chain takes a server in.
    on_map = [this](const ClusterMap& before, const ClusterMap& after) {
      for (std::size_t arc = 0; arc < after.chains.size(); ++arc) {
        for (const Member& member : after.chains[arc].members) {
          if (before.chains[arc].Find(member.server) == nullptr) ++joins[Raw(member.server)];
        }
      }
    };
  }
  StageServer& AddServerWithRoomFor(std::int64_t arcs) {
    StageServer& added = AddServer();
    added.arc_bytes = kArcBytes;
    added.memory_limit = arcs * kArcBytes + kArcBytes / 2;
    return added;
  }

  std::map<std::uint32_t, std::size_t> joins;
};

TEST_F(Limits, ARebuildPassesOverAServerWithNoRoom) {
  StartWithRows(6);
  server(2).memory_limit = static_cast<std::int64_t>(Holds(2)) * kArcBytes;
  Kill(1);
  Run(5s);
  EXPECT_TRUE(Healthy());
  EXPECT_EQ(joins[2], 0);
  const pb::Report report = Report();
  EXPECT_TRUE(report.healthy());
  EXPECT_THAT(report.problems(), ElementsAre(HasSubstr("server 2: full")));
  EXPECT_TRUE(report.servers(1).has_free_bytes());
  EXPECT_FALSE(report.servers(2).has_free_bytes());
}

TEST_F(Limits, ASmallServerTakesWhatFitsCountingCopiesUnderWay) {
  StartWithRows(3);
  AddServerWithRoomFor(7).copies = false;
  Run(3s);
  EXPECT_EQ(Holds(4), 3) << "copies under way use about a third of the room";
  server(4).copies = true;
  Run(2s);
  EXPECT_TRUE(Healthy());
  EXPECT_EQ(joins[4], 7);
  const MapVersion version = map().version;
  Run(5s);
  EXPECT_EQ(map().version, version);

  for (StageServer& each : servers) each.arc_bytes = 1;
  Run(2s);
  EXPECT_TRUE(Healthy());
  EXPECT_EQ(Holds(4), 12) << "a table was dropped, so it takes its share";
}

TEST_F(Limits, StatusSaysWhenChainsStayShortForLackOfRoom) {
  StartWithRows(3);
  Kill(1);
  AddServerWithRoomFor(10);
  Run(5s);
  EXPECT_EQ(joins[4], 10);
  EXPECT_THAT(Report().problems(),
              Contains(AllOf(HasSubstr("for lack of room"), HasSubstr("server 4 has no room"),
                             HasSubstr("--memory-limit"))));
  AddServerWithRoomFor(6);
  Run(2s);
  EXPECT_TRUE(Report().healthy());
}

TEST_F(Limits, ADrainWithNowhereToGoSaysSoAndEndsOnceThereIsRoom) {
  StartWithRows(3);
  AddServerWithRoomFor(10);
  Run(2s);
  pb::Request drain;
  drain.mutable_drain()->set_server(1);
  StageClient& client = AddClient();
  Call(client, drain);
  Run(2s);
  EXPECT_THAT(StatusOf(Call(client, drain)),
              Fails(Code::kUnavailable, "cannot finish: server 4 has no room"));
  for (const Chain& chain : map().chains) EXPECT_GE(chain.InSyncCount(), 3);
  server(4).memory_limit = 100 * kArcBytes;
  Run(2s);
  EXPECT_EQ(StatusOf(Call(client, drain)), Ok());
}

TEST_F(Limits, CopiesThatOverflowAreGivenUpAndNotBegunWithoutEnd) {
  StartWithRows(3);
  Kill(1);
  StageServer& small = AddServerWithRoomFor(16);
  small.arc_bytes = 20 * kArcBytes;
  small.copies = false;
  Run(30s);
  EXPECT_EQ(Holds(4), 0);
  EXPECT_GT(joins[4], 0);
  EXPECT_LE(joins[4], 8 + 4 + 2 + 1);
  EXPECT_THAT(Report().problems(), Contains(HasSubstr("server 4 has no room")));

  small.memory_limit = 1000 * kArcBytes;
  small.copies = true;
  Restart(4);
  Run(2s);
  EXPECT_TRUE(Healthy());
}

TEST_F(Limits, AServerWhoseRowsCanMoveToDiskTakesItsShareEvenWhileOverItsLimit) {
  StartWithRows(3);
  ASSERT_EQ(StatusOf(Call(AddClient(), CreateTable("sparse"))), Ok());
  Kill(1);
  StageServer& small = AddServer();
  small.arc_bytes = kArcBytes;
  small.memory_limit = -5 * kArcBytes;
  small.copies = false;
  small.disk_wait = 5s;
  Run(30s);
  EXPECT_GT(Holds(4), 0);
  EXPECT_EQ(joins[4], Holds(4)) << "no copy was given up, for its memory or as slow";
  small.disk_wait = {};
  small.copies = true;
  Run(2s);
  EXPECT_EQ(Holds(4), 16);
  const pb::Report report = Report();
  EXPECT_THAT(report.problems(), ElementsAre());
  EXPECT_EQ(report.servers().rbegin()->memory_bytes(), 16 * kArcBytes);

  small.disk_wait = 5s;
  Run(30s);
  EXPECT_TRUE(Report().servers().rbegin()->slow()) << "it is no longer joining";
}

TEST_F(Limits, RowsThatCannotMoveStillFillAServerBesideOthersThatCan) {
  constexpr std::int64_t kDenseBytes = std::int64_t{100} << 20;
  StartWithRows(3);
  for (StageServer& each : servers) each.arc_bytes = kDenseBytes;
  StageClient& client = AddClient();
  for (const TableSpec& spec : {TableSpec{"sparse"}, TableSpec{.name = "dense", .dense_size = 9}}) {
    ASSERT_EQ(StatusOf(Call(client, CreateTable(spec))), Ok());
  }
  server(1).movable = true;
  server(1).memory_limit = 15 * kDenseBytes;
  server(2).memory_limit = 16 * kDenseBytes;
  Run(1s);
  EXPECT_THAT(Report().problems(), ElementsAre(HasSubstr("server 2: full")));
}

TEST_F(Limits, AFullDiskIsNamedAndTakesNoNewArcsUntilThereIsRoom) {
  StartWithRows(3);
  Kill(1);
  AddServer().disk_full = true;
  Run(5s);
  EXPECT_EQ(joins[4], 0);
  EXPECT_THAT(Report().problems(), Contains(HasSubstr("server 4: the disk is full")));
  EXPECT_THAT(Report().problems(), Contains(HasSubstr("server 4 has a full disk")));
  server(4).disk_full = false;
  Run(2s);
  EXPECT_TRUE(Healthy());
  EXPECT_THAT(Report().problems(), ElementsAre());
}

TEST_F(Limits, AFullServerThatRestartsWithItsRowsRejoins) {
  StartWithRows(3);
  server(1).memory_limit = 0;
  server(1).holding = Holding{true, true, {Epoch{1}, DeltaIndex{7}}};
  server(1).copies = false;
  Restart(1);
  Run(10s);
  EXPECT_EQ(Holds(1), 8);
  server(1).copies = true;
  Run(1s);
  EXPECT_TRUE(Healthy());
  EXPECT_EQ(joins[1], 16);
}

TEST_F(Limits, AServerThatIsStoppingDoesNotWaitForAReplacementWithNoRoom) {
  config.settings.replicas = 1;
  StartWithRows(1);
  AddServerWithRoomFor(3);
  Run(1s);
  server(1).leaving = true;
  Run(1s);
  EXPECT_TRUE(server(1).may_stop);
  EXPECT_EQ(joins[2], 3);
}

}  // namespace
}  // namespace cr::membership
