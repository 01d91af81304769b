#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "server/rows/block.h"
#include "server/rows/rows.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace cr::server {

// A hash table of row numbers, of a fixed size, open-addressed in buckets of one cache line. An
// entry is 32 bits: a number, and above it a tag of as many low bits of the hash as fit. The table
// holds no keys, so a matching entry is only a candidate, and one hash may have several.
class TagTable {
 public:
  static constexpr std::uint32_t kBucketEntries = 15;
  static constexpr std::size_t kPageBuckets = kPageBytes / kCacheLineBytes;

  struct alignas(kCacheLineBytes) Bucket {
    // A bit for each entry that has this tag.
    std::uint32_t Match(std::uint32_t tag, std::uint32_t number_mask) const {
      const std::uint32_t wanted = tag | number_mask;
#ifdef __SSE2__
      // Every x86-64 processor has SSE2. Code that is chosen at run time could not be inlined.
      const __m128i mask = _mm_set1_epi32(static_cast<int>(number_mask));
      const __m128i tags = _mm_set1_epi32(static_cast<int>(wanted));
      const auto quarter = [&](int i) {
        const __m128i four = _mm_load_si128(reinterpret_cast<const __m128i*>(this) + i);
        return _mm_cmpeq_epi32(_mm_or_si128(four, mask), tags);
      };
      const auto matches = static_cast<std::uint32_t>(_mm_movemask_epi8(_mm_packs_epi16(
          _mm_packs_epi32(quarter(0), quarter(1)), _mm_packs_epi32(quarter(2), quarter(3)))));
#else
      std::uint32_t matches = 0;
      for (std::uint32_t i = 0; i < kBucketEntries; ++i) {
        matches |= static_cast<std::uint32_t>((entries[i] | number_mask) == wanted) << i;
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

  TagTable() = default;
  // The table is of no use until AddPage has returned true. Numbers under `numbers_end` are the
  // cheapest to insert.
  TagTable(std::size_t buckets, std::uint64_t numbers_end);
  // Allocates one more page unless it has all, and returns whether it then has.
  bool AddPage();

  std::size_t buckets() const { return buckets_; }
  std::uint32_t number_mask() const { return number_mask_; }
  static std::uint32_t Tag(std::uint64_t hash) { return static_cast<std::uint32_t>(hash); }
  std::size_t Home(std::uint64_t hash) const { return (hash >> 32) * buckets_ >> 32; }
  std::size_t After(std::size_t index) const { return index + 1 == buckets_ ? 0 : index + 1; }
  Bucket& bucket(std::size_t index) const {
    return reinterpret_cast<Bucket*>(pages_[index / kPageBuckets].data())[index % kPageBuckets];
  }
  [[gnu::always_inline]] void PrefetchPageList() const { __builtin_prefetch(pages_.data()); }

  // Returns the first candidate that `accept` takes, or kNoRow.
  template <typename Accept>
  RowNumber Find(std::uint64_t hash, Accept accept) const {
    std::size_t index = Home(hash);
    for (std::size_t left = buckets_; left > 0; --left, index = After(index)) {
      const Bucket& here = bucket(index);
      for (std::uint32_t bits = here.Match(Tag(hash), number_mask_); bits != 0; bits &= bits - 1) {
        const RowNumber number = here.entries[std::countr_zero(bits)] & number_mask_;
        if (accept(number)) return number;
      }
      if (here.passed == 0) break;
    }
    return kNoRow;
  }

  // The table must have room, and must not hold the number.
  void Insert(std::uint64_t hash, RowNumber number) {
    if (number > number_mask_) WidenNumbers(number);
    std::size_t index = Home(hash);
    for (; bucket(index).size == kBucketEntries; index = After(index)) ++bucket(index).passed;
    Bucket& open = bucket(index);
    open.entries[open.size++] = (Tag(hash) & ~number_mask_) | number;
  }
  // The table must hold the number under this hash.
  void Remove(std::uint64_t hash, RowNumber number);

  std::size_t MemoryBytes() const;

 private:
  // Takes bits from the tags until the number fits.
  void WidenNumbers(RowNumber number);

  std::uint32_t buckets_ = 0;
  std::uint32_t number_mask_ = 0;  // The bits of an entry that are its number.
  std::vector<Block> pages_;
};

}  // namespace cr::server
