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

// Returns `ulimit -l`, in bytes.
std::size_t LockedBytesMax();
// Whether the limit on locked memory may be why a call failed with `error`.
bool IsOverLockLimit(int error);

// What the verbs connections of a process share: a protection domain on each device, and the arena
// from which bulk frames are lent and into which they are fetched. Thread-safe.
class VerbsMemory {
 public:
  static constexpr std::size_t kArenaBytesMin = kMiB;
  static constexpr std::size_t kArenaBytesMax = 128 * kMiB;

  // Returns the process's instance, which is created if there is none. A holder must destroy its
  // queue pairs before it lets go.
  static std::shared_ptr<VerbsMemory> Get();
  ~VerbsMemory();

  Result<ibv_pd*> Domain(ibv_context& device);
  // Returns the arena, which is created and registered on first need, and lives as long as this
  // object. If that fails, returns null and logs the reason once.
  const Region* Register(ibv_pd& domain);
  // Logs, once, that a frame had to be copied because the arena was full.
  void NoteFull();

  std::size_t arena_bytes() const;

 private:
  struct Device {
    // The order matters: these are destroyed from last to first.
    VerbsPtr<ibv_pd> domain;
    VerbsPtr<ibv_mr> registration;
    Region region{};
  };

  Status Register(Device& device);

  mutable std::mutex mutex_;
  std::shared_ptr<Arena> arena_;  // Declared first, so that it outlives its registrations.
  std::list<Device> devices_;
  bool said_unregistered_ = false;
  bool said_full_ = false;
};

}  // namespace cr::transport
