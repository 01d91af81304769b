#include "server/state/arc_state.h"

#include <absl/container/inlined_vector.h>
#include <xxhash.h>

#include <algorithm>

#include "server/rows/stores.h"
#include "server/updaters/plugins.h"

namespace cr::server {
namespace {

// The stored and wire layout of a body. Each of these, and each array, is padded to 8 bytes.
//
//   section := SectionHeader, `sessions` times record, `image_bytes` of image
//   record  := RecordHeader, `segments` times RangeClock::Segment, `refusals` times refusal
//   refusal := RefusalHeader, `message_bytes` of text
struct SectionHeader {
  TableId table;
  std::uint32_t sessions;
  std::uint64_t image_bytes;
};
struct RecordHeader {
  SessionId session;
  Sequence sequence;
  std::uint32_t segments;  // Zero means that the record is erased.
  std::uint32_t refusals;
};
struct RefusalHeader {
  Sequence sequence;
  std::uint32_t code;
  std::uint32_t message_bytes;
};

// This value of SectionHeader::sessions marks a section with no records, whose image holds stamps.
constexpr std::uint32_t kStampsSection = ~std::uint32_t{0};

// Writes a section with no records, whose image `write` makes. Returns what `write` returns.
template <typename Write>
bool WriteImageSection(TableId table, std::uint32_t sessions, ByteWriter& out, Write write) {
  const std::size_t at = out.size();
  out.Put(SectionHeader{table, sessions, 0});
  const bool result = write();
  out.Patch(at, SectionHeader{table, sessions, out.size() - at - sizeof(SectionHeader)});
  return result;
}

// Rows that a plugin cannot take are not damaged, and must not be thrown away as if they were.
Status CheckPlugin(const TableSpec& spec, const Rows& rows, std::span<const std::byte> image) {
  if (!PluginLoaded(spec.updater.name)) {
    return Fail(Code::kFailedPrecondition, "table '{}' has the updater {}; give its --plugin",
                spec.name, spec.updater.name);
  }
  const std::size_t width = ByteReader(image).Get<ImageHeader>().width;
  if (width < spec.dim || width == rows.width()) return Ok();
  return Fail(Code::kFailedPrecondition,
              "rows of table '{}' have {} floats of state, but this --plugin's updater {} has {}; "
              "give the plugin that made them",
              spec.name, width - spec.dim, spec.updater.name, rows.width() - spec.dim);
}

void WriteRecord(SessionId session, const SessionRecord* record, ByteWriter& out) {
  if (record == nullptr) {
    out.Put(RecordHeader{session, {}, 0, 0});
    return;
  }
  out.Put(RecordHeader{session, record->sequence,
                       static_cast<std::uint32_t>(record->clock.segments().size()),
                       static_cast<std::uint32_t>(record->refusals.size())});
  out.PutArray(record->clock.segments());
  for (const SessionRecord::Refusal& refusal : record->refusals) {
    const std::string message = MessageOf(refusal.reason);
    out.Put(RefusalHeader{refusal.sequence, static_cast<std::uint32_t>(refusal.reason.code()),
                          static_cast<std::uint32_t>(message.size())});
    out.PutArray(std::span(message));
  }
}

void WriteAllRecords(TableId table, const Shard& shard, ByteWriter& out) {
  if (shard.sessions.empty()) return;
  out.Put(SectionHeader{table, static_cast<std::uint32_t>(shard.sessions.size()), 0});
  for (const auto& [session, record] : shard.sessions) WriteRecord(session, &record, out);
}

// A record as it lies in a body.
struct RecordView {
  RecordHeader header;
  std::span<const RangeClock::Segment> segments;
  std::vector<SessionRecord::Refusal> refusals;
};

struct SectionView {
  Shard* shard = nullptr;  // Null if the table was dropped.
  absl::InlinedVector<RecordView, 2> records;
  std::span<const std::byte> image;
  bool stamps = false;
};

bool ReadRecord(ByteReader& in, RecordView& record) {
  record.header = in.Get<RecordHeader>();
  record.segments = in.GetArray<RangeClock::Segment>(record.header.segments);
  for (std::uint32_t i = 0; i < record.header.refusals && in.ok(); ++i) {
    const auto header = in.Get<RefusalHeader>();
    const std::span<const char> text = in.GetArray<char>(header.message_bytes);
    record.refusals.push_back(
        {header.sequence, FailureFromWire(header.code, {text.begin(), text.end()})});
  }
  return in.ok() && (record.segments.empty() || RangeClock::Valid(record.segments));
}

}  // namespace

const SessionRecord* Shard::Find(SessionId session) const {
  const auto found = sessions.find(session);
  return found == sessions.end() ? nullptr : &found->second;
}

Iteration Shard::ClockOf(const WorkerInfo& worker, KeyRange range) const {
  const SessionRecord* record = Find(worker.session);
  return std::max(worker.start, record == nullptr ? 0 : record->clock.Min(range));
}

Shard& ArcState::Open(TableId table, const ClusterMap& map) {
  Shard& shard = shards_[table];
  if (shard.rows == nullptr) {
    shard.rows = Rows::Create(*map.Find(table), map.ring(), arc_);
    shard.plugin = !IsBuiltIn(map.Find(table)->updater);
    for (const Tracker tracker : kTrackers) shard.rows->Track(tracker, tracking_[Raw(tracker)]);
  }
  return shard;
}

Stamps& ArcState::StampsOf(Shard& shard) const {
  if (shard.stamps == nullptr) {
    shard.stamps = std::make_unique<Stamps>();
    for (const Tracker tracker : kTrackers) shard.stamps->Track(tracker, tracking_[Raw(tracker)]);
  }
  return *shard.stamps;
}

bool ArcState::OnTableChanged(TableId table, const ClusterMap& map) {
  const auto found = shards_.find(table);
  if (found == shards_.end()) return false;
  if (const TableSpec* spec = map.Find(table)) {
    found->second.rows->Reconfigure(spec->updater);
    return false;
  }
  shards_.erase(found);
  return true;
}

void ArcState::Clear() {
  shards_.clear();
  uncut_ = false;
}

SessionRecord& ArcState::Change(Shard& shard, SessionId session) {
  SessionRecord& record = shard.sessions[session];
  for (const Tracker tracker : kTrackers) ListAsChanged(shard, session, &record, tracker);
  uncut_ = true;
  return record;
}

void ArcState::DropSession(SessionId session) {
  for (auto& [table, shard] : shards_) {
    if (!shard.sessions.contains(session)) continue;
    Change(shard, session);
    shard.sessions.erase(session);
  }
}

void ArcState::ListAsChanged(Shard& shard, SessionId session, SessionRecord* record,
                             Tracker tracker) const {
  if (!tracking_[Raw(tracker)]) return;
  if (record != nullptr && std::exchange(record->listed[Raw(tracker)], true)) return;
  shard.changed[Raw(tracker)].push_back(session);
}

void ArcState::Track(Tracker tracker, bool on) {
  if (std::exchange(tracking_[Raw(tracker)], on) == on) return;
  for (auto& [table, shard] : shards_) {
    shard.rows->Track(tracker, on);
    if (shard.stamps) shard.stamps->Track(tracker, on);
    shard.changed[Raw(tracker)].clear();
    for (auto& [session, record] : shard.sessions) record.listed[Raw(tracker)] = false;
  }
}

Bytes ArcState::TakeChanges(Tracker tracker) {
  if (tracker == Tracker::kDelta) uncut_ = false;
  if (!tracking_[Raw(tracker)]) return {};

  ByteWriter out;
  for (auto& [table, shard] : shards_) {
    if (Stamps* stamps = shard.stamps.get(); stamps != nullptr && stamps->HasChanges(tracker)) {
      WriteImageSection(table, kStampsSection, out, [&] {
        stamps->TakeChanges(tracker, out);
        return true;
      });
    }
    std::vector<SessionId>& changed = shard.changed[Raw(tracker)];
    const bool rows_changed = shard.rows->HasChanges(tracker);
    if (changed.empty() && !rows_changed) continue;

    const std::size_t section_at = out.size();
    SectionHeader header{table, static_cast<std::uint32_t>(changed.size()), 0};
    out.Put(header);
    for (const SessionId session : changed) {
      const auto found = shard.sessions.find(session);
      SessionRecord* record = found == shard.sessions.end() ? nullptr : &found->second;
      if (record != nullptr) record->listed[Raw(tracker)] = false;
      WriteRecord(session, record, out);
    }
    changed.clear();
    if (rows_changed) {
      const std::size_t image_at = out.size();
      shard.rows->TakeChanges(tracker, out);
      header.image_bytes = out.size() - image_at;
      out.Patch(section_at, header);
    }
  }
  return out.Finish();
}

std::optional<Bytes> ArcState::NextPage(Pass& pass, std::size_t bytes_max) const {
  ByteWriter out;
  if (!std::exchange(pass.clocks_done, true)) {
    // A table that is created during the pass needs no pages: all of its rows are in the deltas.
    for (const auto& [table, shard] : shards_) {
      WriteAllRecords(table, shard, out);
      pass.tables.push_back(table);
    }
    if (out.size() > 0) return out.Finish();
  }
  for (; !pass.tables.empty(); pass.tables.pop_back(), pass.rows_done = false, pass.cursor = {}) {
    const TableId table = pass.tables.back();
    const auto found = shards_.find(table);
    if (found == shards_.end()) continue;
    const Shard& shard = found->second;
    if (!pass.rows_done) {
      const auto rows = [&] { return shard.rows->NextPage(pass.cursor, bytes_max, out); };
      if (WriteImageSection(table, 0, out, rows)) return out.Finish();
      out = ByteWriter();
      pass.rows_done = true;
      pass.cursor = {};
    }
    if (shard.stamps == nullptr) continue;
    const auto stamps = [&] { return shard.stamps->NextPage(pass.cursor, bytes_max, out); };
    if (!WriteImageSection(table, kStampsSection, out, stamps)) {
      pass = {true, {pass.tables.begin(), pass.tables.end() - 1}};
    }
    return out.Finish();
  }
  return std::nullopt;
}

Status ArcState::Apply(const Bytes& body, const ClusterMap& map) {
  absl::InlinedVector<SectionView, 1> sections;
  ByteReader in(body.span());
  while (!in.done()) {
    const auto header = in.Get<SectionHeader>();
    SectionView& section = sections.emplace_back();
    bool valid = in.ok();
    section.stamps = header.sessions == kStampsSection;
    for (std::uint32_t i = 0; !section.stamps && i < header.sessions && valid; ++i) {
      valid = ReadRecord(in, section.records.emplace_back());
    }
    section.image = in.GetArray<std::byte>(header.image_bytes);
    valid = valid && in.ok();
    if (valid && map.Find(header.table) != nullptr) {
      Shard& shard = Open(header.table, map);
      section.shard = &shard;
      if (section.stamps) {
        valid = StampsOf(shard).Valid(section.image);
      } else if (!section.image.empty()) {
        if (shard.plugin) {
          CR_RETURN_IF_ERROR(CheckPlugin(*map.Find(header.table), *shard.rows, section.image));
        }
        valid = shard.rows->Valid(section.image);
      }
    }
    if (!valid) return Fail(Code::kDataLoss, "changes to arc {} are malformed", Raw(arc_));
  }

  for (SectionView& section : sections) {
    if (section.shard == nullptr) continue;
    Shard& shard = *section.shard;
    for (RecordView& view : section.records) {
      const SessionId session = view.header.session;
      if (view.segments.empty()) {
        shard.sessions.erase(session);
        ListAsChanged(shard, session, nullptr, Tracker::kWriteBehind);
        continue;
      }
      SessionRecord& record = shard.sessions[session];
      record.sequence = view.header.sequence;
      record.clock.Assign(view.segments);
      record.refusals = std::move(view.refusals);
      ListAsChanged(shard, session, &record, Tracker::kWriteBehind);
    }
    if (section.stamps) {
      shard.stamps->Apply(section.image);
    } else if (!section.image.empty()) {
      shard.rows->Apply(section.image);
    }
  }
  return Ok();
}

void ArcState::NumberRowsInKeyOrder() {
  for (auto& [table, shard] : shards_) {
    shard.rows->NumberInKeyOrder();
    if (shard.stamps) shard.stamps->NumberInKeyOrder();
  }
}

std::uint64_t ArcState::Digest() const {
  ByteWriter out;
  for (const auto& [table, shard] : shards_) {
    WriteAllRecords(table, shard, out);
    // A pull opens an empty shard at the head alone, so an empty shard must not change the digest.
    if (const std::uint64_t rows = shard.rows->Digest(); rows != 0) {
      out.Put(SectionHeader{table, 0, rows});
    }
    if (const std::uint64_t stamps = shard.stamps ? shard.stamps->Digest() : 0; stamps != 0) {
      out.Put(SectionHeader{table, kStampsSection, stamps});
    }
  }
  const Bytes all = out.Finish();
  return XXH3_64bits(all.data(), all.size());
}

std::uint64_t ArcState::ImageBytes() const {
  std::uint64_t bytes = 0;
  for (const auto& [table, shard] : shards_) {
    bytes += shard.rows->ImageBytes() + (shard.stamps ? shard.stamps->ImageBytes() : 0);
  }
  return bytes;
}

}  // namespace cr::server
