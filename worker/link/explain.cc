#include "worker/link/explain.h"

#include <algorithm>
#include <set>

namespace cr::worker {
namespace {

std::string NamesOf(const ClusterMap& map, const std::set<ServerId>& servers) {
  constexpr std::size_t kNamedMax = 4;
  std::string names;
  std::size_t named = 0;
  for (const ServerId server : servers) {
    if (named == kNamedMax) return fmt::format("{} and {} more", names, servers.size() - named);
    names += (named++ == 0 ? "" : ", ") + NameOf(map, server);
  }
  return names;
}

}  // namespace

std::string NameOf(const ClusterMap& map, ServerId server) {
  return fmt::format("server {} at {}", Raw(server), map.Find(server)->address);
}

std::string NameOf(const ClusterMap& map, SessionId worker) {
  const GroupInfo* group = map.GroupOf(worker);
  if (group == nullptr) return "a worker that has left its group";
  return fmt::format("worker {} ({}) of group '{}'", group->Find(worker)->rank,
                     map.Find(worker)->label, group->name);
}

std::string ChainTrouble(const ClusterMap& map, ArcId arc) {
  const Chain& chain = map.chain(arc);
  if (chain.members.empty()) {
    return fmt::format(
        "the cluster has not formed: it has {} of the {} servers that --replicas asks for; start "
        "more, or lower the manager's --replicas",
        std::count_if(map.servers.begin(), map.servers.end(),
                      [](const auto& server) { return server.second.up; }),
        map.settings().replicas);
  }
  std::uint32_t copies = 0;
  std::set<ServerId> lacking;
  for (const Member& member : chain.members) {
    if (member.in_sync && map.Alive(member)) {
      ++copies;
    } else {
      lacking.insert(member.server);
    }
  }
  if (copies == 0) {
    return fmt::format(
        "arc {} is down, and waits for {}; start what is stopped, or run `chainring revive` if it "
        "is lost for good",
        Raw(arc), NamesOf(map, lacking));
  }
  if (copies >= map.settings().min_copies) return "";
  for (const ServerId server : chain.target) {
    if (chain.Find(server) == nullptr) lacking.insert(server);
  }
  // The manager aims only at servers that are up, so those that are not may be missing from both.
  const bool short_of_servers = copies + lacking.size() < map.settings().min_copies;
  for (const auto& [id, server] : map.servers) {
    if (short_of_servers && !server.up) lacking.insert(id);
  }
  return fmt::format("arc {} has {} of the {} copies that it needs, and waits for {}", Raw(arc),
                     copies, map.settings().min_copies,
                     lacking.empty() ? "more servers" : NamesOf(map, lacking));
}

std::string LacksVerbs(const ClusterMap& map, ServerId server) {
  return fmt::format(
      "{} does not offer verbs; use --transport auto or tcp, or give it an RDMA device",
      NameOf(map, server));
}

}  // namespace cr::worker
