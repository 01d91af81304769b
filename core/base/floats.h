#pragma once

#include <cstddef>
#include <span>

namespace cr {

// Returns the index of the first NaN or infinity, or values.size() if there is none.
std::size_t FindNotFinite(std::span<const float> values);

}  // namespace cr
