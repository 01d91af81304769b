#pragma once

#include <unistd.h>

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include "core/base/status.h"

// The system calls that a store's own files share. Functions that return an int give 0 or an errno.
namespace cr::storage {

// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int fd = -1) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor() {
    if (valid()) close(fd_);
  }

  bool valid() const { return fd_ >= 0; }
  int get() const { return fd_; }

 private:
  int fd_;
};

// Replaces the first `size` bytes of a file.
int Overwrite(int fd, const void* data, std::size_t size, bool sync);
int SyncFolder(const std::string& dir);

// The failures of the store in the folder `dir`.
Status DiskFull(const std::string& dir);
Status SystemFailure(std::string_view verb, const std::string& dir, int error);

}  // namespace cr::storage
