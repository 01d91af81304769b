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
// From the heap, these might never go back to the system.
constexpr std::size_t kMappedBytesMin = 128 * kKiB;
#endif
constexpr std::size_t kHugePageBytes = 2 * kMiB;
constexpr std::align_val_t kCacheLine{64};
constexpr std::chrono::seconds kTrimInterval{30};

std::byte* Allocate(std::size_t size) {
  if (size < kMappedBytesMin) return static_cast<std::byte*>(::operator new(size, kCacheLine));
  const std::size_t slack = size < kHugePageBytes ? 0 : kHugePageBytes;
  void* mapped =
      mmap(nullptr, size + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) throw std::bad_alloc();
  auto* start = static_cast<std::byte*>(mapped);
  if (slack == 0) return start;
  const std::size_t before = -reinterpret_cast<std::uintptr_t>(start) % kHugePageBytes;
  if (before != 0) munmap(start, before);
  munmap(start + before + size, slack - before);
  // Where the kernel declines, ordinary pages do.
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

// The kept blocks of one size. The last to come is the first to go, being the likeliest cached.
struct Shelf {
  std::vector<std::byte*> blocks;
  std::size_t idle = 0;  // How many, from the first, have lain there since the last trim.
};

struct Pool {
  // Never destroyed, because buffers may outlive static destructors.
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
  std::array<Shelf, 64> shelves;  // By the logarithm of the size.
  std::size_t kept_bytes = 0;
  std::size_t kept_bytes_max = kKeptBytesMax;
  std::atomic<std::chrono::steady_clock::time_point> trimmed;
};

// The idle ones, or all.
void ReleaseBlocks(Pool& pool, bool all) {
  std::vector<std::pair<std::byte*, std::size_t>> unneeded;
  {
    const std::lock_guard lock(pool.mutex);
    for (std::size_t bits = 0; bits < pool.shelves.size(); ++bits) {
      Shelf& shelf = pool.shelves[bits];
      const std::size_t size = std::size_t{1} << bits;
      if (all) shelf.idle = shelf.blocks.size();
      const auto end = shelf.blocks.begin() + static_cast<std::ptrdiff_t>(shelf.idle);
      for (auto at = shelf.blocks.begin(); at != end; ++at) unneeded.emplace_back(*at, size);
      shelf.blocks.erase(shelf.blocks.begin(), end);
      pool.kept_bytes -= shelf.idle * size;
      shelf.idle = shelf.blocks.size();
    }
  }
  for (const auto& [memory, size] : unneeded) Release(memory, size);
}

}  // namespace

std::byte* TakeFromPool(std::size_t size) {
  Pool& pool = Pool::Get();
  {
    const std::lock_guard lock(pool.mutex);
    Shelf& shelf = pool.shelves[std::countr_zero(size)];
    if (!shelf.blocks.empty()) {
      std::byte* memory = shelf.blocks.back();
      shelf.blocks.pop_back();
      shelf.idle = std::min(shelf.idle, shelf.blocks.size());
      pool.kept_bytes -= size;
      return memory;
    }
  }
  return Allocate(size);
}

void GiveToPool(std::byte* memory, std::size_t size) {
  Pool& pool = Pool::Get();
  {
    const std::lock_guard lock(pool.mutex);
    if (pool.kept_bytes + size <= pool.kept_bytes_max) {
      pool.shelves[std::countr_zero(size)].blocks.push_back(memory);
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
  ReleaseBlocks(pool, false);
}

void EmptyPool() { ReleaseBlocks(Pool::Get(), true); }

void LimitPool(std::size_t bytes) {
  Pool& pool = Pool::Get();
  const std::lock_guard lock(pool.mutex);
  pool.kept_bytes_max = std::min(bytes, kKeptBytesMax);
}

}  // namespace cr
