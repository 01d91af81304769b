#pragma once

#include <gtest/gtest.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>
#include <stdexcept>
#include <thread>

#include "storage/keys.h"
#include "storage/rocks_disk.h"
#include "tests/support/temp_dir.h"

namespace cr::storage {

namespace fs = std::filesystem;
using Contents = std::map<std::string, std::string>;

inline constexpr std::array kSpaces{Space::kMeta, Space::kLog, Space::kPages};

inline std::unique_ptr<Disk> Open(const std::string& dir) {
  Result<std::unique_ptr<Disk>> disk = OpenRocksDisk(dir, Role::kServer);
  if (!disk.ok()) throw std::runtime_error(MessageOf(disk.status()));
  return *std::move(disk);
}

inline Status Refusal(const std::string& dir, Role role = Role::kServer) {
  return OpenRocksDisk(dir, role).status();
}

inline WriteBatch Put(Space space, std::string key, Bytes value) {
  return {.puts = {{space, std::move(key), {std::move(value)}}}};
}

inline void Store(Disk& disk, WriteBatch batch) {
  ASSERT_EQ(disk.WriteNow(std::move(batch)), Ok());
}

inline Contents Read(Disk& disk, Space space, std::string_view begin = "",
                     std::string_view end = KeyAfter("")) {
  Contents contents;
  const auto visit = [&](std::string_view key, const Result<Bytes>& value) {
    EXPECT_TRUE(!value.ok() || ByteReader(value->span()).ok());
    contents[std::string(key)] = value.ok() ? value->text() : "damaged";
    return true;
  };
  EXPECT_EQ(disk.Scan(space, begin, end, visit), Ok());
  return contents;
}

inline std::string ReadFile(const fs::path& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

inline void WriteFile(const fs::path& path, std::string_view text) { std::ofstream(path) << text; }

inline void FlipByte(const fs::path& path, std::size_t offset) {
  std::string bytes = ReadFile(path);
  bytes.at(offset) ^= 1;
  WriteFile(path, bytes);
}

// RocksDB's files, oldest first.
inline std::vector<fs::path> Files(const std::string& dir, std::string_view ending = "") {
  std::vector<fs::path> files;
  for (const auto& entry : fs::directory_iterator(dir + "/rocksdb")) {
    if (entry.path().string().ends_with(ending)) files.push_back(entry.path());
  }
  std::sort(files.begin(), files.end());
  return files;
}

inline std::uintmax_t BytesUsed(const std::string& dir) {
  std::uintmax_t bytes = 0;
  for (const fs::path& file : Files(dir)) {
    struct stat status {};
    if (stat(file.c_str(), &status) == 0) bytes += status.st_blocks * 512;
  }
  return bytes;
}

inline bool ShrinksTo(const std::string& dir, std::uintmax_t bytes) {
  for (int poll = 0; poll < 12000 && BytesUsed(dir) > bytes; ++poll) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return BytesUsed(dir) <= bytes;
}

// Batch n of an endless series, which writes to every space and keeps the last kKept in the log.
inline constexpr std::uint64_t kKept = 40;
inline WriteBatch Numbered(std::uint64_t n, std::size_t log_bytes = 1000) {
  const Bytes text = Bytes::Copy(std::to_string(n));
  WriteBatch batch{
      .puts = {{Space::kMeta, "last", {text}},
               {Space::kLog, MakeKey("", n), {Bytes::Copy(std::string(log_bytes, 'x'))}},
               {Space::kPages, MakeKey("", n), {text}}}};
  if (n > kKept) batch.erases.push_back({Space::kLog, "", MakeKey("", n - kKept + 1)});
  return batch;
}

// Checks that the store holds exactly the first so many of that series.
inline std::uint64_t PrefixHeld(Disk& disk) {
  const Contents meta = Read(disk, Space::kMeta);
  const std::uint64_t last = meta.empty() ? 0 : std::stoull(meta.at("last"));
  Contents pages;
  for (std::uint64_t n = 1; n <= last; ++n) pages[MakeKey("", n)] = std::to_string(n);
  EXPECT_TRUE(Read(disk, Space::kPages) == pages);
  const Contents log = Read(disk, Space::kLog);
  EXPECT_EQ(log.size(), std::min(last, kKept));
  EXPECT_EQ(log.empty() ? 0 : KeySuffix<std::uint64_t>(log.rbegin()->first), last);
  return last;
}

class RocksDiskTest : public ::testing::Test {
 protected:
  testing::TempDir temp_;
  const std::string dir_ = temp_ / "a store";
};

}  // namespace cr::storage
