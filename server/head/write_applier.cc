#include "server/head/write_applier.h"

#include <algorithm>
#include <string>
#include <utility>

#include "core/base/counting.h"
#include "core/map/weights.h"

namespace cr::server {
namespace {

// Returns the end of the message for an overflow: other remedies, and the table's limit.
std::string FurtherRemedy(const TableSpec& spec) {
  if (Counts(spec.updater, spec.dtype)) {
    return fmt::format(
        "; a float32 counts exactly only up to {:.0f}, so spread a larger count over several keys, "
        "or pull it and push its negative to start again",
        kCountExactMax);
  }
  std::string remedy = spec.updater.settings.contains("lr") ? " or lower the learning rate" : "";
  if (spec.dtype != Precision::kFp16) return remedy;
  return fmt::format("{}; float16 holds at most {}", remedy, WeightMax(spec.dtype));
}

// Fails `write` if `keys` has one of the `overflowed` keys, which are sorted. The write's other
// rows stay applied: a push spans arcs, so undoing one slice would make the result depend on the
// ring.
void FailIfOverflowed(Write& write, Keys keys, std::span<const Key> overflowed,
                      const TableSpec& spec) {
  if (overflowed.empty()) return;
  std::size_t count = 0;
  Key least = kKeyMax;
  for (std::size_t i = 0; i < keys.count; ++i) {
    if (!std::binary_search(overflowed.begin(), overflowed.end(), keys[i])) continue;
    ++count;
    least = std::min(least, keys[i]);
  }
  if (count == 0) return;
  write.NoteFailure(
      Fail(Code::kOutOfRange,
           "the push would overflow key {}{} of table '{}'; such rows are unchanged and the push's "
           "other rows are applied; do not repeat it, but push smaller values{}",
           least, count == 1 ? "" : fmt::format(" and at least {} more", count - 1), spec.name,
           FurtherRemedy(spec)));
}

}  // namespace

void WriteApplier::ApplyWrite(Write write, Shard& shard) {
  for (const TableRun& run : write.runs) {
    if (run.keys.count == 0) continue;
    run.shard->rows->SeedRounding(Raw(write.session) + Raw(write.sequence));
    Result<std::vector<Key>> overflowed = row_writer_.Apply(write.kind, run);
    if (!overflowed.ok()) {
      write.NoteFailure(overflowed.status());
      continue;
    }
    counters_.ForTable(run.table).rows_pushed += run.keys.count;
    if (overflowed->empty()) continue;
    CountAndSort(run.table, *overflowed);
    FailIfOverflowed(write, run.keys, *overflowed, *run.spec);
  }
  AdvanceSequence(write, shard);
  reader_.RetryBlockedBy(write.session);
}

void WriteApplier::ApplyRound(Round round, const TableSpec& spec, Shard& shard) {
  Result<std::vector<Key>> overflowed = row_writer_.Apply(round, spec, shard);
  if (overflowed.ok()) CountAndSort(shard.table, *overflowed);
  for (std::vector<Write>& rank : round) {
    for (Write& write : rank) {
      if (overflowed.ok()) {
        counters_.ForTable(shard.table).rows_pushed += write.keys().count;
        FailIfOverflowed(write, write.keys(), *overflowed, spec);
      } else if (write.keys().count > 0) {
        write.Refuse(overflowed.status());
      }
      AdvanceSequence(write, shard);
    }
  }
  reader_.RetryAll();
}

void WriteApplier::CountAndSort(TableId table, std::vector<Key>& overflowed) {
  if (overflowed.empty()) return;
  overflowed_[table] += overflowed.size();
  std::sort(overflowed.begin(), overflowed.end());
}

void WriteApplier::AdvanceSequence(Write& write, Shard& shard) {
  SessionRecord& record = state_.Change(shard, write.session);
  record.sequence = write.sequence;
  if (const std::optional<RangeIteration>& ends = write.ends) {
    if (ends->table == shard.table) {
      record.clock.Raise(ends->range, ends->iteration);
    } else if (map_.Find(ends->table) != nullptr) {
      state_.Change(state_.Open(ends->table, map_), write.session)
          .clock.Raise(ends->range, ends->iteration);
    }
  }
  // A refusal stays in the record until the client confirms it. Otherwise a retry would be taken
  // for the duplicate of an applied write, and be acknowledged.
  std::erase_if(record.refusals, [&](const SessionRecord::Refusal& refusal) {
    return refusal.sequence <= write.confirmed;
  });
  if (!write.refusal.ok()) record.refusals.push_back({write.sequence, write.refusal});
  commits_.Hold({write.origin, std::move(write.refusal)});
}

}  // namespace cr::server
