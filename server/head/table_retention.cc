#include "server/head/table_retention.h"

#include <algorithm>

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
void MarkChangesForgotten(ArcState& state, Shard& shard, const TableSpec& spec,
                          std::uint64_t last_export) {
  Stamps& stamps = state.StampsOf(shard);
  if (stamps.summary().forgotten >= last_export) return;
  stamps.SetSummary({stamps.summary().clock, last_export});
  shard.DropUselessMarks(spec);
  state.NoteChange(shard);
}

}  // namespace

void TableRetention::OnUnstampedChange(ArcState& state, Shard& shard, const TableSpec& spec) {
  if (spec.exports.last != 0) MarkChangesForgotten(state, shard, spec, spec.exports.last);
}

TableRetention::TableRetention(ArcState& state, Shard& shard, const TableSpec& spec,
                               const Bounds& bounds, RowFetcher& fetcher, BeforeErase before_erase)
    : state_(state),
      shard_(shard),
      rows_(*shard.rows),
      stamps_(state.StampsOf(shard)),
      retention_(spec.retention),
      erasing_round_(spec.erasing_round),
      bounds_(bounds),
      fetcher_(fetcher),
      before_erase_(std::move(before_erase)),
      now_(stamps_.summary().clock),
      cap_(shard, fetcher, bounds.rows_max, bounds.page_bytes) {}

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

void TableRetention::MarkWritten(const TableSpec& spec, Keys keys, RowHints hints) {
  if (!RecordsChanges(spec)) return OnUnstampedChange(state_, shard_, spec);
  rows_.Mark(keys, MarkOfExport(spec.exports.last), hints);
}

void TableRetention::StampWritten(const TableSpec& spec, std::span<const Key> keys) {
  if (keys.empty()) return;
  stamps_.Put(keys, {AdvanceClock()});
  if (retention_.max_rows != 0) cap_.OnWritten(spec, keys);
  Evict(spec);
}

void TableRetention::OnErased(const TableSpec& spec, std::span<const Key> keys) {
  if (keys.empty()) return;
  rows_peak_ = std::max(rows_peak_, rows_.RowCount() + keys.size());
  const Duration time = AdvanceClock();
  if (!RecordsChanges(spec)) {
    MarkChangesForgotten(state_, shard_, spec, spec.exports.last);
    return stamps_.Remove(keys);
  }
  stamps_.Put(keys, {time, spec.exports.last, true});
  // An arc keeps about as many tombstones as it has had rows in memory.
  TrimTombstones(std::max(bounds_.tombstones_min, rows_peak_));
}

void TableRetention::Erase(const TableSpec& spec, std::span<const Key> keys) {
  if (keys.empty()) return;
  before_erase_(Keys::List(keys));
  EraseRows(state_, shard_, Keys::List(keys));
  OnErased(spec, keys);
}

void TableRetention::Evict(const TableSpec& spec) {
  if (retention_.max_rows == 0 || lacks_stamps()) return;
  cap_.Enforce([&](std::span<const Key> keys) { Erase(spec, keys); });
}

// With more than `bound` tombstones, this drops those of the oldest exports. If nobody exports any
// more, that drops them all, and the table makes no new ones.
void TableRetention::TrimTombstones(std::uint64_t bound) {
  if (stamps_.size() <= (retention_.erases() ? rows_.RowCount() : 0) + bound) return;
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
  if (RecordsChanges(spec)) MarkChangesForgotten(state_, shard_, spec, spec.exports.last);
}

void TableRetention::OnTick(const TableSpec& spec, Duration elapsed, bool chain_keeps_up) {
  now_ += elapsed;
  if (!spec.exports.tracks() && rows_.HasMarks()) {
    MarkChangesForgotten(state_, shard_, spec, spec.exports.last);
  }
  if (lacks_stamps()) return StampNextRows();
  const bool expires = retention_.ttl != Duration{} && shard_.RowCount() > 0;
  if (expires && now_ - stamps_.summary().clock >= ExpiryDelayMax(spec) / 5) AdvanceClock();
  SweepStamps(spec);
  if (shard_.summary.cold_rows != 0 && !cold_sweep_.running() &&
      ExpiredBefore() > shard_.summary.stamped_from &&
      (cold_cutoff_ == Duration{} || ExpiredBefore() - cold_cutoff_ >= ExpiryDelayMax(spec) / 3)) {
    cold_cutoff_ = ExpiredBefore();
    cold_sweep_.Start();
  }
  Resume(spec, chain_keeps_up);
}

void TableRetention::Resume(const TableSpec& spec, bool chain_keeps_up) {
  chain_keeps_up ? ExpireColdRows(spec) : cold_sweep_.Pause();
  Evict(spec);
}

// The rows from before a table began to erase rows age from now on.
void TableRetention::StampNextRows() {
  if (!stamping_) {
    stamping_.emplace();
    const Duration time = AdvanceClock();
    state_.ChangeSummary(shard_).stamped_from = time;
  }
  ByteWriter page;
  if (!rows_.NextPage(*stamping_, bounds_.page_bytes, page)) {
    state_.ChangeSummary(shard_).erasing_round = erasing_round_;
    return;
  }
  const Duration from = shard_.summary.stamped_from;
  for (const Key key : Rows::KeysIn(page.Finish().span())) {
    const Stamp stamp = stamps_.Find(key).value_or(Stamp{});
    if (stamp.erased || stamp.time < from) stamps_.Put({&key, 1}, {from, stamp.last_export});
  }
  state_.NoteChange(shard_);
}

// A stamp has the time of the tick before its write, so one tick is added: no row expires early.
Duration TableRetention::ExpiredBefore() const {
  return retention_.ttl == Duration{} ? Duration{} : now_ - retention_.ttl - kPingInterval;
}

void TableRetention::ExpireColdRows(const TableSpec& spec) {
  if (!cold_sweep_.running()) return;
  std::vector<Key> expired;
  cold_sweep_.Step(shard_, cold_cutoff_, bounds_.page_bytes, fetcher_,
                   [&](Key key, Duration, const ColdRecord& record) {
                     if (MoveIn(state_, shard_, spec, key, record)) expired.push_back(key);
                   });
  if (!expired.empty()) Reached(Probe::kColdRowErased);
  Erase(spec, expired);
}

void TableRetention::SweepStamps(const TableSpec& spec) {
  const bool expires = retention_.ttl != Duration{} && rows_.RowCount() > 0;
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
  const Duration expired_before = ExpiredBefore();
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
  MarkChangesForgotten(state_, shard_, spec, latest_obsolete);
  stamps_.Remove(obsolete);
  if (!expired.empty()) Reached(Probe::kRowExpired);
  Erase(spec, expired);
  return more;
}

}  // namespace cr::server
