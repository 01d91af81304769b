#include "server/memory_limit.h"

#include <fcntl.h>
#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdio>

#include "core/base/buffer_pool.h"
#include "server/rows/block.h"
#include "storage/rocks_disk.h"
#include "transport/shared_memory/quota.h"

namespace cr::server {
namespace {

using Clock = std::chrono::steady_clock;

// A process with no rows takes about 25 MiB, most of it libraries.
constexpr std::uint64_t kLimitMin = 48 * kMiB;
constexpr auto kReleaseInterval = std::chrono::milliseconds(250);

// Rows stop growing this far below the limit. The rest is for short-lived memory: frames, deltas
// on their way, and RocksDB's write buffers.
std::int64_t Headroom(std::uint64_t limit) {
  return static_cast<std::int64_t>(std::min(limit / 4, 256 * kMiB + limit / 32));
}

// Measures how much more memory rows may take. Thread-safe.
class Gauge {
 public:
  explicit Gauge(std::uint64_t limit)
      : headroom_(Headroom(limit)),
        full_(static_cast<std::int64_t>(std::min<std::uint64_t>(limit, INT64_MAX / 4)) - headroom_),
        statm_(open("/proc/self/statm", O_RDONLY | O_CLOEXEC)) {}
  Gauge(const Gauge&) = delete;
  ~Gauge() {
    if (statm_ >= 0) close(statm_);
  }

  // Returns zero if the process's resident memory cannot be read.
  std::int64_t Resident() const {
    std::array<char, 128> text{};
    std::int64_t pages = 0;
    if (pread(statm_, text.data(), text.size() - 1, 0) > 0)
      std::sscanf(text.data(), "%*d %ld", &pages);
    return pages * sysconf(_SC_PAGESIZE);
  }

  std::int64_t Free() {
    std::int64_t free = full_ - Used();
    if (free < headroom_ / 4 && ReleaseIdle()) free = full_ - Used();
    return free > 0 ? free : std::min<std::int64_t>(free + headroom_ / 2, 0);
  }

 private:
  // Frames in shared memory have their own part of the headroom, and must not pass for rows.
  std::int64_t Used() const {
    return Resident() -
           static_cast<std::int64_t>(SpareBlockBytes() + transport::shared_memory::ResidentBytes());
  }

  // Freed memory that is kept for reuse must not pass for rows.
  bool ReleaseIdle() {
    const Clock::time_point now = Clock::now();
    Clock::time_point last = released_;
    if (now - last < kReleaseInterval || !released_.compare_exchange_strong(last, now))
      return false;
    EmptyPool();
    malloc_trim(0);
    return true;
  }

  const std::int64_t headroom_;
  const std::int64_t full_;
  const int statm_;
  std::atomic<Clock::time_point> released_;
};

}  // namespace

std::size_t DiskBufferBytes(std::uint64_t limit) {
  if (limit == 0) return storage::kBufferBytes;
  return std::min<std::size_t>(storage::kBufferBytes, Headroom(limit) / 24);
}

Status LimitMemory(std::uint64_t limit, std::uint32_t lanes, LaneOptions& options) {
  if (limit < kLimitMin) {
    return Fail(Code::kInvalidArgument, "--memory-limit must be at least {}M", kLimitMin / kMiB);
  }
  const auto gauge = std::make_shared<Gauge>(limit);
  if (gauge->Resident() == 0) {
    return Fail(Code::kFailedPrecondition, "--memory-limit needs /proc/self/statm");
  }
  options.memory = [gauge] { return gauge->Free(); };

  const auto headroom = static_cast<std::size_t>(Headroom(limit));
  LimitPool(headroom / 4);
  transport::shared_memory::LimitResidentBytes(headroom / 4);
  Tuning& tuning = options.tuning;
  tuning.held_bytes_max = std::min(tuning.held_bytes_max, headroom / 4 / lanes);
  tuning.unread_bytes_max = std::min(tuning.unread_bytes_max, headroom / 4 / lanes);
  tuning.kept_bytes_max = std::min(tuning.kept_bytes_max, headroom / 8 / lanes);
  tuning.slot_bytes_max = std::min(tuning.slot_bytes_max, headroom);
  return Ok();
}

}  // namespace cr::server
