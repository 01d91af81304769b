#include "server/head/admission/sketch.h"

#include <gtest/gtest.h>

#include "core/base/limits.h"

namespace cr::server {
namespace {

TEST(Sketch, CountsExactlyWhileItHasRoomAndStopsAt255) {
  Sketch sketch(kMiB);
  for (std::uint32_t count = 1; count < 300; ++count) {
    for (Key key = 0; key < 100; ++key) ASSERT_EQ(sketch.Add(key), std::min(count, 255U));
  }
}

TEST(Sketch, AnEndlessStreamOfNewKeysRarelyLooksFamiliar) {
  Sketch sketch(16 * kKiB);
  constexpr Key kKeys = 200'000;
  Key familiar = 0;
  for (Key key = 0; key < kKeys; ++key) familiar += sketch.Add(key) > 1 ? 1 : 0;
  EXPECT_LT(familiar, kKeys / 100);
}

TEST(Sketch, OldCountsFade) {
  Sketch sketch(16 * kKiB);
  for (int i = 0; i < 100; ++i) sketch.Add(0);
  for (Key key = 1; key < 20'000; ++key) sketch.Add(key);
  EXPECT_LE(sketch.Add(0), 2);
}

}  // namespace
}  // namespace cr::server
