#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "core/base/types.h"
#include "server/rows/block.h"
#include "server/rows/change_set.h"
#include "server/rows/stores.h"

namespace cr::server {

// A hash table that keeps keys, rows of `kWidth` floats and marks of change together, in buckets
// of one or two cache lines, so that a key costs one trip to memory.
//
// A segment is a page of buckets, open-addressed, for one range of hashes. A full segment splits in
// two, so growth never rehashes more than a page at a time. Any insertion or removal may move rows.
template <std::size_t kWidth>
class BucketTable {
 public:
  using Row = std::array<float, kWidth>;

  static constexpr std::size_t kBucketBytes = (kWidth == 1 ? 1 : 2) * kCacheLineBytes;
  static constexpr std::uint32_t kEntries = (kBucketBytes - 4) / (sizeof(Key) + sizeof(Row));

  static constexpr int kEntryBits = 3;
  static_assert(kEntries <= 1U << kEntryBits);

  struct alignas(kCacheLineBytes) Bucket {
    // At least `size` if the key is not here. Has no branch, since none could be predicted.
    std::uint32_t EntryOf(Key key) const {
      std::uint32_t matches = 1U << kEntries;
#pragma GCC unroll 8
      for (std::uint32_t i = 0; i < kEntries; ++i) matches |= std::uint32_t{keys[i] == key} << i;
      return std::countr_zero(matches);
    }

    std::array<Key, kEntries> keys;
    std::uint8_t size;
    // How many keys went on to a later bucket because this one was full. A search ends at zero, so
    // removals need no tombstones. Once at kPassedMax, it stays there.
    std::uint8_t passed;
    std::uint8_t changed;  // A bit for each entry.
    std::array<Row, kEntries> rows;
  };
  static_assert(sizeof(Bucket) == kBucketBytes);

  struct Place {
    Row& row() const { return bucket->rows[entry]; }
    // For FindGuessed.
    std::uint32_t guess() const { return number << kEntryBits | entry; }

    Bucket* bucket;        // Null for an absent key.
    std::uint32_t number;  // Of the bucket, among all.
    std::uint32_t entry;
  };

  std::size_t size() const { return size_; }

  // Up to kBatchRowsMax keys, with their cache misses overlapped. Returns how many are absent.
  std::size_t FindBatch(std::span<const Key> keys, Place* places) const {
    if (segments_.empty()) {
      std::fill_n(places, keys.size(), Place{});
      return keys.size();
    }
    // Each round looks at one bucket for each key that is still sought, and fetches ahead for those
    // that it does not find.
    std::array<std::uint16_t, kBatchRowsMax + 1> sought;
    std::size_t left = 0;
    const auto look = [&](std::size_t i) {
      Place& place = places[i];
      place.entry = place.bucket->EntryOf(keys[i]);
      sought[left] = static_cast<std::uint16_t>(i);
      left += place.entry >= place.bucket->size ? 1 : 0;
    };
    // Few go further, but a round for them takes as long as a round for many.
    const auto fetch_ahead = [&] {
      for (const std::uint16_t i : std::span(sought).first(left)) {
        Place ahead = places[i];
        for (int count = 0; count < 3; ++count) {
          Advance(ahead);
          Prefetch(ahead.bucket);
        }
      }
    };
    // Short loops, so that the processor sees far enough ahead to overlap the misses.
    std::array<std::uint64_t, kBatchRowsMax> hashes;
    std::array<std::uint64_t, kBatchRowsMax> routes;
    for (std::size_t i = 0; i < keys.size(); ++i) routes[i] = Route(hashes[i] = MixKey(keys[i]));
    for (std::size_t i = 0; i < keys.size(); ++i) {
      places[i] = At(SegmentOn(routes[i]), hashes[i]);
      Prefetch(places[i].bucket);
    }
    for (std::size_t i = 0; i < keys.size(); ++i) look(i);
    fetch_ahead();
    std::size_t absent = 0;
    for (std::uint32_t step = 0; left > 0; ++step) {
      std::size_t kept = 0;
      for (const std::uint16_t i : std::span(sought).first(left)) {
        if (places[i].bucket->passed == 0 || step == bucket_mask_) {
          places[i].bucket = nullptr;
          ++absent;
        } else {
          Advance(places[i]);
          sought[kept++] = i;
        }
      }
      left = 0;
      for (const std::uint16_t i : std::span(sought).first(kept)) look(i);
      fetch_ahead();
    }
    return absent;
  }

  // The same, and quicker if the guesses, which may be any numbers, are mostly right.
  std::size_t FindGuessed(std::span<const Key> keys, const std::uint32_t* guesses,
                          Place* places) const {
    if (segments_.empty()) return FindBatch(keys, places);
    const Segment* const segments = segments_.data();
    const auto last = static_cast<std::uint32_t>(BucketCount() - 1);
    for (std::size_t i = 0; i < keys.size(); ++i) {
      const std::uint32_t number = std::min(guesses[i] >> kEntryBits, last);
      Bucket* const bucket =
          segments[number / kSegmentBuckets].buckets() + number % kSegmentBuckets;
      Prefetch(bucket);
      places[i] = {bucket, number, guesses[i] % (1U << kEntryBits)};
    }
    std::size_t absent = 0;
    for (std::size_t i = 0; i < keys.size(); ++i) {
      Place& place = places[i];
      if (place.entry < place.bucket->size && place.bucket->keys[place.entry] == keys[i]) continue;
      place = Find(keys[i]);
      absent += place.bucket == nullptr ? 1 : 0;
    }
    return absent;
  }

  bool Contains(Key key) const { return Find(key).bucket != nullptr; }

  // Overwrites the key's row, or adds it, and marks it.
  void Put(Key key, const Row& row) {
    if (const Place place = Find(key); place.bucket != nullptr) {
      place.row() = row;
      Mark({&place, 1});
      return;
    }
    const std::uint64_t hash = MixKey(key);
    while (segments_.empty() || SegmentOf(hash).size >= SegmentRowsMax()) Grow(hash);
    Insert(SegmentOf(hash), hash, key, row, true);
    ++size_;
  }

  // Whether it was there.
  bool Erase(Key key) {
    const Place place = Find(key);
    if (place.bucket == nullptr) return false;
    const std::uint64_t hash = MixKey(key);
    Segment& segment = SegmentOf(hash);
    for (Place before = At(segment, hash); before.bucket != place.bucket; Advance(before)) {
      if (before.bucket->passed != kPassedMax) --before.bucket->passed;
    }
    Bucket& bucket = *place.bucket;
    --bucket.size;
    for (std::uint32_t i = place.entry; i < bucket.size; ++i) {
      bucket.keys[i] = bucket.keys[i + 1];
      bucket.rows[i] = bucket.rows[i + 1];
    }
    const std::uint32_t below = (1U << place.entry) - 1;
    const std::uint32_t bits = bucket.changed;
    bucket.changed = static_cast<std::uint8_t>((bits & below) | (bits >> 1 & ~below));
    --segment.size;
    --size_;
    return true;
  }

  // Up to kBatchRowsMax places. Passes over the absent. Does nothing unless changes are tracked.
  void Mark(std::span<const Place> places) {
    if (!changes_) return;
    // The set, which is another trip to memory, hears only of a bucket's first change.
    std::array<std::uint32_t, kBatchRowsMax + 1> fresh;
    std::size_t count = 0;
    for (const Place& place : places) {
      if (place.bucket == nullptr) continue;
      const std::uint8_t before = place.bucket->changed;
      place.bucket->changed = static_cast<std::uint8_t>(before | 1U << place.entry);
      fresh[count] = place.number;
      count += before == 0 ? 1 : 0;
    }
    changes_->Add({fresh.data(), count}, kNoBucket);
  }

  void Track(bool on) {
    if (on == tracks()) return;
    TakeChanges([](Key, const Row&) {});
    changes_ = on ? std::make_unique<ChangeSet>() : nullptr;
    CoverBuckets();
  }
  bool tracks() const { return changes_ != nullptr; }
  bool HasChanges() const { return tracks() && !changes_->empty(); }

  // Calls `visit(key, row)` for each marked row, and clears the marks.
  template <typename Visit>
  void TakeChanges(Visit visit) {
    if (!changes_) return;
    ChangeSet& changes = *changes_;
    std::array<Bucket*, kBatchRowsMax + ChangeSet::kWordBits> buckets;
    const std::span<std::uint32_t> words = changes.words();
    std::sort(words.begin(), words.end());
    for (auto word = words.begin(); word != words.end();) {
      std::size_t count = 0;
      for (; word != words.end() && count < kBatchRowsMax; ++word) {
        const std::size_t first = *word * ChangeSet::kWordBits;
        Bucket* const start =
            segments_[first / kSegmentBuckets].buckets() + first % kSegmentBuckets;
        std::uint64_t bits = changes.bits(*word);
        do {
          Prefetch(buckets[count++] = start + std::countr_zero(bits));
        } while ((bits &= bits - 1) != 0);
      }
      for (Bucket* bucket : std::span(buckets).first(count)) {
        for (std::uint32_t bits = std::exchange(bucket->changed, 0); bits != 0; bits &= bits - 1) {
          visit(bucket->keys[std::countr_zero(bits)], bucket->rows[std::countr_zero(bits)]);
        }
      }
    }
    changes.Clear();
  }

  // Calls `visit(key, row)` for each key whose hash is from `first` to `last`.
  template <typename Visit>
  void ForEach(std::uint64_t first, std::uint64_t last, Visit visit) const {
    if (segments_.empty()) return;
    const Segment* const end = SegmentOf(last).next;
    for (const Segment* segment = &SegmentOf(first); segment != end; segment = segment->next) {
      for (const Bucket& bucket : std::span(segment->buckets(), bucket_mask_ + 1)) {
        for (std::uint32_t i = 0; i < bucket.size; ++i) {
          if (MixKey(bucket.keys[i]) - first <= last - first) visit(bucket.keys[i], bucket.rows[i]);
        }
      }
    }
  }

  std::size_t MemoryBytes() const {
    return BucketCount() * sizeof(Bucket) + segments_.capacity() * sizeof(Segment) +
           directory_.capacity() * sizeof(void*) + (changes_ ? changes_->MemoryBytes() : 0);
  }

 private:
  static constexpr std::uint32_t kSegmentBuckets = kPageBytes / sizeof(Bucket);
  static_assert(kSegmentBuckets <= 1024, "At() takes ten bits of a hash");
  static constexpr std::uint32_t kNoBucket = ~std::uint32_t{0};
  static constexpr std::uint8_t kPassedMax = 255;

  struct Segment {
    Bucket* buckets() const { return reinterpret_cast<Bucket*>(memory.data()); }

    Block memory;
    std::uint64_t last;  // Of its routes, which begin after those of the segment before.
    Segment* next;
    std::uint32_t first_number;
    std::uint16_t size;
    std::uint8_t route_bits;  // It has two to the power of this many routes.
  };

  // Keeps the order of hashes, but is skewed on purpose, by x(4 - x)/3, so that the last segment
  // fills twice as fast as the first. Segments that filled evenly would all split at once, and
  // leave the whole table half empty. At most three hashes share a route.
  static std::uint64_t Route(std::uint64_t hash) {
    const std::uint64_t bent = hash - static_cast<std::uint64_t>(__uint128_t{hash} * hash >> 66);
    return bent + static_cast<std::uint64_t>(__uint128_t{bent} * 0x5555555555555555U >> 64);
  }

  [[gnu::always_inline]] static void Prefetch(const Bucket* bucket) {
    __builtin_prefetch(bucket);
    if constexpr (sizeof(Bucket) > kCacheLineBytes) __builtin_prefetch(&bucket->rows.back());
  }

  std::size_t BucketCount() const { return segments_.size() * (bucket_mask_ + std::size_t{1}); }
  std::size_t SegmentRowsMax() const { return (bucket_mask_ + 1) * kEntries * 9 / 10; }

  // The directory is only a short cut into the list, so no choice of keys can make it large.
  Segment& SegmentOn(std::uint64_t route) const {
    Segment* segment = directory_[route >> directory_shift_];
    while (route > segment->last) [[unlikely]] {
        segment = segment->next;
      }
    return *segment;
  }
  Segment& SegmentOf(std::uint64_t hash) const { return SegmentOn(Route(hash)); }

  // Each depth of splitting orders its buckets differently. Images list rows in bucket order, so
  // with one order for all they would pile up in the first buckets of a table that is still small.
  Place At(const Segment& segment, std::uint64_t hash) const {
    const std::uint32_t salt = 1 + (64U - segment.route_bits) * 0x9e3779b2U;
    const std::uint32_t home = static_cast<std::uint32_t>(hash) * salt >> 22 & bucket_mask_;
    return {segment.buckets() + home, segment.first_number + home, 0};
  }

  // To the next bucket of the segment, going round.
  void Advance(Place& place) const {
    const std::uint32_t from = place.number & bucket_mask_;
    const std::uint32_t to = (from + 1) & bucket_mask_;
    place.bucket = place.bucket - from + to;
    place.number = place.number - from + to;
  }

  Place Find(Key key) const {
    if (segments_.empty()) return {};
    const std::uint64_t hash = MixKey(key);
    Place place = At(SegmentOf(hash), hash);
    for (std::uint32_t step = 0; step <= bucket_mask_; ++step, Advance(place)) {
      place.entry = place.bucket->EntryOf(key);
      if (place.entry < place.bucket->size) return place;
      if (place.bucket->passed == 0) break;
    }
    return {};
  }

  void Insert(Segment& segment, std::uint64_t hash, Key key, const Row& row, bool marked) {
    Place place = At(segment, hash);
    for (; place.bucket->size == kEntries; Advance(place)) {
      if (place.bucket->passed != kPassedMax) ++place.bucket->passed;
    }
    place.entry = place.bucket->size++;
    place.bucket->keys[place.entry] = key;
    place.row() = row;
    ++segment.size;
    if (marked) Mark({&place, 1});
  }

  void CoverBuckets() {
    if (changes_) changes_->Cover(BucketCount());
  }

  Block EmptyBuckets() const {
    Block block((bucket_mask_ + 1) * sizeof(Bucket));
    std::memset(block.data(), 0, block.size());
    return block;
  }

  // Makes room in the segment of that hash. The only segment of a small table doubles instead.
  void Grow(std::uint64_t hash) {
    if (segments_.empty()) {
      segments_.push_back({EmptyBuckets(), ~std::uint64_t{0}, nullptr, 0, 0, 64});
      Index();
      return;
    }
    if (segments_.size() == segments_.capacity() && bucket_mask_ + 1 == kSegmentBuckets) Reserve();
    Segment& segment = SegmentOf(hash);
    const std::span<const Bucket> old(segment.buckets(), bucket_mask_ + 1);
    if (old.size() < kSegmentBuckets) {
      bucket_mask_ = 2 * bucket_mask_ + 1;
    } else {
      Split(segment);
    }
    const Block kept = std::exchange(segment.memory, EmptyBuckets());
    segment.size = 0;
    CoverBuckets();
    for (const Bucket& bucket : old) {
      for (std::uint32_t i = 0; i < bucket.size; ++i) {
        const std::uint64_t moved = MixKey(bucket.keys[i]);
        Insert(SegmentOf(moved), moved, bucket.keys[i], bucket.rows[i],
               (bucket.changed >> i & 1) != 0);
      }
    }
  }

  // Gives the upper half of its routes to a new segment.
  void Split(Segment& lower) {
    CR_CHECK(BucketCount() + kSegmentBuckets < kNoBucket);
    --lower.route_bits;
    segments_.push_back({EmptyBuckets(), lower.last, lower.next,
                         static_cast<std::uint32_t>(BucketCount()), 0, lower.route_bits});
    Segment& upper = segments_.back();
    lower.last -= std::uint64_t{1} << lower.route_bits;
    lower.next = &upper;
    if (upper.route_bits < directory_shift_) return;
    std::fill_n(&directory_[(lower.last + 1) >> directory_shift_],
                std::size_t{1} << (upper.route_bits - directory_shift_), &upper);
  }

  // Room for twice as many segments, which moves them.
  void Reserve() {
    std::vector<Segment> moved;
    moved.reserve(2 * segments_.size());
    for (Segment& segment : segments_) {
      Segment* const next = segment.next;
      moved.push_back(std::move(segment));
      if (next != nullptr) moved.back().next = moved.data() + (next - segments_.data());
    }
    segments_ = std::move(moved);
    Index();
  }

  // With two entries for each segment there is room for, an even spread of keys never walks.
  void Index() {
    directory_.resize(2 * std::bit_ceil(segments_.capacity()));
    directory_shift_ = 64 - std::countr_zero(directory_.size());
    Segment* segment = segments_.data();
    for (std::size_t i = 0; i < directory_.size(); ++i) {
      while (std::uint64_t{i} << directory_shift_ > segment->last) segment = segment->next;
      directory_[i] = segment;
    }
    CoverBuckets();
  }

  std::vector<Segment> segments_;    // In the order of their making, and of their buckets' numbers.
  std::vector<Segment*> directory_;  // By the top bits of a route: the first that may have it.
  int directory_shift_ = 0;
  std::uint32_t bucket_mask_ = 0;
  std::size_t size_ = 0;
  // The numbers of all buckets with a marked row, and maybe of some others. Null unless tracked.
  std::unique_ptr<ChangeSet> changes_;
};

}  // namespace cr::server
