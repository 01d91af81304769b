#include "cli/launch_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>

#include "cli/cluster_folder.h"
#include "cli/errors.h"
#include "transport/address.h"

namespace cr::cli {

namespace fs = std::filesystem;

LaunchFolder::LaunchFolder(const std::string& dir, For whom) : temporary_(dir.empty()) {
  const auto cannot_write = [this](int error) {
    return Failure("cannot write to {}: {}", path_, transport::ErrorText(error));
  };
  if (temporary_) {
    path_ = (fs::temp_directory_path() / "chainring-launch-XXXXXX").string();
    if (mkdtemp(path_.data()) == nullptr) throw cannot_write(errno);
    return;
  }
  const ClusterFolder folder(dir);
  path_ = folder.PathOf(ClusterFolder::ManagerName());
  if (whom == For::kManager) return;
  std::error_code ignored;  // It shows as the claim's failure.
  fs::create_directories(dir, ignored);
  for (std::uint32_t number = 1;; ++number) {
    path_ = folder.PathOf(ClusterFolder::ServerName(number));
    claim_ = open((path_ + ".claim").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (claim_ < 0) throw cannot_write(errno);
    if (flock(claim_, LOCK_EX | LOCK_NB) == 0) return;
    const int error = errno;
    close(claim_);
    if (error != EWOULDBLOCK) throw cannot_write(error);
  }
}

LaunchFolder::~LaunchFolder() {
  if (claim_ >= 0) close(claim_);
  std::error_code ignored;
  if (temporary_) fs::remove_all(path_, ignored);
}

}  // namespace cr::cli
