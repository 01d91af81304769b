#pragma once

#include <cstdint>

namespace ps {

// The numbers from begin() up to, but without, end().
class Range {
 public:
  Range() = default;
  Range(std::uint64_t first, std::uint64_t past) : first_(first), past_(past) {}

  std::uint64_t begin() const { return first_; }
  std::uint64_t end() const { return past_; }
  std::uint64_t size() const { return past_ - first_; }

 private:
  std::uint64_t first_ = 0;
  std::uint64_t past_ = 0;
};

}  // namespace ps
