#pragma once

#include <functional>
#include <vector>

#include "server/frontend/replies.h"
#include "server/frontend/request_counters.h"
#include "server/reads/earlier_records.h"
#include "server/reads/freshness.h"
#include "server/reads/served_tables.h"
#include "server/state/arc_state.h"

namespace cr::server {

// What the ReplicaReaders of one lane share.
struct ReplicaReads {
  const ClusterMap& map;
  Replies& replies;
  RequestCounters& counters;
  ColdReader& cold_reader;
  const std::function<Duration()> elapsed;  // As in LaneOptions.
  EarlierRowsQuota quota;
  // For all clients together, since those with the read-only secret may park reads too.
  const std::size_t parked_bytes_max;
  ServedTables served{map};
  std::size_t parked_bytes = 0;
};

// Serves the pulls with a max_age on one arc, at any in-sync member of its chain.
//
// While any table is served, the member keeps making marks. A pull is answered with the rows as
// they were at the last confirmed mark, if that is recent enough, and otherwise waits for the next.
// So it never waits for a write, and a stalled chain holds it up only once the mark is too old.
class ReplicaReader {
 public:
  // Takes a read that is known to be fresh enough but whose earlier rows were not kept. Only a
  // head can serve it, by holding the answer until its rows have committed.
  using Fallback = std::function<void(Read read)>;

  ReplicaReader(ArcState& state, const replication::Replica& replica, ReplicaReads& lane,
                ColdReader::Wake wake, Freshness::Send send, Fallback fallback)
      : state_(state),
        replica_(replica),
        lane_(lane),
        freshness_(replica, std::move(send)),
        fallback_(std::move(fallback)),
        wake_(std::move(wake)) {}

  // Call this after Replica::Reconfigure, and before the state is emptied or replaced.
  void Reconfigure(const Chain& chain, ServerId self);

  // The replica must be in sync. `read` must have passed the checks of Requests, and have `as_of`.
  void OnRead(Read read);
  // Returns whether the message was about a mark. Any other is for the Replica.
  bool OnMessage(ServerId from, const replication::Message& message);
  void OnTick(Duration elapsed);

  // Whether the last call needs EndTurn. That must also follow every message and Replica::EndTurn.
  bool wants_turn() const { return mark_wanted_ && freshness_.CanMark(); }
  void EndTurn();

 private:
  struct Parked {
    Read read;
    std::shared_ptr<ColdLookup> lookup;  // Null unless the read waits for the disk.
    Duration waited{};
  };

  // Returns false if the read must wait, for the next mark or the disk. Otherwise it is answered.
  bool TryServe(Read& read, std::shared_ptr<ColdLookup>& lookup);
  void SendRows(const Read& read, const EarlierRecords& records);
  void Park(Read read, std::shared_ptr<ColdLookup> lookup);
  void RetryParked();

  void Mark();
  void Ask();
  // Returns null if the table's shard keeps no earlier rows.
  EarlierRows* EarlierRowsOf(TableId table) const;
  void StopKeeping(TableId table);
  void Clear();

  ArcState& state_;
  const replication::Replica& replica_;
  ReplicaReads& lane_;
  Freshness freshness_;
  const Fallback fallback_;
  NotedWake wake_;

  std::vector<TableId> marked_tables_;  // Those that were served at the latest mark, sorted.
  bool mark_wanted_ = false;
  Duration since_asked_{};
  std::vector<Parked> parked_;
};

}  // namespace cr::server
