// The numbers of sparse rows: how they are found, reused, and named by images.

#include <algorithm>
#include <array>
#include <cmath>
#include <random>

#include "tests/server/rows/support.h"

namespace cr::server {
namespace {

void Set(Rows& rows, Key key, float value) { rows.Set(Keys::List({&key, 1}), &value); }
void Erase(Rows& rows, Key key) { rows.Erase(Keys::List({&key, 1})); }
Floats Values(const Rows& rows, const KeyList& keys) { return Pull(rows, Keys::List(keys), 1); }

RowNumber NumberOf(const Rows& rows, Key key) {
  RowNumber number = kNoRow;
  float value = 0;
  rows.Pull(Keys::List({&key, 1}), &value, {.numbers = &number});
  return number;
}

std::unique_ptr<Rows> Tracked(Tracker tracker) {
  auto rows = Create(Spec(1));
  rows->Track(tracker, true);
  return rows;
}

TEST(RowNumbers, OneImageErasesARowAndReusesItsNumber) {
  const auto head = Tracked(Tracker::kDelta);
  const auto follower = Tracked(Tracker::kWriteBehind);
  const auto disk = Create(Spec(1));
  const auto replicate = [&] {
    Apply(*follower, Take(*head));
    Apply(*disk, Take(*follower, Tracker::kWriteBehind));
  };
  Set(*head, 10, 1);
  Set(*head, 11, 2);
  replicate();
  // The two keys trade numbers, and a third comes and goes.
  Set(*head, 10, 9);
  Erase(*head, 10);
  Erase(*head, 11);
  Set(*head, 11, 3);
  Set(*head, 10, 4);
  Set(*head, 12, 5);
  Erase(*head, 12);
  replicate();
  for (const Rows* rows : {head.get(), follower.get(), disk.get()}) {
    EXPECT_THAT(Values(*rows, {10, 11, 12}), ElementsAre(4, 3, 0));
    EXPECT_EQ(NumberOf(*rows, 11), 0);
    EXPECT_EQ(rows->RowCount(), 2);
  }
}

TEST(RowNumbers, ALogIsReplayedOverPagesThatHaveItsKeyAtAnotherNumber) {
  const auto head = Tracked(Tracker::kDelta);
  std::vector<Bytes> log;
  Set(*head, 10, 1);
  log.push_back(Take(*head));
  Erase(*head, 10);
  Set(*head, 11, 2);
  Set(*head, 10, 3);
  log.push_back(Take(*head));

  const auto loaded = Create(Spec(1));
  for (Rows::Cursor cursor; CopyPage(*head, cursor, 1, *loaded);) continue;
  Apply(*loaded, log[0]);
  EXPECT_EQ(Values(*loaded, {11}), Floats{0});
  EXPECT_EQ(loaded->RowCount(), 1);
  Apply(*loaded, log[1]);
  EXPECT_THAT(Values(*loaded, {10, 11}), ElementsAre(3, 2));
  EXPECT_EQ(loaded->Digest(), head->Digest());
}

TEST(RowNumbers, AJoinerTakesDeltasBeforeTheirPagesAndThenGivesOutTheSameNumbers) {
  constexpr Key kKeys = 30000;
  const auto head = Create(Spec(1));
  head->Set(Keys::List(Sequence(0, kKeys)), Floats(kKeys, 1).data());
  head->Erase(Keys::List(Sequence(5000, 12000)));  // This frees a whole page.
  head->Track(Tracker::kDelta, true);
  const auto joiner = Create(Spec(1));
  std::mt19937_64 random(1);
  const auto churn = [&](std::initializer_list<Rows*> all) {
    for (int write = 0; write < 300; ++write) {
      const Key key = random() % (2 * kKeys);
      for (Rows* rows : all) write % 3 == 0 ? Erase(*rows, key) : Set(*rows, key, 2);
    }
  };
  Rows::Cursor cursor;
  do {
    churn({head.get()});
    Apply(*joiner, Take(*head));
  } while (CopyPage(*head, cursor, 8 * kKiB, *joiner));
  EXPECT_EQ(joiner->Digest(), head->Digest());

  for (int round = 0; round < 10; ++round) churn({head.get(), joiner.get()});
  EXPECT_EQ(joiner->Digest(), head->Digest());
  EXPECT_TRUE(Values(*joiner, Sequence(0, 2 * kKeys)) == Values(*head, Sequence(0, 2 * kKeys)));
}

// Writes of one key at a time also land in the middle of the index's rebuilds.
TEST(RowNumbers, TheIndexFollowsChurnWhileItGrows) {
  const auto rows = Create(Spec(1));
  std::mt19937_64 random(2);
  Floats expected(60000);
  for (int write = 0; write < 150000; ++write) {
    const Key key = random() % expected.size();
    expected[key] = random() % 4 == 0 ? 0 : static_cast<float>(write + 1);
    expected[key] == 0 ? Erase(*rows, key) : Set(*rows, key, expected[key]);
  }
  EXPECT_TRUE(Values(*rows, Sequence(0, expected.size())) == expected);
  EXPECT_EQ(rows->RowCount(), expected.size() - std::ranges::count(expected, 0.0F));
}

TEST(RowHints, OfAFrameLeadToTheRowsOfAllItsRuns) {
  const auto narrow = Create(Spec(1));
  const auto wide = Create(Spec(32));
  const auto empty = Create(Spec(1));
  const auto dense = Create(Spec(1, 100));
  // The index of so many rows is full enough for some to lie outside their home buckets.
  const KeyList stored = Sequence(100, 13000);
  narrow->Set(Keys::List(stored), Floats(stored.size(), 1).data());
  wide->Set(Keys::List(KeyList{8, 7}), Floats(64, 1).data());
  const KeyList few{7, 8, 9};
  const std::vector<RowSearch> runs{{wide.get(), few, false},  {nullptr, few, false},
                                    {dense.get(), few, false}, {empty.get(), few, false},
                                    {wide.get(), few, true},   {narrow.get(), stored, false}};
  std::vector<RowNumber> numbers(15 + stored.size(), 1);
  std::vector<const void*> addresses(numbers.size() + kHintsAhead);
  FindRows(runs, numbers.data(), addresses.data());
  EXPECT_THAT(std::span(numbers).first(3), ElementsAre(1, 0, kNoRow));
  EXPECT_THAT(std::span(numbers).subspan(3, 9), Each(kNoRow));
  EXPECT_THAT(std::span(numbers).subspan(12, 3), Each(1));
  EXPECT_EQ(addresses[12], addresses[0]);
  std::size_t wrong = 0;
  for (std::size_t i = 0; i < stored.size(); ++i) wrong += numbers[15 + i] != i ? 1 : 0;
  EXPECT_LT(wrong, 10);  // Two keys rarely share a tag.
}

TEST(RowHints, ThatAreStaleOrArbitraryAreCorrected) {
  for (const std::uint32_t dim : {1, 32}) {
    const auto rows = Create(Spec(dim));
    const Floats ones(6 * std::size_t{dim}, 1);
    rows->Update(Keys::List(KeyList{10, 11, 12, 13}), ones.data());
    rows->Erase(Keys::List(KeyList{11, 12}));
    rows->Update(Keys::List(KeyList{20}), ones.data());

    // A right guess, a reused number, a free one that still has its key, a key wrongly thought
    // absent, and two numbers that never were.
    const KeyList keys{10, 11, 12, 13, 20, 21};
    const std::array<RowNumber, 6> guesses{0, 1, 2, kNoRow, 4, 4000000000};
    const std::vector<const void*> addresses(keys.size() + kHintsAhead, &keys);
    std::array numbers = guesses;
    Floats pulled(ones.size());
    rows->Pull(Keys::List(keys), pulled.data(), {numbers.data(), addresses.data()});
    EXPECT_THAT(numbers, ElementsAre(0, kNoRow, kNoRow, 3, 1, kNoRow));
    numbers = guesses;
    rows->Update(Keys::List(keys), ones.data(), {numbers.data(), addresses.data()});
    EXPECT_THAT(numbers, ElementsAre(0, 2, 4, 3, 1, 5));
    const Floats after = Pull(*rows, Keys::List(keys), dim);
    for (std::size_t i = 0; i < keys.size(); ++i) {
      EXPECT_EQ(pulled[i * dim], (Floats{1, 0, 0, 1, 1, 0})[i]);
      EXPECT_EQ(after[i * dim], pulled[i * dim] + 1);
    }
  }
}

// A client can overwrite values in shared memory after they were checked.
TEST(Rows, StayFiniteThoughTheirValuesAreNot) {
  for (const std::uint64_t dense_size : {0, 10}) {
    for (const std::uint32_t dim : {1, 32}) {
      for (const char* updater : {"assign", "sum", "adam", "ftrl", "rowwise_adagrad"}) {
        const auto rows = Create(Spec(dim, dense_size, {updater}));
        const Floats bad(rows->width(), NAN);
        EXPECT_EQ(rows->Update(Keys::List(KeyList{1}), bad.data()), KeyList{1}) << updater;
        rows->Set(Keys::List(KeyList{2}), bad.data());
        rows->Put(Keys::List(KeyList{3}), bad.data());
        EXPECT_THAT(Pull(*rows, Keys::List(KeyList{1, 2, 3}), dim), Each(0)) << updater;
      }
    }
  }
}

}  // namespace
}  // namespace cr::server
