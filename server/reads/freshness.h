#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "replication/replica.h"

namespace cr::server {

// Establishes, for one member of a chain, a past state of its replica that is committed and that
// lacks nothing which had committed by a known time on the member's own clock.
//
// The member makes a "mark": it notes the time, and then its latest delta. It then asks every other
// member, joiners too. The mark is confirmed once each has answered from within the member's
// current epoch, and the head has committed the marked delta. That suffices:
//
// - Nothing commits in a chain without each in-sync member. So the marked state has all that was
//   committed, before the mark, by any chain that this member is in.
// - Any later chain descends from this one through a member that entered a later epoch. Each member
//   answered after the mark, so none had, and no later chain had committed anything by then.
//
// A mark outlives its epoch while the member stays in sync, since a new head fetches all of that
// member's deltas. The answers do not: those of the new chain's members are needed.
class Freshness {
 public:
  using Send = std::function<void(ServerId to, replication::Message message)>;

  Freshness(const replication::Replica& replica, Send send)
      : replica_(replica), send_(std::move(send)) {}

  // Call this after Replica::Reconfigure.
  void Reconfigure(const Chain& chain, ServerId self);
  // Gives up both marks. The member still answers the others.
  void Clear();

  bool CanMark() const { return !pending_ && replica_.in_sync() && replica_.caught_up(); }
  void Mark(Duration now);
  // Asks the members that have yet to answer for the pending mark. Messages may be lost, so call
  // this again from time to time.
  void Ask(const std::vector<TableId>& tables_read_here);
  // Returns true, once, when the pending mark has become the confirmed one.
  bool TryConfirm();

  void OnRequest(ServerId from, Epoch epoch, const replication::MarkRequest& request);
  void OnReply(ServerId from, Epoch epoch, const replication::MarkReply& reply);
  // Call this whenever the replica may have committed.
  void AnswerCommitted();

  bool pending() const { return pending_.has_value(); }
  // The time of the last confirmed mark.
  std::optional<Duration> confirmed_at() const {
    return confirmed_ ? std::optional(confirmed_->time) : std::nullopt;
  }

 private:
  struct MarkedState {
    Duration time;
    DeltaIndex index;
  };

  const replication::Replica& replica_;
  const Send send_;
  Epoch epoch_{};
  std::vector<ServerId> others_;

  std::optional<MarkedState> confirmed_;
  std::optional<MarkedState> pending_;
  std::uint64_t number_ = 0;  // Of the latest mark.
  std::vector<ServerId> unanswered_;

  // At the head, each member's request that waits for its delta to commit.
  struct Deferred {
    std::uint64_t number;
    DeltaIndex index;
  };
  std::map<ServerId, Deferred> deferred_;
};

}  // namespace cr::server
