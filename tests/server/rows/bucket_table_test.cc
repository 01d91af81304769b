#include "server/rows/bucket_table.h"

#include <gtest/gtest.h>

#include <functional>
#include <map>
#include <random>
#include <set>
#include <vector>

namespace cr::server {
namespace {

constexpr std::uint64_t kHashMax = ~std::uint64_t{0};

std::uint64_t Inverse(std::uint64_t odd) {
  std::uint64_t inverse = odd;
  for (int step = 0; step < 5; ++step) inverse *= 2 - odd * inverse;
  return inverse;
}

Key KeyWithHash(std::uint64_t hash) {
  std::uint64_t key = (hash ^ hash >> 32) * Inverse(0xd6e8feb86659fd93U);
  key = (key ^ key >> 32) * Inverse(0x9e3779b97f4a7c15U);
  EXPECT_EQ(MixKey(key), hash);
  return key;
}

// Puts and erases keys of a universe at random, and compares rows and marks with a map and a set.
template <std::size_t kWidth>
void MatchAMap(const std::vector<Key>& universe, std::size_t bytes_max) {
  using Table = BucketTable<kWidth>;
  using Rows = std::map<Key, typename Table::Row>;
  Table table;
  table.Track(true);
  Rows model;
  std::set<Key> marked;
  std::mt19937_64 random(universe.size());
  // At first any numbers, and then where each key was a round ago.
  std::vector<std::uint32_t> guesses(universe.size());
  for (std::uint32_t& guess : guesses) guess = static_cast<std::uint32_t>(random());
  for (int round = 0; round < 6; ++round) {
    for (const Key key : universe) {
      const std::uint64_t choice = random() % 8;
      if (choice < (round == 3 ? 6 : 1)) {
        ASSERT_EQ(table.Erase(key), model.erase(key) == 1);
        marked.erase(key);
      } else if (choice < 4 || choice == 7) {
        model[key].fill(static_cast<float>(random() % 1000));
        table.Put(key, model[key]);
        marked.insert(key);
      }
    }

    std::array<typename Table::Place, kBatchRowsMax> places;
    for (std::size_t first = 0; first < universe.size(); first += places.size()) {
      const auto keys =
          std::span(universe).subspan(first, std::min(places.size(), universe.size() - first));
      std::size_t absent = table.FindBatch(keys, places.data());
      std::array<typename Table::Place, kBatchRowsMax> guessed;
      EXPECT_EQ(table.FindGuessed(keys, &guesses[first], guessed.data()), absent);
      for (std::size_t i = 0; i < keys.size(); ++i) {
        guesses[first + i] = places[i].guess();
        ASSERT_EQ(guessed[i].bucket, places[i].bucket);
        ASSERT_EQ(places[i].bucket != nullptr, model.contains(keys[i]));
        if (places[i].bucket == nullptr) {
          --absent;
        } else {
          ASSERT_EQ(places[i].row(), model[keys[i]]);
          ASSERT_EQ(guessed[i].guess(), places[i].guess());
        }
      }
      EXPECT_EQ(absent, 0);
    }

    Rows seen;
    const auto see = [&](Key key, const typename Table::Row& row) {
      EXPECT_TRUE(seen.emplace(key, row).second) << "twice";
    };
    const std::uint64_t middle = MixKey(universe[random() % universe.size()]);
    table.ForEach(0, middle, see);
    if (middle != kHashMax) table.ForEach(middle + 1, kHashMax, see);
    EXPECT_TRUE(std::exchange(seen, {}) == model);
    EXPECT_EQ(table.size(), model.size());

    Rows changed;
    for (const Key key : std::exchange(marked, {})) changed[key] = model[key];
    table.TakeChanges(see);
    EXPECT_TRUE(seen == changed);
  }
  EXPECT_LT(table.MemoryBytes(), bytes_max);
}

std::vector<Key> Universe(std::size_t count, const std::function<Key(std::uint64_t)>& key_of) {
  std::vector<Key> keys(count);
  for (std::size_t i = 0; i < count; ++i) keys[i] = key_of(i);
  return keys;
}

TEST(BucketTable, MatchesAMapAtEveryWidth) {
  for (const std::size_t count : {1, 7, 300, 15000}) {
    const std::vector<Key> keys = Universe(count, [](std::uint64_t i) { return i << 20; });
    MatchAMap<1>(keys, kKiB + 32 * count);
    MatchAMap<2>(keys, kKiB + 48 * count);
    MatchAMap<3>(keys, kKiB + 48 * count);
  }
}

TEST(BucketTable, TakesKeysWhoseHashesAreNeighbours) {
  MatchAMap<1>(Universe(8000, KeyWithHash), 4 * kMiB);
  MatchAMap<1>(Universe(8000, [](std::uint64_t i) { return KeyWithHash(kHashMax - i); }), 4 * kMiB);
}

TEST(BucketTable, TakesKeysThatAllWantTheLastBucket) {
  MatchAMap<1>(Universe(700, [](std::uint64_t i) { return KeyWithHash(i << 54 | 0xffffffff); }),
               64 * kKiB);
}

}  // namespace
}  // namespace cr::server
