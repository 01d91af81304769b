#pragma once

#include <absl/container/inlined_vector.h>

#include <optional>

#include "core/base/network.h"
#include "core/base/status.h"
#include "server/rows/rows.h"

// What clients ask of a head, decoded. core/proto/data.proto explains the fields.
namespace cr::server {

// What waits for other slices must not keep those out, so it is counted apart.
enum class Account { kHeld, kParked, kSlots };

// Where an answer goes. Every Origin is answered exactly once, unless its connection has closed.
struct Origin {
  enum class Kind : std::uint8_t { kQuery, kPush, kPull };

  ConnectionId connection{};
  std::uint64_t ticket = 0;
  std::size_t charge = 0;  // Bytes counted against the connection until then.
  Account account = Account::kHeld;
  Kind kind = Kind::kQuery;
  Duration arrived{};        // By the Meter's clock.
  std::size_t reserved = 0;  // Among the lane's unread answers, once its rows have been read.
};

struct RangeIteration {
  KeyRange range;
  Iteration iteration = 0;

  bool operator==(const RangeIteration&) const = default;
};

struct Write {
  enum class Kind { kUpdate, kSet, kErase, kLoad };

  Origin origin;
  MapVersion made_under{};
  SessionId session{};
  TableId table{};
  Sequence sequence{};
  Sequence previous{};
  Sequence confirmed{};
  Kind kind = Kind::kUpdate;
  Keys keys;
  std::span<const float> values;
  std::optional<RangeIteration> ends;
  Bytes memory;    // Keeps `keys` and `values` alive.
  Status refusal;  // If not ok, the write takes its turn but changes no row.
  absl::InlinedVector<std::uint64_t, 4> follows;  // Tickets of pulls that must not see it.

  void Refuse(Status reason) {
    refusal = std::move(reason);
    keys = {};
    values = {};
    memory = {};
  }
};

// What the answer to a pull of a table with filters goes through.
struct AnswerFilter {
  TableId table{};  // None: nothing.
  bool exact = false;
  std::uint64_t kept_rows = 0;
  std::uint64_t keep_rows = 0;
};

// A pull, or one page of a scan or of a capture.
struct Read {
  struct After {
    SessionId session{};
    Sequence sequence{};
  };
  struct CapturePage {
    std::uint64_t id;
    std::uint64_t page;
  };

  Origin origin;
  TableId table{};
  Keys keys;  // For a scan, only the count: the most rows wanted.
  std::optional<KeyRange> scan;
  absl::InlinedVector<After, 2> after;
  SessionId worker{};
  absl::InlinedVector<RangeIteration, 1> needs;
  Bytes memory;  // Keeps `keys` alive.
  AnswerFilter filter;
  std::uint32_t since = 0;             // Of a scan.
  std::optional<CapturePage> capture;  // With no table.
  std::size_t answer_bytes = 0;        // About.
};

// Who a slice waits for. It is told once it has waited a while, so that a timeout can name them.
struct Blocker {
  SessionId session{};
  Iteration clock = 0;

  bool operator==(const Blocker&) const = default;
};

class Wait {
 public:
  const Blocker& blocker() const { return blocker_; }
  void On(const Blocker& blocker) {
    if (blocker != blocker_) ticks_ = 0;
    blocker_ = blocker;
  }
  // Whether to tell now.
  bool Tick() { return ticks_ < kTicks && ++ticks_ == kTicks; }

 private:
  static constexpr int kTicks = 2;

  Blocker blocker_;
  int ticks_ = 0;
};

}  // namespace cr::server
