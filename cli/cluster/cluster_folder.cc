#include "cli/cluster/cluster_folder.h"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <tuple>

#include "cli/output/errors.h"
#include "core/base/private_files.h"
#include "transport/stream/address.h"

namespace cr::cli {

namespace fs = std::filesystem;

ClusterFolder::ClusterFolder(std::string path) : path_(std::move(path)) {
  std::error_code error;
  for (fs::directory_iterator entry(path_, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename().string();
    std::uint32_t number = 0;
    std::from_chars(name.data() + name.rfind('-') + 1, name.data() + name.size(), number);
    if (number <= kServersMax && name == ServerName(number)) servers_ = std::max(servers_, number);
  }
  if (error && error != std::errc::no_such_file_or_directory) {
    throw Failure("cannot use {} as a folder: {}", path_, transport::ErrorText(error.value()));
  }
  if (fs::exists(PathOf("FORMAT"), error) && fs::exists(PathOf("LOCK"), error)) {
    throw Failure(
        "the folder {} is the store of one manager or server, not of a whole cluster; choose "
        "another folder, or reach its cluster with --manager",
        path_);
  }
}

std::string ClusterFolder::PathOf(const std::string& name) const {
  return (fs::path(path_) / name).string();
}

std::string ClusterFolder::ServerName(std::uint32_t number) {
  return fmt::format("server-{}", number);
}

void ClusterFolder::Create() const {
  std::error_code error = CreatePrivateFolder(path_);
  if (error) {
    throw Failure("cannot create the folder {}: {}", path_, transport::ErrorText(error.value()));
  }
  for (fs::directory_iterator entry(path_, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string stem = entry->path().stem().string();
    if (stem != ManagerName() && !stem.starts_with("server-")) return;
  }
  // This fails on a volume that belongs to root, which is no reason to stop.
  if (!error) std::ignore = MakePrivate(path_);
}

void ClusterFolder::Reserve(std::uint32_t servers) const {
  if (const std::error_code error = CreatePrivateFolder(PathOf(ServerName(servers)))) {
    throw Failure("cannot write to the folder {}: {}", path_, transport::ErrorText(error.value()));
  }
}

}  // namespace cr::cli
