// A store that is sound but cannot be used here and now is refused, and is never taken for damaged.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>

#include "core/base/limits.h"
#include "storage/rocks_common.h"
#include "tests/storage/rocks_support.h"

namespace cr::storage {
namespace {

using ::testing::HasSubstr;

// While this lives, modes bind this thread and those that it starts, even if it is root's.
class WithoutPrivileges {
 public:
  WithoutPrivileges() {
    CR_CHECK(syscall(SYS_capget, &header_, before_.data()) == 0);
    auto none = before_;
    none[0].effective = 0;
    CR_CHECK(syscall(SYS_capset, &header_, none.data()) == 0);
  }
  ~WithoutPrivileges() { syscall(SYS_capset, &header_, before_.data()); }

 private:
  __user_cap_header_struct header_{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, 2> before_{};
};

// While this lives, a write stops short at that size of its file, as it does on a full disk.
class FileSizeLimit {
 public:
  explicit FileSizeLimit(std::size_t bytes) {
    getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit limit{bytes, before_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limit);
  }
  ~FileSizeLimit() {
    setrlimit(RLIMIT_FSIZE, &before_);
    std::signal(SIGXFSZ, handler_);
  }

 private:
  rlimit before_{};
  sighandler_t handler_ = std::signal(SIGXFSZ, SIG_IGN);
};

class RocksRefusalTest : public RocksDiskTest {
 protected:
  // The first two batches are in tables, and the third only in the write-ahead log.
  void SetUp() override {
    for (std::uint64_t n = 1; n <= 3; ++n) Store(*Open(dir_), Numbered(n));
  }

  Status OpenAndScan() const {
    const Result<std::unique_ptr<Disk>> disk = OpenRocksDisk(dir_, Role::kServer);
    CR_RETURN_IF_ERROR(disk.status());
    Status status;
    for (const Space space : kSpaces) {
      status.Update((*disk)->Scan(space, "", KeyAfter(""), [&](auto, const Result<Bytes>& value) {
        status.Update(value.status());
        return true;
      }));
    }
    return status;
  }

  void ExpectWhole(std::uint64_t batches) const {
    const auto disk = Open(dir_);
    EXPECT_FALSE(disk->LostWrites());
    EXPECT_EQ(PrefixHeld(*disk), batches);
  }
};

TEST_F(RocksRefusalTest, AWrongPermissionIsNamedAndLosesNothing) {
  const std::string original = temp_ / "original";
  fs::copy(dir_, original, fs::copy_options::recursive);
  std::vector<fs::path> paths(fs::recursive_directory_iterator(dir_), {});
  int refused = 0;
  for (const fs::path& path : paths) {
    SCOPED_TRACE(path);
    fs::remove_all(dir_);
    fs::copy(original, dir_, fs::copy_options::recursive);
    fs::permissions(path, fs::perms::none);
    const Status status = (WithoutPrivileges(), OpenAndScan());
    if (!status.ok()) {
      EXPECT_EQ(status.code(), Code::kFailedPrecondition) << status;
      EXPECT_THAT(MessageOf(status), HasSubstr("Permission denied"));
      ++refused;
    }
    std::error_code gone;
    fs::permissions(path, fs::perms::owner_all, gone);
    ExpectWhole(3);
  }
  EXPECT_GT(refused, 5);
}

TEST_F(RocksRefusalTest, ATableOfANewerFormatIsRefusedAndOursIsPinned) {
  const fs::path table = Files(dir_, ".sst").front();
  const std::string ours = ReadFile(table);
  // The footer ends with the version, in four bytes, and a magic number of eight.
  std::string newer = ours;
  ASSERT_EQ(std::exchange(newer[newer.size() - 12], 99), 5);
  WriteFile(table, newer);
  const Status status = OpenAndScan();
  EXPECT_EQ(status.code(), Code::kFailedPrecondition) << status;
  EXPECT_THAT(MessageOf(status), HasSubstr("newer RocksDB"));
  WriteFile(table, ours);
  ExpectWhole(3);
}

TEST_F(RocksRefusalTest, ARecordThatAFullDiskToreIsNoLoss) {
  std::uint64_t held = 3;
  // These end within a record's header, its body, a block's last bytes, and a later block.
  for (const std::size_t limit : {3 * kKiB, 32 * kKiB - 3, 32 * kKiB + 3, 50 * kKiB}) {
    SCOPED_TRACE(limit);
    {
      auto disk = Open(dir_);
      const FileSizeLimit full(limit);
      Status status;
      while ((status = disk->WriteNow(Numbered(held + 1))).ok()) ++held;
      EXPECT_NE(status.code(), Code::kDataLoss) << status;
      disk.reset();
      // Starts fail too while the disk stays full, and each leaves files behind.
      const FileSizeLimit fuller(100);
      for (int start = 0; start < 2; ++start) {
        EXPECT_EQ(OpenAndScan().code(), Code::kFailedPrecondition);
      }
    }
    ExpectWhole(held);
  }
}

TEST(TranslateTest, TheCauseCountsAndNotTheCodeThatRocksDbWrapsItIn) {
  using Rocks = rocksdb::Status;
  const auto code = [](const Rocks& status) { return Translate("open", "dir", status).code(); };
  EXPECT_EQ(code(Rocks::Corruption("Can't access /9.sst: IO error: Input/output error")),
            Code::kFailedPrecondition);
  EXPECT_EQ(code(Rocks::Corruption("While open a file: Too many open files")),
            Code::kFailedPrecondition);
  EXPECT_EQ(code(Rocks::Corruption("VersionEdit", "unknown tag")), Code::kFailedPrecondition);
  EXPECT_EQ(code(Rocks::InvalidArgument("Column families not opened: new")),
            Code::kFailedPrecondition);
  EXPECT_EQ(code(Rocks::IOError("While appending", "Disk quota exceeded")),
            Code::kResourceExhausted);
  EXPECT_EQ(code(Rocks::InvalidArgument("Column family not found", "log")), Code::kDataLoss);
  EXPECT_EQ(code(Rocks::Corruption("block checksum mismatch")), Code::kDataLoss);
}

}  // namespace
}  // namespace cr::storage
