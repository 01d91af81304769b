#include "server/head/row_writer.h"

#include "server/head/full_rows.h"
#include "server/state/row_moves.h"
#include "server/updaters/plugins.h"

namespace cr::server {
namespace {

// Runs `change`, and restores the rows if a plugin's updater throws, so no write is half applied.
template <typename Change>
Result<std::vector<Key>> WithUndo(Rows& rows, std::span<const Keys> parts, Change change) {
  std::vector<FullRows> before;
  before.reserve(parts.size());
  for (const Keys& keys : parts) before.push_back(FullRows::Of(rows, keys));
  try {
    return change();
  } catch (const UpdaterFailure& failure) {
    for (const FullRows& part : before) {
      if (!part.keys.empty()) rows.Put(Keys::List(part.keys), part.floats.data());
      if (!part.absent.empty()) rows.Erase(Keys::List(part.absent));
    }
    return Fail(Code::kFailedPrecondition, "{}", failure.what());
  }
}

}  // namespace

Result<std::vector<Key>> RowWriter::Apply(WriteKind kind, const TableRun& run) {
  if (kind == WriteKind::kErase) {
    Erase(*run.spec, *run.shard, run.keys);
    return std::vector<Key>{};
  }
  const bool update = kind == WriteKind::kUpdate;
  Rows& rows = *run.shard->rows;
  return WriteRows(*run.spec, *run.shard, {&run.keys, 1}, run.hints, update, [&] {
    if (update) return rows.Update(run.keys, run.values.data(), run.hints);
    if (kind == WriteKind::kSet) {
      rows.Set(run.keys, run.values.data());
    } else {
      rows.Put(run.keys, run.values.data());
    }
    return std::vector<Key>{};
  });
}

Result<std::vector<Key>> RowWriter::Apply(const Round& round, const TableSpec& spec, Shard& shard) {
  std::vector<Keys> parts;
  for (const std::vector<Write>& rank : round) {
    for (const Write& write : rank) parts.push_back(write.keys());
  }
  // Every ring and every timing gives a round the same iteration, and so the same rounding.
  shard.rows->SeedRounding(round[0].back().ends->iteration);
  return WriteRows(spec, shard, parts, {}, /*runs_updater=*/true,
                   [&] { return UpdateWithSum(round, spec, *shard.rows); });
}

template <typename Change>
Result<std::vector<Key>> RowWriter::WriteRows(const TableSpec& spec, Shard& shard,
                                              std::span<const Keys> parts, RowHints hints,
                                              bool runs_updater, Change change) {
  Rows& rows = *shard.rows;
  state_.NoteChange(shard);
  for (const Keys& keys : parts) captures_.BeforeWrite(shard.table, rows, keys);
  for (const Keys& keys : parts) shard.BeforeChange(keys);
  Result<std::vector<Key>> overflowed =
      runs_updater && shard.plugin ? WithUndo(rows, parts, change) : change();
  if (!NeedsStamps(spec)) retention_.OnUnstampedChange(spec, shard);
  if (!overflowed.ok() || !NeedsStamps(spec)) return overflowed;

  TableRetention& retention = retention_.ForTable(shard.table, spec, shard);
  for (const Keys& keys : parts) {
    retention.MarkWritten(spec, keys, hints);
    if (!spec.retention.erases()) continue;
    // Only stored rows get stamps, and a new row that would have overflowed was never made.
    if (overflowed->empty()) {
      retention.StampWritten(spec, keys.list);
    } else {
      retention.StampWritten(spec, FullRows::StoredKeys(rows, keys));
    }
  }
  return overflowed;
}

void RowWriter::Erase(const TableSpec& spec, Shard& shard, Keys keys) {
  state_.NoteChange(shard);
  captures_.BeforeWrite(shard.table, *shard.rows, keys);
  shard.BeforeChange(keys);
  if (!NeedsStamps(spec)) {
    retention_.OnUnstampedChange(spec, shard);
    return EraseRows(state_, shard, keys);
  }
  TableRetention& retention = retention_.ForTable(shard.table, spec, shard);
  const std::vector<Key> stored =
      spec.dense() ? std::vector<Key>() : FullRows::StoredKeys(*shard.rows, keys);
  EraseRows(state_, shard, keys);
  // Erasing a row of a dense table only resets it, which counts as a write.
  spec.dense() ? retention.MarkWritten(spec, keys, {}) : retention.OnErased(spec, stored);
}

}  // namespace cr::server
