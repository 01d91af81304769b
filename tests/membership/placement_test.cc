#include "membership/chains/placement.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <random>

namespace cr::membership {
namespace {

using Availability = Host::Availability;

struct Layout {
  Layout(std::uint32_t arcs, std::uint32_t replica_count) : replicas(replica_count), chains(arcs) {}

  void Add(std::string zone = "") {
    hosts.push_back({ServerId{static_cast<std::uint32_t>(hosts.size() + 1)}, std::move(zone)});
  }

  // Returns the number of copies that the new targets take, and then has the chains reach them.
  std::size_t Place() {
    const auto targets = PlaceArcs(chains, hosts, replicas, broken);
    for (std::size_t arc = 0; arc < chains.size(); ++arc) chains[arc].target = targets[arc];
    EXPECT_EQ(PlaceArcs(chains, hosts, replicas, broken), targets) << "it is not stable";
    std::size_t copies = 0;
    for (std::size_t arc = 0; arc < chains.size(); ++arc) {
      Chain next{.target = targets[arc]};
      for (const ServerId server : next.target) {
        EXPECT_EQ(next.Find(server), nullptr);
        next.members.push_back({server});
        copies += chains[arc].Find(server) == nullptr ? 1 : 0;
      }
      chains[arc] = std::move(next);
    }
    return copies;
  }

  std::size_t Held(const Host& host) const {
    return std::count_if(chains.begin(), chains.end(),
                         [&](const Chain& chain) { return chain.Find(host.id) != nullptr; });
  }

  double Active() const {
    return static_cast<double>(std::count_if(hosts.begin(), hosts.end(), [](const Host& host) {
      return host.availability == Availability::kActive;
    }));
  }
  double Share() const { return static_cast<double>(chains.size() * replicas) / Active(); }

  void ExpectEven() const {
    std::map<ServerId, double> held;
    std::map<ServerId, double> led;
    for (const Chain& chain : chains) {
      ASSERT_EQ(chain.target.size(), replicas);
      ++led[chain.target.front()];
      for (const ServerId server : chain.target) ++held[server];
    }
    for (const Host& host : hosts) {
      const double bound = host.availability == Availability::kActive ? 1.15 * Share() : 0;
      EXPECT_LE(held[host.id], bound);
      EXPECT_LE(led[host.id], bound / replicas);
    }
  }

  void ExpectZones(std::size_t count) const {
    for (const Chain& chain : chains) {
      std::set<std::string> zones;
      for (const ServerId server : chain.target) zones.insert(hosts[Raw(server) - 1].zone);
      ASSERT_EQ(zones.size(), count);
    }
  }

  std::uint32_t replicas;
  std::vector<Chain> chains;
  std::vector<Host> hosts;
  std::set<Link> broken;
};

TEST(Placement, StaysEvenAndMovesLittleThroughJoinsAndDrains) {
  for (std::uint32_t seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const std::uint32_t arcs = 64U << random() % 3;
    Layout layout(arcs, 1 + random() % 5);
    for (std::uint32_t i = 0; i < layout.replicas; ++i) layout.Add();
    layout.Place();
    for (int change = 0; change < 40; ++change) {
      Host& host = layout.hosts[random() % layout.hosts.size()];
      if (random() % 3 != 0 && 8 * (layout.Active() + 1) <= arcs) {
        layout.Add();
        EXPECT_LE(layout.Place(), layout.Share() + 1);
      } else if (host.availability == Availability::kActive && layout.Active() > layout.replicas) {
        host.availability = Availability::kEvicted;
        const auto held = static_cast<double>(layout.Held(host));
        EXPECT_LE(layout.Place(), 1.25 * held + 2);
      }
      layout.ExpectEven();
    }
  }
}

TEST(Placement, SpreadsOverZonesAndIsEvenWhereTheyAreEqual) {
  for (std::uint32_t zones = 1; zones <= 6; ++zones) {
    for (std::uint32_t replicas = 2; replicas <= 4; ++replicas) {
      SCOPED_TRACE(fmt::format("{} zones, {} replicas", zones, replicas));
      Layout layout(256, replicas);
      for (std::uint32_t count = 1; count <= 24; ++count) {
        layout.Add(std::to_string(count % zones));
        const std::size_t copies = layout.Place();
        layout.ExpectZones(std::min({count, zones, replicas}));
        EXPECT_LE(copies, 1.25 * static_cast<double>(layout.Held(layout.hosts.back())) + 2);
        if (count >= replicas && count % zones == 0) layout.ExpectEven();
      }
    }
  }
}

TEST(Placement, ZonesComeBeforeBalanceButLeadsStayEven) {
  Layout layout(64, 3);
  for (const char* zone : {"a", "a", "a", "a", "b", "c"}) {
    layout.Add(zone);
    layout.Place();
  }
  layout.ExpectZones(3);
  for (const Host& host : layout.hosts) {
    EXPECT_EQ(layout.Held(host), host.zone == "a" ? 16 : 64);
    EXPECT_LE(std::count_if(layout.chains.begin(), layout.chains.end(),
                            [&](const Chain& chain) { return chain.target[0] == host.id; }),
              11);
  }
}

TEST(Placement, AServerThatIsExpectedBackKeepsItsPlacesAndGetsNoMore) {
  Layout layout(64, 3);
  for (int i = 0; i < 6; ++i) layout.Add();
  layout.Place();
  const std::vector<Chain> before = layout.chains;
  layout.hosts[0].availability = Availability::kKept;
  layout.Place();
  EXPECT_EQ(layout.chains, before);
  layout.hosts[1].availability = Availability::kEvicted;
  layout.Place();
  EXPECT_EQ(layout.Held(layout.hosts[0]), 32);
  EXPECT_EQ(layout.Held(layout.hosts[1]), 0);
}

TEST(Placement, AnEvictedServerStaysWhereNobodyCanReplaceIt) {
  Layout layout(16, 3);
  for (int i = 0; i < 3; ++i) layout.Add();
  layout.Place();
  layout.hosts[0].availability = Availability::kEvicted;
  layout.Place();
  EXPECT_EQ(layout.Held(layout.hosts[0]), 16);
}

TEST(Placement, FollowsAChangeOfReplicas) {
  Layout layout(64, 3);
  for (int i = 0; i < 7; ++i) layout.Add();
  for (const std::uint32_t replicas : {3, 5, 2, 1, 7}) {
    layout.replicas = replicas;
    layout.Place();
    layout.ExpectEven();
  }
}

TEST(Placement, IsStableAndKeepsBrokenLinksApartWhateverTheMix) {
  for (std::uint32_t seed = 0; seed < 150; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    Layout layout(1U << random() % 7, 1 + random() % 4);
    layout.broken = {{ServerId{1}, ServerId{2}}, {ServerId{1}, ServerId{4}}};
    for (int change = 0; change < 10; ++change) {
      layout.Add(std::string(random() % 2, static_cast<char>('a' + random() % 3)));
      layout.hosts[random() % layout.hosts.size()].availability =
          static_cast<Availability>(random() % 3);
      layout.Place();
      for (const Chain& chain : layout.chains) {
        for (const auto& [a, b] : layout.broken) ASSERT_FALSE(chain.Find(a) && chain.Find(b));
      }
    }
  }
}

TEST(Placement, TheLargestRingOnTwoHundredServers) {
  Layout layout(16384, 3);
  for (int i = 0; i < 199; ++i) layout.Add();
  layout.Place();
  layout.Add();
  EXPECT_LE(layout.Place(), layout.Share() + 1);
  layout.ExpectEven();
}

}  // namespace
}  // namespace cr::membership
