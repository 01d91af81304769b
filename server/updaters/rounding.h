#pragma once

#include <cstdint>
#include <span>

#include "core/map/table_spec.h"

namespace cr::server {

// Replaces each value with one of its two neighbours in the narrow format, by a chance that keeps
// the mean, so that updates smaller than the format's step still add up. The chance follows from
// the seed, the key and the value's column alone. Returns false if a value left the format's range.
[[nodiscard]] bool RoundByChance(Precision dtype, std::uint64_t seed, Key key,
                                 std::span<float> values);

}  // namespace cr::server
