#pragma once

#include <absl/container/flat_hash_set.h>

#include <map>
#include <vector>

#include "server/frontend/replies.h"
#include "server/state/arc_state.h"

namespace cr::server {

// The snapshots that clients are taking of one arc, at its head.
//
// A capture is a copy-on-write pass over the rows. The first write to a row since the capture began
// saves the old row, and the pass sends the saved copy instead. So a capture shows the arc at one
// moment while writes go on, and costs at most the rows that are written while it lasts.
class Captures {
 public:
  Captures(const ArcState& state, const ClusterMap& map, std::size_t page_bytes)
      : state_(state), map_(map), page_bytes_(page_bytes) {}

  // Returns the answer to `read`, or nothing if too many captures are running to begin another.
  std::optional<Outcome> NextPage(const Read& read);
  // Call this before any change to the rows of `keys`.
  void BeforeWrite(TableId table, const Rows& rows, Keys keys);

  void OnClientGone(ConnectionId connection);
  // Over the memory limit, captures that have saved rows are dropped, and their clients restart.
  void OnTick(Duration elapsed, bool over_limit);

 private:
  struct TableProgress {
    Rows::Cursor cursor;
    bool pass_done = false;  // Only the saved copies are left to send, last first.
    absl::flat_hash_set<Key> written;
    std::vector<Key> keys;
    std::vector<float> floats;
  };
  struct Capture {
    std::uint64_t next_page = 0;
    Duration idle{};
    std::map<TableId, TableProgress> tables;  // The tables that are left to send.
  };

  // Puts the table's next page into `outcome`. Returns false if the table has no more rows.
  bool FillPage(TableProgress& table, const Rows& rows, Outcome& outcome) const;

  const ArcState& state_;
  const ClusterMap& map_;
  const std::size_t page_bytes_;
  std::map<std::pair<ConnectionId, std::uint64_t>, Capture> captures_;
};

}  // namespace cr::server
