#pragma once

#include <cstdint>
#include <string>

namespace cr::cli {

// The folder of a whole cluster on one machine, as `up` and `--dir` share it: the stores manager/
// and server-1/ to server-N/.
class ClusterFolder {
 public:
  static constexpr std::uint32_t kServersMax = 256;

  // Only reads. Throws if the path cannot be such a folder.
  explicit ClusterFolder(std::string path);

  const std::string& path() const { return path_; }
  // As found on construction; 0 if there is no cluster yet. A store that is missing among them
  // counts, and its server starts empty.
  std::uint32_t servers() const { return servers_; }

  std::string PathOf(const std::string& name) const;
  static std::string ManagerName() { return "manager"; }
  static std::string ServerName(std::uint32_t number);

  // Makes the folder if it is missing. Closes it to other users, unless it also holds things that
  // are not the cluster's; the stores and logs in it are private in any case.
  void Create() const;
  // Records the number of servers before any starts, so that a first start which is cut short does
  // not leave a cluster with fewer servers than replicas.
  void Reserve(std::uint32_t servers) const;

 private:
  std::string path_;
  std::uint32_t servers_ = 0;
};

}  // namespace cr::cli
