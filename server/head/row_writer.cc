#include "server/head/row_writer.h"

#include <algorithm>

#include "server/head/full_rows.h"
#include "server/updaters/plugins.h"

namespace cr::server {
namespace {

// Runs `change`, and puts the rows back if their updater throws.
template <typename Change>
Result<std::vector<Key>> Undoably(Rows& rows, std::span<const Keys> parts, Change change) {
  std::vector<WholeRows> before;
  before.reserve(parts.size());
  for (const Keys& keys : parts) before.push_back(WholeRows::Of(rows, keys));
  try {
    return change();
  } catch (const UpdaterFailure& failure) {
    for (const WholeRows& part : before) {
      if (!part.keys.empty()) rows.Put(Keys::List(part.keys), part.floats.data());
      if (!part.absent.empty()) rows.Erase(Keys::List(part.absent));
    }
    return Fail(Code::kFailedPrecondition, "{}", failure.what());
  }
}

bool NeedsAdmission(const Write& write, const TableSpec& spec) {
  return spec.retention.admit_after != 0 && write.kind == Write::Kind::kUpdate &&
         write.keys.count != 0;
}

}  // namespace

std::uint64_t Editor::SketchBytesFor(const Write& write, const TableSpec& spec) const {
  if (!NeedsAdmission(write, spec) || sketches_.contains(write.table)) return 0;
  return spec.retention.sketch_bytes / map_.settings().arcs;
}

void Editor::Admit(Write& write, const TableSpec& spec, const Shard& shard) {
  const std::size_t count = write.keys.count;
  if (!NeedsAdmission(write, spec)) return;
  Sketch& sketch = sketches_.try_emplace(write.table, SketchBytesFor(write, spec)).first->second;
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

Result<std::vector<Key>> Editor::Apply(const Write& write, const TableSpec& spec, Shard& shard) {
  if (write.keys.count == 0) return std::vector<Key>{};
  if (write.kind == Write::Kind::kErase) {
    Erase(write.table, spec, shard, write.keys);
    return std::vector<Key>{};
  }
  const bool update = write.kind == Write::Kind::kUpdate;
  return WriteRows(write.table, spec, shard, {&write.keys, 1}, update, [&] {
    if (update) return shard.rows->Update(write.keys, write.values.data());
    if (write.kind == Write::Kind::kSet) {
      shard.rows->Set(write.keys, write.values.data());
    } else {
      shard.rows->Put(write.keys, write.values.data());
    }
    return std::vector<Key>{};
  });
}

Result<std::vector<Key>> Editor::Apply(const Rounds::Round& round, const TableSpec& spec,
                                       Shard& shard) {
  std::vector<Keys> parts;
  for (const std::vector<Write>& rank : round) {
    for (const Write& write : rank) parts.push_back(write.keys);
  }
  return WriteRows(round[0][0].table, spec, shard, parts, true,
                   [&] { return ApplyRound(round, spec.dim, *shard.rows); });
}

template <typename Change>
Result<std::vector<Key>> Editor::WriteRows(TableId table, const TableSpec& spec, Shard& shard,
                                           std::span<const Keys> parts, bool runs_updater,
                                           Change change) {
  Rows& rows = *shard.rows;
  for (const Keys& keys : parts) captures_.BeforeWrite(table, rows, keys);
  Result<std::vector<Key>> left_out =
      runs_updater && shard.plugin ? Undoably(rows, parts, change) : change();
  if (!Retention::Applies(spec)) Retention::OnUnstampedChange(state_, shard, spec);
  if (!left_out.ok() || !Retention::Applies(spec)) return left_out;

  Retention& retention = RetentionOf(table, spec, shard);
  for (const Keys& keys : parts) {
    // A new row that would have overflowed was never made.
    if (left_out->empty() && !keys.list.empty()) {
      retention.OnWritten(spec, keys.list);
    } else {
      retention.OnWritten(spec, WholeRows::Of(rows, keys, false).keys);
    }
  }
  return left_out;
}

void Editor::Erase(TableId table, const TableSpec& spec, Shard& shard, Keys keys) {
  captures_.BeforeWrite(table, *shard.rows, keys);
  if (!Retention::Applies(spec)) {
    Retention::OnUnstampedChange(state_, shard, spec);
    return shard.rows->Erase(keys);
  }
  const std::vector<Key> stored = WholeRows::Of(*shard.rows, keys, false).keys;
  shard.rows->Erase(keys);
  Retention& retention = RetentionOf(table, spec, shard);
  // A dense table's row stays, with its initial value.
  spec.dense() ? retention.OnWritten(spec, stored) : retention.OnErased(spec, stored);
}

Retention& Editor::RetentionOf(TableId table, const TableSpec& spec, Shard& shard) {
  if (const auto found = retentions_.find(table); found != retentions_.end()) return found->second;
  const std::uint64_t arcs = map_.settings().arcs;
  const std::uint64_t max_rows = spec.retention.max_rows;
  const Retention::Bounds bounds{max_rows / arcs + (Raw(arc_) < max_rows % arcs ? 1 : 0),
                                 tombstones_min_ / arcs};
  const auto before_erase = [this, table, &shard](Keys keys) {
    captures_.BeforeWrite(table, *shard.rows, keys);
  };
  return retentions_.try_emplace(table, state_, shard, bounds, before_erase).first->second;
}

void Editor::OnTick(Duration elapsed, std::int64_t free) {
  captures_.OnTick(elapsed, free < 0);
  for (const auto& [table, shard] : state_.shards()) {
    if (shard.stamps == nullptr) continue;
    const TableSpec& spec = *map_.Find(table);
    if (spec.staged()) continue;  // Its rows begin to age once it is in use.
    Retention& retention = RetentionOf(table, spec, state_.Open(table, map_));
    if (free < 0) retention.ForgetChanges(spec);
    retention.OnTick(spec, elapsed, free <= 0);
  }
}

void Editor::OnMapChanged() {
  const auto dropped = [&](const auto& entry) { return map_.Find(entry.first) == nullptr; };
  std::erase_if(retentions_, dropped);
  std::erase_if(sketches_, dropped);
}

}  // namespace cr::server
