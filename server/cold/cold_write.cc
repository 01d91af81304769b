#include "server/cold/cold_write.h"

namespace cr::server {

Status WriteCold(storage::ColdStore& store, const ColdWrite& write) {
  CR_RETURN_IF_ERROR(store.Erase(write.erases));
  if (write.layers.empty()) return Ok();
  return store.Write([&](storage::ColdStore::Batch& batch) {
    for (const ColdWrite::Layer& layer : write.layers) {
      batch.Put(ColdKey(layer.copy, {}).text(),
                {reinterpret_cast<const char*>(&layer.through), sizeof(layer.through)});
      layer.changes->WriteTo(layer.copy, batch);
    }
  });
}

Result<std::optional<Position>> ReadStoredThrough(storage::ColdStore& store, const ColdCopy& copy) {
  const ColdKey key(copy, {});
  std::optional<Position> through;
  CR_RETURN_IF_ERROR(store.Get(std::array{key.text()}, [&](std::size_t, std::string_view value) {
    value.copy(reinterpret_cast<char*>(&through.emplace()), sizeof(Position));
  }));
  return through;
}

Status EraseUnwanted(storage::ColdStore& store,
                     absl::FunctionRef<bool(const ColdCopy&, TableId)> wanted) {
  std::vector<storage::ColdStore::Range> unwanted;
  for (std::string next;;) {
    const std::unique_ptr<storage::ColdStore::Cursor> at =
        store.Read({next, storage::KeyAfter("")});
    if (!at->Next()) {
      CR_RETURN_IF_ERROR(at->status());
      return store.Erase(unwanted);
    }
    const ColdCopy copy = ColdKey::CopyOf(at->key());
    const TableId table = ColdKey::TableOf(at->key());
    const bool copy_wanted = wanted(copy, {});
    const storage::ColdStore::Range range = copy_wanted ? copy.Range(table) : copy.Range();
    if (!copy_wanted || !wanted(copy, table)) unwanted.push_back(range);
    next = std::max(range.end, std::string(at->key()) + '\0');
  }
}

}  // namespace cr::server
