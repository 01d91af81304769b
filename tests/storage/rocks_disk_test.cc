#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <random>
#include <thread>

#include "core/base/limits.h"
#include "tests/storage/rocks_support.h"

namespace cr::storage {
namespace {

using ::testing::ElementsAre;
using ::testing::Pair;

TEST_F(RocksDiskTest, MatchesAMapOverRestarts) {
  std::mt19937 random(1);
  const auto key = [&] { return std::string(random() % 3, "\0#k\xfe"[random() % 4]); };
  std::array<Contents, 3> model;
  for (int run = 0; run < 6; ++run) {
    const auto disk = Open(dir_);
    EXPECT_FALSE(disk->LostWrites());
    for (int i = 0; i < 300; ++i) {
      WriteBatch batch{.sync = random() % 50 == 0};
      if (random() % 3 == 0) {
        batch.erases.push_back({kSpaces[random() % 3], key(), key()});
        const auto& erase = batch.erases[0];
        std::erase_if(model[Raw(erase.space)], [&](const auto& entry) {
          return entry.first >= erase.begin && entry.first < erase.end;
        });
      }
      for (std::size_t puts = random() % 3; puts > 0; --puts) {
        WriteBatch::Put put{kSpaces[random() % 3], key()};
        for (std::size_t pieces = random() % 4; pieces > 0; --pieces) {
          put.value.push_back(Bytes::Copy(std::string(random() % 3 * 333, "abc"[pieces - 1])));
        }
        model[Raw(put.space)][put.key] = Bytes::Join(put.value).text();
        batch.puts.push_back(put);
      }
      disk->Write(batch, [](const Status& status) { EXPECT_EQ(status, Ok()); });
    }
    if (run % 2 == 0) continue;  // Closing must finish the writes.
    Store(*disk, {});
    for (const Space space : kSpaces) EXPECT_EQ(Read(*disk, space), model[Raw(space)]);
  }
}

TEST_F(RocksDiskTest, ScansKeepToTheirRangeAndStopWhenTold) {
  const auto disk = Open(dir_);
  for (const char* key : {"a", "b", "c"}) Store(*disk, Put(Space::kLog, key, Bytes::Copy(key)));
  EXPECT_THAT(Read(*disk, Space::kLog, "b", "c"), ElementsAre(Pair("b", "b")));
  EXPECT_THAT(Read(*disk, Space::kLog, "c", "b"), ElementsAre());
  int visits = 0;
  EXPECT_EQ(disk->Scan(Space::kLog, "", "z", [&](auto, const auto&) { return ++visits < 2; }),
            Ok());
  EXPECT_EQ(visits, 2);
}

TEST_F(RocksDiskTest, ReportsEachThreadsWritesInOrder) {
  std::array<std::uint32_t, 3> reported{};
  {
    const auto disk = Open(dir_);
    std::vector<std::jthread> threads(reported.size());
    for (std::size_t t = 0; t < threads.size(); ++t) {
      threads[t] = std::jthread([&, t] {
        for (std::uint32_t n = 0; n < 1000; ++n) {
          disk->Write(Put(Space::kLog, MakeKey("", t, n), {}),
                      [&, t, n](const Status&) { EXPECT_EQ(reported[t]++, n); });
        }
      });
    }
  }
  EXPECT_THAT(reported, ::testing::Each(1000));
  EXPECT_EQ(Read(*Open(dir_), Space::kLog).size(), 3000);
}

TEST_F(RocksDiskTest, DiskUseStaysBoundedUnderEndlessWrites) {
  const Bytes delta = Bytes::Copy(std::string(kMiB, 'd'));
  const Bytes page = delta.Slice(0, 256 * kKiB);
  const auto disk = Open(dir_);
  Store(*disk, Put(Space::kMeta, "idle", page));
  Store(*disk, Put(Space::kPages, "idle", page));
  constexpr std::uint64_t kTurns = 768;
  for (std::uint64_t turn = 1; turn <= kTurns; ++turn) {
    WriteBatch batch = Put(Space::kLog, MakeKey("busy", turn), delta);
    // A slow lane, which has a value in every file and never erases.
    batch.puts.push_back({Space::kLog, MakeKey("slow", turn), {delta.Slice(0, 100)}});
    batch.puts.push_back({Space::kPages, MakeKey("arc", turn / 32, turn), {page}});
    if (turn % 32 == 0) {
      batch.erases = {{Space::kLog, "busy", MakeKey("busy", turn)},
                      {Space::kPages, "arc", MakeKey("arc", turn / 32 - 1)}};
    }
    Store(*disk, batch);
    // The janitor works by the clock, so how far a burst gets ahead depends on the machine.
    if (turn % 256 == 0) {
      ASSERT_TRUE(ShrinksTo(dir_, 160 * kMiB)) << BytesUsed(dir_);
    }
  }
  EXPECT_EQ(Read(*disk, Space::kLog, "slow").size(), kTurns);
  EXPECT_EQ(Read(*disk, Space::kPages).size(), 34);

  Store(*disk, {.erases = {{Space::kLog, "", "z"}, {Space::kPages, "", "z"}}});
  EXPECT_TRUE(ShrinksTo(dir_, kMiB)) << BytesUsed(dir_);
}

TEST_F(RocksDiskTest, SmallRecordsErasedFromTheFrontLeaveNothingBehind) {
  {
    const auto disk = Open(dir_);
    const Bytes record = Bytes::Copy(std::string(200, 'r'));
    for (std::uint32_t n = 0; n < 6000; ++n) {
      WriteBatch batch = Put(Space::kMeta, MakeKey("", n), record);
      batch.erases.push_back({Space::kMeta, "", MakeKey("", n)});
      disk->Write(batch, nullptr);
    }
  }
  const auto disk = Open(dir_);
  EXPECT_EQ(Read(*disk, Space::kMeta).size(), 1);
  EXPECT_TRUE(ShrinksTo(dir_, 256 * kKiB)) << BytesUsed(dir_);
}

TEST_F(RocksDiskTest, ManyShortRunsLeaveFewFiles) {
  for (std::uint32_t run = 0; run < 100; ++run) {
    Store(*Open(dir_), Put(Space::kLog, MakeKey("", run), Bytes::Copy("delta")));
    ASSERT_LT(Files(dir_).size(), 110);
  }
  EXPECT_EQ(Read(*Open(dir_), Space::kLog).size(), 100);
}

}  // namespace
}  // namespace cr::storage
