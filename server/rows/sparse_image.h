#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "server/rows/stores.h"

namespace cr::server {

// Consecutive row numbers.
struct NumberRun {
  RowNumber end() const { return first + count; }

  RowNumber first;
  std::uint32_t count;
};

// An image of sparse rows is a Header and then these arrays, each padded to kAlignment. It gives
// the present state of each number that it names, whatever that number held before. A row that is
// made replaces any other with its number or its key, so images may be replayed over newer pages.
struct SparseImage {
  struct Header {
    ImageHeader::Layout layout;
    std::uint32_t width;
    std::uint32_t changed;
    std::uint32_t erased;
    std::uint32_t made_runs;
    RowNumber end;  // The writer's RowPages::end(). No run goes beyond it.
  };

  // Checks everything but the floats, and `end` against the reader's limit.
  static std::optional<SparseImage> Parse(std::span<const std::byte> bytes, std::size_t width) {
    ByteReader reader(bytes);
    const auto header = reader.Get<Header>();
    if (header.layout != ImageHeader::Layout::kSparseByNumber || header.width != width) return {};
    SparseImage image{.end = header.end,
                      .changed = reader.GetArray<RowNumber>(header.changed),
                      .erased = reader.GetArray<RowNumber>(header.erased),
                      .made = reader.GetArray<NumberRun>(header.made_runs)};
    std::uint64_t made = 0;
    for (const NumberRun run : image.made) {
      if (std::uint64_t{run.first} + run.count > header.end) return {};
      made += run.count;
    }
    image.keys = reader.GetArray<Key>(made);
    image.rows = reader.GetArray<float>(made + header.changed, width);
    if (!reader.done()) image.marks = reader.GetArray<ExportMark>(made + header.changed);
    if (!reader.done()) return {};
    return image;
  }

  RowNumber end = 0;
  std::span<const RowNumber> changed;
  std::span<const RowNumber> erased;
  std::span<const NumberRun> made;
  std::span<const Key> keys;          // Of the rows that are made.
  std::span<const float> rows;        // Those that are made, and then those that changed.
  std::span<const ExportMark> marks;  // In the same order. Left out, they are all zero.
};

}  // namespace cr::server
