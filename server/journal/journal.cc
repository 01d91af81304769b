#include "server/journal/journal.h"

#include <algorithm>

#include "core/base/checksum.h"
#include "core/base/probe.h"
#include "server/journal/store_reader.h"

namespace cr::server {
namespace {

// This bounds the memory that pages take on their way to the disk, and the time that one turn
// spends on them.
constexpr std::size_t kPagesInFlightMax = 8;

}  // namespace

Journal::Journal(storage::Disk& disk, const StoredLane& stored, const Tuning& tuning)
    : identity_(stored.identity),
      lane_(stored.lane),
      tuning_(tuning),
      disk_(disk),
      writer_(disk, *stored.log, stored.next_record),
      map_log_(std::to_string(stored.lane)),
      schedule_(stored.log_bytes, tuning.log_bytes_min) {}

Journal::Entry& Journal::Add(ArcId arc, Source& source, const Manifest& manifest,
                             Position position) {
  Entry& entry = entries_[arc];
  entry.arc_ = arc;
  entry.source_ = &source;
  entry.manifest_ = manifest;
  entry.logged_ = position;
  entry.needs_log_ = position != manifest.start;
  SetRecording(entry, entry.complete());
  return entry;
}

void Journal::OnMap(const ClusterMap& map, const Bytes& update) {
  // A delta that outlasted its map would be replayed without the tables that the map added.
  // Besides, a manager that has lost its disk recovers from the servers' maps.
  storage::WriteBatch& batch = writer_.batch(Order::kBeforeLaterDeltas);
  update.empty() ? map_log_.Replace(map, batch) : map_log_.Append(map, update, batch);
  map_version_ = map.version;
  flush_interval_ = map.settings().flush_interval;
  if (durability_ != map.settings().durability) SetDurability(map.settings().durability);
}

void Journal::SetDurability(Durability durability) {
  // The next start reads the durability record to judge what may have been lost. So the record goes
  // to disk after all unwritten changes, and no delta counts as held until it is there.
  for (auto& [arc, entry] : entries_) LogChanges(entry);
  durability_ = durability;
  for (auto& [arc, entry] : entries_) SetRecording(entry, entry.recording_);
  writer_.batch(Order::kBetweenDeltas)
      .puts.push_back(
          PutRecord(storage::MakeKey(kDurabilityPrefix, lane_), std::uint64_t{Raw(durability)}));
  ++unwritten_durability_records_;
  writer_.ThenStored([this] { --unwritten_durability_records_; });
}

void Journal::SetRecording(Entry& entry, bool recording) {
  entry.recording_ = recording;
  entry.source_->state().Track(Tracker::kWriteBehind, recording && !logs_deltas());
}

bool Journal::Hold(Entry& entry, const replication::Delta& delta) {
  // The checkpoint that seals a joiner's copy will include a delta that is not recorded.
  if (entry.recording_ && logs_deltas()) {
    Append(entry, delta);
    if (durability_ == Durability::kFsync) writer_.SyncLog();
  } else if ((!entry.recording_ || unwritten_durability_records_ == 0) && !cold_backlogged()) {
    return true;
  }
  holds_.push_back({&entry, entry.wipes_, delta.position.index});
  return false;
}

void Journal::Append(Entry& entry, const replication::Delta& delta) {
  const std::size_t bytes = writer_.Append(
      {entry.arc_, entry.logged_, delta.position, delta.body, delta.checksum}, map_version_);
  entry.logged_ = delta.position;
  entry.needs_log_ = true;
  schedule_.OnLogged(bytes);
}

std::size_t Journal::LogChanges(Entry& entry) {
  if (!entry.recording_) return 0;
  const Position position = entry.source_->Settle();
  if (position == entry.logged_) return 0;
  CR_CHECK(!logs_deltas());
  const Bytes body = entry.source_->state().TakeChanges(Tracker::kWriteBehind);
  Append(entry, {position, body, Checksum(body.span())});
  return body.size();
}

// If a delta outlasted the mark, the arc would pass for one that had lost that delta.
void Journal::MarkLossless(Entry& entry) { MarkLossless(entry, Order::kBetweenDeltas); }

void Journal::MarkLossless(Entry& entry, Order order) {
  CR_CHECK(entry.complete());
  if (Lossless(entry)) return;
  StoreFinishedManifests();
  entry.manifest_.lossless_since = identity_.incarnation;
  writer_.batch(order).puts.push_back(
      PutRecord(storage::MakeKey(kManifestPrefix, Raw(entry.arc_)), entry.manifest_));
}

void Journal::Seal(Entry& entry, Epoch epoch) {
  entry.seal_epoch_ = epoch;
  if (entry.complete()) {
    ReportSealed(entry);
  } else if (!entry.recording_) {
    Enqueue(entry, true);
  }
}

void Journal::ReportSealed(Entry& entry) {
  MarkLossless(entry, Order::kAfterEarlierDeltas);
  writer_.batch(Order::kAfterEarlierDeltas).sync = true;
  writer_.ThenStored(
      [&entry, wipes = entry.wipes_, epoch = *std::exchange(entry.seal_epoch_, std::nullopt)] {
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
  entry.seal_epoch_.reset();
  entry.needs_log_ = false;
  entry.manifest_ = {.complete = 0};
  ArcState& state = entry.source_->state();
  if (!entry.old_ || entry.old_->cold != state.cold()) DiscardColdRows(*state.cold());
  state.Clear(std::make_shared<ColdRows>(
      ColdCopy{entry.arc_, Generation(identity_.incarnation, ++passes_)}));
  NoteColdChanges(entry);
  SetRecording(entry, false);
}

void Journal::Wipe(Entry& entry, Position position, Position committed) {
  StoreFinishedManifests();
  if (entry.complete() && position.index != DeltaIndex{}) {
    Reached(Probe::kOldCopyKept);
    LogChanges(entry);
    NoteCommitted(entry, committed);
    const std::shared_ptr<ColdRows> cold = entry.source_->state().cold();
    if (cold->unfrozen_bytes() > 0) StoreColdChanges();
    Entry::OldCopy& old =
        entry.old_.emplace(Entry::OldCopy{entry.manifest_, position, committed, {}, cold});
    if (old.manifest.start == position) {
      old.manifest.log_from = kNoLog;
      PutManifest(entry.arc_, old.manifest, writer_.batch(Order::kBetweenDeltas));
    } else {
      old.state = std::exchange(entry.source_->state(), ArcState(entry.arc_));
      Enqueue(entry, true);
    }
  }
  entry.old_ ? MarkIncomplete(entry) : Erase(entry);
}

void Journal::Erase(Entry& entry) {
  StoreFinishedManifests();
  DropOldCopy(entry);
  MarkIncomplete(entry);
  PutManifest(entry.arc_, entry.manifest_, writer_.batch(Order::kBetweenDeltas));
}

Status Journal::RestoreOldCopy(Entry& entry, const ClusterMap& map) {
  Entry::OldCopy old = *std::exchange(entry.old_, std::nullopt);
  MarkIncomplete(entry);
  ArcState& state = entry.source_->state();
  state.Clear(old.cold);
  entry.needs_full_pass_ = true;
  const auto apply = [&](const Bytes& page) { return state.Apply(page, map).ok(); };
  if (old.state) {
    state = *std::move(old.state);
    std::vector<TableId> tables;
    for (const auto& [table, shard] : state.shards()) tables.push_back(table);
    for (const TableId table : tables) state.OnTableChanged(table, map);
  } else if (const Result<bool> sound = ReadPages(disk_, entry.arc_, old.manifest, state, apply);
             !sound.value_or(false)) {
    // Whatever the cause, this code keeps the stop from being marked as clean. It erases nothing.
    writer_.Fail(cr::Fail(
        Code::kDataLoss, "the old copy of arc {} {}; start the server again", Raw(entry.arc_),
        sound.ok() ? "is damaged on disk" : "is unreadable: " + MessageOf(sound.status())));
    return failure();
  }
  entry.manifest_ = old.manifest;
  entry.logged_ = old.position;
  SetRecording(entry, true);
  if (old.manifest.log_from == kNoLog) {
    entry.manifest_.log_from = writer_.EndRecord();
    PutManifest(entry.arc_, entry.manifest_, writer_.batch(Order::kBetweenDeltas));
  } else {
    entry.needs_log_ = true;
    Enqueue(entry, false);
  }
  return Ok();
}

void Journal::StartEmpty(Entry& entry, Position position) {
  Erase(entry);
  entry.manifest_ = {1, identity_.incarnation, 0, 0, writer_.EndRecord(), position, position};
  entry.manifest_.cold_generation = entry.source_->state().cold()->copy().generation;
  entry.logged_ = position;
  SetRecording(entry, true);
  PutManifest(entry.arc_, entry.manifest_, writer_.batch(Order::kBetweenDeltas));
  NoteCommitted(entry, {});
}

void Journal::NoteCommitted(const Entry& entry, Position committed) {
  if (entry.complete()) PutCommitted(entry.arc_, committed, writer_.batch(Order::kNone));
}

void Journal::SetStarts(const Starts& starts) {
  writer_.batch(Order::kBeforeLaterDeltas)
      .puts.push_back(PutRecord(std::string(kStartsKey), starts));
}

void Journal::Compact(Entry& entry) {
  entry.needs_log_ = entry.recording_;
  entry.needs_full_pass_ = true;
  schedule_.RequestRound();
}

void Journal::OnTick(Duration elapsed) {
  writer_.OnTick(elapsed);
  schedule_.OnTick(elapsed);
  since_write_behind_ += elapsed;
  if (logs_deltas() || since_write_behind_ < flush_interval_ || !write_behind_queue_.empty())
    return;
  since_write_behind_ = {};
  for (auto& [arc, entry] : entries_) write_behind_queue_.push_back(&entry);
}

void Journal::Work() {
  if (cold_writes_ == 0 && unfrozen_bytes_ >= tuning_.cold_batch_bytes) StoreColdChanges();
  WriteBehind();
  Checkpoint();
}

void Journal::WriteBehind() {
  while (!write_behind_queue_.empty() &&
         write_behind_bytes_in_flight_ < kPagesInFlightMax * tuning_.page_bytes) {
    const std::size_t bytes = LogChanges(*write_behind_queue_.front());
    write_behind_queue_.pop_front();
    if (bytes == 0) continue;
    write_behind_bytes_in_flight_ += bytes;
    writer_.ThenLogged([this, bytes] { write_behind_bytes_in_flight_ -= bytes; });
    writer_.SyncLog();  // This sync bounds what a loss of power can take. No commit waits for it.
  }
}

void Journal::Checkpoint() {
  const auto urgent = [](const Entry* entry) { return entry->seal_epoch_ || entry->old_; };
  while (page_bytes_in_flight_ < kPagesInFlightMax * tuning_.page_bytes) {
    // A joiner waits for an urgent pass, which is first in the queue.
    if (schedule_.ahead() && !(pass_ && urgent(pass_->entry)) &&
        (checkpoint_queue_.empty() || !urgent(checkpoint_queue_.front()))) {
      return;
    }
    if (!pass_ && !BeginPass()) return;
    Entry& entry = *pass_->entry;
    entry.source_->Settle();
    ArcState& state = pass_->of_old_copy ? *entry.old_->state : entry.source_->state();
    std::optional<Bytes> page = state.NextPage(pass_->cursor, tuning_.page_bytes);
    if (!page) {
      pass_->of_old_copy ? EndPassOfOldCopy() : EndPass();
      continue;
    }
    const std::size_t bytes = page->size();
    schedule_.OnPageWritten(bytes);
    Manifest& manifest = pass_->manifest;
    manifest.bytes += bytes;
    writer_.PutPage(PageKey(Raw(entry.arc_), manifest.generation, manifest.pages++),
                    *std::move(page));
    unstored_page_bytes_ += bytes;
    page_bytes_in_flight_ += bytes;
    writer_.ThenStored([this, bytes] { page_bytes_in_flight_ -= bytes; });
  }
}

void Journal::Enqueue(Entry& entry, bool urgent) {
  if (std::exchange(entry.queued_, true)) {
    if (!urgent) return;
    std::erase(checkpoint_queue_, &entry);
  }
  checkpoint_queue_.insert(urgent ? checkpoint_queue_.begin() : checkpoint_queue_.end(), &entry);
}

// Segments cost disk and time at a start, so all of them may take at most twice the arc's size.
bool Journal::TakesPassOfChanges(const Entry& entry) {
  const Manifest& manifest = entry.manifest_;
  if (!entry.complete() || entry.needs_full_pass_ || manifest.generation == 0 ||
      manifest.earlier.back().generation != 0) {
    return false;
  }
  const ArcState& state = entry.source_->state();
  const std::uint64_t unsaved = state.UnsavedBytes();
  return unsaved < state.ImageBytes() / 2 && manifest.bytes + unsaved <= 2 * state.ImageBytes();
}

std::uint64_t Journal::BytesToShortenLog() const {
  std::uint64_t growth = 0;
  std::uint64_t replaced_max = 0;  // An arc's old pages go only once its new ones are stored.
  bool has_cold_rows = false;
  for (const auto& [arc, entry] : entries_) {
    if (!entry.needs_log_) continue;
    const ArcState& state = entry.source_->state();
    has_cold_rows |= state.cold()->frozen_through().has_value();
    if (TakesPassOfChanges(entry)) {
      growth += state.UnsavedBytes();
      continue;
    }
    const std::uint64_t replaced =
        std::min<std::uint64_t>(state.ImageBytes(), entry.manifest_.bytes);
    growth += state.ImageBytes() - replaced;
    replaced_max = std::max(replaced_max, replaced);
  }
  return growth + replaced_max + (has_cold_rows ? ColdCompactionBytes() : 0);
}

bool Journal::BeginPass() {
  if (schedule_.RoundMayBeDue()) {
    std::uint64_t data_bytes = 0;
    for (auto& [arc, entry] : entries_) {
      if (!entry.needs_log_) continue;
      const ArcState& state = entry.source_->state();
      data_bytes += TakesPassOfChanges(entry) ? state.UnsavedBytes() : state.ImageBytes();
    }
    if (schedule_.RoundIsDue(data_bytes)) {
      schedule_.BeginRound(writer_.EndRecord());
      for (auto& [arc, entry] : entries_) {
        if (entry.needs_log_) Enqueue(entry, false);
      }
    }
  }

  while (!checkpoint_queue_.empty()) {
    Entry& entry = *checkpoint_queue_.front();
    checkpoint_queue_.pop_front();
    entry.queued_ = false;
    // A manifest erases pages, so it must not follow those of the arc's next pass.
    if (unstored_manifests_.contains(entry.arc_)) StoreFinishedManifests();
    if (entry.old_copy_unsaved()) {
      const Entry::OldCopy& old = *entry.old_;
      pass_ = Pass{
          .entry = &entry,
          .manifest = {1, old.manifest.lossless_since, Generation(identity_.incarnation, ++passes_),
                       0, kNoLog, old.position, old.position, old.cold->copy().generation,
                       old.cold->frozen_through().value_or(Position{})},
          .of_old_copy = true};
      return true;
    }
    if (!entry.needs_log_ && !entry.seal_epoch_) continue;  // The arc was wiped while it waited.
    BeginPassOf(entry);
    return true;
  }

  StoreFinishedManifests();
  if (const std::optional<std::uint64_t> first_record = schedule_.EndRound()) {
    Reached(Probe::kLogDropped);
    writer_.DropRecordsBefore(*first_record);
  }
  return false;
}

void Journal::BeginPassOf(Entry& entry) {
  LogChanges(entry);
  entry.logged_ = entry.source_->Settle();
  entry.needs_log_ = false;
  SetRecording(entry, true);
  ArcState& state = entry.source_->state();
  pass_ = Pass{&entry,
               {.generation = Generation(identity_.incarnation, ++passes_),
                .log_from = writer_.EndRecord(),
                .start = entry.logged_,
                .cold_generation = state.cold()->copy().generation}};
  if (TakesPassOfChanges(entry)) {
    Reached(Probe::kCheckpointOfChanges);
    std::ranges::copy(entry.manifest_.Segments(), pass_->manifest.earlier.begin());
    pass_->manifest.bytes = entry.manifest_.bytes;
    pass_->cursor.unsaved_only = true;
  } else {
    entry.needs_full_pass_ = false;
    state.MarkAllSaved();
  }
}

void Journal::EndPass() {
  Entry& entry = *pass_->entry;
  // The pages may show any delta up to now.
  LogChanges(entry);
  pass_->manifest.through = entry.logged_;
  pass_->manifest.lossless_since = entry.manifest_.lossless_since;
  const bool sealing = !entry.complete();
  // The stored commit belongs to the old copy, so it goes in the batch that replaces that copy.
  if (sealing) PutCommitted(entry.arc_, {}, writer_.batch(Order::kAfterEarlierDeltas));
  DropOldCopy(entry);
  entry.manifest_ = pass_->manifest;
  pass_.reset();
  unstored_manifests_.insert(entry.arc_);
  if (sealing || unstored_page_bytes_ >= tuning_.log_bytes_min) StoreFinishedManifests();
  if (entry.seal_epoch_) ReportSealed(entry);
}

void Journal::StoreFinishedManifests() {
  if (unstored_manifests_.empty()) return;
  // Pages are no consistent cut without the deltas that they may show. And the deltas that a
  // manifest gives up may be the only record of rows that have moved out.
  StoreColdChanges();
  storage::WriteBatch& batch = writer_.batch(Order::kAfterEarlierDeltas);
  for (const ArcId arc : std::exchange(unstored_manifests_, {})) {
    Entry& entry = entries_.at(arc);
    entry.manifest_.cold_through =
        entry.source_->state().cold()->frozen_through().value_or(Position{});
    PutManifest(arc, entry.manifest_, batch);
  }
  unstored_page_bytes_ = 0;
}

void Journal::EndPassOfOldCopy() {
  Entry& entry = *pass_->entry;
  const Manifest manifest = entry.old_->manifest = pass_->manifest;
  pass_.reset();
  // The deltas of the new copy must not be replayed on the old one's previous checkpoint.
  PutManifest(entry.arc_, manifest, writer_.batch(Order::kBetweenDeltas));
  // The old copy stays in memory until its checkpoint is written, since RestoreOldCopy could not
  // read it back before then.
  writer_.ThenStored([&entry, generation = manifest.generation] {
    if (entry.old_ && entry.old_->manifest.generation == generation) entry.old_->state.reset();
    entry.source_->OnOldCopySaved();
  });
  if (entry.seal_epoch_) Enqueue(entry, true);
}

void Journal::ReleaseHolds(const std::vector<PendingHold>& holds) {
  for (const PendingHold& hold : holds) {
    if (hold.entry->wipes_ == hold.wipes) hold.entry->source_->OnHeld(hold.index);
  }
}

void Journal::Flush() {
  if (!holds_.empty()) {
    writer_.ThenLogged([this, holds = std::exchange(holds_, {})] {
      if (!cold_backlogged()) return ReleaseHolds(holds);
      holds_behind_cold_.insert(holds_behind_cold_.end(), holds.begin(), holds.end());
    });
  }
  if (!cold_erases_.empty()) writer_.WriteCold({.erases = std::exchange(cold_erases_, {})}, {});
  writer_.Flush();
}

void Journal::Finish(std::function<void()> done) {
  for (auto& [arc, entry] : entries_) {
    // Large arcs get a write each, so that no single record has to hold the changes of all arcs.
    if (LogChanges(entry) >= tuning_.page_bytes) Flush();
  }
  StoreFinishedManifests();
  writer_.batch(Order::kAfterEarlierDeltas).sync = true;
  writer_.ThenStored(std::move(done));
  Flush();
}

}  // namespace cr::server
