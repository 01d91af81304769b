#pragma once

#include <optional>
#include <vector>

#include "server/frontend/commit_queue.h"
#include "server/frontend/replies.h"
#include "server/frontend/request_counters.h"
#include "server/reads/scans.h"
#include "server/state/arc_state.h"

namespace cr::server {

// Returns a live session with a push that the read must include, and that the arc lacks.
std::optional<Blocker> MissingPush(const Read& read, const ArcState& state, const ClusterMap& map);

// Serves the pulls and scans of one arc. A read is parked until the arc has the pushes that the
// read names, and until every worker of its group is within each table's delay of it. Its
// answer then waits in the CommitQueue. The reader changes no value.
class Reader {
 public:
  Reader(ArcState& state, const ClusterMap& map, Replies& replies, RequestCounters& counters,
         CommitQueue& commits, RowFetcher& fetcher)
      : state_(state),
        map_(map),
        replies_(replies),
        counters_(counters),
        commits_(commits),
        fetcher_(fetcher),
        scans_(fetcher) {}

  // `read` must have passed the checks of Requests, and must not be a capture's page. The rows
  // of a pull must be in memory now, if pulls move rows.
  void OnRead(Read read);

  // Call this after the session's sequence or clock has advanced.
  void RetryBlockedBy(SessionId session);
  // Call this after a change to several sessions, or to the map.
  void RetryAll();
  // Call this after a wake-up of the RowFetcher.
  void RetryFetching() { RetryBlockedBy(kDisk.session); }

  // Tells clients whom their parked reads wait for.
  void OnTick(Duration elapsed);
  void OnClientGone(ConnectionId connection);
  // Answers every parked read with NOT_HEAD.
  void RedirectAll();

  bool IsParked(ConnectionId connection, std::uint64_t ticket) const;
  std::size_t parked_count() const { return parked_.size(); }

 private:
  // A read that waits for cold rows has this blocker.
  static constexpr Blocker kDisk{};

  // A read has these only while nothing else blocks it.
  struct Fetches {
    RowFetcher::Fetch of_pull;
    OrderedScan::DiskRead of_scan;
  };
  struct Parked {
    Read read;
    Fetches fetches;
    WaitTimer wait;
  };
  enum class RowsInMemory { kAll, kUnknown };

  // Returns whom the read must wait for, or nothing if it has been served, refused or sent back.
  std::optional<Blocker> TryServe(Read& read, Fetches& fetches, RowsInMemory in_memory);
  std::optional<Blocker> TryScan(Read& read, OrderedScan::DiskRead& disk_read);
  void Park(Read read, Fetches fetches, const Blocker& blocker);
  template <typename Predicate>
  void RetryIf(Predicate selects);

  ArcState& state_;
  const ClusterMap& map_;
  Replies& replies_;
  RequestCounters& counters_;
  CommitQueue& commits_;
  RowFetcher& fetcher_;
  Scans scans_;
  std::vector<Parked> parked_;  // The oldest is first.
};

}  // namespace cr::server
