#include "membership/chains/placement.h"

#include <algorithm>
#include <map>
#include <optional>
#include <tuple>

#include "core/base/check.h"
#include "core/map/ring.h"

namespace cr::membership {
namespace {

// A server's index in `hosts`, which is also its order round the ring.
using HostIndex = std::uint32_t;
using Arc = std::uint32_t;
constexpr HostIndex kNoHost = ~HostIndex{0};

HostIndex IndexOf(std::span<const Host> hosts, ServerId server) {
  const auto found = std::partition_point(hosts.begin(), hosts.end(),
                                          [&](const Host& host) { return host.id < server; });
  CR_CHECK(found != hosts.end() && found->id == server);
  return static_cast<HostIndex>(found - hosts.begin());
}

// Whether adding the host to the arc's target would use up some of the host's capacity.
bool UsesCapacity(const Host& host, Arc arc, const Chain& chain) {
  return host.capacity.copies && chain.Find(host.id) == nullptr && !host.capacity.Keeps(ArcId{arc});
}

class Placer {
 public:
  Placer(std::span<const Chain> chains, std::span<const Host> hosts, std::uint32_t replicas,
         const std::set<Link>& broken)
      : chains_(chains),
        hosts_(hosts),
        replicas_(replicas),
        broken_(broken),
        held_(hosts.size()),
        pending_copies_(hosts.size()) {
    std::map<std::string_view, std::uint32_t> named;
    for (const Host& host : hosts) {
      const std::uint32_t zone =
          host.zone.empty() ? zone_count_ : named.try_emplace(host.zone, zone_count_).first->second;
      if (zone == zone_count_) ++zone_count_;
      zones_.push_back(zone);
    }
    targets_.resize(chains.size());
    for (Arc arc = 0; arc < chains.size(); ++arc) {
      targets_[arc].reserve(replicas);
      for (const ServerId server : chains[arc].target) Append(arc, IndexOf(hosts, server));
    }
  }

  std::vector<std::vector<ServerId>> Run() {
    // The loop terminates, because every change improves one goal and harms none of higher
    // priority.
    for (bool changed = true; changed;) {
      changed = false;
      for (Arc arc = 0; arc < targets_.size(); ++arc) changed |= RepairTarget(arc);
      changed |= Balance(Load::kHeld);
    }
    while (Balance(Load::kLed)) {
    }
    std::vector<std::vector<ServerId>> result(targets_.size());
    for (Arc arc = 0; arc < targets_.size(); ++arc) {
      result[arc].reserve(targets_[arc].size());
      for (const HostIndex host : targets_[arc]) result[arc].push_back(hosts_[host].id);
    }
    return result;
  }

 private:
  enum class Load : std::uint8_t { kHeld, kLed };
  using ArcsByHost = std::vector<std::vector<Arc>>;
  // Records how the search reached a host: that host would take arcs[from][position].
  struct Hop {
    HostIndex from = kNoHost;
    std::size_t position = 0;
  };

  bool Active(HostIndex host) const {
    return hosts_[host].availability == Host::Availability::kActive;
  }
  bool Evicted(HostIndex host) const {
    return hosts_[host].availability == Host::Availability::kEvicted;
  }
  bool Broken(HostIndex a, HostIndex b) const {
    return !broken_.empty() && broken_.contains(LinkOf(hosts_[a].id, hosts_[b].id));
  }
  bool InSync(Arc arc, HostIndex host) const {
    const Member* member = chains_[arc].Find(hosts_[host].id);
    return member != nullptr && member->in_sync;
  }
  template <typename Test>
  bool AnyExcept(Arc arc, HostIndex ignored, Test test) const {
    return std::any_of(targets_[arc].begin(), targets_[arc].end(),
                       [&](HostIndex other) { return other != ignored && test(other); });
  }
  bool SharesZone(Arc arc, HostIndex host, HostIndex ignored) const {
    return AnyExcept(arc, ignored, [&](HostIndex other) { return zones_[other] == zones_[host]; });
  }
  // Whether a broken link to an in-sync member would keep the host from ever joining. That member
  // cannot leave first, since a member leaves only after its replacement is in sync.
  bool Blocked(Arc arc, HostIndex host) const {
    const std::vector<Member>& members = chains_[arc].members;
    return !broken_.empty() &&
           std::any_of(members.begin(), members.end(), [&](const Member& member) {
             return member.in_sync && broken_.contains(LinkOf(member.server, hosts_[host].id));
           });
  }
  std::size_t CapacityCost(Arc arc, HostIndex host) const {
    return UsesCapacity(hosts_[host], arc, chains_[arc]) ? 1 : 0;
  }
  // Whether the arc needs a copy on the host, and the host's pending copies plus `more` exceed its
  // capacity.
  bool OverCapacity(Arc arc, HostIndex host, std::size_t more = 0) const {
    return CapacityCost(arc, host) != 0 &&
           pending_copies_[host] + more > hosts_[host].capacity.copies;
  }
  bool MayReplace(Arc arc, HostIndex from, HostIndex to) const {
    return to != from && Active(to) && !Blocked(arc, to) && !OverCapacity(arc, to, 1) &&
           !AnyExcept(arc, from, [&](HostIndex other) { return other == to || Broken(other, to); });
  }

  void AddLoad(Arc arc, HostIndex host) {
    ++held_[host];
    pending_copies_[host] += CapacityCost(arc, host);
  }
  void RemoveLoad(Arc arc, HostIndex host) {
    --held_[host];
    pending_copies_[host] -= CapacityCost(arc, host);
  }
  void Append(Arc arc, HostIndex host) {
    targets_[arc].push_back(host);
    AddLoad(arc, host);
  }
  void Replace(Arc arc, HostIndex from, HostIndex to) {
    *std::find(targets_[arc].begin(), targets_[arc].end(), from) = to;
    RemoveLoad(arc, from);
    AddLoad(arc, to);
  }

  // Picks the host to replace `replaced`, walking clockwise from the arc's point on the ring. It
  // prefers a host in another zone, then one that has the rows already, then the least loaded.
  std::optional<HostIndex> ChooseHost(Arc arc, HostIndex replaced) const {
    std::optional<HostIndex> best;
    std::tuple<bool, bool, std::size_t> best_cost;
    const std::uint64_t start = RingPosition(arc) >> 32;
    for (std::size_t step = 0; step < hosts_.size(); ++step) {
      const auto host = static_cast<HostIndex>((start + step) % hosts_.size());
      if (!MayReplace(arc, replaced, host)) continue;
      const std::tuple cost(SharesZone(arc, host, replaced),
                            chains_[arc].Find(hosts_[host].id) == nullptr, held_[host]);
      if (!best || cost < best_cost) {
        best = host;
        best_cost = cost;
      }
    }
    return best;
  }

  // Whether the host must go because of a broken link. Of the link's two ends, the one that is not
  // in sync goes.
  bool CutOff(Arc arc, HostIndex host) const {
    return !broken_.empty() && !InSync(arc, host) &&
           (Blocked(arc, host) ||
            AnyExcept(arc, host, [&](HostIndex other) { return Broken(host, other); }));
  }

  bool RepairTarget(Arc arc) {
    std::vector<HostIndex>& target = targets_[arc];
    bool changed = false;
    for (; target.size() > replicas_; changed = true) {
      const auto cost = [&](HostIndex host) {
        return std::tuple(!Active(host), OverCapacity(arc, host), SharesZone(arc, host, host),
                          held_[host]);
      };
      const auto worst =
          std::max_element(target.begin(), target.end(),
                           [&](HostIndex a, HostIndex b) { return cost(a) < cost(b); });
      RemoveLoad(arc, *worst);
      target.erase(worst);
    }
    for (; target.size() < replicas_; changed = true) {
      const std::optional<HostIndex> host = ChooseHost(arc, kNoHost);
      if (!host) break;
      Append(arc, *host);
    }
    for (std::size_t i = target.size(); i-- > 0;) {
      if (!Evicted(target[i]) && !CutOff(arc, target[i]) && !OverCapacity(arc, target[i])) continue;
      if (const std::optional<HostIndex> host = ChooseHost(arc, target[i])) {
        Replace(arc, target[i], *host);
        changed = true;
      }
    }
    return SpreadOverZones(arc) || changed;
  }

  bool SpreadOverZones(Arc arc) {
    const std::vector<HostIndex>& target = targets_[arc];
    HostIndex crowded = kNoHost;
    std::uint32_t zones = 0;
    for (auto host = target.begin(); host != target.end(); ++host) {
      const auto same_zone = [&](HostIndex other) { return zones_[other] == zones_[*host]; };
      zones += std::none_of(target.begin(), host, same_zone) ? 1 : 0;
      if (SharesZone(arc, *host, *host) && (crowded == kNoHost || held_[*host] > held_[crowded])) {
        crowded = *host;
      }
    }
    if (crowded == kNoHost || zones == zone_count_) return false;
    const std::optional<HostIndex> host = ChooseHost(arc, crowded);
    if (!host || SharesZone(arc, *host, crowded)) return false;
    Replace(arc, crowded, *host);
    return true;
  }

  bool MayMove(Load load, Arc arc, HostIndex from, HostIndex to) const {
    if (load == Load::kLed)
      return AnyExcept(arc, from, [&](HostIndex other) { return other == to; });
    return MayReplace(arc, from, to) && (!SharesZone(arc, to, from) || SharesZone(arc, from, from));
  }

  void Move(Load load, Arc arc, HostIndex from, HostIndex to) {
    if (load == Load::kHeld) {
      Replace(arc, from, to);
    } else {
      std::vector<HostIndex>& target = targets_[arc];
      std::iter_swap(target.begin(), std::find(target.begin(), target.end(), to));
    }
  }

  // Moves arcs from the busiest host to one that has at least two fewer, for as long as it can.
  bool Balance(Load load) {
    ArcsByHost arcs(hosts_.size());
    for (Arc arc = 0; arc < targets_.size(); ++arc) {
      for (const HostIndex host : targets_[arc]) {
        arcs[host].push_back(arc);
        if (load == Load::kLed) break;
      }
    }
    std::vector<HostIndex> candidates(hosts_.size());
    for (HostIndex host = 0; host < candidates.size(); ++host) candidates[host] = host;
    bool changed = false;
    while (candidates.size() > 1) {
      std::sort(candidates.begin(), candidates.end(), [&](HostIndex a, HostIndex b) {
        return std::pair(arcs[a].size(), a) < std::pair(arcs[b].size(), b);
      });
      std::vector<HostIndex> receivers(candidates.begin(), candidates.end() - 1);
      std::erase_if(receivers, [&](HostIndex host) { return !Active(host); });
      if (receivers.empty() || arcs[receivers.front()].size() + 2 > arcs[candidates.back()].size())
        break;
      std::vector<HostIndex> reached{candidates.back()};
      if (ShedOneArc(load, arcs, std::move(receivers), reached)) {
        changed = true;
      } else {
        // The hosts that were reached can pass arcs only among themselves, and are balanced
        // already.
        std::erase_if(candidates, [&](HostIndex host) {
          return std::find(reached.begin(), reached.end(), host) != reached.end();
        });
      }
    }
    return changed;
  }

  // Moves one arc off reached[0]: directly if possible, or else along the shortest path of hosts
  // that each take one arc and give up another.
  bool ShedOneArc(Load load, ArcsByHost& arcs, std::vector<HostIndex> receivers,
                  std::vector<HostIndex>& reached) {
    const std::size_t busiest = arcs[reached.front()].size();
    std::vector<Hop> hops(hosts_.size());
    const auto on_path = [&](HostIndex host, Arc arc) {
      for (; hops[host].from != kNoHost; host = hops[host].from) {
        if (arcs[hops[host].from][hops[host].position] == arc) return true;
      }
      return false;
    };
    for (std::size_t next = 0; next < reached.size(); ++next) {
      const HostIndex from = reached[next];
      // A pseudorandom start gives each server many partners, which share the rebuild when it dies.
      const std::uint64_t start = RingPosition(++searches_) >> 32;
      for (std::size_t step = 0; step < arcs[from].size(); ++step) {
        const std::size_t position = (start + step) % arcs[from].size();
        const Arc arc = arcs[from][position];
        if (on_path(from, arc)) continue;
        for (const HostIndex to : receivers) {
          if (!MayMove(load, arc, from, to)) continue;
          hops[to] = {from, position};
          if (arcs[to].size() + 2 <= busiest) {
            MoveAlongPath(load, arcs, hops, to);
            return true;
          }
          reached.push_back(to);
        }
        std::erase_if(receivers, [&](HostIndex host) { return hops[host].from != kNoHost; });
      }
    }
    return false;
  }

  void MoveAlongPath(Load load, ArcsByHost& arcs, const std::vector<Hop>& hops, HostIndex last) {
    for (HostIndex to = last; hops[to].from != kNoHost; to = hops[to].from) {
      std::vector<Arc>& given = arcs[hops[to].from];
      const Arc arc = std::exchange(given[hops[to].position], given.back());
      given.pop_back();
      arcs[to].push_back(arc);
      Move(load, arc, hops[to].from, to);
    }
  }

  std::span<const Chain> chains_;
  std::span<const Host> hosts_;
  std::uint32_t replicas_;
  const std::set<Link>& broken_;
  std::vector<std::size_t> held_;  // By host: the targets that include it.
  // By host: the copies yet to begin, where capacity is limited.
  std::vector<std::size_t> pending_copies_;
  std::vector<std::uint32_t> zones_;  // By host: the number of its zone.
  std::uint32_t zone_count_ = 0;
  std::vector<std::vector<HostIndex>> targets_;
  std::uint64_t searches_ = 0;
};

}  // namespace

std::vector<std::vector<ServerId>> PlaceArcs(std::span<const Chain> chains,
                                             std::span<const Host> hosts, std::uint32_t replicas,
                                             const std::set<Link>& broken) {
  return Placer(chains, hosts, replicas, broken).Run();
}

std::vector<std::ptrdiff_t> SpareCapacity(std::span<const Chain> chains,
                                          std::span<const Host> hosts) {
  std::vector<std::ptrdiff_t> spare;
  spare.reserve(hosts.size());
  for (const Host& host : hosts)
    spare.push_back(static_cast<std::ptrdiff_t>(host.capacity.copies.value_or(1)));
  const bool limited = std::any_of(hosts.begin(), hosts.end(), [](const Host& host) {
    return host.capacity.copies.has_value();
  });
  for (Arc arc = 0; limited && arc < chains.size(); ++arc) {
    for (const ServerId server : chains[arc].target) {
      const HostIndex host = IndexOf(hosts, server);
      if (UsesCapacity(hosts[host], arc, chains[arc])) --spare[host];
    }
  }
  for (std::ptrdiff_t& copies : spare) copies = std::min<std::ptrdiff_t>(copies, 1);
  return spare;
}

}  // namespace cr::membership
