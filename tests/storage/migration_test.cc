#include "storage/migration.h"

#include <gmock/gmock.h>

#include "tests/storage/rocks_support.h"

namespace cr::storage {
namespace {

using ::testing::ElementsAre;

Status Interrupted() { return Fail(Code::kAborted, "interrupted"); }

class MigrationTest : public RocksDiskTest {
 protected:
  void MakeStoreOfVersionOne() {
    Store(*Open(dir_), Numbered(1));
    WriteFile(dir_ + "/FORMAT", "chainring server 1\n");
  }
  Status OpenWith(const std::function<Status(Disk&)>& run) {
    const MigrationStep step{1, run};
    return OpenRocksDisk(dir_, Role::kServer, kBufferBytes, {&step, 1}).status();
  }
  std::string Format() const { return ReadFile(dir_ + "/FORMAT"); }
};

TEST_F(MigrationTest, EachVersionIsMarkedAfterItsStepsAndAnInterruptedOneIsRepeated) {
  const auto disk = Open(dir_);
  std::vector<std::string> events;
  bool interrupt = true;
  const auto step = [&](std::uint32_t from, const std::string& name) {
    return MigrationStep{from, [&, name](Disk&) {
                           events.push_back(name);
                           return name == "4b" && std::exchange(interrupt, false) ? Interrupted()
                                                                                  : Ok();
                         }};
  };
  const std::vector steps{step(1, "1"), step(2, "2"), step(4, "4a"), step(4, "4b"), step(5, "5")};
  std::uint32_t version = 2;
  const auto mark = [&](std::uint32_t next) {
    events.push_back(fmt::format("mark {}", version = next));
    return Ok();
  };
  EXPECT_EQ(Migrate(*disk, version, 5, steps, mark), Interrupted());
  EXPECT_EQ(Migrate(*disk, version, 5, steps, mark), Ok());
  EXPECT_THAT(events, ElementsAre("2", "mark 3", "mark 4", "4a", "4b", "4a", "4b", "mark 5"));
}

TEST_F(MigrationTest, TheFormatFileIsRewrittenLast) {
  MakeStoreOfVersionOne();
  int runs = 0;
  const auto run = [&](Disk& disk) {
    EXPECT_EQ(Format(), "chainring server 1\n");
    Store(disk, Numbered(2));
    return ++runs == 1 ? Interrupted() : Ok();
  };
  EXPECT_EQ(OpenWith(run), Interrupted());
  EXPECT_EQ(OpenWith(run), Ok());
  EXPECT_EQ(Format(), "chainring server 2\n");
  EXPECT_EQ(OpenWith(run), Ok());
  EXPECT_EQ(runs, 2);
  EXPECT_EQ(PrefixHeld(*Open(dir_)), 2);
}

TEST_F(MigrationTest, ANewStoreRunsNoStep) {
  EXPECT_EQ(OpenWith([](Disk&) { return Interrupted(); }), Ok());
}

TEST_F(MigrationTest, AMigrationDoesNotHideLostWrites) {
  MakeStoreOfVersionOne();
  fs::remove(Files(dir_, ".log").back());
  EXPECT_EQ(OpenWith([](Disk& disk) { return disk.WriteNow({.sync = true}); }), Ok());
  EXPECT_TRUE(Open(dir_)->LostWrites());
}

}  // namespace
}  // namespace cr::storage
