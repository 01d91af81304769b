#include "core/base/buffer_pool.h"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <chrono>
#include <cstdint>
#include <mutex>
#include <new>
#include <utility>
#include <vector>

#include "core/base/limits.h"

namespace cr {
namespace {

#ifdef __SANITIZE_ADDRESS__
// Reuse would hide a use after free, and overruns are seen only in the heap.
constexpr std::size_t kKeptBytesMax = 0;
constexpr std::size_t kMappedBytesMin = SIZE_MAX;
#else
constexpr std::size_t kKeptBytesMax = 1024 * kMiB;
// Blocks this large are mapped, since the heap might never return them to the system.
constexpr std::size_t kMappedBytesMin = 128 * kKiB;
#endif
constexpr std::size_t kHugePageBytes = 2 * kMiB;
// A huge page is resident as a whole, even under a buffer that fills half of it. A process whose
// pool is limited to less than this cannot afford that.
constexpr std::size_t kKeptBytesMinForHugePages = 64 * kMiB;
constexpr std::align_val_t kCacheLine{64};
constexpr std::chrono::seconds kTrimInterval{30};

std::byte* Allocate(std::size_t size, bool huge_pages) {
  if (size < kMappedBytesMin) return static_cast<std::byte*>(::operator new(size, kCacheLine));
  const std::size_t slack = size < kHugePageBytes || !huge_pages ? 0 : kHugePageBytes;
  void* mapped =
      mmap(nullptr, size + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) throw std::bad_alloc();
  auto* start = static_cast<std::byte*>(mapped);
  if (slack == 0) return start;
  const std::size_t before = -reinterpret_cast<std::uintptr_t>(start) % kHugePageBytes;
  if (before != 0) munmap(start, before);
  munmap(start + before + size, slack - before);
  // A failure is harmless: the block then has ordinary pages.
  madvise(start + before, size, MADV_HUGEPAGE);
  return start + before;
}

void Release(std::byte* memory, std::size_t size) {
  if (size < kMappedBytesMin) {
    ::operator delete(memory, kCacheLine);
  } else {
    munmap(memory, size);
  }
}

// The kept blocks of one size. The newest is reused first, since it is the likeliest to be cached.
struct FreeList {
  std::vector<std::byte*> blocks;
  std::size_t idle = 0;  // The first `idle` blocks have not been used since the last trim.
};

struct Pool {
  // The pool is never destroyed, because buffers may outlive static destructors.
  static Pool& Get() {
    static Pool* const pool = [] {
      // A forked child that frees a buffer must not find the lock held by a thread that it lacks.
      const auto unlock = [] { Get().mutex.unlock(); };
      pthread_atfork([] { Get().mutex.lock(); }, unlock, unlock);
      return new Pool;
    }();
    return *pool;
  }

  std::mutex mutex;
  std::array<FreeList, 64> free_lists;  // The index is the logarithm of the block size.
  std::size_t kept_bytes = 0;
  std::size_t kept_bytes_max = kKeptBytesMax;
  std::atomic<std::chrono::steady_clock::time_point> trimmed;
};

enum class Blocks { kIdle, kAll };

void ReleaseBlocks(Pool& pool, Blocks which) {
  std::vector<std::pair<std::byte*, std::size_t>> unneeded;
  {
    const std::lock_guard lock(pool.mutex);
    for (std::size_t bits = 0; bits < pool.free_lists.size(); ++bits) {
      FreeList& list = pool.free_lists[bits];
      const std::size_t size = std::size_t{1} << bits;
      if (which == Blocks::kAll) list.idle = list.blocks.size();
      const auto end = list.blocks.begin() + static_cast<std::ptrdiff_t>(list.idle);
      for (auto at = list.blocks.begin(); at != end; ++at) unneeded.emplace_back(*at, size);
      list.blocks.erase(list.blocks.begin(), end);
      pool.kept_bytes -= list.idle * size;
      list.idle = list.blocks.size();
    }
  }
  for (const auto& [memory, size] : unneeded) Release(memory, size);
}

}  // namespace

std::byte* TakeFromPool(std::size_t size) {
  Pool& pool = Pool::Get();
  bool huge_pages = false;
  {
    const std::lock_guard lock(pool.mutex);
    huge_pages = pool.kept_bytes_max >= kKeptBytesMinForHugePages;
    FreeList& list = pool.free_lists[std::countr_zero(size)];
    if (!list.blocks.empty()) {
      std::byte* memory = list.blocks.back();
      list.blocks.pop_back();
      list.idle = std::min(list.idle, list.blocks.size());
      pool.kept_bytes -= size;
      return memory;
    }
  }
  return Allocate(size, huge_pages);
}

void GiveToPool(std::byte* memory, std::size_t size) {
  Pool& pool = Pool::Get();
  {
    const std::lock_guard lock(pool.mutex);
    if (pool.kept_bytes + size <= pool.kept_bytes_max) {
      pool.free_lists[std::countr_zero(size)].blocks.push_back(memory);
      pool.kept_bytes += size;
      return;
    }
  }
  Release(memory, size);
}

void TrimPool() {
  Pool& pool = Pool::Get();
  const auto now = std::chrono::steady_clock::now();
  auto last = pool.trimmed.load();
  if (now - last < kTrimInterval || !pool.trimmed.compare_exchange_strong(last, now)) return;
  ReleaseBlocks(pool, Blocks::kIdle);
}

void EmptyPool() { ReleaseBlocks(Pool::Get(), Blocks::kAll); }

void LimitPool(std::size_t bytes) {
  Pool& pool = Pool::Get();
  const std::lock_guard lock(pool.mutex);
  pool.kept_bytes_max = std::min(bytes, kKeptBytesMax);
}

}  // namespace cr
