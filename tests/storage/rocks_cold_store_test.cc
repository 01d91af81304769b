#include "storage/cold_store.h"

#include <atomic>
#include <future>

#include "tests/storage/rocks_support.h"

namespace cr::storage {
namespace {

void Write(ColdStore& store, const Contents& changes) {
  const auto fill = [&](ColdStore::Batch& batch) {
    for (const auto& [key, value] : changes) batch.Put(key, value);
  };
  ASSERT_EQ(store.Write(fill), Ok());
}

Contents ReadAll(ColdStore::Cursor& at) {
  Contents contents;
  while (at.Next()) contents.emplace(at.key(), at.value());
  return contents;
}
Contents ReadAll(ColdStore& store) { return ReadAll(*store.Read({"", "z"})); }

class RocksColdStore : public ::testing::Test {
 protected:
  ColdStore& store() { return *disk_->cold(); }
  void Reopen() {
    disk_.reset();
    disk_ = Open(dir_.path());
  }

  testing::TempDir dir_;
  std::unique_ptr<Disk> disk_ = Open(dir_.path());
};

TEST_F(RocksColdStore, TakesNoFilesUntilItIsWritten) {
  EXPECT_EQ(ReadAll(store()), Contents());
  EXPECT_EQ(store().Erase({{{"a", "b"}}}), Ok());
  EXPECT_FALSE(fs::exists(dir_ / "cold"));
}

TEST_F(RocksColdStore, LaterBatchesAndErasuresWinThroughARestart) {
  Write(store(), {{"a", "1"}, {"b", "1"}, {"c", "1"}, {"d", "1"}});
  Write(store(), {{"a", "2"}, {"b", ""}});
  ASSERT_EQ(store().Erase({{{"c", "e"}}}), Ok());
  Write(store(), {{"d", "3"}});
  Reopen();
  const Contents expected{{"a", "2"}, {"d", "3"}};
  EXPECT_EQ(ReadAll(store()), expected);
  const std::array<std::string_view, 4> keys{"d", "c", "b", "a"};
  Contents found;
  const auto take = [&](std::size_t i, std::string_view value) { found.emplace(keys[i], value); };
  EXPECT_EQ(store().Get(keys, take), Ok());
  EXPECT_EQ(found, expected);
}

// `verify` rests on this.
TEST_F(RocksColdStore, ACursorMissesABatchThatCameBeforeItsFirstStep) {
  Write(store(), {{"a", "1"}});
  const std::unique_ptr<ColdStore::Cursor> at = store().Read({"", "z"});
  Write(store(), {{"a", "2"}});
  Write(store(), {{"b", "2"}});
  EXPECT_EQ(ReadAll(*at), (Contents{{"a", "1"}}));
}

TEST_F(RocksColdStore, AFileLeftByACrashIsNotWrittenThrough) {
  Write(store(), {{"a", "1"}});
  for (const fs::path& file : fs::directory_iterator(dir_ / "cold")) {
    if (file.extension() == ".sst") fs::create_hard_link(file, dir_ / "cold/incoming");
  }
  Write(store(), {{"b", "2"}});
  Reopen();
  EXPECT_EQ(ReadAll(store()), (Contents{{"a", "1"}, {"b", "2"}}));
}

TEST_F(RocksColdStore, DamageFailsTheReadAndEveryLaterOpening) {
  Write(store(), {{"a", std::string(1000, 'x')}});
  for (const fs::path& file : fs::directory_iterator(dir_ / "cold")) {
    if (file.extension() == ".sst") std::fstream(file).seekp(500).put('y');
  }
  Reopen();  // Newer releases of RocksDB have the sound block in their cache since the write.
  const auto fail = [](std::size_t, std::string_view) { ADD_FAILURE(); };
  EXPECT_EQ(store().Get(std::array<std::string_view, 1>{"a"}, fail).code(), Code::kDataLoss);
  disk_.reset();
  EXPECT_EQ(Refusal(dir_.path()).code(), Code::kDataLoss);
}

TEST_F(RocksColdStore, ALongJobHoldsUpNoOtherOfItsKind) {
  std::atomic<bool> other_ran = false;
  std::promise<void> long_job;
  disk_->RunInBackground(
      Job::kScan, [&] { return !other_ran; }, [&] { long_job.set_value(); });
  disk_->RunInBackground(
      Job::kScan, [] { return false; }, [&] { other_ran = true; });
  EXPECT_EQ(long_job.get_future().wait_for(std::chrono::seconds(60)), std::future_status::ready);
  disk_.reset();
}

}  // namespace
}  // namespace cr::storage
