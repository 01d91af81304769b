#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace cr::learn {

// Bytes that are written once and then read in any order. They stay in memory up to a limit, and
// past it move to a file with no name under TMPDIR or /var/tmp, which goes with the process.
// Failures are thrown as chainring::Error. Reads are thread-safe once the writing is over.
class Spill {
 public:
  explicit Spill(std::size_t memory_bytes_max) : memory_bytes_max_(memory_bytes_max) {}
  ~Spill();
  Spill(const Spill&) = delete;
  Spill& operator=(const Spill&) = delete;

  void Append(std::span<const std::byte> bytes);
  void Read(std::uint64_t offset, std::span<std::byte> out) const;
  std::uint64_t size() const { return size_; }

 private:
  void Write(std::span<const std::byte> bytes);
  [[noreturn]] void Fail(int error) const;

  std::size_t memory_bytes_max_;
  std::uint64_t size_ = 0;
  std::vector<std::byte> memory_;
  std::string folder_;
  int fd_ = -1;
};

}  // namespace cr::learn
