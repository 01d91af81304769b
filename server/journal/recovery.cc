#include "server/journal/recovery.h"

#include <xxhash.h>

#include <algorithm>
#include <set>

#include "core/base/limits.h"
#include "core/base/log.h"
#include "core/base/probe.h"
#include "server/journal/store_reader.h"
#include "server/journal/stored_lane.h"
#include "storage/map_log.h"

namespace cr::server {
namespace {

using storage::KeyAfter;
using storage::KeySuffix;
using storage::Space;
using storage::WriteBatch;

constexpr std::size_t kRewritePageBytes = kMiB;

// Rebuilds every arc from its checkpoint and the log, and prepares the store for a new incarnation.
class Loader {
 public:
  Loader(storage::Disk& disk, const Identity& last) : disk_(disk), last_(last) {}

  Status Load() {
    Result<MapCache> cache = ReadNewestMap(disk_, last_.lanes);
    if (!cache.ok()) return cache.status();
    cache_ = *std::move(cache);
    CR_RETURN_IF_ERROR(LoadManifests());
    for (auto& [arc, stored] : arcs_) LoadPages(arc, stored);
    ReplayLog();
    CR_RETURN_IF_ERROR(plugin_error_);
    for (auto& [arc, stored] : arcs_) {
      if (stored.position < stored.manifest.through) MarkDamaged(arc, stored);
      if (stored.manifest.log_from != kNoLog) continue;
      stored.manifest.log_from = next_record_;
      revised_.insert(arc);
    }
    return LoadCommits();
  }

  // Returns why the store may lack something that the last incarnation acknowledged. The reason is
  // empty if the store is lossless.
  Result<std::string_view> WhyNotLossless(std::uint64_t boot) {
    if (disk_.LostWrites() || log_damaged_) return "its log is damaged";
    if (last_.clean_stop != 0) return "";
    auto weakest = Durability::kFsync;
    CR_RETURN_IF_ERROR(ScanRecords<std::uint64_t>(disk_, kDurabilityPrefix, [&](auto, auto level) {
      weakest = std::min(weakest, static_cast<Durability>(level.value_or(0)));
    }));
    if (weakest == Durability::kAsync) return "it was not stopped cleanly, and durability is async";
    if (weakest == Durability::kLog && (boot == 0 || boot != last_.boot)) {
      return "the machine has rebooted, and durability is log";
    }
    return "";
  }

  // Stores the new identity, which records any loss. This must be the incarnation's first write,
  // because another write could hide the damage from the next start.
  Status StoreIdentity(const Identity& identity, const Starts& starts) {
    WriteBatch batch{.sync = true};
    batch.erases.push_back(
        {Space::kMeta, std::string(kDurabilityPrefix), KeyAfter(kDurabilityPrefix)});
    batch.puts.push_back(PutRecord(std::string(kIdentityKey), identity));
    batch.puts.push_back(PutRecord(std::string(kStartsKey), starts));
    for (const ArcId arc : revised_) {
      PutManifest(arc, arcs_.at(arc).manifest, batch);
      PutCommitted(arc, arcs_.at(arc).committed, batch);
    }
    return disk_.WriteNow(std::move(batch));
  }

  bool log_damaged() const { return log_damaged_; }

  // Checkpoints every arc and empties the log, whose records belong to the lanes that wrote them.
  Status CheckpointAllArcs(const Identity& identity) {
    Reached(Probe::kLogRewritten);
    for (auto& [arc, stored] : arcs_) {
      Manifest& manifest = stored.manifest;
      if (manifest.complete == 0) continue;
      manifest = {1,
                  manifest.lossless_since,
                  Generation(identity.incarnation, 0),
                  0,
                  next_record_,
                  stored.position,
                  stored.position};
      WriteBatch batch;
      ArcState::Pass pass;
      while (std::optional<Bytes> page = stored.state.NextPage(pass, kRewritePageBytes)) {
        batch.puts.push_back({Space::kPages,
                              PageKey(Raw(arc), manifest.generation, manifest.pages++),
                              {*std::move(page)}});
        CR_RETURN_IF_ERROR(disk_.WriteNow(std::exchange(batch, {})));
      }
      PutManifest(arc, manifest, batch);
      CR_RETURN_IF_ERROR(disk_.WriteNow(std::move(batch)));
    }
    WriteBatch batch{.sync = true};
    batch.erases.push_back({Space::kLog, "", LogKey(kLanesMax, 0)});
    batch.puts.push_back(PutRecord(std::string(kIdentityKey), identity));
    if (cache_.map().known()) storage::MapLog("0").Replace(cache_.map(), batch);
    log_bytes_ = 0;
    return disk_.WriteNow(std::move(batch));
  }

  std::vector<std::shared_ptr<StoredLane>> SplitByLane(const Identity& identity,
                                                       Provenance provenance) {
    for (const auto& [arc, stored] : arcs_) {
      const bool complete = stored.manifest.complete != 0;
      provenance.loaded[arc] = {complete,
                                complete && stored.manifest.lossless_since >= identity.tainted_at,
                                stored.position, stored.committed};
    }
    std::vector<std::shared_ptr<StoredLane>> lanes;
    lanes.reserve(identity.lanes);
    for (std::uint32_t lane = 0; lane < identity.lanes; ++lane) {
      lanes.push_back(std::make_shared<StoredLane>(StoredLane{
          identity, lane, cache_, {}, next_record_, log_bytes_ / identity.lanes, provenance}));
    }
    for (auto& [arc, stored] : arcs_)
      lanes[Raw(arc) % identity.lanes]->arcs.emplace(arc, std::move(stored));
    return lanes;
  }

 private:
  // Returns null if the ring has no such arc.
  StoredArc* Find(std::uint64_t number) {
    if (number >= cache_.map().chains.size()) return nullptr;
    const auto arc = static_cast<ArcId>(number);
    return &arcs_.try_emplace(arc, arc).first->second;
  }

  Status LoadManifests() {
    return ScanRecords<Manifest>(disk_, kManifestPrefix,
                                 [&](std::string_view key, const auto& manifest) {
                                   const auto arc = KeySuffix<std::uint32_t>(key);
                                   StoredArc* stored = Find(arc);
                                   if (stored == nullptr) return;
                                   if (!manifest) return MarkDamaged(ArcId{arc}, *stored);
                                   stored->manifest = *manifest;
                                   stored->position = manifest->start;
                                   if (manifest->log_from == kNoLog) return;
                                   next_record_ = std::max(next_record_, manifest->log_from);
                                 });
  }

  bool Apply(const Bytes& body, StoredArc& stored) {
    const Status applied = stored.state.Apply(body, cache_.map());
    if (applied.code() == Code::kFailedPrecondition) plugin_error_.Update(applied);
    return applied.ok();
  }

  void LoadPages(ArcId arc, StoredArc& stored) {
    const auto apply = [&](const Bytes& page) { return Apply(page, stored); };
    if (!ReadPages(disk_, arc, stored.manifest, apply)) MarkDamaged(arc, stored);
  }

  Status LoadCommits() {
    return ScanRecords<Position>(
        disk_, kCommittedPrefix, [&](std::string_view key, auto committed) {
          const auto found = arcs_.find(ArcId{KeySuffix<std::uint32_t>(key)});
          if (found == arcs_.end()) return;
          // Without a sound record, all that the arc has may have committed.
          StoredArc& stored = found->second;
          stored.committed = std::min(committed.value_or(stored.position), stored.position);
          if (committed != stored.committed) revised_.insert(found->first);
        });
  }

  void ReplayLog() {
    std::string record_key;
    std::vector<Bytes> parts;
    const auto replay = [&] {
      if (!parts.empty()) Replay(KeySuffix<std::uint64_t>(record_key), Bytes::Join(parts));
      parts.clear();
    };
    const Status scanned =
        disk_.Scan(Space::kLog, "", LogKey(kLanesMax, 0),
                   [&](std::string_view key, const Result<Bytes>& part) {
                     key.remove_suffix(std::min(key.size(), sizeof(std::uint32_t)));
                     if (key != record_key) {
                       replay();
                       record_key = key;
                       next_record_ = std::max(next_record_, KeySuffix<std::uint64_t>(key) + 1);
                     }
                     if (part.ok()) {
                       parts.push_back(*part);
                     } else {
                       log_damaged_ = true;
                     }
                     return true;
                   });
    replay();
    log_damaged_ = log_damaged_ || !scanned.ok();
  }

  void Replay(std::uint64_t number, const Bytes& record) {
    log_bytes_ += record.size();
    ByteReader in(record.span());
    const std::span<const LogEntry> entries = in.GetArray<LogEntry>(in.Get<std::uint64_t>());
    ByteReader bodies = in;
    for (const LogEntry& entry : entries) in.GetArray<std::byte>(entry.body_bytes);
    if (!in.done()) {
      log_damaged_ = true;
      return;
    }
    for (const LogEntry& entry : entries) {
      const Bytes body = record.Slice(bodies.offset(), entry.body_bytes);
      bodies.GetArray<std::byte>(entry.body_bytes);
      StoredArc* stored = Find(entry.arc);
      if (stored == nullptr || stored->manifest.complete == 0 || number < stored->manifest.log_from)
        continue;
      if (entry.previous == stored->position && Apply(body, *stored)) {
        stored->position = entry.position;
      } else {
        log_damaged_ = true;
      }
    }
  }

  void MarkDamaged(ArcId arc, StoredArc& stored) {
    if (!plugin_error_.ok()) return;
    Log(LogLevel::kWarning, "arc {} is damaged on disk; it will be copied again from its chain",
        Raw(arc));
    Reached(Probe::kArcDamaged);
    stored.state.Clear();
    stored.manifest = {.complete = 0};
    stored.position = {};
    revised_.insert(arc);
  }

  storage::Disk& disk_;
  const Identity last_;
  MapCache cache_;
  std::map<ArcId, StoredArc> arcs_;
  Status plugin_error_;      // Set if the store is sound but needs other plugins.
  std::set<ArcId> revised_;  // The arcs whose records on disk must be rewritten.
  bool log_damaged_ = false;
  std::uint64_t next_record_ = 0;
  std::uint64_t log_bytes_ = 0;
};

}  // namespace

Result<std::vector<std::shared_ptr<StoredLane>>> LoadStore(storage::Disk& disk,
                                                           const StartOptions& options) {
  const std::uint32_t lanes = options.lanes;
  const std::string& boot_id = options.boot_id;
  CR_CHECK(lanes > 0 && lanes <= kLanesMax);
  const Result<std::optional<Identity>> stored = ReadIdentity(disk);
  if (!stored.ok()) return stored.status();
  const Identity last =
      stored->value_or(Identity{.disk = options.disk_if_new, .lanes = lanes, .clean_stop = 1});

  Loader loader(disk, last);
  CR_RETURN_IF_ERROR(loader.Load());

  Identity identity = last;
  identity.incarnation = Next(last.incarnation);
  identity.boot = boot_id.empty() ? 0 : XXH3_64bits(boot_id.data(), boot_id.size());
  identity.clean_stop = 0;
  const Result<std::string_view> why_not_lossless = options.from_backup
                                                        ? std::string_view("it is a backup")
                                                        : loader.WhyNotLossless(identity.boot);
  if (!why_not_lossless.ok()) return why_not_lossless.status();
  if (!why_not_lossless->empty()) {
    Log(LogLevel::kWarning, "the store may lack its last updates, because {}", *why_not_lossless);
    Reached(Probe::kNoLongerLossless);
    identity.tainted_at = identity.incarnation;
  }
  Result<Starts> starts = ReadStarts(disk);
  if (!starts.ok()) return starts.status();
  // A start that was never accepted says nothing of whether the original still runs.
  const bool stopped_cleanly = last.clean_stop != 0 && starts->recent.front() == starts->accepted;
  std::shift_right(starts->recent.begin(), starts->recent.end(), 1);
  starts->recent.front() = options.start;
  CR_RETURN_IF_ERROR(loader.StoreIdentity(identity, *starts));

  identity.lanes = lanes;
  if (lanes != last.lanes || loader.log_damaged())
    CR_RETURN_IF_ERROR(loader.CheckpointAllArcs(identity));
  return loader.SplitByLane(identity, {*starts, stopped_cleanly, options.from_backup});
}

Status MarkCleanStop(storage::Disk& disk) {
  Result<std::optional<Identity>> identity = ReadIdentity(disk);
  if (!identity.ok()) return identity.status();
  if (!*identity) return Fail(Code::kDataLoss, "the record of which server this is has gone");
  (*identity)->clean_stop = 1;
  return disk.WriteNow({.puts = {PutRecord(std::string(kIdentityKey), **identity)}, .sync = true});
}

}  // namespace cr::server
