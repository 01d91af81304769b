#pragma once

#include <cstddef>

// The memory behind large Buffers. Freed blocks are kept for reuse, because fresh pages from the
// kernel cost more than filling them does. Thread-safe.
namespace cr {

inline constexpr std::size_t kPooledBytesMin = std::size_t{16} << 10;

// `size` is a power of two, at least kPooledBytesMin. The memory is aligned to a cache line.
std::byte* TakeFromPool(std::size_t size);
void GiveToPool(std::byte* memory, std::size_t size);

// Returns to the system the blocks that nobody has needed for half a minute. A process calls this
// on a timer, as often as it likes.
void TrimPool();
// Returns every kept block to the system.
void EmptyPool();
// From now on, the pool keeps at most this many bytes.
void LimitPool(std::size_t bytes);

}  // namespace cr
