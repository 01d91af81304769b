#include "server/state/row_moves.h"

#include <algorithm>
#include <vector>

#include "core/base/probe.h"
#include "server/rows/sparse_rows.h"

namespace cr::server {

void MoveOut(ArcState& state, Shard& shard, const TableSpec& spec,
             std::span<const RowNumber> numbers) {
  if (numbers.empty()) return;
  Reached(Probe::kRowMovedOut);
  SparseRows& rows = SparseRows::Of(*shard.rows);
  const std::size_t width = rows.width();
  const bool any_stamps = shard.stamps != nullptr && shard.stamps->size() > 0;
  for (const RowNumber number : numbers) PrefetchRow(rows.pages().At(number), 1);
  BlockWriter block;
  block.Reserve(numbers.size(), width + 1 + ColdRecord::kStampFloats);
  std::vector<Key> stamped;
  for (const RowNumber number : numbers) {
    std::byte* const entry = rows.pages().At(number);
    const Key key = RowPages::KeyAt(entry);
    const std::optional<Stamp> stamp = any_stamps ? shard.stamps->Find(key) : std::nullopt;
    ExportMark mark = rows.MarkAt(number);
    if (stamp) {
      stamped.push_back(key);
      // Format 1 had no marks, and tracked every change in a stamp.
      if (mark == 0) mark = MarkOfExport(stamp->last_export);
    }
    const bool aged = stamp && spec.retention.erases();
    const std::size_t extra = aged ? 1 + ColdRecord::kStampFloats : mark != 0 ? 1 : 0;
    float* const record = block.Add(key, width + extra);
    CopyRow(RowPages::RowAt(entry), width, record);
    if (extra > 0) record[width] = mark;
    if (aged) std::ranges::copy(PackStamp(*stamp), record + width + 1);
  }
  if (any_stamps) shard.stamps->Remove(stamped);
  rows.Remove(numbers);
  state.AddColdRecords(shard, block.Finish());
  state.ChangeSummary(shard).cold_rows += numbers.size();
}

bool MoveIn(ArcState& state, Shard& shard, const TableSpec& spec, Key key,
            const ColdRecord& record) {
  SparseRows& rows = SparseRows::Of(*shard.rows);
  if (rows.index().Find(rows.pages(), key) != kNoRow) return false;
  shard.references.NoteUse(rows.Insert(key, record.row(), record.mark()));
  ShardSummary& summary = state.ChangeSummary(shard);
  summary.cold_rows -= std::min<std::uint64_t>(summary.cold_rows, 1);
  if (spec.retention.erases()) {
    state.StampsOf(shard).Put({&key, 1}, {LastWriteOf(record, summary.stamped_from)});
  }
  return true;
}

void EraseRows(ArcState& state, Shard& shard, Keys keys) {
  state.NoteChange(shard);
  if (shard.summary.has_cold_records != 0) {
    std::vector<RowNumber> numbers(keys.list.size());
    SparseRows::Of(*shard.rows).Locate(keys.list, {}, numbers.data());
    BlockWriter block;
    for (std::size_t i = 0; i < numbers.size(); ++i) {
      if (numbers[i] != kNoRow) block.Add(keys.list[i], std::size_t{0});
    }
    if (!block.empty()) state.AddColdRecords(shard, block.Finish());
  }
  shard.rows->Erase(keys);
}

void UnpackWeights(const Rows& rows, const float* stored_row, std::size_t dim, float* out) {
  thread_local std::vector<float> row;
  row.resize(rows.width());
  rows.Unpack(stored_row, row.data());
  std::copy_n(row.data(), dim, out);
}

Duration LastWriteOf(const ColdRecord& record, Duration stamped_from) {
  if (record.stamp() == nullptr) return stamped_from;
  return std::max(UnpackStamp(record.stamp()).time, stamped_from);
}

}  // namespace cr::server
