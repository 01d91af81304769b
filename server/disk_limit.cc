#include "server/disk_limit.h"

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <memory>

#include "core/base/limits.h"

namespace cr::server {

std::function<bool()> MakeDiskGauge(std::string dir) {
  return
      [path = std::filesystem::path(std::move(dir)), full = std::make_shared<std::atomic<bool>>()] {
        std::error_code error;
        const std::filesystem::space_info space = std::filesystem::space(path, error);
        if (error) return full->load();
        // This is room for a few files of the log and one compaction.
        const std::uint64_t reserve = std::clamp<std::uint64_t>(
            space.capacity / 1024, std::min<std::uint64_t>(space.capacity / 8, 128 * kMiB),
            4096 * kMiB);
        // A disk that was full needs a margin, or it would be full again after one push.
        return *full = space.available < reserve + (*full ? reserve / 4 : 0);
      };
}

}  // namespace cr::server
