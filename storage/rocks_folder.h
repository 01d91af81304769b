#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "core/base/status.h"
#include "storage/rocks_disk.h"

namespace cr::storage {

// What has been promised to callers, kept outside RocksDB so that it can be held against what
// RocksDB recovers. Numbers count groups of batches.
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
class Folder {
 public:
  static Result<std::unique_ptr<Folder>> Open(const std::string& dir, Role role);
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder();

  const std::string& dir() const { return dir_; }
  std::string database() const;

  // If so, the caller creates the database and then calls FinishCreation.
  bool is_new() const { return is_new_; }
  Status FinishCreation();

  // After a reboot, `reported` is no more than `synced`. Nothing if the file is damaged.
  std::optional<Progress> ReadProgress() const;
  // Unless it is synced, a loss of power may bring back an earlier one.
  Status WriteProgress(const Progress& progress, bool sync);

 private:
  Folder(std::string dir, Role role);

  std::string PathOf(const char* name) const { return dir_ + "/" + name; }
  // Sets `is_new_` and `is_outdated_`, or refuses the folder.
  Status Inspect();
  Status CheckFormat();
  Status Lock();
  // Leaves FORMAT.new on disk, with this program's version in it.
  Status WriteNewFormat() const;
  // Renames FORMAT.new to FORMAT, which is atomic.
  Status PublishFormat() const;
  void CloseToOthers() const;
  Status StartCreation() const;

  std::string dir_;
  Role role_;
  std::uint64_t boot_;
  bool is_new_ = false;
  bool is_outdated_ = false;  // Whether FORMAT names an earlier version.
  int lock_fd_ = -1;
  int progress_fd_ = -1;
};

// The failure for a disk that has no room left.
Status DiskFull(const std::string& dir);

}  // namespace cr::storage
