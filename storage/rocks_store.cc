#include "storage/rocks_store.h"

#include <fcntl.h>
#include <rocksdb/db.h>
#include <rocksdb/table.h>
#include <rocksdb/wal_filter.h>
#ifdef CHAINRING_XXH_DISPATCH
#include <xxh_x86dispatch.h>  // Redirects the XXH3 names.
#else
#include <xxhash.h>
#endif

#include <algorithm>
#include <array>
#include <cstring>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/base/limits.h"
#include "storage/rocks_common.h"
#include "storage/rocks_opened.h"
#include "storage/system_file.h"

// The values of kLog and kPages go into RocksDB's blob files, each written once. Compaction sees
// only their keys, and deletes a blob file when no key refers to it any more. It acts only on
// erasures that have been flushed, and so are durable: no file goes too early.

#ifdef __SANITIZE_THREAD__
// The packaged RocksDB is not instrumented, so ThreadSanitizer sees its calls of memcpy and delete
// but not the atomics that order them. The dynamic linker binds its releases of shared pointers to
// the copy of that code in spdlog.
extern "C" const char* __tsan_default_suppressions() {
  return "called_from_lib:librocksdb.so\nrace:librocksdb.so\nrace:libspdlog.so\n";
}
#endif

namespace cr::storage {
namespace {

// The column families, indexed by Space. A stored key is kKeyPrefix and the caller's key; a stored
// value is the caller's value and the XXH3 of the stored key and that value.
constexpr std::array<const char*, 3> kFamilies{"default", "log", "pages"};
constexpr std::string_view kKeyPrefix = "k";
// Every group begins by putting its own number under this key of kMeta.
constexpr std::string_view kGroupKey = "#";
// These keys sort before and after all that have kKeyPrefix. They never have a value: Compact
// deletes them, so that the next file spans the whole space.
constexpr std::string_view kLowMarker = "a";
constexpr std::string_view kHighMarker = "z";

// The work of reading a memtable grows with the square of the overlapping erasures in it.
constexpr std::size_t kErasesPerFlush = 512;
constexpr std::uint64_t kMovedBytesMax = 256 * kMiB;  // By one call of Reclaim.

std::string StoredKey(std::string_view key) { return std::string(kKeyPrefix).append(key); }

std::uint64_t NumberIn(const rocksdb::Slice& bytes) {
  std::uint64_t number = 0;
  if (bytes.size() == sizeof(number)) std::memcpy(&number, bytes.data(), sizeof(number));
  return number;
}

rocksdb::Slice BytesOf(const std::uint64_t& number) {
  return {reinterpret_cast<const char*>(&number), sizeof(number)};
}

bool ErasesPages(const WriteBatch& batch) {
  return std::ranges::any_of(
      batch.erases, [](const WriteBatch::Erase& erase) { return erase.space == Space::kPages; });
}

class Checksummer {
 public:
  Checksummer() { CR_CHECK(state_ != nullptr); }

  std::uint64_t Of(const rocksdb::Slice& key, std::span<const rocksdb::Slice> pieces) {
    XXH3_64bits_reset(state_.get());
    XXH3_64bits_update(state_.get(), key.data(), key.size());
    for (const rocksdb::Slice& piece : pieces) {
      XXH3_64bits_update(state_.get(), piece.data(), piece.size());
    }
    return XXH3_64bits_digest(state_.get());
  }

 private:
  std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state_{XXH3_createState(),
                                                                  &XXH3_freeState};
};

// RocksDB stops at a damaged record, but replays straight past a log file that is missing or was
// cut between records. This filter stops the replay at the first gap in the groups' numbers.
class GapFilter final : public rocksdb::WalFilter {
 public:
  // The next group that may be replayed. While this is zero, no group is replayed.
  std::uint64_t next = 0;

  const char* Name() const override { return "GapFilter"; }
  WalProcessingOption LogRecordFound(unsigned long long, const std::string&,
                                     const rocksdb::WriteBatch& batch, rocksdb::WriteBatch*,
                                     bool*) override {
    FirstValue first;
    batch.Iterate(&first).PermitUncheckedError();
    if (first.number == 0 || first.number > next) return WalProcessingOption::kStopReplay;
    next = std::max(next, first.number + 1);
    return WalProcessingOption::kContinueProcessing;
  }

 private:
  struct FirstValue final : rocksdb::WriteBatch::Handler {
    void Put(const rocksdb::Slice&, const rocksdb::Slice& value) override {
      number = NumberIn(value);
    }
    bool Continue() override { return number == 0; }

    std::uint64_t number = 0;
  };
};

// Whether the file system of the folder takes writes that bypass its cache.
bool TakesDirectWrites(const std::string& dir) {
  const Descriptor file(open(dir.c_str(), O_TMPFILE | O_WRONLY | O_DIRECT | O_CLOEXEC, 0600));
  alignas(4 * kKiB) const std::array<char, 4 * kKiB> block{};
  return file.valid() && Overwrite(file.get(), block.data(), block.size(), /*sync=*/false) == 0;
}

rocksdb::DBOptions DatabaseOptions(const std::string& path) {
  rocksdb::DBOptions options;
  // Nothing reads a checkpoint before the next start, and filling the page cache is slow.
  options.use_direct_io_for_flush_and_compaction = TakesDirectWrites(path);
  options.info_log = std::make_shared<DebugLogger>();
  options.stats_dump_period_sec = 0;
  options.stats_persist_period_sec = 0;
  // The flushed files are then a prefix of the groups, and an idle space pins no log file.
  options.atomic_flush = true;
  options.max_total_wal_size = 64 * kMiB;
  options.max_manifest_file_size = 4 * kMiB;
  options.allow_fallocate = false;
  options.allow_concurrent_memtable_write = false;
  options.advise_random_on_open = false;
  options.max_open_files = 128;
  options.table_cache_numshardbits = 2;
  options.max_file_opening_threads = 1;
  options.skip_stats_update_on_db_open = true;
  return options;
}

rocksdb::ColumnFamilyDescriptor Family(Space space, std::size_t buffer_bytes) {
  rocksdb::ColumnFamilyOptions options;
  rocksdb::BlockBasedTableOptions table = PinnedTableOptions();
  table.no_block_cache = true;  // Everything is read once, at start-up.
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(table));
  options.compression = rocksdb::kNoCompression;
  options.write_buffer_size = space == Space::kMeta ? buffer_bytes / 4 : buffer_bytes;
  options.max_write_buffer_number = 2;
  // With two levels, the first compaction that sees an erasure frees the erased values.
  options.num_levels = 2;
  options.target_file_size_base = 4 * kMiB;
  options.ttl = 0;
  // Only a disk that cannot keep up with flushes holds writes back.
  options.level0_slowdown_writes_trigger = 1 << 20;
  options.level0_stop_writes_trigger = 1 << 20;
  options.soft_pending_compaction_bytes_limit = 0;
  options.hard_pending_compaction_bytes_limit = 0;
  options.enable_blob_files = space != Space::kMeta;
  options.blob_file_size = 32 * kMiB;
  return {kFamilies[Raw(space)], options};
}

// Returns the share of a space's blob files, oldest first, whose live values should move to new
// files. Returns nothing if the space wastes little.
std::optional<double> ShareToMove(const rocksdb::ColumnFamilyMetaData& family) {
  std::uint64_t garbage = 0;
  std::uint64_t live = 0;
  for (const rocksdb::BlobMetaData& file : family.blob_files) {
    garbage += file.garbage_blob_bytes;
    live += file.total_blob_bytes - file.garbage_blob_bytes;
  }
  const std::uint64_t garbage_max = 64 * kMiB + live;
  // Each opening leaves small files behind.
  const bool crowded = family.blob_files.size() > 32 + (live + garbage) / kMiB ||
                       family.file_count > 32 + family.size / (256 * kKiB);
  if (garbage <= garbage_max && !crowded) return std::nullopt;

  std::size_t files = 0;
  std::uint64_t moved = 0;
  while (files < family.blob_files.size() && moved < kMovedBytesMax &&
         (crowded || garbage > garbage_max / 2)) {
    const rocksdb::BlobMetaData& file = family.blob_files[files++];
    garbage -= file.garbage_blob_bytes;
    moved += file.total_blob_bytes - file.garbage_blob_bytes;
  }
  if (files == family.blob_files.size()) return 1;
  // RocksDB multiplies this by the count, and rounds down.
  return (static_cast<double>(files) + 0.5) / static_cast<double>(family.blob_files.size());
}

class Store final : public RocksStore {
 public:
  Store(std::string dir, std::size_t buffer_bytes)
      : dir_(std::move(dir)), buffer_bytes_(buffer_bytes) {}
  ~Store() override {
    for (rocksdb::ColumnFamilyHandle* family : families_) {
      db_->DestroyColumnFamilyHandle(family).PermitUncheckedError();
    }
  }

  Status Open(const std::string& path, bool create) {
    rocksdb::DBOptions options = DatabaseOptions(path);
    options.create_if_missing = create;
    options.create_missing_column_families = create;
    options.wal_filter = &gap_filter_;
    OpenedDb db = nullptr;
    if (!create) {
      // A first opening replays no log, and so shows at which group the log must begin.
      const rocksdb::Options meta_only(options, Family(Space::kMeta, buffer_bytes_).options);
      CR_RETURN_IF_ERROR(Translate("open", rocksdb::DB::OpenForReadOnly(meta_only, path, &db)));
      CR_RETURN_IF_ERROR(ReadGroups(*Own(db)));
      gap_filter_.next = groups_ + 1;
    }
    const std::vector families{Family(Space::kMeta, buffer_bytes_),
                               Family(Space::kLog, buffer_bytes_),
                               Family(Space::kPages, buffer_bytes_)};
    CR_RETURN_IF_ERROR(
        Translate("open", rocksdb::DB::Open(options, path, families, &families_, &db)));
    db_ = Own(db);
    return ReadGroups(*db_);
  }

  std::uint64_t groups() const override { return written_; }

  Status Write(std::span<const WriteBatch> batches, bool sync) override {
    const std::lock_guard lock(write_mutex_);
    // A group that erases pages replaces them with those written before it, so it must not outlast
    // those in a crash.
    if (unflushed_pages_ && std::ranges::any_of(batches, ErasesPages)) {
      rocksdb::FlushOptions flush;
      flush.allow_write_stall = true;
      CR_RETURN_IF_ERROR(Translate("write to", db_->Flush(flush, families_)));
      unflushed_pages_ = false;
    }
    CR_RETURN_IF_ERROR(Translate("write to", Encode(batches)));
    CR_RETURN_IF_ERROR(WriteEncoded(sync));
    written_ = groups_;
    if (erases_ < kErasesPerFlush) return Ok();
    rocksdb::FlushOptions flush;
    flush.wait = false;
    const rocksdb::Status status = db_->Flush(flush, families_);
    if (status.IsTryAgain()) return Ok();  // Writes are stalled. The next Write tries again.
    erases_ = 0;
    return Translate("write to", status);
  }

  Status WriteUnlogged(std::span<const WriteBatch> batches) override {
    const std::lock_guard lock(write_mutex_);
    encoded_.Clear();
    for (const WriteBatch& batch : batches) {
      for (const WriteBatch::Put& put : batch.puts) {
        CR_RETURN_IF_ERROR(Translate("write to", EncodePut(put)));
      }
    }
    unflushed_pages_ = true;
    rocksdb::WriteOptions options;
    options.disableWAL = true;
    return Translate("write to", db_->Write(options, &encoded_));
  }

  Status Scan(Space space, std::string_view begin, std::string_view end,
              const Disk::Visitor& visit) override {
    if (begin >= end) return Ok();
    const std::string stored_end = StoredKey(end);
    const rocksdb::Slice bound(stored_end);
    std::string next = StoredKey(begin);
    const auto seek = [&](bool verify) {
      rocksdb::ReadOptions options;
      options.iterate_upper_bound = &bound;
      options.verify_checksums = verify;
      std::unique_ptr<rocksdb::Iterator> at(db_->NewIterator(options, Handle(space)));
      at->Seek(next);
      return at;
    };
    Checksummer checksummer;
    const auto deliver = [&](const rocksdb::Iterator& at) {
      next.assign(at.key().data(), at.key().size()).push_back('\0');
      return visit(at.key().ToStringView().substr(kKeyPrefix.size()), ValueAt(at, checksummer));
    };

    while (true) {
      std::unique_ptr<rocksdb::Iterator> at = seek(/*verify=*/true);
      for (; at->Valid(); at->Next()) {
        if (!deliver(*at)) return Ok();
      }
      const rocksdb::Status status = at->status();
      // A damaged value ends the iterator without naming its key. The keys are sound in that case,
      // so it is safe to read that one unverified, and to leave the verdict to our own checksum.
      if (!status.IsCorruption() || strcasestr(status.ToString().c_str(), "blob") == nullptr) {
        return Translate("read", status);
      }
      at = seek(/*verify=*/false);
      NoteDamage(space, at->Valid() ? at->key().ToString() : next);
      if (!at->Valid()) return Translate("read", status);
      if (!deliver(*at)) return Ok();
    }
  }

  bool Wasteful(Space space) override { return PlanMove(space).has_value(); }

  Status Reclaim(Space space) override {
    rocksdb::CompactRangeOptions options;
    CR_RETURN_IF_ERROR(Compact(space, options));
    const std::optional<double> share = PlanMove(space);
    if (!share) return Ok();
    options.bottommost_level_compaction = rocksdb::BottommostLevelCompaction::kForce;
    options.blob_garbage_collection_policy = rocksdb::BlobGarbageCollectionPolicy::kForce;
    options.blob_garbage_collection_age_cutoff = *share;
    return Compact(space, options);
  }

 private:
  rocksdb::ColumnFamilyHandle* Handle(Space space) const { return families_[Raw(space)]; }

  // Writes `encoded_` as the next group. The caller holds `write_mutex_`.
  Status WriteEncoded(bool sync) {
    rocksdb::WriteOptions options;
    options.sync = sync;
    CR_RETURN_IF_ERROR(Translate("write to", db_->Write(options, &encoded_)));
    ++groups_;
    if (encoded_.GetDataSize() > 2 * buffer_bytes_) {
      // Assigning an empty batch would keep the memory.
      const rocksdb::WriteBatch released = std::exchange(encoded_, rocksdb::WriteBatch());
    }
    return Ok();
  }

  // Compacts a space while writes go on. CompactRange must not do the flush that comes first:
  // RocksDB 7.8 picks the families for that flush before it stops writes, and leaves out a family
  // that is first written in between. The flush is then not atomic, and may fail an assertion.
  //
  // Flush picks its families with writes stopped, so it is safe. CompactRange skips its own flush
  // if no memtable has a key in the range, and no other write touches kLowMarker. Yet that one key
  // draws in the whole space, because the flushed file spans both markers, and a compaction takes
  // every file that overlaps its inputs. If an automatic compaction gets to that file first, it
  // does the same work but moves no values, and the space stays Wasteful until the next call.
  Status Compact(Space space, rocksdb::CompactRangeOptions options) {
    CR_RETURN_IF_ERROR(WriteMarkers(space));
    rocksdb::FlushOptions flush;
    flush.allow_write_stall = true;
    CR_RETURN_IF_ERROR(Translate("tidy", db_->Flush(flush, families_)));
    options.exclusive_manual_compaction = false;
    const rocksdb::Slice marker(kLowMarker);
    return Translate("tidy", db_->CompactRange(options, Handle(space), &marker, &marker));
  }

  Status WriteMarkers(Space space) {
    const std::lock_guard lock(write_mutex_);
    CR_RETURN_IF_ERROR(Translate("write to", Encode({})));
    for (const std::string_view marker : {kLowMarker, kHighMarker}) {
      CR_RETURN_IF_ERROR(Translate("write to", encoded_.Delete(Handle(space), marker)));
    }
    return WriteEncoded(/*sync=*/false);
  }

  void NoteDamage(Space space, std::string stored_key) {
    const std::lock_guard lock(damage_mutex_);
    damage_[Raw(space)].insert(std::move(stored_key));
  }

  // Moves nothing while a value that a scan found damaged is still live. After failing to move that
  // value, RocksDB would refuse all writes, including those that repair the damage.
  std::optional<double> PlanMove(Space space) {
    const std::lock_guard lock(damage_mutex_);
    std::set<std::string>& damage = damage_[Raw(space)];
    for (; !damage.empty(); damage.erase(damage.begin())) {
      const std::unique_ptr<rocksdb::Iterator> at(db_->NewIterator({}, Handle(space)));
      at->Seek(*damage.begin());
      if (!at->status().ok()) return std::nullopt;
    }
    rocksdb::ColumnFamilyMetaData family;
    db_->GetColumnFamilyMetaData(Handle(space), &family);
    return ShareToMove(family);
  }

  Status Translate(std::string_view verb, const rocksdb::Status& status) const {
    return storage::Translate(verb, dir_, status);
  }

  Status ReadGroups(rocksdb::DB& db) {
    std::string value;
    const rocksdb::Status status = db.Get({}, kGroupKey, &value);
    written_ = groups_ = NumberIn(value);
    return status.IsNotFound() ? Ok() : Translate("read", status);
  }

  rocksdb::Status Encode(std::span<const WriteBatch> batches) {
    encoded_.Clear();
    rocksdb::Status status = encoded_.Put(kGroupKey, BytesOf(groups_ + 1));
    for (const WriteBatch& batch : batches) {
      for (const WriteBatch::Erase& erase : batch.erases) {
        if (!status.ok() || erase.begin >= erase.end) continue;
        status =
            encoded_.DeleteRange(Handle(erase.space), StoredKey(erase.begin), StoredKey(erase.end));
        ++erases_;
      }
      for (const WriteBatch::Put& put : batch.puts) {
        if (status.ok()) status = EncodePut(put);
      }
    }
    return status;
  }

  rocksdb::Status EncodePut(const WriteBatch::Put& put) {
    const std::string stored_key = StoredKey(put.key);
    const rocksdb::Slice key(stored_key);
    pieces_.clear();
    for (const Bytes& piece : put.value) {
      if (!piece.empty()) pieces_.emplace_back(piece.text());
    }
    const std::uint64_t checksum = checksummer_.Of(key, pieces_);
    pieces_.push_back(BytesOf(checksum));
    return encoded_.Put(Handle(put.space), rocksdb::SliceParts(&key, 1),
                        rocksdb::SliceParts(pieces_.data(), static_cast<int>(pieces_.size())));
  }

  Result<Bytes> ValueAt(const rocksdb::Iterator& at, Checksummer& checksummer) const {
    rocksdb::Slice value = at.value();
    if (value.size() >= sizeof(std::uint64_t)) {
      value.remove_suffix(sizeof(std::uint64_t));
      const std::uint64_t stored = NumberIn({value.data() + value.size(), sizeof(stored)});
      if (stored == checksummer.Of(at.key(), {&value, 1})) return Bytes::Copy(value.ToStringView());
    }
    return Fail(Code::kDataLoss, "a value in the folder {} fails its checksum", dir_);
  }

  const std::string dir_;
  const std::size_t buffer_bytes_;
  GapFilter gap_filter_;
  std::unique_ptr<rocksdb::DB> db_;
  std::vector<rocksdb::ColumnFamilyHandle*> families_;

  std::mutex damage_mutex_;
  std::array<std::set<std::string>, kFamilies.size()> damage_;  // Keys at which a Seek failed.

  std::uint64_t written_ = 0;  // Only the thread that calls Write uses this.

  std::mutex write_mutex_;  // Guards every member below.
  std::uint64_t groups_ = 0;
  std::size_t erases_ = 0;
  bool unflushed_pages_ = false;
  rocksdb::WriteBatch encoded_;
  std::vector<rocksdb::Slice> pieces_;
  Checksummer checksummer_;
};

}  // namespace

Result<std::unique_ptr<RocksStore>> RocksStore::Open(const Folder& folder,
                                                     std::size_t buffer_bytes) {
  auto store = std::make_unique<Store>(folder.dir(), buffer_bytes);
  CR_RETURN_IF_ERROR(store->Open(folder.database(), folder.is_new()));
  return store;
}

}  // namespace cr::storage
