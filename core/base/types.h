#pragma once

#include <bit>
#include <chrono>
#include <cstdint>
#include <limits>
#include <type_traits>

// Everything internal lives in `cr`; the public API is `chainring`.
namespace cr {

static_assert(std::endian::native == std::endian::little,
              "keys and values are sent and stored as little-endian arrays");

using Key = std::uint64_t;
inline constexpr Key kKeyMax = std::numeric_limits<Key>::max();

// How many iterations a worker has ended. A worker that has finished is at kIterationFinished.
using Iteration = std::int64_t;
inline constexpr Iteration kIterationFinished = std::numeric_limits<Iteration>::max();

// Zero means "none" for every id but ArcId.
enum class ArcId : std::uint32_t {};
enum class ClusterId : std::uint64_t {};    // Random.
enum class DeltaIndex : std::uint64_t {};   // Counts an arc's deltas.
enum class DiskId : std::uint64_t {};       // Random; names one server's folder.
enum class Epoch : std::uint64_t {};        // Counts the changes of one arc's chain.
enum class GroupId : std::uint64_t {};      // Never reused.
enum class Incarnation : std::uint64_t {};  // Counts the starts of one server.
enum class InputId : std::uint64_t {};      // Never reused.
enum class MapVersion : std::uint64_t {};
enum class Sequence : std::uint64_t {};   // Counts one session's push slices.
enum class ServerId : std::uint32_t {};   // Never reused.
enum class SessionId : std::uint64_t {};  // Random.
enum class StartId : std::uint64_t {};    // Random; names one start of one server.
enum class TableId : std::uint32_t {};    // Never reused.

template <typename Id>
requires std::is_enum_v<Id>
constexpr auto Raw(Id id) { return static_cast<std::underlying_type_t<Id>>(id); }

template <typename Id>
requires std::is_enum_v<Id>
constexpr Id Next(Id id) { return Id{Raw(id) + 1}; }

// State machines read no clock. Each adds up the durations that its ticks report.
using Duration = std::chrono::microseconds;

// Both ends are included, so that one range can hold every key.
struct KeyRange {
  Key first = 0;
  Key last = kKeyMax;

  bool operator==(const KeyRange&) const = default;
};
inline constexpr KeyRange kAllKeys{};

// Identifies a delta, and so the state of an arc after that delta. A position is unique because an
// epoch has one head, which never reuses an index. The default position is that of an empty arc.
struct Position {
  Epoch birth{};
  DeltaIndex index{};

  auto operator<=>(const Position&) const = default;
};

}  // namespace cr
