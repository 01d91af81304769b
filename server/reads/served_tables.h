#pragma once

#include <absl/container/flat_hash_map.h>

#include <span>
#include <vector>

#include "core/map/cluster_map.h"

namespace cr::server {

// The tables that have lately been read with a max_age, on any arc of this lane or of another
// member of its chains. Only these tables pay for such reads.
//
// Members tell each other, because a reader that has always asked one member turns to the next when
// that one freezes. The next could not get ready then, since that takes an answer from every
// member.
class ServedTables {
 public:
  explicit ServedTables(const ClusterMap& map) : map_(map) {}

  void OnRead(TableId table) { tables_[table] = {now_ + kLinger, now_ + kLinger}; }
  // Passes over ids that the map does not list.
  void OnReadElsewhere(std::span<const TableId> tables);
  void OnTick(Duration elapsed);

  bool empty() const { return tables_.empty(); }
  // Both are sorted. The second leaves out what this lane has only heard of, or members would keep
  // a table served for ever by telling each other.
  std::vector<TableId> All() const { return ListedBy(&Expiry::served_until); }
  std::vector<TableId> ReadHere() const { return ListedBy(&Expiry::announced_until); }

 private:
  static constexpr Duration kLinger = std::chrono::seconds(30);

  struct Expiry {
    Duration served_until{};
    Duration announced_until{};
  };

  std::vector<TableId> ListedBy(Duration Expiry::*until) const;

  const ClusterMap& map_;
  absl::flat_hash_map<TableId, Expiry> tables_;
  Duration now_{};
};

}  // namespace cr::server
