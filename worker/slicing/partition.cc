#include "worker/slicing/partition.h"

#include <algorithm>
#include <array>
#include <deque>
#include <utility>

#include "worker/slicing/merge.h"

namespace cr::worker {
namespace {

constexpr std::size_t kFewKeysRatio = 16;

constexpr std::size_t kRememberedKeysMin = 64;
constexpr std::size_t kRememberedKeysMax = std::size_t{256} << 10;  // In all of a thread's.
constexpr std::size_t kRememberedMax = 16;

void FindPlaces(const Shape& shape, const Layout& layout, std::span<const Key> keys,
                std::uint16_t* out) {
  const Ring ring = layout.ring;
  const std::uint16_t* const places = layout.places.data();
  if (shape.dense()) {
    for (const Key key : keys) *out++ = places[Raw(ring.ArcOfDense(key, shape.dense_size))];
    return;
  }
  std::array<std::uint64_t, 512> positions;
  for (std::size_t at = 0; at < keys.size(); at += positions.size()) {
    const std::size_t count = std::min(positions.size(), keys.size() - at);
    RingPositions(keys.subspan(at, count), positions.data());
    for (std::size_t i = 0; i < count; ++i) *out++ = places[Raw(ring.ArcAt(positions[i]))];
  }
}

struct Remembered {
  bool Fits(const Shape& shape, const Layout& layout, std::span<const Key> keys) const {
    const auto in_place = [&](const Partition::Part& a, const Partition::Part& b) {
      return layout.places[Raw(a.arc)] < layout.places[Raw(b.arc)];
    };
    if (first != keys.front() || partition.keys().size() != keys.size() ||
        dense_size != shape.dense_size || arcs != layout.ring.arcs() ||
        !std::is_sorted(partition.parts.begin(), partition.parts.end(), in_place)) {
      return false;
    }
    const Key* const sorted = partition.keys().data();
    const std::size_t* const order = partition.order();
    for (std::size_t i = 0; i < keys.size(); ++i) {
      if (sorted[i] != keys[order[i]]) return false;
    }
    return true;
  }

  Key first;
  std::uint64_t dense_size;
  std::uint32_t arcs;
  Partition partition;
};

struct Memory {
  // Null once the thread's objects are being destroyed: a later destructor may still push.
  static Memory* Get() {
    thread_local bool gone = false;
    if (gone) return nullptr;
    thread_local Memory memory{gone};
    return &memory;
  }
  ~Memory() { gone = true; }

  bool& gone;
  std::deque<Remembered> recent;  // Oldest first.
  std::size_t keys = 0;
};

}  // namespace

Partition Partition::Of(const Shape& shape, const Layout& layout, std::span<const Key> keys) {
  const Array<std::uint16_t> storage(keys.size());
  const std::span buckets(storage.data(), keys.size());
  FindPlaces(shape, layout, keys, buckets.data());
  // A few keys must not cost time for every arc, so they get buckets for just their own.
  std::vector<std::uint16_t> used;
  if (keys.size() * kFewKeysRatio < layout.arcs.size()) {
    used.assign(buckets.begin(), buckets.end());
    std::sort(used.begin(), used.end());
    used.erase(std::unique(used.begin(), used.end()), used.end());
    for (std::uint16_t& bucket : buckets) {
      bucket = static_cast<std::uint16_t>(std::lower_bound(used.begin(), used.end(), bucket) -
                                          used.begin());
    }
  }

  std::vector<std::size_t> next(used.empty() ? layout.arcs.size() : used.size());
  for (const std::uint16_t bucket : buckets) ++next[bucket];
  Partition partition;
  partition.parts.reserve(std::min(keys.size(), next.size()));
  std::size_t start = 0;
  for (std::size_t bucket = 0; bucket < next.size(); ++bucket) {
    const std::size_t rows = std::exchange(next[bucket], start);
    if (rows > 0)
      partition.parts.push_back({layout.arcs[used.empty() ? bucket : used[bucket]], rows});
    start += rows;
  }

  // Scattering two arrays at once would need more cache lines open than there are.
  const Array<std::size_t> order(keys.size());
  const Array<Key> sorted(keys.size());
  std::size_t* const indices = order.data();
  std::size_t* const cursors = next.data();
  for (std::size_t i = 0; i < keys.size(); ++i) indices[cursors[buckets[i]]++] = i;
  std::transform(indices, indices + keys.size(), sorted.data(),
                 [keys](std::size_t index) { return keys[index]; });
  partition.key_bytes = sorted.Share(keys.size());
  partition.order_bytes = order.Share(keys.size());
  return partition;
}

// A repeat lies within one part, so a table that stays in the first cache will do. It holds the
// number of the last key with each hash, and needs no clearing as it moves from part to part.
bool Partition::MayRepeatKeys() const {
  constexpr int kHashBits = 13;
  constexpr std::size_t kRowsMax = 2048;
  std::array<std::uint16_t, 1 << kHashBits> last{};
  std::array<std::uint16_t, kRowsMax> earlier;  // For each key, the one before with its hash.
  const Key* key = keys().data();
  std::size_t base = 1;
  for (const Part& part : parts) {
    if (part.rows > kRowsMax) return true;
    if (base + part.rows > UINT16_MAX) {
      last.fill(0);
      base = 1;
    }
    for (std::size_t i = 0; i < part.rows; ++i) {
      std::uint16_t& entry = last[key[i] * 0x9e3779b97f4a7c15U >> (64 - kHashBits)];
      earlier[i] = std::exchange(entry, static_cast<std::uint16_t>(base + i));
      for (std::size_t other = earlier[i]; other >= base; other = earlier[other - base]) {
        if (key[other - base] == key[i]) return true;
      }
    }
    key += part.rows;
    base += part.rows;
  }
  return false;
}

void Remember(const Shape& shape, const Layout& layout, std::span<const Key> keys,
              Partition partition) {
  if (keys.size() < kRememberedKeysMin || keys.size() > kRememberedKeysMax) return;
  Memory* const memory = Memory::Get();
  if (memory == nullptr) return;
  memory->recent.push_back(
      {keys.front(), shape.dense_size, layout.ring.arcs(), std::move(partition)});
  memory->keys += keys.size();
  while (memory->recent.size() > kRememberedMax || memory->keys > kRememberedKeysMax) {
    memory->keys -= memory->recent.front().partition.keys().size();
    memory->recent.pop_front();
  }
}

std::optional<Partition> Recall(const Shape& shape, const Layout& layout,
                                std::span<const Key> keys) {
  Memory* const memory = keys.size() < kRememberedKeysMin ? nullptr : Memory::Get();
  if (memory == nullptr) return std::nullopt;
  const auto found =
      std::find_if(memory->recent.begin(), memory->recent.end(),
                   [&](const Remembered& one) { return one.Fits(shape, layout, keys); });
  if (found == memory->recent.end()) return std::nullopt;
  Partition partition = std::move(found->partition);
  memory->recent.erase(found);
  memory->keys -= keys.size();
  return partition;
}

}  // namespace cr::worker
