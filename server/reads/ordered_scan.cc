#include "server/reads/ordered_scan.h"

#include <algorithm>
#include <utility>

#include "server/state/row_moves.h"

namespace cr::server {

void OrderedPage::CopyWeights(const Rows& rows, std::size_t dim, float* out) const {
  if (keys_.empty()) return;
  rows.Pull(Keys::List(keys_), out);
  for (const auto& [i, stored] : cold_) UnpackWeights(rows, stored, dim, out + i * dim);
}

void OrderedPage::CopyFullRows(const Rows& rows, float* out) const {
  if (keys_.empty()) return;
  const auto in_memory = std::make_unique<bool[]>(keys_.size());
  rows.Get(Keys::List(keys_), in_memory.get(), out);
  for (const auto& [i, stored] : cold_) rows.Unpack(stored, out + i * rows.width());
}

std::optional<OrderedPage> OrderedScan::NextPage(const Shard& shard, KeyRange range,
                                                 std::size_t rows_max, MarkFilter filter,
                                                 RowFetcher& fetcher, DiskRead& disk_read) {
  if (rows_max == 0) return OrderedPage();
  if (shard.summary.has_cold_records == 0) {
    return Merge(shard, range, rows_max, filter, {.through = range.last});
  }
  const auto wanted = [filter](const ColdRecord& record) { return filter.Takes(record.mark()); };
  if (disk_read.range != nullptr) {
    if (!disk_read.range->ready()) return std::nullopt;
    ColdRange::Page cold = disk_read.range->Records();
    std::erase_if(cold.records, [&, width = ColdTableOf(shard).width](const auto& record) {
      return !wanted({record.second, width});
    });
    OrderedPage page = Merge(shard, range, rows_max, filter, cold);
    page.memory_ = std::exchange(disk_read.range, nullptr);
    if (page.keys_.size() == rows_max || cold.through == range.last) return page;
    if (filter.since != 0) {
      page.resume_at_ = cold.through + 1;
      return page;
    }
    // Erasures that the disk lacked have left too few.
  }
  disk_read.count = std::max(rows_max, 2 * disk_read.count);
  disk_read.range = fetcher.ReadRange(shard, range, disk_read.count, wanted);
  return std::nullopt;
}

void OrderedScan::SortFrom(const Shard& shard, KeyRange range, std::size_t rows_max,
                           MarkFilter filter) {
  // Each part costs a pass over all rows, so wide rows, beside which keys are small, get fewer
  // parts.
  const Rows& rows = *shard.rows;
  const std::uint64_t part = std::max(rows.RowCount() / 8, rows.ImageBytes() / 32 / sizeof(Key));
  LeastKeys least(range, std::max<std::size_t>(rows_max, part));
  rows.OfferKeys(filter, least);
  if (filter.since != 0 && shard.stamps != nullptr) {
    shard.stamps->VisitAll([&](Key key, const Stamp& stamp) {
      if (stamp.last_export >= filter.since) least.Offer(key);
    });
  }
  sorted_from_ = range.first;
  sorted_ = least.Take();
}

OrderedPage OrderedScan::Merge(const Shard& shard, KeyRange range, std::size_t rows_max,
                               MarkFilter filter, const ColdRange::Page& cold) {
  OrderedPage page;
  auto record = cold.records.begin();
  std::vector<Key> keys;
  std::vector<const float*> records;
  for (Key next = range.first; page.keys_.size() < rows_max;) {
    if (!sorted_ || next < sorted_from_ || next > sorted_->through) {
      SortFrom(shard, {next, range.last}, rows_max, filter);
    }
    // These are the next candidates, from both sources, each with its record if it has one.
    Key last = std::min(sorted_->through, cold.through);
    auto hot = std::ranges::lower_bound(sorted_->keys, next);
    keys.clear();
    records.clear();
    while (true) {
      const bool has_hot = hot != sorted_->keys.end() && *hot <= last;
      const bool has_record = record != cold.records.end() && record->first <= last;
      if (!has_hot && !has_record) break;
      const Key key = std::min(has_hot ? *hot : kKeyMax, has_record ? record->first : kKeyMax);
      if (has_hot && *hot == key) ++hot;
      keys.push_back(key);
      records.push_back(has_record && record->first == key ? record++->second.data() : nullptr);
      if (page.keys_.size() + keys.size() == rows_max) last = key;
    }

    const auto in_memory = std::make_unique<bool[]>(keys.size());
    if (!keys.empty()) shard.rows->Get(Keys::List(keys), in_memory.get(), nullptr);
    for (std::size_t i = 0; i < keys.size(); ++i) {
      const bool erased = !in_memory[i] && records[i] == nullptr && shard.rows->sparse();
      if (erased && filter.since == 0) continue;
      if (!in_memory[i] && records[i] != nullptr) {
        page.cold_.emplace_back(page.keys_.size(), records[i]);
      }
      page.keys_.push_back(keys[i]);
      page.erased_.push_back(erased);
    }
    if (last == cold.through) break;
    next = last + 1;
  }
  return page;
}

}  // namespace cr::server
