#pragma once

#include <cmath>
#include <cstddef>
#include <span>
#include <string_view>

#include "core/base/status.h"
#include "core/map/table_spec.h"

// What a table's settings demand of its weights. Clients and servers check the same.
namespace cr {

// Whether the table's sums must be exact; see core/base/counting.h. A narrow table rounds on
// purpose.
inline bool Counts(const UpdaterSpec& updater, Precision dtype) {
  return updater.name == "sum" && dtype == Precision::kFp32;
}

// Fails if `dtype` cannot hold one of the `weights` that are to be set for `key`. Infinities and
// NaNs are left to the check that all tables have.
inline Status CheckWeightsFit(std::string_view table, Precision dtype, Key key,
                              std::span<const float> weights) {
  const float limit = WeightMax(dtype);
  for (const float weight : weights) {
    if (!std::isfinite(weight) || std::abs(weight) <= limit) continue;
    return Fail(Code::kInvalidArgument,
                "the value {} for key {} is beyond {}, the most that the {} table '{}' holds; "
                "scale the values down, or use a table of another dtype",
                weight, key, limit, DtypeName(dtype), table);
  }
  return Ok();
}

}  // namespace cr
