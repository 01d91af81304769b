#pragma once

#include <absl/container/inlined_vector.h>

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "replication/message.h"
#include "server/journal/lane_writer.h"
#include "server/state/tuning.h"

namespace cr::server {

// The deltas that an absent member of one arc's chain has missed, so that it can be sent those in
// place of a copy when it returns.
//
// A member may vanish without the deltas that have yet to commit, so the last few are always at
// hand. While a member is absent, all deltas from those on are kept, in pages on disk. They are
// given up once a copy would be smaller, and at the next start.
class MissedDeltas {
 public:
  // What the MissedDeltas of one lane share.
  struct Lane {
    storage::Disk& disk;
    LaneWriter& writer;
    const Tuning& tuning;
    std::size_t memory_bytes = 0;
  };

  // The object must last as long as its lane.
  MissedDeltas(ArcId arc, Lane& lane) : arc_(arc), lane_(lane) {}

  // Call this with every delta, and the position before it. A gap starts the record anew.
  void Append(Position previous, const replication::Delta& delta);
  void OnCommitted(Position committed);

  // Keeps deltas up to about the size of the arc. Does nothing if it is keeping them already.
  void Keep(Position now, std::uint64_t arc_bytes);
  void StopKeeping();
  bool keeping() const { return bytes_left_.has_value(); }
  void OnTick(Duration elapsed);

  // Returns whether it has all the deltas from `from` to `now`. If so, a replay of those begins.
  bool BeginReplay(Position from, Position now);
  // Returns whether NextDeltas may be called. If not, `wake` runs once the disk has been read.
  bool PrepareNext(std::function<void()> wake);
  bool next_is_in_memory() const { return loading_ != nullptr && loading_->ready; }
  // Returns the replay's next deltas, or none if they have been given up.
  std::vector<replication::Delta> NextDeltas();

 private:
  struct Loading {
    Bytes page;  // Empty if it could not be read.
    bool ready = false;
  };

  void Restart(Position position);
  void DropOldestRecent();
  void AddToOpenPage(const replication::Delta& delta);
  void ClosePage();
  // The first page that the replay has yet to send, which may be the open one.
  std::size_t NextPageNumber() const;
  std::string KeyOf(std::uint64_t page) const;

  const ArcId arc_;
  Lane& lane_;
  Position floor_;  // Just before the first delta that is kept.
  Position last_;
  // This is empty while deltas are kept in pages. Every delta passes here, with no allocation.
  absl::InlinedVector<replication::Delta, 3> recent_;

  std::optional<std::int64_t> bytes_left_;
  Duration kept_for_{};
  std::uint64_t run_ = 0;               // Counts the times that keeping has stopped.
  std::map<DeltaIndex, Epoch> births_;  // The first kept delta of each epoch.
  std::vector<DeltaIndex> page_ends_;   // The last delta of each closed page.
  std::deque<Bytes> unstored_pages_;    // The last closed pages.
  ByteWriter open_page_;
  DeltaIndex open_through_{};

  std::optional<DeltaIndex> replayed_;
  std::shared_ptr<Loading> loading_;
};

}  // namespace cr::server
