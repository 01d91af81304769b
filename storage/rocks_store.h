#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "core/base/status.h"
#include "storage/disk.h"
#include "storage/rocks_folder.h"

namespace cr::storage {

// RocksDB, tuned for the three spaces, behind blocking calls. A group is a run of batches that
// are written together. Thread-safe, except that one thread makes all writes and calls of groups,
// and that calls of Reclaim must not overlap.
class RocksStore {
 public:
  // Recovers the longest run of groups that has no gap.
  static Result<std::unique_ptr<RocksStore>> Open(const Folder& folder, std::size_t buffer_bytes);
  virtual ~RocksStore() = default;

  // The number of the last group that was recovered or given to Write. Numbers run over the store's
  // whole life, and Reclaim takes some numbers for groups of its own.
  virtual std::uint64_t groups() const = 0;
  // Writes one group, all of it or none. Ignores the batches' own `sync`.
  virtual Status Write(std::span<const WriteBatch> batches, bool sync) = 0;
  // Writes batches that only put pages, past the write-ahead log and in no group. A crash may lose
  // them until a group erases pages, since Write then flushes them first.
  virtual Status WriteUnlogged(std::span<const WriteBatch> batches) = 0;

  virtual Status Scan(Space space, std::string_view begin, std::string_view end,
                      const Disk::Visitor& visit) = 0;

  // Whether the space wastes enough bytes, or has enough small files, to be worth a call of
  // Reclaim.
  virtual bool Wasteful(Space space) = 0;
  // Frees the files whose values were all erased. If the space is still Wasteful, moves a bounded
  // amount of live values out of the oldest files.
  virtual Status Reclaim(Space space) = 0;
};

}  // namespace cr::storage
