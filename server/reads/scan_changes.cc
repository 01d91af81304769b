#include "server/reads/scan_changes.h"

#include <vector>

#include "server/rows/least_keys.h"

namespace cr::server {

Result<std::size_t> ScanChanges(const Shard& shard, const TableSpec& spec, std::uint32_t since,
                                KeyRange range, std::size_t rows_max, ByteWriter& out) {
  const Stamps* stamps = shard.stamps.get();
  if (since > spec.exports.last || (stamps != nullptr && since <= stamps->summary().forgotten)) {
    return Fail(Code::kOutOfRange, "table '{}' no longer knows all that changed since that export",
                spec.name);
  }
  if (stamps == nullptr || rows_max == 0) return 0;

  LeastKeys least(range, rows_max);
  stamps->VisitAll([&](Key key, const Stamp& stamp) {
    if (stamp.last_export >= since) least.Offer(key, nullptr);
  });
  const std::vector<Key> keys = least.TakeKeys();
  if (keys.empty()) return 0;
  out.PutArray(std::span<const Key>(keys));
  shard.rows->Pull(Keys::List(keys), out.Extend<float>(keys.size() * spec.dim).data());
  const std::span<bool> erased = out.Extend<bool>(keys.size());
  shard.rows->Get(Keys::List(keys), erased.data(), nullptr);
  for (bool& flag : erased) flag = !flag && !spec.dense();
  return keys.size();
}

}  // namespace cr::server
