#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "core/base/types.h"

namespace cr::cli {

// The folder, within the current one, of a job that was given none.
std::string JobFolderName(ClusterId cluster);

// The store of one launched manager or server. A job's stores lie as in a ClusterFolder, so that
// --dir opens them afterwards. Throws as commands do.
class LaunchFolder {
 public:
  static LaunchFolder ForManager(const std::string& job_folder);
  // Takes the first store that no other process has.
  static LaunchFolder ForServer(const std::string& job_folder);
  LaunchFolder(const LaunchFolder&) = delete;
  LaunchFolder& operator=(const LaunchFolder&) = delete;
  // Call it only once the store is closed. It removes the store, or else says `note`.
  ~LaunchFolder();

  const std::string& path() const { return path_; }

  // The job's folder goes with its last store.
  void RemoveAtEnd(bool remove) { remove_ = remove; }
  void SayAtEnd(std::string note) { note_ = std::move(note); }

 private:
  LaunchFolder(std::string path, int claim) : path_(std::move(path)), claim_(claim) {}

  std::string path_;
  int claim_;  // The locked file that keeps other servers off the store, or -1.
  bool remove_ = false;
  std::string note_;
};

// Tells a user how to open the tables of a job that had this many servers.
std::string HowToOpen(const std::string& job_folder, std::uint32_t servers);

}  // namespace cr::cli
