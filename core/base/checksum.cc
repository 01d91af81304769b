#include "core/base/checksum.h"

#ifdef CHAINRING_XXH_DISPATCH
#include <xxh_x86dispatch.h>  // Redirects the XXH3 names.
#else
#include <xxhash.h>
#endif

namespace cr {

std::uint64_t Checksum(std::span<const std::byte> bytes, std::uint64_t seed) {
  return bytes.empty() ? seed : XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

}  // namespace cr
