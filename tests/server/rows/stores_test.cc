#include <algorithm>
#include <map>
#include <random>
#include <set>

#include "server/rows/row_index.h"
#include "server/rows/stores.h"
#include "tests/server/rows/support.h"

namespace cr::server {
namespace {

// Sets each key's weight to a number of its own, erases every other key, and reads all back.
void FillAndThin(Rows& rows, const KeyList& keys) {
  Floats values(keys.size());
  std::iota(values.begin(), values.end(), 1.0F);
  rows.Set(Keys::List(keys), values.data());
  KeyList erased;
  for (std::size_t i = 0; i < keys.size(); i += 2) {
    erased.push_back(keys[i]);
    values[i] = 0;
  }
  rows.Erase(Keys::List(erased));
  EXPECT_TRUE(Pull(rows, Keys::List(keys), 1) == values);
}

TEST(SparseRows, StaySmallAtEveryFillLevel) {
  const auto rows = Create(Spec(1, 0, {"sgd"}));
  rows->Track(Tracker::kDelta, true);
  rows->Track(Tracker::kWriteBehind, true);
  const Floats ones(2000, 1);
  for (Key next = 0; next < 500000; next += ones.size()) {
    rows->Update(Keys::List(Sequence(next, ones.size())), ones.data());
    Take(*rows);
    if (next == 0) {
      EXPECT_LT(rows->MemoryBytes(), 48 * kKiB);
    } else if (next >= 100000) {
      ASSERT_LT(rows->MemoryBytes(), 20 * rows->RowCount()) << next;
    }
  }
  FillAndThin(*rows, Sequence(0, 500000));
}

TEST(RowIndex, FollowsInsertionsAndRemovalsWhileItIsRebuilt) {
  constexpr Key kKeys = 120'000;
  RowPages pages(1);
  RowIndex index;
  for (Key key = 0; key < kKeys; ++key) {
    const RowNumber number = pages.LeastFree();
    pages.Add(number, key);
    index.Insert(pages, number, 0);
    if (key % 3 != 2) continue;
    const RowNumber removed = index.Find(pages, key / 3);
    ASSERT_NE(removed, kNoRow) << key;
    index.Remove(pages, removed);
    pages.Remove(removed);
  }
  for (Key key = 0; key < kKeys; ++key) {
    ASSERT_EQ(index.Find(pages, key) == kNoRow, key < kKeys / 3) << key;
  }
}

TEST(SparseRows, OfATinyShardAreTiny) {
  const auto rows = Create(Spec(1));
  for (const Tracker tracker : kTrackers) rows->Track(tracker, true);
  EXPECT_LT(rows->MemoryBytes(), 640);
  rows->Set(Keys::List(Sequence(0, 3)), Floats(3, 1).data());
  EXPECT_LT(rows->MemoryBytes(), 896);
}

TEST(SparseRows, ReuseTheMemoryOfErasedRows) {
  for (const char* updater : {"sum", "adam"}) {
    const auto rows = Create(Spec(1, 0, {updater}));
    std::uint64_t level = 0;
    for (Key round = 0; round < 20; ++round) {
      const KeyList keys = Sequence(round << 32, 30000);
      FillAndThin(*rows, keys);
      rows->Erase(Keys::List(keys));
      if (round == 0) level = rows->MemoryBytes();
    }
    EXPECT_LE(rows->MemoryBytes(), level + level / 8) << updater;
  }
}

TEST(SparseRows, TakeKeysThatAllFallInOnePartOfTheIndex) {
  KeyList keys;
  for (Key key = 0; keys.size() < 10000; ++key) {
    if (MixKey(key) >> 56 == 0) keys.push_back(key);
  }
  const auto rows = Create(Spec(1, 0, {"adam"}));
  FillAndThin(*rows, keys);
  EXPECT_LT(rows->MemoryBytes(), 2 * kMiB);
}

TEST(SparseRows, AFollowerShowsEveryDeltaToWhoeverLooks) {
  const auto head = Create(Spec(1));
  const auto follower = Create(Spec(1));
  const auto disk = Create(Spec(1));
  head->Track(Tracker::kDelta, true);
  follower->Track(Tracker::kWriteBehind, true);
  const Floats ones(20000, 1);
  head->Update(Keys::List(Sequence(0, ones.size())), ones.data());
  std::mt19937_64 random(1);
  for (int round = 0; round < 70; ++round) {
    KeyList keys;
    for (std::uint64_t deltas = random() % 100 + 1; deltas > 0; --deltas) {
      keys = Sequence(19900 + random() % 200, 50);
      for (std::uint64_t writes = random() % 3 + 1; writes > 0; --writes) {
        head->Update(Keys::List(keys), ones.data());
        head->Erase(Keys::List(Sequence(19900 + random() % 200, random() % 3)));
      }
      Apply(*follower, Take(*head));
    }
    const auto copy = Create(Spec(1));
    Rows::Cursor cursor;
    LeastKeys ours({19900, kKeyMax}, 500);
    LeastKeys theirs({19900, kKeyMax}, 500);
    switch (round % 7) {
      case 0:
        ASSERT_EQ(Pull(*follower, Keys::List(keys), 1), Pull(*head, Keys::List(keys), 1));
        break;
      case 1:
        ASSERT_EQ(follower->RowCount(), head->RowCount());
        break;
      case 2:
        Apply(*disk, Take(*follower, Tracker::kWriteBehind));
        ASSERT_EQ(disk->Digest(), head->Digest());
        break;
      case 3:
        while (CopyPage(*follower, cursor, 64 * kKiB, *copy)) continue;
        ASSERT_EQ(copy->Digest(), head->Digest());
        break;
      case 4:
        follower->OfferKeys({}, ours);
        head->OfferKeys({}, theirs);
        ASSERT_EQ(ours.Take().keys, theirs.Take().keys);
        break;
      case 5:
        for (Rows* rows : {head.get(), follower.get()}) rows->Update(Keys::List(keys), ones.data());
        [[fallthrough]];
      default:
        ASSERT_EQ(follower->Digest(), head->Digest());
    }
  }
}

TEST(SparseRows, ADeltaThatIsLongInComingStaysSmall) {
  const auto rows = Create(Spec(1));
  rows->Track(Tracker::kDelta, true);
  const Floats ones(100, 1);
  for (int push = 0; push < 2000; ++push) rows->Update(Keys::List(Sequence(0, 100)), ones.data());
  EXPECT_LT(rows->MemoryBytes(), 128 * kKiB);
  const Bytes delta = Take(*rows);
  EXPECT_EQ(delta.size(), 32 + 100 * 12);
  const auto copy = Create(Spec(1));
  Apply(*copy, delta);
  EXPECT_THAT(Pull(*copy, Keys::List(Sequence(0, 100)), 1), Each(2000));
}

TEST(SparseRows, APassMissesNoRowWhileOthersComeAndGo) {
  for (const std::uint32_t dim : {1, 2, 3}) {
    const auto rows = Create(Spec(dim));
    const auto copy = Create(Spec(dim));
    const KeyList untouched = Sequence(0, 10000);
    const Floats ones(untouched.size() * dim, 1);
    rows->Set(Keys::List(untouched), ones.data());
    Rows::Cursor cursor;
    int pages = 0;
    for (Key next = 10000; CopyPage(*rows, cursor, 8 * kKiB, *copy); next += 5000) {
      ASSERT_LT(++pages, 30) << "the table has outrun its pass";
      rows->Set(Keys::List(Sequence(next, 5000)), ones.data());
      rows->Erase(Keys::List(Sequence(next, 1000)));
    }
    EXPECT_GT(pages, 10);
    EXPECT_TRUE(Pull(*copy, Keys::List(untouched), dim) == ones);
  }
}

TEST(SparseRows, ACopyTakesNoMoreMemoryThanItsSource) {
  const auto rows = Create(Spec(1));
  const auto copy = Create(Spec(1));
  rows->Set(Keys::List(Sequence(0, 200000)), Floats(200000, 1).data());
  for (Rows::Cursor cursor; CopyPage(*rows, cursor, 64 * kKiB, *copy);) continue;
  EXPECT_EQ(copy->Digest(), rows->Digest());
  EXPECT_LE(copy->MemoryBytes(), rows->MemoryBytes());
}

TEST(DenseRows, CostOnlyWhatIsWritten) {
  const auto rows = Create(Spec(1, kDenseFloatsMax, {}, {InitializerKind::kNormal, 0, 1}));
  rows->Track(Tracker::kDelta, true);
  const KeyList keys{0, 12345678901, kDenseFloatsMax - 1};
  rows->Set(Keys::List(keys), Floats{1, 2, 3}.data());
  EXPECT_THAT(Pull(*rows, Keys::List(keys), 1), ElementsAre(1, 2, 3));
  EXPECT_LT(rows->MemoryBytes(), 256 * kKiB);
  EXPECT_EQ(Take(*rows).size(), 64);

  rows->Erase(Keys::List(keys));
  EXPECT_EQ(rows->Digest(), 0);
  Take(*rows);
  rows->Update(Keys::Consecutive(5, 100000), Floats(100000).data());
  EXPECT_LT(Take(*rows).size(), 100000 * sizeof(float) + 100);
}

TEST(DenseRows, AnArcMayHaveNoKeys) {
  const auto rows = Rows::Create(Spec(1, 2), Ring(64), ArcId{5});
  Rows::Cursor cursor;
  EXPECT_FALSE(CopyPage(*rows, cursor, kKiB, *rows));
  Apply(*rows, Take(*rows));
  EXPECT_EQ(rows->RowCount(), 0);
}

}  // namespace
}  // namespace cr::server
