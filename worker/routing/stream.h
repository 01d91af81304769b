#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/inlined_vector.h>

#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "worker/link/link.h"
#include "worker/routing/server_caches.h"
#include "worker/routing/slice_encoder.h"
#include "worker/slicing/slices.h"

namespace cr::pb {
class Answer;
class Pull;
class PullSlice;
class Push;
class PushSlice;
class Query;
}  // namespace cr::pb

namespace cr::worker {

class Stream;
struct ServerLink;

// Gathers slices into frames, for one connection at a time, and maps tickets to their streams.
class Outbox {
 public:
  explicit Outbox(Context& context);
  ~Outbox();

  std::uint64_t Issue(Stream* stream);
  void Retire(std::uint64_t ticket) { tickets_.erase(ticket); }
  // Null for a ticket that was answered or given up.
  Stream* Holder(std::uint64_t ticket) const;

  void Begin(ConnectionId connection) { connection_ = connection; }
  ConnectionId connection() const { return connection_; }
  // Frames are filled by the size of their arrays before any filter. The caller attaches the new
  // slice's arrays next.
  pb::PushSlice& AddPush(std::size_t payload_bytes);
  pb::PullSlice& AddPull(std::size_t payload_bytes, std::size_t answer_bytes, std::size_t needs);
  void Attach(const Bytes& array);
  void Send(const pb::Query& query);
  void Flush();

  ServerCaches& caches() { return caches_; }

 private:
  void Send(OutFrame frame);
  void ReserveInFrame(std::size_t bytes, std::size_t items);

  Context& context_;
  absl::flat_hash_map<std::uint64_t, Stream*> tickets_;
  std::uint64_t last_ticket_ = 0;
  ServerCaches caches_;

  ConnectionId connection_{};
  std::unique_ptr<pb::Push> push_;
  std::unique_ptr<pb::Pull> pull_;
  std::vector<Bytes> payload_;
  std::size_t bytes_ = 0;
  std::size_t items_ = 0;
};

// What the streams of one session and table share. Reads that no worker makes have no session.
struct StreamScope {
  Context& context;
  Outbox& outbox;
  SessionId session;
  TableId table;
  Shape shape;
  std::size_t credit_bytes;
  std::unique_ptr<SliceEncoder> encoder;  // Null if the table has no filters.
};

// The worker that a head last said a slice is waiting for.
struct Blocker {
  SessionId session{};
  Iteration clock = 0;
};

// Slices on their way to the head of one arc, under one credit.
class Stream {
 public:
  enum class AnswerOutcome { kContinue, kPause, kMalformed };
  using Payload = std::span<const std::byte>;
  using Tickets = absl::InlinedVector<std::uint64_t, 8>;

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

// One session's unacknowledged writes, which the head must apply in order.
class PushStream final : public Stream {
 public:
  using Stream::Stream;

  void Add(Sequence sequence, WriteKind kind, Slice slice, const OpPtr& op);
  // Lets the last slice carry `ends`, which saves a slice. Returns false if that slice has been
  // sent, or already carries an end that `ends` cannot replace.
  bool PiggybackIterationEnd(const RangeIteration& ends);
  // The sequence of the last slice with rows, or zero if that slice is acknowledged.
  Sequence Unacknowledged() const { return last_rows_ > Confirmed() ? last_rows_ : Sequence{}; }

  bool pushes() const override { return true; }
  bool HasUnsent() const override { return next_ != items_.end(); }
  // Whether the last Pump stopped at a slice that waits for an earlier pull.
  bool behind_pull() const { return behind_pull_; }
  void Pump() override;
  void Rewind() override;
  void OnAcknowledged(std::uint64_t ticket) { CompleteSlice(Find(ticket), Ok()); }
  AnswerOutcome OnAnswer(const pb::Answer& answer, Payload payload) override;
  void Fail(const Status& reason) override;
  std::optional<Blocker> Holds(const Op& op) const override;

 private:
  struct Item {
    Sequence sequence;
    Sequence previous;
    WriteKind kind;
    Slice slice;
    OpPtr op;
    std::optional<RangeIteration> ends;
    std::uint64_t ticket = 0;
    bool ever_sent = false;
    // These two describe the last sending.
    bool keys_left_out = false;
    bool follows_pulls = false;
    // The filtered values. They are encoded once, so that a retry sends the same update.
    WireArray values;
  };
  using Position = std::list<Item>::iterator;

  bool Filtered(const Item& item) const {
    return scope_.encoder != nullptr && item.kind != WriteKind::kLoad;
  }
  Sequence Confirmed() const { return items_.empty() ? last_ : items_.front().previous; }
  Position Find(std::uint64_t ticket);
  bool MaySend(const Item& item) const;
  // The unanswered slices that `item` follows, or nothing if it has to wait for one of them.
  std::optional<Tickets> PullsBefore(const Item& item) const;
  void CompleteSlice(Position item, const Status& status);

  std::list<Item> items_;
  Position next_ = items_.end();  // The first unsent item. Earlier items have tickets.
  Sequence last_{};
  Sequence last_rows_{};
  Blocker blocker_;
  bool behind_pull_ = false;
};

// One reader's pulls and queries, which may be answered in any order.
class ReadStream final : public Stream {
 public:
  using After = absl::InlinedVector<std::uint64_t, 4>;  // Pairs of session and sequence.
  using Stream::Stream;

  // A page of a scan is a slice with the range to scan and the most rows to return.
  void Add(Slice slice, After after, const ReadPtr& op, bool exact);
  // Frees the unsent slices of operations that are done. Sent ones keep their credit.
  void FreeCancelledReads();
  // Clears the clocks that the operations of unsent slices wait for.
  void ForgetClocks();
  // Adds the tickets of the unanswered slices of `op`. Returns false if one of them is unsent.
  bool AddTicketsOf(const Op& op, Tickets& tickets) const;

  bool pushes() const override { return false; }
  bool HasUnsent() const override { return !unsent_.empty(); }
  void Pump() override;
  void Rewind() override;
  AnswerOutcome OnAnswer(const pb::Answer& answer, Payload payload) override;
  void Fail(const Status& reason) override;
  std::optional<Blocker> Holds(const Op& op) const override;

 private:
  struct Item {
    Slice slice;
    After after;
    ReadPtr op;
    bool exact = false;
    bool ever_sent = false;
    bool keys_left_out = false;                        // When it was last sent.
    std::unique_ptr<ServerCaches::Baseline> baseline;  // Likewise, under a pull threshold.
    std::uint64_t ticket = 0;
    // Set while the head has parked the slice. Its bytes of credit are then lent out, and the rest
    // of its operation is held back, so that a range which lags holds up no other.
    std::optional<Blocker> blocker;
    std::optional<Iteration> clock;  // The caller's least clock over the slice, if any.
  };
  using Position = std::list<Item>::iterator;

  std::size_t AnswerBytes(const Item& item) const;
  std::size_t Cost(const Item& item) const { return item.slice.payload.size() + AnswerBytes(item); }
  bool Parked(const Op& op) const;
  void SendPull(Item& item);
  void FilterPull(Item& item, pb::PullSlice& out);
  void SendQuery(const Item& item);
  void ReleaseTicketAndCredit(Item& item);
  AnswerOutcome Take(const Item& item, const pb::Answer& answer, Payload payload);
  bool TakeRows(const Item& item, const pb::Answer& answer, Payload payload) const;
  // Empty if the answer is malformed.
  Bytes DecodeRows(const Item& item, const pb::Answer& answer, Payload payload) const;
  bool TakePage(const Item& item, const pb::Answer& answer, Payload payload) const;
  bool TakeCaptured(const Item& item, const pb::Answer& answer, Payload payload) const;

  std::list<Item> unsent_;
  std::list<Item> sent_;
  std::list<Item> held_;
  std::size_t parked_ = 0;
};

}  // namespace cr::worker
