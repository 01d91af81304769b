#include "membership/manager/recovery.h"

#include <algorithm>
#include <set>
#include <utility>

#include "core/base/log.h"
#include "membership/servers/provenance.h"
#include "membership/state/map_validation.h"
#include "membership/state/plurals.h"

namespace cr::membership {
namespace {

constexpr std::uint64_t kVersionJump = 1 << 20;
constexpr std::uint64_t kStartsMax = 1 << 30;
constexpr std::uint32_t kIdJump = 1024;
constexpr std::uint64_t kInputJump = 1 << 24;  // A single map may add very many inputs.

template <typename Id>
void Jump(Id& id, std::underlying_type_t<Id> by, std::underlying_type_t<Id> at_least = 0) {
  id = Id{std::max(Raw(id) + by, at_least)};
}

// Continuing from a map without chains would form the cluster again, and so empty every arc.
bool Usable(const ClusterMap& map) { return map.known() && !map.chains.front().members.empty(); }

}  // namespace

Recovery::Recovery(Peers& peers, ClusterMap stored, std::vector<ServerId> lost)
    : peers_(peers),
      newest_(Usable(stored) ? std::move(stored) : ClusterMap{}),
      cluster_(newest_.cluster),
      newest_is_own_(newest_.known()),
      lost_(std::move(lost)) {}

bool Recovery::Lost(const pb::Register& lane, const ClusterMap& map) const {
  const DiskId disk{lane.disk()};
  return lost_disks_.contains(disk) ||
         std::ranges::find(lost_, map.ServerWithDisk(disk)) != lost_.end();
}

std::size_t Recovery::lost_count() const {
  return std::ranges::count_if(newest_.servers, [&](const auto& server) {
    return std::ranges::find(lost_, server.first) != lost_.end();
  });
}

void Recovery::OnRegister(ConnectionId connection, Lane lane) {
  if (cluster_ == ClusterId{}) cluster_ = ClusterId{lane.registration.cluster()};
  // The manager's own map is dropped if a server's does not lead to it. A copy of the manager's
  // folder may have gone on alone, to versions that no server followed.
  const bool diverged = newest_is_own_ && lane.version != MapVersion{} &&
                        !Lost(lane.registration, newest_) &&
                        !newest_.DescendsFrom(lane.registration.run(), lane.version);
  if (diverged) {
    newest_ = {};
    newest_is_own_ = false;
    for (const auto& [other, its] : lanes_) Ask(other, MapVersion{});
  }
  if (lane.version > newest_.version) Ask(connection, MapVersion{});
  lanes_[connection] = std::move(lane);
  changed_ = true;
}

Status Recovery::OnMapUpdate(ConnectionId connection, const Frame& frame) {
  if (frame.map_version <= newest_.version) return Ok();
  ClusterMap map;
  const Result<MapChanges> changes = ApplyUpdate(frame.header, map);
  if (!changes.ok()) return changes.status();
  MapVersion& shown = lanes_.at(connection).version;
  if (!changes->applied) {
    // The full map is requested, since a difference may be relative to a map of another lineage.
    if (std::exchange(shown, frame.map_version) <= newest_.version) Ask(connection, MapVersion{});
  } else if (map.cluster != cluster_) {
    return Fail(Code::kFailedPrecondition, "its map is not of the cluster that it named");
  } else if (const pb::Register& from = lanes_.at(connection).registration; Lost(from, map)) {
    changed_ |= lost_disks_.insert(DiskId{from.disk()}).second;
  } else if (map.version > newest_.version) {
    CR_RETURN_IF_ERROR(CheckAdoptable(map));
    newest_ = std::move(map);
    newest_is_own_ = false;
    changed_ = true;
  }
  return Ok();
}

void Recovery::Ask(ConnectionId connection, MapVersion have) {
  pb::MapRequest request;
  request.set_have(Raw(have));
  peers_.Send(connection, FrameType::kMapRequest, request.SerializeAsString());
}

void Recovery::Poll() {
  for (const auto& [connection, lane] : lanes_) Ask(connection, newest_.version);
  // Finish must look again, since a lane that was to send a newer map may have gone.
  changed_ = true;
  if (awaited_ == logged_) return;
  Log(LogLevel::kWarning, "recovering: waiting for {}", awaited_);
  logged_ = awaited_;
}

std::string Recovery::Awaited() const {
  if (!Usable(newest_)) return "a server with the map of a cluster that has formed";
  std::map<StartId, std::set<std::uint32_t>> registered;
  std::set<std::string> diverged;
  std::set<DiskId> present;
  for (const auto& [connection, lane] : lanes_) {
    const pb::Register& in = lane.registration;
    if (Lost(in, newest_)) continue;
    if (lane.version > newest_.version) return "the map of the server at " + in.address();
    // An old copy of a server's folder does not count, since it cannot say what map the server had.
    const ServerId id = newest_.ServerWithDisk(DiskId{in.disk()});
    if (id != ServerId{} && !Continues(in, *newest_.Find(id))) continue;
    if (in.cluster() != 0 && !newest_.DescendsFrom(in.run(), lane.registered_under)) {
      diverged.insert(fmt::format("{} ({})", Raw(id), in.address()));
    }
    auto& seen = registered[StartId{in.start()}];
    seen.insert(in.lane());
    if (seen.size() == in.lanes()) present.insert(DiskId{in.disk()});
  }
  if (registered.empty()) return "any server that is not lost";
  if (!diverged.empty()) {
    return fmt::format(
        "a choice: {} followed another copy of the manager than the rest did; name the servers of "
        "the side to give up with --lost",
        Named("server", diverged));
  }

  std::set<ServerId> members;
  for (const Chain& chain : newest_.chains) {
    for (const Member& member : chain.members) members.insert(member.server);
  }
  std::vector<std::string> missing;
  for (const ServerId id : members) {
    const ServerInfo& server = *newest_.Find(id);
    if (!present.contains(server.disk) &&
        std::find(lost_.begin(), lost_.end(), id) == lost_.end()) {
      missing.push_back(fmt::format("{} ({})", Raw(id), server.address));
    }
  }
  if (missing.empty()) return "";
  return Named("server", missing) + "; name any that are gone for good with --lost";
}

std::optional<ClusterMap> Recovery::Finish() {
  if (!std::exchange(changed_, false)) return std::nullopt;
  awaited_ = Awaited();
  if (!awaited_.empty()) return std::nullopt;
  Log(LogLevel::kInfo, "recovered version {} of the map of cluster {:016x}", Raw(newest_.version),
      Raw(cluster_));
  ClusterMap map = newest_;
  // Clients may still hold the maps of an earlier recovery that every server has since forgotten. A
  // server forgets only by restarting, so the total of all starts puts this map's version above
  // those.
  std::map<DiskId, std::uint64_t> starts;
  for (const auto& [id, server] : map.servers) starts[server.disk] = Raw(server.incarnation);
  for (const auto& [connection, lane] : lanes_) {
    std::uint64_t& count = starts[DiskId{lane.registration.disk()}];
    count = std::max(count, lane.registration.incarnation());
  }
  std::uint64_t all_starts = 0;
  for (const auto& [disk, count] : starts) all_starts += count;
  const std::uint64_t at_least = std::min(all_starts, kStartsMax) << 32;
  Jump(map.version, kVersionJump, at_least);
  for (Chain& chain : map.chains) Jump(chain.epoch, kVersionJump, at_least);
  // A lost server may have numbered deltas under maps that nobody else has, so it must not return
  // as an in-sync member. Its memberships are assigned to a start that no folder remembers.
  for (auto& [id, server] : map.servers) {
    if (std::ranges::find(lost_, id) == lost_.end()) continue;
    server.incarnation = Next(server.incarnation);
    server.start = StartId{~Raw(server.start)};
  }
  // An export may have had a number that no stored map shows, and later changes would then carry an
  // earlier number and be missed. So no increment may build on an export from before the recovery.
  for (auto& [id, table] : map.tables) {
    table.spec.exports = {std::min(table.spec.exports.last + kIdJump, kExportsMax), 0};
  }
  Jump(map.root.last_server, kIdJump);
  Jump(map.root.last_table, kIdJump);
  Jump(map.root.last_group, kIdJump);
  Jump(map.root.last_input, kInputJump);
  return map;
}

}  // namespace cr::membership
