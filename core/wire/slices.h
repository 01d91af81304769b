#pragma once

#include <absl/container/inlined_vector.h>

#include <cstdint>
#include <optional>

#include "core/base/types.h"

// What a client says about a slice, as both ends hold it. core/proto/data.proto explains the
// fields, and codec.h converts them.
namespace cr {

// A frame has at most this many runs, since a receiver needs more memory for a run than it takes to
// send one.
inline constexpr std::size_t kRunsPerFrameMax = 1 << 16;
// A push follows at most this many pulls, each of which costs the head a search.
inline constexpr std::size_t kFollowsMax = 64;

// These are wire values.
enum class WriteKind : std::uint8_t { kUpdate = 0, kSet = 1, kErase = 2, kLoad = 3 };

struct RangeIteration {
  KeyRange range;
  Iteration iteration = 0;
  TableId table{};  // With no table, the iteration is the base of all that are not sequential.

  bool operator==(const RangeIteration&) const = default;
};

// The session that a slice waits for, and that session's clock.
struct Blocker {
  SessionId session{};
  Iteration clock = 0;

  bool operator==(const Blocker&) const = default;
};

// How a slice's keys travel. With all fields zero they are a plain list.
struct SentKeys {
  bool consecutive = false;
  Key first = 0;
  std::uint64_t kept = 0;
  std::uint64_t keep = 0;
  std::uint64_t of_pull = 0;
  std::uint32_t packed_bytes = 0;

  bool left_out() const { return kept != 0 || of_pull != 0; }
};

using Tickets = absl::InlinedVector<std::uint64_t, 4>;

struct PushFields {
  SessionId session{};
  TableId sequential_table{};
  Sequence sequence{};
  Sequence previous{};
  Sequence confirmed{};
  WriteKind kind = WriteKind::kUpdate;
  std::optional<RangeIteration> ends;
  Tickets follows;
};

// A push that a read must include.
struct After {
  SessionId session{};
  Sequence sequence{};
};
using AfterList = absl::InlinedVector<After, 2>;
using ClockList = absl::InlinedVector<RangeIteration, 1>;

struct PullFields {
  AfterList after;
  SessionId worker{};
  ClockList clock;
  bool exact = false;
  std::uint64_t kept_rows = 0;
  std::uint64_t keep_rows = 0;
};

}  // namespace cr
