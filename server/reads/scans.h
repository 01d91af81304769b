#pragma once

#include <map>
#include <tuple>

#include "server/frontend/replies.h"
#include "server/reads/ordered_scan.h"

namespace cr::server {

// The scans that clients are making of one arc. Forgetting one costs only time.
//
// Invariant: each change since export N has a mark or a stamp of N or later, or else the arc's
// `forgotten` is at least N. So a scan of changes either is complete or fails, even on a table
// that tracks no changes.
class Scans {
 public:
  explicit Scans(RowFetcher& fetcher) : fetcher_(fetcher) {}

  // Gives `outcome` the page that `read` asks for, in the layout of core/proto/data.proto, or a
  // refusal. Returns false if the caller must try again after a wake-up.
  [[nodiscard]] bool Serve(const Read& read, OrderedScan::DiskRead& disk_read, Outcome& outcome);
  void OnTick(Duration elapsed);

 private:
  struct Entry {
    OrderedScan scan;
    Duration idle{};
  };

  RowFetcher& fetcher_;
  std::map<std::tuple<ConnectionId, std::uint64_t, TableId, std::uint32_t>, Entry> scans_;
};

}  // namespace cr::server
