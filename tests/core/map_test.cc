// How cluster maps are encoded, cached and followed.

#include <gmock/gmock.h>

#include <random>

#include "core/map/map_follower.h"

namespace cr {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

ClusterMap SampleMap() {
  ClusterMap map{.cluster = ClusterId{77}, .version = MapVersion{5}};
  map.root.settings.arcs = 2;
  map.root.runs = {{123, MapVersion{1}, true}};
  for (const std::uint32_t id : {1U, 2U}) {
    map.servers[ServerId{id}] = {DiskId{id}, Incarnation{3}, "host:1", "zone", 2, 99, true, true};
    map.servers[ServerId{id}].start = StartId{500 + id};
  }
  TableSpec spec{.name = "t",
                 .dim = 3,
                 .updater = {"sgd"},
                 .mode = Mode::kBounded,
                 .delay = 4,
                 .attributes = {{"a", "b"}}};
  EXPECT_TRUE(Normalize(spec).ok());
  map.tables[TableId{1}] = {spec};
  map.sessions[SessionId{8}] = {"label", std::chrono::seconds(1), GroupId{1}, MapVersion{4}};
  map.groups[GroupId{1}] = {"group", 1, true, 6, {{SessionId{8}, 0, 12, true}}, {TableId{1}}};
  map.chains.assign(2, {Epoch{2},
                        {{ServerId{1}, Incarnation{3}}, {ServerId{2}, Incarnation{3}, false}},
                        {ServerId{2}},
                        {{Epoch{2}, {Epoch{1}, DeltaIndex{7}}, PastRevival::Kind::kRollback}}});
  map.root.rollback = {MapVersion{3}, ArcId{1}, {ArcId{0}, ArcId{1}}};
  return map;
}

ClusterMap Following(ClusterMap map) {
  map.version = Next(map.version);
  return map;
}

TEST(MapCodec, WholeMapsAndDifferencesGiveTheSameMap) {
  const ClusterMap first = SampleMap();
  ClusterMap second = Following(first);
  second.sessions.clear();
  second.groups.clear();
  second.tables[TableId{1}].spec.updater.settings["lr"] = 0.5;
  second.chains[1] = {Epoch{3}, {{ServerId{2}, Incarnation{3}}}};

  for (const ClusterMap& from : {first, ClusterMap{}}) {
    ClusterMap map;
    ASSERT_TRUE(ApplyUpdate(EncodeUpdate({}, first), map).ok());
    EXPECT_TRUE(map == first);
    const Result<MapChanges> changes = ApplyUpdate(EncodeUpdate(from, second), map);
    ASSERT_TRUE(changes.ok());
    EXPECT_TRUE(map == second);
    EXPECT_THAT(changes->arcs, ElementsAre(ArcId{1}));
    EXPECT_THAT(changes->sessions, ElementsAre(SessionId{8}));
  }
  EXPECT_LT(EncodeUpdate(first, Following(first)).size(), 24);
}

TEST(MapCodec, PassesOverUpdatesThatAreOldOrLeaveAGap) {
  ClusterMap map = SampleMap();
  const ClusterMap next = Following(map);
  EXPECT_FALSE(ApplyUpdate(EncodeUpdate({}, map), map)->applied);
  EXPECT_FALSE(ApplyUpdate(EncodeUpdate(next, Following(next)), map)->applied);
  EXPECT_TRUE(map == SampleMap());
}

TEST(MapCodec, RefusesAnInconsistentMapAndKeepsTheOldOne) {
  const std::vector<void (*)(ClusterMap&)> faults{
      [](ClusterMap& map) { map.cluster = ClusterId{78}; },
      [](ClusterMap& map) { map.servers.erase(ServerId{2}); },
      [](ClusterMap& map) { map.servers[ServerId{2}].lanes = 0; },
      [](ClusterMap& map) { map.sessions.clear(); },
      [](ClusterMap& map) { map.groups.clear(); },
      [](ClusterMap& map) { map.tables.clear(); },
      [](ClusterMap& map) { map.tables[TableId{1}].spec.dim = 4; },
      [](ClusterMap& map) { map.root.settings.arcs = 4; },
      [](ClusterMap& map) { map.chains[0].members.pop_back(); },
      [](ClusterMap& map) { map.chains[0].epoch = Epoch{1}; },
  };
  for (std::size_t i = 0; i < faults.size(); ++i) {
    ClusterMap map = SampleMap();
    ClusterMap bad = Following(map);
    faults[i](bad);
    EXPECT_FALSE(ApplyUpdate(EncodeUpdate(map, bad), map).ok()) << i;
    EXPECT_TRUE(map == SampleMap()) << i;
  }
}

TEST(MapCodec, MutatedUpdateChangesNothingOrGivesAMapThatEncodesAgain) {
  const std::string good(EncodeUpdate({}, Following(SampleMap())).text());
  std::mt19937 random(1);
  int refused = 0;
  for (int run = 0; run < 4000; ++run) {
    std::string bytes = good;
    bytes[random() % bytes.size()] = static_cast<char>(random());
    const ClusterMap before = run % 2 == 0 ? SampleMap() : ClusterMap{};
    ClusterMap map = before;
    const Result<MapChanges> changes = ApplyUpdate(Bytes::Copy(bytes), map);
    if (!changes.ok() || !changes->applied) {
      ++refused;
      ASSERT_TRUE(map == before);
      continue;
    }
    ClusterMap again;
    ASSERT_TRUE(ApplyUpdate(EncodeUpdate({}, map), again).ok());
    ASSERT_TRUE(again == map);
  }
  EXPECT_GT(refused, 1000);
}

// A follower whose one connection leads to another Peer.
class Peer final : public Network, private MapFollower::Owner {
 public:
  static constexpr ConnectionId kLink{1};

  void Learn(const ClusterMap& map) {
    const Bytes update = EncodeUpdate(follower.map(), map);
    follower.OnFrame(ConnectionId{2}, {FrameType::kMapUpdate, map.version, update}, true);
  }
  void DeliverTo(Peer& other) {
    for (const OutFrame& frame : std::exchange(sent, {})) {
      other.follower.OnFrame(kLink, {frame.type, frame.map_version, Bytes::Copy(frame.header)},
                             false);
    }
  }

  ConnectionId Connect(const Endpoint&) override { return kLink; }
  void Send(ConnectionId, OutFrame frame) override { sent.push_back(std::move(frame)); }
  void Close(ConnectionId) override {}
  std::size_t Backlog(ConnectionId) const override { return 0; }

  MapFollower follower{*this, *this};
  std::vector<OutFrame> sent;
  std::vector<FrameType> handled;
  Status gone;

 private:
  void OnMap(const MapChanges&, const Bytes&) override {}
  void OnCurrentFrame(ConnectionId, Frame frame) override { handled.push_back(frame.type); }
  void OnPeerGone(ConnectionId, const Status& reason) override { gone = reason; }
};

TEST(MapFollower, HoldsFramesInOrderUntilTheSenderHasServedItsMap) {
  // A few versions behind it gets differences, and many behind, the whole map.
  for (const auto& [behind, updates] : {std::pair{3, 3}, {100, 1}}) {
    Peer ahead;
    Peer late;
    ahead.Learn(SampleMap());
    late.Learn(SampleMap());
    for (int i = 0; i < behind; ++i) ahead.Learn(Following(ahead.follower.map()));
    ahead.sent = {{FrameType::kPush, ahead.follower.map().version}, {FrameType::kPull}};
    ahead.DeliverTo(late);
    EXPECT_THAT(late.handled, IsEmpty());

    late.DeliverTo(ahead);
    EXPECT_EQ(ahead.sent.size(), updates);
    ahead.DeliverTo(late);
    EXPECT_THAT(late.handled, ElementsAre(FrameType::kPush, FrameType::kPull));
    EXPECT_TRUE(late.follower.map() == ahead.follower.map());
  }
}

TEST(MapFollower, TakesNoFirstMapFromAPeerAndNoneFromAnotherCluster) {
  ClusterMap foreign = Following(SampleMap());
  foreign.cluster = ClusterId{1};
  const Frame update{FrameType::kMapUpdate, foreign.version, EncodeUpdate({}, foreign)};
  Peer peer;
  peer.follower.OnFrame(Peer::kLink, update, false);
  EXPECT_FALSE(peer.follower.map().known());

  peer.Learn(SampleMap());
  peer.follower.OnFrame(Peer::kLink, update, false);
  EXPECT_THAT(MessageOf(peer.gone), HasSubstr("belongs to cluster"));
  EXPECT_TRUE(peer.follower.map() == SampleMap());
}

}  // namespace
}  // namespace cr
