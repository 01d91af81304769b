#pragma once

#include <list>
#include <memory>
#include <optional>

#include "worker/routing/stream.h"

namespace cr::worker {

// Copies the rows that answer a slice to their places in `out`, the array of the slice's pull.
void PlaceRows(const Request& request, const Slice& slice, const float* rows, float* out);

// One reader's pulls and queries, which may be answered in any order.
class ReadStream final : public Stream {
 public:
  using Stream::Stream;

  // A page of a scan is a slice with the range to scan and the most rows to return.
  void Add(Slice slice, const RequestPtr& request, AfterList after, const ReadPtr& op, bool exact);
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
    RequestPtr request;
    AfterList after;
    ReadPtr op;
    bool exact = false;
    bool ever_sent = false;
    bool keys_left_out = false;                        // When it was last sent.
    std::unique_ptr<ServerCaches::Baseline> baseline;  // Likewise, under a pull threshold.
    std::uint64_t ticket = 0;
    // Set while the head has parked the slice. Its bytes of credit are then lent out, and the rest
    // of its operation is held back, so that a range which lags holds up no other.
    std::optional<Blocker> blocker;
  };
  using Position = std::list<Item>::iterator;

  static std::size_t AnswerBytes(const Item& item);
  static std::size_t Cost(const Item& item) { return item.slice.bytes() + AnswerBytes(item); }
  bool Parked(const Op& op) const;
  void SendPull(Item& item);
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
