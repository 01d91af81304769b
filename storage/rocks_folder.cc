#include "storage/rocks_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>
#include <xxhash.h>

#include <cerrno>
#include <chrono>
#include <cstddef>
#include <filesystem>
#include <fstream>
#include <string_view>
#include <system_error>
#include <thread>
#include <utility>

#include "core/base/log.h"
#include "core/base/private_files.h"
#include "storage/system_file.h"

namespace cr::storage {
namespace {

namespace fs = std::filesystem;

constexpr char kFormat[] = "FORMAT";
constexpr char kNewFormat[] = "FORMAT.new";
constexpr char kLock[] = "LOCK";
constexpr char kProgress[] = "PROGRESS";
constexpr char kDatabase[] = "rocksdb";

// A process that was just killed keeps its lock until the kernel has taken its memory apart.
constexpr auto kLockWait = std::chrono::seconds(2);

// This record is overwritten in place. It lies within one sector, so it is never torn.
struct StoredProgress {
  std::uint64_t Checksum() const { return XXH3_64bits(this, offsetof(StoredProgress, checksum)); }

  std::uint64_t reported;
  std::uint64_t synced;
  std::uint64_t lost_writes;
  std::uint64_t boot;
  std::uint64_t checksum;
};

std::string_view NameOf(Role role) { return role == Role::kManager ? "manager" : "server"; }

// A fresh file system, a desktop or a redirected log leaves such files in an otherwise empty
// folder.
bool IsHarmless(std::string_view name) {
  return name == "lost+found" || name.starts_with('.') || name.ends_with(".log");
}

}  // namespace

std::string BootId() {
  std::string id;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> id;
  return id;
}

Folder::Folder(std::string dir, Role role) : dir_(std::move(dir)), role_(role) {
  const std::string boot = BootId();
  boot_ = XXH3_64bits(boot.data(), boot.size());
}

Folder::~Folder() {
  if (progress_fd_ >= 0) close(progress_fd_);
  if (lock_fd_ < 0) return;
  // Closing alone would leave the folder locked while a forked child has the descriptor.
  flock(lock_fd_, LOCK_UN);
  close(lock_fd_);
}

Result<std::unique_ptr<Folder>> Folder::Open(const std::string& dir, Role role) {
  if (dir.empty()) return Fail(Code::kInvalidArgument, "the name of the folder is empty");
  std::error_code error = CreatePrivateFolder(dir);
  if (error) return SystemFailure("create", dir, error.value());

  std::unique_ptr<Folder> folder(new Folder(dir, role));
  // Someone else's folder is refused before a lock file is left in it.
  if (!fs::exists(folder->PathOf(kLock), error)) CR_RETURN_IF_ERROR(folder->Inspect());
  CR_RETURN_IF_ERROR(folder->Lock());
  CR_RETURN_IF_ERROR(folder->Inspect());
  if (folder->is_new_) CR_RETURN_IF_ERROR(folder->StartCreation());
  // RocksDB reports the files in a folder that it may not enter as missing.
  if (faccessat(AT_FDCWD, folder->database().c_str(), R_OK | W_OK | X_OK, AT_EACCESS) != 0 &&
      errno != ENOENT) {
    return SystemFailure("open", dir, errno);
  }
  folder->CloseToOthers();
  folder->progress_fd_ =
      open(folder->PathOf(kProgress).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  if (folder->progress_fd_ < 0) return SystemFailure("write to", dir, errno);
  return folder;
}

std::string Folder::database() const { return PathOf(kDatabase); }

Status Folder::Inspect() {
  std::error_code error;
  is_new_ = !fs::exists(PathOf(kFormat), error);
  if (!is_new_) return CheckFormat();
  const bool interrupted = fs::exists(PathOf(kNewFormat), error);
  for (fs::directory_iterator entry(dir_, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    const std::string name = entry->path().filename().string();
    if (IsHarmless(name) || name == kLock) continue;
    if (interrupted && (name == kNewFormat || name == kProgress || name == kDatabase)) continue;
    return Fail(Code::kFailedPrecondition,
                "the folder {} holds '{}' but no Chainring {} file; choose an empty folder", dir_,
                name, kFormat);
  }
  return error ? SystemFailure("read", dir_, error.value()) : Ok();
}

Status Folder::CheckFormat() {
  std::ifstream file(PathOf(kFormat));
  if (!file) return SystemFailure("read", dir_, errno);
  std::string product;
  std::string role;
  std::uint64_t version = 0;
  file >> product >> role >> version;
  if (file.bad()) return SystemFailure("read", dir_, errno);
  const bool ours = file && product == "chainring";
  if (ours && (version == 0 || version > kStoreFormatVersion)) {
    return Fail(
        Code::kFailedPrecondition,
        "the folder {} has format version {}, but this program knows none after version {}; "
        "use the release of Chainring that wrote it, or a later one",
        dir_, version, kStoreFormatVersion);
  }
  if (!ours || (role != NameOf(Role::kManager) && role != NameOf(Role::kServer))) {
    return Fail(
        Code::kDataLoss,
        "the {} file in the folder {} is damaged or not Chainring's; choose an empty folder",
        kFormat, dir_);
  }
  version_ = static_cast<std::uint32_t>(version);
  if (role == NameOf(role_)) return Ok();
  return Fail(Code::kFailedPrecondition,
              "the folder {} belongs to a {}, not a {}; give each a folder of its own", dir_, role,
              NameOf(role_));
}

// Unlike the fcntl lock that RocksDB takes, flock also excludes others in the same process.
Status Folder::Lock() {
  lock_fd_ = open(PathOf(kLock).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  if (lock_fd_ < 0) return SystemFailure("write to", dir_, errno);
  const auto deadline = std::chrono::steady_clock::now() + kLockWait;
  while (flock(lock_fd_, LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK && errno != EINTR) return SystemFailure("lock", dir_, errno);
    if (std::chrono::steady_clock::now() >= deadline) {
      return Fail(Code::kFailedPrecondition,
                  "the folder {} is locked by a running manager or server; stop that one, or "
                  "choose another folder",
                  dir_);
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return Ok();
}

Status Folder::MarkVersion(std::uint32_t version) {
  CR_RETURN_IF_ERROR(WriteNewFormat(version));
  CR_RETURN_IF_ERROR(PublishFormat());
  version_ = version;
  return Ok();
}

Status Folder::WriteNewFormat(std::uint32_t version) const {
  const std::string text = fmt::format("chainring {} {}\n", NameOf(role_), version);
  const int fd = open(PathOf(kNewFormat).c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
  if (fd < 0) return SystemFailure("write to", dir_, errno);
  int error = Overwrite(fd, text.data(), text.size(), /*sync=*/true);
  close(fd);
  if (error == 0) error = SyncFolder(dir_);
  return error == 0 ? Ok() : SystemFailure("write to", dir_, error);
}

Status Folder::PublishFormat() const {
  int error = SyncFolder(dir_);
  if (error == 0 && rename(PathOf(kNewFormat).c_str(), PathOf(kFormat).c_str()) != 0) error = errno;
  if (error == 0) error = SyncFolder(dir_);
  return error == 0 ? Ok() : SystemFailure("write to", dir_, error);
}

// The folder may be a mounted volume that belongs to root. All rows lie in the database and in
// the logs, whose folders are always ours and are made private, so closing either is enough.
void Folder::CloseToOthers() const {
  const std::error_code outer = MakePrivate(dir_);
  const std::error_code inner = MakePrivate(database());
  if (outer && inner) {
    Log(LogLevel::kWarning,
        "other users may be able to read the store in {}, whose mode cannot be changed: {}", dir_,
        inner.message());
  }
}

Status Folder::StartCreation() const {
  CR_RETURN_IF_ERROR(WriteNewFormat(kStoreFormatVersion));
  // An interrupted creation took no writes, so removing its database loses nothing.
  std::error_code error;
  fs::remove_all(database(), error);
  if (!error) error = CreatePrivateFolder(database());
  return error ? SystemFailure("write to", dir_, error.value()) : Ok();
}

Status Folder::FinishCreation() {
  CR_RETURN_IF_ERROR(WriteProgress({}, /*sync=*/true));
  CR_RETURN_IF_ERROR(PublishFormat());
  // The folder itself may be new. Its parent need not be readable, so this may fail.
  SyncFolder(PathOf(".."));
  return Ok();
}

Result<std::optional<Progress>> Folder::ReadProgress() const {
  StoredProgress stored{};
  const ssize_t size = pread(progress_fd_, &stored, sizeof(stored), 0);
  if (size < 0) return SystemFailure("read", dir_, errno);
  if (size != sizeof(stored) || stored.checksum != stored.Checksum()) return std::nullopt;
  return Progress{stored.boot == boot_ ? stored.reported : stored.synced, stored.synced,
                  stored.lost_writes != 0};
}

Status Folder::WriteProgress(const Progress& progress, bool sync) {
  StoredProgress stored{progress.reported, progress.synced, progress.lost_writes, boot_, 0};
  stored.checksum = stored.Checksum();
  const int error = Overwrite(progress_fd_, &stored, sizeof(stored), sync);
  return error == 0 ? Ok() : SystemFailure("write to", dir_, error);
}

}  // namespace cr::storage
