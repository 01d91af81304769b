#include "server/head/admission/new_key_filter.h"

#include <algorithm>
#include <memory>

namespace cr::server {
namespace {

bool NeedsFilter(const Write& write, const TableSpec& spec) {
  return spec.retention.admit_after != 0 && write.kind == Write::Kind::kUpdate &&
         write.keys.count != 0;
}

}  // namespace

std::uint64_t NewKeyFilter::NewSketchBytes(const Write& write, const TableSpec& spec) const {
  if (!NeedsFilter(write, spec) || sketches_.contains(write.table)) return 0;
  return spec.retention.sketch_bytes / map_.settings().arcs;
}

void NewKeyFilter::Filter(Write& write, const TableSpec& spec, const Shard& shard) {
  const std::size_t count = write.keys.count;
  if (!NeedsFilter(write, spec)) return;
  Sketch& sketch = sketches_.try_emplace(write.table, NewSketchBytes(write, spec)).first->second;
  const auto admitted = std::make_unique<bool[]>(count);
  shard.rows->Get(write.keys, admitted.get(), nullptr);
  std::size_t kept = 0;
  for (std::size_t i = 0; i < count; ++i) {
    admitted[i] = admitted[i] || sketch.Add(write.keys[i]) >= spec.retention.admit_after;
    kept += admitted[i] ? 1 : 0;
  }
  if (kept == count) return;

  const Buffer memory(kept * (sizeof(Key) + spec.dim * sizeof(float)));
  auto* const keys = reinterpret_cast<Key*>(memory.data());
  auto* const values = reinterpret_cast<float*>(keys + kept);
  for (std::size_t i = 0, to = 0; i < count; ++i) {
    if (!admitted[i]) continue;
    keys[to] = write.keys[i];
    std::copy_n(&write.values[i * spec.dim], spec.dim, values + to++ * spec.dim);
  }
  write.keys = Keys::List({keys, kept});
  write.values = {values, kept * spec.dim};
  write.memory = memory.Share();
}

void NewKeyFilter::ForgetDroppedTables() {
  std::erase_if(sketches_, [&](const auto& entry) { return map_.Find(entry.first) == nullptr; });
}

}  // namespace cr::server
