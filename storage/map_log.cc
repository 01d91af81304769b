#include "storage/map_log.h"

#include "core/base/limits.h"
#include "storage/keys.h"

namespace cr::storage {

Result<MapCache> MapLog::Load(Disk& disk) const {
  MapCache cache;
  Status fault;
  const auto apply = [&](std::string_view, const Result<Bytes>& value) {
    const Result<MapChanges> changes = value.ok() ? cache.Apply(*value) : value.status();
    if (!changes.ok() || !changes->applied) {
      fault = Fail(Code::kDataLoss, "the stored cluster map is damaged after version {}",
                   Raw(cache.map().version));
    }
    return fault.ok();
  };
  CR_RETURN_IF_ERROR(disk.Scan(Space::kMeta, prefix_, KeyAfter(prefix_), apply));
  CR_RETURN_IF_ERROR(fault);
  return cache;
}

void MapLog::Append(const ClusterMap& map, const Bytes& update, WriteBatch& batch) {
  if (update.size() >= bytes_until_replace_) {
    Replace(map, batch);
    return;
  }
  bytes_until_replace_ -= update.size();
  batch.puts.push_back({Space::kMeta, MakeKey(prefix_, Raw(map.version)), {update}});
}

void MapLog::Replace(const ClusterMap& map, WriteBatch& batch) {
  // A batch erases before it puts, so its earlier puts to this log would survive the erasure.
  std::erase_if(batch.puts, [&](const WriteBatch::Put& put) {
    return put.space == Space::kMeta && put.key.starts_with(prefix_);
  });
  const Bytes full_map = EncodeUpdate({}, map);
  batch.erases.push_back({Space::kMeta, prefix_, KeyAfter(prefix_)});
  batch.puts.push_back({Space::kMeta, MakeKey(prefix_, Raw(map.version)), {full_map}});
  bytes_until_replace_ = 2 * full_map.size() + 16 * kKiB;
}

}  // namespace cr::storage
