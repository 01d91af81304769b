#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <span>

#include "core/base/status.h"

namespace cr {

// One bounded run of memory that a transport registers with a device once, handed out in blocks of
// whole pages. Thread-safe. It lives as long as any of its blocks.
//
// A fork leaves the parent's pages where the device knows them, and gives the child a copy of the
// blocks in use, as with any other memory.
class Arena : public std::enable_shared_from_this<Arena> {
 public:
  static constexpr std::size_t kPageBytes = 4096;
  static constexpr std::size_t kAlignmentBytes = std::size_t{2}
                                                 << 20;  // data() starts a huge page.

  // `size` is a multiple of kPageBytes.
  static Result<std::shared_ptr<Arena>> Create(std::size_t size);
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  // Returns null at once if no free run is large enough.
  std::shared_ptr<std::byte> Take(std::size_t size);
  bool Holds(std::span<const std::byte> bytes) const;

  std::byte* data() const { return memory_.data(); }
  std::size_t size() const { return memory_.size(); }

  // Large Buffers come from the preferred arena while that arena has free space.
  void Prefer();
  void StopPreferring();
  // Returns null if the preferred arena is full. With no such arena it does so without a lock.
  static std::shared_ptr<std::byte> TakeFromPreferred(std::size_t size);

 private:
  struct Process;

  explicit Arena(std::span<std::byte> memory) : memory_(memory), free_{{0, memory.size()}} {}
  std::byte* Carve(std::size_t size);
  void Give(const std::byte* block, std::size_t size);
  void CopyBlocksInUse(std::byte* to) const;

  std::span<std::byte> memory_;
  std::map<std::size_t, std::size_t> free_;  // Maps offsets to sizes. No two free runs touch.
  std::byte* for_child_ = nullptr;           // Holds the child's copy during a fork.
};

}  // namespace cr
