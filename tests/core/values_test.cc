// The ring, range clocks, payloads and table settings.

#include <gmock/gmock.h>
#include <xxhash.h>

#include <array>
#include <cmath>
#include <random>

#include "core/base/bytes.h"
#include "core/base/floats.h"
#include "core/base/limits.h"
#include "core/map/range_clock.h"
#include "core/map/ring.h"
#include "core/map/table_spec.h"

namespace cr {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

TEST(Ring, PlacesAKeyByXxh3OfItsLittleEndianBytes) {
  const std::array<unsigned char, 8> bytes{8, 7, 6, 5, 4, 3, 2, 1};
  const Key key = 0x0102030405060708;
  const std::uint64_t expected = XXH3_64bits(bytes.data(), bytes.size());
  std::uint64_t batched = 0;
  RingPositions({&key, 1}, &batched);
  EXPECT_EQ(RingPosition(key), expected);
  EXPECT_EQ(batched, expected);
  EXPECT_EQ(Raw(Ring(64).ArcOfSparse(key)), expected >> 58);
  EXPECT_EQ(Raw(Ring(1).ArcOfSparse(key)), 0);
}

TEST(Ring, SpreadsSmallAndClusteredKeysEvenly) {
  for (const Key stride : {Key{1}, Key{64}, Key{1} << 32}) {
    std::array<int, 64> counts{};
    for (Key i = 0; i < 64000; ++i) ++counts[Raw(Ring(64).ArcOfSparse(i * stride))];
    for (const int count : counts) EXPECT_NEAR(count, 1000, 150) << stride;
  }
}

TEST(Ring, CutsADenseTableIntoRangesThatTileIt) {
  for (const std::uint32_t arcs : {1U, 8U, kArcsMax}) {
    for (const std::uint64_t size :
         {std::uint64_t{1}, std::uint64_t{7}, std::uint64_t{100003}, kDenseFloatsMax}) {
      const Ring ring(arcs);
      Key next = 0;
      for (std::uint32_t arc = 0; arc < arcs; ++arc) {
        const std::optional<KeyRange> keys = ring.DenseKeys(ArcId{arc}, size);
        if (!keys) continue;
        ASSERT_EQ(keys->first, next);
        ASSERT_EQ(ring.ArcOfDense(keys->first, size), ArcId{arc});
        ASSERT_EQ(ring.ArcOfDense(keys->last, size), ArcId{arc});
        next = keys->last + 1;
      }
      EXPECT_EQ(next, size);
    }
  }
}

TEST(RangeClock, SplitsIntoThreeAndCoalescesAgain) {
  using Segment = RangeClock::Segment;
  RangeClock clock;
  clock.Raise({10, 19}, 1);
  EXPECT_THAT(clock.segments(), ElementsAre(Segment{0, 0}, Segment{10, 1}, Segment{20, 0}));
  clock.Raise({20, kKeyMax}, 1);
  clock.Raise({0, 9}, 1);
  EXPECT_THAT(clock.segments(), ElementsAre(Segment{0, 1}));
}

TEST(RangeClock, MatchesAnArray) {
  // The last place stands for the greatest key, so that both ends of the key space are tried.
  constexpr std::size_t kPlaces = 12;
  const auto range = [](std::size_t first, std::size_t last) {
    return KeyRange{first, last + 1 == kPlaces ? kKeyMax : last};
  };
  std::mt19937 random(1);
  for (int run = 0; run < 200; ++run) {
    RangeClock clock;
    std::array<Iteration, kPlaces> model{};
    for (Iteration step = 0; step < 20; ++step) {
      const std::size_t first = random() % kPlaces;
      const std::size_t last = first + random() % (kPlaces - first);
      const auto [least, most] =
          std::minmax_element(model.begin() + first, model.begin() + last + 1);
      ASSERT_EQ(clock.Min(range(first, last)), *least);
      ASSERT_EQ(clock.Max(range(first, last)), *most);

      const auto iteration = static_cast<Iteration>(random() % 4) + step / 4;
      clock.Raise(range(first, last), iteration);
      std::size_t runs = 1;
      for (std::size_t i = first; i <= last; ++i) model[i] = std::max(model[i], iteration);
      for (std::size_t i = 1; i < kPlaces; ++i) runs += model[i] != model[i - 1] ? 1 : 0;
      ASSERT_EQ(clock.segments().size(), runs);
      ASSERT_TRUE(RangeClock::Valid(clock.segments()));
    }
  }
}

TEST(Payload, ReadsBackWhatWasWritten) {
  ByteWriter writer;
  writer.Put(std::uint32_t{7});
  writer.PutArray<float>(std::vector<float>(1001, 0.5F));
  writer.Put(Key{9});
  const Bytes bytes = writer.Finish();
  EXPECT_EQ(bytes.size(), 8 + 4008 + 8);

  ByteReader reader(bytes.span());
  EXPECT_EQ(reader.Get<std::uint32_t>(), 7);
  EXPECT_EQ(reader.GetArray<float>(143, 7).back(), 0.5F);
  EXPECT_EQ(reader.Get<Key>(), 9);
  EXPECT_TRUE(reader.done());
}

TEST(Payload, RefusesLengthsThatOverflowOrOverrun) {
  const Bytes bytes = Bytes::Copy(std::string(20, 'x'));
  for (const auto& [rows, width] : {std::pair<std::uint64_t, std::uint64_t>{5, 1},
                                    {Key{1} << 62, 1},
                                    {Key{1} << 32, Key{1} << 32}}) {
    ByteReader reader(bytes.span());
    EXPECT_TRUE(reader.GetArray<float>(rows, width).empty());
    EXPECT_FALSE(reader.ok());
  }
  EXPECT_FALSE(ByteReader(bytes.Slice(1, 8).span()).ok());
}

TEST(Floats, FindsTheFirstThatIsNotFiniteAnywhere) {
  std::vector<float> values(200, std::numeric_limits<float>::lowest());
  EXPECT_EQ(FindNotFinite(values), values.size());
  for (std::size_t at = values.size(); at-- > 0;) {
    values[at] = std::array{NAN, INFINITY, -INFINITY}[at % 3];
    ASSERT_EQ(FindNotFinite(values), at);
  }
}

TEST(TableSpec, FillsInDefaults) {
  TableSpec spec{.name = "größe", .updater = {"ftrl", {{"l1", 2}}}};
  ASSERT_TRUE(Normalize(spec).ok());
  EXPECT_EQ(Describe(spec.updater), "ftrl(beta=1, l1=2, l2=1, lr=0.1)");
}

TEST(TableSpec, NamesWhatIsWrong) {
  const std::vector<std::pair<TableSpec, const char*>> cases{
      {{.name = ""}, "1 to 255 bytes"},
      {{.name = "a\nb"}, "control characters"},
      {{.name = "\xff"}, "UTF-8"},
      {{.name = "\x80"}, "UTF-8"},
      {{.name = "\xe2\x82"}, "UTF-8"},
      {{.name = "\xe2\x82z"}, "UTF-8"},
      {{.name = "\xc1\xbf"}, "UTF-8"},
      {{.name = "\xe0\x9f\xbf"}, "UTF-8"},
      {{.name = "\xf0\x8f\xbf\xbf"}, "UTF-8"},
      {{.name = "\xed\xa0\x80"}, "UTF-8"},
      {{.name = "\xf4\x90\x80\x80"}, "UTF-8"},
      // The name holds the first or last character of each length, and is not at fault.
      {{.name = "\u0080\u0800\ud7ff\ue000\U00010000\U0010ffff", .dim = 0}, "dim must be"},
      {{.name = "t", .dim = 0}, "dim must be"},
      {{.name = "t", .dim = 2, .dense_size = kDenseFloatsMax}, "dense table holds at most"},
      {{.name = "t", .updater = {"sum", {{"lr", 1}}}}, "no setting 'lr'"},
      {{.name = "t", .updater = {"sgd", {{"lr", NAN}}}}, "finite"},
      {{.name = "t", .updater = {"adam", {{"epsilon", 1e-60}}}}, "above 0"},
      {{.name = "t", .updater = {"adam", {{"beta2", 1 - 1e-12}}}}, "below 1"},
      {{.name = "t", .initializer = {InitializerKind::kUniform, 2, 1}}, "low end"},
      {{.name = "t", .initializer = {InitializerKind::kNormal, 0, 1e38}}, "not finite"},
      {{.name = "t", .mode = Mode::kBounded, .delay = -1}, "delay must be"},
  };
  for (auto [spec, cause] : cases) EXPECT_THAT(MessageOf(Normalize(spec)), HasSubstr(cause));
}

}  // namespace
}  // namespace cr
