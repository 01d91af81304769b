#include "server/reads/earlier_records.h"

#include <algorithm>

#include "server/state/row_moves.h"

namespace cr::server {

bool EarlierRecords::List(const TableRun& run, std::size_t offset) {
  using Source = EarlierRows::Source;
  const auto in_memory = std::make_unique<bool[]>(run.keys.count);
  run.shard->rows->Get(run.keys, in_memory.get(), nullptr);
  for (std::size_t i = 0; i < run.keys.count; ++i) {
    const Source source = EarlierRowsIn(*run.shard)->SourceOf(run.keys[i]);
    if (source == Source::kLost) return false;
    if (source == Source::kColdRecord || (source == Source::kPresentRow && !in_memory[i])) {
      needed_.push_back({&run, run.keys[i], offset + i * run.spec->dim, {}});
    }
  }
  return true;
}

EarlierRecords::State EarlierRecords::Find(const Read& read, const ArcState& arc,
                                           ColdReader& reader, const ColdReader::Wake& wake,
                                           std::shared_ptr<ColdLookup>& lookup) {
  if (lookup != nullptr && !lookup->ready()) return State::kAwaitsDisk;
  std::size_t offset = 0;
  for (const TableRun& run : read.runs) {
    const bool may_be_cold = run.shard->summary.has_cold_records != 0 && run.keys.count > 0;
    if (may_be_cold && !List(run, offset)) return State::kLost;
    offset += run.keys.count * run.spec->dim;
  }
  const auto find = [&](Needed& needed) {
    const std::optional<RecordFloats> record =
        lookup != nullptr
            ? lookup->Find(needed.run->table, needed.key)
            : arc.cold()->oldest_unstored()->FindLatest(needed.run->table, needed.key);
    needed.record = record.value_or(RecordFloats());
    return record.has_value();
  };
  if (std::ranges::all_of(needed_, find)) return State::kFound;
  lookup = std::make_shared<ColdLookup>(*arc.cold());
  for (const Needed& needed : needed_) lookup->Ask(ColdTableOf(*needed.run->shard), needed.key);
  reader.Begin(lookup, wake);
  return State::kAwaitsDisk;
}

void EarlierRecords::FillIn(float* answer) const {
  for (const auto& [run, key, offset, record] : needed_) {
    if (record.empty()) continue;
    UnpackWeights(*run->shard->rows, record.data(), run->spec->dim, answer + offset);
  }
}

}  // namespace cr::server
