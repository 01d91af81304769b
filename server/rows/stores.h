#pragma once

// What the stores of sparse and dense rows share.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <span>

#include "core/base/bytes.h"
#include "core/base/copy_row.h"
#include "server/rows/block.h"
#include "server/rows/rows.h"
#include "server/updaters/updater.h"

namespace cr::server {

// Sparse rows. The first keeps them inside its hash table, and is null for any but the narrowest.
std::unique_ptr<Rows> CreatePackedRows(const TableSpec& spec);
std::unique_ptr<Rows> CreateSparseRows(const TableSpec& spec);
// The same rows, which put off Apply until it is cheaper or needed.
std::unique_ptr<Rows> DeferApplying(std::unique_ptr<Rows> rows);
// `keys` are the arc's, if it has any.
std::unique_ptr<Rows> CreateDenseRows(const TableSpec& spec, std::optional<KeyRange> keys);

// An image is this header and then, each padded to kAlignment:
//
//   sparse   `erased` keys; `count` keys; their rows, each with its fields in order
//   dense    `count` runs; the first field of all their rows, then the second, and so on
//
// A run is 64 bits: its first key in the low kRunKeyBits, and its length less one above them. A
// dense table sends an erased row as a row.
struct ImageHeader {
  enum class Layout : std::uint32_t { kSparse = 1, kDense = 2 };  // A new layout gets a new number.

  Layout layout;
  std::uint32_t width;  // Floats a row.
  std::uint64_t erased;
  std::uint64_t count;
};
inline constexpr int kRunKeyBits = 40;

struct Run {
  static Run Of(Key first, std::uint64_t rows) { return {first | (rows - 1) << kRunKeyBits}; }
  Key first() const { return bits % (std::uint64_t{1} << kRunKeyBits); }
  std::size_t rows() const { return (bits >> kRunKeyBits) + 1; }

  std::uint64_t bits;
};

// A table's digest is the sum of these, which no order changes. `slot` is a key and then its row.
std::uint64_t RowDigest(std::span<const std::byte> slot);

// A quick hash, one to one. No stored or sent byte depends on it, apart from the order of rows.
inline std::uint64_t MixKey(Key key) {
  key *= 0x9e3779b97f4a7c15U;
  key = (key ^ key >> 32) * 0xd6e8feb86659fd93U;
  return key ^ key >> 32;
}

// Scattered rows are looked up and fetched a batch at a time. Narrow ones are then gathered, so
// that the updater's vectors are full; wide ones are updated where they lie.
inline constexpr std::size_t kBatchRowsMax = 256;
inline constexpr std::size_t kBatchFloats = 4096;

inline std::size_t BatchRows(std::size_t width) {
  return std::clamp<std::size_t>(kBatchFloats / width, 1, kBatchRowsMax);
}
// For sparse rows, of which `absent` are to be added where `spare` were erased. The index is
// counted.
inline Rows::Growth SparseGrowth(std::size_t absent, std::size_t spare, std::size_t width) {
  return {absent > 0,
          (absent - std::min(absent, spare)) * (2 * sizeof(Key) + width * sizeof(float))};
}
inline bool IsNarrow(const Updater& updater) { return updater.dim() < 16 && updater.width() < 64; }

}  // namespace cr::server
