#include "server/head/admission/sketch.h"

#include <algorithm>

#include "server/rows/stores.h"

namespace cr::server {
namespace {

constexpr std::size_t kCountersPerKey = 4;
// With this many keys to a line, under 1% of new keys look as if they had been seen.
constexpr std::size_t kAddsPerLine = 4;

std::size_t CounterOf(std::uint64_t hash, std::size_t i) { return 16 * i + (hash >> 4 * i) % 16; }

}  // namespace

Sketch::Sketch(std::size_t bytes)
    : bytes_asked_(bytes), lines_(std::max<std::size_t>(bytes / sizeof(Line), 1)) {}

std::size_t Sketch::LineOf(std::uint64_t hash) const {
  return static_cast<std::size_t>(__uint128_t{hash} * lines_.size() >> 64);
}

std::uint32_t Sketch::Count(Key key) const {
  const std::uint64_t hash = MixKey(key);
  const Line& line = lines_[LineOf(hash)];
  std::uint8_t least = UINT8_MAX;
  for (std::size_t i = 0; i < kCountersPerKey; ++i) {
    least = std::min(least, line.counters[CounterOf(hash, i)]);
  }
  return least;
}

std::uint32_t Sketch::Add(Key key) {
  if (added_ >= kAddsPerLine * lines_.size()) {
    added_ = 0;
    for (Line& line : lines_) {
      for (std::uint8_t& counter : line.counters) counter /= 2;
    }
  }
  const std::uint64_t hash = MixKey(key);
  Line& line = lines_[LineOf(hash)];
  std::array<std::uint8_t*, kCountersPerKey> counters{};
  std::uint8_t least = UINT8_MAX;
  for (std::size_t i = 0; i < kCountersPerKey; ++i) {
    counters[i] = &line.counters[CounterOf(hash, i)];
    least = std::min(least, *counters[i]);
  }
  // Only new keys count toward halving, since a repeated key takes no further counters.
  if (least <= 1) ++added_;
  if (least == UINT8_MAX) return least;
  for (std::uint8_t* counter : counters) *counter += *counter == least ? 1 : 0;
  return least + 1;
}

}  // namespace cr::server
