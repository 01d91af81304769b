#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>

namespace cr {

// Rows of one float are common, so they are copied without a call of memcpy.
inline void CopyRow(const float* from, std::size_t floats, float* to) {
  if (floats == 1) {
    *to = *from;
  } else {
    std::memcpy(to, from, floats * sizeof(float));
  }
}

// Prefetches only the start of a long row, since the processor detects a sequential read by itself.
// The function must be inlined: GCC finds no effect in a prefetch, and would drop the call.
[[gnu::always_inline]] inline void PrefetchRow(const void* start, std::size_t floats) {
  constexpr std::size_t kLineBytes = 64;
  const auto* bytes = static_cast<const std::byte*>(start);
  const std::size_t size = std::min(floats * sizeof(float), 8 * kLineBytes);
  __builtin_prefetch(bytes);
  for (std::size_t at = kLineBytes; at < size; at += kLineBytes) __builtin_prefetch(bytes + at);
  __builtin_prefetch(bytes + size - 1);
}

}  // namespace cr
