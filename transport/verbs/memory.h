#pragma once

#include <cstddef>
#include <list>
#include <memory>
#include <mutex>

#include "core/base/arena.h"
#include "core/base/limits.h"
#include "transport/verbs/library.h"
#include "transport/verbs/loans.h"

namespace cr::transport {

// `ulimit -l`, in bytes.
std::size_t LockedBytesMax();
// Whether that limit may be why a call failed with `error`.
bool IsOverLockLimit(int error);

// What the verbs connections of a process share: a protection domain on each device, and the arena
// from which bulk frames are lent and into which they are fetched. Thread-safe.
class VerbsMemory {
 public:
  static constexpr std::size_t kArenaBytesMin = kMiB;
  static constexpr std::size_t kArenaBytesMax = 128 * kMiB;

  // The one that exists, or else a new one. Its holders must first destroy their queue pairs.
  static std::shared_ptr<VerbsMemory> Get();
  ~VerbsMemory();

  Result<ibv_pd*> Domain(ibv_context& device);
  // The arena, which is made and registered on first need. Null, with the reason logged once, if it
  // cannot be. Valid as long as we are.
  const Region* Register(ibv_pd& domain);
  // Logs, once, that a frame had to be copied for want of room.
  void NoteFull();

  std::size_t arena_bytes() const;

 private:
  struct Device {
    // Destroyed from last to first.
    VerbsPtr<ibv_pd> domain;
    VerbsPtr<ibv_mr> registration;
    Region region{};
  };

  Status Register(Device& device);

  mutable std::mutex mutex_;
  std::shared_ptr<Arena> arena_;  // Before its registrations.
  std::list<Device> devices_;
  bool said_unregistered_ = false;
  bool said_full_ = false;
};

}  // namespace cr::transport
