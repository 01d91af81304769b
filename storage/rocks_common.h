#pragma once

#include <rocksdb/env.h>
#include <rocksdb/status.h>
#include <rocksdb/table.h>

#include <algorithm>
#include <array>
#include <cstdarg>
#include <cstdio>
#include <string>

#include "core/base/log.h"
#include "storage/system_file.h"

// What a folder's two RocksDB databases share. Only the files that open them include this.
namespace cr::storage {

// Replaces RocksDB's own log files. Every error that matters also comes back as a status.
class DebugLogger final : public rocksdb::Logger {
 public:
  DebugLogger() : Logger(rocksdb::InfoLogLevel::WARN_LEVEL) {}

  using Logger::Logv;
  void LogHeader(const char*, va_list) override {}
  void Logv(const char* format, va_list arguments) override {
    if (!LogEnabled(LogLevel::kDebug)) return;
    std::array<char, 512> line{};
    std::vsnprintf(line.data(), line.size(), format, arguments);
    cr::Log(LogLevel::kDebug, "rocksdb: {}", line.data());
  }
};

// The format is pinned, so that a build against a newer RocksDB writes files that ours can read.
inline rocksdb::BlockBasedTableOptions PinnedTableOptions() {
  rocksdb::BlockBasedTableOptions table;
  table.format_version = 5;
  table.checksum = rocksdb::kXXH3;
  return table;
}

// `verb` says what was done to the folder `dir`.
inline Status Translate(std::string_view verb, const std::string& dir,
                        const rocksdb::Status& status) {
  if (status.ok()) return Ok();
  if (status.IsNoSpace()) return DiskFull(dir);
  std::string cause = status.ToString();
  std::replace(cause.begin(), cause.end(), '\n', ' ');
  // A store is incomplete if a file is missing, or if its manifest has lost a column family.
  const bool incomplete = status.IsPathNotFound() || status.IsNotFound() ||
                          (verb == "open" && status.IsInvalidArgument());
  if (status.IsCorruption() || incomplete) {
    return Fail(Code::kDataLoss, "the store in the folder {} is damaged: {}", dir, cause);
  }
  return Fail(Code::kFailedPrecondition, "cannot {} the folder {}: {}", verb, dir, cause);
}

}  // namespace cr::storage
