#include "server/head/admission/write_admission.h"

#include "core/base/probe.h"

namespace cr::server {
namespace {

// A session's clock travels in every delta that the session writes to, so it must stay small.
constexpr std::size_t kClockSegmentsMax = 65536;

}  // namespace

Admission WriteAdmission::AdmitWrite(Write& write, const TableSpec& spec, const Shard& shard,
                                     const SessionRecord* record) {
  if (write.ends && write.ends->range != kAllKeys && record != nullptr &&
      record->clock.segments().size() >= kClockSegmentsMax) {
    write.refusal =
        Fail(Code::kResourceExhausted,
             "a worker may keep at most {} ranges of table '{}' at different iterations",
             kClockSegmentsMax, spec.name);
    write.ends->iteration = 0;  // A refused write still raises the clock, which must not split.
  }
  const std::size_t width = shard.rows->width();
  if (write.kind == Write::Kind::kLoad && write.values.size() != write.keys.count * width) {
    write.refusal =
        Fail(Code::kInvalidArgument, "a row of table '{}' has {} floats with its state, not {}",
             spec.name, width, write.values.size() / write.keys.count);
  }
  if (!write.refusal.ok()) write.Refuse(write.refusal);
  if (write.kind == Write::Kind::kErase || write.keys.count == 0) return Admission::kAdmitted;
  return AdmitRows(write, spec, shard);
}

Admission WriteAdmission::AdmitRows(Write& write, const TableSpec& spec, const Shard& shard) {
  Rows::Growth growth = memory_.EstimateGrowth(write.keys, spec, shard);
  const std::size_t count = write.keys.count;
  // A rank is never held back: it would wait for a commit that needs its own push, a deadlock.
  const bool may_wait = spec.mode != Mode::kSequential;
  if (may_wait && (memory_.NeedsFreshReport(growth) || memory_.Congested(count, shard))) {
    return Admission::kRetryLater;
  }

  // Without a sketch nothing can be counted, so the write may change only rows that exist.
  const bool has_sketch = memory_.TryReserveAtHead(new_keys_.NewSketchBytes(write, spec));
  if (has_sketch) new_keys_.Filter(write, spec, shard);
  if (write.keys.count != count) growth = memory_.EstimateGrowth(write.keys, spec, shard);
  if (has_sketch ? !memory_.TryReserve(growth) : shard.rows->GrowthOf(write.keys).adds_rows) {
    Reached(Probe::kNoRoomForRows);
    write.Refuse(
        Fail(Code::kResourceExhausted,
             "a server is at its memory limit, so table '{}' takes no new rows; add servers, "
             "raise --memory-limit, or erase rows",
             spec.name));
  }
  if (may_wait) memory_.NoteInTransit(write.keys.count, shard);
  return Admission::kAdmitted;
}

}  // namespace cr::server
