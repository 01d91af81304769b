#include "worker/admin/status_json.h"

#include <nlohmann/json.hpp>

#include "core/map/durability_names.h"
#include "core/map/filters.h"
#include "core/map/job_positions.h"
#include "worker/admin/overview.h"

namespace cr::worker {
namespace {

using chainring::Seconds;
using Json = nlohmann::ordered_json;

// Bytes that are not UTF-8 are replaced.
std::string OneLine(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Json TablesJson(const ClusterReport& cluster) {
  Json tables = Json::array();
  for (const auto& [id, table] : cluster.map.tables) {
    const TableSpec& spec = table.spec;
    if (spec.staged() || cr::IsPositionsTable(spec.name)) continue;
    const Report::Table counts = FindOrDefault(cluster.report.tables, id);
    tables.push_back(Json::object({
        {"name", spec.name},
        {"rows", counts.rows},
        {"overflowed", counts.overflowed},
        {"dim", spec.dim},
        {"dtype", DtypeName(spec.dtype)},
        {"dense", spec.dense() ? Json(spec.dense_size) : Json()},
        {"updater", spec.updater.name},
        {"settings", spec.updater.settings},
        {"init", Describe(spec.initializer)},
        {"seed", spec.seed},
        {"delay", spec.mode == Mode::kBounded ? Json(spec.delay) : Json(DescribeDelay(spec))},
        {"filters", Describe(spec.filters)},
        {"admit_after", spec.retention.admit_after},
        {"ttl", Seconds(spec.retention.ttl).count()},
        {"max_rows", spec.retention.max_rows},
        {"tracks_changes", spec.exports.tracks()},
        {"attributes", spec.attributes},
    }));
  }
  return tables;
}

// Null unless there is a rollback that no operator has acknowledged.
Json RollbackJson(const Rollback& rollback) {
  if (rollback.unacknowledged.empty()) return nullptr;
  return Json::object({{"map_version", Raw(rollback.version)}, {"arcs", rollback.unacknowledged}});
}

// The chains are in arc order, and their members run from head to tail.
Json ChainsJson(const ClusterMap& map) {
  Json chains = Json::array();
  for (const Chain& chain : map.chains) {
    Json in_sync = Json::array();
    Json syncing = Json::array();
    for (const Member& member : chain.members) {
      (member.in_sync ? in_sync : syncing).emplace_back(Raw(member.server));
    }
    chains.push_back(
        Json::object({{"epoch", Raw(chain.epoch)}, {"in_sync", in_sync}, {"syncing", syncing}}));
  }
  return chains;
}

}  // namespace

std::string StatusJson(const ClusterReport& cluster) {
  Json servers = Json::array();
  for (const auto& [id, server] : ServerRows(cluster)) {
    servers.push_back(Json::object({
        {"id", Raw(id)},
        {"address", server.info.address},
        {"pid", server.info.pid},
        {"state", server.state()},
        {"transport", server.transport()},
        {"zone", server.info.zone},
        {"threads", server.info.lanes},
        {"arcs_led", server.arcs_led},
        {"arcs_held", server.arcs_held},
        {"rows_led", server.report.rows_led},
        {"memory_bytes", server.report.memory_bytes},
        {"copies_sent", server.report.copies_sent},
        {"slow", server.report.slow},
        {"full", server.report.full},
        {"disk_full", server.report.disk_full},
        {"arcs_held_back", server.report.arcs_held_back},
    }));
  }
  Json workers = Json::array();
  for (const auto& [id, group] : cluster.map.groups) {
    for (const WorkerRow& row : WorkerRows(cluster, group)) {
      workers.push_back(Json::object({
          {"group", group.name},
          {"rank", row.info.rank},
          {"process", cluster.map.sessions.at(row.info.session).label},
          {"iteration", row.iteration},
          {"suspended", row.info.suspended},
          {"straggler", row.straggler},
      }));
    }
  }
  const Settings& settings = cluster.map.settings();
  return OneLine({
      {"healthy", cluster.report.healthy},
      {"problems", cluster.report.problems},
      {"rollback", RollbackJson(cluster.map.root.rollback)},
      {"cluster", fmt::format("{:016x}", Raw(cluster.map.cluster))},
      {"map_version", Raw(cluster.map.version)},
      {"arcs", settings.arcs},
      {"replicas", settings.replicas},
      {"min_copies", settings.min_copies},
      {"durability", DurabilityName(settings.durability)},
      {"flush_seconds", Seconds(settings.flush_interval).count()},
      {"failure_timeout", Seconds(settings.failure_timeout).count()},
      {"copy_rate", settings.copy_bytes_per_second},
      {"servers", servers},
      {"tables", TablesJson(cluster)},
      {"workers", workers},
      {"chains", ChainsJson(cluster.map)},
  });
}

std::string TableListJson(const ClusterReport& cluster) {
  return OneLine(Json::object({{"tables", TablesJson(cluster)}}));
}

}  // namespace cr::worker
