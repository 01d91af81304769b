#include "storage/rocks_disk.h"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <future>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "core/base/log.h"
#include "core/base/types.h"
#include "storage/job_threads.h"
#include "storage/rocks_cold_store.h"
#include "storage/rocks_folder.h"
#include "storage/rocks_store.h"

namespace cr::storage {
namespace {

constexpr std::array kSpaces{Space::kMeta, Space::kLog, Space::kPages};

// A group ends at this many erasures or at the size of a buffer, because RocksDB holds a group in
// memory twice and cannot flush in the middle of one.
constexpr std::size_t kGroupErases = 256;

// Fewer bytes of pages cost less in the write-ahead log than in the flush that would follow them.
constexpr std::size_t kUnloggedBytesMin = std::size_t{64} << 10;

std::size_t BytesOf(const WriteBatch& batch) {
  std::size_t bytes = 0;
  for (const WriteBatch::Put& put : batch.puts) {
    for (const Bytes& piece : put.value) bytes += piece.size();
  }
  return bytes;
}

bool SkipsWriteAheadLog(const WriteBatch& batch) {
  const auto is_page = [](const WriteBatch::Put& put) { return put.space == Space::kPages; };
  return !batch.sync && batch.erases.empty() && std::ranges::all_of(batch.puts, is_page) &&
         BytesOf(batch) >= kUnloggedBytesMin;
}

// Reclaims the disk space of erased values on a thread of its own. RocksDB does much of that by
// itself, but only while writes keep coming, and never for a file in which one value lives on.
class Reclaimer {
 public:
  explicit Reclaimer(RocksStore& store) : store_(store), thread_([this] { Run(); }) {}

  // Does a last round if one is due or worthwhile. Otherwise a short-lived process would do none.
  ~Reclaimer() {
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    wake_.notify_one();
    thread_.join();
  }

  void NoteErasure(Space space) {
    if (space == Space::kMeta) return;  // Its records are too small to matter.
    const std::lock_guard lock(mutex_);
    if (!std::exchange(due_[Raw(space)], true)) wake_.notify_one();
  }

 private:
  // Erasures come in bursts, and a round costs a flush.
  static constexpr auto kPause = std::chrono::milliseconds(500);

  void Run() {
    pthread_setname_np(pthread_self(), "disk-janitor");
    std::unique_lock lock(mutex_);
    for (bool last = false; !last;) {
      wake_.wait(lock, [&] { return stopping_ || due_ != Due{}; });
      last = wake_.wait_for(lock, kPause, [&] { return stopping_; });
      for (const Space space : kSpaces) {
        const bool due = std::exchange(due_[Raw(space)], false);
        if (!due && !(last && store_.Wasteful(space))) continue;
        lock.unlock();
        const Status status = store_.Reclaim(space);
        if (!status.ok()) Log(LogLevel::kWarning, "{}", MessageOf(status));
        const bool more = status.ok() && store_.Wasteful(space);
        lock.lock();
        if (more) due_[Raw(space)] = true;
      }
    }
  }

  using Due = std::array<bool, kSpaces.size()>;

  RocksStore& store_;
  std::mutex mutex_;
  std::condition_variable wake_;
  Due due_{};
  bool stopping_ = false;
  std::thread thread_;
};

class RocksDisk final : public Disk {
 public:
  RocksDisk(std::unique_ptr<Folder> folder, std::unique_ptr<RocksStore> store,
            std::unique_ptr<ColdStore> cold, Progress progress, std::size_t buffer_bytes)
      : buffer_bytes_(buffer_bytes),
        folder_(std::move(folder)),
        store_(std::move(store)),
        cold_(std::move(cold)),
        reclaimer_(*store_),
        lost_writes_(progress.lost_writes),
        progress_(progress),
        writer_([this] { RunWriter(); }) {}

  ~RocksDisk() override {
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    wake_.notify_one();
    writer_.join();
  }

  void Write(WriteBatch batch, std::function<void(const Status&)> done) override {
    {
      const std::lock_guard lock(mutex_);
      queue_.push_back({std::move(batch), std::move(done)});
    }
    wake_.notify_one();
  }

  ColdStore* cold() override { return cold_.get(); }

  void RunInBackground(Job kind, std::function<bool()> step, std::function<void()> done) override {
    jobs_[Raw(kind)].Run(std::move(step), std::move(done));
  }

  Status WriteNow(WriteBatch batch) override {
    // The promise is shared, because the writer may still be inside set_value when this returns.
    const auto result = std::make_shared<std::promise<Status>>();
    std::future<Status> future = result->get_future();
    Write(std::move(batch), [result](const Status& status) { result->set_value(status); });
    return future.get();
  }

  Status Scan(Space space, std::string_view begin, std::string_view end,
              const Visitor& visit) override {
    return store_->Scan(space, begin, end, visit);
  }

  bool LostWrites() const override { return lost_writes_; }

  Status MigrateToCurrentVersion(std::span<const MigrationStep> steps) {
    migrating_ = true;
    Status status =
        Migrate(*this, folder_->version(), kStoreFormatVersion, steps,
                [this](std::uint32_t version) { return folder_->MarkVersion(version); });
    migrating_ = false;
    return status;
  }

 private:
  using Done = std::function<void(const Status&)>;
  struct Queued {
    WriteBatch batch;
    Done done;
  };

  void RunWriter() {
    pthread_setname_np(pthread_self(), "disk-writer");
    std::vector<WriteBatch> batches;
    std::vector<Done> callbacks;
    Status status;
    while (TakeGroup(batches, callbacks)) {
      if (status.ok()) status = WriteGroup(batches);
      batches.clear();
      for (const Done& done : callbacks) {
        if (done) done(status);
      }
      callbacks.clear();
    }
  }

  // Waits for work. Returns false once there will be no more.
  bool TakeGroup(std::vector<WriteBatch>& batches, std::vector<Done>& callbacks) {
    std::unique_lock lock(mutex_);
    wake_.wait(lock, [&] { return stopping_ || !queue_.empty(); });
    std::size_t bytes = 0;
    std::size_t erases = 0;
    for (; !queue_.empty() && bytes < buffer_bytes_ && erases < kGroupErases; queue_.pop_front()) {
      // Pages that skip the write-ahead log go batch by batch, which keeps RocksDB's copy small.
      if (!batches.empty() &&
          (SkipsWriteAheadLog(batches[0]) || SkipsWriteAheadLog(queue_.front().batch))) {
        break;
      }
      callbacks.push_back(std::move(queue_.front().done));
      const WriteBatch& batch = batches.emplace_back(std::move(queue_.front().batch));
      erases += batch.erases.size();
      bytes += BytesOf(batch);
    }
    return !batches.empty();
  }

  Status WriteGroup(std::span<const WriteBatch> batches) {
    if (SkipsWriteAheadLog(batches[0])) return store_->WriteUnlogged(batches);
    const bool sync = std::any_of(batches.begin(), batches.end(),
                                  [](const WriteBatch& batch) { return batch.sync; });
    CR_RETURN_IF_ERROR(store_->Write(batches, sync));
    for (const WriteBatch& batch : batches) {
      for (const WriteBatch::Erase& erase : batch.erases) reclaimer_.NoteErasure(erase.space);
    }
    // The count is stored after the write, so that a torn group is never counted, and before any
    // caller hears of the write, so that no reported group goes uncounted.
    progress_.reported = store_->groups();
    if (sync) progress_.synced = progress_.reported;
    // The store's owner records a loss in its first synced batch. A migration's syncs come before
    // that batch, so they must not clear the flag: a kill in between would hide the loss.
    if (sync && !migrating_) progress_.lost_writes = false;
    return folder_->WriteProgress(progress_, /*sync=*/false);
  }

  const std::size_t buffer_bytes_;
  const std::unique_ptr<Folder> folder_;
  const std::unique_ptr<RocksStore> store_;
  const std::unique_ptr<ColdStore> cold_;
  // By Job. A disk serves several reads at once, so even one core gets more than one thread.
  std::array<JobThreads, 3> jobs_{
      JobThreads("cold-lookup", std::clamp(2 * std::thread::hardware_concurrency(), 2U, 32U)),
      JobThreads("cold-scan", 1), JobThreads("cold-writer", 1)};
  Reclaimer reclaimer_;
  const bool lost_writes_;
  Progress progress_;  // Only the writer thread uses this.
  std::atomic<bool> migrating_ = false;

  std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<Queued> queue_;
  bool stopping_ = false;
  std::thread writer_;
};

}  // namespace

Result<std::unique_ptr<Disk>> OpenRocksDisk(const std::string& dir, Role role,
                                            std::size_t buffer_bytes,
                                            std::span<const MigrationStep> migrations,
                                            std::size_t cold_cache_bytes) {
  Result<std::unique_ptr<Folder>> opened = Folder::Open(dir, role);
  CR_RETURN_IF_ERROR(opened.status());
  Folder& folder = **opened;
  Result<std::unique_ptr<RocksStore>> store = RocksStore::Open(folder, buffer_bytes);
  CR_RETURN_IF_ERROR(store.status());
  if (folder.is_new()) CR_RETURN_IF_ERROR(folder.FinishCreation());
  Result<std::unique_ptr<ColdStore>> cold = std::unique_ptr<ColdStore>();
  if (role == Role::kServer) cold = OpenRocksColdStore(dir, cold_cache_bytes);
  CR_RETURN_IF_ERROR(cold.status());

  // Without the record of what was reported, nothing shows that the store has all of it.
  const Result<std::optional<Progress>> stored = folder.ReadProgress();
  CR_RETURN_IF_ERROR(stored.status());
  const std::optional<Progress>& before = *stored;
  const std::uint64_t groups = (*store)->groups();
  const bool lost_writes = !before || before->lost_writes || groups < before->reported;
  // RocksDB has flushed and synced all that it recovered.
  const Progress progress{groups, groups, lost_writes};
  CR_RETURN_IF_ERROR(folder.WriteProgress(progress, /*sync=*/lost_writes));
  auto disk = std::make_unique<RocksDisk>(*std::move(opened), *std::move(store), *std::move(cold),
                                          progress, buffer_bytes);
  CR_RETURN_IF_ERROR(disk->MigrateToCurrentVersion(migrations));
  return disk;
}

}  // namespace cr::storage
