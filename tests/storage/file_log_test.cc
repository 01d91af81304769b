#include "storage/file_log.h"

#include <gmock/gmock.h>
#include <sys/stat.h>

#include <cstring>
#include <future>

#include "core/base/checksum.h"
#include "core/base/limits.h"
#include "tests/storage/rocks_support.h"

namespace cr::storage {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

constexpr std::size_t kFileBytes = 256 * kKiB;
constexpr std::size_t kLarge = 40 * kKiB;  // Bypasses the page cache.

class FileLogTest : public ::testing::Test {
 protected:
  FileLogTest() {
    fs::create_directory(dir_);
    logs_ = OpenFileLogs(dir_, kFileBytes);
    EXPECT_EQ(log().Reset(0), Ok());
    Attach();
  }

  DeltaLog& log() { return logs_->OfLane(0); }
  void Attach() {
    log().Attach([](const std::function<void()>& work) { work(); });
  }

  // Appends a record whose one body is `letter`, repeated.
  Status TryAppend(char letter, std::size_t bytes, bool sync) {
    const Bytes body = Bytes::Copy(std::string(bytes, letter));
    const auto written = std::make_shared<std::promise<Status>>();
    log().Append({MapVersion{7}, {{ArcId{3}, {}, {}, body, Checksum(body.span())}}}, sync,
                 [written](const Status& status) { written->set_value(status); });
    return written->get_future().get();
  }
  void Append(std::string_view letters, std::size_t bytes = 64, bool sync = false) {
    for (const char letter : letters) ASSERT_EQ(TryAppend(letter, bytes, sync), Ok());
  }

  // Returns the letters of the records, and then '!' if the log is damaged.
  std::string Reopen() {
    logs_.reset();
    logs_ = OpenFileLogs(dir_, kFileBytes);
    std::string letters;
    const auto visit = [&](std::uint64_t, const LogRecord& record) {
      letters += record.deltas.at(0).body.text().at(0);
    };
    const DeltaLog::Replayed replayed = log().Replay(visit).value();
    next_record_ = replayed.next_record;
    if (replayed.damaged) return letters + '!';
    Attach();
    return letters;
  }

  // Also pins the layout of PROGRESS.
  void Reboot() {
    std::array<std::uint64_t, 5> words{};
    const std::string bytes = ReadFile(File("PROGRESS"));
    ASSERT_EQ(bytes.size(), sizeof(words));
    std::memcpy(words.data(), bytes.data(), sizeof(words));
    ++words[3];
    words[4] = Checksum(std::as_bytes(std::span(words).first(4)));
    WriteFile(File("PROGRESS"), {reinterpret_cast<const char*>(words.data()), sizeof(words)});
  }

  fs::path File(const std::string& name) const { return fs::path(dir_) / "deltas/0" / name; }
  std::size_t OffsetOf(char letter) const {
    return ReadFile(File("1")).find(std::string(64, letter));
  }
  void DamageBody(char letter) { FlipByte(File("1"), OffsetOf(letter) + 9); }
  std::size_t CountFiles() const {
    return static_cast<std::size_t>(std::distance(fs::directory_iterator(File("")), {})) - 1;
  }

  testing::TempDir temp_;
  const std::string dir_ = temp_ / "a store";
  std::unique_ptr<DeltaLogs> logs_;
  std::uint64_t next_record_ = 0;
};

TEST_F(FileLogTest, AFileThatCannotBeOpenedFailsTheReplayAndIsNoDamage) {
  Append("abc");
  logs_.reset();
  logs_ = OpenFileLogs(dir_, kFileBytes);
  // A socket passes the check of permissions, and then fails as a lack of descriptors would.
  fs::rename(File("1"), File("aside"));
  ASSERT_EQ(mknod(File("1").c_str(), S_IFSOCK | 0600, 0), 0);
  EXPECT_FALSE(log().Replay([](std::uint64_t, const LogRecord&) {}).ok());
  fs::rename(File("aside"), File("1"));
  EXPECT_EQ(Reopen(), "abc");
}

TEST_F(FileLogTest, GivesBackEveryFieldOfRecordsThatWereWrittenInGroups) {
  std::vector<LogRecord> records;
  for (std::uint32_t n = 0; n < 40; ++n) {
    LogRecord& record = records.emplace_back(LogRecord{MapVersion{n}});
    // One record has more pieces than a system call takes, and one is larger than any buffer.
    for (std::uint32_t arc = 0; arc < (n == 0 ? 1500 : 3); ++arc) {
      const std::size_t size = n == 20 ? kMiB : std::size_t{arc % 3} * (8 + n * n * 16);
      const Bytes body = Bytes::Copy(std::string(size, static_cast<char>(n + arc)));
      record.deltas.push_back({ArcId{arc},
                               {Epoch{1}, DeltaIndex{n}},
                               {Epoch{2}, DeltaIndex{n + 1}},
                               body,
                               Checksum(body.span())});
    }
    log().Append(record, n % 7 == 0, [](const Status& status) { EXPECT_EQ(status, Ok()); });
    log().Append({}, false, [](const Status&) {});
  }
  logs_ = OpenFileLogs(dir_, kFileBytes);
  const auto fields = [](const LoggedDelta& delta) {
    return std::tuple(delta.arc, delta.previous, delta.position, delta.body.text(), delta.checksum);
  };
  std::uint64_t visits = 0;
  const auto visit = [&](std::uint64_t number, const LogRecord& record) {
    EXPECT_EQ(number, visits++);
    EXPECT_EQ(record.map_version, records.at(number).map_version);
    EXPECT_TRUE(std::ranges::equal(record.deltas, records[number].deltas, {}, fields, fields));
  };
  EXPECT_FALSE(log().Replay(visit).value().damaged);
  EXPECT_EQ(visits, records.size());
}

TEST_F(FileLogTest, ManyShortRunsShareOneSmallFile) {
  EXPECT_EQ(CountFiles(), 0);
  std::string letters;
  for (char letter = 'a'; letter <= 'z'; ++letter) {
    Append({&letter, 1});
    ASSERT_EQ(Reopen(), letters += letter);
  }
  EXPECT_EQ(CountFiles(), 1);
  EXPECT_LE(fs::file_size(File("1")), 16 * kKiB);
}

TEST_F(FileLogTest, DroppedFilesAreReusedAndTheirOldRecordsStayGone) {
  for (std::uint64_t round = 0; round < 10; ++round) {
    Append("abcdefgh", kLarge, /*sync=*/true);
    log().DropBefore(8 * round + 6);
  }
  EXPECT_EQ(Reopen(), "gh");
  EXPECT_EQ(next_record_, 80);
  EXPECT_LE(CountFiles(), 4);
}

TEST_F(FileLogTest, RecordsOfAnotherGenerationDoNotPassEvenWithTheRightNumbers) {
  Append("ab");
  const std::string earlier = ReadFile(File("1"));
  logs_ = OpenFileLogs(dir_, kFileBytes);
  ASSERT_EQ(log().Reset(0), Ok());
  Attach();
  Append("c");
  // Only the new header reaches the disk before the power fails.
  constexpr std::size_t kHeaderBytes = 24;
  const fs::path file = File(fs::exists(File("1")) ? "1" : "2");
  WriteFile(file, ReadFile(file).substr(0, kHeaderBytes) + earlier.substr(kHeaderBytes));
  Reboot();
  EXPECT_EQ(Reopen(), "");
}

TEST_F(FileLogTest, ARecordBehindATornOneNeverComesBack) {
  Append("abc");
  DamageBody('b');
  Reboot();
  ASSERT_EQ(Reopen(), "a");
  Append("b");
  EXPECT_EQ(Reopen(), "ab");
}

TEST_F(FileLogTest, ATornRecordMayBeReplacedAtTheNextBlockOrInTheNextFile) {
  Append("ab");
  DamageBody('b');
  Reboot();
  ASSERT_EQ(Reopen(), "a");
  Append("c", kLarge, /*sync=*/true);
  Append("d");
  ASSERT_EQ(Reopen(), "acd");
  DamageBody('d');
  Reboot();
  ASSERT_EQ(Reopen(), "ac");
  Append("e", kFileBytes);
  EXPECT_EQ(Reopen(), "ace");
}

TEST_F(FileLogTest, ATornRecordThatWasNeverReportedIsNoLoss) {
  Append("a");
  const std::string progress = ReadFile(File("PROGRESS"));
  Append("b");
  fs::resize_file(File("1"), OffsetOf('b') + 8);
  WriteFile(File("PROGRESS"), progress);
  EXPECT_EQ(Reopen(), "a");
}

TEST_F(FileLogTest, AReportedRecordThatIsDamagedIsALossUntilAReset) {
  Append("abc");
  DamageBody('b');
  EXPECT_EQ(Reopen(), "ac!");
  EXPECT_EQ(Reopen(), "ac!");
  ASSERT_EQ(log().Reset(next_record_), Ok());
  EXPECT_EQ(Reopen(), "");
  EXPECT_EQ(next_record_, 3);
}

TEST_F(FileLogTest, ALossOfPowerExcusesOnlyWhatWasNotSynced) {
  Append("a", 64, /*sync=*/true);
  Append("b");
  fs::resize_file(File("1"), OffsetOf('a') + 64);
  EXPECT_EQ(Reopen(), "a!");
  Reboot();
  EXPECT_EQ(Reopen(), "a");
  DamageBody('a');
  EXPECT_EQ(Reopen(), "!");
}

TEST_F(FileLogTest, AnyMissingFileIsALoss) {
  Append("abcdefghijklmno", kLarge);
  ASSERT_EQ(CountFiles(), 3);
  std::vector<std::string> found;
  for (const char* name : {"1", "2", "3", "PROGRESS"}) {
    fs::rename(File(name), temp_ / "aside");
    found.push_back(Reopen());
    fs::rename(temp_ / "aside", File(name));
  }
  EXPECT_THAT(found, ElementsAre("fghijklmno!", "abcdeklmno!", "abcdefghij!", "abcdefghijklmno!"));
}

TEST_F(FileLogTest, AnInterruptedResetLeavesAnEmptyLog) {
  Append("abc");
  const std::string file = ReadFile(File("1"));
  ASSERT_EQ(Reopen(), "abc");
  logs_ = OpenFileLogs(dir_, kFileBytes);
  ASSERT_EQ(log().Reset(9), Ok());
  WriteFile(File("1"), file);
  EXPECT_THAT(Reopen(), IsEmpty());
  Append("d");
  EXPECT_EQ(Reopen(), "d");
  EXPECT_EQ(next_record_, 10);
}

TEST_F(FileLogTest, AFullDiskFailsEveryLaterWriteAndLosesNothing) {
  Append("a");
  fs::create_symlink("/dev/full", File("2"));
  const Status full = TryAppend('b', kFileBytes, /*sync=*/false);
  EXPECT_THAT(MessageOf(full), ::testing::HasSubstr("is full"));
  fs::remove(File("2"));
  EXPECT_EQ(TryAppend('c', 64, /*sync=*/true), full);
  EXPECT_EQ(log().failure(), full);
  EXPECT_EQ(Reopen(), "a");
}

}  // namespace
}  // namespace cr::storage
