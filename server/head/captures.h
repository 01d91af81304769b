#pragma once

#include <absl/container/flat_hash_set.h>

#include <map>
#include <vector>

#include "server/frontend/replies.h"
#include "server/state/arc_state.h"

namespace cr::server {

// The snapshots that clients are taking of one arc, at its head.
//
// A capture is a pass over the rows, while writes go on. The first write to a row since the capture
// began copies it aside, and the pass gives that copy in its place. So the capture is the arc as it
// was at one moment, and costs at most the rows that are written while it lasts.
class Captures {
 public:
  Captures(const ArcState& state, const ClusterMap& map, std::size_t page_bytes)
      : state_(state), map_(map), page_bytes_(page_bytes) {}

  // The answer to `read`, or nothing if there are too many captures for another just now.
  std::optional<Outcome> NextPage(const Read& read);
  // Before any change to these rows.
  void BeforeWrite(TableId table, const Rows& rows, Keys keys);

  void OnClientGone(ConnectionId connection);
  // Over the memory limit, captures that have copied rows aside are given up.
  void OnTick(Duration elapsed, bool over_limit);

 private:
  struct Table {
    Rows::Cursor cursor;
    bool passed = false;  // Only the copies are left to give, from the last.
    absl::flat_hash_set<Key> written;
    std::vector<Key> keys;
    std::vector<float> floats;
  };
  struct Capture {
    std::uint64_t next_page = 0;
    Duration idle{};
    std::map<TableId, Table> tables;  // Those left.
  };

  // False if the table has no more rows.
  bool Fill(Table& table, const Rows& rows, Outcome& outcome) const;

  const ArcState& state_;
  const ClusterMap& map_;
  const std::size_t page_bytes_;
  std::map<std::pair<ConnectionId, std::uint64_t>, Capture> captures_;
};

}  // namespace cr::server
