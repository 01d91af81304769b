#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

namespace cr::cli {

// Measures a folder and its file system every few seconds, on a thread of its own, so that a disk
// that hangs holds up no scrape. Thread-safe.
class DiskGauge {
 public:
  struct Reading {
    std::uint64_t folder_bytes = 0;
    std::uint64_t free_bytes = 0;
    std::uint64_t size_bytes = 0;
  };

  explicit DiskGauge(std::string folder);

  // Nothing until the folder exists.
  std::optional<Reading> Latest() const;

 private:
  void Run(const std::stop_token& stop);

  const std::string folder_;
  mutable std::mutex mutex_;
  std::condition_variable_any wake_;
  std::optional<Reading> latest_;
  std::jthread thread_;
};

}  // namespace cr::cli
