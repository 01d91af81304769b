#include <algorithm>
#include <bit>
#include <random>

#include "tests/server/rows/support.h"

namespace cr::server {
namespace {

constexpr std::uint32_t Bits(float value) { return std::bit_cast<std::uint32_t>(value); }

TEST(Images, KeepTheirStoredLayout) {
  const UpdaterSpec momentum{"sgd", {{"lr", 1}, {"momentum", 0.5}}};
  const auto sparse = Create(Spec(1, 0, momentum));
  sparse->Track(Tracker::kDelta, true);
  sparse->Update(Keys::List(KeyList{9, kKeyMax, 4}), Floats{1, 2, 3}.data());
  EXPECT_THAT(Words(Take(*sparse)),
              ElementsAre(3, 2, 0, 0, 1, 3,      // Header.
                          0, 3,                  // Made.
                          9, 0, ~0U, ~0U, 4, 0,  // Keys.
                          Bits(-1), Bits(1), Bits(-2), Bits(2), Bits(-3), Bits(3)));
  sparse->Update(Keys::List(KeyList{4, 7}), Floats{0.5, 5}.data());
  sparse->Erase(Keys::List(KeyList{kKeyMax}));
  EXPECT_THAT(Words(Take(*sparse)), ElementsAre(3, 2, 1, 1, 1, 4,  // Header.
                                                2, 0,              // Changed.
                                                1, 0,              // Erased.
                                                3, 1,              // Made.
                                                7, 0,              // Keys.
                                                Bits(-5), Bits(5), Bits(-5), Bits(2)));

  const auto dense = Create(Spec(1, 100, momentum));
  dense->Track(Tracker::kDelta, true);
  dense->Update(Keys::List(KeyList{70, 63, 64}), Floats{1, 2, 3}.data());
  EXPECT_THAT(Words(Take(*dense)), ElementsAre(2, 2, 0, 0, 2, 0,              // Header.
                                               63, 1 << 8, 70, 0,             // Runs.
                                               Bits(-2), Bits(-3), Bits(-1),  // Weights.
                                               Bits(2), Bits(3), Bits(1)));
}

TEST(Images, OfVersion1AreReadAndThenNumberedByKey) {
  const auto load = [](std::initializer_list<std::vector<std::uint32_t>> images) {
    auto rows = Create(Spec(1));
    for (const auto& words : images) Apply(*rows, Bytes::Copy(std::as_bytes(std::span(words))));
    return rows;
  };
  const auto one = load({{1, 1, 0, 0, 2, 0, 9, 0, 7, 0, Bits(1), Bits(2)},
                         {1, 1, 1, 0, 2, 0, 7, 0, 8, 0, 4, 0, Bits(3), Bits(4)}});
  const auto other = load({{1, 1, 0, 0, 3, 0, 8, 0, 4, 0, 9, 0, Bits(3), Bits(4), Bits(1), 0}});
  EXPECT_NE(one->Digest(), other->Digest());
  const auto sorted = Create(Spec(1));
  sorted->Set(Keys::List(KeyList{4, 8, 9}), Floats{4, 3, 1}.data());
  for (Rows* rows : {one.get(), other.get()}) {
    rows->NumberInKeyOrder();
    EXPECT_EQ(rows->Digest(), sorted->Digest());
    EXPECT_THAT(Pull(*rows, Keys::List(KeyList{4, 7, 8, 9}), 1), ElementsAre(4, 0, 3, 1));
  }
  const std::vector<std::uint32_t> infinite{1, 1, 0, 0, 1, 0, 9, 0, Bits(INFINITY), 0};
  EXPECT_FALSE(one->Valid(std::as_bytes(std::span(infinite))));
}

TEST(Images, WithAHighNumberCostOnePage) {
  const auto rows = Create(Spec(1));
  rows->Track(Tracker::kWriteBehind, true);
  std::vector<std::uint32_t> words{3, 1, 0, 0, 1, 1 << 24, (1 << 24) - 1, 1, 9, 0, Bits(5), 0};
  Apply(*rows, Bytes::Copy(std::as_bytes(std::span(words))));
  EXPECT_LT(rows->MemoryBytes(), 8 * kMiB);  // Nearly all of that is bitmaps that nothing touches.
  rows->Set(Keys::List(KeyList{1}), Floats{2}.data());
  const auto copy = Create(Spec(1));
  for (Rows::Cursor cursor; CopyPage(*rows, cursor, kKiB, *copy);) continue;
  EXPECT_THAT(Pull(*copy, Keys::List(KeyList{9, 1}), 1), ElementsAre(5, 2));

  words[6] = 1 << 24;  // Beyond the image's own end.
  EXPECT_FALSE(rows->Valid(std::as_bytes(std::span(words))));
  words[5] = words[6] = ~0U;  // The run wraps around.
  EXPECT_FALSE(rows->Valid(std::as_bytes(std::span(words))));
  const std::vector<std::uint32_t> too_many{3, 1024, 0, 0, 0, ~0U};
  EXPECT_FALSE(Create(Spec(1024))->Valid(std::as_bytes(std::span(too_many))));
}

TEST(Images, ThatRepeatAKeyLeaveOneRow) {
  const auto rows = Create(Spec(1));
  const std::vector<std::uint32_t> words{3, 1, 0, 0, 1, 2, 0, 2, 9, 0, 9, 0, Bits(1), Bits(2)};
  Apply(*rows, Bytes::Copy(std::as_bytes(std::span(words))));
  EXPECT_EQ(rows->RowCount(), 1);
  EXPECT_EQ(Pull(*rows, Keys::List(KeyList{9}), 1), Floats{2});
}

Bytes SampleImage(const TableSpec& spec, ArcId arc) {
  const auto rows = Rows::Create(spec, Ring(2), arc);
  rows->Track(Tracker::kDelta, true);
  const KeyList keys{50, 51, 70, 99};
  rows->Update(Keys::List(keys), Floats(keys.size() * spec.dim, 1).data());
  if (!spec.dense()) Take(*rows);
  rows->Update(Keys::List(KeyList{51, 60}), Floats(2 * std::size_t{spec.dim}, 1).data());
  rows->Erase(Keys::List(KeyList{70}));
  return Take(*rows);
}

TEST(Images, OfAnotherShapeOrArcAreRefused) {
  const auto valid = [](const Bytes& image, const TableSpec& spec, ArcId arc = ArcId{1}) {
    return Rows::Create(spec, Ring(2), arc)->Valid(image.span());
  };
  const Bytes dense = SampleImage(Spec(2, 100), ArcId{1});
  EXPECT_TRUE(valid(dense, Spec(2, 100)));
  EXPECT_FALSE(valid(dense, Spec(2, 100), ArcId{0}));
  EXPECT_FALSE(valid(dense, Spec(2, 99)));
  EXPECT_FALSE(valid(dense, Spec(2, 102)));
  EXPECT_FALSE(valid(dense, Spec(2)));
  for (const std::uint64_t size : {0, 100}) {
    const Bytes image = SampleImage(Spec(2, size), ArcId{1});
    EXPECT_FALSE(valid(image, Spec(3, size)));
    EXPECT_FALSE(valid(image, Spec(2, size, {"adagrad"})));
    EXPECT_FALSE(valid(Bytes::Join(std::vector{image, image}), Spec(2, size)));
    for (std::size_t cut = 0; cut < image.size(); ++cut) {
      EXPECT_FALSE(valid(image.Slice(0, cut), Spec(2, size)));
    }
  }
}

TEST(Images, ThatAreMutatedAreRefusedOrHarmless) {
  std::mt19937_64 random(1);
  for (const std::uint64_t dense_size : {0, 100}) {
    const TableSpec spec = Spec(2, dense_size, {"adam"});
    const std::vector<std::uint32_t> original = Words(SampleImage(spec, ArcId{1}));
    const auto rows = Rows::Create(spec, Ring(2), ArcId{1});
    const KeyList keys = Sequence(50, 50);
    int taken = 0;
    for (int round = 0; round < 4000; ++round) {
      std::vector<std::uint32_t> words = original;
      for (int edit = 0; edit <= round % 3; ++edit) {
        std::uint32_t& word = words[random() % words.size()];
        const std::uint32_t choices[] = {word ^ 1U << random() % 32, word + 1, ~0U, Bits(-kHuge)};
        word = choices[random() % 4];
      }
      const auto image = std::as_bytes(std::span(words));
      if (!rows->Valid(image)) continue;
      ++taken;
      rows->Apply(image);
      rows->Update(Keys::List(keys), Floats(100, 1).data());
      for (const float w : Pull(*rows, Keys::List(keys), 2)) ASSERT_TRUE(std::isfinite(w));
    }
    EXPECT_GT(taken, 400);
    EXPECT_LT(taken, 3600);
  }
}

}  // namespace
}  // namespace cr::server
