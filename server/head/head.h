#pragma once

#include <deque>
#include <map>
#include <set>
#include <variant>
#include <vector>

#include "replication/replica.h"
#include "server/frontend/replies.h"
#include "server/head/rounds.h"
#include "server/head/row_writer.h"
#include "server/head/write_admission.h"
#include "server/state/arc_state.h"

namespace cr::server {

// Row updates that were left out because they would have overflowed.
using OverflowCounts = std::map<TableId, std::uint64_t>;

// Carries out clients' slices on one arc, for as long as this server leads it. It applies pushes
// exactly once, parks pulls until their clock is met, and holds every answer until all that it
// reflects has committed.
class Head {
 public:
  // With the lane's other heads.
  struct Shared {
    const ClusterMap& map;
    const Tuning& tuning;
    Replies& replies;
    Room& room;
    OverflowCounts& overflowed;
    std::set<ArcId>& missing_pushes;  // Arcs that lack a push which its client had acknowledged.
  };

  Head(ArcId arc, ArcState& state, replication::Replica& replica, const Shared& shared)
      : arc_(arc),
        state_(state),
        replica_(replica),
        map_(shared.map),
        replies_(shared.replies),
        overflowed_(shared.overflowed),
        missing_pushes_(shared.missing_pushes),
        editor_(arc, state, shared.map, shared.tuning),
        budget_(shared.room, replica) {}

  void OnWrite(Write write);
  void OnRead(Read read);
  void OnVerify(const Origin& origin);
  void OnVerified(std::uint64_t number, std::span<const replication::Digest> digests);

  // After a change to tables, sessions or groups.
  void OnMapChanged(std::span<const SessionId> ended);
  void OnClientGone(ConnectionId connection);
  void OnTick(Duration elapsed);

  // Around Replica::EndTurn: takes up slices that came while the replica was fetching, and sends
  // the answers that have committed.
  void BeforeCut();
  void AfterCommit();

  // Sends everyone to the next head. They retry, and sequences tell it what was applied.
  void Resign();

  std::size_t parked() const { return parked_.size(); }
  // The deltas, cut or not, that have yet to commit; and for how long the first of them has waited.
  std::uint64_t lag_deltas() const;
  Duration lag() const { return lag_; }

 private:
  struct Parked {
    Read read;
    Wait wait;
  };
  struct Uncommitted {
    DeltaIndex index;
    Outcome outcome;
    bool repeatable;  // To ask for it again costs nothing. Not so a capture's page.
  };
  struct Verification {
    Origin origin;
    int ticks = 0;
  };

  // Whether one of the pulls that `write` follows has yet to read its rows.
  bool BehindPull(const Write& write) const;
  // False if it has to be sent again later.
  bool Vet(Write& write, const TableSpec& spec, const Shard& shard);
  void Apply(Write write, const TableSpec& spec, Shard& shard);
  void ApplyInTurn(Write write, const TableSpec& spec, Shard& shard);
  void RunRounds(TableId table, Shard& shard);
  // Adds keys that overflowed to the table's count, and puts them in order.
  void CountAndSort(TableId table, std::vector<Key>& overflowed);
  void Consume(Write& write, Shard& shard);
  // If there is no room for its answer, has it sent again and returns false.
  bool Reserve(Origin& origin, std::size_t bytes);
  bool Stuck() const;
  // Sends back the newest pulls that wait for this chain, while they take room that other arcs
  // need. The oldest stay, so that a chain that is merely slow still answers.
  void RecallReads();
  void ReadRows(const Read& read, const TableSpec& spec, const Shard& shard, Outcome& outcome);
  // Answers it and returns nothing, or returns who it has to wait for.
  std::optional<Blocker> TryRead(const Read& read);
  // Tries again the parked pulls that wait for `session`, or, given none, all.
  void Wake(SessionId session);
  void AnswerOnceCommitted(Outcome outcome, bool repeatable = false);

  const ArcId arc_;
  ArcState& state_;
  replication::Replica& replica_;
  const ClusterMap& map_;
  Replies& replies_;
  OverflowCounts& overflowed_;
  std::set<ArcId>& missing_pushes_;
  Editor editor_;
  Budget budget_;

  bool open_ = false;
  std::vector<std::variant<Write, Read>> early_;
  std::vector<Parked> parked_;
  std::deque<Uncommitted> uncommitted_;
  std::map<TableId, Rounds> rounds_;
  std::map<std::uint64_t, Verification> verifying_;
  std::uint64_t verifications_ = 0;
  DeltaIndex committed_at_tick_{};
  Duration lag_{};
};

}  // namespace cr::server
