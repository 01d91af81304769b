#include "cli/monitor/manager_subject.h"

namespace cr::cli {
namespace {

using membership::ClusterStats;

constexpr std::array<const char*, Raw(membership::ArcState::kDown) + 1> kArcStateNames{
    "healthy", "moving", "degraded", "stalled", "down"};

void WriteServer(const ClusterStats::Server& server, Exposition& page) {
  const Exposition::Labels labels{{"server", std::to_string(Raw(server.id))},
                                  {"address", server.address}};
  page.Gauge({"server_up", "1 if the manager hears the server."}, server.up, labels);
  page.Gauge({"server_slow", "1 if the server keeps being far later than the others."}, server.slow,
             labels);
  page.Gauge({"server_full", "1 if the server's memory limit has pushes refused."}, server.full,
             labels);
  page.Gauge({"server_disk_full", "1 if the server's full disk has pushes refused."},
             server.disk_full, labels);
  page.Gauge({"server_arcs_held_back", "Arcs revived without updates that the server holds."},
             server.arcs_held_back, labels);
  page.Gauge({"server_arcs_led", "Chains whose head is the server."}, server.arcs_led, labels);
  page.Gauge({"server_arcs_held", "Chains that the server is in."}, server.arcs_held, labels);
  page.Gauge({"server_rows_led", "Rows of the arcs that the server leads."}, server.rows_led,
             labels);
}

void WriteCluster(const ClusterStats& cluster, Exposition& page) {
  page.Gauge({"healthy", "1 if every arc has its full chain in sync, and no move is pending."},
             cluster.healthy);
  page.Gauge({"map_version", "The version of the cluster's map."}, Raw(cluster.map_version));
  for (std::size_t i = 0; i < kArcStateNames.size(); ++i) {
    page.Gauge({"arcs", "Arcs, each under its worst state."}, cluster.arcs[i],
               {{"state", kArcStateNames[i]}});
  }
  page.Gauge({"arcs_rolled_back", "Arcs of rollbacks that no operator has acknowledged."},
             cluster.arcs_rolled_back);
  page.Gauge({"copies_in_progress", "Arcs with a new member that is catching up."}, cluster.copies);
  page.Gauge({"sessions", "Open sessions, of workers and of other writers."}, cluster.sessions);
  for (const ClusterStats::Server& server : cluster.servers) WriteServer(server, page);
  for (const ClusterStats::Table& table : cluster.tables) {
    page.Gauge({"table_rows", "Rows of the table, each counted once."}, table.rows,
               {{"table", table.name}});
  }
  for (const ClusterStats::Group& group : cluster.groups) {
    page.Gauge({"group_workers", "Workers in the group."}, group.workers, {{"group", group.name}});
    for (const ClusterStats::Worker& worker : group.active) {
      page.Gauge({"worker_iteration", "Of a worker that is neither suspended nor finished."},
                 worker.iteration, {{"group", group.name}, {"rank", std::to_string(worker.rank)}});
    }
  }
}

}  // namespace

std::string ManagerSubject::Unready() const {
  const auto latest = Latest();
  return latest.empty() ? "is loading its store" : latest.front()->unready;
}

void ManagerSubject::Write(Exposition& page) const {
  const auto latest = Latest();
  if (latest.empty()) return;
  const membership::ManagerStats& stats = *latest.front();
  page.Gauge({"manager_leader", "1 if this manager leads, and 0 if it is a standby."}, stats.leads);
  // A standby has these too, so that the first incident after a takeover shows as an increase.
  const membership::Incidents& incidents = stats.incidents;
  page.Counter(
      {"server_failures_total", "Servers that went down without being stopped or drained."},
      incidents.server_failures);
  page.Counter({"failovers_total", "Arcs whose head failed and was replaced."},
               incidents.failovers);
  page.Counter({"rollbacks_total", "Revivals that may have lost acknowledged updates."},
               incidents.rollbacks);
  page.Counter({"sessions_expired_total", "Workers and other writers removed for their silence."},
               incidents.sessions_expired);
  if (stats.cluster) WriteCluster(*stats.cluster, page);
}

}  // namespace cr::cli
