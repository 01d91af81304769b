#pragma once

#include <sys/types.h>

#include <cstddef>
#include <memory>

#include "transport/shared_memory/descriptor.h"
#include "transport/shared_memory/layout.h"
#include "transport/shared_memory/quota.h"

namespace cr::transport::shared_memory {

// Rounds up to a multiple of the system's page size.
std::size_t WholePages(std::size_t size);

// Returns a nameless file of kRegionBytes zeros whose size can never change, or no descriptor.
Descriptor CreateRegionFile();

// One end's mapping of the memory of a connection. It lasts as long as any payload in it.
class Region {
 public:
  // Returns null if the file could shrink, which would make a later access raise SIGBUS, or if this
  // process cannot map more.
  static std::shared_ptr<Region> Map(const Descriptor& file);
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  ~Region();

  // Each of these belongs to what `sender` sends.
  Counters& counters(Side sender) const {
    return *reinterpret_cast<Counters*>(data_ + CountersOffset(sender));
  }
  std::byte* ring(Side sender) const { return data_ + RingOffset(sender); }
  std::byte* heap(Side sender) const { return data_ + HeapOffset(sender); }
  // The pages from the start of that heap that may be resident in this process.
  Reservation& resident(Side sender) { return resident_[static_cast<std::size_t>(sender)]; }

  // Whether the caller is a forked child, which must not write to its parent's connection.
  bool inherited() const { return getpid() != mapper_; }

 private:
  explicit Region(std::byte* data) : data_(data) {}

  std::byte* data_;
  pid_t mapper_ = getpid();
  std::array<Reservation, 2> resident_;
};

}  // namespace cr::transport::shared_memory
