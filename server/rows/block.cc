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
      open_.emplace(unused_.back(), kAllFree);
      unused_.pop_back();
    }
    if (spare_pages_ > 0) --spare_pages_;
    // Always from the lowest chunk, which gives the others a chance to drain.
    auto& [chunk, free] = *open_.begin();
    std::byte* page = chunk + std::countr_zero(free) * kPageBytes;
    free &= free - 1;
    if (free == 0) open_.erase(open_.begin());
    return page;
  }

  void Give(std::byte* page) {
    const std::size_t offset = reinterpret_cast<std::uintptr_t>(page) % kChunkBytes;
    std::byte* chunk = page - offset;
    const std::lock_guard lock(mutex_);
    std::uint32_t& free = open_[chunk];
    free |= std::uint32_t{1} << (offset / kPageBytes);
    ++spare_pages_;
    // The last open chunk stays, or one page going to and fro would clear a chunk each time.
    if (free != kAllFree || open_.size() == 1) return;
    open_.erase(chunk);
    spare_pages_ -= std::min(spare_pages_, kChunkBytes / kPageBytes);
    madvise(chunk, kChunkBytes, MADV_DONTNEED);
    unused_.push_back(chunk);
  }

  std::size_t SpareBytes() {
    const std::lock_guard lock(mutex_);
    return spare_pages_ * kPageBytes;
  }

 private:
  static constexpr std::size_t kChunkBytes = 32 * kPageBytes;
  static constexpr std::uint32_t kAllFree = ~std::uint32_t{0};
  // Addresses are reserved many chunks at a time, since a process may have only so many mappings.
  static constexpr std::size_t kRegionChunks = 32;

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
  std::map<std::byte*, std::uint32_t> open_;  // Chunks with free pages, and a bit for each.
  std::vector<std::byte*> unused_;            // Chunks that take no memory.
  std::size_t spare_pages_ = 0;               // Those of `open_` that were once in use, or fewer.
};

std::byte* Allocate(std::size_t size) {
  if (FromArena(size)) return Arena::Get().Take();
  return static_cast<std::byte*>(operator new (size, std::align_val_t{kCacheLineBytes}));
}

}  // namespace

std::size_t SpareBlockBytes() { return Arena::Get().SpareBytes(); }

Block::Block(std::size_t size) : memory_(Allocate(size), Release{size}) {}

void Block::Release::operator()(std::byte* memory) const {
  if (FromArena(size)) {
    Arena::Get().Give(memory);
  } else {
    operator delete (memory, std::align_val_t{kCacheLineBytes});
  }
}

}  // namespace cr::server
