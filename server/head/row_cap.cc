#include "server/head/row_cap.h"

#include <algorithm>
#include <functional>

#include "core/base/probe.h"

namespace cr::server {
namespace {

// The candidates take memory, so with few rows in memory they are fewer, down to this.
constexpr std::uint64_t kCandidatesMin = 4096;

}  // namespace

void RowCap::OnWritten(const TableSpec& spec, std::span<const Key> keys) {
  // Only rows in memory are spared, so the counts need no room for others.
  const std::uint64_t in_memory = shard_.rows->RowCount();
  if (shard_.RowCount() >= rows_max_ / 2) {
    write_counts_.Add(spec, keys, std::min(rows_max_, 2 * in_memory + 2));
  }
}

void RowCap::Enforce(Erase erase) {
  while (search_.running() || !fetching_.empty() || excess() > 0) {
    if (fetching_.empty()) {
      if (!FindOldest() || excess() == 0) return;
      const std::size_t count = std::min({excess(), oldest_.size(), kCandidatesMin});
      for (const auto& [time, key] : std::span(oldest_).last(count)) fetching_.push_back(key);
    }
    const TableRun run{.table = shard_.table, .shard = &shard_, .keys = Keys::List(fetching_)};
    if (!fetcher_.MoveIn({&run, 1}, fetch_)) return;
    fetch_.reset();
    std::vector<Key> victims;
    for (std::size_t left = std::exchange(fetching_, {}).size();
         left > 0 && victims.size() < excess(); --left, oldest_.pop_back()) {
      if (IsCurrent(oldest_.back())) victims.push_back(oldest_.back().second);
    }
    if (victims.empty()) continue;
    Reached(Probe::kRowEvicted);
    erase(victims);
  }
}

bool RowCap::IsCurrent(const Age& age) const {
  const std::optional<Stamp> stamp = shard_.stamps->Find(age.second);
  return stamp && stamp->time == age.first && !stamp->erased;
}

bool RowCap::FindOldest() {
  if (!search_.running()) {
    if (!oldest_.empty()) return true;
    BeginSearch();
  }
  const auto offer = [&](Key key, Duration time, const ColdRecord&) {
    // A record that a row has left behind counts only if the row has not been written since.
    if (shard_.stamps->Find(key) && !IsCurrent({time, key})) return;
    oldest_.emplace_back(time, key);
    if (oldest_.size() >= 2 * wanted_) TrimOldest();
  };
  search_.Step(shard_, cutoff_, page_bytes_, fetcher_, offer);
  if (search_.running()) return false;
  TrimOldest();
  std::sort(oldest_.begin(), oldest_.end(), std::greater());
  oldest_.erase(std::unique(oldest_.begin(), oldest_.end()), oldest_.end());
  return !oldest_.empty();
}

void RowCap::BeginSearch() {
  const std::uint64_t affordable = std::max(shard_.rows->RowCount() / 2, kCandidatesMin);
  wanted_ = std::min(excess(), affordable) + std::min(rows_max_ / 8, affordable);
  cutoff_ = Duration::max();
  std::vector<Age> in_memory;
  shard_.stamps->VisitAll([&](Key key, const Stamp& stamp) {
    if (!stamp.erased) in_memory.emplace_back(stamp.time, key);
  });
  write_counts_.Spare(in_memory, rows_max_);
  oldest_ = std::move(in_memory);
  TrimOldest();
  oldest_.shrink_to_fit();
  if (shard_.summary.cold_rows != 0) search_.Start();
}

void RowCap::TrimOldest() {
  if (oldest_.size() <= wanted_) return;
  const auto end = oldest_.begin() + static_cast<std::ptrdiff_t>(wanted_);
  std::nth_element(oldest_.begin(), end, oldest_.end());
  cutoff_ = std::min(cutoff_, end->first + Duration(1));
  oldest_.erase(end, oldest_.end());
}

}  // namespace cr::server
