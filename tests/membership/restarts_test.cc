#include <algorithm>

#include "core/base/limits.h"
#include "membership/manager_process.h"
#include "tests/membership/stage.h"
#include "tests/support/temp_dir.h"
#include "transport/loop.h"

namespace cr::membership {
namespace {

using namespace std::chrono_literals;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

Holding Damaged(std::uint64_t birth, std::uint64_t index) {
  return {true, false, {Epoch{birth}, DeltaIndex{index}}};
}

pb::Request Revive(bool empty = false) {
  pb::Request request;
  request.mutable_revive()->set_empty(empty);
  return request;
}

class Revivals : public Stage {
 protected:
  void SetUp() override { StartCluster(3); }
  void KillAll() {
    for (std::size_t number = 1; number <= servers.size(); ++number) Kill(number);
    Settle();
  }
  void Return(std::size_t number, Holding holding) {
    server(number).holding = holding;
    server(number).copies = false;
    Restart(number);
    Run(100ms);
  }
  bool RevivedBy(std::uint32_t number) const {
    return std::all_of(map().chains.begin(), map().chains.end(), [&](const Chain& chain) {
      return chain.members[0].server == ServerId{number} && map().Alive(chain.members[0]) &&
             chain.InSyncCount() == 1;
    });
  }
  bool RolledBack() const { return map().root.rollback.version != MapVersion{}; }
};

TEST_F(Revivals, AWholeMemberRevivesAloneOnceTheManagerHasSeenTheChainEnd) {
  KillAll();
  Return(1, Damaged(1, 4));
  Run(1s);
  EXPECT_THAT(Report().problems(), Contains(HasSubstr("down, waiting for servers 2, 3")));
  Return(2, {true, true, {Epoch{1}, DeltaIndex{5}}});
  Run(1s);
  EXPECT_TRUE(RevivedBy(2));
  EXPECT_FALSE(RolledBack());
}

TEST_F(Revivals, OtherwiseTheMostAdvancedOfAllRollsBackAndEndsSessions) {
  pb::Request open;
  open.mutable_open_session()->set_session(7);
  open.mutable_open_session()->set_timeout_us(60'000'000);
  open.mutable_open_session()->set_group("job");
  open.mutable_open_session()->set_size(1);
  ASSERT_EQ(StatusOf(Call(AddClient(), open)), Ok());
  on_map = [](const ClusterMap&, const ClusterMap& after) {
    EXPECT_EQ(after.root.rollback.version != MapVersion{}, after.sessions.empty());
  };
  KillAll();
  Return(1, Damaged(1, 9));
  Return(2, Damaged(2, 5));
  EXPECT_FALSE(RolledBack());
  Return(3, {false, true, {Epoch{3}, DeltaIndex{20}}});
  EXPECT_TRUE(RevivedBy(2));
  EXPECT_TRUE(RolledBack());
  EXPECT_TRUE(map().groups.empty());
}

TEST_F(Revivals, NeitherARemovedMemberNorAJoinerRevivesUnlessTheOperatorSays) {
  const Holding lossless{true, true, {Epoch{1}, DeltaIndex{5}}};
  Return(1, lossless);
  Kill(2);
  Settle();
  KillAll();
  Return(1, lossless);
  Return(2, Damaged(1, 7));
  Run(5s);
  for (const Chain& chain : map().chains) {
    EXPECT_THAT(chain.members, ElementsAre(Member{ServerId{3}, Incarnation{1}}));
  }
  // What counts is what they hold now, not what they registered with.
  server(2).holding = Holding{};
  const pb::Response response = Call(AddClient(), Revive());
  EXPECT_EQ(StatusOf(response), Ok());
  EXPECT_EQ(response.revived_size(), 16);
  EXPECT_TRUE(RevivedBy(1));
  EXPECT_TRUE(RolledBack());
}

TEST_F(Revivals, WithNothingCompleteOnlyEmptyRevives) {
  KillAll();
  for (const std::size_t number : {1, 2, 3}) Return(number, {});
  AddServer();
  Run(5s);
  EXPECT_THAT(Report().problems(), Contains(HasSubstr("no member has a complete")));
  StageClient& client = AddClient();
  EXPECT_THAT(StatusOf(Call(client, Revive())), Fails(Code::kFailedPrecondition, "--empty"));
  EXPECT_FALSE(RolledBack());
  pb::Request one = Revive(true);
  one.mutable_revive()->add_arcs(16);
  EXPECT_THAT(StatusOf(Call(client, one)), Fails(Code::kInvalidArgument, "no arc 16"));
  one.mutable_revive()->set_arcs(0, 5);
  EXPECT_THAT(Call(client, one).revived(), ElementsAre(5));
  EXPECT_EQ(Call(client, Revive(true)).revived_size(), 15);
  for (StageServer& each : servers) each.copies = true;
  Run(2s);
  EXPECT_TRUE(Healthy());
}

TEST(PastRevivals, HoldBackExactlyTheCommittedDeltasThatTheyWentWithout) {
  const auto at = [](std::uint64_t birth, std::uint64_t index) {
    return Position{Epoch{birth}, DeltaIndex{index}};
  };
  Chain chain;
  RecordRevival({Epoch{5}, at(3, 10)}, chain);
  EXPECT_EQ(chain.RevivalLacking(at(3, 10)), nullptr);
  EXPECT_EQ(chain.RevivalLacking(at(5, 11)), nullptr);
  EXPECT_NE(chain.RevivalLacking(at(3, 11)), nullptr);
  // A copy may have a longer tail than the chain went on from.
  EXPECT_NE(chain.RevivalLacking(at(4, 9)), nullptr);

  for (std::uint64_t epoch = 6; epoch < 100; ++epoch)
    RecordRevival({Epoch{epoch}, at(epoch - 1, epoch * 10)}, chain);
  EXPECT_EQ(chain.revivals.size(), kRevivalsKept);
  EXPECT_NE(chain.RevivalLacking(at(3, 11)), nullptr);
  EXPECT_EQ(chain.RevivalLacking(at(98, 990)), nullptr);

  DiscardHeldBack(at(3, 11), chain);
  EXPECT_EQ(chain.RevivalLacking(at(3, 11)), nullptr);
  EXPECT_NE(chain.RevivalLacking(at(98, 991)), nullptr);
}

TEST(PastRevivals, NeitherAnOrderNorARestartChangesWhatAnEarlierOneHoldsBack) {
  const Position revived{Epoch{3}, DeltaIndex{10}};
  const Position held{Epoch{3}, DeltaIndex{11}};
  Chain chain;
  RecordRevival({Epoch{5}, revived, PastRevival::Kind::kRollback}, chain);
  RecordRevival({Epoch{6}, revived, PastRevival::Kind::kLossless}, chain);
  ASSERT_NE(chain.RevivalLacking(held), nullptr);
  EXPECT_EQ(chain.RevivalLacking(held)->kind, PastRevival::Kind::kRollback);
  RecordRevival({Epoch{8}, {Epoch{7}, DeltaIndex{20}}, PastRevival::Kind::kOrdered}, chain);
  EXPECT_NE(chain.RevivalLacking(held), nullptr);
  EXPECT_EQ(chain.RevivalLacking({Epoch{7}, DeltaIndex{21}}), nullptr);
  RecordRevival({Epoch{9}, held, PastRevival::Kind::kOrdered}, chain);
  EXPECT_EQ(chain.RevivalLacking(held), nullptr);
}

using Restarts = Stage;

TEST_F(Restarts, WithAllServersPresentTakeNoTimeAndChangeOnlyTheRuns) {
  StartCluster(3);
  const ClusterMap before = map();
  for (int i = 0; i < 20; ++i) Start();
  EXPECT_EQ(Raw(map().version), Raw(before.version) + 20);
  EXPECT_EQ(map().root.runs.size(), 16);
  EXPECT_EQ(map().chains, before.chains);
  EXPECT_EQ(map().servers, before.servers);
}

TEST_F(Restarts, ChangeNothingDuringTheGrace) {
  StartCluster(3);
  const ClusterMap before = map();
  StageClient& client = AddClient();
  Kill(3);
  Restart(2);
  Start();
  Run(2900ms);
  EXPECT_EQ(map(), before);
  pb::Request request;
  request.mutable_report();
  const pb::Report report = Call(client, request).report();
  EXPECT_THAT(report.problems(), ElementsAre(HasSubstr("starting, and waits for server 3")));
  EXPECT_TRUE(report.servers(0).heard());
  EXPECT_FALSE(report.servers(2).heard());
  Run(500ms);
  EXPECT_EQ(Holds(3), 0);
  EXPECT_EQ(map().chains[0].InSyncCount(), 2);
}

TEST_F(Restarts, KeepTheSettingsThatAreLeftOut) {
  config.settings.replicas = 5;
  config.settings.durability = Durability::kFsync;
  StartCluster(5);
  const Settings before = map().settings();
  EXPECT_EQ(before.min_copies, 3);
  config.settings = {};
  Start();
  EXPECT_EQ(map().settings(), before);
  config.settings = {.arcs = 32};
  EXPECT_THAT(TryStart(), Fails(Code::kInvalidArgument, "--arcs 16"));
  config.settings = {.min_copies = 6};
  EXPECT_THAT(TryStart(), Fails(Code::kInvalidArgument, "--min-copies"));
  config.settings = {.replicas = 2};
  Start();
  Run(1s);
  EXPECT_EQ(map().settings().min_copies, 1);
  EXPECT_TRUE(Healthy());
}

TEST_F(Restarts, FromAnOldBackupHaltEvenAfterOvertakingTheServers) {
  StartCluster(3);
  const auto backup = disk.records;
  Restart(1);
  Run(1s);
  disk.records = backup;
  Start();
  EXPECT_THAT(manager->halted(), Fails(Code::kFailedPrecondition, "--recover"));
  EXPECT_EQ(disk.records, backup);

  for (StageServer& each : servers) each.silent = true;
  do {
    Start();
    Run(3s);
  } while (map().version <= server(1).cache.map().version);
  server(1).silent = false;
  Settle();
  EXPECT_THAT(manager->halted(), Fails(Code::kFailedPrecondition, "--recover"));
  EXPECT_EQ(server(1).refusal, Ok());
}

TEST_F(Restarts, AForeignServerHaltsOnlyAManagerThatHasHeardNoneOfItsOwn) {
  StartCluster(3);
  disk.records.clear();
  server(2).silent = server(3).silent = true;
  Start();
  EXPECT_THAT(manager->halted(), Fails(Code::kFailedPrecondition, "--recover"));
  EXPECT_THAT(server(1).refusal, Fails(Code::kFailedPrecondition, "belongs to cluster"));

  server(1).silent = true;
  Start();
  AddServer();
  Settle();
  server(2).silent = false;
  Settle();
  EXPECT_THAT(server(2).refusal, Fails(Code::kFailedPrecondition, "belongs to cluster"));
  EXPECT_EQ(manager->halted(), Ok());
}

TEST_F(Restarts, RecoveryAdoptsTheNewestMapOnceItsServersAreThere) {
  StartCluster(4);
  const auto stale = disk.records;
  server(1).silent = true;  // It registers first, with an old map.
  Run(5s);
  const ClusterMap newest = map();
  Kill(4);
  server(1).silent = false;
  config.recover = true;
  for (const auto& records : {stale, {}, {{"map/manager/1", "damaged"}}}) {
    disk.records = records;
    Start();
    Run(5s);
    EXPECT_FALSE(map().known());
    EXPECT_THAT(AddClient().goodbye, Fails(Code::kUnavailable, "recovering"));
  }
  config.lost = {ServerId{4}};
  Start();
  Run(1s);
  EXPECT_EQ(map().cluster, newest.cluster);
  EXPECT_GT(Raw(map().version), Raw(newest.version) + (1 << 20));
  EXPECT_GT(Raw(map().chains[0].epoch), Raw(newest.chains[0].epoch) + (1 << 20));
  EXPECT_EQ(Raw(map().root.last_table), 1024);
  EXPECT_TRUE(map().root.runs.back().recovered);

  config = {};
  Restart(4);
  Start();
  Run(5s);
  EXPECT_THAT(server(4).refusal, Fails(Code::kAborted, "empty --dir"));
  EXPECT_EQ(manager->halted(), Ok());
  EXPECT_TRUE(Healthy());
  EXPECT_EQ(map().root.rollback.version, MapVersion{});
}

TEST_F(Restarts, RecoveryWithoutEnoughServersToFormAChainIsARollback) {
  StartCluster(3);
  Kill(2);
  Kill(3);
  config.recover = true;
  config.lost = {ServerId{2}, ServerId{3}};
  Start();
  Run(1s);
  EXPECT_EQ(map().root.rollback.unacknowledged.size(), 16);
}

TEST_F(Restarts, RecoveryLeavesTheChoiceBetweenTwoHistoriesToTheOperator) {
  StartCluster(3);
  const auto backup = disk.records;
  server(1).silent = true;
  Run(5s);
  server(1).silent = false;
  server(2).silent = server(3).silent = true;
  disk.records = backup;
  Start();
  for (int restart = 0; restart < 5; ++restart) {
    Run(4s);
    Start();
  }
  ASSERT_GT(server(1).cache.map().version, server(2).cache.map().version);

  server(2).silent = server(3).silent = false;
  config.recover = true;
  Start();
  Run(5s);
  EXPECT_FALSE(map().known());
  config.lost = {ServerId{1}};
  Start();
  Run(1s);
  EXPECT_EQ(Leads(2) + Leads(3), 16);
  EXPECT_THAT(server(1).refusal, Fails(Code::kAborted, "empty --dir"));
}

TEST_F(Restarts, ADamagedMapNamesTheRemedyAndAFailedDiskHalts) {
  StartCluster(3);
  const MapVersion version = map().version;
  disk.fault = Fail(Code::kResourceExhausted, "no space left");
  Kill(1);
  Settle();
  EXPECT_THAT(manager->halted(), Fails(Code::kResourceExhausted, "no space left"));
  EXPECT_EQ(server(2).cache.map().version, version);
  disk.records.begin()->second = "damaged";
  EXPECT_THAT(TryStart(), Fails(Code::kDataLoss, "--recover"));
}

TEST_F(Restarts, AMapThatCannotBeChangedIsTakenFromNeitherDiskNorServer) {
  StartCluster(3);
  const ClusterMap good = map();
  const std::vector<void (*)(ClusterMap&)> damages{
      [](ClusterMap& bad) { bad.chains.back().members.clear(); },
      [](ClusterMap& bad) { bad.chains.back().target.clear(); },
      [](ClusterMap& bad) { bad.chains.back().target.assign(2, ServerId{1}); },
      [](ClusterMap& bad) { bad.chains.back().epoch = Epoch{UINT64_MAX}; },
      [](ClusterMap& bad) { bad.version = MapVersion{UINT64_MAX - 1}; },
      [](ClusterMap& bad) { bad.root.last_server = ServerId{2}; },
      [](ClusterMap& bad) { bad.root.last_table = TableId{UINT32_MAX}; },
      [](ClusterMap& bad) { bad.groups[bad.root.last_group = GroupId{1}].name = "empty"; },
  };
  for (const auto damage : damages) {
    ClusterMap bad = good;
    damage(bad);
    const Bytes update = EncodeUpdate({}, bad);
    disk.records = {{"map/manager/1", std::string(update.text())}};
    config.recover = false;
    EXPECT_THAT(TryStart(), Fails(Code::kDataLoss, "--recover"));

    for (StageServer& each : servers) {
      each.cache = {};
      ASSERT_EQ(each.cache.Apply(update).status(), Ok());
      each.running = true;
      each.refusal = Ok();
    }
    config.recover = true;
    Start();
    Run(200ms);
    EXPECT_FALSE(map().known());
    EXPECT_THAT(server(1).refusal, Fails(Code::kDataLoss, "map is damaged"));
  }
}

// Takes the first map that a real manager sends.
class MapReader final : public Node {
 public:
  static ClusterMap Read(const std::string& address) {
    MapReader reader;
    const auto loop = transport::Loop::Create({transport::Kind::kTcp}).value();
    loop->Attach(&reader);
    // A starting manager sends a client away until it has stored a map of its own.
    while (!reader.map_.known()) {
      reader.done_ = false;
      loop->Send(loop->Connect({address}), {FrameType::kHello});
      while (!reader.done_) loop->RunOnce(kTickInterval);
    }
    return reader.map_;
  }

  void OnAccepted(ConnectionId) override {}
  void OnFrame(ConnectionId, Frame frame) override {
    if (frame.type == FrameType::kGoodbye) return;
    EXPECT_EQ(ApplyUpdate(frame.header, map_).status(), Ok());
    done_ = true;
  }
  void OnClosed(ConnectionId, const Status&) override { done_ = true; }
  void OnTick(Duration) override {}
  void OnTurnEnd() override {}

 private:
  ClusterMap map_;
  bool done_ = false;
};

TEST(Process, ServesItsMapAndResumesFromItsFolder) {
  const cr::testing::TempDir dir;
  ManagerOptions options{.dir = dir / "manager", .config = {.settings = {.arcs = 8}}};
  const auto first = ManagerProcess::Start(options).value();
  const ClusterMap made = MapReader::Read(first->address());
  EXPECT_EQ(made.chains.size(), 8);
  EXPECT_FALSE(ManagerProcess::Start(options).ok()) << "the folder is locked";
  EXPECT_FALSE(ManagerProcess::Start({dir / "other", first->address()}).ok()) << "the port is busy";
  first->Stop();
  EXPECT_EQ(first->Wait(), Ok());

  options.config.settings = {.arcs = 16};
  EXPECT_THAT(ManagerProcess::Start(options).status(), Fails(Code::kInvalidArgument, "--arcs 8"));
  options.config.settings = {};
  const ClusterMap resumed = MapReader::Read(ManagerProcess::Start(options).value()->address());
  EXPECT_EQ(resumed.cluster, made.cluster);
  EXPECT_EQ(resumed.settings(), made.settings());
}

}  // namespace
}  // namespace cr::membership
