// The loops that are chosen at run time give the same results on every instruction set.

#include <gtest/gtest.h>
#include <hwy/targets.h>
#include <xxhash.h>

#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <random>
#include <vector>

#include "core/base/floats.h"
#include "core/filters/narrow.h"
#include "core/map/ring.h"

namespace cr {
namespace {

template <typename Check>
void OnEveryTarget(Check check) {
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    check();
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(VectorLoops, RingPositionsAreTheLibrarysHashes) {
  std::mt19937_64 random(1);
  std::vector<Key> keys{0, kKeyMax};
  while (keys.size() < 1003) keys.push_back(random() >> keys.size() % 64);
  OnEveryTarget([&] {
    std::vector<std::uint64_t> positions(keys.size());
    RingPositions(keys, positions.data());
    for (std::size_t i = 0; i < keys.size(); ++i) {
      ASSERT_EQ(positions[i], XXH3_64bits(&keys[i], sizeof(Key))) << keys[i];
    }
  });
}

TEST(VectorLoops, FindTheFirstThatIsNotFiniteAtAnyLength) {
  OnEveryTarget([] {
    for (std::size_t count = 0; count < 150; ++count) {
      std::vector<float> values(count, std::numeric_limits<float>::lowest());
      ASSERT_EQ(FindNotFinite(values), count);
      for (std::size_t at = count; at-- > 0;) {
        values[at] = std::array{NAN, INFINITY, -INFINITY}[at % 3];
        ASSERT_EQ(FindNotFinite(values), at);
      }
    }
  });
}

// An array too short for a vector, or for a block of int8, is converted by the scalar code.
TEST(VectorLoops, NarrowAndWidenAsTheScalarCodeDoes) {
  OnEveryTarget([] {
    std::mt19937 random(1);
    for (const Precision precision : {Precision::kFp16, Precision::kBf16, Precision::kInt8}) {
      const std::size_t width = WidthOf(precision);
      const std::size_t piece = precision == Precision::kInt8 ? kInt8Block - 1 : 1;
      for (std::uint32_t round = 0; round < 2048; ++round) {
        // Every exponent is the largest in some rounds, and short mantissas make ties.
        std::array<float, kInt8Block> values{};
        for (float& value : std::span(values).first(kInt8Block - 1)) {
          const std::uint32_t exponent = round % 256 - random() % (std::min(round % 256, 9U) + 1);
          const std::uint32_t mantissa = (round % 3 == 0 ? ~0U : random()) << random() % 20;
          value = std::bit_cast<float>(static_cast<std::uint32_t>(
              random() % 2 << 31 | exponent << 23 | mantissa % (1 << 23)));
        }
        std::array<std::byte, 2 * kInt8Block + 1> memory{};
        std::byte* const narrow = &memory[1];  // Not aligned.
        const bool fits = Narrow(precision, values, narrow);
        std::array<float, kInt8Block> wide{};
        Widen(precision, narrow, wide);

        bool all_fit = true;
        for (std::size_t at = 0; at + piece <= kInt8Block; at += piece) {
          std::array<std::byte, kInt8Block> expected{};
          all_fit = Narrow(precision, {&values[at], piece}, expected.data()) && all_fit;
          if (!fits) continue;
          ASSERT_EQ(std::memcmp(expected.data(), narrow + at * width, piece * width), 0) << round;
          std::array<float, kInt8Block> back{};
          Widen(precision, expected.data(), {back.data(), piece});
          for (std::size_t i = 0; i < piece; ++i) {
            ASSERT_EQ(std::bit_cast<std::uint32_t>(back[i]),
                      std::bit_cast<std::uint32_t>(wide[at + i]));
          }
        }
        ASSERT_EQ(fits, all_fit) << round;
      }
    }
  });
}

}  // namespace
}  // namespace cr
