#include "core/base/arena.h"

#include <pthread.h>
#include <sys/mman.h>

#include <atomic>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <mutex>
#include <system_error>
#include <utility>
#include <vector>

#include "core/base/check.h"

namespace cr {
namespace {

// The pointer changes only under Process::mutex.
constinit std::atomic<Arena*> preferred = nullptr;

std::size_t WholePages(std::size_t size) {
  return (size + Arena::kPageBytes - 1) & ~(Arena::kPageBytes - 1);
}

std::byte* Map(std::size_t size, void* at = nullptr) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at != nullptr ? MAP_FIXED : 0);
  void* memory = mmap(at, size, PROT_READ | PROT_WRITE, flags, -1, 0);
  return memory == MAP_FAILED ? nullptr : static_cast<std::byte*>(memory);
}

Status MapFailure(int error) {
  return {Code::kResourceExhausted, std::generic_category().message(error)};
}

}  // namespace

// Lists the process's arenas, of which there is seldom more than one. They share one lock, which a
// fork holds so that the child never sees a free list half changed.
struct Arena::Process {
  // The list is never destroyed, because buffers may outlive static destructors.
  static Process& Get() {
    static Process* const process = [] {
      CR_CHECK(pthread_atfork(BeforeFork, InParent, InChild) == 0);
      return new Process;
    }();
    return *process;
  }

  static void BeforeFork() {
    Get().mutex.lock();
    for (Arena* arena : Get().arenas) {
      arena->for_child_ = Map(arena->size());
      if (arena->for_child_ != nullptr) arena->CopyBlocksInUse(arena->for_child_);
    }
  }

  static void InParent() {
    for (Arena* arena : Get().arenas) {
      if (arena->for_child_ != nullptr) munmap(arena->for_child_, arena->size());
    }
    Get().mutex.unlock();
  }

  // Where there was no memory for the copy, the child finds zeros.
  static void InChild() {
    for (Arena* arena : Get().arenas) {
      const std::size_t size = arena->size();
      if (arena->for_child_ == nullptr ||
          mremap(arena->for_child_, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, arena->data()) ==
              MAP_FAILED) {
        Map(size, arena->data());
      }
    }
    Get().mutex.unlock();
  }

  std::mutex mutex;
  std::vector<Arena*> arenas;
};

Result<std::shared_ptr<Arena>> Arena::Create(std::size_t size) {
  CR_CHECK(size > 0 && size % kPageBytes == 0);
  std::byte* const mapped = Map(size + kAlignmentBytes);
  if (mapped == nullptr) return MapFailure(errno);
  const std::size_t before = -reinterpret_cast<std::uintptr_t>(mapped) % kAlignmentBytes;
  if (before != 0) munmap(mapped, before);
  munmap(mapped + before + size, kAlignmentBytes - before);
  std::shared_ptr<Arena> arena(new Arena({mapped + before, size}));

  // Without this advice a fork would copy every pinned page. Before Linux 5.9, it would instead
  // leave the parent writing to other pages than those that the device reads.
  if (madvise(arena->data(), size, MADV_WIPEONFORK) != 0) return MapFailure(errno);
  // A failure is harmless: the arena then has ordinary pages.
  madvise(arena->data(), size, MADV_HUGEPAGE);
  const std::lock_guard lock(Process::Get().mutex);
  Process::Get().arenas.push_back(arena.get());
  return arena;
}

Arena::~Arena() {
  StopPreferring();
  {
    const std::lock_guard lock(Process::Get().mutex);
    std::erase(Process::Get().arenas, this);
  }
  munmap(data(), size());
}

std::shared_ptr<std::byte> Arena::Take(std::size_t size) {
  CR_CHECK(size > 0);
  if (size > this->size()) return nullptr;
  size = WholePages(size);
  std::byte* const block = Carve(size);
  if (block == nullptr) return nullptr;
  return {block, [self = shared_from_this(), size](std::byte* start) { self->Give(start, size); }};
}

bool Arena::Holds(std::span<const std::byte> bytes) const {
  const std::uintptr_t offset =
      reinterpret_cast<std::uintptr_t>(bytes.data()) - reinterpret_cast<std::uintptr_t>(data());
  return offset < size() && bytes.size() <= size() - offset;
}

void Arena::Prefer() {
  const std::lock_guard lock(Process::Get().mutex);
  preferred = this;
}

void Arena::StopPreferring() {
  const std::lock_guard lock(Process::Get().mutex);
  if (preferred == this) preferred = nullptr;
}

std::shared_ptr<std::byte> Arena::TakeFromPreferred(std::size_t size) {
  if (preferred.load(std::memory_order_relaxed) == nullptr) return nullptr;
  std::shared_ptr<Arena> arena;
  {
    const std::lock_guard lock(Process::Get().mutex);
    if (Arena* found = preferred) arena = found->weak_from_this().lock();
  }
  return arena == nullptr ? nullptr : arena->Take(size);
}

// Takes the lowest free run that fits, which limits fragmentation and reuses cached memory.
std::byte* Arena::Carve(std::size_t size) {
  const std::lock_guard lock(Process::Get().mutex);
  for (auto run = free_.begin(); run != free_.end(); ++run) {
    if (run->second < size) continue;
    std::byte* const block = data() + run->first;
    auto rest = free_.extract(run);
    rest.key() += size;
    rest.mapped() -= size;
    if (rest.mapped() > 0) free_.insert(std::move(rest));
    return block;
  }
  return nullptr;
}

void Arena::Give(const std::byte* block, std::size_t size) {
  const std::size_t offset = block - data();
  const std::lock_guard lock(Process::Get().mutex);
  auto next = free_.lower_bound(offset);
  if (next != free_.end() && next->first == offset + size) {
    size += next->second;
    next = free_.erase(next);
  }
  if (next != free_.begin()) {
    auto& [start, length] = *std::prev(next);
    if (start + length == offset) {
      length += size;
      return;
    }
  }
  free_.emplace_hint(next, offset, size);
}

// Other threads may be filling their blocks, as at any fork. The child has none of those threads.
void Arena::CopyBlocksInUse(std::byte* to) const {
  std::size_t at = 0;
  for (const auto& [start, length] : free_) {
    std::memcpy(to + at, data() + at, start - at);
    at = start + length;
  }
  std::memcpy(to + at, data() + at, size() - at);
}

}  // namespace cr
