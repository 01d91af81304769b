#include "server/head/admission/write_admission.h"

#include "core/base/probe.h"
#include "server/head/admission/position_check.h"

namespace cr::server {
namespace {

// A session's clock travels in every delta that the session writes to, so it must stay small.
constexpr std::size_t kClockSegmentsMax = 65536;

std::uint64_t DeltaBytes(const TableRun& run) {
  return run.keys.count * (sizeof(Key) + run.shard->rows->width() * sizeof(float));
}

}  // namespace

Admission WriteAdmission::AdmitWrite(Write& write) {
  if (write.ends && write.ends->range != kAllKeys) LimitClockSegments(write);
  if (write.kind == WriteKind::kErase) return Admission::kAdmitted;
  for (TableRun& run : write.runs) {
    if (write.kind != WriteKind::kLoad || run.keys.count == 0) continue;
    const std::size_t width = run.shard->rows->width();
    if (run.values.size() == run.keys.count * width) continue;
    write.Refuse(run, Fail(Code::kInvalidArgument,
                           "a row of table '{}' has {} floats with its state, not {}",
                           run.spec->name, width, run.values.size() / run.keys.count));
  }
  std::uint64_t bytes = 0;
  for (const TableRun& run : write.runs) {
    if (run.keys.count > 0) bytes += DeltaBytes(run);
  }
  if (bytes > 0 && replica_.disk_full()) {
    write.Refuse(Fail(Code::kResourceExhausted,
                      "a server's disk is nearly full, so pushes are refused; free space there, "
                      "erase rows or drop a table, and push again"));
  }
  memory_.NoteGrowth(bytes);
  const bool limited = !memory_.HasPlentyFor(bytes);
  // A rank is never held back: it would wait for a commit that needs its own push, a deadlock.
  const bool may_wait = limited && write.sequential_table == TableId{};
  if (may_wait && MustWait(write)) return Admission::kRetryLater;
  const bool positioned = HasPosition(write);
  if (positioned) CheckPosition(write);
  for (TableRun& run : write.runs) {
    // A position takes no lasting memory, and a full server must still update the rows it has.
    if (positioned && &run == &write.runs.back()) break;
    if (run.keys.count == 0 || (!limited && run.spec->retention.admit_after == 0)) continue;
    AdmitRows(write, run);
    if (may_wait) memory_.NoteInTransit(DeltaBytes(run));
  }
  // A position must not advance without its rows.
  if (positioned && !write.refusal.ok()) write.runs = {};
  return Admission::kAdmitted;
}

void WriteAdmission::LimitClockSegments(Write& write) {
  const TableSpec* spec = map_.Find(write.ends->table);
  if (spec == nullptr) return;
  const SessionRecord* record = state_.Open(write.ends->table, map_).Find(write.session);
  if (record == nullptr || record->clock.segments().size() < kClockSegmentsMax) return;
  write.Refuse(Fail(Code::kResourceExhausted,
                    "a worker may keep at most {} ranges of table '{}' at different iterations",
                    kClockSegmentsMax, spec->name));
  write.ends->iteration = 0;  // A refused write still raises the clock, which must not split.
}

bool WriteAdmission::MustWait(const Write& write) const {
  Rows::Growth growth;
  std::uint64_t delta_bytes = 0;
  for (const TableRun& run : write.runs) {
    if (run.keys.count == 0) continue;
    growth.bytes += ChainMemory::PinnedGrowth(run.keys, *run.shard).bytes;
    delta_bytes += DeltaBytes(run);
  }
  return delta_bytes > 0 && (memory_.NeedsFreshReport(growth) || memory_.Congested(delta_bytes));
}

void WriteAdmission::AdmitRows(Write& write, TableRun& run) {
  // Without a sketch nothing can be counted, so the write may change only rows that exist.
  const std::uint64_t sketch_bytes = new_keys_.NewSketchBytes(write, run);
  const bool has_sketch = memory_.TryReserveAtHead(sketch_bytes) || spiller_.MakeRoom(sketch_bytes);
  if (has_sketch) new_keys_.Filter(write, run);
  const Rows::Growth growth = ChainMemory::PinnedGrowth(run.keys, *run.shard);
  if (has_sketch ? memory_.TryReserve(growth) || spiller_.MakeRoom(growth.bytes)
                 : !run.shard->rows->GrowthOf(run.keys).adds_rows) {
    return;
  }
  Reached(Probe::kNoRoomForRows);
  memory_.NoteRefusal(growth.bytes);
  write.Refuse(run, Fail(Code::kResourceExhausted,
                         "a server is at its memory limit, so table '{}' takes no new rows: its {} "
                         "cannot move to disk; add servers, raise --memory-limit, or drop a table",
                         run.spec->name, has_sketch ? "dense rows" : "counts of new keys"));
}

}  // namespace cr::server
