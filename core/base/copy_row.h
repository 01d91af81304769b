#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>

namespace cr {

// One float a row is common enough to spare it the call.
inline void CopyRow(const float* from, std::size_t floats, float* to) {
  if (floats == 1) {
    *to = *from;
  } else {
    std::memcpy(to, from, floats * sizeof(float));
  }
}

// Of a long row only the start: the processor sees by itself that the rest is read in order.
// GCC takes a function that only prefetches for one with no effect, and drops calls of it that it
// has not inlined.
[[gnu::always_inline]] inline void PrefetchRow(const void* start, std::size_t floats) {
  constexpr std::size_t kLineBytes = 64;
  const auto* bytes = static_cast<const std::byte*>(start);
  const std::size_t size = std::min(floats * sizeof(float), 8 * kLineBytes);
  __builtin_prefetch(bytes);
  for (std::size_t at = kLineBytes; at < size; at += kLineBytes) __builtin_prefetch(bytes + at);
  __builtin_prefetch(bytes + size - 1);
}

}  // namespace cr
