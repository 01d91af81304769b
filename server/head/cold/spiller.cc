#include "server/head/cold/spiller.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "core/base/limits.h"
#include "server/rows/sparse_rows.h"
#include "server/state/row_moves.h"

namespace cr::server {
namespace {

// This leaves time for every member to free the pages, and to report its memory again.
constexpr Duration kShrinkInterval = kPingInterval;
constexpr Duration kRebalanceInterval = std::chrono::milliseconds(500);
// A table gets memory from another once its pressure is this many times the other's.
constexpr double kRebalanceRatio = 4;

const RowPages& PagesOf(const Shard& shard) { return SparseRows::Of(*shard.rows).pages(); }

std::uint64_t HotBytes(const Shard& shard) {
  return shard.rows->sparse() ? shard.rows->ImageBytes() : 0;
}

// How much of `bytes` is given up at a time.
std::uint64_t StepOf(std::uint64_t bytes) {
  return std::clamp<std::uint64_t>(bytes / 32, kPageBytes, 4 * kMiB);
}

}  // namespace

Spiller::Quota& Spiller::QuotaOf(const Shard& shard) {
  const RowPages& pages = PagesOf(shard);
  const std::size_t rows_min = tuning_.hot_bytes_min / pages.entry_bytes();
  return quotas_.try_emplace(shard.table, Quota{std::max(pages.capacity(), rows_min)})
      .first->second;
}

void Spiller::Enforce(std::int64_t free_bytes) {
  if (owed_bytes_ > 0) Free(std::exchange(owed_bytes_, 0));
  if (free_bytes > 0) return quotas_.clear();
  // A move lists no shard that is not listed already.
  for (Shard* shard : state_.changed_shards()) {
    if (!shard->rows->sparse()) continue;
    Quota& quota = QuotaOf(*shard);
    const RowPages& pages = PagesOf(*shard);
    while (pages.size() > quota.rows_max) {
      const auto numbers = shard->references.Choose(pages, pages.size() - quota.rows_max);
      quota.replaced_bytes += numbers.size() * pages.entry_bytes();
      MoveOut(*shard, numbers);
    }
  }
}

void Spiller::OnTick(Duration elapsed, std::int64_t free_bytes, bool chain_keeps_up) {
  since_shrink_ += elapsed;
  since_rebalance_ += elapsed;
  if (!chain_keeps_up) return;
  if (free_bytes < 0 && since_shrink_ >= kShrinkInterval) {
    since_shrink_ = {};
    Free(StepOf(MovableBytes()));
  }
  if (!quotas_.empty() && since_rebalance_ >= kRebalanceInterval) {
    since_rebalance_ = {};
    Rebalance();
  }
}

bool Spiller::MakeRoom(std::uint64_t bytes) {
  if (owed_bytes_ + bytes > MovableBytes()) return false;
  owed_bytes_ += bytes;
  return true;
}

std::uint64_t Spiller::MovableBytes() const {
  std::uint64_t bytes = 0;
  for (const auto& [table, shard] : state_.shards()) bytes += HotBytes(shard);
  return bytes;
}

double Spiller::PressureOf(const Shard& shard) const {
  const auto quota = quotas_.find(shard.table);
  const std::uint64_t replaced = quota == quotas_.end() ? 0 : quota->second.replaced_bytes;
  // Of shards that replace nothing, the largest has the least pressure.
  return static_cast<double>(replaced + 1) / static_cast<double>(HotBytes(shard) + 1);
}

Shard* Spiller::LeastPressed() {
  const Shard* least = nullptr;
  for (const auto& [table, shard] : state_.shards()) {
    if (HotBytes(shard) == 0) continue;
    if (least == nullptr || PressureOf(shard) < PressureOf(*least)) least = &shard;
  }
  return least == nullptr ? nullptr : &state_.Open(least->table, map_);
}

std::uint64_t Spiller::Shrink(Shard& shard, std::uint64_t bytes) {
  const RowPages& pages = PagesOf(shard);
  std::vector<RowNumber> numbers;
  for (RowNumber number = pages.LastHeldBefore(kNoRow);
       number != kNoRow && numbers.size() * pages.entry_bytes() < bytes;
       number = pages.LastHeldBefore(number)) {
    numbers.push_back(number);
  }
  std::ranges::reverse(numbers);
  MoveOut(shard, numbers);
  QuotaOf(shard).rows_max = pages.size();
  return numbers.size() * pages.entry_bytes();
}

void Spiller::Free(std::uint64_t bytes) {
  for (std::uint64_t freed = 0; freed < bytes;) {
    Shard* const shard = LeastPressed();
    if (shard == nullptr) return;
    freed += Shrink(*shard, bytes - freed);
  }
}

void Spiller::Rebalance() {
  std::erase_if(quotas_, [&](const auto& entry) { return !state_.shards().contains(entry.first); });
  const Shard* needy = nullptr;
  for (const auto& [table, quota] : quotas_) {
    const Shard& shard = state_.shards().at(table);
    if (quota.replaced_bytes == 0) continue;
    if (needy == nullptr || PressureOf(shard) > PressureOf(*needy)) needy = &shard;
  }
  Shard* const idle = needy == nullptr ? nullptr : LeastPressed();
  if (idle != nullptr && PressureOf(*needy) > kRebalanceRatio * PressureOf(*idle)) {
    const std::uint64_t wanted = std::min(StepOf(HotBytes(*idle)), QuotaOf(*needy).replaced_bytes);
    QuotaOf(*needy).rows_max += Shrink(*idle, wanted) / PagesOf(*needy).entry_bytes();
  }
  for (auto& [table, quota] : quotas_) quota.replaced_bytes /= 2;
}

void Spiller::MoveOut(Shard& shard, std::span<const RowNumber> numbers) {
  server::MoveOut(state_, shard, *map_.Find(shard.table), numbers);
  counters_.counts().rows_moved_out += numbers.size();
}

}  // namespace cr::server
