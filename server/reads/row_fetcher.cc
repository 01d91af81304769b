#include "server/reads/row_fetcher.h"

#include <array>

#include "core/base/probe.h"
#include "server/rows/sparse_rows.h"
#include "server/state/row_moves.h"

namespace cr::server {

RowFetcher::RowFetcher(ArcState& state, const ClusterMap& map, ColdReader& reader,
                       RequestCounters& counters, Transit& transit, ColdReader::Wake wake)
    : state_(state),
      map_(map),
      reader_(reader),
      counters_(counters),
      transit_(transit),
      wake_(std::move(wake)) {}

bool RowFetcher::AllInMemory(Runs runs) {
  // A pull that waits asks again and again, so the search ends soon after the first absent key.
  std::array<RowNumber, 64> numbers{};
  for (const TableRun& run : runs) {
    if (!MayBeCold(run)) continue;
    for (std::size_t first = 0; first < run.keys.count; first += numbers.size()) {
      const auto keys =
          run.keys.list.subspan(first, std::min(numbers.size(), run.keys.count - first));
      SparseRows::Of(*run.shard->rows).Locate(keys, {}, numbers.data());
      if (std::ranges::count(std::span(numbers).first(keys.size()), kNoRow) > 0) return false;
    }
  }
  return true;
}

void RowFetcher::ListAbsent(const TableRun& run, const ColdLookup* lookup) {
  thread_local std::vector<RowNumber> numbers;
  numbers.resize(run.keys.count);
  SparseRows::Of(*run.shard->rows).Locate(run.keys.list, run.hints, numbers.data());
  const ColdLayer& layers = *state_.cold()->oldest_unstored();
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    if (numbers[i] != kNoRow) {
      run.shard->references.NoteUse(numbers[i]);
      continue;
    }
    const Key key = run.keys.list[i];
    absent_.push_back(
        {&run, i, lookup ? lookup->Find(run.table, key) : layers.FindLatest(run.table, key)});
  }
}

RowFetcher::Fetch RowFetcher::LookUpAbsent() {
  const ColdLayer& layers = *state_.cold()->oldest_unstored();
  Fetch fetch = std::make_shared<ColdLookup>(*state_.cold());
  for (const auto& [run, index, record] : absent_) {
    const Key key = run->keys.list[index];
    // What only an earlier look-up knows must be asked again.
    if (!record || !layers.FindLatest(run->table, key)) fetch->Ask(ColdTableOf(*run->shard), key);
  }
  reader_.Begin(fetch, wake_.wake());
  return fetch;
}

bool RowFetcher::Find(Runs runs, Fetch& fetch, Found found) {
  if (fetch != nullptr && !fetch->ready()) return false;
  absent_.clear();
  for (const TableRun& run : runs) {
    if (MayBeCold(run)) ListAbsent(run, fetch.get());
  }
  if (std::ranges::any_of(absent_, [](const Absent& absent) { return !absent.record; })) {
    fetch = LookUpAbsent();
    return false;
  }
  for (const auto& [run, index, record] : absent_) {
    if (!record->empty()) found(*run, index, {*record, ColdTableOf(*run->shard).width});
  }
  return true;
}

bool RowFetcher::MoveIn(Runs runs, Fetch& fetch, Counted counted) {
  std::uint64_t moved = 0;
  std::uint64_t bytes = 0;
  const TableRun* last = nullptr;
  const TableSpec* spec = nullptr;
  const bool found = Find(runs, fetch, [&](const TableRun& run, std::size_t i, const auto& record) {
    if (std::exchange(last, &run) != &run) spec = map_.Find(run.table);
    if (!server::MoveIn(state_, *run.shard, *spec, run.keys.list[i], record)) return;
    ++moved;
    bytes += sizeof(Key) + record.floats.size_bytes();
  });
  if (moved == 0) return found;
  Reached(Probe::kRowMovedIn);
  if (counted == Counted::kHere) transit_.NoteMoved(bytes);
  counters_.counts().rows_moved_in += moved;
  return found;
}

void RowFetcher::FillIn(Runs runs, Fetch& fetch, float* pulled) {
  for (const TableRun& run : runs) {
    const std::size_t dim = run.spec->dim;
    CR_CHECK(Find({&run, 1}, fetch, [&](const TableRun&, std::size_t i, const ColdRecord& record) {
      UnpackWeights(*run.shard->rows, record.row(), dim, pulled + i * dim);
    }));
    pulled += run.keys.count * dim;
  }
}

std::shared_ptr<ColdRange> RowFetcher::ReadRange(const Shard& shard, KeyRange range,
                                                 std::size_t count, ColdReader::Wanted wanted) {
  return reader_.ReadRange(*state_.cold(), ColdTableOf(shard), range, count, std::move(wanted),
                           wake_.wake());
}

}  // namespace cr::server
