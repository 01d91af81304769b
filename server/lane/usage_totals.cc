#include "server/lane/usage_totals.h"

#include <utility>

namespace cr::server {

bool UsageTotals::Update(const ArcTable& arcs, const ClusterMap& map) {
  // Only a new map changes the tables, or the arcs that the lane leads.
  bool anew = std::exchange(counted_under_, map.version) != map.version;
  for (const auto& [id, arc] : arcs) anew = anew || arc->contents().shards_lost();
  bool changed = anew;
  if (anew) {
    rows_.clear();
    memory_bytes_ = movable_bytes_ = 0;
  }
  for (const auto& [id, arc] : arcs) {
    const auto add = [&, leads = arc->leads()](TableId table, const ShardUsage& before,
                                               const ShardUsage& now) {
      memory_bytes_ += now.bytes - before.bytes;
      movable_bytes_ += now.movable_bytes - before.movable_bytes;
      if (!leads || now.rows == before.rows || map.Find(table)->dense()) return;
      rows_[table] += now.rows - before.rows;
      changed = true;
    };
    anew ? arc->contents().MeasureAll(add) : arc->contents().MeasureChanged(add);
    if (anew && arc->leads()) CountDenseRows(id, map);
  }
  return changed;
}

// A dense table has all its rows, also on arcs that nobody has touched.
void UsageTotals::CountDenseRows(ArcId arc, const ClusterMap& map) {
  for (const auto& [id, table] : map.tables) {
    if (const auto keys = map.ring().DenseKeys(arc, table.spec.dense_size)) {
      rows_[id] += keys->last - keys->first + 1;
    }
  }
}

}  // namespace cr::server
