#include "server/head/retention.h"

namespace cr::server {

TableRetention& Retention::ForTable(TableId table, const TableSpec& spec, Shard& shard) {
  if (const auto found = tables_.find(table); found != tables_.end()) return found->second;
  const std::uint64_t arcs = map_.settings().arcs;
  const std::uint64_t max_rows = spec.retention.max_rows;
  const TableRetention::Bounds bounds{max_rows / arcs + (Raw(arc_) < max_rows % arcs ? 1 : 0),
                                      tombstones_min_ / arcs};
  const auto before_erase = [this, table, &shard](Keys keys) {
    captures_.BeforeWrite(table, *shard.rows, keys);
  };
  return tables_.try_emplace(table, state_, shard, bounds, before_erase).first->second;
}

void Retention::OnTick(Duration elapsed, std::int64_t free_bytes) {
  for (Shard* shard : state_.stamped_shards()) {
    const TableSpec& spec = *map_.Find(shard->table);
    if (spec.staged()) continue;  // A staged table's rows begin to age once it is published.
    TableRetention& retention = ForTable(shard->table, spec, *shard);
    if (free_bytes < 0) retention.ForgetChanges(spec);
    retention.OnTick(spec, elapsed, /*memory_full=*/free_bytes <= 0);
  }
}

void Retention::ForgetDroppedTables() {
  std::erase_if(tables_, [&](const auto& entry) { return map_.Find(entry.first) == nullptr; });
}

}  // namespace cr::server
