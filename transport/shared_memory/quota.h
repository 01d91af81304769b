#pragma once

#include <cstddef>

// Bounds the pages of shared heaps that this process keeps resident, over all its connections.
// Payloads that find no room travel through the rings. Thread-safe.
namespace cr::transport::shared_memory {

// Lowers the bound, which is 1 GiB at first. Pages that are already taken stay.
void LimitResidentBytes(std::size_t bytes);
std::size_t ResidentBytes();

// A part of the quota, which is given back on destruction.
class Reservation {
 public:
  Reservation() = default;
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;
  ~Reservation() { ShrinkTo(0); }

  // Returns whether at least `bytes` are now reserved.
  bool GrowTo(std::size_t bytes);
  void ShrinkTo(std::size_t bytes);
  std::size_t bytes() const { return bytes_; }

 private:
  std::size_t bytes_ = 0;
};

}  // namespace cr::transport::shared_memory
