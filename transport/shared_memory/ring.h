#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "core/base/status.h"
#include "transport/shared_memory/region.h"
#include "transport/stream/send_queue.h"

// The two ends of a ring of bytes. Each keeps its own count in private memory, and fails with
// kDataLoss if the peer's count is impossible. Neither waits. The region must outlive them.
namespace cr::transport::shared_memory {

class RingWriter {
 public:
  RingWriter(const Region& region, Side sender)
      : counters_(region.counters(sender)), ring_(region.ring(sender)) {}

  // Copies what fits from the front of `queue`, and returns how much.
  Result<std::size_t> Write(const SendQueue& queue);
  // Whether a Write would find room, or fail.
  bool ready() const { return written_ - counters_.read != kRingBytes; }
  // Frees all pages but the first, if the ring is empty.
  void Trim();

 private:
  Counters& counters_;
  std::byte* ring_;
  std::uint64_t written_ = 0;
  std::uint64_t origin_ = 0;
  std::size_t touched_ = 0;  // The bytes from the start of the ring that may be resident.
};

class RingReader {
 public:
  RingReader(const Region& region, Side sender)
      : counters_(region.counters(sender)), ring_(region.ring(sender)) {}

  // Returns zero if the ring is empty.
  Result<std::size_t> Read(std::span<std::byte> space);
  // Whether a Read would find bytes, or fail.
  bool ready() const { return counters_.written != read_; }

 private:
  Counters& counters_;
  const std::byte* ring_;
  std::uint64_t read_ = 0;
};

}  // namespace cr::transport::shared_memory
