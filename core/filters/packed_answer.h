#pragma once

#include <cstdint>
#include <span>

#include "core/filters/packing.h"

// The rows of a pull, through its table's filters. core/proto/data.proto lays them out.
namespace cr {

struct PackedAnswer {
  WireArray changes;  // Empty if all the values follow.
  WireArray values;
  Bytes seen;  // If asked for: the rows as the client will have them.
};

// `rows` are `count` floats, padded. `before`, unless empty, is as many that the client has; then
// only those that are more than the pull threshold away from them need be sent.
PackedAnswer PackAnswer(const Bytes& rows, std::size_t count, const FilterSpec& filters,
                        Lz4Backoff& lz4, std::span<const float> before, bool want_seen);

// Trusts nothing but `before`, and returns false unless the payload holds just what fills `out`.
[[nodiscard]] bool UnpackAnswer(std::span<const std::byte> payload, std::uint32_t packed_changes,
                                std::uint32_t packed_values, std::span<const float> before,
                                std::span<float> out);

}  // namespace cr
