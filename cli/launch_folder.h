#pragma once

#include <string>

namespace cr::cli {

// The store of one launched manager or server. Under a --dir the stores lie as in a ClusterFolder;
// without one, each is in a temporary folder that goes with this. Throws as commands do.
class LaunchFolder {
 public:
  enum class For { kManager, kServer };

  // A server takes the first store that no other process has.
  LaunchFolder(const std::string& dir, For whom);
  LaunchFolder(const LaunchFolder&) = delete;
  LaunchFolder& operator=(const LaunchFolder&) = delete;
  ~LaunchFolder();

  const std::string& path() const { return path_; }

 private:
  std::string path_;
  bool temporary_;
  int claim_ = -1;
};

}  // namespace cr::cli
