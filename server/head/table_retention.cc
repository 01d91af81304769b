#include "server/head/table_retention.h"

#include <algorithm>
#include <functional>

#include "core/base/limits.h"
#include "core/base/probe.h"

namespace cr::server {
namespace {

// A head's first sweep is quick. Every new head sweeps from the start, so with a long TTL and
// frequent failovers, slow sweeps would never reach the later stamps.
constexpr Duration kFirstSweepPageTime = std::chrono::milliseconds(200);

// Returns the time within which an expired row is erased. A sweep takes a quarter of that time, and
// a row may wait for two sweeps. The arc's clock is replicated every fifth of that time, so a
// failover sets the clock back by no more. The remainder is for the failover itself.
Duration ExpiryDelayMax(const TableSpec& spec) {
  return std::max<Duration>(std::chrono::seconds(5), spec.retention.ttl / 10);
}

// Records that changes since `last_export`, and since all earlier exports, may have no stamp.
void MarkChangesForgotten(ArcState& state, Shard& shard, std::uint64_t last_export) {
  Stamps& stamps = state.StampsOf(shard);
  if (stamps.summary().forgotten >= last_export) return;
  stamps.SetSummary({stamps.summary().clock, last_export});
  state.NoteChange(shard);
}

}  // namespace

void TableRetention::OnUnstampedChange(ArcState& state, Shard& shard, const TableSpec& spec) {
  if (spec.exports.last != 0) MarkChangesForgotten(state, shard, spec.exports.last);
}

TableRetention::TableRetention(ArcState& state, Shard& shard, const Bounds& bounds,
                               BeforeErase before_erase)
    : state_(state),
      shard_(shard),
      rows_(*shard.rows),
      stamps_(state.StampsOf(shard)),
      bounds_(bounds),
      before_erase_(std::move(before_erase)),
      now_(stamps_.summary().clock),
      stamps_peak_(stamps_.size()) {}

std::uint64_t TableRetention::FirstTrackedExport(const TableSpec& spec) const {
  if (!spec.exports.tracks()) return UINT64_MAX;
  return std::max<std::uint64_t>(spec.exports.tracked_from, stamps_.summary().forgotten + 1);
}

// Each write has a time of its own, so that eviction can tell their order within a tick.
Duration TableRetention::AdvanceClock() {
  const Duration time = std::max(now_, stamps_.summary().clock + Duration(1));
  stamps_.SetSummary({time, stamps_.summary().forgotten});
  state_.NoteChange(shard_);
  return time;
}

void TableRetention::OnWritten(const TableSpec& spec, std::span<const Key> keys) {
  if (keys.empty() || !(spec.retention.erases() || RecordsChanges(spec))) return;
  stamps_.Put(keys, {AdvanceClock(), spec.exports.last});
  rows_peak_ = std::max(rows_peak_, rows_.RowCount());
  if (spec.retention.max_rows != 0) {
    write_counts_.Add(spec, keys, rows_.RowCount(), bounds_.rows_max);
    Evict(spec);
  }
  // When memory is full, a row that reuses an erased row's memory also displaces a tombstone, or
  // the stamps would keep growing.
  if (memory_full_ && stamps_.size() > stamps_peak_ && stamps_.size() > rows_.RowCount()) {
    TrimTombstones(stamps_.size() - rows_.RowCount() - 1);
  }
  stamps_peak_ = std::max(stamps_peak_, stamps_.size());
}

void TableRetention::OnErased(const TableSpec& spec, std::span<const Key> keys) {
  if (keys.empty()) return;
  rows_peak_ = std::max(rows_peak_, rows_.RowCount() + keys.size());
  const Duration time = AdvanceClock();
  if (!RecordsChanges(spec)) {
    MarkChangesForgotten(state_, shard_, spec.exports.last);
    return stamps_.Remove(keys);
  }
  stamps_.Put(keys, {time, spec.exports.last, true});
  // An arc keeps about as many tombstones as it has had rows.
  TrimTombstones(std::max(bounds_.tombstones_min, rows_peak_));
}

void TableRetention::Erase(const TableSpec& spec, std::span<const Key> keys) {
  if (keys.empty()) return;
  before_erase_(Keys::List(keys));
  rows_.Erase(Keys::List(keys));
  OnErased(spec, keys);
}

void TableRetention::Evict(const TableSpec& spec) {
  while (rows_.RowCount() > bounds_.rows_max) {
    const std::size_t excess = rows_.RowCount() - bounds_.rows_max;
    // FindOldest visits all stamps, so each call collects candidates for many evictions.
    if (oldest_.empty()) FindOldest(excess + bounds_.rows_max / 8);
    if (oldest_.empty()) return;
    std::vector<Key> victims;
    for (; !oldest_.empty() && victims.size() < excess; oldest_.pop_back()) {
      const auto [time, key] = oldest_.back();
      const std::optional<Stamp> stamp = stamps_.Find(key);
      if (stamp && stamp->time == time && !stamp->erased) victims.push_back(key);
    }
    Reached(Probe::kRowEvicted);
    Erase(spec, victims);
  }
}

void TableRetention::FindOldest(std::size_t count) {
  std::vector<std::pair<Duration, Key>> all;
  stamps_.VisitAll([&](Key key, const Stamp& stamp) {
    if (!stamp.erased) all.emplace_back(stamp.time, key);
  });
  write_counts_.Spare(all, bounds_.rows_max);
  const auto end = all.begin() + static_cast<std::ptrdiff_t>(std::min(count, all.size()));
  std::nth_element(all.begin(), end, all.end());
  std::sort(all.begin(), end, std::greater());
  oldest_.assign(all.begin(), end);
}

// With more than `bound` tombstones, this drops those of the oldest exports. If nobody exports any
// more, that drops them all, and the table makes no new ones.
void TableRetention::TrimTombstones(std::uint64_t bound) {
  if (stamps_.size() <= rows_.RowCount() + bound) return;
  std::vector<std::pair<std::uint32_t, Key>> tombstones;
  stamps_.VisitAll([&](Key key, const Stamp& stamp) {
    if (stamp.erased) tombstones.emplace_back(stamp.last_export, key);
  });
  const std::size_t kept_max = bound - bound / 4;
  if (tombstones.size() <= kept_max) return;
  const auto last = tombstones.end() - static_cast<std::ptrdiff_t>(kept_max) - 1;
  std::nth_element(tombstones.begin(), last, tombstones.end());
  const std::uint64_t forgotten = std::max<std::uint64_t>(last->first, stamps_.summary().forgotten);
  std::vector<Key> dropped;
  for (const auto& [number, key] : tombstones) {
    if (number <= forgotten) dropped.push_back(key);
  }
  Reached(Probe::kTombstonesShed);
  stamps_.SetSummary({stamps_.summary().clock, forgotten});
  stamps_.Remove(dropped);
}

void TableRetention::ForgetChanges(const TableSpec& spec) {
  if (RecordsChanges(spec)) MarkChangesForgotten(state_, shard_, spec.exports.last);
}

void TableRetention::OnTick(const TableSpec& spec, Duration elapsed, bool memory_full) {
  now_ += elapsed;
  memory_full_ = memory_full;
  const bool expires = spec.retention.ttl != Duration{} && rows_.RowCount() > 0;
  if (expires && now_ - stamps_.summary().clock >= ExpiryDelayMax(spec) / 5) AdvanceClock();

  const Duration period = ExpiryDelayMax(spec) / 4;
  if (!sweep_ || (sweep_->done && now_ - sweep_->began >= period)) {
    if (!expires && swept_for_ == FirstTrackedExport(spec)) return;
    swept_for_ = FirstTrackedExport(spec);
    const std::uint64_t pages = stamps_.Pages();
    const Duration first_length = std::min<Duration>(period, pages * kFirstSweepPageTime);
    sweep_ = Sweep{now_, sweep_ ? period : first_length, pages};
  }
  const double due = static_cast<double>(sweep_->pages) *
                     (std::chrono::duration<double>(now_ - sweep_->began) / sweep_->length);
  for (; !sweep_->done && static_cast<double>(sweep_->pages_done) <= due; ++sweep_->pages_done) {
    sweep_->done = !SweepPage(spec);
  }
}

bool TableRetention::SweepPage(const TableSpec& spec) {
  // A stamp has the time of the tick before its write, so one tick is added: no row expires early.
  const Duration ttl = spec.retention.ttl;
  const Duration expired_before = ttl == Duration{} ? Duration{} : now_ - ttl - kPingInterval;
  const std::uint64_t first_tracked = FirstTrackedExport(spec);
  std::vector<Key> expired;
  std::vector<Key> obsolete;
  std::uint32_t latest_obsolete = 0;
  const bool more = stamps_.VisitPage(sweep_->cursor, [&](Key key, const Stamp& stamp) {
    if (stamp.erased || !spec.retention.erases()) {
      if (stamp.last_export >= first_tracked) return;
      obsolete.push_back(key);
      latest_obsolete = std::max(latest_obsolete, stamp.last_export);
    } else if (stamp.time < expired_before) {
      expired.push_back(key);
    }
  });
  if (!obsolete.empty()) state_.NoteChange(shard_);
  MarkChangesForgotten(state_, shard_, latest_obsolete);
  stamps_.Remove(obsolete);
  if (!expired.empty()) Reached(Probe::kRowExpired);
  Erase(spec, expired);
  return more;
}

}  // namespace cr::server
