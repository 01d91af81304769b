#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "learn/chunks/folder_watch.h"
#include "learn/train/schedule.h"
#include "learn/train/train.h"

namespace cr::learn {

// Maps the names of a job's inputs to this process's files. Thread-safe.
class Catalog {
 public:
  struct Entry {
    CutFilePtr file;
    std::uint32_t epoch = 0;
    std::span<const CutFilePtr> earlier;  // A headerless file takes its header from one of these.
  };

  virtual ~Catalog() = default;
  // Reports changed files to the schedule when a scan is due, and is cheap at other times.
  virtual void Refresh(Schedule& schedule) = 0;
  virtual std::optional<Entry> Find(const std::string& input) const = 0;
  virtual bool endless() const = 0;
  // How many files could not even be offered.
  virtual std::uint64_t unreadable() const { return 0; }
};

// Files that are known from the start. Each is an input of the job once an epoch.
class FileCatalog final : public Catalog {
 public:
  FileCatalog(const std::vector<Input>& inputs, const TrainOptions& options, std::uint32_t epochs,
              bool shuffle, const StopCheck& stop);

  void Refresh(Schedule& schedule) override;
  std::optional<Entry> Find(const std::string& input) const override;
  bool endless() const override { return false; }

 private:
  const std::vector<CutFilePtr> files_;
  const std::uint32_t epochs_;
  const std::optional<std::uint64_t> seed_;  // Of the order of the files, if they are shuffled.
  std::mutex mutex_;
  bool offered_ = false;
  std::unordered_map<std::string, Entry> entries_;  // The first Refresh fills it.
};

// The files that appear in folders.
class FolderCatalog final : public Catalog {
 public:
  FolderCatalog(const TrainOptions& options, bool shuffle, const NoticeCallback& notice,
                const StopCheck& stop);

  // Returns the files that are new since the last call, for use before there is a schedule. Refresh
  // still offers those files.
  std::vector<CutFilePtr> Preview();

  void Refresh(Schedule& schedule) override;
  std::optional<Entry> Find(const std::string& input) const override;
  bool endless() const override { return true; }
  std::uint64_t unreadable() const override { return unreadable_; }

 private:
  std::vector<CutFilePtr> ScanIfDue();
  void Tidy(Schedule& schedule);

  mutable std::mutex mutex_;
  FolderWatch watch_;
  std::vector<CutFilePtr> unoffered_;
  Clock::time_point next_scan_;
  Clock::time_point next_tidy_;
  std::uint64_t gone_when_tidy_ = 0;
  std::optional<std::unordered_set<std::string>> known_at_start_;
  std::atomic<std::uint64_t> unreadable_ = 0;
};

}  // namespace cr::learn
