#include "server/journal/journal.h"

#include <algorithm>

#include "core/base/probe.h"
#include "server/journal/pages.h"

namespace cr::server {
namespace {

// A round of checkpoints begins once the log is this many times the data, and writes a byte of
// pages for every two that are logged meanwhile, however fast they come. So the disk holds at most
// about seven times the data, and checkpoints add a third to what is written.
constexpr std::uint64_t kLogToDataRatio = 3;
constexpr std::uint64_t kLogBytesPerPageByte = 2;
// Background writes wait their turn with the log's, so only a few pages may be ahead of a delta.
constexpr std::size_t kPagesInFlightMax = 4;
// Tables that are dropped one after another share a round, since each rewrites all the others.
constexpr Duration kCompactionInterval = std::chrono::seconds(5);
// Under `log`, a loss of power takes at most a second's updates. The other half is for the sync.
constexpr Duration kUnsyncedMax = std::chrono::milliseconds(500);

}  // namespace

Journal::Journal(storage::Disk& disk, const StoredLane& stored, const Tuning& tuning)
    : identity_(stored.identity),
      lane_(stored.lane),
      tuning_(tuning),
      disk_(disk),
      writer_(disk, stored.lane, stored.next_record),
      map_log_(std::to_string(stored.lane)),
      log_bytes_(stored.log_bytes),
      round_at_bytes_(tuning.log_bytes_min) {}

Journal::Entry& Journal::Add(ArcId arc, Source& source, const Manifest& manifest,
                             Position position) {
  Entry& entry = entries_[arc];
  entry.arc_ = arc;
  entry.source_ = &source;
  entry.manifest_ = manifest;
  entry.logged_ = position;
  entry.stale_ = position != manifest.start;
  SetRecording(entry, entry.complete());
  return entry;
}

void Journal::OnMap(const ClusterMap& map, const Bytes& update) {
  if (update.empty()) {
    map_log_.Replace(map, writer_.batch());
  } else {
    map_log_.Append(map, update, writer_.batch());
  }
  // A recovery of the manager has only the servers' maps to go by.
  if (map.settings().durability == Durability::kFsync) writer_.batch().sync = true;
  flush_interval_ = map.settings().flush_interval;
  if (durability_ != map.settings().durability) SetDurability(map.settings().durability);
}

void Journal::SetDurability(Durability durability) {
  // The next start judges what may be lost by this record. So it goes to disk together with all
  // that is not yet there, and nothing counts as held at the new level until it has.
  for (auto& [arc, entry] : entries_) LogAll(entry);
  durability_ = durability;
  for (auto& [arc, entry] : entries_) SetRecording(entry, entry.recording_);
  writer_.batch().puts.push_back(
      PutRecord(storage::MakeKey(kDurabilityPrefix, lane_), std::uint64_t{Raw(durability)}));
  writer_.batch().sync = true;
  ++unwritten_promises_;
  writer_.Then([this] { --unwritten_promises_; });
}

void Journal::SetRecording(Entry& entry, bool recording) {
  entry.recording_ = recording;
  entry.source_->state().Track(Tracker::kWriteBehind, recording && !logs_deltas());
}

bool Journal::Hold(Entry& entry, const replication::Delta& delta) {
  // The checkpoint that seals a joiner's copy will have this in it.
  if (!entry.recording_) return true;
  if (logs_deltas()) {
    Append(entry, delta.position, delta.body);
    if (durability_ == Durability::kFsync) writer_.batch().sync = true;
  } else if (unwritten_promises_ == 0) {
    return true;
  }
  holds_.push_back({&entry, entry.wipes_, delta.position.index});
  return false;
}

void Journal::Append(Entry& entry, Position position, Bytes body) {
  const std::size_t bytes = writer_.Append(entry.arc_, entry.logged_, position, std::move(body));
  entry.logged_ = position;
  entry.stale_ = true;
  log_bytes_ += bytes;
  if (round_from_record_) page_bytes_owed_ += bytes / kLogBytesPerPageByte;
}

std::size_t Journal::LogAll(Entry& entry) {
  if (!entry.recording_) return 0;
  const Position position = entry.source_->Settle();
  if (position == entry.logged_) return 0;
  CR_CHECK(!logs_deltas());
  Bytes body = entry.source_->state().TakeChanges(Tracker::kWriteBehind);
  const std::size_t bytes = body.size();
  Append(entry, position, std::move(body));
  return bytes;
}

void Journal::MarkWhole(Entry& entry) {
  CR_CHECK(entry.complete());
  if (Whole(entry)) return;
  entry.manifest_.whole_since = identity_.incarnation;
  writer_.batch().puts.push_back(
      PutRecord(storage::MakeKey(kManifestPrefix, Raw(entry.arc_)), entry.manifest_));
}

void Journal::Seal(Entry& entry, Epoch epoch) {
  entry.seal_ = epoch;
  if (entry.complete()) {
    ReportSealed(entry);
  } else if (!entry.recording_) {
    Enqueue(entry, true);
  }
}

void Journal::ReportSealed(Entry& entry) {
  MarkWhole(entry);
  writer_.batch().sync = true;
  writer_.Then([&entry, wipes = entry.wipes_, epoch = *std::exchange(entry.seal_, std::nullopt)] {
    if (entry.wipes_ == wipes) entry.source_->OnSealed(epoch);
  });
}

std::optional<Holding> Journal::Entry::old_copy() const {
  if (!old_) return std::nullopt;
  return Holding{.complete = true,
                 .position = old_->position,
                 .committed = old_->committed,
                 .on_disk_only = true};
}

void Journal::MarkIncomplete(Entry& entry) {
  if (pass_ && pass_->entry == &entry && !(pass_->of_old_copy && entry.old_)) pass_.reset();
  ++entry.wipes_;
  entry.seal_.reset();
  entry.stale_ = false;
  entry.manifest_ = {.complete = 0};
  entry.source_->state().Clear();
  SetRecording(entry, false);
}

void Journal::Wipe(Entry& entry, Position position, Position committed) {
  if (entry.complete() && position.index != DeltaIndex{}) {
    Reached(Probe::kOldCopyKept);
    LogAll(entry);
    NoteCommitted(entry, committed);
    Entry::OldCopy& old = entry.old_.emplace(Entry::OldCopy{entry.manifest_, position, committed});
    if (old.manifest.start == position) {
      old.manifest.log_from = kNoLog;
      PutManifest(entry.arc_, old.manifest, writer_.batch());
    } else {
      old.state = std::exchange(entry.source_->state(), ArcState(entry.arc_));
      Enqueue(entry, true);
    }
  }
  entry.old_ ? MarkIncomplete(entry) : Erase(entry);
}

void Journal::Erase(Entry& entry) {
  entry.old_.reset();
  MarkIncomplete(entry);
  PutManifest(entry.arc_, entry.manifest_, writer_.batch());
}

Status Journal::RestoreOldCopy(Entry& entry, const ClusterMap& map) {
  Entry::OldCopy old = *std::exchange(entry.old_, std::nullopt);
  MarkIncomplete(entry);
  ArcState& state = entry.source_->state();
  const auto apply = [&](const Bytes& page) { return state.Apply(page, map).ok(); };
  if (old.state) {
    state = *std::move(old.state);
    std::vector<TableId> tables;
    for (const auto& [table, shard] : state.shards()) tables.push_back(table);
    for (const TableId table : tables) state.OnTableChanged(table, map);
  } else if (!ReadPages(disk_, entry.arc_, old.manifest, apply)) {
    writer_.Fail(Fail(Code::kDataLoss,
                      "the old copy of arc {} is damaged on disk; start the server again",
                      Raw(entry.arc_)));
    return failure();
  }
  entry.manifest_ = old.manifest;
  entry.logged_ = old.position;
  SetRecording(entry, true);
  if (old.manifest.log_from == kNoLog) {
    entry.manifest_.log_from = writer_.EndRecord();
    PutManifest(entry.arc_, entry.manifest_, writer_.batch());
  } else {
    entry.stale_ = true;
    Enqueue(entry, false);
  }
  return Ok();
}

void Journal::StartEmpty(Entry& entry, Position position) {
  Erase(entry);
  entry.manifest_ = {1, identity_.incarnation, 0, 0, writer_.EndRecord(), position, position};
  entry.logged_ = position;
  SetRecording(entry, true);
  PutManifest(entry.arc_, entry.manifest_, writer_.batch());
  NoteCommitted(entry, {});
}

void Journal::NoteCommitted(const Entry& entry, Position committed) {
  if (entry.complete()) PutCommitted(entry.arc_, committed, writer_.batch());
}

void Journal::SetStarts(const Starts& starts) {
  writer_.batch().puts.push_back(PutRecord(std::string(kStartsKey), starts));
  writer_.batch().sync = true;
}

void Journal::Compact(Entry& entry) {
  entry.stale_ = entry.recording_;
  compaction_wanted_ = true;
}

void Journal::OnTick(Duration elapsed) {
  writer_.OnTick(elapsed);
  if (logs_deltas() && writer_.unsynced() >= kUnsyncedMax) writer_.batch().sync = true;
  until_compaction_ -= std::min(elapsed, until_compaction_);
  if (until_compaction_ == Duration{} && std::exchange(compaction_wanted_, false)) {
    round_at_bytes_ = 0;
    until_compaction_ = kCompactionInterval;
  }
  since_sweep_ += elapsed;
  if (logs_deltas() || since_sweep_ < flush_interval_ || !sweep_.empty()) return;
  since_sweep_ = {};
  for (auto& [arc, entry] : entries_) sweep_.push_back(&entry);
}

void Journal::Work() {
  Sweep();
  Checkpoint();
}

void Journal::Sweep() {
  while (!sweep_.empty() && background_bytes_in_flight_ < kPagesInFlightMax * tuning_.page_bytes) {
    const std::size_t bytes = LogAll(*sweep_.front());
    sweep_.pop_front();
    CountInFlight(bytes);
    // No commit waits for this sync, and it bounds what a loss of power can take.
    if (bytes > 0) writer_.batch().sync = true;
  }
}

void Journal::Checkpoint() {
  while (background_bytes_in_flight_ < kPagesInFlightMax * tuning_.page_bytes ||
         page_bytes_owed_ > 0) {
    if (!pass_ && !BeginPass()) return;
    Entry& entry = *pass_->entry;
    entry.source_->Settle();
    const ArcState& state = pass_->of_old_copy ? *entry.old_->state : entry.source_->state();
    std::optional<Bytes> page = state.NextPage(pass_->cursor, tuning_.page_bytes);
    if (!page) {
      pass_->of_old_copy ? EndPassOfOldCopy() : EndPass();
      continue;
    }
    page_bytes_owed_ -= std::min<std::uint64_t>(page_bytes_owed_, page->size());
    CountInFlight(page->size());
    Manifest& manifest = pass_->manifest;
    writer_.batch().puts.push_back({storage::Space::kPages,
                                    PageKey(Raw(entry.arc_), manifest.generation, manifest.pages++),
                                    {*std::move(page)}});
  }
}

void Journal::Enqueue(Entry& entry, bool urgent) {
  if (std::exchange(entry.queued_, true)) {
    if (!urgent) return;
    std::erase(queue_, &entry);
  }
  queue_.insert(urgent ? queue_.begin() : queue_.end(), &entry);
}

bool Journal::BeginPass() {
  if (!round_from_record_ && log_bytes_ >= round_at_bytes_) {
    // Summing the data costs a look at every arc, so it is done only when a round may be due.
    std::uint64_t data_bytes = 0;
    for (auto& [arc, entry] : entries_) data_bytes += entry.source_->state().ImageBytes();
    const bool due = round_at_bytes_ == 0 || log_bytes_ >= kLogToDataRatio * data_bytes;
    round_at_bytes_ = due ? tuning_.log_bytes_min : log_bytes_ + tuning_.log_bytes_min / 4;
    if (due) {
      round_from_record_ = writer_.EndRecord();
      log_bytes_ = 0;
      for (auto& [arc, entry] : entries_) {
        if (entry.stale_) Enqueue(entry, false);
      }
    }
  }

  while (!queue_.empty()) {
    Entry& entry = *queue_.front();
    queue_.pop_front();
    entry.queued_ = false;
    if (entry.old_copy_unsaved()) {
      const Entry::OldCopy& old = *entry.old_;
      pass_ = Pass{
          .entry = &entry,
          .manifest = {1, old.manifest.whole_since, Generation(identity_.incarnation, ++passes_), 0,
                       kNoLog, old.position, old.position},
          .of_old_copy = true};
      return true;
    }
    if (!entry.stale_ && !entry.seal_) continue;  // Wiped while it waited.
    LogAll(entry);
    entry.logged_ = entry.source_->Settle();
    entry.stale_ = false;
    SetRecording(entry, true);
    pass_ = Pass{&entry,
                 {1,
                  {},
                  Generation(identity_.incarnation, ++passes_),
                  0,
                  writer_.EndRecord(),
                  entry.logged_}};
    return true;
  }

  if (round_from_record_) {
    Reached(Probe::kLogDropped);
    writer_.EraseRecordsBefore(*std::exchange(round_from_record_, std::nullopt));
    writer_.batch().sync = true;
    page_bytes_owed_ = 0;
  }
  return false;
}

void Journal::EndPass() {
  Entry& entry = *pass_->entry;
  // The pages may show any delta up to now, so the manifest must not reach the disk before them.
  LogAll(entry);
  pass_->manifest.through = entry.logged_;
  pass_->manifest.whole_since = entry.manifest_.whole_since;
  // The record of commits was about the copy that this one replaces.
  if (!entry.complete()) PutCommitted(entry.arc_, {}, writer_.batch());
  entry.old_.reset();
  entry.manifest_ = pass_->manifest;
  pass_.reset();
  PutManifest(entry.arc_, entry.manifest_, writer_.batch());
  if (entry.seal_) ReportSealed(entry);
}

void Journal::EndPassOfOldCopy() {
  Entry& entry = *pass_->entry;
  const Manifest manifest = entry.old_->manifest = pass_->manifest;
  pass_.reset();
  PutManifest(entry.arc_, manifest, writer_.batch());
  // Only once it is written could RestoreOldCopy read it back.
  writer_.Then([&entry, generation = manifest.generation] {
    if (entry.old_ && entry.old_->manifest.generation == generation) entry.old_->state.reset();
    entry.source_->OnOldCopySaved();
  });
  if (entry.seal_) Enqueue(entry, true);
}

void Journal::CountInFlight(std::size_t bytes) {
  if (bytes == 0) return;
  background_bytes_in_flight_ += bytes;
  writer_.Then([this, bytes] { background_bytes_in_flight_ -= bytes; });
}

void Journal::Flush() {
  if (!holds_.empty()) {
    writer_.Then([holds = std::exchange(holds_, {})] {
      for (const PendingHold& hold : holds) {
        if (hold.entry->wipes_ == hold.wipes) hold.entry->source_->OnHeld(hold.index);
      }
    });
  }
  writer_.Flush();
}

void Journal::Finish(std::function<void()> done) {
  for (auto& [arc, entry] : entries_) {
    // One write an arc, so that no single batch has to hold all of them.
    if (LogAll(entry) >= tuning_.page_bytes) Flush();
  }
  writer_.batch().sync = true;
  writer_.Then(std::move(done));
  Flush();
}

}  // namespace cr::server
