#include "cli/cluster/launch_folder.h"

#include <absl/strings/str_replace.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>

#include "cli/cluster/cluster_folder.h"
#include "cli/output/errors.h"
#include "cli/output/terminal.h"
#include "core/base/private_files.h"
#include "transport/stream/address.h"

namespace cr::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kClaimEnding = ".claim";

chainring::Error CannotWrite(const std::string& path, int error) {
  return Failure("cannot write to {}: {}; give --dir with a folder to keep the job's tables in",
                 path, transport::ErrorText(error));
}

ClusterFolder MakeJobFolder(const std::string& path) {
  ClusterFolder folder(fs::absolute(path).string());
  if (const std::error_code error = CreatePrivateFolder(folder.path())) {
    throw CannotWrite(fs::path(folder.path()).parent_path(), error.value());
  }
  return folder;
}

}  // namespace

std::string JobFolderName(ClusterId cluster) {
  return fmt::format("chainring-job-{:016x}", Raw(cluster));
}

LaunchFolder LaunchFolder::ForManager(const std::string& job_folder) {
  return {MakeJobFolder(job_folder).PathOf(ClusterFolder::ManagerName()), -1};
}

LaunchFolder LaunchFolder::ForServer(const std::string& job_folder) {
  const ClusterFolder folder = MakeJobFolder(job_folder);
  for (std::uint32_t number = 1;; ++number) {
    const std::string path = folder.PathOf(ClusterFolder::ServerName(number));
    const int claim =
        open((path + kClaimEnding).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (claim < 0) throw CannotWrite(path, errno);
    if (flock(claim, LOCK_EX | LOCK_NB) == 0) return {path, claim};
    const int error = errno;
    close(claim);
    if (error != EWOULDBLOCK) throw CannotWrite(path, error);
  }
}

LaunchFolder::~LaunchFolder() {
  if (remove_) {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
    fs::remove(path_ + kClaimEnding, ignored);
    rmdir(fs::path(path_).parent_path().c_str());
  } else if (!note_.empty()) {
    Note(note_);
  }
  if (claim_ >= 0) close(claim_);
}

std::string HowToOpen(const std::string& job_folder, std::uint32_t servers) {
  const ClusterFolder folder(fs::absolute(job_folder).string());
  bool whole = true;
  for (std::uint32_t number = 1; number <= servers; ++number) {
    std::error_code ignored;
    whole &= fs::exists(folder.PathOf(ClusterFolder::ServerName(number)), ignored);
  }
  const std::string gather = fmt::format(
      "first copy all servers' folders into it, as server-1 to server-{}, and ", servers);
  return fmt::format("{}open them with: chainring table list --dir '{}'", whole ? "" : gather,
                     absl::StrReplaceAll(folder.path(), {{"'", "'\\''"}}));
}

}  // namespace cr::cli
