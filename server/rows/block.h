#pragma once

#include <cstddef>
#include <memory>

#include "core/base/limits.h"

namespace cr::server {

// Rows and their index grow in pages of this size, so any page can take the place of any other.
inline constexpr std::size_t kPageBytes = 64 * kKiB;
inline constexpr std::size_t kCacheLineBytes = 64;

// Uninitialised memory, aligned to a cache line. A block of kPageBytes, or nearly, comes from one
// thread-safe arena for the whole process, on transparent huge pages; any other from the heap.
class Block {
 public:
  Block() = default;
  explicit Block(std::size_t size);

  std::byte* data() const { return memory_.get(); }
  std::size_t size() const { return memory_ ? memory_.get_deleter().size : 0; }

 private:
  struct Release {
    std::size_t size;
    void operator()(std::byte* memory) const;
  };

  std::unique_ptr<std::byte, Release> memory_;
};

// Memory of that arena that is resident and free.
std::size_t SpareBlockBytes();
// Returns that memory to the kernel, which splits the huge pages that it lies in.
void ReleaseSpareBlocks();

// Divides by a number that is fixed at run time, with one multiplication. Exact while the product
// of the dividend and the divisor is under 2^63.
class Divisor {
 public:
  explicit Divisor(std::uint64_t value)
      : value_(value), inverse_((std::uint64_t{1} << 63) / value + 1) {}

  std::uint64_t value() const { return value_; }
  std::uint64_t Quotient(std::uint64_t dividend) const {
    return static_cast<std::uint64_t>(__uint128_t{inverse_} * dividend >> 63);
  }

 private:
  std::uint64_t value_;
  std::uint64_t inverse_;
};

}  // namespace cr::server
