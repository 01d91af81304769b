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
#include "server/updaters/initializer.h"
#include "server/updaters/updater.h"

namespace cr::server {

std::unique_ptr<Rows> CreateSparseRows(const TableSpec& spec, Initializer initializer);
// `keys` are those of a dense table on the arc, if it has any.
std::unique_ptr<Rows> CreateDenseRows(const TableSpec& spec, std::optional<KeyRange> keys,
                                      Initializer initializer);
std::unique_ptr<Rows> CreateNarrowRows(const TableSpec& spec, std::optional<KeyRange> keys);

// Every image starts with a layout and a width; sparse_image.h has the rest for sparse rows. A
// dense image is this header and then, each padded to kAlignment, `count` runs, the first field of
// all their rows, the second field, and so on. An ExportMark for each row may follow.
//
// A run is 64 bits: its first key in the low kRunKeyBits, and its length less one above them. A
// dense table sends an erased row as a row.
struct ImageHeader {
  // A new layout gets a new number.
  enum class Layout : std::uint32_t { kSparseByKey = 1, kDense = 2, kSparseByNumber = 3 };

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

// A table's digest is the sum of these, which no order changes. `entry` is a key and then its row.
std::uint64_t RowDigest(std::span<const std::byte> entry);

// A quick hash, one to one. No stored or sent byte depends on it.
inline std::uint64_t MixKey(Key key) {
  key *= 0x9e3779b97f4a7c15U;
  key = (key ^ key >> 32) * 0xd6e8feb86659fd93U;
  return key ^ key >> 32;
}

// Copies floats that a client may still be writing in shared memory, where they may have become
// infinite or NaN since they were checked. Any that has is stored as zero.
void CopyFinite(const float* from, std::size_t floats, float* to);

// Scattered narrow rows are gathered a batch at a time, so that the updater's vectors are full.
// Wide ones are updated where they lie.
inline constexpr std::size_t kBatchRowsMax = 256;
inline constexpr std::size_t kBatchFloats = 4096;

inline std::size_t BatchRows(std::size_t width) {
  return std::clamp<std::size_t>(kBatchFloats / width, 1, kBatchRowsMax);
}
inline bool IsNarrow(const Updater& updater) { return updater.dim() < 16 && updater.width() < 64; }

}  // namespace cr::server
