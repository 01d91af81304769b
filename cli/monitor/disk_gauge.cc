#include "cli/monitor/disk_gauge.h"

#include <chrono>
#include <filesystem>
#include <utility>

namespace cr::cli {
namespace {

namespace fs = std::filesystem;

constexpr auto kInterval = std::chrono::seconds(2);

std::optional<DiskGauge::Reading> Measure(const std::string& folder) {
  std::error_code error;
  const fs::space_info space = fs::space(folder, error);
  if (error) return std::nullopt;
  DiskGauge::Reading reading{.free_bytes = space.available, .size_bytes = space.capacity};
  for (fs::recursive_directory_iterator file(folder, fs::directory_options::skip_permission_denied,
                                             error);
       !error && file != fs::recursive_directory_iterator(); file.increment(error)) {
    std::error_code no_size;  // A folder, or a file that the store has just deleted.
    const std::uintmax_t bytes = file->file_size(no_size);
    if (!no_size) reading.folder_bytes += bytes;
  }
  return reading;
}

}  // namespace

DiskGauge::DiskGauge(std::string folder)
    : folder_(std::move(folder)), thread_([this](const std::stop_token& stop) { Run(stop); }) {}

std::optional<DiskGauge::Reading> DiskGauge::Latest() const {
  const std::scoped_lock lock(mutex_);
  return latest_;
}

void DiskGauge::Run(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    const std::optional<Reading> reading = Measure(folder_);
    std::unique_lock lock(mutex_);
    latest_ = reading;
    wake_.wait_for(lock, stop, kInterval, [] { return false; });
  }
}

}  // namespace cr::cli
