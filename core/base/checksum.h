#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace cr {

// XXH3-64, with the widest vectors that the processor has. The checksum of no bytes is the seed, so
// that a message with no body spends nothing on one.
std::uint64_t Checksum(std::span<const std::byte> bytes, std::uint64_t seed = 0);

}  // namespace cr
