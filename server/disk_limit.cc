#include "server/disk_limit.h"

#include <algorithm>
#include <filesystem>

#include "core/base/limits.h"

namespace cr::server {

DiskGauge MakeDiskGauge(std::string dir) {
  return [path = std::filesystem::path(std::move(dir))](std::uint64_t needed, bool was_full) {
    std::error_code error;
    const std::filesystem::space_info space = std::filesystem::space(path, error);
    if (error) return was_full;
    // This is room for a few files of the log, and for other programs.
    const std::uint64_t reserve = std::clamp<std::uint64_t>(
        space.capacity / 1024, std::min<std::uint64_t>(space.capacity / 8, 128 * kMiB),
        4096 * kMiB);
    // A disk that was full needs a margin, or it would be full again after one push.
    return space.available < needed + reserve + (was_full ? reserve / 4 : 0);
  };
}

}  // namespace cr::server
