#include "server/head/admission/new_key_filter.h"

#include <algorithm>
#include <memory>

namespace cr::server {
namespace {

bool NeedsFilter(const Write& write, const TableRun& run) {
  return run.spec->retention.admit_after != 0 && write.kind == WriteKind::kUpdate &&
         run.keys.count != 0;
}

}  // namespace

std::uint64_t NewKeyFilter::NewSketchBytes(const Write& write, const TableRun& run) const {
  if (!NeedsFilter(write, run) || sketches_.contains(run.table)) return 0;
  return run.spec->retention.sketch_bytes / map_.settings().arcs;
}

void NewKeyFilter::Filter(Write& write, TableRun& run) {
  const std::size_t count = run.keys.count;
  if (!NeedsFilter(write, run)) return;
  Sketch& sketch = sketches_.try_emplace(run.table, NewSketchBytes(write, run)).first->second;
  const auto admitted = std::make_unique<bool[]>(count);
  run.shard->rows->Get(run.keys, admitted.get(), nullptr);
  std::size_t kept = 0;
  for (std::size_t i = 0; i < count; ++i) {
    admitted[i] = admitted[i] || sketch.Add(run.keys[i]) >= run.spec->retention.admit_after;
    kept += admitted[i] ? 1 : 0;
  }
  if (kept == count) return;

  const Buffer memory(kept * (sizeof(Key) + run.spec->dim * sizeof(float)));
  auto* const keys = reinterpret_cast<Key*>(memory.data());
  auto* const values = reinterpret_cast<float*>(keys + kept);
  for (std::size_t i = 0, to = 0; i < count; ++i) {
    if (!admitted[i]) continue;
    keys[to] = run.keys[i];
    std::copy_n(&run.values[i * run.spec->dim], run.spec->dim, values + to++ * run.spec->dim);
  }
  run.keys = Keys::List({keys, kept});
  run.values = {values, kept * run.spec->dim};
  run.hints = {};
  write.rewritten.push_back(memory.Share());
}

void NewKeyFilter::OnMapChanged() {
  std::erase_if(sketches_, [&](const auto& entry) {
    const TableSpec* spec = map_.Find(entry.first);
    return spec == nullptr || spec->retention.admit_after == 0 ||
           spec->retention.sketch_bytes / map_.settings().arcs != entry.second.bytes_asked();
  });
}

}  // namespace cr::server
