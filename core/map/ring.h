#pragma once

#include <bit>
#include <cstdint>
#include <optional>
#include <span>

#include "core/base/types.h"

namespace cr {

// The ring positions of sparse keys: XXH3 (64 bits, no seed) of the key's eight little-endian
// bytes. Stored data depends on this, so it never changes. The top bits choose the arc; the low
// bits are independent of them and may index a hash table.
void RingPositions(std::span<const Key> keys, std::uint64_t* positions);
std::uint64_t RingPosition(Key key);

// The ring, cut into equal arcs.
class Ring {
 public:
  // `arcs` is a power of two.
  explicit Ring(std::uint32_t arcs) : bits_(std::countr_zero(arcs)) {}

  std::uint32_t arcs() const { return std::uint32_t{1} << bits_; }

  ArcId ArcAt(std::uint64_t position) const {
    // In two steps, because a ring of one arc would shift by 64.
    return static_cast<ArcId>(position >> 32 >> (32 - bits_));
  }
  ArcId ArcOfSparse(Key key) const { return ArcAt(RingPosition(key)); }

  // A dense table of `size` keys spreads them in order: key k is at k / size of the way round.
  // Sizes are at most kDenseFloatsMax, so the products fit.
  ArcId ArcOfDense(Key key, std::uint64_t size) const {
    return static_cast<ArcId>((key << bits_) / size);
  }
  // Returns nothing if the table is so small that it has no key on that arc.
  std::optional<KeyRange> DenseKeys(ArcId arc, std::uint64_t size) const {
    const auto start = [&](std::uint64_t a) { return (a * size + arcs() - 1) >> bits_; };
    const Key first = start(Raw(arc));
    const Key end = start(Raw(arc) + std::uint64_t{1});
    if (first == end) return std::nullopt;
    return KeyRange{first, end - 1};
  }

 private:
  int bits_;
};

}  // namespace cr
