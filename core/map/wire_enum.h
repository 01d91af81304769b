#pragma once

#include <algorithm>
#include <cstdint>

namespace cr {

// Out-of-range numbers become a value that the checks refuse, instead of wrapping to a good one.
template <typename Enum>
Enum ToEnum(std::uint32_t number) {
  return static_cast<Enum>(std::min<std::uint32_t>(number, 255));
}

}  // namespace cr
