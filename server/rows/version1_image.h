#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "server/rows/stores.h"

namespace cr::server {

// Sparse rows as stores of version 1 hold them, which only the migration reads: an ImageHeader,
// `erased` keys, `count` keys and their rows. The erasures apply first.
struct Version1Image {
  static std::optional<Version1Image> Parse(std::span<const std::byte> bytes, std::size_t width) {
    ByteReader reader(bytes);
    const auto header = reader.Get<ImageHeader>();
    if (header.layout != ImageHeader::Layout::kSparseByKey || header.width != width) return {};
    const Version1Image image{reader.GetArray<Key>(header.erased),
                              reader.GetArray<Key>(header.count),
                              reader.GetArray<float>(header.count, width)};
    if (!reader.done()) return {};
    return image;
  }

  std::span<const Key> erased;
  std::span<const Key> keys;
  std::span<const float> rows;
};

}  // namespace cr::server
