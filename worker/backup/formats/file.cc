#include "worker/backup/formats/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include <cerrno>
#include <new>
#include <random>
#include <system_error>

#include "worker/backup/formats/messages.h"

namespace cr::backup {
namespace {

namespace fs = std::filesystem;

// Rows are private to their user, here as in a store.
constexpr mode_t kMode = 0600;

[[noreturn]] void Throw(std::string_view verb, const std::string& name, int error = errno) {
  const std::string message =
      fmt::format("cannot {} {}: {}", verb, name, std::generic_category().message(error));
  if (error == ENOENT || error == ENOTDIR || error == ENAMETOOLONG) throw BadInput("{}", message);
  throw Failure("{}", message);
}

fs::path UnusedName(const fs::path& folder) {
  std::random_device entropy;
  return folder / fmt::format(".chainring-{:08x}{:08x}.partial", entropy(), entropy());
}

int OpenNew(const fs::path& path) {
  return open(path.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, kMode);
}

// Not every file system supports this.
int OpenNameless(const fs::path& folder) {
  return open(folder.c_str(), O_RDWR | O_TMPFILE | O_CLOEXEC, kMode);
}

}  // namespace

File File::Open(const fs::path& path) {
  const std::string name = Printable(path.native());
  // Without O_NONBLOCK, a named pipe would be waited for.
  const int fd = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (fd < 0) Throw("read", name);
  File file(fd, name);
  struct stat status = {};
  if (fstat(fd, &status) != 0) Throw("read", name);
  if (!S_ISREG(status.st_mode)) throw BadInput("{} is not a regular file", name);
  return file;
}

std::optional<File> File::CreateNew(const fs::path& path) {
  const std::string name = Printable(path.native());
  const int fd = OpenNew(path);
  if (fd < 0 && errno == EEXIST) return std::nullopt;
  if (fd < 0) Throw("write", name);
  return File(fd, name);
}

File File::Scratch(const fs::path& folder, std::string name) {
  int fd = OpenNameless(folder);
  if (fd < 0) {
    const fs::path path = UnusedName(folder);
    fd = OpenNew(path);
    if (fd < 0) Throw("write", name);
    unlink(path.c_str());
  }
  return {fd, std::move(name)};
}

File::~File() {
  if (fd_ >= 0) close(fd_);
}

std::uint64_t File::Size() const {
  struct stat status = {};
  if (fstat(fd_, &status) != 0) Throw("read", name_);
  return static_cast<std::uint64_t>(status.st_size);
}

void File::ReadAt(std::uint64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t size = pread(fd_, out.data(), out.size(), static_cast<off_t>(offset));
    if (size < 0 && errno == EINTR) continue;
    if (size < 0) Throw("read", name_);
    if (size == 0) throw Failure("{} became shorter while it was read", name_);
    offset += static_cast<std::size_t>(size);
    out = out.subspan(static_cast<std::size_t>(size));
  }
}

void File::WriteAt(std::uint64_t offset, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t size = pwrite(fd_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (size < 0 && errno == EINTR) continue;
    if (size < 0) Throw("write", name_);
    offset += static_cast<std::size_t>(size);
    bytes = bytes.subspan(static_cast<std::size_t>(size));
  }
}

void File::Release(std::uint64_t offset, std::uint64_t size) {
  fallocate(fd_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(offset),
            static_cast<off_t>(size));
}

void File::Sync() {
  // EINVAL: this file system has nothing to sync.
  if (fsync(fd_) != 0 && errno != EINVAL) Throw("write", name_);
}

void SyncFolder(const fs::path& folder) {
  const std::string name = Printable(folder.native());
  const int fd = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (fd < 0 && errno == EACCES) return;  // One may be allowed to write there and not to read.
  if (fd < 0) Throw("write", name);
  File(fd, name).Sync();
}

void Rename(const fs::path& from, const fs::path& to) {
  const std::string name = Printable(to.native());
  if (rename(from.c_str(), to.c_str()) != 0) Throw("write", name);
}

NewFile::NewFile(const fs::path& path) {
  const std::string name = Printable(path.native());
  std::error_code error;
  // A link stays, and what it points to is replaced.
  path_ = fs::weakly_canonical(fs::absolute(path), error);
  if (error) Throw("write", name, error.value());
  const fs::file_status old = fs::status(path_, error);
  if (fs::exists(old) && !fs::is_regular_file(old)) {
    throw BadInput("{} exists, and is not a regular file", name);
  }
  temporary_ = UnusedName(folder());
  // A nameless file can be given a name only through /proc.
  int fd = access("/proc/self/fd", X_OK) == 0 ? OpenNameless(folder()) : -1;
  if (fd < 0) {
    fd = OpenNew(temporary_);
    if (fd < 0) Throw("write", name);
    named_ = true;
  }
  file_.emplace(File(fd, name));
  if (fs::exists(old)) fchmod(fd, static_cast<mode_t>(old.permissions() & fs::perms::all));
}

NewFile::~NewFile() {
  if (named_) unlink(temporary_.c_str());
}

void NewFile::Commit() {
  file_->Sync();
  const std::string self = fmt::format("/proc/self/fd/{}", file_->fd_);
  if (!named_ &&
      linkat(AT_FDCWD, self.c_str(), AT_FDCWD, temporary_.c_str(), AT_SYMLINK_FOLLOW) != 0) {
    Throw("write", file_->name());
  }
  named_ = true;
  Rename(temporary_, path_);
  named_ = false;
  SyncFolder(folder());
}

Checksum::Checksum() : state_(XXH3_createState(), [](XXH3_state_t* s) { XXH3_freeState(s); }) {
  if (state_ == nullptr) throw std::bad_alloc();
  XXH3_64bits_reset(state_.get());
}

std::uint64_t Checksum::Of(std::span<const std::byte> bytes) {
  return XXH3_64bits(bytes.data(), bytes.size());
}

void Checksum::Add(std::span<const std::byte> bytes) {
  XXH3_64bits_update(state_.get(), bytes.data(), bytes.size());
}

std::uint64_t Checksum::value() const { return XXH3_64bits_digest(state_.get()); }

}  // namespace cr::backup
