#include "server/rows/slot_index.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "core/base/check.h"
#include "core/map/ring.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace cr::server {
namespace {

constexpr std::uint32_t kBucketEntries = 15;
constexpr std::size_t kBucketLoadMax = 12;  // On average over a segment.
constexpr std::size_t kSegmentBuckets = kPageBytes / kCacheLineBytes;
constexpr std::uint32_t kRouteBits = 40;

// A position's lowest bits choose the bucket, bits 16 to 35 the segment, and those from 49
// downwards are the tag. Higher ones may be the same for the whole arc.
std::uint32_t Tag(std::uint64_t position) { return static_cast<std::uint32_t>(position >> 18); }

// Skewed on purpose, by x(4 - x)/3, so that the last segment fills twice as fast as the first.
// Segments that filled evenly would all split at once, and leave the whole index half empty.
std::uint64_t Route(std::uint64_t position) {
  constexpr std::uint64_t kOne = std::uint64_t{1} << (kRouteBits / 2);
  const std::uint64_t x = (position >> 16) % kOne;
  return x * (4 * kOne - x) / 3;
}

}  // namespace

struct alignas(kCacheLineBytes) SlotIndex::Bucket {
  // A bit for each entry that has the tag of this position.
  std::uint32_t Match(std::uint64_t position, std::uint32_t slot_mask) const {
    const std::uint32_t wanted = Tag(position) | slot_mask;
#ifdef __SSE2__
    const __m128i mask = _mm_set1_epi32(static_cast<int>(slot_mask));
    const __m128i tag = _mm_set1_epi32(static_cast<int>(wanted));
    const auto quarter = [&](int i) {
      const __m128i four = _mm_load_si128(reinterpret_cast<const __m128i*>(this) + i);
      return _mm_cmpeq_epi32(_mm_or_si128(four, mask), tag);
    };
    const auto matches = static_cast<std::uint32_t>(_mm_movemask_epi8(_mm_packs_epi16(
        _mm_packs_epi32(quarter(0), quarter(1)), _mm_packs_epi32(quarter(2), quarter(3)))));
#else
    std::uint32_t matches = 0;
    for (std::uint32_t i = 0; i < kBucketEntries; ++i) {
      matches |= static_cast<std::uint32_t>((entries[i] | slot_mask) == wanted) << i;
    }
#endif
    return matches & ((1U << size) - 1);
  }

  std::array<std::uint32_t, kBucketEntries> entries;
  std::uint32_t size : 4;
  // How many entries went on to a later bucket because this one was full. A search ends at zero,
  // so removals need no tombstones.
  std::uint32_t passed : 28;
};

SlotIndex::Segment::Segment(std::size_t bucket_count, std::uint32_t slot_bits,
                            std::uint32_t prefix_bits)
    : buckets(bucket_count * sizeof(Bucket)),
      bucket_mask(static_cast<std::uint32_t>(bucket_count - 1)),
      slot_mask(slot_bits),
      depth(prefix_bits) {
  static_assert(sizeof(Bucket) == kCacheLineBytes);
  std::memset(buckets.data(), 0, buckets.size());
}

inline SlotIndex::Bucket& SlotIndex::Segment::bucket(std::uint64_t number) const {
  return reinterpret_cast<Bucket*>(buckets.data())[number & bucket_mask];
}

void SlotIndex::Segment::Insert(std::uint64_t position, Slot slot) {
  if (slot > slot_mask) MakeRoomForNumber(slot);
  std::uint64_t number = position;
  while (bucket(number).size == kBucketEntries) ++bucket(number++).passed;
  Bucket& home = bucket(number);
  home.entries[home.size++] = (Tag(position) & ~slot_mask) | slot;
  ++size;
}

// Takes the bits from the tags.
void SlotIndex::Segment::MakeRoomForNumber(Slot slot) {
  const std::uint32_t wider = ~std::uint32_t{0} >> std::countl_zero(slot);
  for (std::uint64_t number = 0; number <= bucket_mask; ++number) {
    for (std::uint32_t& entry : bucket(number).entries) entry &= ~wider | slot_mask;
  }
  slot_mask = wider;
}

inline std::uint32_t SlotIndex::SegmentOf(std::uint64_t position) const {
  return directory_[Route(position) >> (kRouteBits - depth_)];
}

void SlotIndex::FindBatch(std::span<const Key> keys, Found& found) const {
  const std::size_t count = keys.size();
  CR_CHECK(count <= kBatchRowsMax);
  RingPositions(keys, found.positions.data());
  if (segments_.empty()) {
    std::fill_n(found.slots.begin(), count, kNoSlot);
    std::fill_n(found.addresses.begin(), count, nullptr);
    found.absent = count;
    return;
  }

  std::array<const Segment*, kBatchRowsMax> segments;
  for (std::size_t i = 0; i < count; ++i) {
    segments[i] = &segments_[SegmentOf(found.positions[i])];
    __builtin_prefetch(&segments[i]->bucket(found.positions[i]));
  }

  // The first entry with the right tag is nearly always the key's.
  for (std::size_t i = 0; i < count; ++i) {
    const Segment& segment = *segments[i];
    const Bucket& bucket = segment.bucket(found.positions[i]);
    const std::uint32_t matches = bucket.Match(found.positions[i], segment.slot_mask);
    if (matches != 0) [[likely]] {
      found.slots[i] = bucket.entries[std::countr_zero(matches)] & segment.slot_mask;
      found.addresses[i] = slots_.At(found.slots[i]);
      __builtin_prefetch(found.addresses[i]);
    } else {
      found.addresses[i] = nullptr;
      if (bucket.passed != 0) __builtin_prefetch(&segment.bucket(found.positions[i] + 1));
    }
  }

  Confirm(keys, found);
}

void SlotIndex::FindGuessed(std::span<const Key> keys, const Slot* guesses, Found& found) const {
  CR_CHECK(keys.size() <= kBatchRowsMax);
  const bool holes = slots_.size() != slots_.end();
  for (std::size_t i = 0; i < keys.size(); ++i) {
    const Slot slot = found.slots[i] = guesses[i];
    const bool stored = slot < slots_.end() && (!holes || slots_.InUse(slot));
    found.addresses[i] = stored ? slots_.At(slot) : nullptr;
    __builtin_prefetch(found.addresses[i]);
  }
  RingPositions(keys, found.positions.data());
  Confirm(keys, found);
}

void SlotIndex::Confirm(std::span<const Key> keys, Found& found) const {
  found.absent = 0;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (found.addresses[i] != nullptr && Slots::KeyAt(found.addresses[i]) == keys[i]) continue;
    found.slots[i] = Find(keys[i], found.positions[i]);
    found.addresses[i] = found.slots[i] == kNoSlot ? nullptr : slots_.At(found.slots[i]);
    found.absent += found.slots[i] == kNoSlot ? 1 : 0;
  }
}

Slot SlotIndex::Find(Key key, std::uint64_t position) const {
  if (segments_.empty()) return kNoSlot;
  const Segment& segment = segments_[SegmentOf(position)];
  for (std::uint64_t step = 0; step <= segment.bucket_mask; ++step) {
    const Bucket& bucket = segment.bucket(position + step);
    for (std::uint32_t matches = bucket.Match(position, segment.slot_mask); matches != 0;
         matches &= matches - 1) {
      const Slot slot = bucket.entries[std::countr_zero(matches)] & segment.slot_mask;
      if (Slots::KeyAt(slots_.At(slot)) == key) return slot;
    }
    if (bucket.passed == 0) break;
  }
  return kNoSlot;
}

void SlotIndex::Insert(std::uint64_t position, Slot slot) {
  if (segments_.empty()) {
    bucket_bytes_ = segments_.emplace_back(1, 0xff, 0).buckets.size();
    directory_.push_back(0);
  }
  for (;; Grow(position)) {
    Segment& segment = segments_[SegmentOf(position)];
    if (segment.size < (segment.bucket_mask + std::size_t{1}) * kBucketLoadMax) {
      segment.Insert(position, slot);
      return;
    }
  }
}

void SlotIndex::Remove(std::uint64_t position, Slot slot) {
  Segment& segment = segments_[SegmentOf(position)];
  --segment.size;
  for (std::uint64_t number = position;; ++number) {
    Bucket& bucket = segment.bucket(number);
    for (std::uint32_t i = 0; i < bucket.size; ++i) {
      if ((bucket.entries[i] & segment.slot_mask) != slot) continue;
      bucket.entries[i] = bucket.entries[--bucket.size];
      return;
    }
    CR_CHECK(bucket.passed != 0);
    --bucket.passed;
  }
}

void SlotIndex::Grow(std::uint64_t position) {
  const std::uint32_t number = SegmentOf(position);
  const Segment old = std::move(segments_[number]);
  const std::size_t buckets = old.bucket_mask + std::size_t{1};
  bucket_bytes_ += old.buckets.size();

  // Keys picked to share a route would double the directory without end. Their segment grows
  // instead, as the only segment of a small table does.
  const bool lopsided = old.depth == depth_ && directory_.size() > 8 * segments_.size();
  if (buckets < kSegmentBuckets || lopsided) {
    segments_[number] = Segment(2 * buckets, old.slot_mask, old.depth);
  } else {
    if (old.depth == depth_) {
      directory_.resize(2 * directory_.size());
      for (std::size_t i = directory_.size(); i-- > 0;) directory_[i] = directory_[i / 2];
      ++depth_;
    }
    const std::size_t half = std::size_t{1} << (depth_ - old.depth - 1);
    const std::size_t upper = ((Route(position) >> (kRouteBits - depth_)) / half | 1) * half;
    std::fill_n(&directory_[upper], half, static_cast<std::uint32_t>(segments_.size()));
    segments_[number] = Segment(buckets, old.slot_mask, old.depth + 1);
    segments_.emplace_back(buckets, old.slot_mask, old.depth + 1);
  }

  std::array<Slot, kBatchRowsMax> moving;
  std::array<Key, kBatchRowsMax> keys;
  std::array<std::uint64_t, kBatchRowsMax> positions;
  for (std::size_t next = 0; next < buckets;) {
    std::size_t count = 0;
    for (; next < buckets && count + kBucketEntries <= kBatchRowsMax; ++next) {
      const Bucket& bucket = old.bucket(next);
      for (std::uint32_t i = 0; i < bucket.size; ++i) {
        moving[count] = bucket.entries[i] & old.slot_mask;
        __builtin_prefetch(slots_.At(moving[count++]));
      }
    }
    for (std::size_t i = 0; i < count; ++i) keys[i] = Slots::KeyAt(slots_.At(moving[i]));
    RingPositions({keys.data(), count}, positions.data());
    for (std::size_t i = 0; i < count; ++i) {
      segments_[SegmentOf(positions[i])].Insert(positions[i], moving[i]);
    }
  }
}

std::size_t SlotIndex::MemoryBytes() const {
  return bucket_bytes_ + segments_.capacity() * sizeof(Segment) +
         directory_.capacity() * sizeof(directory_[0]);
}

}  // namespace cr::server
