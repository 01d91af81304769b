#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>

namespace cr::testing {

// Reads a fuzzer's input as a series of choices. Once it runs out, each is the least there is.
// libFuzzer's own class for this comes only with its run-time library, which the linter lacks.
class Choices {
 public:
  Choices(const std::uint8_t* bytes, std::size_t size) : rest_(bytes, size) {}

  // Both ends included. Takes only as many bytes as the range needs.
  std::size_t Between(std::size_t least, std::size_t most) {
    std::uint64_t value = 0;
    for (std::size_t range = most - least; range > 0; range >>= 8) {
      value = value << 8 | Any<std::uint8_t>();
    }
    return least + value % (most - least + 1);
  }
  bool Yes() { return Between(0, 1) == 1; }

  template <typename T>
  T Any() {
    T value{};
    const std::span<const std::uint8_t> bytes = Take(sizeof(value));
    if (!bytes.empty()) std::memcpy(&value, bytes.data(), bytes.size());
    return value;
  }

  // Up to 255 bytes, as they are in the input.
  std::string Text() {
    const std::span<const std::uint8_t> bytes = Take(Any<std::uint8_t>());
    return {bytes.begin(), bytes.end()};
  }

 private:
  std::span<const std::uint8_t> Take(std::size_t size) {
    const auto taken = rest_.first(std::min(size, rest_.size()));
    rest_ = rest_.subspan(taken.size());
    return taken;
  }

  std::span<const std::uint8_t> rest_;
};

}  // namespace cr::testing
