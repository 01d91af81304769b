#pragma once

#include <bit>
#include <cstdint>
#include <variant>
#include <vector>

#include "core/base/bytes.h"
#include "core/base/types.h"

// The messages between the members of a chain. codec.h gives their form on the wire.
namespace cr::replication {

// The free memory of a member that has no limit. A member over its limit has a negative amount.
inline constexpr std::int64_t kNoLimit = std::int64_t{1} << 62;

// A member reports its free memory unasked only when this level changes, so that every allocation
// does not cost a message.
constexpr int LevelOf(std::int64_t free_bytes) {
  return free_bytes < 0 ? -1
                        : static_cast<int>(std::bit_width(static_cast<std::uint64_t>(free_bytes)));
}

// The after-images of what changed between two positions of an arc. Replication never looks inside
// the body.
struct Delta {
  Position position;
  Bytes body;
  // The Checksum of the body. The head computes it, each member checks it on arrival, and the log
  // stores it.
  std::uint64_t checksum = 0;
};

// One member's summary of its state. This struct is sent as it lies in memory.
struct Digest {
  std::uint64_t server = 0;
  std::uint64_t index = 0;
  std::uint64_t contents = 0;
  std::uint64_t tables = 0;  // Members that know different tables cannot be compared.
};

// A message down the chain travels on a connection that its sender made. If that connection breaks,
// the sender starts again from a FetchRequest or a ProbeRequest. A message up the chain travels
// back on the same connection.
enum class Direction { kDown, kUp };

// A new head asks each in-sync member for the deltas that the head lacks.
struct FetchRequest {
  static constexpr Direction kDirection = Direction::kDown;
  Position after;
};
struct FetchedDelta {
  static constexpr Direction kDirection = Direction::kUp;
  Delta delta;
};
struct FetchDone {
  static constexpr Direction kDirection = Direction::kUp;
  Position member_position;
};

// A member asks its successor for the successor's position.
struct ProbeRequest {
  static constexpr Direction kDirection = Direction::kDown;
};
struct ProbeReply {
  static constexpr Direction kDirection = Direction::kUp;
  Position position;
  bool has_complete_state = false;
};

struct ForwardedDelta {
  static constexpr Direction kDirection = Direction::kDown;
  Delta delta;
};
// The sender and every member after it hold all deltas up to `held_through`.
struct Ack {
  static constexpr Direction kDirection = Direction::kUp;
  DeltaIndex held_through{};
  std::int64_t free_bytes_min = kNoLimit;  // Among those members.
  bool disk_full = false;                  // Whether any of them has too little disk left.
};
// The head has committed the delta at `position`.
struct Committed {
  static constexpr Direction kDirection = Direction::kDown;
  Position position;
};

// A joiner must drop its state. The deltas after `start` then arrive among the pages of the copy.
struct CopyBegin {
  static constexpr Direction kDirection = Direction::kDown;
  Position start;
};
struct CopyPage {
  static constexpr Direction kDirection = Direction::kDown;
  Bytes body;
};
// A joiner that has the complete state of an earlier position is sent the deltas since, in pages.
struct ReplayedDelta {
  static constexpr Direction kDirection = Direction::kDown;
  Delta delta;
  bool ends_page = false;
};
// A joiner returns the credit for one page.
struct PageAck {
  static constexpr Direction kDirection = Direction::kUp;
};
// The receiver now has everything that the sender has.
struct CaughtUp {
  static constexpr Direction kDirection = Direction::kDown;
  Position position;
};

// Each in-sync member adds its digest to the request, and the last one turns it into the reply.
struct VerifyRequest {
  static constexpr Direction kDirection = Direction::kDown;
  std::uint64_t id = 0;  // Chosen by the head.
  std::vector<Digest> digests;
};
struct VerifyReply {
  static constexpr Direction kDirection = Direction::kUp;
  std::uint64_t id = 0;
  std::vector<Digest> digests;
};

// An in-sync member asks each other member to show that it is still in this epoch. The head answers
// only once it has committed `index`. These two are not for a Replica: server/reads/freshness.h
// explains them.
struct MarkRequest {
  static constexpr Direction kDirection = Direction::kDown;
  std::uint64_t number = 0;
  DeltaIndex index{};
  std::vector<TableId> tables;  // Those that clients read from the sender with a max_age.
};
struct MarkReply {
  static constexpr Direction kDirection = Direction::kUp;
  std::uint64_t number = 0;
};

struct Message {
  using Content =
      std::variant<FetchRequest, FetchedDelta, FetchDone, ProbeRequest, ProbeReply, ForwardedDelta,
                   Ack, Committed, CopyBegin, CopyPage, ReplayedDelta, PageAck, CaughtUp,
                   VerifyRequest, VerifyReply, MarkRequest, MarkReply>;

  Epoch epoch{};  // The sender's current epoch. A delta's birth epoch is in its position.
  Content content;
};

Direction DirectionOf(const Message& message);

}  // namespace cr::replication
