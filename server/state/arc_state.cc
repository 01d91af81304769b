#include "server/state/arc_state.h"

#include <algorithm>

#include "server/updaters/plugins.h"

namespace cr::server {
namespace {

ShardUsage UsageOf(const Shard& shard) {
  const std::uint64_t bytes =
      shard.rows->MemoryBytes() + (shard.stamps ? shard.stamps->MemoryBytes() : 0);
  const bool movable = shard.rows->sparse() && shard.rows->RowCount() > 0;
  return {shard.RowCount(), bytes, movable ? bytes : 0};
}

}  // namespace

const SessionRecord* Shard::Find(SessionId session) const {
  const auto found = sessions.find(session);
  return found == sessions.end() ? nullptr : &found->second;
}

void Shard::DropUselessMarks(const TableSpec& spec) const {
  if (stamps->summary().forgotten >= spec.exports.last) rows->ForgetMarks();
}

ArcState::ArcState(ArcId arc)
    : arc_(arc),
      cold_(std::make_shared<ColdRows>(ColdCopy{arc})),
      common_(std::make_unique<Shard>()) {}

Iteration ArcState::ClockOf(const WorkerInfo& worker, const Shard& shard, KeyRange range) const {
  const auto clock_in = [&](const Shard& where) {
    const SessionRecord* record = where.Find(worker.session);
    return record == nullptr ? 0 : record->clock.Min(range);
  };
  const bool has_base = !shard.sequential && &shard != common_.get();
  return std::max({worker.start, clock_in(shard), has_base ? clock_in(*common_) : 0});
}

Shard& ArcState::Create(TableId table, const ClusterMap& map) {
  const TableSpec& spec = *map.Find(table);
  Shard& shard = shards_[table];
  index_[table] = &shard;
  shard.table = table;
  shard.rows = Rows::Create(spec, map.ring(), arc_);
  shard.plugin = !IsBuiltIn(spec.updater);
  shard.sequential = spec.mode == Mode::kSequential;
  for (const Tracker tracker : kTrackers) shard.rows->Track(tracker, tracking_[Raw(tracker)]);
  ListAsChanged(shard, kUnmeasured);
  if (spec.retention.erases()) StampsOf(shard);
  return shard;
}

Stamps& ArcState::StampsOf(Shard& shard) {
  if (shard.stamps == nullptr) {
    shard.stamps = std::make_unique<Stamps>();
    for (const Tracker tracker : kTrackers) shard.stamps->Track(tracker, tracking_[Raw(tracker)]);
    stamped_.push_back(&shard);
  }
  return *shard.stamps;
}

bool ArcState::OnTableChanged(TableId table, const ClusterMap& map) {
  const auto found = index_.find(table);
  if (found == index_.end()) return false;
  Shard* const shard = found->second;
  if (const TableSpec* spec = map.Find(table)) {
    shard->rows->Reconfigure(spec->updater);
    if (spec->retention.erases()) StampsOf(*shard);
    return false;
  }
  cold_->DropTable(table);
  cold_changed_ = true;
  for (std::vector<Shard*>& list : changed_) std::erase(list, shard);
  std::erase(stamped_, shard);
  index_.erase(found);
  shards_.erase(table);
  shards_lost_ = true;
  return true;
}

void ArcState::Clear(std::shared_ptr<ColdRows> cold) {
  const std::array<bool, 2> tracking = tracking_;
  *this = ArcState(arc_);
  tracking_ = tracking;
  cold_ = std::move(cold);
  cold_changed_ = true;
}

std::vector<TableId> ArcState::TablesWithColdRecords() const {
  std::vector<TableId> tables;
  for (const auto& [table, shard] : shards_) {
    if (shard.summary.has_cold_records != 0) tables.push_back(table);
  }
  return tables;
}

ShardSummary& ArcState::ChangeSummary(Shard& shard) {
  NoteChange(shard);
  for (const Tracker tracker : kTrackers) {
    shard.cold_changes[Raw(tracker)].summary = tracking(tracker);
  }
  return shard.summary;
}

void ArcState::AddColdRecords(Shard& shard, Bytes block) {
  if (shard.observer != nullptr)
    shard.observer->BeforeRecordsChange(Keys::List(KeysInBlock(block.span())));
  ChangeSummary(shard).has_cold_records = 1;
  for (const Tracker tracker : kTrackers) {
    if (tracking(tracker)) shard.cold_changes[Raw(tracker)].blocks.push_back(block);
  }
  cold_->Add(shard.table, std::move(block));
  cold_changed_ = true;
}

void ArcState::ForgetSessions() {
  common_->sessions.clear();
  for (auto& [table, shard] : shards_) shard.sessions.clear();
}

SessionRecord& ArcState::Change(Shard& shard, SessionId session) {
  SessionRecord& record = shard.sessions[session];
  for (const Tracker tracker : kTrackers) ListAsChanged(shard, session, &record, tracker);
  uncut_ = true;
  return record;
}

std::vector<SessionId> ArcState::Sessions() const {
  std::vector<SessionId> sessions;
  const auto add = [&](const Shard& shard) {
    for (const auto& [session, record] : shard.sessions) sessions.push_back(session);
  };
  add(*common_);
  for (const auto& [table, shard] : shards_) add(shard);
  return sessions;
}

void ArcState::DropSession(SessionId session) {
  const auto drop = [&](Shard& shard) {
    if (!shard.sessions.contains(session)) return;
    Change(shard, session);
    shard.sessions.erase(session);
  };
  drop(*common_);
  for (auto& [table, shard] : shards_) drop(shard);
}

void ArcState::ListAsChanged(Shard& shard, SessionId session, SessionRecord* record,
                             Tracker tracker) {
  if (!tracking_[Raw(tracker)]) return;
  if (record != nullptr && std::exchange(record->listed[Raw(tracker)], true)) return;
  shard.changed[Raw(tracker)].push_back(session);
  ListAsChanged(shard, Raw(tracker));
}

void ArcState::Track(Tracker tracker, bool on) {
  if (std::exchange(tracking_[Raw(tracker)], on) == on) return;
  const auto forget = [&](Shard& shard) {
    shard.listed[Raw(tracker)] = false;
    shard.changed[Raw(tracker)].clear();
    shard.cold_changes[Raw(tracker)] = {};
    for (auto& [session, record] : shard.sessions) record.listed[Raw(tracker)] = false;
  };
  changed_[Raw(tracker)].clear();
  forget(*common_);
  for (auto& [table, shard] : shards_) {
    shard.rows->Track(tracker, on);
    if (shard.stamps) shard.stamps->Track(tracker, on);
    forget(shard);
  }
}

void ArcState::MarkAllSaved() {
  for (auto& [table, shard] : shards_) {
    shard.rows->MarkAllSaved();
    if (shard.stamps) shard.stamps->MarkAllSaved();
  }
}

std::uint64_t ArcState::UnsavedBytes() const {
  std::uint64_t bytes = 0;
  for (const auto& [table, shard] : shards_) {
    bytes += shard.rows->UnsavedBytes() + (shard.stamps ? shard.stamps->UnsavedBytes() : 0);
  }
  return bytes;
}

void ArcState::NumberRowsInKeyOrder() {
  for (auto& [table, shard] : shards_) {
    shard.rows->NumberInKeyOrder();
    if (shard.stamps) shard.stamps->NumberInKeyOrder();
  }
}

std::uint64_t ArcState::ImageBytes() const {
  std::uint64_t bytes = 0;
  for (const auto& [table, shard] : shards_) {
    bytes += shard.rows->ImageBytes() + (shard.stamps ? shard.stamps->ImageBytes() : 0);
  }
  return bytes;
}

std::uint64_t ArcState::ColdBytes() const {
  std::uint64_t bytes = 0;
  for (const auto& [table, shard] : shards_) {
    bytes += shard.summary.cold_rows * (sizeof(Key) + shard.rows->stored().width() * sizeof(float));
  }
  return bytes;
}

void ArcState::MeasureChanged(UsageVisitor visit) {
  for (Shard* shard : changed_[kUnmeasured]) {
    shard->listed[kUnmeasured] = false;
    const ShardUsage before = std::exchange(shard->measured, UsageOf(*shard));
    visit(shard->table, before, shard->measured);
  }
  changed_[kUnmeasured].clear();
}

void ArcState::MeasureAll(UsageVisitor visit) {
  shards_lost_ = false;
  for (auto& [table, shard] : shards_) {
    shard.measured = {};
    ListAsChanged(shard, kUnmeasured);
  }
  MeasureChanged(visit);
}

}  // namespace cr::server
