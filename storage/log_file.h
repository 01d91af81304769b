#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "storage/delta_log.h"
#include "storage/system_file.h"

// One file of a log. Its structs, in log_file.cc, are stored as they lie in memory.
//
//   file   := FileHeader, any number of record
//   record := RecordHeader, `deltas` times DeltaHeader, the bodies as they travelled
//
// A record lies directly behind the one before it, or at the next multiple of 4 KiB. Its checksum
// covers its headers, which hold the checksums of the bodies. That checksum is seeded with the
// previous record's, and the first with the file's generation. So nothing that is left from an
// earlier use of the file, or from behind a torn record, passes for the next record.
namespace cr::storage {

// Where a file's next record goes.
struct LogCursor {
  std::uint64_t offset = 0;
  std::uint64_t number = 0;
  std::uint64_t seed = 0;
};

std::size_t StoredBytes(const LoggedDelta& delta);
std::size_t StoredBytes(const LogRecord& record);

// Reads a file's records in order. What the disk cannot read counts as absent.
class LogFileReader {
 public:
  explicit LogFileReader(const std::string& path);

  // Whether the file has a sound header. Until the first Next, cursor() names its first record.
  bool ok() const { return cursor_.offset != 0; }
  const LogCursor& cursor() const { return cursor_; }
  // The errno of a failure that says nothing about the file, such as a lack of descriptors; or 0.
  // What then seems absent may well be there.
  int error() const { return error_; }

  enum class Found { kRecord, kBadBody, kEnd };
  // Moves the cursor past the next record, unless there is none.
  Found Next(LogRecord& record);

 private:
  std::optional<Bytes> Read(std::uint64_t offset, std::uint64_t size);
  Found ReadAt(const LogCursor& expected, LogRecord& record);

  Descriptor file_;
  int error_;
  std::uint64_t size_ = 0;
  LogCursor cursor_;
};

// Appends to one file at a time. Functions that return an int give 0 or an errno.
class LogFileWriter {
 public:
  // A file takes records up to `file_bytes`.
  explicit LogFileWriter(std::size_t file_bytes);

  // Creates or reuses a file, under a new generation. Its header is written with its first record.
  int Begin(const std::string& path, std::uint64_t first_record);
  // Goes on from a reader's cursor.
  int Resume(const std::string& path, const LogCursor& cursor);
  void Close();

  // Whether a file is open and has room. An empty file takes any amount.
  bool Takes(std::size_t bytes) const;
  // `will_sync` says that a Sync follows, for which the write is then suited.
  int Append(std::span<const LogRecord> records, bool will_sync);
  // Does nothing if all is synced.
  int Sync();

 private:
  using Piece = std::span<const std::byte>;

  int WriteCached(std::span<const Piece> pieces, std::uint64_t offset) const;
  int WriteDirect(std::span<const Piece> pieces, std::uint64_t offset);

  const std::size_t file_bytes_;
  const std::uint64_t id_;  // Random.
  Descriptor cached_;
  Descriptor direct_;       // Invalid if the file system cannot bypass its cache.
  std::uint64_t size_ = 0;  // Of the file.
  LogCursor cursor_;
  bool unsynced_ = false;
  std::unique_ptr<std::byte, decltype(&std::free)> aligned_{nullptr, &std::free};
};

}  // namespace cr::storage
