#pragma once

#include <bit>
#include <cstdint>

#include "core/base/bytes.h"
#include "core/base/types.h"

namespace cr::replication {

// Wire values: never renumber.
enum class Kind : std::uint32_t {
  // Down the chain, on a connection that the sender made. If that breaks, the sender starts again
  // from kFetch or kProbe.
  kFetch = 1,      // New head to each in-sync member: send what you have after `position`.
  kProbe = 2,      // To the successor: where are you?
  kDelta = 3,      // `position` and `body`.
  kCopyBegin = 4,  // To a joiner: drop everything; deltas follow from `position`, among the pages.
  kCopyPage = 5,   // `body`.
  kCaughtUp = 6,   // You now have all that I have.
  kVerify = 7,     // `body` holds the Digests so far; `number` is the head's name for them.
  kCommitted = 8,  // The delta at `position` has committed.

  // Up the chain, back along that connection.
  kFetched = 64,    // A delta.
  kFetchDone = 65,  // `position` is the member's.
  kHave = 66,       // Answers kProbe with `position`; `number` is 0 if its state is of no use.
  // This member and all after it hold every delta up to `position.index`. `number` is kNoLimit less
  // the least free memory among them.
  kAck = 67,
  kPageAck = 68,   // Returns one page's credit.
  kVerified = 69,  // As kVerify, with every in-sync member's Digest.
};

// The free memory of a member that has no limit. That of one which is over its limit is below zero.
inline constexpr std::int64_t kNoLimit = std::int64_t{1} << 62;

// Members tell of their free memory unasked only when this changes.
constexpr int LevelOf(std::int64_t free_bytes) {
  return free_bytes < 0 ? -1
                        : static_cast<int>(std::bit_width(static_cast<std::uint64_t>(free_bytes)));
}

constexpr bool GoesUp(Kind kind) { return kind >= Kind::kFetched; }

struct Message {
  Kind kind{};
  Epoch epoch{};  // The sender's current one. A delta's own is in `position`.
  Position position;
  std::uint64_t number = 0;
  Bytes body;
};

// The after-images of what changed between two positions of an arc. Opaque to replication.
struct Delta {
  Position position;
  Bytes body;
};

// Sent as it lies in memory.
struct Digest {
  std::uint64_t server = 0;
  std::uint64_t index = 0;
  std::uint64_t contents = 0;
  std::uint64_t tables = 0;  // Members that know different tables cannot be compared.
};

}  // namespace cr::replication
