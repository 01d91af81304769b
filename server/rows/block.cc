#include "server/rows/block.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <map>
#include <mutex>
#include <new>
#include <vector>

namespace cr::server {
namespace {

#ifdef __SANITIZE_ADDRESS__
constexpr bool kUseArena = false;  // AddressSanitizer sees overruns only in the heap.
#else
constexpr bool kUseArena = true;
#endif

bool FromArena(std::size_t size) {
  return kUseArena && size <= kPageBytes && size >= kPageBytes - kPageBytes / 16;
}

// Cuts huge pages ("chunks") into pages, and returns a chunk to the kernel once it is all free.
class Arena {
 public:
  // Never destroyed, because blocks may outlive static objects.
  static Arena& Get() {
    static auto* const arena = new Arena;
    return *arena;
  }

  std::byte* Take() {
    const std::lock_guard lock(mutex_);
    if (open_.empty()) {
      if (unused_.empty()) MapRegion();
      open_.emplace(unused_.back(), FreePages{kAllFree});
      unused_.pop_back();
    }
    // Always from the lowest chunk, which gives the others a chance to drain.
    auto& [chunk, pages] = *open_.begin();
    const int number = std::countr_zero(pages.spare != 0 ? pages.spare : pages.free);
    std::byte* page = chunk + number * kPageBytes;
    if (pages.spare != 0) --spare_pages_;
    pages.free &= ~(1U << number);
    pages.spare &= ~(1U << number);
    if (pages.free == 0) open_.erase(open_.begin());
    return page;
  }

  void Give(std::byte* page) {
    const std::size_t offset = reinterpret_cast<std::uintptr_t>(page) % kChunkBytes;
    std::byte* chunk = page - offset;
    const std::lock_guard lock(mutex_);
    FreePages& pages = open_[chunk];
    pages.free |= 1U << (offset / kPageBytes);
    pages.spare |= 1U << (offset / kPageBytes);
    ++spare_pages_;
    // The last open chunk stays, or one page going to and fro would clear a chunk each time.
    if (pages.free != kAllFree || open_.size() == 1) return;
    spare_pages_ -= std::popcount(pages.spare);
    open_.erase(chunk);
    madvise(chunk, kChunkBytes, MADV_DONTNEED);
    madvise(chunk, kChunkBytes, MADV_HUGEPAGE);
    unused_.push_back(chunk);
  }

  std::size_t SpareBytes() {
    const std::lock_guard lock(mutex_);
    return spare_pages_ * kPageBytes;
  }

  void ReleaseSpare() {
    const std::lock_guard lock(mutex_);
    for (auto& [chunk, pages] : open_) {
      // The kernel would otherwise fill the holes again, to make a huge page.
      if (pages.spare != 0) madvise(chunk, kChunkBytes, MADV_NOHUGEPAGE);
      for (; pages.spare != 0; pages.spare &= pages.spare - 1) {
        madvise(chunk + std::countr_zero(pages.spare) * kPageBytes, kPageBytes, MADV_DONTNEED);
      }
    }
    spare_pages_ = 0;
  }

 private:
  static constexpr std::size_t kChunkBytes = 32 * kPageBytes;
  static constexpr std::uint32_t kAllFree = ~std::uint32_t{0};
  // Addresses are reserved many chunks at a time, since a process may have only so many mappings.
  static constexpr std::size_t kRegionChunks = 32;

  // A bit for each page of a chunk.
  struct FreePages {
    std::uint32_t free = 0;
    std::uint32_t spare = 0;  // Those of `free` that were in use, and so are resident.
  };

  void MapRegion() {
    std::size_t size = (kRegionChunks + 1) * kChunkBytes;
    void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) throw std::bad_alloc();
    std::align(kChunkBytes, kRegionChunks * kChunkBytes, start, size);
    // Where the kernel declines, ordinary pages do.
    madvise(start, kRegionChunks * kChunkBytes, MADV_HUGEPAGE);
    for (std::size_t i = kRegionChunks; i-- > 0;) {
      unused_.push_back(static_cast<std::byte*>(start) + i * kChunkBytes);
    }
  }

  std::mutex mutex_;
  std::map<std::byte*, FreePages> open_;  // Chunks with free pages.
  std::vector<std::byte*> unused_;        // Chunks that take no memory.
  std::size_t spare_pages_ = 0;
};

std::byte* Allocate(std::size_t size) {
  if (FromArena(size)) return Arena::Get().Take();
  return static_cast<std::byte*>(operator new (size, std::align_val_t{kCacheLineBytes}));
}

}  // namespace

std::size_t SpareBlockBytes() { return Arena::Get().SpareBytes(); }

void ReleaseSpareBlocks() { Arena::Get().ReleaseSpare(); }

Block::Block(std::size_t size) : memory_(Allocate(size), Release{size}) {}

void Block::Release::operator()(std::byte* memory) const {
  if (FromArena(size)) {
    Arena::Get().Give(memory);
  } else {
    operator delete (memory, std::align_val_t{kCacheLineBytes});
  }
}

}  // namespace cr::server
