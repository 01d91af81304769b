#pragma once

#include <deque>

#include "replication/replica.h"
#include "server/frontend/replies.h"

namespace cr::server {

// Holds an arc's answers, in order, until all that they reflect has committed. An answer sent any
// earlier could acknowledge a push, or show a row, that a failover then loses.
class CommitQueue {
 public:
  CommitQueue(const replication::Replica& replica, Replies& replies)
      : replica_(replica), replies_(replies) {}

  // Call this before reading rows for an answer of about `bytes`.
  [[nodiscard]] Admission ReserveAnswer(Origin& origin, std::size_t bytes);

  // Sends `outcome` once everything applied so far has committed, which may be at once.
  void Hold(Outcome outcome) { Enqueue(std::move(outcome), /*discardable=*/false); }
  // Does the same for an answer that can be made again at no loss, as a pull's can and a capture's
  // page cannot. While the chain is stuck, the answer may be discarded and its slice sent back.
  void HoldDiscardable(Outcome outcome) { Enqueue(std::move(outcome), /*discardable=*/true); }

  // Call this whenever the replica may have committed.
  void SendCommitted();
  void OnTick(Duration elapsed);
  void OnClientGone(ConnectionId connection);
  // Answers every held slice with NOT_HEAD.
  void RedirectAll();

  // Returns how many deltas, cut or not, have yet to commit.
  std::uint64_t lag_deltas() const;
  // Returns how long the oldest of those deltas has been the next to commit.
  Duration lag() const { return lag_; }

 private:
  struct Held {
    DeltaIndex index;
    Outcome outcome;
    bool discardable;
    bool copied = false;
  };

  void Enqueue(Outcome&& outcome, bool discardable);
  // Whether this chain is stuck while held answers take reply memory that other arcs need.
  bool StarvesOtherArcs() const;
  // Sends back the newest pulls. The oldest stay, so a chain that is merely slow still answers.
  void DiscardNewest();

  const replication::Replica& replica_;
  Replies& replies_;
  std::deque<Held> held_;
  DeltaIndex committed_at_tick_{};
  Duration lag_{};
};

}  // namespace cr::server
