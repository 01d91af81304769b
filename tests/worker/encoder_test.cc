// Error feedback, and the client's side of the key cache.

#include <gmock/gmock.h>

#include <numeric>
#include <random>

#include "core/filters/packed_answer.h"
#include "worker/routing/server_caches.h"
#include "worker/routing/slice_encoder.h"

namespace cr::worker {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using Floats = std::vector<float>;

constexpr std::size_t kRoomy = 1 << 20;

Slice SliceOf(const std::vector<Key>& keys, const Floats& values) {
  ByteWriter payload;
  payload.PutArray<float>(values);
  return {.rows = static_cast<std::uint32_t>(keys.size()),
          .keys = Bytes::Copy(std::as_bytes(std::span(keys))),
          .values = payload.Finish()};
}

// What a server gets.
Floats Send(SliceEncoder& encoder, const std::vector<Key>& keys, const Floats& values,
            WriteKind kind = WriteKind::kUpdate) {
  const WireArray array = encoder.EncodeValues(kind, SliceOf(keys, values));
  Floats got(values.size());
  EXPECT_TRUE(UnpackAnswer(array.bytes.span(), 0, array.packed_bytes, {}, got));
  return got;
}

TEST(ErrorFeedback, ErrorOfASumDoesNotGrowWithItsPushes) {
  constexpr std::uint32_t kDim = 3;
  // With the most that one push of values below 2 can lose.
  for (const auto& [filters, bound] :
       {std::pair<FilterSpec, double>{{.push = Precision::kFp16}, 0x1p-11},
        {{.push = Precision::kBf16}, 0x1p-8},
        {{.push = Precision::kInt8}, 0x1p-6},
        {{.push = Precision::kInt8, .push_threshold = 0.5}, 0.5}}) {
    for (const std::uint64_t dense_size : {0, 100}) {
      SliceEncoder encoder({.dim = kDim, .dense_size = dense_size, .filters = filters}, kRoomy);
      std::mt19937_64 random(dense_size);
      std::vector<Key> keys(100);
      std::iota(keys.begin(), keys.end(), 0);
      std::vector<double> owed(keys.size() * kDim);
      for (int push = 0; push < 100; ++push) {
        std::shuffle(keys.begin(), keys.end(), random);
        Floats values(owed.size());
        for (float& value : values) value = static_cast<float>(random() % 1000) / 999;
        const Floats got = Send(encoder, keys, values);
        ASSERT_NE(got, values);
        for (std::size_t i = 0; i < values.size(); ++i) {
          double& error = owed[keys[i / kDim] * kDim + i % kDim];
          error += double{values[i]} - got[i];
          ASSERT_LE(std::abs(error), bound + 1e-5) << "push " << push;
        }
      }
    }
  }
}

TEST(ErrorFeedback, SmallValuesWaitUntilTheyAddUpAndZerosStayZeros) {
  SliceEncoder encoder({.filters = {.push_threshold = 1}}, kRoomy);
  EXPECT_THAT(Send(encoder, {1, 2, 3}, {0.75, 0.75, -2}), ElementsAre(0, 0, -2));
  EXPECT_THAT(Send(encoder, {1, 2, 3}, {0.75, 0, 0.5}), ElementsAre(1.5, 0, 0));
  EXPECT_THAT(Send(encoder, {1, 2, 3}, {0.75, 0.5, 3}), ElementsAre(0, 1.25, 3.5));
  encoder.DropResiduals(SliceOf({1}, {}));
  EXPECT_THAT(Send(encoder, {1}, {2}), ElementsAre(2));
}

TEST(ErrorFeedback, WithNoRoomNothingIsHeldBack) {
  SliceEncoder encoder({.filters = {.push_threshold = 1}}, 0);
  EXPECT_THAT(Send(encoder, {1}, {0.5}), ElementsAre(0.5));
}

TEST(ErrorFeedback, SetsAreExactAndAssignmentsOweNothing) {
  SliceEncoder encoder({.dim = 8, .updater = {"assign"}, .filters = {.push = Precision::kBf16}},
                       kRoomy);
  EXPECT_THAT(Send(encoder, {1}, Floats(8, 257), WriteKind::kSet), Each(257));
  EXPECT_THAT(Send(encoder, {1}, Floats(8, 257)), Each(256));
  EXPECT_THAT(Send(encoder, {1}, Floats(8, 2)), Each(2));
}

TEST(ErrorFeedback, ResidualNeverMakesAValueOverflow) {
  SliceEncoder encoder({.dim = 8, .filters = {.push = Precision::kInt8}}, kRoomy);
  for (int push = 0; push < 3; ++push) {
    EXPECT_THAT(Send(encoder, {1}, Floats(8, std::numeric_limits<float>::max())), Each(0x7fp121F));
  }
}

TEST(Residuals, KeepRowsInUseAndStayWithinTheirBound) {
  constexpr std::size_t kBytes = 20'000;
  for (const bool dense : {false, true}) {
    Residuals residuals(2, dense, kBytes);
    residuals.At(1000)[1] = 7;
    for (Key key = 2000; key < 20'000; ++key) {
      ASSERT_EQ(std::exchange(residuals.At(key)[0], 1), 0);
      if (key % 100 == 0) residuals.At(5)[1] += 1;
      ASSERT_LE(residuals.bytes(), kBytes);
    }
    EXPECT_EQ(residuals.Find(5)[1], 180);
    EXPECT_EQ(residuals.Find(1000), nullptr);
  }
}

TEST(ServerCaches, NumbersAListOnceAConnectionAndSaysWhatToForget) {
  constexpr ConnectionId kOne{1};
  constexpr ConnectionId kTwo{2};
  const auto list = [](Key first) { return SliceOf({first, 2, 3, 4}, {}).keys; };
  ServerCaches caches(400);  // Two lists.
  const std::uint64_t number = caches.NumberKeys(kOne, list(10), false).keep;
  EXPECT_NE(number, 0);
  EXPECT_EQ(caches.NumberKeys(kOne, list(10), false).kept, number);
  EXPECT_EQ(caches.NumberKeys(kOne, list(10), true).keep, number);
  EXPECT_GT(caches.NumberKeys(kTwo, list(10), false).keep, number);
  EXPECT_THAT(caches.TakeForgotten(kOne), IsEmpty());

  EXPECT_GT(caches.NumberKeys(kTwo, list(11), false).keep, number);
  EXPECT_THAT(caches.TakeForgotten(kOne), ElementsAre(number));
  EXPECT_GT(caches.NumberKeys(kOne, list(10), false).keep, number);
}

}  // namespace
}  // namespace cr::worker
