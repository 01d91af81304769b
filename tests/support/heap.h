#pragma once

#include <malloc.h>

namespace cr {

// The allocator's statistics. Before glibc 2.33 they are ints, which is enough for a test.
inline auto HeapStatistics() {
#if __GLIBC_PREREQ(2, 33)
  return mallinfo2();
#else
  return mallinfo();
#endif
}

}  // namespace cr
