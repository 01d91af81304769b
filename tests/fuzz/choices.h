#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <random>
#include <span>
#include <string>
#include <vector>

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
  bool OneIn(std::size_t n) { return Between(1, n) == n; }
  std::size_t Below(std::size_t bound) { return Between(0, bound - 1); }

  template <typename T>
  T Pick(std::initializer_list<T> options) {
    return options.begin()[Below(options.size())];
  }
  template <typename Items>
  auto& Among(Items& items) {
    return *std::next(std::begin(items), static_cast<std::ptrdiff_t>(Below(std::size(items))));
  }

  // The next `size` bytes. However many of them are used, later choices keep their meaning.
  Choices Part(std::size_t size) {
    const std::span<const std::uint8_t> bytes = Take(size);
    return {bytes.data(), bytes.size()};
  }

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

// The input, filled up to `least` with bytes that follow from its first few. A target that is slow
// to start then does a full run's work even on the short inputs that a fuzzer begins with.
inline std::vector<std::uint8_t> Lengthened(const std::uint8_t* bytes, std::size_t size,
                                            std::size_t least) {
  std::vector<std::uint8_t> input(bytes, bytes + size);
  std::mt19937_64 random(Choices(bytes, size).Any<std::uint64_t>());
  random.discard(size);
  while (input.size() < least) input.push_back(static_cast<std::uint8_t>(random()));
  return input;
}

}  // namespace cr::testing
