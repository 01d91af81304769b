#include "server/lane/collect_stats.h"
#include "core/map/job_positions.h"

#include <algorithm>

namespace cr::server {

LaneStats CollectArcStats(const ArcTable& arcs, const ArcContext& context) {
  LaneStats stats{.counts = context.counters.counts(),
                  .clients = context.replies.clients(),
                  .disk_wait = context.journal.disk_wait(),
                  .free_bytes = context.memory.free_bytes()};
  std::map<TableId, std::uint64_t> memory_bytes;
  for (const auto& [id, arc] : arcs) {
    for (const auto& [table, shard] : arc->contents().shards()) {
      stats.cold_rows += shard.summary.cold_rows;
      memory_bytes[table] +=
          shard.rows->MemoryBytes() + (shard.stamps ? shard.stamps->MemoryBytes() : 0);
    }
    if (const Head* head = arc->head()) {
      stats.parked_pulls += head->parked_reads();
      stats.lag_deltas += head->commits().lag_deltas();
      stats.lag = std::max(stats.lag, head->commits().lag());
    }
  }
  for (const auto& [id, table] : context.map.tables) {
    if (table.spec.staged() || IsPositionsTable(table.spec.name)) continue;
    const auto overflowed = context.overflowed.find(id);
    stats.tables[table.spec.name] = {
        context.counters.CountsOf(id),
        overflowed == context.overflowed.end() ? 0 : overflowed->second, memory_bytes[id]};
  }
  return stats;
}

bool InSyncWherePlaced(const ArcContext& context, std::uint32_t lane) {
  const ClusterMap& map = context.map;
  const ServerId self = context.self.server;
  if (self == ServerId{} || !map.Find(self)->up) return false;
  for (std::size_t arc = lane; arc < map.chains.size(); arc += context.identity.lanes) {
    const Chain& chain = map.chains[arc];
    if (std::ranges::find(chain.target, self) == chain.target.end()) continue;
    const Member* member = chain.Find(self);
    if (member == nullptr || !member->in_sync || !map.Alive(*member)) return false;
  }
  return true;
}

}  // namespace cr::server
