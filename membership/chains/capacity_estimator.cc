#include "membership/chains/capacity_estimator.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "core/base/limits.h"
#include "membership/state/plurals.h"

namespace cr::membership {
namespace {

// Doubled each time that a server fails again.
constexpr Duration kCeilingLastsMin = std::chrono::minutes(10);
constexpr Duration kCeilingLastsMax = std::chrono::hours(24);

struct Places {
  std::size_t in_sync = 0;
  std::vector<ArcId> joining;
};

std::map<ServerId, Places> PlacesOf(const ClusterMap& map) {
  std::map<ServerId, Places> places;
  for (std::uint32_t arc = 0; arc < map.chains.size(); ++arc) {
    for (const Member& member : map.chains[arc].members) {
      if (!map.Alive(member)) continue;
      if (member.in_sync) {
        ++places[member.server].in_sync;
      } else {
        places[member.server].joining.push_back(ArcId{arc});
      }
    }
  }
  return places;
}

// A holder's figure is too high while it takes in copies or keeps arcs that it has left, so this
// is the lower median of them all. Zero if none has reported.
std::uint64_t EstimateArcBytes(const std::map<ServerId, Places>& places,
                               const std::map<ServerId, Roster::Memory>& memories) {
  std::vector<std::uint64_t> sizes;
  for (const auto& [id, memory] : memories) {
    const auto held = places.find(id);
    if (held == places.end() || held->second.in_sync == 0) continue;
    sizes.push_back(memory.used_bytes / held->second.in_sync);
  }
  if (sizes.empty()) return 0;
  std::sort(sizes.begin(), sizes.end());
  return std::max<std::uint64_t>(sizes[(sizes.size() - 1) / 2], 1);
}

// What copies under way have already brought is missing from the free bytes, and the rest is not.
std::size_t CopiesThatFit(const Roster::Memory& memory, std::size_t whole_arcs, std::size_t copying,
                          std::uint64_t arc_bytes) {
  if (memory.free_bytes <= 0) return 0;
  const std::uint64_t settled = std::min(memory.used_bytes, whole_arcs * arc_bytes);
  const std::uint64_t arrived = std::min(memory.used_bytes - settled, copying * arc_bytes);
  const std::uint64_t fit =
      (static_cast<std::uint64_t>(memory.free_bytes.value_or(0)) + arrived) / arc_bytes;
  return fit - std::min(fit, copying);
}

}  // namespace

const Room& Survey::Of(ServerId server) const {
  static const Room unlimited;
  const auto found = rooms.find(server);
  return found == rooms.end() ? unlimited : found->second;
}

void Survey::NoteCopy(ServerId server, ArcId arc) {
  const auto found = rooms.find(server);
  if (found == rooms.end() || found->second.Keeps(arc)) return;
  if (std::optional<std::size_t>& copies = found->second.copies) --*copies;
}

std::set<ServerId> Survey::Cramped(const ClusterMap& map, ArcId arc, const Liveness& live) const {
  const Chain& chain = map.chain(arc);
  const auto lasting = [&](ServerId id) { return live.Staying(id) && !map.Find(id)->draining; };
  const auto counts = [&](const Member& member) {
    return live.Alive(member) && lasting(member.server);
  };
  if (rooms.empty() || !chain.members.back().in_sync ||
      std::count_if(chain.members.begin(), chain.members.end(), counts) >=
          map.settings().replicas) {
    return {};
  }
  std::set<ServerId> cramped;
  for (const auto& [id, info] : map.servers) {
    if (!lasting(id) || chain.Find(id) != nullptr) continue;
    if (Of(id).Fits(arc)) return {};
    cramped.insert(id);
  }
  return cramped;
}

std::string Survey::Explain(const std::set<ServerId>& cramped) const {
  return fmt::format(
      "{} {} no room for another arc of about {:.1f} MiB; start another server, raise "
      "--memory-limit, or drop a table",
      Named("server", cramped), cramped.size() == 1 ? "has" : "have",
      static_cast<double>(arc_bytes) / kMiB);
}

Survey Surveyor::Measure() const {
  const ClusterMap& map = ledger_.draft();
  Survey survey;
  std::map<ServerId, Roster::Memory> memories;
  bool any_limit = false;
  for (const auto& [id, info] : map.servers) {
    if (!info.up) continue;
    if (const std::optional<Roster::Memory> memory = roster_.MemoryOf(id)) {
      memories[id] = *memory;
      any_limit |= memory->free_bytes.has_value();
    } else {
      survey.unknown.insert(id);
    }
  }
  if (!any_limit) return survey;

  std::map<ServerId, Places> places = PlacesOf(map);
  survey.arc_bytes = EstimateArcBytes(places, memories);
  std::uint64_t refused_bytes = 0;
  for (const auto& [id, memory] : memories)
    refused_bytes = std::max(refused_bytes, memory.refused_bytes);
  for (const auto& [id, memory] : memories) {
    if (!memory.free_bytes) continue;
    // A head refuses a push that any member lacks room for. Some room returns as soon as the
    // buffers of that moment are freed, and that does not make a server any less full.
    const std::uint64_t enough = refused_bytes == 0 ? 1 : refused_bytes + memory.used_bytes / 4;
    if (std::cmp_less(*memory.free_bytes, enough)) survey.full.insert(id);
    if (*memory.free_bytes < 0) survey.over.insert(id);
    if (survey.arc_bytes == 0) {
      survey.unknown.insert(id);
      continue;
    }
    Room& room = survey.rooms[id];
    room.kept = roster_.KeptBy(id);
    std::erase_if(room.kept, [&, server = id](ArcId arc) {
      if (Raw(arc) >= map.chains.size()) return true;
      const Member* member = map.chain(arc).Find(server);
      return member != nullptr && member->in_sync && map.Alive(*member);
    });
    const Places& held = places[id];
    const std::size_t copying = std::count_if(held.joining.begin(), held.joining.end(),
                                              [&](ArcId arc) { return !room.Keeps(arc); });
    const std::size_t members = held.in_sync + held.joining.size();
    room.copies =
        std::min(CopiesThatFit(memory, held.in_sync + room.kept.size(), copying, survey.arc_bytes),
                 std::max(CeilingOf(id, survey.arc_bytes), members) - members);
  }
  return survey;
}

std::size_t Surveyor::CeilingOf(ServerId server, std::uint64_t arc_bytes) const {
  const auto found = ceilings_.find(server);
  if (found == ceilings_.end()) return kArcsMax;
  const Ceiling& ceiling = found->second;
  const bool holds = ceiling.incarnation == ledger_.draft().Find(server)->incarnation &&
                     now_ - ceiling.since < ceiling.lasts && 2 * arc_bytes > ceiling.arc_bytes;
  return holds ? ceiling.arcs : kArcsMax;
}

void Surveyor::OnGivenUp(ServerId server, std::size_t copies, const Survey& survey) {
  const ClusterMap& map = ledger_.draft();
  std::erase_if(ceilings_, [&](const auto& entry) {
    const ServerInfo* info = map.Find(entry.first);
    return info == nullptr || info->incarnation != entry.second.incarnation;
  });
  const Places held = PlacesOf(map)[server];
  Ceiling& ceiling = ceilings_[server];
  ceiling = {map.Find(server)->incarnation, held.in_sync + held.joining.size() + copies / 2,
             survey.arc_bytes, now_,
             std::clamp(2 * ceiling.lasts, kCeilingLastsMin, kCeilingLastsMax)};
}

}  // namespace cr::membership
