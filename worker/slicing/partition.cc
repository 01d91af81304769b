#include "worker/slicing/partition.h"

#include <algorithm>
#include <array>
#include <utility>

#include "worker/slicing/merge.h"

namespace cr::worker {
namespace {

constexpr std::size_t kFewKeysRatio = 16;

void FindPlaces(const Layout& layout, const KeyList& list, std::uint16_t* out) {
  const Ring ring = layout.ring;
  const std::uint16_t* const places = layout.places.data();
  if (const std::uint64_t size = list.shape->dense_size; size != 0) {
    for (const Key key : list.keys) *out++ = places[Raw(ring.ArcOfDense(key, size))];
    return;
  }
  std::array<std::uint64_t, 512> positions;
  for (std::size_t at = 0; at < list.keys.size(); at += positions.size()) {
    const std::size_t count = std::min(positions.size(), list.keys.size() - at);
    RingPositions(list.keys.subspan(at, count), positions.data());
    for (std::size_t i = 0; i < count; ++i) *out++ = places[Raw(ring.ArcAt(positions[i]))];
  }
}

// A few keys must not cost time for every arc, so they get buckets for just their own. Returns the
// place of each bucket, or nothing if each place is its own bucket.
std::vector<std::uint16_t> NarrowBuckets(const Layout& layout, std::span<std::uint16_t> buckets) {
  if (buckets.size() * kFewKeysRatio >= layout.arcs.size()) return {};
  std::vector<std::uint16_t> used(buckets.begin(), buckets.end());
  std::sort(used.begin(), used.end());
  used.erase(std::unique(used.begin(), used.end()), used.end());
  for (std::uint16_t& bucket : buckets) {
    bucket = static_cast<std::uint16_t>(std::ranges::lower_bound(used, bucket) - used.begin());
  }
  return used;
}

// Appends the runs of one arc, whose rows have the ascending indexes `order`.
void FindRuns(std::span<const std::size_t> order, const std::uint32_t* part_of,
              std::vector<Run>& runs) {
  const std::size_t before = runs.size();
  runs.resize(before + std::min<std::size_t>(order.size(), part_of[order.back()] + 1));
  Run* run = &runs[before];
  // This loop has no branch, since runs are short and their lengths cannot be predicted.
  std::uint32_t last_part = part_of[order[0]];
  std::uint32_t rows = 0;
  for (const std::size_t index : order) {
    const std::uint32_t part = part_of[index];
    const std::uint32_t same = part == last_part ? 1 : 0;
    run += 1 - same;
    rows = rows * same + 1;
    *run = {part, rows};
    last_part = part;
  }
  runs.resize(run + 1 - runs.data());
}

// Cuts rows of one arc into slices of at most `bytes_max`, unless a single row is larger.
class Cutter {
 public:
  Cutter(Partition& partition, std::size_t bytes_max)
      : partition_(partition), bytes_max_(bytes_max) {}

  void BeginArc(ArcId arc) {
    partition_.cuts.push_back({arc, 0, rows_, 0, partition_.runs.size()});
  }

  void Add(std::uint32_t part, std::size_t rows) {
    const std::size_t width = partition_.parts[part].width;
    const std::size_t row_bytes = sizeof(Key) + width * sizeof(float);
    while (rows > 0) {
      Partition::Cut& cut = partition_.cuts.back();
      const std::size_t used = cut.rows * sizeof(Key) + cut.floats * sizeof(float);
      std::size_t taken = rows;
      if (used + rows * row_bytes > bytes_max_) {
        taken = (bytes_max_ - std::min(used, bytes_max_)) / row_bytes;
        if (taken == 0 && cut.rows > 0) {
          BeginArc(cut.arc);
          continue;
        }
        taken = std::max<std::size_t>(taken, 1);
      }
      partition_.runs.push_back({part, static_cast<std::uint32_t>(taken)});
      ++cut.run_count;
      cut.rows += static_cast<std::uint32_t>(taken);
      cut.floats += taken * width;
      rows_ += taken;
      rows -= taken;
    }
  }

 private:
  Partition& partition_;
  const std::size_t bytes_max_;
  std::size_t rows_ = 0;
};

}  // namespace

std::shared_ptr<Partition> Partition::Of(const Layout& layout, std::span<const KeyList> lists) {
  auto partition = std::make_shared<Partition>();
  partition->parts.reserve(lists.size());
  std::size_t count = 0;
  std::size_t floats = 0;
  for (const KeyList& list : lists) {
    partition->parts.push_back({count, floats, list.width});
    count += list.keys.size();
    floats += list.keys.size() * list.width;
  }
  const bool many = lists.size() > 1;
  const Array<std::uint16_t> bucket_storage(count);
  const Array<Key> joined(many ? count : 0);
  const Array<std::uint32_t> part_of(many ? count : 0);
  const std::span buckets(bucket_storage.data(), count);
  for (std::uint32_t part = 0; part < lists.size(); ++part) {
    const std::size_t first = partition->parts[part].first_row;
    FindPlaces(layout, lists[part], buckets.data() + first);
    if (!many) continue;
    std::ranges::copy(lists[part].keys, joined.data() + first);
    std::fill_n(part_of.data() + first, lists[part].keys.size(), part);
  }

  const std::vector<std::uint16_t> used = NarrowBuckets(layout, buckets);
  std::vector<std::size_t> next(used.empty() ? layout.arcs.size() : used.size());
  for (const std::uint16_t bucket : buckets) ++next[bucket];
  std::size_t start = 0;
  for (std::size_t& cursor : next) start += std::exchange(cursor, start);

  // Scattering two arrays at once would need more cache lines open than there are.
  const Array<std::size_t> order(count);
  const Array<Key> sorted(count);
  std::size_t* const indices = order.data();
  std::size_t* const cursors = next.data();
  for (std::size_t i = 0; i < count; ++i) indices[cursors[buckets[i]]++] = i;
  const Key* const keys = many ? joined.data() : lists[0].keys.data();
  std::transform(indices, indices + count, sorted.data(),
                 [keys](std::size_t index) { return keys[index]; });
  partition->key_bytes = sorted.Share(count);
  partition->order_bytes = order.Share(count);

  partition->cuts.reserve(std::min(count, next.size()));
  partition->runs.reserve(std::min(count, next.size() * lists.size()));
  Cutter cutter(*partition, layout.slice_bytes_max);
  std::vector<Run> runs;
  start = 0;
  for (std::size_t bucket = 0; bucket < next.size(); start = next[bucket++]) {
    if (next[bucket] == start) continue;
    cutter.BeginArc(layout.arcs[used.empty() ? bucket : used[bucket]]);
    if (!many) {
      cutter.Add(0, next[bucket] - start);
      continue;
    }
    runs.clear();
    FindRuns({indices + start, next[bucket] - start}, part_of.data(), runs);
    for (const Run& run : runs) cutter.Add(run.part, run.rows);
  }
  return partition;
}

// A repeat lies within one arc, so a table that stays in the first cache will do. It holds the
// number of the last key with each hash, and needs no clearing as it moves from arc to arc.
bool Partition::MayRepeatKeys() const {
  constexpr int kHashBits = 13;
  constexpr std::size_t kRowsMax = 2048;
  if (keys().size() == 1) return false;
  std::array<std::uint16_t, 1 << kHashBits> last{};
  std::array<std::uint16_t, kRowsMax> earlier;  // For each key, the one before with its hash.
  std::size_t base = 1;
  for (std::size_t at = 0; at < cuts.size();) {
    const std::size_t first = cuts[at].first_row;
    const ArcId arc = cuts[at].arc;
    std::size_t rows = 0;
    for (; at < cuts.size() && cuts[at].arc == arc; ++at) rows += cuts[at].rows;
    if (rows > kRowsMax) return true;
    if (base + rows > UINT16_MAX) {
      last.fill(0);
      base = 1;
    }
    const Key* const key = keys().data() + first;
    for (std::size_t i = 0; i < rows; ++i) {
      std::uint16_t& entry = last[key[i] * 0x9e3779b97f4a7c15U >> (64 - kHashBits)];
      earlier[i] = std::exchange(entry, static_cast<std::uint16_t>(base + i));
      for (std::size_t other = earlier[i]; other >= base; other = earlier[other - base]) {
        if (key[other - base] != key[i]) continue;
        // Only the last equal key matters, since the keys of one part are neighbours.
        const auto part = std::ranges::upper_bound(parts, order()[first + i], {}, &Part::first_row);
        if (order()[first + other - base] >= std::prev(part)->first_row) return true;
        break;
      }
    }
    base += rows;
  }
  return false;
}

}  // namespace cr::worker
