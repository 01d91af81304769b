#include "server/head/retention.h"

#include <algorithm>
#include <functional>

#include "core/base/limits.h"
#include "core/base/probe.h"
#include "server/rows/sparse_image.h"

namespace cr::server {
namespace {

// Every head sweeps from the start, so under a long TTL, heads that do not last would never reach
// the later stamps unless their first sweep were quick.
constexpr Duration kFirstSweepPageTime = std::chrono::milliseconds(200);

// An expired row is gone within this. A sweep takes a quarter of it, and a row may wait for two.
// The clock is replicated every fifth of it, so a failover loses no more; the rest is for the
// failover.
Duration Slack(const TableSpec& spec) {
  return std::max<Duration>(std::chrono::seconds(5), spec.retention.ttl / 10);
}

// Records that changes since this export, and since all before it, may have no stamp.
void Forget(ArcState& state, Stamps& stamps, std::uint64_t last_export) {
  if (stamps.summary().forgotten >= last_export) return;
  stamps.SetSummary({stamps.summary().clock, last_export});
  state.NoteChange();
}

}  // namespace

void Retention::OnUnstampedChange(ArcState& state, Shard& shard, const TableSpec& spec) {
  if (spec.exports.last != 0) Forget(state, state.StampsOf(shard), spec.exports.last);
}

Retention::Retention(ArcState& state, Shard& shard, const Bounds& bounds, BeforeErase before_erase)
    : state_(state),
      rows_(*shard.rows),
      stamps_(state.StampsOf(shard)),
      bounds_(bounds),
      before_erase_(std::move(before_erase)),
      now_(stamps_.summary().clock),
      stamps_most_(stamps_.size()) {}

std::uint64_t Retention::FirstUseful(const TableSpec& spec) const {
  if (!spec.exports.tracks()) return UINT64_MAX;
  return std::max<std::uint64_t>(spec.exports.tracked_from, stamps_.summary().forgotten + 1);
}

// Each write has a time of its own, so that eviction can tell their order within a tick.
Duration Retention::NextTime() {
  const Duration time = std::max(now_, stamps_.summary().clock + Duration(1));
  stamps_.SetSummary({time, stamps_.summary().forgotten});
  state_.NoteChange();
  return time;
}

void Retention::OnWritten(const TableSpec& spec, std::span<const Key> keys) {
  if (keys.empty() || !(spec.retention.erases() || Records(spec))) return;
  stamps_.Put(keys, {NextTime(), spec.exports.last});
  rows_most_ = std::max(rows_most_, rows_.RowCount());
  if (spec.retention.max_rows != 0) Evict(spec);
  // With no memory to spare, a row that takes an erased one's place takes a tombstone's too.
  if (full_ && stamps_.size() > stamps_most_ && stamps_.size() > rows_.RowCount()) {
    ShedTombstones(stamps_.size() - rows_.RowCount() - 1);
  }
  stamps_most_ = std::max(stamps_most_, stamps_.size());
}

void Retention::OnErased(const TableSpec& spec, std::span<const Key> keys) {
  if (keys.empty()) return;
  rows_most_ = std::max(rows_most_, rows_.RowCount() + keys.size());
  const Duration time = NextTime();
  if (!Records(spec)) {
    Forget(state_, stamps_, spec.exports.last);
    return stamps_.Remove(keys);
  }
  stamps_.Put(keys, {time, spec.exports.last, true});
  // An arc keeps about as many tombstones as it has had rows.
  ShedTombstones(std::max(bounds_.tombstones_min, rows_most_));
}

void Retention::Erase(const TableSpec& spec, std::span<const Key> keys) {
  if (keys.empty()) return;
  before_erase_(Keys::List(keys));
  rows_.Erase(Keys::List(keys));
  OnErased(spec, keys);
}

void Retention::Evict(const TableSpec& spec) {
  while (rows_.RowCount() > bounds_.rows_max) {
    const std::size_t excess = rows_.RowCount() - bounds_.rows_max;
    // Looking is a pass over all stamps, so it finds enough for a while.
    if (oldest_.empty()) FindOldest(excess + bounds_.rows_max / 8);
    if (oldest_.empty()) return;
    std::vector<Key> doomed;
    for (; !oldest_.empty() && doomed.size() < excess; oldest_.pop_back()) {
      const auto [time, key] = oldest_.back();
      const std::optional<Stamp> stamp = stamps_.Find(key);
      if (stamp && stamp->time == time && !stamp->erased) doomed.push_back(key);
    }
    Reached(Probe::kRowEvicted);
    Erase(spec, doomed);
  }
}

void Retention::FindOldest(std::size_t count) {
  std::vector<std::pair<Duration, Key>> all;
  stamps_.VisitAll([&](Key key, const Stamp& stamp) {
    if (!stamp.erased) all.emplace_back(stamp.time, key);
  });
  const auto end = all.begin() + static_cast<std::ptrdiff_t>(std::min(count, all.size()));
  std::nth_element(all.begin(), end, all.end());
  std::sort(all.begin(), end, std::greater());
  oldest_.assign(all.begin(), end);
}

// Beyond `bound` it forgets the oldest exports' tombstones, and so, if nobody exports any more, all
// of them for good.
void Retention::ShedTombstones(std::uint64_t bound) {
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
  std::vector<Key> shed;
  for (const auto& [number, key] : tombstones) {
    if (number <= forgotten) shed.push_back(key);
  }
  Reached(Probe::kTombstonesShed);
  stamps_.SetSummary({stamps_.summary().clock, forgotten});
  stamps_.Remove(shed);
}

void Retention::ForgetChanges(const TableSpec& spec) {
  if (Records(spec)) Forget(state_, stamps_, spec.exports.last);
}

void Retention::OnTick(const TableSpec& spec, Duration elapsed, bool full) {
  now_ += elapsed;
  full_ = full;
  const bool expires = spec.retention.ttl != Duration{} && rows_.RowCount() > 0;
  if (expires && now_ - stamps_.summary().clock >= Slack(spec) / 5) NextTime();

  const Duration period = Slack(spec) / 4;
  if (!sweep_ || (sweep_->over && now_ - sweep_->began >= period)) {
    if (!expires && swept_for_ == FirstUseful(spec)) return;
    swept_for_ = FirstUseful(spec);
    const std::uint64_t pages = stamps_.Pages();
    const Duration hurried = std::min<Duration>(period, pages * kFirstSweepPageTime);
    sweep_ = Sweep{now_, sweep_ ? period : hurried, pages};
  }
  const double due = static_cast<double>(sweep_->pages) *
                     (std::chrono::duration<double>(now_ - sweep_->began) / sweep_->length);
  for (; !sweep_->over && static_cast<double>(sweep_->pages_done) <= due; ++sweep_->pages_done) {
    sweep_->over = !SweepPage(spec);
  }
}

bool Retention::SweepPage(const TableSpec& spec) {
  // A stamp has the time of the tick before its write, and no row may go early.
  const Duration ttl = spec.retention.ttl;
  const Duration expired_before = ttl == Duration{} ? Duration{} : now_ - ttl - kPingInterval;
  const std::uint64_t first_useful = FirstUseful(spec);
  std::vector<Key> expired;
  std::vector<Key> useless;
  std::uint32_t latest_useless = 0;
  const bool more = stamps_.VisitPage(sweep_->cursor, [&](Key key, const Stamp& stamp) {
    if (stamp.erased || !spec.retention.erases()) {
      if (stamp.last_export >= first_useful) return;
      useless.push_back(key);
      latest_useless = std::max(latest_useless, stamp.last_export);
    } else if (stamp.time < expired_before) {
      expired.push_back(key);
    }
  });
  if (!useless.empty()) state_.NoteChange();
  Forget(state_, stamps_, latest_useless);
  stamps_.Remove(useless);
  if (!expired.empty()) Reached(Probe::kRowExpired);
  Erase(spec, expired);
  return more;
}

Result<std::size_t> ScanChanges(const Shard& shard, const TableSpec& spec, std::uint32_t since,
                                KeyRange range, std::size_t rows_max, ByteWriter& out) {
  const Stamps* stamps = shard.stamps.get();
  if (since > spec.exports.last || (stamps != nullptr && since <= stamps->summary().forgotten)) {
    return Fail(Code::kOutOfRange, "table '{}' no longer knows all that changed since that export",
                spec.name);
  }
  if (stamps == nullptr || rows_max == 0) return 0;

  LeastKeys least(range, rows_max);
  stamps->VisitAll([&](Key key, const Stamp& stamp) {
    if (stamp.last_export >= since) least.Offer(key, nullptr);
  });
  const std::vector<Key> keys = least.TakeKeys();
  if (keys.empty()) return 0;
  out.PutArray(std::span<const Key>(keys));
  shard.rows->Pull(Keys::List(keys), out.Extend<float>(keys.size() * spec.dim).data());
  const std::span<bool> erased = out.Extend<bool>(keys.size());
  shard.rows->Get(Keys::List(keys), erased.data(), nullptr);
  for (bool& flag : erased) flag = !flag && !spec.dense();
  return keys.size();
}

}  // namespace cr::server
