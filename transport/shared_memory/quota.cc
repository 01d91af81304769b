#include "transport/shared_memory/quota.h"

#include <algorithm>
#include <atomic>

#include "core/base/limits.h"

namespace cr::transport::shared_memory {
namespace {

constexpr std::size_t kResidentBytesMax = 1024 * kMiB;

constinit std::atomic<std::size_t> limit = kResidentBytesMax;
constinit std::atomic<std::size_t> reserved = 0;

}  // namespace

void LimitResidentBytes(std::size_t bytes) { limit = std::min(bytes, kResidentBytesMax); }

std::size_t ResidentBytes() { return reserved; }

bool Reservation::GrowTo(std::size_t bytes) {
  if (bytes <= bytes_) return true;
  const std::size_t more = bytes - bytes_;
  std::size_t before = reserved;
  do {
    if (before + more > limit) return false;
  } while (!reserved.compare_exchange_weak(before, before + more));
  bytes_ = bytes;
  return true;
}

void Reservation::ShrinkTo(std::size_t bytes) {
  if (bytes >= bytes_) return;
  reserved -= bytes_ - bytes;
  bytes_ = bytes;
}

}  // namespace cr::transport::shared_memory
