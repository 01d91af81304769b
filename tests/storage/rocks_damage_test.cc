#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <xxhash.h>

#include <array>
#include <cstring>
#include <filesystem>
#include <map>

#include "core/base/limits.h"
#include "tests/storage/rocks_support.h"

namespace cr::storage {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Pair;

// Ten batches, of which the first four are in tables and the rest only in the write-ahead log.
class DamagedLogTest : public RocksDiskTest {
 protected:
  void SetUp() override {
    for (std::uint64_t n = 1; n <= 4; ++n) Store(*Open(dir_), Numbered(n));
    const auto disk = Open(dir_);
    log_ = Files(dir_, ".log").back();
    for (std::uint64_t n = 5; n <= 10; ++n) {
      WriteBatch batch = Numbered(n);
      batch.sync = n == 7;
      Store(*disk, batch);
      end_of_[n] = fs::file_size(log_);
      if (n == 9) progress_at_9_ = ReadFile(dir_ + "/PROGRESS");
    }
  }

  // Also pins the layout of that file.
  void Reboot() {
    std::array<std::uint64_t, 5> words{};
    const std::string bytes = ReadFile(dir_ + "/PROGRESS");
    ASSERT_EQ(bytes.size(), sizeof(words));
    std::memcpy(words.data(), bytes.data(), sizeof(words));
    ++words[3];
    words[4] = XXH3_64bits(words.data(), 4 * sizeof(words[0]));
    WriteFile(dir_ + "/PROGRESS", {reinterpret_cast<const char*>(words.data()), sizeof(words)});
  }

  void Expect(bool lost_writes, std::uint64_t held) {
    const auto disk = Open(dir_);
    EXPECT_EQ(disk->LostWrites(), lost_writes);
    EXPECT_EQ(PrefixHeld(*disk), held);
  }

  fs::path log_;
  std::map<std::uint64_t, std::size_t> end_of_;
  std::string progress_at_9_;
};

TEST_F(DamagedLogTest, AFlippedBitIsALossUntilASyncedWrite) {
  FlipByte(log_, end_of_[8] - 100);
  Expect(true, 7);
  for (std::uint64_t n = 8; n <= 12; ++n) Store(*Open(dir_), Numbered(n));
  Reboot();
  Expect(true, 12);
  Store(*Open(dir_), {.sync = true});
  Expect(false, 12);
}

TEST_F(DamagedLogTest, ACutBetweenRecordsIsALoss) {
  fs::resize_file(log_, end_of_[9]);
  Expect(true, 9);
}

TEST_F(DamagedLogTest, ADeletedLogIsALoss) {
  fs::remove(log_);
  Expect(true, 4);
}

TEST_F(DamagedLogTest, NothingAfterAGapIsReplayed) {
  const std::string records = ReadFile(log_);
  fs::resize_file(log_, end_of_[6]);
  WriteFile(log_.parent_path() / "000900.log", records.substr(end_of_[7]));
  Expect(true, 6);
  Store(*Open(dir_), Numbered(7));
  Expect(true, 7);
}

TEST_F(DamagedLogTest, NothingAfterAMissingFirstLogIsReplayed) {
  WriteFile(log_.parent_path() / "000900.log", ReadFile(log_).substr(end_of_[7]));
  fs::remove(log_);
  Expect(true, 4);
}

TEST_F(DamagedLogTest, ATornRecordThatWasNeverReportedIsNoLoss) {
  fs::resize_file(log_, end_of_[10] - 100);
  WriteFile(dir_ + "/PROGRESS", progress_at_9_);
  Expect(false, 9);
}

TEST_F(DamagedLogTest, ALossOfPowerMayTakeWhatWasNotSynced) {
  fs::resize_file(log_, end_of_[7] + 10);
  Reboot();
  Expect(false, 7);
  Expect(false, 7);
}

TEST_F(DamagedLogTest, ALossOfPowerDoesNotExcuseWhatWasSynced) {
  fs::resize_file(log_, end_of_[6]);
  Reboot();
  Expect(true, 6);
}

TEST_F(DamagedLogTest, ADamagedRecordOfProgressCountsAsALoss) {
  FlipByte(dir_ + "/PROGRESS", 1);
  Expect(true, 10);
}

TEST_F(RocksDiskTest, ADamagedValueIsNamedAndHidesNoOther) {
  {
    const auto disk = Open(dir_);
    for (const char* key : {"a", "b", "c"}) {
      Store(*disk, Put(Space::kPages, key, Bytes::Copy(fmt::format("value {}", key))));
    }
  }
  Open(dir_);
  const fs::path file = Files(dir_, ".blob").at(0);
  FlipByte(file, ReadFile(file).find("value b"));
  EXPECT_THAT(Read(*Open(dir_), Space::kPages),
              ElementsAre(Pair("a", "value a"), Pair("b", "damaged"), Pair("c", "value c")));
}

TEST_F(RocksDiskTest, ADamagedValueDoesNotGetInTheWayOfItsRepair) {
  {
    const auto disk = Open(dir_);
    Store(*disk, Put(Space::kPages, "bad", Bytes::Copy("the value")));
    Store(*disk, Put(Space::kPages, "good", Bytes::Copy("another")));
    Store(*disk, Put(Space::kPages, "old", Bytes::Copy(std::string(65 * kMiB, 'o'))));
  }
  const auto disk = Open(dir_);
  const fs::path file = Files(dir_, ".blob").at(0);
  FlipByte(file, ReadFile(file).find("the value"));
  EXPECT_EQ(Read(*disk, Space::kPages, "", "c").at("bad"), "damaged");
  // This makes the damaged file worth emptying. The janitor tends the log before the pages, so
  // when it has dropped a log value twice it has been through the pages too.
  Store(*disk, {.erases = {{Space::kPages, "old", "z"}}});
  for (int round = 0; round < 2; ++round) {
    Store(*disk, Put(Space::kLog, "a", Bytes::Copy(std::string(4 * kMiB, 'a'))));
    Store(*disk, {.erases = {{Space::kLog, "", "z"}}});
    ASSERT_TRUE(ShrinksTo(dir_, 68 * kMiB));
  }
  Store(*disk, {.erases = {{Space::kPages, "bad", "c"}}});
  EXPECT_TRUE(ShrinksTo(dir_, kMiB));
  EXPECT_THAT(Read(*disk, Space::kPages), ElementsAre(Pair("good", "another")));
}

TEST_F(RocksDiskTest, DamageToAnyFileIsReportedOrHarmless) {
  for (std::uint64_t n = 1; n <= 2; ++n) Store(*Open(dir_), Numbered(n));
  const std::string copy = temp_ / "copy";
  int noticed = 0;
  for (const fs::path& original : Files(dir_)) {
    const std::size_t size = fs::file_size(original);
    for (int damage = 0; damage < 4 && size > 0; ++damage) {
      SCOPED_TRACE(fmt::format("{}, damage {}", original.string(), damage));
      fs::remove_all(copy);
      fs::copy(dir_, copy, fs::copy_options::recursive);
      const fs::path file = fs::path(copy) / "rocksdb" / original.filename();
      if (damage == 0) fs::remove(file);
      if (damage == 1) fs::resize_file(file, size / 2);
      if (damage >= 2) FlipByte(file, damage == 2 ? 5 : size / 2);

      const Result<std::unique_ptr<Disk>> disk = OpenRocksDisk(copy, Role::kServer);
      Status status = disk.status();
      for (const Space space : kSpaces) {
        if (!status.ok()) break;
        status.Update((*disk)->Scan(space, "", KeyAfter(""), [&](auto, const Result<Bytes>& value) {
          status.Update(value.status());
          return true;
        }));
      }
      if (!status.ok()) {
        EXPECT_EQ(status.code(), Code::kDataLoss) << status;
        EXPECT_THAT(MessageOf(status), HasSubstr(copy));
        ++noticed;
      } else if (!(*disk)->LostWrites()) {
        EXPECT_EQ(PrefixHeld(**disk), 2);
      }
    }
  }
  EXPECT_GT(noticed, 10);
}

}  // namespace
}  // namespace cr::storage
