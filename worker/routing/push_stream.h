#pragma once

#include <list>
#include <optional>

#include "worker/routing/stream.h"

namespace cr::worker {

// The unacknowledged writes in one sequence of a session, which the head must apply in order.
class PushStream final : public Stream {
 public:
  using Stream::Stream;

  void Add(Sequence sequence, WriteKind kind, Slice slice, const RequestPtr& request,
           const OpPtr& op);
  // Lets the last slice carry `ends`, which saves a slice. Returns false if that slice has been
  // sent, or already carries an end that `ends` cannot replace.
  bool PiggybackIterationEnd(const RangeIteration& ends);
  // The last unacknowledged slice with rows whose sequence is at most `limit`, or zero.
  Sequence UnacknowledgedThrough(Sequence limit) const;
  // Fails the writes that are for this table alone. Their slices are still sent, and refused,
  // because the slices after them name their sequences.
  void FailTable(TableId table, const Status& reason);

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
    RequestPtr request;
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

  Sequence Confirmed() const { return items_.empty() ? last_ : items_.front().previous; }
  Position Find(std::uint64_t ticket);
  // Gives up the tickets of `item` and of all later slices.
  void RewindTo(Position item);
  bool MaySend(const Item& item) const;
  // The unanswered slices that `item` follows, or nothing if it has to wait for one of them.
  std::optional<Tickets> PullsBefore(const Item& item) const;
  // The ticket under which the head has the keys of `item` from a pull, or zero.
  std::uint64_t PullWithKeysOf(const Item& item);
  void Send(Item& item, Tickets follows);
  void CompleteSlice(Position item, const Status& status);

  std::list<Item> items_;
  Position next_ = items_.end();  // The first unsent item. Earlier items have tickets.
  Sequence last_{};
  Blocker blocker_;
  bool behind_pull_ = false;
  // A head that sends a slice back would send back all behind it too. So only this many may then be
  // in flight, and each answer allows one more.
  std::size_t window_ = SIZE_MAX;
  int slices_naming_no_pull_ = 0;  // How many more must carry their keys, after a miss.
};

}  // namespace cr::worker
