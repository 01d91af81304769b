#pragma once

#include <map>
#include <string>
#include <vector>

#include "worker/api/admin.h"

// A cluster's map and its manager's report, joined into the rows that `status` and `top` show.
namespace cr::worker {

template <typename Id, typename Value>
Value FindOrDefault(const std::map<Id, Value>& values, Id id) {
  const auto found = values.find(id);
  return found == values.end() ? Value() : found->second;
}

// The rows refer to the ClusterReport that they were made from.
struct ServerRow {
  ServerId id;
  const ServerInfo& info;
  Report::Server report;
  std::uint32_t arcs_led = 0;
  std::uint32_t arcs_held = 0;

  const char* state() const {
    if (!info.up || !report.heard) return "down";
    return info.draining ? "draining" : "up";
  }
  const char* transport() const { return info.verbs ? "verbs" : "tcp"; }
};
std::map<ServerId, ServerRow> ServerRows(const ClusterReport& cluster);

// The arcs that one server has yet to get.
struct CopyRow {
  std::uint32_t copying = 0;
  std::uint32_t waiting = 0;
  std::vector<ServerId> sources;  // Of those being copied; sorted.
};
std::map<ServerId, CopyRow> CopyRows(const ClusterMap& map);

struct WorkerRow {
  const WorkerInfo& info;
  Iteration iteration = 0;
  Iteration behind = 0;  // How far it trails the fastest active worker of its group.
  // Whether this worker is the furthest behind, with at most half of the active workers as far.
  bool straggler = false;

  bool finished() const { return iteration == kIterationFinished; }
  bool active() const { return !info.suspended && !finished(); }
};
// In rank order.
std::vector<WorkerRow> WorkerRows(const ClusterReport& cluster, const GroupInfo& group);

}  // namespace cr::worker
