#include "storage/rocks_cold_store.h"

#if __has_include(<rocksdb/advanced_cache.h>)
#include <rocksdb/advanced_cache.h>  // From RocksDB 8, this has the class Cache.
#endif
#include <rocksdb/cache.h>
#include <rocksdb/convenience.h>
#include <rocksdb/db.h>
#include <rocksdb/filter_policy.h>
#include <rocksdb/sst_file_writer.h>

#include <atomic>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "core/base/limits.h"
#include "core/base/private_files.h"
#include "storage/rocks_common.h"
#include "storage/rocks_opened.h"

// Each batch is sorted by its writer, made into a file, and ingested. So no value passes through a
// write-ahead log or a memtable, and a batch is atomic and durable.
namespace cr::storage {
namespace {

// A look-up may have to ask every file that compaction has yet to merge. RocksDB slows no ingestion
// for that, so Write waits by itself.
constexpr int kUnmergedFilesMax = 16;
// Each value of one MultiGet pins its block.
constexpr std::size_t kKeysAtOnceMax = 128;

rocksdb::Options OptionsWith(std::shared_ptr<rocksdb::Cache> cache) {
  rocksdb::BlockBasedTableOptions table = PinnedTableOptions();
  table.block_cache = std::move(cache);
  // Indexes and filters lie in the cache, in small parts, so memory does not grow with the store.
  table.cache_index_and_filter_blocks = true;
  table.index_type = rocksdb::BlockBasedTableOptions::kTwoLevelIndexSearch;
  table.partition_filters = true;
  table.filter_policy.reset(rocksdb::NewBloomFilterPolicy(10));
  // Keys share long prefixes, which the indexes then leave out.
  table.index_block_restart_interval = 16;

  rocksdb::Options options;
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(table));
  options.create_if_missing = true;
  options.info_log = std::make_shared<DebugLogger>();
  options.stats_dump_period_sec = 0;
  options.stats_persist_period_sec = 0;
  options.compression = rocksdb::kNoCompression;
  options.write_buffer_size = 256 * kKiB;  // Only erasures of ranges go there.
  options.level_compaction_dynamic_level_bytes = true;
  options.level0_file_num_compaction_trigger = 8;
  options.level0_slowdown_writes_trigger = 1 << 20;
  options.level0_stop_writes_trigger = 1 << 20;
  options.soft_pending_compaction_bytes_limit = 0;
  options.hard_pending_compaction_bytes_limit = 0;
  // Every batch spans all keys, so small steps between the levels rewrite the least.
  options.max_bytes_for_level_base = 64 * kMiB;
  options.max_bytes_for_level_multiplier = 5;
  options.target_file_size_base = 32 * kMiB;
  options.ttl = 0;
  options.max_open_files = 512;
  options.table_cache_numshardbits = 2;
  options.max_file_opening_threads = 1;
  options.skip_stats_update_on_db_open = true;
  options.max_manifest_file_size = 4 * kMiB;
  options.allow_fallocate = false;
  return options;
}

class FileBatch final : public ColdStore::Batch {
 public:
  FileBatch(const rocksdb::Options& options, const std::string& path)
      : writer_({}, options, nullptr, /*invalidate_page_cache=*/false),
        status_(writer_.Open(path)) {}

  void Put(std::string_view key, std::string_view value) override {
    if (status_.ok()) status_ = value.empty() ? writer_.Delete(key) : writer_.Put(key, value);
    empty_ = false;
  }
  bool empty() const { return empty_; }
  rocksdb::Status Finish() { return status_.ok() ? writer_.Finish() : status_; }

 private:
  rocksdb::SstFileWriter writer_;
  rocksdb::Status status_;
  bool empty_ = true;
};

class Store final : public ColdStore {
 public:
  Store(std::string dir, std::size_t cache_bytes)
      : dir_(std::move(dir)),
        path_(dir_ + "/cold"),
        // Indexes and filters get nearly all of the cache: a row that is read moves into memory.
        cache_(rocksdb::NewLRUCache(cache_bytes, /*num_shard_bits=*/2, false,
                                    /*high_pri_pool_ratio=*/0.9)),
        options_(OptionsWith(cache_)) {}
  ~Store() override {
    closing_ = true;
    if (tidier_.joinable()) {
      db().DisableManualCompaction();
      tidier_.join();
    }
    delete db_.load();
  }

  Status OpenIfPresent() {
    std::error_code error;
    if (std::filesystem::exists(DamageNote(), error)) {
      return Fail(Code::kDataLoss, "the cold rows in the folder {} are damaged", dir_);
    }
    const bool present = std::filesystem::exists(path_, error);
    if (error) return SystemFailure("read", dir_, error.value());
    return present ? Open() : Ok();
  }

  Status Write(absl::FunctionRef<void(Batch&)> fill) override {
    if (db_ == nullptr) CR_RETURN_IF_ERROR(Open());
    const std::string file = path_ + "/incoming";
    // A crash may have left this name as a second link to a file of the database.
    std::error_code error;
    std::filesystem::remove(file, error);
    if (error) return SystemFailure("write to", dir_, error.value());
    FileBatch batch(options_, file);
    fill(batch);
    if (batch.empty()) return Ok();
    CR_RETURN_IF_ERROR(Check("write to", batch.Finish()));
    AwaitCompaction();
    rocksdb::IngestExternalFileOptions ingest;
    ingest.move_files = true;
    ingest.write_global_seqno = false;
    return Check("write to", db().IngestExternalFile({file}, ingest));
  }

  Status Erase(std::span<const Range> ranges) override {
    if (db_ == nullptr || ranges.empty()) return Ok();
    rocksdb::WriteBatch batch;
    for (const Range& range : ranges) {
      // This needs no room on the disk, so it comes first.
      const rocksdb::Slice begin(range.begin);
      const rocksdb::Slice end(range.end);
      CR_RETURN_IF_ERROR(Check(
          "tidy",
          rocksdb::DeleteFilesInRange(&db(), db().DefaultColumnFamily(), &begin, &end, false)));
      CR_RETURN_IF_ERROR(Check("write to", batch.DeleteRange(range.begin, range.end)));
    }
    rocksdb::WriteOptions unlogged;
    unlogged.disableWAL = true;
    CR_RETURN_IF_ERROR(Check("write to", db().Write(unlogged, &batch)));
    CR_RETURN_IF_ERROR(Check("write to", db().Flush({})));
    // An idle store would otherwise never give back the files that the ranges share with others.
    const std::scoped_lock lock(mutex_);
    untidy_.insert(untidy_.end(), ranges.begin(), ranges.end());
    if (!std::exchange(tidying_, true)) tidier_ = std::jthread([this] { Tidy(); });
    return Ok();
  }

  Status Get(std::span<const std::string_view> keys, Found found) override {
    if (db_ == nullptr) return Ok();
    for (std::size_t first = 0; first < keys.size(); first += kKeysAtOnceMax) {
      const auto part = keys.subspan(first, std::min(kKeysAtOnceMax, keys.size() - first));
      const std::vector<rocksdb::Slice> slices(part.begin(), part.end());
      std::vector<rocksdb::PinnableSlice> values(part.size());
      std::vector<rocksdb::Status> statuses(part.size());
      db().MultiGet({}, db().DefaultColumnFamily(), part.size(), slices.data(), values.data(),
                    statuses.data());
      for (std::size_t i = 0; i < part.size(); ++i) {
        if (statuses[i].IsNotFound()) continue;
        CR_RETURN_IF_ERROR(Check("read", statuses[i]));
        found(first + i, values[i].ToStringView());
      }
    }
    return Ok();
  }

  std::unique_ptr<Cursor> Read(Range range) override {
    return std::make_unique<Iterator>(*this, std::move(range));
  }

  std::size_t CacheBytes() const override { return db_ == nullptr ? 0 : cache_->GetUsage(); }

 private:
  class Iterator final : public Cursor {
   public:
    Iterator(const Store& store, Range range)
        : store_(store), range_(std::move(range)), bound_(range_.end) {
      rocksdb::ReadOptions options;
      options.iterate_upper_bound = &bound_;
      options.fill_cache = false;
      if (store.db_ != nullptr) at_.reset(store.db().NewIterator(options));
    }

    bool Next() override {
      if (at_ == nullptr) return false;
      std::exchange(begun_, true) ? at_->Next() : at_->Seek(range_.begin);
      return at_->Valid();
    }
    std::string_view key() const override { return at_->key().ToStringView(); }
    std::string_view value() const override { return at_->value().ToStringView(); }
    Status status() const override { return at_ ? store_.Check("read", at_->status()) : Ok(); }

   private:
    const Store& store_;
    const Range range_;
    const rocksdb::Slice bound_;
    std::unique_ptr<rocksdb::Iterator> at_;
    bool begun_ = false;
  };

  rocksdb::DB& db() const { return *db_; }
  std::string DamageNote() const { return path_ + "/DAMAGED"; }

  Status Open() {
    if (const std::error_code error = CreatePrivateFolder(path_)) {
      return SystemFailure("write to", dir_, error.value());
    }
    if (const int error = SyncFolder(dir_)) return SystemFailure("write to", dir_, error);
    OpenedDb db = nullptr;
    CR_RETURN_IF_ERROR(Translate("open", dir_, rocksdb::DB::Open(options_, path_, &db)));
    db_ = Own(db).release();
    return Ok();
  }

  Status Check(std::string_view verb, const rocksdb::Status& status) const {
    Status translated = Translate(verb, dir_, status);
    if (status.IsCorruption() && translated.code() == Code::kDataLoss) {
      std::ofstream(DamageNote()) << status.ToString() << '\n';
    }
    return translated;
  }

  std::optional<Range> NextUntidy() {
    const std::scoped_lock lock(mutex_);
    tidying_ = !untidy_.empty() && !closing_;
    if (!tidying_) return std::nullopt;
    Range range = std::move(untidy_.back());
    untidy_.pop_back();
    return range;
  }

  // A failure here loses nothing, and the next write meets its cause.
  void Tidy() {
    rocksdb::CompactRangeOptions options;
    options.exclusive_manual_compaction = false;
    options.allow_write_stall = true;
    while (const std::optional<Range> range = NextUntidy()) {
      const rocksdb::Slice begin(range->begin);
      const rocksdb::Slice end(range->end);
      db().CompactRange(options, &begin, &end).PermitUncheckedError();
    }
  }

  void AwaitCompaction() const {
    const auto property = [this](const std::string& name) {
      std::string value;
      return db().GetProperty(name, &value) ? std::stoll(value) : 0;
    };
    while (property("rocksdb.num-files-at-level0") >= kUnmergedFilesMax &&
           property("rocksdb.num-running-compactions") > 0) {
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
  }

  const std::string dir_;
  const std::string path_;
  const std::shared_ptr<rocksdb::Cache> cache_;
  const rocksdb::Options options_;
  std::atomic<rocksdb::DB*> db_ = nullptr;

  std::mutex mutex_;  // It guards the next two.
  std::vector<Range> untidy_;
  bool tidying_ = false;
  std::atomic<bool> closing_ = false;
  std::jthread tidier_;
};

}  // namespace

Result<std::unique_ptr<ColdStore>> OpenRocksColdStore(const std::string& dir,
                                                      std::size_t cache_bytes) {
  auto store = std::make_unique<Store>(dir, cache_bytes);
  CR_RETURN_IF_ERROR(store->OpenIfPresent());
  return store;
}

}  // namespace cr::storage
