#include <fcntl.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sched.h>
#include <spawn.h>
#include <sys/mount.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <filesystem>

#include "core/base/limits.h"
#include "tests/storage/rocks_support.h"

namespace cr::storage {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;

// This program again, in one of the parts at the end of this file.
class Child {
 public:
  Child(const char* part, const std::string& dir) {
    std::array<int, 2> ends{};
    CR_CHECK(pipe2(ends.data(), O_CLOEXEC) == 0);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    const std::array<const char*, 4> arguments{"/proc/self/exe", part, dir.c_str(), nullptr};
    CR_CHECK(posix_spawn(&pid_, arguments[0], &actions, nullptr,
                         const_cast<char* const*>(arguments.data()), environ) == 0);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    output_ = fdopen(ends[0], "r");
  }
  ~Child() {
    Kill();
    waitpid(pid_, nullptr, 0);
    std::fclose(output_);
  }

  void Kill() const { kill(pid_, SIGKILL); }
  // Empty at the end.
  std::string Line() {
    std::array<char, 4096> line{};
    return std::fgets(line.data(), line.size(), output_) != nullptr ? line.data() : "";
  }

 private:
  pid_t pid_ = 0;
  std::FILE* output_;
};

TEST_F(RocksDiskTest, KeepsEveryReportedWriteThroughSigkill) {
  std::uint64_t held = 0;
  for (const std::uint64_t more : {1, 30, 140, 70, 200}) {
    Child child("write-forever", dir_);
    std::uint64_t reported = 0;
    while (reported < held + more) reported = std::stoull(child.Line());
    child.Kill();
    const auto disk = Open(dir_);  // Perhaps before the child has let go of the lock.
    for (std::string line; !(line = child.Line()).empty();) reported = std::stoull(line);
    EXPECT_FALSE(disk->LostWrites());
    held = PrefixHeld(*disk);
    EXPECT_GE(held, reported);
  }
}

TEST_F(RocksDiskTest, LargePagesSkipTheWriteAheadLogAndOutlastSigkillOnceTheyReplaceOthers) {
  Child child("replace-pages", dir_);
  EXPECT_EQ(child.Line(), "not in the write-ahead log\n");
  EXPECT_EQ(child.Line(), "replaced\n");
  child.Kill();
  const auto disk = Open(dir_);
  EXPECT_FALSE(disk->LostWrites());
  const Contents pages = Read(*disk, Space::kPages);
  EXPECT_TRUE(pages == (Contents{{"new", std::string(kMiB, 'n')}}));
}

TEST_F(RocksDiskTest, AFullDiskFailsEveryLaterWriteAndLosesNothing) {
  fs::create_directory(dir_);
  Child child("fill-disk", dir_);
  const std::string first = child.Line();
  if (first == "no mount\n") GTEST_SKIP() << "mounting a small file system needs privileges";
  EXPECT_THAT(first, AllOf(HasSubstr("is full"), HasSubstr(dir_)));
  EXPECT_EQ(child.Line(), first);
  EXPECT_EQ(child.Line(), "all there\n");
}

void Say(const std::string& line) {
  std::puts(line.c_str());
  std::fflush(stdout);
}

void WriteForever(const std::string& dir) {
  const auto disk = Open(dir);
  for (std::uint64_t n = PrefixHeld(*disk) + 1; disk->WriteNow(Numbered(n, 256 * kKiB)).ok(); ++n) {
    Say(std::to_string(n));
  }
}

void ReplacePages(const std::string& dir) {
  const auto disk = Open(dir);
  Store(*disk, Put(Space::kPages, "old", Bytes::Copy("small")));
  Store(*disk, Put(Space::kPages, "new", Bytes::Copy(std::string(kMiB, 'n'))));
  Say(fs::file_size(Files(dir, ".log").back()) < kMiB ? "not in the write-ahead log" : "logged");
  Store(*disk, {.erases = {{Space::kPages, "old", "z"}}});
  Say("replaced");
  pause();
}

// The mount is private to this process, and ends with it.
void FillDisk(const std::string& dir) {
  if (unshare(CLONE_NEWNS) != 0 ||
      mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0 ||
      mount("tmpfs", dir.c_str(), "tmpfs", 0, "size=8m") != 0) {
    return Say("no mount");
  }
  WriteFile(dir + "/.ballast", std::string(6 * kMiB, 'b'));
  auto disk = Open(dir);
  std::uint64_t reported = 0;
  Status status;
  while ((status = disk->WriteNow(Numbered(reported + 1, 100 * kKiB))).ok()) ++reported;
  Say(MessageOf(status));
  fs::remove(dir + "/.ballast");
  Say(MessageOf(disk->WriteNow({})));
  disk.reset();
  disk = Open(dir);
  const bool whole = reported > 0 && PrefixHeld(*disk) >= reported && !disk->LostWrites();
  Say(whole ? "all there" : "lost some");
}

}  // namespace
}  // namespace cr::storage

// NOLINTNEXTLINE(bugprone-exception-escape): one that escapes fails the test, as it should.
int main(int argc, char** argv) {
  const std::string_view part = argc == 3 ? argv[1] : "";
  if (part == "write-forever") {
    cr::storage::WriteForever(argv[2]);
  } else if (part == "replace-pages") {
    cr::storage::ReplacePages(argv[2]);
  } else if (part == "fill-disk") {
    cr::storage::FillDisk(argv[2]);
  } else {
    testing::InitGoogleMock(&argc, argv);
    return RUN_ALL_TESTS();
  }
}
