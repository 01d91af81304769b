#include "transport/verbs/memory.h"

#include <openssl/rand.h>
#include <sys/resource.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <utility>

#include "core/base/log.h"
#include "transport/verbs/cards.h"

namespace cr::transport {
namespace {

// A queue pair serves READs even before its handshake, and remote keys are easily guessed. So the
// arena is registered under a random address, which only authenticated peers are given.
std::uint64_t SecretAddress() {
  std::uint64_t random = 0;
  CR_CHECK(RAND_bytes(reinterpret_cast<unsigned char*>(&random), sizeof(random)) == 1);
  return std::min(random, -2 * VerbsMemory::kArenaBytesMax) & ~(Arena::kAlignmentBytes - 1);
}

}  // namespace

std::size_t LockedBytesMax() {
  rlimit limit{};
  CR_CHECK(getrlimit(RLIMIT_MEMLOCK, &limit) == 0);
  return limit.rlim_cur;
}

std::shared_ptr<VerbsMemory> VerbsMemory::Get() {
  struct Shared {
    std::mutex mutex;
    std::weak_ptr<VerbsMemory> memory;
  };
  // This is never destroyed, because loops may outlive static destructors.
  static Shared* const shared = new Shared;
  const std::lock_guard lock(shared->mutex);
  std::shared_ptr<VerbsMemory> memory = shared->memory.lock();
  if (memory == nullptr) shared->memory = memory = std::make_shared<VerbsMemory>();
  return memory;
}

// Payloads that are still in use keep the arena alive, as ordinary memory.
VerbsMemory::~VerbsMemory() {
  if (arena_ != nullptr) arena_->StopPreferring();
}

Result<ibv_pd*> VerbsMemory::Domain(ibv_context& device) {
  const std::lock_guard lock(mutex_);
  for (const Device& known : devices_) {
    if (known.domain->context == &device) return known.domain.get();
  }
  // librdmacm's own domain will not do, since it is freed along with the last connection.
  VerbsPtr<ibv_pd> domain(Rdma().alloc_pd(&device));
  if (domain == nullptr) return VerbsFailure("create a protection domain", errno);
  return devices_.emplace_back(Device{std::move(domain)}).domain.get();
}

const Region* VerbsMemory::Register(ibv_pd& domain) {
  const std::lock_guard lock(mutex_);
  Device& device = *std::ranges::find_if(
      devices_, [&](const Device& known) { return known.domain.get() == &domain; });
  if (device.registration != nullptr) return &device.region;
  const Status status = Register(device);
  if (status.ok()) return &device.region;
  if (!std::exchange(said_unregistered_, true)) {
    Log(LogLevel::kWarning, "verbs will copy every payload: {}", MessageOf(status));
  }
  return nullptr;
}

Status VerbsMemory::Register(Device& device) {
  // The arena takes half of the limit. The rest is for connections, and whatever else the process
  // locks.
  const std::size_t allowed = LockedBytesMax();
  const std::size_t size =
      arena_ != nullptr ? arena_->size()
                        : std::clamp(allowed / 2, kArenaBytesMin, kArenaBytesMax) / kMiB * kMiB;
  if (allowed < 2 * kArenaBytesMin) {
    return Fail(Code::kFailedPrecondition,
                "to avoid that it needs `ulimit -l` of {} KiB or more, not {} (LimitMEMLOCK under "
                "systemd)",
                2 * kArenaBytesMin / kKiB, allowed / kKiB);
  }
  const Result<std::shared_ptr<Arena>> arena = arena_ != nullptr ? arena_ : Arena::Create(size);
  if (!arena.ok()) {
    return Fail(Code::kResourceExhausted, "cannot allocate {} KiB: {}", size / kKiB,
                MessageOf(arena.status()));
  }

  // No peer may write, so a frame cannot change once its checksum has passed.
  const std::uint64_t address = SecretAddress();
  device.registration = RegisterMemory(*device.domain, (*arena)->data(), size, address,
                                       IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ);
  if (device.registration == nullptr) {
    const int error = errno;
    if (!IsOverLockLimit(error)) return VerbsFailure("register memory", error);
    return Fail(Code::kFailedPrecondition,
                "to avoid that it needs {} KiB of locked memory, and the rest of the process has "
                "left less of the {} KiB allowed; raise `ulimit -l` (LimitMEMLOCK under systemd)",
                size / kKiB, allowed / kKiB);
  }
  arena_ = *arena;
  arena_->Prefer();
  device.region = {arena_.get(), address, device.registration->lkey, device.registration->rkey};
  return Ok();
}

void VerbsMemory::NoteFull() {
  const std::lock_guard lock(mutex_);
  if (arena_ == nullptr || std::exchange(said_full_, true)) return;
  Log(LogLevel::kInfo, "verbs copies payloads while its {} MiB of registered memory are full{}",
      arena_->size() / kMiB,
      arena_->size() < kArenaBytesMax
          ? fmt::format("; for more, raise `ulimit -l` to {} MiB", 2 * kArenaBytesMax / kMiB)
          : "");
}

std::size_t VerbsMemory::arena_bytes() const {
  const std::lock_guard lock(mutex_);
  return arena_ == nullptr ? 0 : arena_->size();
}

bool IsOverLockLimit(int error) {
  return (error == ENOMEM || error == EPERM) && LockedBytesMax() != RLIM_INFINITY;
}

}  // namespace cr::transport
