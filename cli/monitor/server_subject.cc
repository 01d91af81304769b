#include "cli/monitor/server_subject.h"

#include <span>

namespace cr::cli {
namespace {

using server::LaneStats;

constexpr std::array<const char*, server::kRefusals> kRefusalNames{
    "no_room", "invalid", "updater", "session_ended", "table_dropped"};

double InSeconds(Duration duration) { return std::chrono::duration<double>(duration).count(); }

void Add(const server::LaneCounts& lane, server::LaneCounts& sum) {
  sum.push_latency.Add(lane.push_latency);
  sum.pull_latency.Add(lane.pull_latency);
  for (std::size_t i = 0; i < server::kRefusals; ++i) sum.refused[i] += lane.refused[i];
  sum.resends += lane.resends;
  sum.clients_dropped += lane.clients_dropped;
  sum.copy_bytes += lane.copy_bytes;
  sum.rows_moved_in += lane.rows_moved_in;
  sum.rows_moved_out += lane.rows_moved_out;
}

void Add(const LaneStats::Table& lane, LaneStats::Table& sum) {
  sum.counts.rows_pushed += lane.counts.rows_pushed;
  sum.counts.rows_pulled += lane.counts.rows_pulled;
  sum.counts.staleness.Add(lane.counts.staleness);
  sum.overflowed += lane.overflowed;
  sum.memory_bytes += lane.memory_bytes;
}

LaneStats Sum(std::span<const std::shared_ptr<const LaneStats>> lanes) {
  LaneStats sum = *lanes.front();
  for (const std::shared_ptr<const LaneStats>& lane : lanes.subspan(1)) {
    sum.manager_connected = sum.manager_connected && lane->manager_connected;
    Add(lane->counts, sum.counts);
    for (const auto& [name, table] : lane->tables) Add(table, sum.tables[name]);
    sum.cold_rows += lane->cold_rows;
    sum.clients += lane->clients;
    sum.parked_pulls += lane->parked_pulls;
    sum.unread_bytes += lane->unread_bytes;
    sum.lag_deltas += lane->lag_deltas;
    sum.lag = std::max(sum.lag, lane->lag);
    sum.disk_wait = std::max(sum.disk_wait, lane->disk_wait);
    sum.free_bytes = std::min(sum.free_bytes, lane->free_bytes);
  }
  return sum;
}

void WriteCounts(const server::LaneCounts& counts, Exposition& page) {
  page.Histogram({"push_duration_seconds", "From the arrival of a push's slice to its commit."},
                 server::kLatencyBoundsUs, counts.push_latency.counts, counts.push_latency.sum,
                 1e6);
  page.Histogram(
      {"pull_duration_seconds", "From the arrival of a pull's slice to its answer, parked or not."},
      server::kLatencyBoundsUs, counts.pull_latency.counts, counts.pull_latency.sum, 1e6);
  for (std::size_t i = 0; i < server::kRefusals; ++i) {
    page.Counter({"refused_pushes_total", "Slices of pushes that were refused for good."},
                 counts.refused[i], {{"reason", kRefusalNames[i]}});
  }
  page.Counter({"resends_total", "Slices that clients were told to send again later."},
               counts.resends);
  page.Counter({"stalled_clients_total", "Connections that were closed for not reading."},
               counts.clients_dropped);
  page.Counter({"copy_sent_bytes_total", "Rows sent to new replicas."}, counts.copy_bytes);
  page.Counter({"rows_moved_in_total", "Rows that requests to arcs led here read from disk."},
               counts.rows_moved_in);
  page.Counter({"rows_moved_out_total", "Rows of arcs led here that moved out of memory."},
               counts.rows_moved_out);
}

void WriteTable(const std::string& name, const LaneStats::Table& table, Exposition& page) {
  const Exposition::Labels labels{{"table", name}};
  page.Counter({"pushed_rows_total", "Rows that this server has written as a head."},
               table.counts.rows_pushed, labels);
  page.Counter({"pulled_rows_total", "Rows that this server has read for pulls."},
               table.counts.rows_pulled, labels);
  page.Counter({"overflowed_rows_total", "Row updates left out as they would overflow."},
               table.overflowed, labels);
  page.Gauge({"table_memory_bytes", "Memory of the rows that this server holds."},
             table.memory_bytes, labels);
  const auto& staleness = table.counts.staleness;
  if (std::ranges::max(staleness.counts) == 0) return;
  page.Histogram({"pull_staleness_iterations",
                  "How far the slowest worker was behind the one that pulled, for each slice."},
                 server::kStalenessBounds, staleness.counts, staleness.sum, 1, labels);
}

}  // namespace

std::string ServerSubject::Unready() const {
  const auto lanes = Latest();
  if (lanes.empty()) return "is loading its store";
  for (const auto& lane : lanes) {
    if (lane->leaving) return "is stopping";
    if (lane->disk_hangs) return "has a disk that finishes no write";
    if (lane->caught_up) continue;
    return lane->manager_connected ? "is catching up with its chains"
                                   : "has yet to reach a manager";
  }
  return "";
}

void ServerSubject::Write(Exposition& page) const {
  const auto lanes = Latest();
  if (lanes.empty()) return;
  const LaneStats sum = Sum(lanes);
  WriteCounts(sum.counts, page);
  for (const auto& [name, table] : sum.tables) WriteTable(name, table, page);
  page.Gauge({"manager_connected", "1 while a manager has accepted this server."},
             sum.manager_connected);
  page.Gauge({"client_connections", "Connections of clients, one for each thread that they use."},
             sum.clients);
  page.Gauge({"parked_pulls", "Slices of pulls that wait for a slower worker or an earlier push."},
             sum.parked_pulls);
  page.Gauge({"unread_bytes", "Answers that have been made, and that clients have yet to read."},
             sum.unread_bytes);
  page.Gauge({"replication_lag_deltas", "Deltas of the arcs led here that have yet to commit."},
             sum.lag_deltas);
  page.Gauge({"replication_lag_seconds", "The longest that an arc led here has waited to commit."},
             InSeconds(sum.lag));
  page.Gauge({"disk_wait_seconds", "For how long writes have been under way with none finishing."},
             InSeconds(sum.disk_wait));
  page.Gauge({"cold_rows", "The rows of this server's replicas that are on disk only."},
             sum.cold_rows);
  if (memory_limit_ == 0) return;
  page.Gauge({"memory_limit_bytes", "The --memory-limit, given or found."}, memory_limit_);
  page.Gauge(
      {"memory_free_bytes", "How much rows may still grow. At 0 or less, rows move to disk."},
      sum.free_bytes);
}

}  // namespace cr::cli
