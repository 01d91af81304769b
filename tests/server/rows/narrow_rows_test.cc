#include <algorithm>
#include <cmath>
#include <tuple>

#include "tests/server/rows/support.h"

namespace cr::server {
namespace {

class NarrowRows : public ::testing::TestWithParam<std::tuple<Precision, std::uint64_t>> {
 protected:
  static Precision dtype() { return std::get<0>(GetParam()); }
  static TableSpec NarrowSpec(std::uint32_t dim, UpdaterSpec updater = {},
                              InitializerSpec initializer = {}) {
    TableSpec spec = Spec(dim, std::get<1>(GetParam()), std::move(updater), initializer);
    spec.dtype = dtype();
    return spec;
  }
  // The distance between neighbouring values from 1 to 2.
  static float Step() { return dtype() == Precision::kFp16 ? 0x1p-10F : 0x1p-7F; }
};

TEST_P(NarrowRows, UpdatesFarBelowAStepAddUp) {
  // The second start is among the subnormal numbers of float16.
  for (const float start : {1.0F, -0x1p-18F}) {
    constexpr std::uint32_t kDim = 65;
    const auto rows = Create(NarrowSpec(kDim));
    const KeyList keys = Sequence(0, 64);
    rows->Set(Keys::List(keys), Floats(keys.size() * kDim, start).data());
    const Floats tiny(keys.size() * kDim, start / 2000);
    for (std::uint64_t update = 0; update < 1000; ++update) {
      rows->SeedRounding(update);
      ASSERT_TRUE(rows->Update(Keys::List(keys), tiny.data()).empty());
    }
    const Floats weights = Pull(*rows, Keys::List(keys), kDim);
    const double mean = std::accumulate(weights.begin(), weights.end(), 0.0) / 64 / kDim;
    EXPECT_NEAR(mean / start, 1.5, 0.01);
  }
}

TEST_P(NarrowRows, RoundingFollowsFromTheSeedTheKeyAndTheColumnAlone) {
  constexpr std::uint32_t kDim = 200;
  const KeyList keys = Sequence(10, 100);
  const Floats halfway(keys.size() * kDim, 1 + Step() / 2);
  const auto rounded = [&](std::uint64_t seed, bool one_by_one) {
    const auto rows = Create(NarrowSpec(kDim));
    rows->SeedRounding(seed);
    for (auto key = keys.rbegin(); one_by_one && key != keys.rend(); ++key) {
      rows->Update(Keys::List({&*key, 1}), halfway.data());
    }
    if (!one_by_one) rows->Update(Keys::List(keys), halfway.data());
    return Pull(*rows, Keys::List(keys), kDim);
  };
  const Floats weights = rounded(1, false);
  EXPECT_THAT(weights, Each(::testing::AnyOf(1, 1 + Step())));
  EXPECT_TRUE(weights == rounded(1, true));
  EXPECT_FALSE(weights == rounded(2, false));
  EXPECT_FALSE(std::equal(weights.begin(), weights.begin() + kDim, weights.begin() + kDim));
  EXPECT_NEAR(static_cast<double>(std::ranges::count(weights, 1.0F)), 10'000, 300);
}

TEST_P(NarrowRows, AnUpdateBeyondTheRangeLeavesItsRowAlone) {
  const auto rows = Create(NarrowSpec(1));
  const float largest = WeightMax(dtype());
  const KeyList keys{1, 2, 3};
  rows->Set(Keys::List(keys), Floats{1, largest, 3}.data());
  EXPECT_THAT(rows->Update(Keys::List(keys), Floats{1, largest / 64, 1}.data()), ElementsAre(2));
  EXPECT_THAT(Pull(*rows, Keys::List(keys), 1), ElementsAre(2, largest, 4));
}

TEST_P(NarrowRows, StateStaysExactAndFullRowsComeBackTheSame) {
  const TableSpec spec = NarrowSpec(3, {"adagrad"}, {InitializerKind::kUniform, 1, 2});
  const auto rows = Create(spec);
  const KeyList keys{5, 700};
  TableSpec wide = spec;
  wide.dtype = Precision::kFp32;
  EXPECT_THAT(Pull(*rows, Keys::List(keys), 3),
              ::testing::Pointwise(::testing::FloatNear(Step() / 2),
                                   Pull(*Create(wide), Keys::List(keys), 3)));
  rows->Track(Tracker::kDelta, true);
  rows->Update(Keys::List(keys), Floats(6, 0.123F).data());

  Floats full(12);
  std::array<bool, 2> stored{};
  rows->Get(Keys::List(keys), stored.data(), full.data());
  EXPECT_EQ(full[11], 0.123F * 0.123F);
  const auto restored = Create(spec);
  restored->Put(Keys::List(keys), full.data());
  EXPECT_EQ(restored->Digest(), rows->Digest());
  const auto follower = Create(spec);
  Apply(*follower, Take(*rows));
  EXPECT_EQ(follower->Digest(), rows->Digest());
}

INSTANTIATE_TEST_SUITE_P(, NarrowRows,
                         ::testing::Combine(::testing::Values(Precision::kFp16, Precision::kBf16),
                                            ::testing::Values(0, 1000)));

}  // namespace
}  // namespace cr::server
