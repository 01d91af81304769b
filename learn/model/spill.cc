#include "learn/model/spill.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <system_error>

#include <chainring/error.h>
#include <fmt/core.h>

#include "learn/text/text.h"

namespace cr::learn {
namespace {

std::string TemporaryFolder() {
  const char* const chosen = std::getenv("TMPDIR");
  if (chosen != nullptr && *chosen != '\0') return chosen;
  // /tmp is often held in memory.
  return access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
}

}  // namespace

Spill::~Spill() {
  if (fd_ >= 0) close(fd_);
}

void Spill::Append(std::span<const std::byte> bytes) {
  size_ += bytes.size();
  if (size_ <= memory_bytes_max_) {
    memory_.reserve(memory_bytes_max_);  // Pages cost nothing until they are written.
    memory_.insert(memory_.end(), bytes.begin(), bytes.end());
    return;
  }
  if (fd_ < 0) {
    folder_ = TemporaryFolder();
    std::string path = folder_ + "/chainring-XXXXXX";
    fd_ = mkostemp(path.data(), O_CLOEXEC);
    if (fd_ < 0) Fail(errno);
    unlink(path.c_str());
    Write(memory_);
    memory_ = std::vector<std::byte>();
  }
  Write(bytes);
}

void Spill::Write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t size = write(fd_, bytes.data(), bytes.size());
    if (size < 0 && errno != EINTR) Fail(errno);
    bytes = bytes.subspan(std::max<ssize_t>(size, 0));
  }
}

void Spill::Read(std::uint64_t offset, std::span<std::byte> out) const {
  if (fd_ < 0) {
    std::copy_n(memory_.data() + offset, out.size(), out.data());
    return;
  }
  while (!out.empty()) {
    const ssize_t size = pread(fd_, out.data(), out.size(), static_cast<off_t>(offset));
    if (size < 0 && errno == EINTR) continue;
    if (size <= 0) Fail(size == 0 ? EIO : errno);
    offset += size;
    out = out.subspan(size);
  }
}

void Spill::Fail(int error) const {
  throw chainring::Error(
      fmt::format("cannot keep rows in a temporary file in {}: {}; set TMPDIR to a folder with "
                  "room for about twice the input's text, or give --no-shuffle",
                  Printable(folder_), std::generic_category().message(error)));
}

}  // namespace cr::learn
