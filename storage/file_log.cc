#include "storage/file_log.h"

#include <fcntl.h>
#include <pthread.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <filesystem>
#include <map>
#include <mutex>
#include <thread>

#include "core/base/checksum.h"
#include "core/base/private_files.h"
#include "storage/log_file.h"
#include "storage/rocks_disk.h"

namespace cr::storage {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

// A log that needs no other file for this long gives back the disk that its spare files take.
constexpr auto kSpareLifetime = std::chrono::seconds(5);

// The numbers are kept outside the log's files, so that comparing the two tells a torn tail from
// damage. This record is overwritten in place. It lies within one sector, so it is never torn.
struct LogProgress {
  std::uint64_t ExpectedChecksum() const {
    return Checksum(std::as_bytes(std::span(this, 1)).first(offsetof(LogProgress, checksum)));
  }

  std::uint64_t first = 0;     // The records before this one were dropped.
  std::uint64_t reported = 0;  // Those before this one were reported as written.
  std::uint64_t synced = 0;
  std::uint64_t boot = 0;  // `reported` holds only within this boot of the machine.
  std::uint64_t checksum = 0;
};

class FileLog final : public DeltaLog {
 public:
  FileLog(const std::string& store, std::uint32_t lane, std::size_t file_bytes)
      : store_(store),
        dir_(fmt::format("{}/deltas/{}", store, lane)),
        group_bytes_(file_bytes / 8),
        boot_(Checksum(Bytes::Copy(BootId()).span())),
        file_(file_bytes) {}

  ~FileLog() override {
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    wake_.notify_one();
    if (writer_.joinable()) writer_.join();
  }

  Result<Replayed> Replay(const Visitor& visit) override {
    const Result<bool> has_progress = ReadProgress();
    CR_RETURN_IF_ERROR(has_progress.status());
    CR_RETURN_IF_ERROR(ListFiles());
    bool damaged = !*has_progress;
    std::uint64_t next = progress_.first;
    LogCursor end;
    for (std::size_t i = 0; i < files_.size(); ++i) {
      const File& file = files_[i];
      const bool last = i + 1 == files_.size();
      // A torn record may have been written again, at the start of the next file.
      const std::uint64_t limit = last ? UINT64_MAX : files_[i + 1].first_record;
      LogFileReader reader(PathOf(file.name));
      // A file is synced before the next is begun, so no loss of power leaves a gap between them.
      damaged = damaged || file.first_record > next;
      LogRecord record;
      for (end = reader.cursor(); end.number < limit; end = reader.cursor()) {
        const LogFileReader::Found found = reader.Next(record);
        if (found == LogFileReader::Found::kEnd) break;
        if (end.number < next) continue;
        if (found == LogFileReader::Found::kRecord) {
          visit(end.number, record);
        } else if (end.number < progress_.reported || !last) {
          damaged = true;
        } else {
          break;
        }
      }
      if (reader.error() != 0) return SystemFailure("read", store_, reader.error());
      next = std::max(next, end.number);
    }
    damaged = damaged || next < progress_.reported;
    next_ = std::max(next, progress_.reported);
    if (files_.empty()) return Replayed{next_, damaged};

    CR_RETURN_IF_ERROR(Check(file_.Resume(PathOf(files_.back().name), end)));
    CR_RETURN_IF_ERROR(Check(file_.Sync()));
    if (end.number != next_) file_.Close();  // A Reset was interrupted, or the log is damaged.
    return Replayed{next_, damaged};
  }

  Status Reset(std::uint64_t next_record) override {
    const std::string parent = fs::path(dir_).parent_path();
    for (const std::string& dir : {parent, dir_}) {
      CR_RETURN_IF_ERROR(Check(CreatePrivateFolder(dir).value()));
    }
    progress_file_ = Descriptor(open(ProgressPath().c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
    if (!progress_file_.valid()) return Check(errno);
    // The files go after the record that drops them, or a crash in between would look like damage.
    next_ = next_record;
    progress_ = {next_, next_, next_};
    CR_RETURN_IF_ERROR(WriteProgress(/*sync=*/true));
    file_.Close();
    CR_RETURN_IF_ERROR(ListFiles());
    for (const File& file : std::exchange(files_, {})) spares_.push_back(file.name);
    DeleteSpares(0);
    for (const std::string& dir : {dir_, parent, store_})
      CR_RETURN_IF_ERROR(Check(SyncFolder(dir)));
    return Ok();
  }

  void Attach(Post post) override {
    CR_CHECK(!writer_.joinable());
    post_ = std::move(post);
    writer_ = std::thread([this] { RunWriter(); });
  }

  void Append(LogRecord record, bool sync, Done done) override {
    {
      const std::lock_guard lock(mutex_);
      queue_.push_back({std::move(record), sync, std::move(done)});
    }
    wake_.notify_one();
  }

  void DropBefore(std::uint64_t number) override {
    {
      const std::lock_guard lock(mutex_);
      drop_before_ = number;
    }
    wake_.notify_one();
  }

  Status failure() const override {
    const std::lock_guard lock(mutex_);
    return failure_;
  }

 private:
  struct File {
    std::uint64_t name;
    std::uint64_t first_record;
  };
  struct Queued {
    LogRecord record;
    bool sync;
    Done done;
  };
  // What one write and one sync take care of.
  struct Group {
    std::vector<LogRecord> records;
    std::size_t bytes = 0;
    bool sync = false;
    std::vector<Done> callbacks;
    std::uint64_t drop_before = 0;
  };

  std::string PathOf(std::uint64_t name) const { return fmt::format("{}/{}", dir_, name); }
  std::string ProgressPath() const { return dir_ + "/PROGRESS"; }
  Status Check(int error) const {
    return error == 0 ? Ok() : SystemFailure("write to", store_, error);
  }

  // Returns whether there is a sound record.
  Result<bool> ReadProgress() {
    progress_file_ = Descriptor(open(ProgressPath().c_str(), O_RDWR | O_CLOEXEC));
    if (!progress_file_.valid() && errno != ENOENT) return Check(errno);
    LogProgress stored;
    if (pread(progress_file_.get(), &stored, sizeof(stored), 0) != sizeof(stored) ||
        stored.checksum != stored.ExpectedChecksum()) {
      return false;
    }
    progress_ = stored;
    if (stored.boot != boot_) progress_.reported = stored.synced;
    return true;
  }

  Status WriteProgress(bool sync) {
    progress_.boot = boot_;
    progress_.checksum = progress_.ExpectedChecksum();
    return Check(Overwrite(progress_file_.get(), &progress_, sizeof(progress_), sync));
  }

  // Sorts the folder's files into `files_` and `spares_`.
  Status ListFiles() {
    files_.clear();
    spares_.clear();
    std::error_code error;
    for (fs::directory_iterator entry(dir_, error); !error && entry != fs::directory_iterator();
         entry.increment(error)) {
      const std::string text = entry->path().filename();
      std::uint64_t name = 0;
      std::from_chars(text.data(), text.data() + text.size(), name);
      if (text != std::to_string(name)) continue;
      // A file that this process may not open is not damaged.
      if (access(PathOf(name).c_str(), R_OK | W_OK) != 0) return Check(errno);
      last_name_ = std::max(last_name_, name);
      const LogFileReader reader(PathOf(name));
      if (reader.error() != 0) return SystemFailure("read", store_, reader.error());
      if (reader.ok()) {
        files_.push_back({name, reader.cursor().number});
      } else {
        spares_.push_back(name);
      }
    }
    if (error && error != std::errc::no_such_file_or_directory) {
      return SystemFailure("read", store_, error.value());
    }
    std::ranges::sort(files_, {}, &File::first_record);
    RetireDroppedFiles();
    return Ok();
  }

  void RetireDroppedFiles() {
    for (; files_.size() > 1 && files_[1].first_record <= progress_.first; files_.pop_front()) {
      spares_.push_back(files_.front().name);
    }
  }

  void DeleteSpares(std::size_t kept) {
    for (; spares_.size() > kept; spares_.pop_back()) unlink(PathOf(spares_.back()).c_str());
  }

  void RunWriter() {
    pthread_setname_np(pthread_self(), "log-writer");
    KeepSpares();
    Status status;
    for (Group group; TakeGroup(group); group = {}) {
      if (status.ok()) status = Write(group);
      if (status.ok()) status = Drop(group.drop_before);
      if (!status.ok()) {
        const std::lock_guard lock(mutex_);
        failure_ = status;
      }
      if (!group.callbacks.empty()) {
        post_([callbacks = std::move(group.callbacks), status] {
          for (const Done& done : callbacks) done(status);
        });
      }
      if (!spares_.empty() && Clock::now() >= spares_expire_at_) {
        // A log that is still being written will need one more file some time.
        DeleteSpares(next_ == next_when_spares_kept_ ? 0 : 1);
        KeepSpares();
      }
    }
  }

  void KeepSpares() {
    spares_expire_at_ = Clock::now() + kSpareLifetime;
    next_when_spares_kept_ = next_;
  }

  // Waits for work, or for the spare files to expire. Returns false once there will be no more.
  bool TakeGroup(Group& group) {
    std::unique_lock lock(mutex_);
    const auto has_work = [&] { return !queue_.empty() || drop_before_ != 0; };
    const auto woken = [&] { return stopping_ || has_work(); };
    if (spares_.empty()) {
      wake_.wait(lock, woken);
    } else {
      wake_.wait_until(lock, spares_expire_at_, woken);
    }
    if (stopping_ && !has_work()) return false;
    group.drop_before = std::exchange(drop_before_, 0);
    for (; !queue_.empty() && group.bytes < group_bytes_; queue_.pop_front()) {
      Queued& queued = queue_.front();
      group.sync = group.sync || queued.sync;
      group.callbacks.push_back(std::move(queued.done));
      if (queued.record.deltas.empty()) continue;
      group.bytes += StoredBytes(queued.record);
      group.records.push_back(std::move(queued.record));
    }
    return true;
  }

  Status Write(const Group& group) {
    if (group.callbacks.empty()) return Ok();
    if (!group.records.empty()) {
      if (!file_.Takes(group.bytes)) CR_RETURN_IF_ERROR(BeginFile());
      CR_RETURN_IF_ERROR(Check(file_.Append(group.records, group.sync)));
      next_ += group.records.size();
    }
    if (group.sync) CR_RETURN_IF_ERROR(Check(file_.Sync()));
    // The count is stored after the write, so that a torn group is never counted, and before any
    // caller hears of the write, so that no reported group goes uncounted.
    progress_.reported = next_;
    if (group.sync) progress_.synced = next_;
    return WriteProgress(/*sync=*/false);
  }

  Status BeginFile() {
    CR_RETURN_IF_ERROR(Check(file_.Sync()));
    // The last file may hold no record, if its first was torn. No two files may begin at one
    // record.
    if (!files_.empty() && files_.back().first_record == next_) {
      return Check(file_.Begin(PathOf(files_.back().name), next_));
    }
    const bool reused = !spares_.empty();
    files_.push_back({reused ? spares_.back() : ++last_name_, next_});
    if (reused) spares_.pop_back();
    KeepSpares();
    CR_RETURN_IF_ERROR(Check(file_.Begin(PathOf(files_.back().name), next_)));
    // A file that an earlier process left may never have had its name synced.
    if (reused && folder_synced_) return Ok();
    folder_synced_ = true;
    return Check(SyncFolder(dir_));
  }

  // A file is reused only once its drop is synced, or a loss of power would show it as missing.
  Status Drop(std::uint64_t before) {
    if (before <= progress_.first) return Ok();
    CR_CHECK(before <= next_);
    progress_.first = before;
    CR_RETURN_IF_ERROR(WriteProgress(/*sync=*/true));
    RetireDroppedFiles();
    KeepSpares();
    return Ok();
  }

  const std::string store_;
  const std::string dir_;
  const std::size_t group_bytes_;
  const std::uint64_t boot_;
  Post post_;

  // After Attach, only the writer thread uses these.
  LogFileWriter file_;
  Descriptor progress_file_;
  LogProgress progress_;
  std::uint64_t next_ = 0;
  std::deque<File> files_;  // Oldest first.
  std::vector<std::uint64_t> spares_;
  std::uint64_t last_name_ = 0;
  bool folder_synced_ = false;
  Clock::time_point spares_expire_at_;
  std::uint64_t next_when_spares_kept_ = 0;

  mutable std::mutex mutex_;  // Guards the members below.
  std::condition_variable wake_;
  std::deque<Queued> queue_;
  std::uint64_t drop_before_ = 0;
  bool stopping_ = false;
  Status failure_;
  std::thread writer_;
};

class FileLogs final : public DeltaLogs {
 public:
  FileLogs(std::string dir, std::size_t file_bytes)
      : dir_(std::move(dir)), file_bytes_(file_bytes) {}

  DeltaLog& OfLane(std::uint32_t lane) override {
    return logs_.try_emplace(lane, dir_, lane, file_bytes_).first->second;
  }

 private:
  const std::string dir_;
  const std::size_t file_bytes_;
  std::map<std::uint32_t, FileLog> logs_;
};

}  // namespace

std::unique_ptr<DeltaLogs> OpenFileLogs(const std::string& dir, std::size_t file_bytes) {
  return std::make_unique<FileLogs>(dir, file_bytes);
}

}  // namespace cr::storage
