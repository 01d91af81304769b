#pragma once

#include <absl/container/inlined_vector.h>

#include <optional>

#include "core/base/network.h"
#include "core/base/status.h"
#include "server/rows/rows.h"

// The decoded requests of clients. core/proto/data.proto explains the fields.
namespace cr::server {

// The result of asking a limit for capacity. kRetryLater is backpressure: the slice has consumed
// nothing and has no answer yet, and Replies::Resend tells the client to try again.
enum class Admission { kAdmitted, kRetryLater };

// Each connection has three separate byte quotas. Parked pulls and slots wait for other slices, so
// with one shared quota they could fill it and keep those very slices out: a deadlock.
enum class Quota { kInProgress, kParkedPulls, kSequentialSlots };

// Where an answer goes. Every Origin is answered exactly once, unless its connection has closed.
struct Origin {
  enum class Kind : std::uint8_t { kQuery, kPush, kPull };

  ConnectionId connection{};
  std::uint64_t ticket = 0;
  std::size_t charge = 0;  // The bytes that count against `quota` until the answer.
  Quota quota = Quota::kInProgress;
  Kind kind = Kind::kQuery;
  Duration arrived{};        // This is a time of RequestCounters::Now.
  std::size_t reserved = 0;  // The bytes that the answer has reserved in the ReplyBudget.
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
  Bytes memory;    // This keeps `keys` and `values` alive.
  Status refusal;  // A refused write still consumes its sequence.
  // The tickets of earlier pulls that must not see this write.
  absl::InlinedVector<std::uint64_t, 4> follows;

  // Refuses the write for good, and drops its rows.
  void Refuse(Status reason) {
    refusal = std::move(reason);
    keys = {};
    values = {};
    memory = {};
  }
};

// How to filter the answer to a pull.
struct AnswerFilter {
  TableId table{};  // With no table, the answer is not filtered.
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
  Keys keys;  // A scan uses only the count, as the most rows to return.
  std::optional<KeyRange> scan;
  absl::InlinedVector<After, 2> after;
  SessionId worker{};
  absl::InlinedVector<RangeIteration, 1> needs;
  Bytes memory;  // This keeps `keys` alive.
  AnswerFilter filter;
  std::uint32_t since = 0;             // If not 0, a scan gives the changes since this export.
  std::optional<CapturePage> capture;  // A capture names no table.
  std::size_t answer_bytes = 0;        // This is an estimate.
};

// The session that a slice waits for, and that session's clock.
struct Blocker {
  SessionId session{};
  Iteration clock = 0;

  bool operator==(const Blocker&) const = default;
};

// Times a slice's wait for one blocker. After a short while the client is told of the blocker, so
// that its timeout can name the slow worker.
class WaitTimer {
 public:
  const Blocker& blocker() const { return blocker_; }
  void SetBlocker(const Blocker& blocker) {
    if (blocker != blocker_) ticks_ = 0;
    blocker_ = blocker;
  }
  // Returns true, once for each blocker, when it is time to tell the client.
  bool Tick() { return ticks_ < kTicks && ++ticks_ == kTicks; }

 private:
  static constexpr int kTicks = 2;

  Blocker blocker_;
  int ticks_ = 0;
};

// The refusals that several parts of the server give.
inline Status TableDropped() { return Fail(Code::kNotFound, "the table has been dropped"); }
inline Status SessionEnded() {
  return Fail(Code::kAborted, "the session has ended, so the server refuses its requests");
}
inline Status ReadOnly() {
  return Fail(Code::kPermissionDenied,
              "the read-only secret allows only pulls; use the full secret");
}

}  // namespace cr::server
