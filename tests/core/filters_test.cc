// Filter settings, and the codecs and the cache behind them.

#include "core/map/filters.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <random>
#include <set>

#include "core/filters/kept_arrays.h"
#include "core/filters/narrow.h"
#include "core/filters/packed_answer.h"
#include "core/map/map_codec.h"
#include "core/proto/map.pb.h"

namespace cr {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Floats = std::vector<float>;
using Random = std::mt19937_64;

constexpr float kFloatMax = std::numeric_limits<float>::max();
constexpr std::array kPrecisions{Precision::kFp32, Precision::kFp16, Precision::kBf16,
                                 Precision::kInt8};

template <typename T>
Bytes ArrayOf(const std::vector<T>& items) {
  ByteWriter writer;
  writer.PutArray<T>(items);
  return writer.Finish();
}

bool SameBits(const Floats& a, const Floats& b) { return ArrayOf(a).text() == ArrayOf(b).text(); }

std::span<const std::byte> Body(const WireArray& array) {
  return array.bytes.span().first(array.packed_bytes);
}

WireArray Pack(const Floats& values, Precision precision, PackSteps steps = {},
               float* rounded = nullptr) {
  return PackValues(ArrayOf(values), values.size(), precision, steps, rounded);
}

Floats Unpacked(const WireArray& array, std::size_t count) {
  Floats values(count);
  EXPECT_TRUE(UnpackAnswer(array.bytes.span(), 0, array.packed_bytes, {}, values));
  return values;
}

Floats Rounded(const Floats& values, Precision precision) {
  std::vector<std::byte> narrow(NarrowBytes(precision, values.size()));
  Floats rounded(values.size());
  if (!Narrow(precision, values, narrow.data())) return {};
  Widen(precision, narrow.data(), rounded);
  return rounded;
}

// Of any length, with any share of zeros, alone or in runs, and values that repeat or do not.
Floats AnyValues(Random& random) {
  Floats values(random() % 4 == 0 ? random() % 5000 : random() % 70);
  const std::uint64_t one_in = std::uint64_t{1} << random() % 12;
  const std::size_t run = 1 + random() % 2 * (random() % 100);
  const bool whole = random() % 2 == 0;
  const int exponent = static_cast<int>(random() % 24) - 22;
  bool set = false;
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (i % run == 0) set = random() % one_in == 0;
    if (!set) continue;
    const auto number = static_cast<float>(static_cast<std::int32_t>(random()));
    values[i] = whole ? static_cast<float>(random() % 4) : std::ldexp(number, exponent - 20);
    if (random() % 50 == 0) values[i] = -0.0F;
  }
  return values;
}

TEST(FilterSettings, TextGoesBothWays) {
  const std::string all =
      "keys,zeros,lz4,push=fp16,pull=int8,push-threshold=0.25,pull-threshold=1e-06";
  EXPECT_EQ(*ParseFilters(all),
            (FilterSpec{true, true, true, Precision::kFp16, Precision::kInt8, 0.25, 1e-6}));
  EXPECT_EQ(Describe(*ParseFilters(all)), all);
  EXPECT_EQ(Describe(*ParseFilters("pull=bf16, keys ,push=fp32")), "keys,pull=bf16");
  EXPECT_FALSE(ParseFilters("none")->any());
  EXPECT_EQ(Describe(FilterSpec{}), "none");
}

TEST(FilterSettings, BadTextIsNamed) {
  const auto error = [](std::string_view text) { return MessageOf(ParseFilters(text).status()); };
  EXPECT_THAT(error("keys,zip"), HasSubstr("no filter 'zip'"));
  EXPECT_THAT(error("keys,"), HasSubstr("no filter ''"));
  EXPECT_THAT(error("keys=1"), HasSubstr("no filter 'keys=1'"));
  EXPECT_THAT(error("push"), HasSubstr("one of fp32, fp16, bf16, int8"));
  EXPECT_THAT(error("push=fp16,push=int8"), HasSubstr("push is given twice"));
  for (const std::string value : {"-1", "nan", "inf", "1e39", "1e-60", "1x", ""}) {
    EXPECT_THAT(error("pull-threshold=" + value), HasSubstr("not '" + value + "'"));
  }
}

TEST(FilterSettings, AreStoredAndCheckedWithTheTable) {
  const auto stored = [](const TableSpec& spec) {
    pb::TableSpec encoded;
    Encode(spec, encoded);
    return Decode(encoded);
  };
  const FilterSpec all{true, true, true, Precision::kBf16, Precision::kInt8, 0.5, 0.25};
  EXPECT_EQ(stored({.name = "t", .filters = all})->filters, all);
  const auto error = [&](const TableSpec& spec) { return MessageOf(stored(spec).status()); };
  EXPECT_THAT(error({.name = "t", .mode = Mode::kSequential, .filters = all}),
              HasSubstr("sequential table cannot have the filter pull-threshold"));
  EXPECT_THAT(error({.name = "t", .updater = {"assign"}, .filters = all}), HasSubstr("assign"));
  EXPECT_THAT(error({.name = "t", .filters = {.push = Precision{4}}}), HasSubstr("unknown"));
  EXPECT_THAT(error({.name = "t", .filters = {.push_threshold = NAN}}), HasSubstr("nan"));
}

TEST(Narrow, RoundsToTheNearestAndTiesToEven) {
  EXPECT_THAT(Rounded({2049, 2051, 65519, 0x1p-24F, 0x1p-25F, -1.0004F}, Precision::kFp16),
              ElementsAre(2048, 2052, 65504, 0x1p-24F, 0, -1));
  EXPECT_THAT(Rounded({257, 259, 257.1F, -0x1p-133F}, Precision::kBf16),
              ElementsAre(256, 260, 258, -0x1p-133F));
  EXPECT_THAT(Rounded({-100, 2.5, 3.5, 0.4F, 127.9F}, Precision::kInt8),
              ElementsAre(-100, 2, 4, 0, 127));
}

TEST(Narrow, ErrsByNoMoreThanItsFormatMustAtAnyMagnitude) {
  Random random(1);
  for (int exponent = -160; exponent <= 97; ++exponent) {
    Floats values(kInt8Block);
    float largest = 0;
    for (float& value : values) {
      value = std::ldexp(static_cast<float>(static_cast<std::int32_t>(random()) >> 1), exponent);
      largest = std::max(largest, std::abs(value));
    }
    const Floats fp16 = Rounded(values, Precision::kFp16);
    const Floats bf16 = Rounded(values, Precision::kBf16);
    const Floats int8 = Rounded(values, Precision::kInt8);
    ASSERT_EQ(fp16.empty(), largest >= 65520) << exponent;
    for (std::size_t i = 0; i < values.size(); ++i) {
      const double value = values[i];
      if (!fp16.empty()) {
        ASSERT_NEAR(fp16[i], value, std::max(std::abs(value) * 0x1p-11, 0x1p-25));
      }
      ASSERT_NEAR(bf16.at(i), value, std::max(std::abs(value) * 0x1p-8, 0x1p-134));
      ASSERT_NEAR(int8.at(i), value, std::max(largest / 127.0, 0x1p-134));
    }
  }
  EXPECT_THAT(Rounded({kFloatMax, -kFloatMax}, Precision::kInt8),
              ElementsAre(0x7fp121F, -0x7fp121F));
}

TEST(Packing, ValuesBeyondTheNarrowRangeTravelExactly) {
  const float all_ones = std::bit_cast<float>(~std::uint32_t{0});
  for (const auto& [precision, value] : {std::pair{Precision::kFp16, 65520.0F},
                                         {Precision::kFp16, NAN},
                                         {Precision::kBf16, -kFloatMax},
                                         {Precision::kBf16, all_ones},
                                         {Precision::kInt8, INFINITY}}) {
    Floats values(100, 0.1F);
    values[70] = value;
    EXPECT_TRUE(SameBits(Unpacked(Pack(values, precision), 100), values)) << value;
  }
}

TEST(Packing, LosslessStepsChangeNoBitAndNeverGrowAnArray) {
  std::set<std::byte> formats;
  for (std::uint64_t seed = 0; seed < 1500; ++seed) {
    Random random(seed);
    const Floats values = AnyValues(random);
    const Precision precision = kPrecisions[seed % 4];
    const WireArray plain = Pack(values, precision);
    const Floats expected = precision == Precision::kFp32 ? values : Unpacked(plain, values.size());
    Lz4Backoff lz4;
    Floats rounded(values.size());
    const WireArray packed = Pack(
        values, precision, {random() % 3 != 0, random() % 2 == 0 ? &lz4 : nullptr}, rounded.data());
    ASSERT_TRUE(SameBits(Unpacked(packed, values.size()), expected)) << "seed " << seed;
    ASSERT_TRUE(SameBits(rounded, expected)) << "seed " << seed;
    ASSERT_LE(packed.bytes.size(), plain.bytes.size()) << "seed " << seed;
    ASSERT_LE(plain.bytes.size(), ArrayOf(values).size()) << "seed " << seed;
    if (packed.packed_bytes != 0) formats.insert(packed.bytes.data()[0]);
  }
  EXPECT_GE(formats.size(), 24);
}

TEST(Packing, MostlyZerosCostLittleMoreThanTheRest) {
  Random random(1);
  Floats values(100'000);
  EXPECT_LE(Pack(values, Precision::kFp32, {.zeros = true}).bytes.size(), 8);
  for (int i = 0; i < 100; ++i) values[random() % values.size()] = 0.1F;
  EXPECT_LE(Pack(values, Precision::kFp32, {.zeros = true}).bytes.size(), 100 * 8);
  for (int i = 0; i < 5000; ++i) values[random() % values.size()] = 0.1F;
  EXPECT_LE(Pack(values, Precision::kFp32, {.zeros = true}).bytes.size(), 5100 * 6);
}

TEST(Packing, Lz4BacksOffFromRandomKeysAndReturnsForSmallOnes) {
  Random random(1);
  std::vector<Key> hashed(200);
  std::vector<Key> small(200);
  std::ranges::generate(hashed, std::ref(random));
  std::ranges::generate(small, [&] { return random() % 60'000; });
  Lz4Backoff lz4;
  for (int i = 0; i < 200; ++i) ASSERT_EQ(PackKeys(ArrayOf(hashed), &lz4).packed_bytes, 0);
  std::uint32_t skipped = 0;
  while (PackKeys(ArrayOf(small), &lz4).packed_bytes == 0)
    ASSERT_LE(++skipped, Lz4Backoff::kSkipsMax);
  EXPECT_GT(skipped, 0);

  const WireArray packed = PackKeys(ArrayOf(small), &lz4);
  EXPECT_LT(packed.bytes.size(), small.size() * 3);
  std::vector<Key> keys(small.size());
  ASSERT_TRUE(UnpackKeys(Body(packed), keys));
  EXPECT_EQ(keys, small);
  EXPECT_FALSE(UnpackKeys(Body(packed), std::span(keys).first(199)));
  keys.push_back(0);
  EXPECT_FALSE(UnpackKeys(Body(packed), keys));
}

// Each input is a copy of just its size, so that a sanitizer sees any read beyond it.
TEST(Packing, TruncatedArraysAreRefusedAndCorruptOnesStayInBounds) {
  constexpr float kFence = 42;
  int refused = 0;
  for (std::uint64_t seed = 0; seed < 600; ++seed) {
    Random random(seed);
    const Floats values = AnyValues(random);
    Lz4Backoff lz4;
    const WireArray packed = Pack(values, kPrecisions[seed % 4],
                                  {random() % 3 != 0, random() % 2 == 0 ? &lz4 : nullptr});
    if (packed.packed_bytes == 0) continue;
    const std::span<const std::byte> body = Body(packed);
    Floats fenced(values.size() + 2, kFence);
    const std::span<float> out = std::span(fenced).subspan(1, values.size());
    for (int trial = 0; trial < 10; ++trial) {
      const auto part = body.first(trial == 0 ? body.size() - 1 : random() % body.size());
      ASSERT_FALSE(UnpackValues(std::vector(part.begin(), part.end()), out)) << "seed " << seed;
      std::vector corrupt(body.begin(), body.end());
      corrupt[random() % std::min<std::size_t>(body.size(), 1 << trial)] =
          static_cast<std::byte>(random());
      refused += UnpackValues(corrupt, out) ? 0 : 1;
    }
    std::vector longer(body.begin(), body.end());
    longer.push_back(std::byte{1});
    ASSERT_FALSE(UnpackValues(longer, out)) << "seed " << seed;
    ASSERT_EQ(fenced.front(), kFence);
    ASSERT_EQ(fenced.back(), kFence);
  }
  EXPECT_GT(refused, 1000);
}

TEST(PackedAnswer, BothEndsAgreeAndStayWithinTheThreshold) {
  int with_changes = 0;
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    Random random(seed);
    const FilterSpec filters{
        false, random() % 2 == 0, random() % 2 == 0, Precision::kFp32, kPrecisions[seed % 4], 0,
        0.1};
    Floats rows(1 + random() % 300);
    Floats client;
    Lz4Backoff lz4;
    for (int pull = 0; pull < 20; ++pull) {
      for (float& row : rows) row += static_cast<float>(random() % 100) / 2000;
      const PackedAnswer answer =
          PackAnswer(ArrayOf(rows), rows.size(), filters, lz4, client, true);
      const Bytes payload = Bytes::Join(std::array{answer.changes.bytes, answer.values.bytes});
      Floats next(rows.size());
      const auto unpack = [&](std::span<const std::byte> bytes, std::span<const float> before) {
        return UnpackAnswer(bytes, answer.changes.packed_bytes, answer.values.packed_bytes, before,
                            next);
      };
      ASSERT_FALSE(unpack(payload.span().first(payload.size() - kAlignment), client));
      if (answer.changes.packed_bytes != 0) {
        ++with_changes;
        ASSERT_FALSE(unpack(payload.span(), {}));
      }
      ASSERT_TRUE(unpack(payload.span(), client)) << "seed " << seed;
      ASSERT_TRUE(std::ranges::equal(answer.seen.span(), std::as_bytes(std::span(next))));
      for (std::size_t i = 0; i < rows.size(); ++i) ASSERT_NEAR(next[i], rows[i], 0.1);
      client = next;
    }
  }
  EXPECT_GT(with_changes, 3000);
}

TEST(PackedAnswer, ChangeBeyondTheRowsIsRefused) {
  const WireArray changes = PackBits(std::array{std::byte{0x80}});
  const Bytes payload = Bytes::Join(std::array{changes.bytes, ArrayOf(Floats{1})});
  for (const std::size_t count : {7, 8}) {
    Floats out(count);
    EXPECT_EQ(UnpackAnswer(payload.span(), changes.packed_bytes, 0, Floats(count), out),
              count == 8);
  }
}

TEST(KeptArrays, DropsTheLeastRecentlyUsedAndKeepsConnectionsApart) {
  constexpr ConnectionId kOne{1};
  constexpr ConnectionId kTwo{2};
  const auto text = [](char letter) { return Bytes::Copy(std::string(1000, letter)); };
  KeptArrays kept(2500);
  EXPECT_TRUE(kept.Put({kOne, 7, text('a')}).empty());
  EXPECT_EQ(kept.Find(kTwo, 7), nullptr);
  EXPECT_TRUE(kept.Put({kTwo, 7, text('b')}).empty());
  EXPECT_EQ(kept.Find(kOne, 7)->bytes.text()[0], 'a');
  EXPECT_EQ(kept.Put({kOne, 8, text('c')}).at(0).connection, kTwo);
  EXPECT_EQ(kept.Put({kOne, 8, text('d')}).at(0).bytes.text()[0], 'c');
  EXPECT_EQ(kept.Put({kOne, 9, Bytes::Copy(std::string(2500, 'e'))}).at(0).name, 9);
  EXPECT_LE(kept.bytes(), 2500);

  kept.Erase(kOne, 7);
  EXPECT_EQ(kept.Find(kOne, 7), nullptr);
  EXPECT_NE(kept.Find(kOne, 8), nullptr);
  kept.Drop(kOne);
  EXPECT_EQ(kept.bytes(), 0);
}

}  // namespace
}  // namespace cr
