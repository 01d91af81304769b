#include "server/updaters/rounding.h"

#include <xxhash.h>

#include <bit>
#include <cmath>

namespace cr::server {
namespace {

// Adds random bits to those that the format lacks, and then cuts them off.
float CutBits(float value, std::uint32_t random, std::uint32_t cut) {
  return std::bit_cast<float>((std::bit_cast<std::uint32_t>(value) + (random & cut)) & ~cut);
}

float RoundToFp16(float value, std::uint32_t random) {
  // Below its least normal number the format has the same steps as just above it.
  constexpr float kLeastNormal = 0x1p-14F;
  const float shift = std::abs(value) < kLeastNormal ? std::copysign(kLeastNormal, value) : 0;
  return CutBits(value + shift, random, 0x1fff) - shift;
}

// Draws 16 bits for each column from a Weyl sequence under a multiplying hash.
template <typename Round>
bool RoundEach(std::uint64_t state, float largest, std::span<float> values, Round round) {
  bool in_range = true;
  std::uint64_t bits = 0;
  for (std::size_t column = 0; column < values.size(); ++column, bits >>= 16) {
    if (column % 4 == 0) {
      state += 0x9e3779b97f4a7c15U;
      const __uint128_t product = __uint128_t{state} * (state ^ 0xd6e8feb86659fd93U);
      bits = static_cast<std::uint64_t>(product >> 64) ^ static_cast<std::uint64_t>(product);
    }
    values[column] = round(values[column], static_cast<std::uint32_t>(bits));
    in_range &= std::abs(values[column]) <= largest;
  }
  return in_range;
}

}  // namespace

bool RoundByChance(Precision dtype, std::uint64_t seed, Key key, std::span<float> values) {
  const std::uint64_t state = XXH3_64bits_withSeed(&key, sizeof(key), seed);
  if (dtype == Precision::kFp16) {
    return RoundEach(state, WeightMax(dtype), values,
                     [](float value, std::uint32_t random) { return RoundToFp16(value, random); });
  }
  return RoundEach(state, WeightMax(dtype), values, [](float value, std::uint32_t random) {
    return CutBits(value, random, 0xffff);
  });
}

}  // namespace cr::server
