#include "membership/chains/placement.h"

#include <algorithm>
#include <map>
#include <optional>
#include <tuple>

#include "core/base/check.h"
#include "core/map/ring.h"

namespace cr::membership {
namespace {

// A server's index among the hosts, which sit round the ring in that order.
using Seat = std::uint32_t;
using Arc = std::uint32_t;
constexpr Seat kNobody = ~Seat{0};

Seat SeatOf(std::span<const Host> hosts, ServerId server) {
  const auto found = std::partition_point(hosts.begin(), hosts.end(),
                                          [&](const Host& host) { return host.id < server; });
  CR_CHECK(found != hosts.end() && found->id == server);
  return static_cast<Seat>(found - hosts.begin());
}

// Whether a place in that arc's target would use up some of the host's room.
bool TakesRoom(const Host& host, Arc arc, const Chain& chain) {
  return host.room.copies && chain.Find(host.id) == nullptr && !host.room.Keeps(ArcId{arc});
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
        awaited_(hosts.size()) {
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
      for (const ServerId server : chains[arc].target) Append(arc, SeatOf(hosts, server));
    }
  }

  std::vector<std::vector<ServerId>> Run() {
    // Ends, because every change improves one aim and harms none of higher priority.
    for (bool changed = true; changed;) {
      changed = false;
      for (Arc arc = 0; arc < targets_.size(); ++arc) changed |= Mend(arc);
      changed |= Level(Load::kHeld);
    }
    while (Level(Load::kLed)) {
    }
    std::vector<std::vector<ServerId>> result(targets_.size());
    for (Arc arc = 0; arc < targets_.size(); ++arc) {
      result[arc].reserve(targets_[arc].size());
      for (const Seat seat : targets_[arc]) result[arc].push_back(hosts_[seat].id);
    }
    return result;
  }

 private:
  enum class Load : std::uint8_t { kHeld, kLed };
  using ArcsBySeat = std::vector<std::vector<Arc>>;
  // How a search reached a seat: it would take arcs[from][position].
  struct Hop {
    Seat from = kNobody;
    std::size_t position = 0;
  };

  bool Active(Seat seat) const { return hosts_[seat].standing == Host::Standing::kActive; }
  bool Evicted(Seat seat) const { return hosts_[seat].standing == Host::Standing::kEvicted; }
  bool Broken(Seat a, Seat b) const {
    return !broken_.empty() && broken_.contains(LinkOf(hosts_[a].id, hosts_[b].id));
  }
  bool InSync(Arc arc, Seat seat) const {
    const Member* member = chains_[arc].Find(hosts_[seat].id);
    return member != nullptr && member->in_sync;
  }
  template <typename Test>
  bool AnyBut(Arc arc, Seat ignored, Test test) const {
    return std::any_of(targets_[arc].begin(), targets_[arc].end(),
                       [&](Seat other) { return other != ignored && test(other); });
  }
  bool SharesZone(Arc arc, Seat seat, Seat ignored) const {
    return AnyBut(arc, ignored, [&](Seat other) { return zones_[other] == zones_[seat]; });
  }
  // It could never join, since a member leaves only after its replacement is in sync.
  bool Blocked(Arc arc, Seat seat) const {
    const std::vector<Member>& members = chains_[arc].members;
    return !broken_.empty() &&
           std::any_of(members.begin(), members.end(), [&](const Member& member) {
             return member.in_sync && broken_.contains(LinkOf(member.server, hosts_[seat].id));
           });
  }
  std::size_t Cost(Arc arc, Seat seat) const {
    return TakesRoom(hosts_[seat], arc, chains_[arc]) ? 1 : 0;
  }
  // Whether the arc is among more copies than it has room for, were it to await `more`.
  bool Overbooked(Arc arc, Seat seat, std::size_t more = 0) const {
    return Cost(arc, seat) != 0 && awaited_[seat] + more > hosts_[seat].room.copies;
  }
  bool MayReplace(Arc arc, Seat from, Seat to) const {
    return to != from && Active(to) && !Blocked(arc, to) && !Overbooked(arc, to, 1) &&
           !AnyBut(arc, from, [&](Seat other) { return other == to || Broken(other, to); });
  }

  void Book(Arc arc, Seat seat) {
    ++held_[seat];
    awaited_[seat] += Cost(arc, seat);
  }
  void Unbook(Arc arc, Seat seat) {
    --held_[seat];
    awaited_[seat] -= Cost(arc, seat);
  }
  void Append(Arc arc, Seat seat) {
    targets_[arc].push_back(seat);
    Book(arc, seat);
  }
  void Replace(Arc arc, Seat from, Seat to) {
    *std::find(targets_[arc].begin(), targets_[arc].end(), from) = to;
    Unbook(arc, from);
    Book(arc, to);
  }

  // Walks clockwise from the arc's own point on the ring, passing over servers that share a zone
  // or carry more than another. One that has the data already saves a copy.
  std::optional<Seat> Successor(Arc arc, Seat replaced) const {
    std::optional<Seat> best;
    std::tuple<bool, bool, std::size_t> best_cost;
    const std::uint64_t start = RingPosition(arc) >> 32;
    for (std::size_t step = 0; step < hosts_.size(); ++step) {
      const auto seat = static_cast<Seat>((start + step) % hosts_.size());
      if (!MayReplace(arc, replaced, seat)) continue;
      const std::tuple cost(SharesZone(arc, seat, replaced),
                            chains_[arc].Find(hosts_[seat].id) == nullptr, held_[seat]);
      if (!best || cost < best_cost) {
        best = seat;
        best_cost = cost;
      }
    }
    return best;
  }

  // Of two with a broken link, the one to go is the one that the chain does without.
  bool CutOff(Arc arc, Seat seat) const {
    return !broken_.empty() && !InSync(arc, seat) &&
           (Blocked(arc, seat) ||
            AnyBut(arc, seat, [&](Seat other) { return Broken(seat, other); }));
  }

  bool Mend(Arc arc) {
    std::vector<Seat>& target = targets_[arc];
    bool changed = false;
    for (; target.size() > replicas_; changed = true) {
      const auto cost = [&](Seat seat) {
        return std::tuple(!Active(seat), Overbooked(arc, seat), SharesZone(arc, seat, seat),
                          held_[seat]);
      };
      const auto worst = std::max_element(target.begin(), target.end(),
                                          [&](Seat a, Seat b) { return cost(a) < cost(b); });
      Unbook(arc, *worst);
      target.erase(worst);
    }
    for (; target.size() < replicas_; changed = true) {
      const std::optional<Seat> seat = Successor(arc, kNobody);
      if (!seat) break;
      Append(arc, *seat);
    }
    for (std::size_t i = target.size(); i-- > 0;) {
      if (!Evicted(target[i]) && !CutOff(arc, target[i]) && !Overbooked(arc, target[i])) continue;
      if (const std::optional<Seat> seat = Successor(arc, target[i])) {
        Replace(arc, target[i], *seat);
        changed = true;
      }
    }
    return SpreadOverZones(arc) || changed;
  }

  bool SpreadOverZones(Arc arc) {
    const std::vector<Seat>& target = targets_[arc];
    Seat crowded = kNobody;
    std::uint32_t zones = 0;
    for (auto seat = target.begin(); seat != target.end(); ++seat) {
      const auto same_zone = [&](Seat other) { return zones_[other] == zones_[*seat]; };
      zones += std::none_of(target.begin(), seat, same_zone) ? 1 : 0;
      if (SharesZone(arc, *seat, *seat) && (crowded == kNobody || held_[*seat] > held_[crowded])) {
        crowded = *seat;
      }
    }
    if (crowded == kNobody || zones == zone_count_) return false;
    const std::optional<Seat> seat = Successor(arc, crowded);
    if (!seat || SharesZone(arc, *seat, crowded)) return false;
    Replace(arc, crowded, *seat);
    return true;
  }

  bool MayPass(Load load, Arc arc, Seat from, Seat to) const {
    if (load == Load::kLed) return AnyBut(arc, from, [&](Seat other) { return other == to; });
    return MayReplace(arc, from, to) && (!SharesZone(arc, to, from) || SharesZone(arc, from, from));
  }

  void Pass(Load load, Arc arc, Seat from, Seat to) {
    if (load == Load::kHeld) {
      Replace(arc, from, to);
    } else {
      std::vector<Seat>& target = targets_[arc];
      std::iter_swap(target.begin(), std::find(target.begin(), target.end(), to));
    }
  }

  // Passes arcs from the busiest server to one that has at least two fewer, for as long as it can.
  bool Level(Load load) {
    ArcsBySeat arcs(hosts_.size());
    for (Arc arc = 0; arc < targets_.size(); ++arc) {
      for (const Seat seat : targets_[arc]) {
        arcs[seat].push_back(arc);
        if (load == Load::kLed) break;
      }
    }
    std::vector<Seat> seats(hosts_.size());
    for (Seat seat = 0; seat < seats.size(); ++seat) seats[seat] = seat;
    bool changed = false;
    while (seats.size() > 1) {
      std::sort(seats.begin(), seats.end(), [&](Seat a, Seat b) {
        return std::pair(arcs[a].size(), a) < std::pair(arcs[b].size(), b);
      });
      std::vector<Seat> takers(seats.begin(), seats.end() - 1);
      std::erase_if(takers, [&](Seat seat) { return !Active(seat); });
      if (takers.empty() || arcs[takers.front()].size() + 2 > arcs[seats.back()].size()) break;
      std::vector<Seat> reached{seats.back()};
      if (Relieve(load, arcs, std::move(takers), reached)) {
        changed = true;
      } else {
        // They can pass arcs only among themselves, and are level.
        std::erase_if(seats, [&](Seat seat) {
          return std::find(reached.begin(), reached.end(), seat) != reached.end();
        });
      }
    }
    return changed;
  }

  // Takes one arc off reached[0]: directly if it can, else by the shortest run of servers that each
  // take one arc and give another.
  bool Relieve(Load load, ArcsBySeat& arcs, std::vector<Seat> takers, std::vector<Seat>& reached) {
    const std::size_t busiest = arcs[reached.front()].size();
    std::vector<Hop> hops(hosts_.size());
    const auto on_path = [&](Seat seat, Arc arc) {
      for (; hops[seat].from != kNobody; seat = hops[seat].from) {
        if (arcs[hops[seat].from][hops[seat].position] == arc) return true;
      }
      return false;
    };
    for (std::size_t next = 0; next < reached.size(); ++next) {
      const Seat from = reached[next];
      // A scattered choice gives each server many partners, which share the work when it dies.
      const std::uint64_t start = RingPosition(++searches_) >> 32;
      for (std::size_t step = 0; step < arcs[from].size(); ++step) {
        const std::size_t position = (start + step) % arcs[from].size();
        const Arc arc = arcs[from][position];
        if (on_path(from, arc)) continue;
        for (const Seat to : takers) {
          if (!MayPass(load, arc, from, to)) continue;
          hops[to] = {from, position};
          if (arcs[to].size() + 2 <= busiest) {
            PassAlong(load, arcs, hops, to);
            return true;
          }
          reached.push_back(to);
        }
        std::erase_if(takers, [&](Seat seat) { return hops[seat].from != kNobody; });
      }
    }
    return false;
  }

  void PassAlong(Load load, ArcsBySeat& arcs, const std::vector<Hop>& hops, Seat last) {
    for (Seat to = last; hops[to].from != kNobody; to = hops[to].from) {
      std::vector<Arc>& given = arcs[hops[to].from];
      const Arc arc = std::exchange(given[hops[to].position], given.back());
      given.pop_back();
      arcs[to].push_back(arc);
      Pass(load, arc, hops[to].from, to);
    }
  }

  std::span<const Chain> chains_;
  std::span<const Host> hosts_;
  std::uint32_t replicas_;
  const std::set<Link>& broken_;
  std::vector<std::size_t> held_;     // By seat.
  std::vector<std::size_t> awaited_;  // By seat: copies yet to begin, where room is limited.
  std::vector<std::uint32_t> zones_;  // By seat.
  std::uint32_t zone_count_ = 0;
  std::vector<std::vector<Seat>> targets_;
  std::uint64_t searches_ = 0;
};

}  // namespace

std::vector<std::vector<ServerId>> PlaceArcs(std::span<const Chain> chains,
                                             std::span<const Host> hosts, std::uint32_t replicas,
                                             const std::set<Link>& broken) {
  return Placer(chains, hosts, replicas, broken).Run();
}

std::vector<std::ptrdiff_t> RoomToSpare(std::span<const Chain> chains,
                                        std::span<const Host> hosts) {
  std::vector<std::ptrdiff_t> spare;
  spare.reserve(hosts.size());
  for (const Host& host : hosts)
    spare.push_back(static_cast<std::ptrdiff_t>(host.room.copies.value_or(1)));
  const bool limited = std::any_of(hosts.begin(), hosts.end(),
                                   [](const Host& host) { return host.room.copies.has_value(); });
  for (Arc arc = 0; limited && arc < chains.size(); ++arc) {
    for (const ServerId server : chains[arc].target) {
      const Seat seat = SeatOf(hosts, server);
      if (TakesRoom(hosts[seat], arc, chains[arc])) --spare[seat];
    }
  }
  for (std::ptrdiff_t& copies : spare) copies = std::min<std::ptrdiff_t>(copies, 1);
  return spare;
}

}  // namespace cr::membership
