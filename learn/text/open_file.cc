#include "learn/text/open_file.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <utility>

#include <chainring/error.h>

#include "learn/text/text.h"

namespace cr::learn {
namespace {

using chainring::InvalidArgument;

// Network file systems refuse a lease in the same way whether or not there is a writer.
bool IsLocal(int fd) {
  constexpr std::array<std::uint32_t, 6> kLocal = {EXT4_SUPER_MAGIC,  XFS_SUPER_MAGIC,
                                                   BTRFS_SUPER_MAGIC, F2FS_SUPER_MAGIC,
                                                   TMPFS_MAGIC,       OVERLAYFS_SUPER_MAGIC};
  struct statfs system = {};
  return fstatfs(fd, &system) == 0 &&
         std::count(kLocal.begin(), kLocal.end(), static_cast<std::uint32_t>(system.f_type)) > 0;
}

}  // namespace

class OpenFile::RangeSource final : public Source {
 public:
  RangeSource(const OpenFile& file, std::uint64_t begin, std::uint64_t end, StopCheck stop)
      : file_(file),
        whole_(begin == 0 && end == file.size()),
        at_(begin),
        end_(end),
        stop_(std::move(stop)) {}

  std::size_t Read(std::span<char> out) override {
    if (stop_ && stop_()) throw Stopped();
    out = out.first(std::min<std::uint64_t>(out.size(), end_ - at_));
    file_.Fill(at_, out);
    at_ += out.size();
    return out.size();
  }
  int descriptor() const override { return whole_ ? file_.fd_ : -1; }

 private:
  const OpenFile& file_;
  const bool whole_;
  std::uint64_t at_;
  std::uint64_t end_;
  StopCheck stop_;
};

OpenFile::OpenFile(const std::string& path)
    : name_(Printable(path)), fd_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (fd_ < 0) throw InvalidArgument(CannotRead(name_, errno));
  struct stat status = {};
  if (fstat(fd_, &status) != 0 || !S_ISREG(status.st_mode)) {
    close(fd_);
    throw InvalidArgument(name_ + " is not a regular file");
  }
  size_ = static_cast<std::uint64_t>(status.st_size);
  modified_ns_ = status.st_mtim.tv_sec % 1'000'000'000 * 1'000'000'000 + status.st_mtim.tv_nsec;
}

OpenFile::~OpenFile() { close(fd_); }

std::string OpenFile::ReadAt(std::uint64_t offset, std::size_t bytes) const {
  std::string text(std::min<std::uint64_t>(bytes, size_ - std::min(offset, size_)), '\0');
  Fill(offset, text);
  return text;
}

std::unique_ptr<Source> OpenFile::Range(std::uint64_t begin, std::uint64_t end,
                                        StopCheck stop) const {
  return std::make_unique<RangeSource>(*this, begin, end, std::move(stop));
}

void OpenFile::Fill(std::uint64_t offset, std::span<char> out) const {
  while (!out.empty()) {
    const ssize_t size = pread(fd_, out.data(), out.size(), static_cast<off_t>(offset));
    if (size < 0 && errno == EINTR) continue;
    if (size < 0) throw chainring::Error(CannotRead(name_, errno));
    if (size == 0) throw InvalidArgument(name_ + " was cut short while it was being read");
    offset += size;
    out = out.subspan(size);
  }
}

// The kernel grants a read lease only while nobody has the file open for writing.
bool OpenFile::HasWriter() const {
  // A writer that comes during the lease raises a signal, which must be one that does nothing.
  if (!IsLocal(fd_) || fcntl(fd_, F_SETSIG, SIGURG) != 0) return false;
  if (fcntl(fd_, F_SETLEASE, F_RDLCK) != 0) return errno == EAGAIN;
  fcntl(fd_, F_SETLEASE, F_UNLCK);
  return false;
}

}  // namespace cr::learn
