#include "worker/api/scan_merger.h"

#include <algorithm>
#include <functional>

namespace cr::worker {

ScanMerger::ScanMerger(std::uint32_t arcs, std::uint32_t dim, KeyRange range, std::size_t bytes_max)
    : dim_(dim), last_(range.last), cursors_(arcs) {
  // Pages are large, because a server looks at all of an arc's rows to make one.
  const std::size_t page_bytes = std::min(bytes_max / 2 / arcs, kPayloadBytesMax / 4);
  page_rows_ = static_cast<std::uint32_t>(
      std::max<std::size_t>(1, page_bytes / (sizeof(Key) + dim * sizeof(float))));
  for (std::uint32_t arc = 0; arc < arcs; ++arc) {
    wanted_.push_back({ArcId{arc}, range});
    awaited_.push_back(ArcId{arcs - 1 - arc});
  }
}

std::optional<ArcId> ScanMerger::awaited() const {
  return awaited_.empty() ? std::nullopt : std::optional(awaited_.back());
}

void ScanMerger::Supply(std::uint32_t rows, Bytes page, Key resume_at) {
  const ArcId arc = awaited_.back();
  awaited_.pop_back();
  Cursor& cursor = cursors_[Raw(arc)];
  cursor = {{rows, dim_, std::move(page)}};
  if (rows == page_rows_ && cursor.page.keys().back() < last_) {
    resume_at = cursor.page.keys().back() + 1;
  }
  cursor.more = resume_at != 0;
  if (cursor.more) wanted_.push_back({arc, {resume_at, last_}});
  Enter(arc);
}

void ScanMerger::Enter(ArcId arc) {
  const Cursor& cursor = cursors_[Raw(arc)];
  if (cursor.next < cursor.page.rows) {
    heap_.emplace_back(cursor.page.keys()[cursor.next], arc);
    std::push_heap(heap_.begin(), heap_.end(), std::greater());
  } else if (cursor.more) {
    awaited_.push_back(arc);
  }
}

void ScanMerger::Fill(std::size_t rows_max, std::vector<Key>& keys, std::vector<float>& values,
                      std::vector<Key>* erased) {
  const auto taken = [&] { return keys.size() + (erased != nullptr ? erased->size() : 0); };
  while (taken() < rows_max && awaited_.empty() && !heap_.empty()) {
    std::pop_heap(heap_.begin(), heap_.end(), std::greater());
    const auto [key, arc] = heap_.back();
    heap_.pop_back();
    Cursor& cursor = cursors_[Raw(arc)];
    const std::size_t at = cursor.next++;
    if (erased != nullptr && cursor.page.erased()[at] != 0) {
      erased->push_back(key);
    } else {
      const std::span<const float> row = cursor.page.values().subspan(at * dim_, dim_);
      keys.push_back(key);
      values.insert(values.end(), row.begin(), row.end());
    }
    Enter(arc);
  }
}

}  // namespace cr::worker
