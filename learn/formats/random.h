#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

// Seeded results must not depend on the standard library, whose distributions and std::shuffle are
// free to differ between versions.
namespace cr::learn {

// The finalizer of SplitMix64 (Steele, Lea and Flood, 2014). It is one to one. Feature keys, which
// are stored, depend on it.
constexpr std::uint64_t Mix(std::uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

class Random {
 public:
  // Each stream of a seed is a sequence of its own.
  explicit Random(std::uint64_t seed, std::uint64_t stream = 0) : state_(Mix(Mix(seed) + stream)) {}

  std::uint64_t Next() { return Mix(state_ += 0x9e3779b97f4a7c15); }
  std::uint64_t Below(std::uint64_t end) { return (static_cast<__uint128_t>(Next()) * end) >> 64; }
  // In [0, 1).
  double Uniform() { return static_cast<double>(Next() >> 11) * 0x1p-53; }

  template <typename T>
  void Shuffle(std::span<T> items) {
    for (std::size_t i = items.size(); i > 1; --i) std::swap(items[i - 1], items[Below(i)]);
  }

 private:
  std::uint64_t state_;
};

}  // namespace cr::learn
