#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>

#include "replication/message.h"
#include "server/journal/checkpoint_schedule.h"
#include "server/journal/lane_writer.h"
#include "server/journal/missed_deltas.h"
#include "server/journal/stored_lane.h"
#include "server/state/tuning.h"
#include "storage/map_log.h"

namespace cr::server {

// Keeps a lane's arcs on disk: logs their deltas, or writes them behind, and checkpoints them in
// the background so that the log can be dropped. journal_cold.cc has the methods on cold rows.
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

  // The journal's state for one arc.
  class Entry {
   public:
    bool complete() const { return manifest_.complete != 0; }
    // Describes the copy from before a Wipe, which is kept until a new copy is sealed.
    std::optional<Holding> old_copy() const;
    bool old_copy_in_memory() const { return old_ && old_->state; }

   private:
    friend class Journal;

    struct OldCopy {
      Manifest manifest;  // The one on disk.
      Position position;
      Position committed;
      // The rows stay in memory until they have a checkpoint that needs no log. An old copy that
      // needed the log would keep the lane from ever dropping it.
      std::optional<ArcState> state;
      std::shared_ptr<ColdRows> cold;
    };

    bool old_copy_unsaved() const { return old_ && old_->manifest.log_from != kNoLog; }

    ArcId arc_{};
    Source* source_ = nullptr;
    Manifest manifest_;
    Position logged_;
    // Deltas are logged only for an arc that is complete or is being checkpointed. No other arc has
    // pages to replay them on.
    bool recording_ = false;
    bool needs_log_ = false;  // Its last checkpoint alone no longer gives the arc.
    bool needs_full_pass_ = false;
    bool queued_ = false;
    std::size_t unfrozen_bytes_ = 0;  // Its part of the Journal's.
    std::uint64_t wipes_ = 0;  // Writes from before a wipe say nothing about the state after it.
    std::optional<Epoch> seal_epoch_;
    std::optional<OldCopy> old_;
  };

  Journal(storage::Disk& disk, const StoredLane& stored, const Tuning& tuning);

  // Call this once for each arc. The Entry lasts as long as the journal.
  Entry& Add(ArcId arc, Source& source, const Manifest& manifest, Position position);

  // Stores the map, in full if `update` is empty, and adopts its durability setting.
  void OnMap(const ClusterMap& map, const Bytes& update);
  // Whether deltas go to the log, and so need their bodies even with no successor.
  bool logs_deltas() const { return durability_ != Durability::kAsync; }

  // Implements replication::Host::Hold.
  bool Hold(Entry& entry, const replication::Delta& delta);

  // Whether the arc has every delta that this server ever acknowledged for it.
  bool Lossless(const Entry& entry) const {
    return entry.complete() && entry.manifest_.lossless_since >= identity_.tainted_at;
  }
  // Call this once a chain lists a complete arc as in sync. Whatever the arc lost before then is no
  // longer part of the history.
  void MarkLossless(Entry& entry);
  // Makes the arc of a joiner that has caught up complete, lossless and durable, and then calls
  // OnSealed.
  void Seal(Entry& entry, Epoch epoch);
  // Empties the arc's state and marks it incomplete. If the arc was complete, the disk keeps its
  // state at `position` as the old copy.
  void Wipe(Entry& entry, Position position, Position committed);
  // Does what Wipe does, but the disk keeps nothing.
  void Erase(Entry& entry);
  // Makes the old copy the arc's state again. May block to read the disk. An error also sets
  // failure().
  Status RestoreOldCopy(Entry& entry, const ClusterMap& map);
  // Records the last delta that is known to have committed. Nothing waits for this.
  void NoteCommitted(const Entry& entry, Position committed);
  void SetStarts(const Starts& starts);
  // Erases the arc and marks it complete, with no rows.
  void StartEmpty(Entry& entry, Position position);
  // Asks for a checkpoint soon, which frees the disk that a dropped table took.
  void Compact(Entry& entry);
  // Asks for a checkpoint of every arc soon, which frees the log.
  void ShortenLog() { schedule_.RequestRound(); }
  // Returns the room on the disk that this takes at its peak, with a compaction of cold rows.
  std::uint64_t BytesToShortenLog() const;
  // Returns a bound on that, from the memory of all arcs' rows, with no look at any shard.
  std::uint64_t BytesToShortenLogAtMost(std::uint64_t memory_bytes) const {
    return memory_bytes + ColdCompactionBytes();
  }

  // Call this after the arc's cold records may have changed.
  void NoteColdChanges(Entry& entry);
  // Call this before the state forgets a dropped table, and before the OnMap that drops it.
  void DropColdRows(Entry& entry, TableId table);
  // Whether rows move out faster than the disk takes them. No delta then counts as held, which
  // slows the whole chain down to this disk.
  bool cold_backlogged() const {
    // A checkpoint freezes layers early, and those still take memory.
    return cold_writes_ > 1 || (cold_writes_ > 0 && unfrozen_bytes_ >= tuning_.cold_batch_bytes);
  }
  MissedDeltas::Lane& missed_deltas() { return missed_deltas_; }

  void OnTick(Duration elapsed);
  // Does some checkpointing and write-behind, which may cut deltas.
  void Work();
  // Writes what the turn has added. Call it after the turn's last cut.
  void Flush();

  // Writes what is only in memory, and calls `done` once all is synced.
  void Finish(std::function<void()> done);
  void Fail(const Status& failure) { writer_.Fail(failure); }
  const Status& failure() const { return writer_.failure(); }
  Duration disk_wait() const { return writer_.waited(); }

 private:
  using Order = LaneWriter::Order;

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
  void Append(Entry& entry, const replication::Delta& delta);
  // Brings the log up to the arc's state. Returns the bytes that this wrote behind.
  std::size_t LogChanges(Entry& entry);
  void WriteBehind();
  void Checkpoint();
  void Enqueue(Entry& entry, bool urgent);
  // Whether the arc's next pass may write only the rows that have changed.
  static bool TakesPassOfChanges(const Entry& entry);
  bool BeginPass();
  void BeginPassOf(Entry& entry);
  void EndPass();
  void EndPassOfOldCopy();
  void StoreFinishedManifests();
  void MarkLossless(Entry& entry, Order order);
  void MarkIncomplete(Entry& entry);
  void ReportSealed(Entry& entry);
  void ReleaseHolds(const std::vector<PendingHold>& holds);

  std::uint64_t ColdCompactionBytes() const { return 16 * tuning_.cold_batch_bytes; }
  // Writes all arcs' changes to their cold records, after the deltas that made them.
  void StoreColdChanges();
  // Erases a copy's records once this turn's manifests are stored.
  void DiscardColdRows(const ColdRows& cold);
  void DropOldCopy(Entry& entry);

  const Identity identity_;
  const std::uint32_t lane_;
  const Tuning tuning_;
  storage::Disk& disk_;
  LaneWriter writer_;
  storage::MapLog map_log_;
  std::map<ArcId, Entry> entries_;
  std::vector<PendingHold> holds_;
  MissedDeltas::Lane missed_deltas_{disk_, writer_, tuning_};

  // Cold rows.
  std::size_t unfrozen_bytes_ = 0;
  int cold_writes_ = 0;
  std::vector<PendingHold> holds_behind_cold_;
  std::vector<storage::ColdStore::Range> cold_erases_;

  std::optional<Durability> durability_;
  int unwritten_durability_records_ = 0;
  MapVersion map_version_{};

  // Write-behind.
  Duration flush_interval_{};
  Duration since_write_behind_{};
  std::deque<Entry*> write_behind_queue_;
  std::size_t write_behind_bytes_in_flight_ = 0;

  // Checkpoints.
  CheckpointSchedule schedule_;
  std::deque<Entry*> checkpoint_queue_;
  std::optional<Pass> pass_;
  std::uint64_t passes_ = 0;
  std::size_t page_bytes_in_flight_ = 0;
  // A manifest makes the Disk flush its pages, so the arcs of a round store theirs together. Until
  // then, the Disk has the arc's previous checkpoint, and the log has all that came after.
  std::set<ArcId> unstored_manifests_;
  std::uint64_t unstored_page_bytes_ = 0;
};

}  // namespace cr::server
