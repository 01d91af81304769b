#pragma once

#include <set>
#include <span>
#include <vector>

#include "replication/replica.h"
#include "server/frontend/commit_queue.h"
#include "server/frontend/replies.h"
#include "server/head/admission/write_admission.h"
#include "server/head/captures.h"
#include "server/head/cold/fetch_queue.h"
#include "server/head/cold/spiller.h"
#include "server/head/retention.h"
#include "server/head/rounds.h"
#include "server/head/row_writer.h"
#include "server/head/verifications.h"
#include "server/head/write_applier.h"
#include "server/head/write_order.h"
#include "server/reads/reader.h"
#include "server/state/arc_state.h"
#include "server/state/tuning.h"

namespace cr::server {

// Serves clients' slices on one arc, for as long as this server leads the arc's chain. The head
// owns one object for each job, and passes slices and events to them.
//
// Every slice first passes the FetchQueue. A write then goes through WriteOrder, WriteAdmission,
// Rounds (in a sequential table) and WriteApplier. A read goes to the Reader. The answers of both
// wait in the CommitQueue.
class Head {
 public:
  // The objects that all heads of a lane share. They must outlive the head.
  struct Shared {
    const ClusterMap& map;
    const Tuning& tuning;
    Replies& replies;
    RequestCounters& counters;
    LaneMemory& memory;
    OverflowCounts& overflowed;
    std::set<ArcId>& missing_pushes;  // The arcs that lack a push which was once acknowledged.
    ColdReader& cold_reader;
  };

  // `wake` must give the arc a turn, and must stay usable after the head has gone.
  Head(ArcId arc, ArcState& state, replication::Replica& replica, const Shared& shared,
       ColdReader::Wake wake);

  // Slices must have passed the checks of Requests.
  void OnWrite(Write write);
  void OnRead(Read read);
  void OnVerify(const Origin& origin);
  void OnVerified(std::uint64_t number, std::span<const replication::Digest> digests);

  // Call this after a change to tables, sessions or groups, with the sessions that have ended.
  void OnMapChanged(std::span<const SessionId> ended);
  void OnClientGone(ConnectionId connection);
  // `digesting` says that this member is still reading its disk for a `verify`.
  void OnTick(Duration elapsed, bool digesting = false);

  // Call these before and after Replica::EndTurn. The first serves the slices that waited for the
  // replica or for the disk, and moves rows out. The second sends the answers that have committed.
  void BeforeCut();
  void AfterCommit();

  // Answers every waiting slice with NOT_HEAD. Clients then retry at the next head, which tells
  // from the replicated sequences whether a write was already applied.
  void Resign();

  std::size_t parked_reads() const { return reader_.parked_count(); }
  const CommitQueue& commits() const { return commits_; }

 private:
  // The slice's rows must be in memory.
  FetchQueue::Prospect ProspectOf(const Write& write) const;
  void RunWrite(Write write);
  void RunRead(Read read);
  void BeginServing();
  void ResumeAfterFetch();
  bool ChainKeepsUp() const;

  ArcState& state_;
  const replication::Replica& replica_;
  const ClusterMap& map_;
  Replies& replies_;

  // Each of these may refer to those declared before it.
  CommitQueue commits_;
  ChainMemory memory_;
  RowFetcher fetcher_;
  FetchQueue fetch_queue_;
  Spiller spiller_;
  Reader reader_;
  Captures captures_;
  Retention retention_;
  RowWriter row_writer_;
  WriteApplier applier_;
  Rounds rounds_;
  WriteAdmission admission_;
  WriteOrder order_;
  Verifications verifications_;

  // A new head defers all slices until its replica has fetched every committed delta. Serving
  // earlier could apply a retry twice, or show rows that lack an acknowledged push.
  bool serving_ = false;
  std::vector<AnySlice> deferred_;
  // How long some member has been over its limit while the arc has had no row to move out.
  Duration stuck_over_limit_{};
};

}  // namespace cr::server
