#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "learn/chunks/chunks.h"
#include "learn/text/options.h"

namespace cr::learn {

// Finds the files that appear in folders and their subfolders, once they are complete: they have
// stayed unchanged for a while, and nobody is known to be writing them. It remembers only the files
// that are there, and warns of what it cannot read. Not thread-safe.
class FolderWatch {
 public:
  // Throws InvalidArgument unless all are folders that can be read.
  static void CheckFolders(std::span<const std::string> folders);

  FolderWatch(std::vector<std::string> folders, Clock::duration settle, CutOptions cutting,
              NoticeCallback notice);

  // Returns the files that have become complete since the last scan, in order of name.
  std::vector<CutFilePtr> Scan(Clock::time_point now);

  // Null unless a complete file had that id, or that old id, at the last scan.
  CutFilePtr Find(const std::string& id) const;
  // Returns both ids of all files of the last scan, including those that only another process may
  // consider complete. Returns none if that scan may have missed a file that an earlier scan saw.
  std::vector<std::string> Ids() const;
  // How many complete files have gone or changed so far, and how many could not be opened.
  std::uint64_t gone() const { return gone_; }
  std::uint64_t unreadable() const { return unreadable_; }

 private:
  struct Stamp {
    std::int64_t bytes = -1;
    std::int64_t changed_ns = 0;

    bool operator==(const Stamp&) const = default;
  };
  struct Entry {
    std::string label;
    Stamp stamp;
    Clock::time_point since;  // When the file was first seen with that stamp.
    std::uint64_t scan = 0;   // The last scan that saw the file.
    CutFilePtr cut;           // Set once the file is complete.
    std::string earlier_id;   // Set if the file has been complete before.
    bool warned = false;
  };

  void List(const std::string& folder, const std::string& prefix, Clock::time_point now);
  bool Complete(const std::string& path, Entry& entry);
  void Retire(Entry& entry);
  void Warn(const std::string& line) const;

  const std::vector<std::string> folders_;
  const Clock::duration settle_;
  const CutOptions cutting_;
  const NoticeCallback notice_;
  std::map<std::string, Entry> entries_;          // By path.
  std::multimap<std::string, CutFilePtr> by_id_;  // Two folders may hold the same file.
  std::uint64_t scans_ = 0;
  std::string trouble_;  // What the last scan could not list, if anything.
  bool missed_ = false;  // More than a subfolder that is closed to us, such as lost+found.
  std::uint64_t gone_ = 0;
  std::uint64_t unreadable_ = 0;
};

}  // namespace cr::learn
