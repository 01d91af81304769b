#include "server/head/retention.h"

namespace cr::server {

TableRetention& Retention::ForTable(TableId table, const TableSpec& spec, Shard& shard) {
  if (const auto found = tables_.find(table); found != tables_.end()) return found->second;
  const std::uint64_t arcs = map_.settings().arcs;
  const std::uint64_t max_rows = spec.retention.max_rows;
  const TableRetention::Bounds bounds{max_rows / arcs + (Raw(arc_) < max_rows % arcs ? 1 : 0),
                                      tuning_.tombstones_min / arcs, tuning_.page_bytes};
  const auto before_erase = [this, table, &shard](Keys keys) {
    captures_.BeforeWrite(table, *shard.rows, keys);
    shard.BeforeChange(keys);
  };
  return tables_.try_emplace(table, state_, shard, spec, bounds, fetcher_, before_erase)
      .first->second;
}

void Retention::OnTick(Duration elapsed, bool out_of_memory, bool chain_keeps_up) {
  for (Shard* shard : state_.stamped_shards()) {
    const TableSpec& spec = *map_.Find(shard->table);
    if (spec.staged()) continue;  // A staged table's rows begin to age once it is published.
    TableRetention& retention = ForTable(shard->table, spec, *shard);
    if (out_of_memory) retention.ForgetChanges(spec);
    retention.OnTick(spec, elapsed, chain_keeps_up);
  }
}

void Retention::Resume(bool chain_keeps_up) {
  for (auto& [table, retention] : tables_) retention.Resume(*map_.Find(table), chain_keeps_up);
}

void Retention::OnMapChanged() {
  std::erase_if(tables_, [&](const auto& entry) {
    const TableSpec* spec = map_.Find(entry.first);
    return spec == nullptr || !entry.second.IsFor(*spec);
  });
}

}  // namespace cr::server
