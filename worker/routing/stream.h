#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "worker/link/link.h"
#include "worker/routing/outbox.h"

namespace cr::pb {
class Answer;
}  // namespace cr::pb

namespace cr::worker {

struct ServerLink;

// What the streams of one channel share, one for each arc.
struct StreamScope {
  Context& context;
  Outbox& outbox;
  SessionId session;  // Reads that no worker makes have none.
  // Pushes have a table here only if it is sequential, and reads only if they are of one table.
  TableId table;
  std::size_t credit_bytes;
};

// Slices on their way to the head of one arc, under one credit.
class Stream {
 public:
  enum class AnswerOutcome { kContinue, kPause, kMalformed };
  using Payload = std::span<const std::byte>;

  Stream(const StreamScope& scope, ArcId arc) : scope_(scope), arc_(arc) {}
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  virtual ~Stream() = default;

  const StreamScope& scope() const { return scope_; }
  ArcId arc() const { return arc_; }

  // True for a PushStream, and false for a ReadStream.
  virtual bool pushes() const = 0;
  virtual bool HasUnsent() const = 0;
  // Puts into the outbox as much as the credit allows.
  virtual void Pump() = 0;
  // Gives up every ticket, so that those slices are sent again.
  virtual void Rewind() = 0;
  // The answer must carry a ticket that this stream holds.
  virtual AnswerOutcome OnAnswer(const pb::Answer& answer, Payload payload) = 0;
  virtual void Fail(const Status& reason) = 0;
  // Nothing, unless this stream holds a slice of `op`. The blocker may have no session.
  virtual std::optional<Blocker> Holds(const Op& op) const = 0;

  // Only the DataPath uses these.
  ServerLink* link = nullptr;  // The link on which this stream's tickets were sent.
  bool scheduled = false;
  bool paused = false;
  bool starved = false;
  Backoff backoff{kTickInterval, kPingInterval};

 protected:
  bool HasCredit(std::size_t bytes) const {
    return slices_out_ == 0 || (slices_out_ < scope_.context.options.credit_slices &&
                                bytes_out_ + bytes <= scope_.credit_bytes);
  }

  const StreamScope& scope_;
  const ArcId arc_;
  std::size_t slices_out_ = 0;
  std::size_t bytes_out_ = 0;
};

}  // namespace cr::worker
