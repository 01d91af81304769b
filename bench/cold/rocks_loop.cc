#include <rocksdb/cache.h>
#include <rocksdb/db.h>
#include <rocksdb/filter_policy.h>
#include <rocksdb/table.h>

#include <chrono>
#include <cstring>
#include <stdexcept>
#include <thread>

#include "bench/cold/store.h"
#include "storage/rocks_opened.h"

namespace cr::bench::cold {
namespace {

void Require(const rocksdb::Status& status) {
  if (!status.ok()) throw std::runtime_error("RocksDB: " + status.ToString());
}

template <typename T>
rocksdb::Slice SliceOf(std::span<T> items) {
  return {reinterpret_cast<const char*>(items.data()), items.size_bytes()};
}

// These are the usual settings for point reads in bounded memory. Half of the memory is the block
// cache, with the indexes and the filters, and a quarter is the two write buffers. The rest is for
// the program itself and for compactions.
rocksdb::Options OptionsFor(std::uint64_t memory_bytes) {
  rocksdb::BlockBasedTableOptions table;
  table.block_cache = rocksdb::NewLRUCache(memory_bytes / 2);
  table.filter_policy.reset(rocksdb::NewBloomFilterPolicy(10));
  table.cache_index_and_filter_blocks = true;
  table.pin_l0_filter_and_index_blocks_in_cache = true;
  table.data_block_index_type = rocksdb::BlockBasedTableOptions::kDataBlockBinaryAndHash;
  rocksdb::Options options;
  options.create_if_missing = true;
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(table));
  options.write_buffer_size = memory_bytes / 8;
  options.compression = rocksdb::kNoCompression;  // The rows are random.
  options.level_compaction_dynamic_level_bytes = true;
  options.IncreaseParallelism(static_cast<int>(std::max(2U, std::thread::hardware_concurrency())));
  return options;
}

// Its log is written and not synced, which promises what `--durability log` does.
class RocksLoop final : public Store {
 public:
  RocksLoop(const std::string& folder, std::uint32_t dim, std::uint64_t memory_bytes) : dim_(dim) {
    cr::storage::OpenedDb db = nullptr;
    Require(rocksdb::DB::Open(OptionsFor(memory_bytes), folder, &db));
    db_ = cr::storage::Own(db);
  }

  void Set(std::span<const Key> keys, std::span<const float> rows) override {
    batch_.Clear();
    for (std::size_t i = 0; i < keys.size(); ++i) {
      Require(batch_.Put(SliceOf(keys.subspan(i, 1)), SliceOf(rows.subspan(i * dim_, dim_))));
    }
    Require(db_->Write({}, &batch_));
  }

  void Step(std::span<const Key> keys, std::span<const float> gradients) override {
    std::vector<float> rows = Read(keys);
    for (std::size_t i = 0; i < rows.size(); ++i) rows[i] -= gradients[i];
    Set(keys, rows);
  }

  void Flush() override {}

  void Settle() override {
    using Names = rocksdb::DB::Properties;
    const auto busy = [&](const std::string& property) {
      std::uint64_t count = 0;
      return db_->GetIntProperty(property, &count) && count != 0;
    };
    while (busy(Names::kMemTableFlushPending) || busy(Names::kNumRunningFlushes) ||
           busy(Names::kCompactionPending) || busy(Names::kNumRunningCompactions)) {
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
    }
  }

  std::vector<float> Read(std::span<const Key> keys) override {
    std::vector<rocksdb::Slice> names;
    names.reserve(keys.size());
    for (std::size_t i = 0; i < keys.size(); ++i) names.push_back(SliceOf(keys.subspan(i, 1)));
    std::vector<rocksdb::PinnableSlice> found(keys.size());
    std::vector<rocksdb::Status> statuses(keys.size());
    db_->MultiGet({}, db_->DefaultColumnFamily(), keys.size(), names.data(), found.data(),
                  statuses.data());
    std::vector<float> rows(keys.size() * dim_);
    for (std::size_t i = 0; i < keys.size(); ++i) {
      if (statuses[i].IsNotFound()) continue;
      Require(statuses[i]);
      if (found[i].size() != dim_ * sizeof(float))
        throw std::runtime_error("a row has another dim");
      std::memcpy(&rows[i * dim_], found[i].data(), found[i].size());
    }
    return rows;
  }

 private:
  const std::size_t dim_;
  std::unique_ptr<rocksdb::DB> db_;
  rocksdb::WriteBatch batch_;
};

}  // namespace

std::unique_ptr<Store> OpenRocksLoop(const std::string& folder, std::uint32_t dim,
                                     std::uint64_t memory_bytes) {
  return std::make_unique<RocksLoop>(folder, dim, memory_bytes);
}

}  // namespace cr::bench::cold
