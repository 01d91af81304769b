#include <absl/container/inlined_vector.h>
#include <xxhash.h>

#include <algorithm>

#include "core/base/limits.h"
#include "server/rows/prefetch.h"
#include "server/rows/stores.h"
#include "server/state/arc_state.h"
#include "server/updaters/plugins.h"

// The methods of ArcState that write and apply bodies.
namespace cr::server {
namespace {

// The stored and wire layout of a body. Each of these, and each array, is padded to 8 bytes. The
// section of table 0 has the common records, and no image.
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

constexpr std::size_t kGuessedBytesMax = 24 * kKiB;

// These values of SectionHeader::sessions mark a section with no records, and say what its image
// is: one of stamps, a ShardSummary, or a block of cold records.
constexpr std::uint32_t kStampsSection = ~std::uint32_t{0};
constexpr std::uint32_t kSummarySection = kStampsSection - 1;
constexpr std::uint32_t kColdSection = kStampsSection - 2;
constexpr std::uint32_t kSessionsPerSectionMax = kColdSection - 1;

void WriteSection(TableId table, std::uint32_t kind, std::span<const std::byte> image,
                  ByteWriter& out) {
  out.Put(SectionHeader{table, kind, image.size()});
  out.PutArray(image);
}

void WriteSummary(const Shard& shard, ByteWriter& out) {
  static_assert(std::has_unique_object_representations_v<ShardSummary>);
  WriteSection(shard.table, kSummarySection, std::as_bytes(std::span(&shard.summary, 1)), out);
}

bool ValidSummary(std::span<const std::byte> image) {
  ByteReader in(image);
  const auto summary = in.Get<ShardSummary>();
  return in.done() && summary.stamped_from >= Duration{};
}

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
  const std::size_t state = rows.width() - spec.dim;
  const std::size_t weights = rows.stored().width() - state;
  if (width < weights || width == weights + state) return Ok();
  return Fail(Code::kFailedPrecondition,
              "rows of table '{}' have {} floats of state, but this --plugin's updater {} has {}; "
              "give the plugin that made them",
              spec.name, width - weights, spec.updater.name, state);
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

// Writes all of a shard but its rows and stamps.
void WriteAllRecords(const Shard& shard, ByteWriter& out) {
  if (shard.summary != ShardSummary{}) WriteSummary(shard, out);
  if (shard.sessions.empty()) return;
  out.Put(SectionHeader{shard.table, static_cast<std::uint32_t>(shard.sessions.size()), 0});
  for (const auto& [session, record] : shard.sessions) WriteRecord(session, &record, out);
}

void WriteSections(Shard& shard, Tracker tracker, ByteWriter& out) {
  if (shard.summary != ShardSummary{}) {
    const ColdChanges changes = std::exchange(shard.cold_changes[Raw(tracker)], {});
    if (changes.summary) WriteSummary(shard, out);
    for (const Bytes& block : changes.blocks) {
      WriteSection(shard.table, kColdSection, block.span(), out);
    }
  }
  if (Stamps* stamps = shard.stamps.get(); stamps != nullptr && stamps->HasChanges(tracker)) {
    WriteImageSection(shard.table, kStampsSection, out, [&] {
      stamps->TakeChanges(tracker, out);
      return true;
    });
  }
  std::vector<SessionId>& changed = shard.changed[Raw(tracker)];
  const bool rows_changed = shard.rows != nullptr && shard.rows->HasChanges(tracker);
  if (changed.empty() && !rows_changed) return;

  const std::size_t section_at = out.size();
  SectionHeader header{shard.table, static_cast<std::uint32_t>(changed.size()), 0};
  out.Put(header);
  for (const SessionId session : changed) {
    const auto found = shard.sessions.find(session);
    SessionRecord* record = found == shard.sessions.end() ? nullptr : &found->second;
    if (record != nullptr) record->listed[Raw(tracker)] = false;
    WriteRecord(session, record, out);
  }
  changed.clear();
  if (!rows_changed) return;
  const std::size_t image_at = out.size();
  shard.rows->TakeChanges(tracker, out);
  header.image_bytes = out.size() - image_at;
  out.Patch(section_at, header);
}

// A record as it lies in a body.
struct RecordView {
  RecordHeader header;
  std::span<const RangeClock::Segment> segments;
  std::vector<SessionRecord::Refusal> refusals;
};

struct SectionView {
  Shard* shard = nullptr;  // Null if the table was dropped.
  std::span<const std::byte> image;
  std::uint32_t records = 0;
  std::uint32_t kind = 0;  // Zero for a section of records and rows.

  bool has_rows() const { return shard != nullptr && kind == 0 && !image.empty(); }
};

void PrefetchChangedRows(std::span<const SectionView> sections) {
  std::array<const void*, 512> addresses;
  std::size_t count = 0;
  for (const SectionView& section : sections) {
    if (!section.has_rows()) continue;
    count += section.shard->rows->stored().LocateChanged(section.image,
                                                         std::span(addresses).subspan(count));
  }
  PrefetchBurst({addresses.data(), count});
}

void TellObserver(const SectionView& section) {
  const Shard& shard = *section.shard;
  if (!section.has_rows() && section.kind != kColdSection) return;
  const std::vector<Key> listed =
      section.has_rows() ? shard.rows->KeysChangedBy(section.image) : KeysInBlock(section.image);
  const Keys keys = Keys::List(listed);
  shard.summary.cold_rows == 0 ? shard.observer->BeforeChange(*shard.rows, keys)
                               : shard.observer->BeforeChangeAmongCold(*shard.rows, keys);
  if (section.kind == kColdSection) shard.observer->BeforeRecordsChange(keys);
}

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

void ArcState::WriteChanges(Tracker tracker, ByteWriter& out) {
  if (tracker == Tracker::kDelta) uncut_ = false;
  std::vector<Shard*>& changed = changed_[Raw(tracker)];
  for (Shard* shard : changed) {
    shard->listed[Raw(tracker)] = false;
    WriteSections(*shard, tracker, out);
  }
  changed.clear();
}

Bytes ArcState::TakeChanges(Tracker tracker) {
  ByteWriter out;
  WriteChanges(tracker, out);
  return out.Finish();
}

Bytes ArcState::TakeDelta(BodySlab& slab) {
  // A delta is mostly much like the recent ones.
  ByteWriter out = slab.Begin(recent_delta_bytes_ + recent_delta_bytes_ / 4);
  WriteChanges(Tracker::kDelta, out);
  recent_delta_bytes_ = std::min(std::max(out.size(), recent_delta_bytes_ / 2), kGuessedBytesMax);
  return slab.Finish(out);
}

std::optional<Bytes> ArcState::NextPage(Pass& pass, std::size_t bytes_max) {
  ByteWriter out;
  if (!std::exchange(pass.clocks_done, true)) {
    // A table that is created during the pass needs no pages: all of its rows are in the deltas.
    WriteAllRecords(*common_, out);
    for (const auto& [table, shard] : shards_) {
      WriteAllRecords(shard, out);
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
      const auto rows = [&] {
        return pass.unsaved_only ? shard.rows->NextUnsavedPage(pass.cursor, bytes_max, out)
                                 : shard.rows->NextPage(pass.cursor, bytes_max, out);
      };
      if (WriteImageSection(table, 0, out, rows)) return out.Finish();
      out = ByteWriter();
      pass.rows_done = true;
      pass.cursor = {};
    }
    if (shard.stamps == nullptr) continue;
    const auto stamps = [&] {
      return shard.stamps->NextPage(pass.cursor, pass.unsaved_only, bytes_max, out);
    };
    if (!WriteImageSection(table, kStampsSection, out, stamps)) {
      pass = {pass.unsaved_only, true, {pass.tables.begin(), pass.tables.end() - 1}};
    }
    return out.Finish();
  }
  return std::nullopt;
}

Bytes ArcState::ColdPage(TableId table, const Bytes& block) {
  ByteWriter out(sizeof(SectionHeader) + block.size());
  WriteSection(table, kColdSection, block.span(), out);
  return out.Finish();
}

Status ArcState::Apply(const Bytes& body, const ClusterMap& map, ColdRecords cold_records) {
  const auto malformed = [this] {
    return Fail(Code::kDataLoss, "changes to arc {} are malformed", Raw(arc_));
  };
  absl::InlinedVector<SectionView, 64> sections;
  absl::InlinedVector<RecordView, 2> records;  // Those of all sections, in order.
  ByteReader in(body.span());
  while (!in.done()) {
    const auto header = in.Get<SectionHeader>();
    SectionView& section = sections.emplace_back();
    bool valid = in.ok();
    (header.sessions > kSessionsPerSectionMax ? section.kind : section.records) = header.sessions;
    for (std::uint32_t i = 0; i < section.records && valid; ++i) {
      valid = ReadRecord(in, records.emplace_back());
    }
    section.image = in.GetArray<std::byte>(header.image_bytes);
    valid = valid && in.ok();
    if (header.table == TableId{}) {
      section.shard = common_.get();
      valid = valid && section.kind == 0 && section.image.empty();
    } else if (const auto open = index_.find(header.table); open != index_.end()) {
      section.shard = open->second;
    } else if (valid && map.Find(header.table) != nullptr) {
      section.shard = &Create(header.table, map);
    }
    if (!valid) return malformed();
    if (section.shard != nullptr) __builtin_prefetch(section.shard);
  }
  // A delta of many tables has a few rows of each. Each step towards those rows is taken for all
  // tables at once, so that their waits for memory overlap.
  for (const auto step : {&Rows::PrefetchSelf, &Rows::PrefetchLists}) {
    if (sections.size() <= 2) break;
    for (const SectionView& section : sections) {
      if (section.has_rows()) (*section.shard->rows.*step)();
    }
  }
  for (const SectionView& section : sections) {
    Shard* const shard = section.shard;
    if (shard == nullptr) continue;
    if (section.kind == kStampsSection) {
      if (!StampsOf(*shard).Valid(section.image)) return malformed();
    } else if (section.kind != 0) {
      const bool valid = section.kind == kSummarySection
                             ? ValidSummary(section.image)
                             : ValidBlock(section.image, shard->rows->stored().width());
      if (!valid || !shard->rows->sparse()) return malformed();
    } else if (!section.image.empty()) {
      if (const TableSpec* spec = shard->plugin ? map.Find(shard->table) : nullptr) {
        CR_RETURN_IF_ERROR(CheckPlugin(*spec, *shard->rows, section.image));
      }
      if (!shard->rows->Valid(section.image)) return malformed();
    }
  }

  if (sections.size() > 2) PrefetchChangedRows(sections);
  // An observer must see each shard as it was before any of these sections.
  for (const SectionView& section : sections) {
    if (section.shard != nullptr && section.shard->observer != nullptr) TellObserver(section);
  }

  RecordView* next_record = records.data();
  for (const SectionView& section : sections) {
    const std::span views(std::exchange(next_record, next_record + section.records),
                          section.records);
    if (section.shard == nullptr) continue;
    Shard& shard = *section.shard;
    for (RecordView& view : views) {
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
    if (section.image.empty()) continue;
    if (section.kind == 0) {
      shard.rows->Apply(section.image);
    } else if (section.kind == kStampsSection) {
      const std::uint64_t forgotten = shard.stamps->summary().forgotten;
      shard.stamps->Apply(section.image);
      if (shard.stamps->summary().forgotten != forgotten) {
        shard.DropUselessMarks(*map.Find(shard.table));
      }
    } else if (section.kind == kSummarySection) {
      shard.summary = ByteReader(section.image).Get<ShardSummary>();
      shard.cold_changes[Raw(Tracker::kWriteBehind)].summary = tracking(Tracker::kWriteBehind);
    } else if (cold_records == ColdRecords::kApply) {
      // The block is copied, or it would pin its frame until the disk has it.
      const Bytes block = Bytes::Copy(section.image);
      cold_->Add(shard.table, block);
      cold_changed_ = true;
      if (tracking(Tracker::kWriteBehind)) {
        shard.cold_changes[Raw(Tracker::kWriteBehind)].blocks.push_back(block);
      }
    }
    ListAsChanged(shard, Raw(Tracker::kWriteBehind));
    ListAsChanged(shard, kUnmeasured);
  }
  return Ok();
}

std::uint64_t ArcState::Digest() const {
  ByteWriter out;
  WriteAllRecords(*common_, out);
  for (const auto& [table, shard] : shards_) {
    WriteAllRecords(shard, out);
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

}  // namespace cr::server
