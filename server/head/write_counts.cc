#include "server/head/write_counts.h"

#include <algorithm>
#include <functional>

#include "core/base/limits.h"

namespace cr::server {
namespace {

// With this many bytes a row, counts halve once about as many new keys have come as there are rows.
constexpr std::size_t kSketchBytesPerRow = 16;
// A small table's counts must still outlast a large batch.
constexpr std::size_t kSketchBytesMin = 256 * kKiB;

}  // namespace

void WriteCounts::Add(const TableSpec& spec, std::span<const Key> keys, std::uint64_t rows) {
  if (!sketch_) {
    if (spec.updater.name == "sum" || spec.updater.name == "assign") return;
    sketch_.emplace(std::max<std::size_t>(kSketchBytesPerRow * rows, kSketchBytesMin));
  }
  for (const Key key : keys) sketch_->Add(key);
}

void WriteCounts::Spare(std::vector<Age>& candidates, std::uint64_t rows_max) const {
  if (!sketch_) return;
  std::vector<std::pair<std::uint32_t, Age>> repeated;
  std::erase_if(candidates, [&](const Age& row) {
    const std::uint32_t count = sketch_->Count(row.second);
    if (count > 1) repeated.emplace_back(count, row);
    return count > 1;
  });
  const std::size_t spared = std::min<std::uint64_t>(repeated.size(), rows_max / 5 * 4);
  const auto rest = repeated.begin() + static_cast<std::ptrdiff_t>(spared);
  std::nth_element(repeated.begin(), rest, repeated.end(), std::greater());
  for (auto at = rest; at != repeated.end(); ++at) candidates.push_back(at->second);
}

}  // namespace cr::server
