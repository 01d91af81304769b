#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "core/base/status.h"
#include "storage/rocks_disk.h"

namespace cr::storage {

// How many groups of batches were reported to callers as written, and as synced. The counts are
// kept outside RocksDB, so that comparing them with what RocksDB recovers shows any lost writes.
struct Progress {
  std::uint64_t reported = 0;
  std::uint64_t synced = 0;
  bool lost_writes = false;
};

// The folder of a store, locked, and the files in it that are not RocksDB's:
//
//   FORMAT     "chainring <role> <version>"; called FORMAT.new until the store is complete
//   LOCK       empty
//   PROGRESS   a Progress, the boot that wrote it, and a checksum
//   rocksdb/
//   cold/      a server's cold rows, once it has any
//   deltas/    a server's logs, which file_log.h describes
class Folder {
 public:
  static Result<std::unique_ptr<Folder>> Open(const std::string& dir, Role role);
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder();

  const std::string& dir() const { return dir_; }
  std::string database() const;

  // For a new folder, the caller creates the database and then calls FinishCreation.
  bool is_new() const { return is_new_; }
  Status FinishCreation();

  // The version that FORMAT names. MarkVersion replaces it atomically and durably.
  std::uint32_t version() const { return version_; }
  Status MarkVersion(std::uint32_t version);

  // After a reboot, `reported` is no more than `synced`. Returns nothing if the file is damaged.
  Result<std::optional<Progress>> ReadProgress() const;
  // Without `sync`, a loss of power may bring back an earlier record.
  Status WriteProgress(const Progress& progress, bool sync);

 private:
  Folder(std::string dir, Role role);

  std::string PathOf(const char* name) const { return dir_ + "/" + name; }
  // Sets `is_new_` and `version_`, or refuses the folder.
  Status Inspect();
  Status CheckFormat();
  Status Lock();
  // Leaves FORMAT.new on disk, with `version` in it.
  Status WriteNewFormat(std::uint32_t version) const;
  // Renames FORMAT.new to FORMAT, which is atomic.
  Status PublishFormat() const;
  void CloseToOthers() const;
  Status StartCreation() const;

  std::string dir_;
  Role role_;
  std::uint64_t boot_;
  bool is_new_ = false;
  std::uint32_t version_ = kStoreFormatVersion;
  int lock_fd_ = -1;
  int progress_fd_ = -1;
};

}  // namespace cr::storage
