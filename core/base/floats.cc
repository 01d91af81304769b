#include "core/base/floats.h"

#include <bit>
#include <cstdint>

namespace cr {
namespace {

// Adding one to the exponent carries into the top bit just when the exponent is all ones.
std::uint32_t TopBitIfNotFinite(float value) {
  return (std::bit_cast<std::uint32_t>(value) & 0x7f800000U) + 0x00800000U;
}

}  // namespace

std::size_t FindNotFinite(std::span<const float> values) {
  // Blocks of a fixed length and without branches, which the compiler vectorises.
  constexpr std::size_t kBlock = 64;
  std::size_t at = 0;
  for (; at + kBlock <= values.size(); at += kBlock) {
    const float* block = values.data() + at;
    std::uint32_t any = 0;
#pragma GCC unroll 4
    for (std::size_t i = 0; i < kBlock; ++i) any |= TopBitIfNotFinite(block[i]);
    if (any >> 31 != 0) break;
  }
  while (at < values.size() && TopBitIfNotFinite(values[at]) >> 31 == 0) ++at;
  return at;
}

}  // namespace cr
