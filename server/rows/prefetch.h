#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>

#include "core/base/types.h"
#include "server/rows/block.h"
#include "server/rows/rows.h"

// A prefetch of a scattered row must first walk the page tables, which in a virtual machine takes
// longer than the fetch. The processor overlaps only the walks within a few hundred instructions.
// So a loop that does little for each row prefetches as it goes, and any other does so in bursts.
namespace cr::server {

// Takes any addresses, and passes over null ones.
[[gnu::always_inline]] inline void PrefetchBurst(std::span<const void* const> addresses) {
  for (const void* address : addresses) {
    if (address != nullptr) __builtin_prefetch(address);
  }
}

// Call this for each of a frame's hint addresses in turn. It fetches later ones, whatever runs they
// belong to.
[[gnu::always_inline]] inline void PrefetchHintsAfter(const void* const* address, bool in_bursts) {
  constexpr std::size_t kBurst = kHintsAhead / 2;
  if (!in_bursts) return PrefetchBurst({address + kHintsAhead, 1});
  if (reinterpret_cast<std::uintptr_t>(address) / sizeof(*address) % kBurst != 0) return;
  PrefetchBurst({address + kBurst, kBurst});
}

// A run of fewer keys than this has more work around it than in it.
inline constexpr std::size_t kShortRunKeys = 16;

// Prefetches the rest of the rows that a loop will reach soon.
class RowPrefetcher {
 public:
  explicit RowPrefetcher(std::size_t floats)
      : last_byte_(static_cast<std::uint16_t>(
            std::min(sizeof(Key) + floats * sizeof(float), kBytesMax) - 1)),
        rows_ahead_(static_cast<std::uint16_t>(
            std::min(kLinesAhead / (last_byte_ / kCacheLineBytes + 1), kHintsAhead / 4))) {}
  std::size_t rows_ahead() const { return rows_ahead_; }
  // `entry` may be any address.
  [[gnu::always_inline]] void FetchRest(const void* entry) const {
    const auto start = reinterpret_cast<std::uintptr_t>(entry);
    for (std::size_t at = kCacheLineBytes; at < last_byte_; at += kCacheLineBytes) {
      FetchLine(start + at);
    }
    FetchLine(start + last_byte_);
  }

 private:
  // The processor sees by itself that the rest of a longer row is read in order.
  static constexpr std::size_t kBytesMax = 16 * kCacheLineBytes;
  static constexpr std::size_t kLinesAhead = 64;

  [[gnu::always_inline]] static void FetchLine(std::uintptr_t address) {
    __builtin_prefetch(std::bit_cast<const void*>(address));
  }

  std::uint16_t last_byte_;
  std::uint16_t rows_ahead_;
};

}  // namespace cr::server
