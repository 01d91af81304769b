#pragma once

#include <cstddef>
#include <span>

#include "core/map/table_spec.h"

// Floats in fewer bits, rounded to the nearest, with the same result on every processor.
//
// kFp16 and kBf16 take two bytes a value. kInt8 takes one, and after all of those comes one for
// each kInt8Block values: a power of two by which they are multiplied.
namespace cr {

inline constexpr std::size_t kInt8Block = 32;

// Returns the size of one value, in bytes.
std::size_t WidthOf(Precision precision);
std::size_t NarrowBytes(Precision precision, std::size_t count);

// Fills NarrowBytes of `out`. Returns false if a value is beyond the format's range.
[[nodiscard]] bool Narrow(Precision precision, std::span<const float> values, std::byte* out);
void Widen(Precision precision, const std::byte* in, std::span<float> values);

}  // namespace cr
