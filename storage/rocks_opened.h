#pragma once

#include <rocksdb/db.h>
#include <rocksdb/version.h>

#include <memory>
#include <utility>

namespace cr::storage {

// Where DB::Open leaves its result. RocksDB 9 takes only a plain pointer, and 11 only an owner.
#if ROCKSDB_MAJOR >= 10
using OpenedDb = std::unique_ptr<rocksdb::DB>;
#else
using OpenedDb = rocksdb::DB*;
#endif

inline std::unique_ptr<rocksdb::DB> Own(OpenedDb& db) {
  return std::unique_ptr<rocksdb::DB>(std::exchange(db, nullptr));
}

}  // namespace cr::storage
