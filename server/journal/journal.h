#pragma once

#include <deque>
#include <map>
#include <optional>

#include "replication/message.h"
#include "server/journal/lane_writer.h"
#include "server/journal/stored_lane.h"
#include "server/state/tuning.h"
#include "storage/map_log.h"

namespace cr::server {

// Keeps a lane's arcs on disk: logs their deltas, or writes them behind, and checkpoints them in
// the background so that the log can be dropped.
class Journal {
 public:
  // An arc, as the journal sees it.
  class Source {
   public:
    virtual ~Source() = default;
    virtual ArcState& state() = 0;
    // Cuts any uncut changes, so that the state is exactly that of the position returned.
    virtual Position Settle() = 0;
    virtual void OnHeld(DeltaIndex index) = 0;
    virtual void OnSealed(Epoch epoch) = 0;
    virtual void OnOldCopySaved() = 0;
  };

  // The journal's own notes on one arc.
  class Entry {
   public:
    bool complete() const { return manifest_.complete != 0; }
    // What the arc was before a Wipe, until a new copy is sealed.
    std::optional<Holding> old_copy() const;
    bool old_copy_in_memory() const { return old_ && old_->state; }

   private:
    friend class Journal;

    struct OldCopy {
      Manifest manifest;  // The one on disk.
      Position position;
      Position committed;
      // Until it has a checkpoint that needs no log, so that the log can go on being dropped.
      std::optional<ArcState> state;
    };

    bool old_copy_unsaved() const { return old_ && old_->manifest.log_from != kNoLog; }

    ArcId arc_{};
    Source* source_ = nullptr;
    Manifest manifest_;
    Position logged_;
    bool recording_ = false;  // Complete, or being checkpointed: its deltas are worth logging.
    bool stale_ = false;      // It has needed the log since its last checkpoint began.
    bool queued_ = false;
    std::uint64_t wipes_ = 0;  // Writes from before a wipe say nothing about the state after it.
    std::optional<Epoch> seal_;
    std::optional<OldCopy> old_;
  };

  Journal(storage::Disk& disk, const StoredLane& stored, const Tuning& tuning);

  // Once for each arc. The Entry lasts as long as the journal.
  Entry& Add(ArcId arc, Source& source, const Manifest& manifest, Position position);

  // Stores the map, and takes up its durability. With no `update`, stores all of it.
  void OnMap(const ClusterMap& map, const Bytes& update);
  // Whether deltas go to the log, and so need their bodies even with no successor.
  bool logs_deltas() const { return durability_ != Durability::kAsync; }

  // As replication::Host::Hold.
  bool Hold(Entry& entry, const replication::Delta& delta);

  bool Whole(const Entry& entry) const {
    return entry.complete() && entry.manifest_.whole_since >= identity_.tainted_at;
  }
  // For a complete arc that a chain has taken as in sync: what it has is now all there is.
  void MarkWhole(Entry& entry);
  // For a joiner that has caught up: makes the arc complete, whole and durable, then calls
  // OnSealed.
  void Seal(Entry& entry, Epoch epoch);
  // Empties the arc's state and marks it incomplete. If it was complete, at `position`, the disk
  // keeps it as the old copy.
  void Wipe(Entry& entry, Position position, Position committed);
  // As Wipe, but the disk keeps nothing.
  void Erase(Entry& entry);
  // Makes the old copy the arc's state again. May block, to read it. An error is also failure().
  Status RestoreOldCopy(Entry& entry, const ClusterMap& map);
  // Records the last delta that is known to have committed. Nothing waits for this.
  void NoteCommitted(const Entry& entry, Position committed);
  void SetStarts(const Starts& starts);
  // Erases the arc and marks it complete, with no rows.
  void StartEmpty(Entry& entry, Position position);
  // Asks for a checkpoint soon, which frees the disk that a dropped table took.
  void Compact(Entry& entry);

  void OnTick(Duration elapsed);
  // Some background work, which may cut deltas; and then, after the last cut of a turn, its write.
  void Work();
  void Flush();

  // Writes what is only in memory, and calls `done` once all is synced.
  void Finish(std::function<void()> done);
  const Status& failure() const { return writer_.failure(); }
  Duration disk_wait() const { return writer_.waited(); }

 private:
  // The checkpoint of one arc.
  struct Pass {
    Entry* entry;
    Manifest manifest;
    ArcState::Pass cursor;
    bool of_old_copy = false;
  };
  struct PendingHold {
    Entry* entry;
    std::uint64_t wipes;
    DeltaIndex index;
  };

  void SetDurability(Durability durability);
  void SetRecording(Entry& entry, bool recording);
  void Append(Entry& entry, Position position, Bytes body);
  // Brings the log up to the arc's state. Returns what that wrote behind.
  std::size_t LogAll(Entry& entry);
  void Sweep();
  void Checkpoint();
  void Enqueue(Entry& entry, bool urgent);
  bool BeginPass();
  void EndPass();
  void EndPassOfOldCopy();
  void MarkIncomplete(Entry& entry);
  void ReportSealed(Entry& entry);
  void CountInFlight(std::size_t bytes);

  const Identity identity_;
  const std::uint32_t lane_;
  const Tuning tuning_;
  storage::Disk& disk_;
  LaneWriter writer_;
  storage::MapLog map_log_;
  std::map<ArcId, Entry> entries_;
  std::vector<PendingHold> holds_;

  std::optional<Durability> durability_;
  int unwritten_promises_ = 0;  // Durability records.
  std::size_t background_bytes_in_flight_ = 0;

  // Write-behind.
  Duration flush_interval_{};
  Duration since_sweep_{};
  std::deque<Entry*> sweep_;

  // Checkpoints. A round takes every stale arc in turn, and then drops the log from before it.
  std::uint64_t log_bytes_;
  std::uint64_t round_at_bytes_;
  std::optional<std::uint64_t> round_from_record_;
  std::deque<Entry*> queue_;
  std::optional<Pass> pass_;
  std::uint64_t passes_ = 0;
  std::uint64_t page_bytes_owed_ = 0;
  bool compaction_wanted_ = false;
  Duration until_compaction_{};
};

}  // namespace cr::server
