#include "server/cold/cold_reader.h"

#include <xxhash.h>

#include <algorithm>
#include <utility>

#include "core/base/probe.h"

namespace cr::server {
namespace {

// A turn's look-ups are cut into jobs of about this many keys, which threads run side by side.
constexpr std::size_t kKeysPerJob = 1024;
// After this many records a scan lets other scans have a turn.
constexpr std::size_t kRecordsPerStep = 4096;
// A read keeps layers in memory and cannot be cancelled, so it ends after this many unwanted
// records.
constexpr std::size_t kPassedOverMax = 4 * kRecordsPerStep;

using Cursor = storage::ColdStore::Cursor;

Status WrongWidth() {
  return Fail(Code::kFailedPrecondition,
              "a row on disk does not have its table's width; give the --plugin that made it");
}

std::uint64_t DigestOf(TableId table, Key key, const void* record, std::size_t bytes) {
  return XXH3_64bits_withSeed(record, bytes, XXH3_64bits_withSeed(&key, sizeof(key), Raw(table)));
}

}  // namespace

bool RecordList::Add(Key key, std::string_view value, std::size_t width) {
  const std::size_t count = value.size() / sizeof(float);
  if (value.size() % sizeof(float) != 0 || !ColdRecord::SizeFits(count, width)) return false;
  keys.push_back(key);
  floats.resize(floats.size() + count);
  std::memcpy(&floats[floats.size() - count], value.data(), value.size());
  ends.push_back(floats.size());
  return true;
}

void RecordList::DropLast() {
  keys.pop_back();
  ends.pop_back();
  floats.resize(ends.empty() ? 0 : ends.back());
}

void ColdLookup::Ask(const ColdTable& table, Key key) {
  Part& part = parts_[table.id];
  part.width = table.width;
  part.asked.push_back(key);
}

std::optional<RecordFloats> ColdLookup::Find(TableId table, Key key) const {
  if (const std::optional<RecordFloats> latest = layers_->FindLatest(table, key)) return latest;
  const auto part = parts_.find(table);
  if (part == parts_.end()) return std::nullopt;
  const RecordList& found = part->second.found;
  const auto at = std::ranges::lower_bound(found.keys, key);
  if (at != found.keys.end() && *at == key) return found.At(at - found.keys.begin());
  if (std::ranges::binary_search(part->second.asked, key)) return RecordFloats();
  return std::nullopt;
}

ColdRange::Page ColdRange::Records() const {
  Page page{.through = range_.last};
  std::size_t stored = 0;
  const auto add_stored = [&] {
    page.records.emplace_back(found_.keys[stored], found_.At(stored));
  };
  for (const auto& [key, floats] : layers_->ListLatest(table_, range_)) {
    for (; stored < found_.keys.size() && found_.keys[stored] <= key; ++stored) {
      if (found_.keys[stored] < key) add_stored();
    }
    if (!floats.empty()) page.records.emplace_back(key, floats);
  }
  for (; stored < found_.keys.size(); ++stored) add_stored();
  return page;
}

void ColdReader::Run(storage::Job kind, std::function<Result<bool>()> step,
                     std::function<void()> done) {
  const auto status = std::make_shared<Status>();
  disk_.RunInBackground(
      kind,
      [status, step = std::move(step)] {
        const Result<bool> more = step();
        *status = more.status();
        return more.value_or(false);
      },
      [this, status, done = std::move(done)] {
        failure_.Update(*status);
        if (failure_.ok()) done();
      });
}

void ColdReader::Begin(std::shared_ptr<ColdLookup> lookup, Wake wake) {
  Reached(Probe::kRowsFetched);
  for (const auto& [table, part] : lookup->parts_) keys_ += part.asked.size();
  lookups_.push_back(std::move(lookup));
  wakes_.push_back(std::move(wake));
  if (keys_ >= kKeysPerJob) Flush();
}

void ColdReader::Flush() {
  if (lookups_.empty()) return;
  keys_ = 0;
  const auto lookups = std::make_shared<decltype(lookups_)>(std::exchange(lookups_, {}));
  Run(
      storage::Job::kLookup,
      [lookups, store = disk_.cold()]() -> Result<bool> {
        CR_RETURN_IF_ERROR(LookUp(*store, *lookups));
        return false;
      },
      [lookups, wakes = std::exchange(wakes_, {})] {
        for (const std::shared_ptr<ColdLookup>& lookup : *lookups) lookup->ready_ = true;
        for (const Wake& wake : wakes) wake();
      });
}

Status ColdReader::LookUp(storage::ColdStore& store,
                          std::span<const std::shared_ptr<ColdLookup>> lookups) {
  std::vector<ColdKey> keys;
  std::vector<std::pair<ColdLookup::Part*, Key>> askers;
  for (const std::shared_ptr<ColdLookup>& lookup : lookups) {
    for (auto& [table, part] : lookup->parts_) {
      std::sort(part.asked.begin(), part.asked.end());
      part.found.floats.reserve(part.asked.size() * part.width);
      ColdKey stored_key(lookup->copy_, table);
      for (const Key key : part.asked) {
        keys.push_back(stored_key.Set(key));
        askers.emplace_back(&part, key);
      }
    }
  }
  std::vector<std::string_view> texts(keys.size());
  std::ranges::transform(keys, texts.begin(), &ColdKey::text);
  bool sound = true;
  CR_RETURN_IF_ERROR(store.Get(texts, [&](std::size_t i, std::string_view value) {
    const auto [part, key] = askers[i];
    sound = sound && part->found.Add(key, value, part->width);
  }));
  return sound ? Ok() : WrongWidth();
}

std::shared_ptr<ColdRange> ColdReader::ReadRange(const ColdRows& cold, const ColdTable& table,
                                                 KeyRange range, std::size_t count, Wanted wanted,
                                                 Wake wake) {
  auto read = std::make_shared<ColdRange>(cold, table.id, range);
  ColdKey key(cold.copy(), table.id);
  storage::ColdStore::Range keys{std::string(key.Set(range.first).text()),
                                 std::string(key.Set(range.last).text()) + '\0'};
  const std::shared_ptr<Cursor> at = disk_.cold()->Read(std::move(keys));
  const auto step = [read, at, table, count, wanted = std::move(wanted)]() -> Result<bool> {
    RecordList& found = read->found_;
    for (std::size_t i = 0; i < kRecordsPerStep; ++i) {
      if (!at->Next()) {
        CR_RETURN_IF_ERROR(at->status());
        return false;
      }
      if (!found.Add(storage::KeySuffix<Key>(at->key()), at->value(), table.width)) {
        return WrongWidth();
      }
      const Key examined = found.keys.back();
      if (wanted && !wanted({found.At(found.keys.size() - 1), table.width})) {
        found.DropLast();
        ++read->passed_over_;
      }
      if (found.keys.size() < count && read->passed_over_ < kPassedOverMax) continue;
      read->range_.last = examined;
      return false;
    }
    return true;
  };
  Run(storage::Job::kScan, step, [read, wake = std::move(wake)] {
    read->ready_ = true;
    wake();
  });
  return read;
}

std::shared_ptr<ColdDigest> ColdReader::Digest(const ColdRows& cold,
                                               std::span<const TableId> tables, Wake wake) {
  auto digest = std::make_shared<ColdDigest>();
  digest->ready_ = tables.empty();
  if (tables.empty()) return digest;
  // The layers count now, and the disk's records for their keys are passed over.
  std::map<TableId, std::vector<Key>> layered;
  for (const TableId table : tables) {
    std::vector<Key>& keys = layered[table];
    for (const auto& [key, floats] : cold.oldest_unstored()->ListLatest(table, kAllKeys)) {
      keys.push_back(key);
      if (!floats.empty()) digest->sum_ += DigestOf(table, key, floats.data(), floats.size_bytes());
    }
  }
  const std::shared_ptr<Cursor> at = disk_.cold()->Read(cold.copy().Range());
  const auto step = [digest, at, layered = std::move(layered)]() -> Result<bool> {
    for (std::size_t i = 0; i < kRecordsPerStep; ++i) {
      if (!at->Next()) {
        CR_RETURN_IF_ERROR(at->status());
        return false;
      }
      const auto table = layered.find(ColdKey::TableOf(at->key()));
      const auto key = storage::KeySuffix<Key>(at->key());
      if (table == layered.end() || std::ranges::binary_search(table->second, key)) continue;
      digest->sum_ += DigestOf(table->first, key, at->value().data(), at->value().size());
    }
    return !digest->cancelled_;
  };
  Run(storage::Job::kScan, step, [digest, wake = std::move(wake)] {
    digest->ready_ = !digest->cancelled_;
    wake();
  });
  return digest;
}

}  // namespace cr::server
