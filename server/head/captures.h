#pragma once

#include <absl/container/flat_hash_set.h>

#include <map>
#include <optional>
#include <vector>

#include "server/frontend/commit_queue.h"
#include "server/frontend/replies.h"
#include "server/reads/ordered_scan.h"
#include "server/state/arc_state.h"

namespace cr::server {

// The snapshots that clients are taking of one arc, at its head.
//
// A capture is a copy-on-write pass over the rows. The first write to a row since the capture began
// saves the old row, and the pass sends the saved copy instead. So a capture shows the arc at one
// moment while writes go on, and costs at most the rows that are written while it lasts. Sparse
// rows are passed in key order, which no move to or from the disk disturbs.
class Captures {
 public:
  Captures(const ArcState& state, const ClusterMap& map, Replies& replies, CommitQueue& commits,
           RowFetcher& fetcher, std::size_t page_bytes)
      : state_(state),
        map_(map),
        replies_(replies),
        commits_(commits),
        fetcher_(fetcher),
        page_bytes_(page_bytes) {}

  void OnRead(Read read);
  // Call this after a wake-up of the fetcher.
  void RetryFetching();
  // Call this before any change to the rows of `keys`, which must be in memory or absent.
  void BeforeWrite(TableId table, const Rows& rows, Keys keys);

  void OnClientGone(ConnectionId connection);
  // With no memory left, captures that have saved rows are dropped, and their clients restart.
  void OnTick(Duration elapsed, bool out_of_memory);
  // Answers every waiting page with NOT_HEAD.
  void RedirectAll();

 private:
  struct TableProgress {
    Rows::Cursor cursor;  // For a dense table.
    OrderedScan scan;     // For a sparse one, with the next two.
    OrderedScan::DiskRead disk_read;
    Key next = 0;
    bool pass_done = false;  // Only the saved copies are left to send, last first.
    absl::flat_hash_set<Key> written;
    std::vector<Key> keys;
    std::vector<float> floats;
  };
  struct Capture {
    std::uint64_t next_page = 0;
    Duration idle{};
    std::map<TableId, TableProgress> tables;  // The tables that are left to send.
    std::optional<Origin> waiting;            // The request for a page that is being made.
  };
  using Handle = std::pair<ConnectionId, std::uint64_t>;
  enum class Filled { kPage, kNoMoreRows, kWaitsForDisk };

  // Answers the capture's waiting request, unless that needs the disk. Returns whether the capture
  // goes on.
  bool Serve(Capture& capture);
  Filled FillPage(TableProgress& table, const Shard& shard, Outcome& outcome);
  // Takes the pass a page further, and leaves that page's rows that were not written in `keys` and
  // `floats`. Returns false if the disk has yet to give them.
  bool AdvancePass(TableProgress& table, const Shard& shard, std::vector<Key>& keys,
                   std::vector<float>& floats);
  // Drops the captures that satisfy `drop`, and tells those who wait for them to restart.
  template <typename Drop>
  void DropIf(Drop drop);
  void SendRestart(const Origin& origin);
  std::size_t RowsPerPage(const Rows& rows) const {
    return page_bytes_ / (sizeof(Key) + rows.width() * sizeof(float)) + 1;
  }

  const ArcState& state_;
  const ClusterMap& map_;
  Replies& replies_;
  CommitQueue& commits_;
  RowFetcher& fetcher_;
  const std::size_t page_bytes_;
  std::map<Handle, Capture> captures_;
};

}  // namespace cr::server
