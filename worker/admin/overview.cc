#include "worker/admin/overview.h"

#include <algorithm>

namespace cr::worker {

std::map<ServerId, ServerRow> ServerRows(const ClusterReport& cluster) {
  std::map<ServerId, ServerRow> rows;
  for (const auto& [id, info] : cluster.map.servers) {
    rows.emplace(id, ServerRow{id, info, FindOrDefault(cluster.report.servers, id)});
  }
  for (const Chain& chain : cluster.map.chains) {
    for (const Member& member : chain.members) ++rows.at(member.server).arcs_held;
    if (!chain.members.empty()) ++rows.at(chain.members.front().server).arcs_led;
  }
  return rows;
}

std::map<ServerId, CopyRow> CopyRows(const ClusterMap& map) {
  std::map<ServerId, CopyRow> rows;
  for (const Chain& chain : map.chains) {
    const std::vector<Member>& members = chain.members;
    if (members.size() > 1 && !members.back().in_sync) {
      CopyRow& row = rows[members.back().server];
      ++row.copying;
      const ServerId source = members[members.size() - 2].server;
      const auto place = std::ranges::lower_bound(row.sources, source);
      if (place == row.sources.end() || *place != source) row.sources.insert(place, source);
    }
    for (const ServerId server : chain.target) {
      if (chain.Find(server) == nullptr && map.Find(server)->up) ++rows[server].waiting;
    }
  }
  return rows;
}

std::vector<WorkerRow> WorkerRows(const ClusterReport& cluster, const GroupInfo& group) {
  std::vector<WorkerRow> rows;
  std::vector<Iteration> active;
  for (const WorkerInfo& info : group.workers) {
    // The map may be newer than the report.
    rows.push_back(
        {info, std::max(info.start, FindOrDefault(cluster.report.workers, info.session))});
    if (rows.back().active()) active.push_back(rows.back().iteration);
  }
  if (active.empty()) return rows;
  const auto [slowest, fastest] = std::ranges::minmax(active);
  const bool few = 2 * std::ranges::count(active, slowest) <= std::ssize(active);
  for (WorkerRow& row : rows) {
    if (!row.active()) continue;
    row.behind = fastest - row.iteration;
    row.straggler = few && row.iteration == slowest;
  }
  return rows;
}

}  // namespace cr::worker
