#pragma once

#include <rocksdb/env.h>
#include <rocksdb/status.h>
#include <rocksdb/table.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <string>
#include <system_error>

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

// `verb` says what was done to the folder `dir`. Only damage is kDataLoss, on which a server gives
// its store up. RocksDB reports some failed system calls, and all newer formats, as corruption, so
// the text must decide.
inline Status Translate(std::string_view verb, const std::string& dir,
                        const rocksdb::Status& status) {
  if (status.ok()) return Ok();
  std::string cause = status.ToString();
  std::replace(cause.begin(), cause.end(), '\n', ' ');
  const auto says = [&](std::string_view words) { return cause.find(words) != std::string::npos; };
  const auto names = [&](int error) { return says(std::generic_category().message(error)); };
  if (status.IsNoSpace() || names(ENOSPC) || names(EDQUOT)) return DiskFull(dir);

  constexpr std::array kSignsOfNewerFormat{
      "unsupported format_version", "unsupported checksum type",
      "Unknown Footer version",     "unknown tag",
      "custom field not supported", "Forward incompatible",
      "Column families not opened"};
  if (std::ranges::any_of(kSignsOfNewerFormat, says)) {
    return Fail(Code::kFailedPrecondition,
                "the folder {} seems to have been written with a newer RocksDB ({}); use the build "
                "that wrote it, or an empty folder",
                dir, cause);
  }
  constexpr std::array kFaultsOfTheMachine{EACCES, EPERM,  EROFS,  EIO,
                                           EMFILE, ENFILE, ENOMEM, ESTALE};
  // A store is incomplete if a file is missing, or if its manifest has lost a column family.
  const bool incomplete = status.IsPathNotFound() || status.IsNotFound() ||
                          (verb == "open" && status.IsInvalidArgument() &&
                           (says("Column family not found") || says("does not exist")));
  if ((status.IsCorruption() || incomplete) && std::ranges::none_of(kFaultsOfTheMachine, names)) {
    return Fail(Code::kDataLoss, "the store in the folder {} is damaged: {}", dir, cause);
  }
  return Fail(Code::kFailedPrecondition, "cannot {} the folder {}: {}", verb, dir, cause);
}

}  // namespace cr::storage
