#include "storage/system_file.h"

#include <fcntl.h>

#include <cerrno>
#include <system_error>

namespace cr::storage {

Status DiskFull(const std::string& dir) {
  return Fail(Code::kResourceExhausted,
              "the disk that holds the folder {} is full; free some space and start again", dir);
}

Status SystemFailure(std::string_view verb, const std::string& dir, int error) {
  if (error == ENOSPC || error == EDQUOT) return DiskFull(dir);
  return Fail(Code::kFailedPrecondition, "cannot {} the folder {}: {}", verb, dir,
              std::generic_category().message(error));
}

int Overwrite(int fd, const void* data, std::size_t size, bool sync) {
  const ssize_t written = pwrite(fd, data, size, 0);
  if (written < 0) return errno;
  if (static_cast<std::size_t>(written) != size) return ENOSPC;
  return sync && fdatasync(fd) != 0 ? errno : 0;
}

int SyncFolder(const std::string& dir) {
  const int fd = open(dir.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (fd < 0) return errno;
  // Some file systems cannot sync a folder.
  const int error = fsync(fd) == 0 || errno == EINVAL ? 0 : errno;
  close(fd);
  return error;
}

}  // namespace cr::storage
