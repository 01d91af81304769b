// RocksStore itself, with buffers so small that flushes, stalls and tidying keep overlapping.

#include "storage/rocks_store.h"

#include <latch>

#include "core/base/limits.h"
#include "tests/storage/rocks_support.h"

namespace cr::storage {
namespace {

class RocksStoreTest : public RocksDiskTest {
 protected:
  static constexpr std::size_t kBufferBytes = 64 * kKiB;

  void SetUp() override {
    folder_ = *Folder::Open(dir_, Role::kServer);
    store_ = *RocksStore::Open(*folder_, kBufferBytes);
  }

  Status Write(const WriteBatch& batch) { return store_->Write({&batch, 1}, /*sync=*/false); }
  std::size_t Count(Space space) {
    std::size_t count = 0;
    const auto visit = [&](std::string_view, const Result<Bytes>& value) {
      count += value.ok() ? 1 : 0;
      return true;
    };
    EXPECT_EQ(store_->Scan(space, "", KeyAfter(""), visit), Ok());
    return count;
  }

  const Bytes large_ = Bytes::Copy(std::string(2 * kBufferBytes, 'x'));
  std::unique_ptr<Folder> folder_;
  std::unique_ptr<RocksStore> store_;
};

// A flush that left out a space which had just been written would abort in RocksDB.
TEST_F(RocksStoreTest, TidyingRunsBesideWritesToASpaceThatWasIdle) {
  constexpr std::uint64_t kRounds = 100;
  std::uint64_t logged = 0;
  const auto log = [&](int count) {
    for (int i = 0; i < count; ++i) {
      EXPECT_EQ(Write(Put(Space::kLog, MakeKey("", logged++), large_)), Ok());
    }
  };
  for (std::uint64_t round = 0; round < kRounds; ++round) {
    log(3);
    std::latch started(2);
    const std::jthread janitor([&] {
      started.arrive_and_wait();
      EXPECT_EQ(store_->Reclaim(Space::kPages), Ok());
    });
    started.arrive_and_wait();
    EXPECT_EQ(Write(Put(Space::kPages, MakeKey("", round), large_)), Ok());
    log(1);
  }
  EXPECT_EQ(Count(Space::kPages), kRounds);
  EXPECT_EQ(Count(Space::kLog), logged);
}

TEST_F(RocksStoreTest, TidyingReachesEveryFileOfItsSpace) {
  // Each value gets a file of its own, whose range of keys overlaps no other file's.
  for (const char* key : {"", "m", "\xff"}) {
    ASSERT_EQ(Write(Put(Space::kPages, key, large_)), Ok());
    ASSERT_EQ(store_->Reclaim(Space::kPages), Ok());
  }
  ASSERT_EQ(Count(Space::kPages), 3);
  // Tidying another space flushes these erasures, and leaves them in files of their own.
  for (const std::string key : {"", "\xff"}) {
    ASSERT_EQ(Write({.erases = {{Space::kPages, key, key + '!'}}}), Ok());
    ASSERT_EQ(store_->Reclaim(Space::kLog), Ok());
  }
  ASSERT_EQ(Files(dir_, ".blob").size(), 3);
  ASSERT_EQ(store_->Reclaim(Space::kPages), Ok());
  EXPECT_EQ(Count(Space::kPages), 1);
  store_.reset();  // Waits until RocksDB has deleted the files that it no longer needs.
  EXPECT_EQ(Files(dir_, ".blob").size(), 1);
}

TEST_F(RocksStoreTest, TidyingIsNotCountedAmongTheGroupsWritten) {
  ASSERT_EQ(Write(Put(Space::kLog, "a", large_)), Ok());
  ASSERT_EQ(store_->Reclaim(Space::kLog), Ok());
  EXPECT_EQ(store_->groups(), 1) << "what tidying writes is not synced, and must not be promised";
}

}  // namespace
}  // namespace cr::storage
