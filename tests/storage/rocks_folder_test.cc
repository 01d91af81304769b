#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>

#include "tests/storage/rocks_support.h"

namespace cr::storage {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

TEST_F(RocksDiskTest, ALockedFolderIsRefused) {
  const auto disk = Open(dir_);
  EXPECT_THAT(MessageOf(Refusal(dir_)), AllOf(HasSubstr(dir_), HasSubstr("locked")));
  Store(*disk, Numbered(1));
}

TEST_F(RocksDiskTest, AnotherRoleOrVersionIsRefused) {
  Open(dir_);
  EXPECT_EQ(ReadFile(dir_ + "/FORMAT"), "chainring server 2\n");
  EXPECT_THAT(MessageOf(Refusal(dir_, Role::kManager)), HasSubstr("a server, not a manager"));
  WriteFile(dir_ + "/FORMAT", "chainring server 7\n");
  EXPECT_THAT(MessageOf(Refusal(dir_)), AllOf(HasSubstr("version 7"), HasSubstr("version 2")));
  WriteFile(dir_ + "/FORMAT", "");
  EXPECT_EQ(Refusal(dir_).code(), Code::kDataLoss);
  fs::remove(dir_ + "/FORMAT");
  EXPECT_EQ(Refusal(dir_).code(), Code::kFailedPrecondition);
  EXPECT_FALSE(Files(dir_).empty());
}

TEST_F(RocksDiskTest, AFolderOfVersionOneOpensWholeAndIsMarkedAsNewer) {
  Store(*Open(dir_), Numbered(1));
  const Contents log = Read(*Open(dir_), Space::kLog);
  ASSERT_FALSE(log.empty());
  WriteFile(dir_ + "/FORMAT", "chainring server 1\n");
  WriteFile(dir_ + "/FORMAT.new", "left by an interrupted upgrade");
  EXPECT_THAT(MessageOf(Refusal(dir_, Role::kManager)), HasSubstr("a server, not a manager"));
  EXPECT_EQ(ReadFile(dir_ + "/FORMAT"), "chainring server 1\n");

  EXPECT_TRUE(Read(*Open(dir_), Space::kLog) == log);
  EXPECT_EQ(ReadFile(dir_ + "/FORMAT"), "chainring server 2\n");
  EXPECT_FALSE(fs::exists(dir_ + "/FORMAT.new"));
}

TEST_F(RocksDiskTest, AStoreIsClosedToOtherUsersWhenItIsMadeOrOpened) {
  const auto mode = [](const std::string& path) { return fs::status(path).permissions(); };
  const std::string store = dir_ + "/new/store/";
  for (int opening = 0; opening < 2; ++opening) {
    Open(store);
    for (const std::string& folder : {store, store + "rocksdb"}) {
      EXPECT_EQ(mode(folder), fs::perms::owner_all) << folder;
      fs::permissions(folder, fs::perms::all);
    }
  }
  // A folder like /tmp stays shared, and only the database in it is closed.
  fs::permissions(store, fs::perms::all | fs::perms::sticky_bit);
  Open(store);
  EXPECT_EQ(mode(store), fs::perms::all | fs::perms::sticky_bit);
  EXPECT_EQ(mode(store + "rocksdb"), fs::perms::owner_all);
}

TEST_F(RocksDiskTest, AFolderOfOtherThingsIsRefusedAndLeftAlone) {
  fs::create_directories(dir_ + "/lost+found");
  for (const char* name : {"/.hidden", "/000001.log", "/notes.txt"}) WriteFile(dir_ + name, "mine");
  EXPECT_THAT(MessageOf(Refusal(dir_)), HasSubstr("notes.txt"));
  EXPECT_FALSE(fs::exists(dir_ + "/LOCK"));
  EXPECT_THAT(MessageOf(Refusal(dir_ + "/notes.txt")), HasSubstr("cannot create"));
  fs::remove(dir_ + "/notes.txt");
  EXPECT_EQ(Refusal(dir_), Ok());
  EXPECT_EQ(ReadFile(dir_ + "/000001.log"), "mine");
}

TEST_F(RocksDiskTest, AnInterruptedCreationStartsOver) {
  Open(dir_);
  fs::remove(dir_ + "/FORMAT");
  for (const char* name : {"/FORMAT.new", "/PROGRESS", "/rocksdb/CURRENT"}) {
    WriteFile(dir_ + name, "");
  }
  EXPECT_EQ(Refusal(dir_, Role::kManager), Ok());
  EXPECT_FALSE((*OpenRocksDisk(dir_, Role::kManager))->LostWrites());
}

}  // namespace
}  // namespace cr::storage
