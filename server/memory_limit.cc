#include "server/memory_limit.h"

#include <fcntl.h>
#include <link.h>
#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <mutex>
#include <span>

#include "core/base/buffer_pool.h"
#include "server/cold/cold_layer.h"
#include "server/rows/block.h"
#include "storage/rocks_disk.h"
#include "transport/shared_memory/quota.h"

namespace cr::server {
namespace {

using Clock = std::chrono::steady_clock;

// A process with no rows takes about 25 MiB, most of it libraries.
constexpr std::uint64_t kLimitMin = 48 * kMiB;
// What a ColdStore takes, besides its cache, once it is in use: code, threads and buffers.
constexpr std::int64_t kColdStoreBytes = 16 * kMiB;
constexpr auto kReleaseInterval = std::chrono::milliseconds(250);

// Rows stop growing this far below the limit. The rest is for short-lived memory: frames, deltas
// on their way, and RocksDB's write buffers.
std::int64_t Headroom(std::uint64_t limit) {
  return static_cast<std::int64_t>(std::min(limit / 4, 256 * kMiB + limit / 32));
}

// The rows that wait to be written to the ColdStore, in all lanes.
std::uint64_t ColdLayersBytesMax(std::uint64_t limit) { return std::min(limit / 8, 512 * kMiB); }

// Returns zero if the process's resident memory cannot be read.
std::int64_t ResidentBytes() {
  static const int statm = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
  std::array<char, 128> text{};
  std::int64_t pages = 0;
  if (pread(statm, text.data(), text.size() - 1, 0) > 0)
    std::sscanf(text.data(), "%*d %ld", &pages);
  return pages * sysconf(_SC_PAGESIZE);
}

// Half of the libraries' resident pages are needed only to start. Those in use come back at once.
void ReleaseStartupPages() {
  const auto release = [](dl_phdr_info* library, std::size_t, void*) {
    const auto page = static_cast<std::uintptr_t>(sysconf(_SC_PAGESIZE));
    for (const auto& segment : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
      if (segment.p_type != PT_LOAD || (segment.p_flags & PF_W) != 0) continue;
      const std::uintptr_t start = library->dlpi_addr + segment.p_vaddr;
      const std::uintptr_t first = (start + page - 1) / page * page;
      const std::uintptr_t end = (start + segment.p_filesz) / page * page;
      // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as integers.
      if (first < end) madvise(reinterpret_cast<void*>(first), end - first, MADV_DONTNEED);
    }
    return 0;
  };
  dl_iterate_phdr(release, nullptr);
}

// Measures how much more memory rows may take. Thread-safe.
//
// The layers and the cache of cold rows count as if they were always full. They fill only once rows
// move out, when it would be too late to make room for them.
class Gauge {
 public:
  Gauge(std::uint64_t limit, const storage::ColdStore& cold)
      : limit_(static_cast<std::int64_t>(limit)),
        headroom_(Headroom(limit)),
        cold_reserve_(static_cast<std::int64_t>(ColdLayersBytesMax(limit) + ColdCacheBytes(limit))),
        cold_(cold) {}

  std::int64_t Free() {
    const std::int64_t full = limit_ - headroom_;
    std::int64_t free = full - Used();
    if (free < headroom_ / 4 && ReleaseIdle()) free = full - Used();
    return free > 0 ? free : std::min<std::int64_t>(free + headroom_ / 4, 0);
  }

 private:
  // Frames in shared memory have their own part of the headroom, and must not pass for rows.
  std::int64_t Used() const {
    const auto spare = static_cast<std::int64_t>(SpareBlockBytes());
    const std::int64_t resident =
        ResidentBytes() - static_cast<std::int64_t>(transport::shared_memory::ResidentBytes());
    if (spare > 0 && resident > limit_ - headroom_) ReleaseSpareBlocks();
    const std::size_t cache = cold_.CacheBytes();
    const auto cold = static_cast<std::int64_t>(ColdLayerBytes() + cache);
    const std::int64_t unopened = cache == 0 ? std::min(limit_ / 10, kColdStoreBytes) : 0;
    return resident - spare + std::max<std::int64_t>(cold_reserve_ - cold, 0) + unopened;
  }

  // Freed memory that is kept for reuse must not pass for rows.
  bool ReleaseIdle() {
    const Clock::time_point now = Clock::now();
    Clock::time_point last = released_;
    if (now - last < kReleaseInterval || !released_.compare_exchange_strong(last, now))
      return false;
    std::call_once(started_, ReleaseStartupPages);
    EmptyPool();
    malloc_trim(0);
    return true;
  }

  const std::int64_t limit_;
  const std::int64_t headroom_;
  const std::int64_t cold_reserve_;
  const storage::ColdStore& cold_;
  std::atomic<Clock::time_point> released_;
  std::once_flag started_;
};

}  // namespace

std::size_t DiskBufferBytes(std::uint64_t limit) {
  if (limit == 0) return storage::kBufferBytes;
  return std::min<std::size_t>(storage::kBufferBytes, Headroom(limit) / 24);
}

// More would speed up reads of cold rows, but under a small limit it leaves too few rows in memory.
std::size_t ColdCacheBytes(std::uint64_t limit) {
  return limit == 0 ? storage::kColdCacheBytes : limit / 16;
}

MemoryGauge MakeMemoryGauge(std::uint64_t limit, const storage::ColdStore& cold) {
  if (limit == 0) return nullptr;
  const auto gauge = std::make_shared<Gauge>(std::min<std::uint64_t>(limit, INT64_MAX / 4), cold);
  return [gauge] { return gauge->Free(); };
}

Status LimitBuffers(std::uint64_t limit, std::uint32_t lanes, Tuning& tuning) {
  if (limit == 0) return Ok();
  if (limit < kLimitMin) {
    return Fail(Code::kInvalidArgument, "--memory-limit must be at least {}M", kLimitMin / kMiB);
  }
  if (ResidentBytes() == 0) {
    return Fail(Code::kFailedPrecondition, "a memory limit needs /proc/self/statm");
  }
  const auto headroom = static_cast<std::size_t>(Headroom(limit));
  // What one thread's heap has free is of no use to another, which a small limit cannot afford.
  if (limit < 1024 * kMiB)
    mallopt(M_ARENA_MAX, 2);  // NOLINT(concurrency-mt-unsafe): no threads yet.
  LimitPool(headroom / 4);
  transport::shared_memory::LimitResidentBytes(headroom / 4);
  tuning.held_bytes_max = std::min(tuning.held_bytes_max, headroom / 2 / lanes);
  tuning.unread_bytes_max = std::min(tuning.unread_bytes_max, headroom / 4 / lanes);
  tuning.kept_bytes_max = std::min(tuning.kept_bytes_max, headroom / 8 / lanes);
  tuning.kept_pull_bytes_max = std::min(tuning.kept_pull_bytes_max, headroom / 8 / lanes);
  tuning.earlier_rows_bytes_max = std::min(tuning.earlier_rows_bytes_max, headroom / 8 / lanes);
  tuning.slot_bytes_max = std::min(tuning.slot_bytes_max, headroom);
  tuning.missed_memory_bytes_max = std::min(tuning.missed_memory_bytes_max, headroom / 8 / lanes);
  tuning.request_bytes = headroom / 4 / lanes;
  // Buffers alone often take a full server a little over, which must not slow its clients down.
  tuning.overage_bytes_max = headroom / 8;
  tuning.transit_bytes = headroom / 8;
  tuning.cold_batch_bytes = std::min<std::size_t>(ColdLayersBytesMax(limit) / 2 / lanes, 64 * kMiB);
  return Ok();
}

}  // namespace cr::server
