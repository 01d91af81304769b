#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "core/base/types.h"

namespace cr::server {

// Counts keys in fixed memory: a count-min sketch with conservative update, with each key's
// counters in one cache line. All counters are halved from time to time, or an endless stream of
// keys would fill them, and new keys would look frequent.
class Sketch {
 public:
  explicit Sketch(std::size_t bytes);
  std::size_t bytes_asked() const { return bytes_asked_; }

  // Counts the key once more. Returns at least its count since the last halving, up to 255.
  std::uint32_t Add(Key key);
  std::uint32_t Count(Key key) const;

 private:
  struct alignas(64) Line {
    std::array<std::uint8_t, 64> counters{};
  };

  std::size_t LineOf(std::uint64_t hash) const;

  std::size_t bytes_asked_;
  std::vector<Line> lines_;
  std::size_t added_ = 0;
};

}  // namespace cr::server
