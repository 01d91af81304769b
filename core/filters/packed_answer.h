#pragma once

#include <cstdint>
#include <span>

#include "core/filters/packing.h"

// The rows of a pull, through its table's filters. core/proto/data.proto lays them out.
namespace cr {

struct PackedAnswer {
  WireArray changes;  // Empty if all the values follow.
  WireArray values;
  Bytes seen;  // With `want_seen`, this holds the rows as the client will decode them.
};

// `rows` holds `count` floats, padded. `before` is empty, or holds the client's cached values of
// the same rows. A value that is within the pull threshold of its cached value need not be sent.
PackedAnswer PackAnswer(const Bytes& rows, std::size_t count, const FilterSpec& filters,
                        Lz4Backoff& lz4, std::span<const float> before, bool want_seen);

// Validates the payload and the sizes. Returns false unless they decode to exactly fill `out`.
[[nodiscard]] bool UnpackAnswer(std::span<const std::byte> payload, std::uint32_t packed_changes,
                                std::uint32_t packed_values, std::span<const float> before,
                                std::span<float> out);

}  // namespace cr
