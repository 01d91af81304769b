#include "server/journal/recovery.h"

#include <xxhash.h>

#include <algorithm>
#include <set>

#include "core/base/limits.h"
#include "core/base/log.h"
#include "core/base/probe.h"
#include "server/cold/cold_write.h"
#include "server/journal/arc_loader.h"
#include "server/journal/format_1.h"
#include "server/journal/store_reader.h"
#include "server/journal/stored_lane.h"
#include "storage/log_file.h"
#include "storage/map_log.h"

namespace cr::server {
namespace {

using storage::KeyAfter;
using storage::KeySuffix;
using storage::Space;
using storage::WriteBatch;

// Loads a store, and prepares it for a new incarnation.
class Loader {
 public:
  Loader(storage::Disk& disk, storage::DeltaLogs& logs, const Identity& last, MapCache cache)
      : disk_(disk), logs_(logs), last_(last), cache_(std::move(cache)), lanes_(last.lanes) {}

  Status Load(bool is_new) {
    CR_RETURN_IF_ERROR(
        ScanRecords<std::uint64_t>(disk_, kMigratedKey, [&](auto, auto) { migrated_ = true; }));
    CR_RETURN_IF_ERROR(loader_.LoadCheckpoints());
    for (std::uint32_t lane = 0; lane < last_.lanes; ++lane) {
      // From its first identity on, a store has its logs, and a missing one is damage.
      CR_RETURN_IF_ERROR(is_new || migrated_ ? logs_.OfLane(lane).Reset(0) : ReplayLog(lane));
    }
    CR_RETURN_IF_ERROR(loader_.Finish());
    revised_ = loader_.damaged();
    for (auto& [arc, stored] : arcs_) {
      const std::uint64_t next_record = lanes_[Raw(arc) % last_.lanes].next_record;
      std::uint64_t& log_from = stored.manifest.log_from;
      if (log_from == kNoLog || migrated_) revised_.insert(arc);
      if (log_from == kNoLog) log_from = next_record;
      // The arc would ignore the next records of its log. An interrupted rewrite leaves this.
      if (log_from > next_record) log_behind_ = true;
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
    batch.erases.push_back({Space::kPages, std::string(kMissedPrefix), KeyAfter(kMissedPrefix)});
    if (migrated_) {
      batch.erases.push_back({Space::kLog, "", KeyAfter("")});
      for (const std::string_view prefix : {format_1::kManifestPrefix, kMigratedKey}) {
        batch.erases.push_back({Space::kMeta, std::string(prefix), KeyAfter(prefix)});
      }
    }
    for (const ArcId arc : revised_) {
      PutManifest(arc, arcs_.at(arc).manifest, batch);
      PutCommitted(arc, arcs_.at(arc).committed, batch);
    }
    return disk_.WriteNow(std::move(batch));
  }

  // Call this once the manifests of damaged arcs are stored.
  Status EraseUnusedColdRows() {
    return EraseUnwanted(*disk_.cold(), [&](const ColdCopy& copy, TableId table) {
      const auto found = arcs_.find(copy.arc);
      return found != arcs_.end() && found->second.manifest.complete != 0 &&
             found->second.manifest.cold_generation == copy.generation &&
             (table == TableId{} || cache_.map().Find(table) != nullptr);
    });
  }

  bool logs_usable() const { return !log_damaged_ && !log_behind_; }

  // Checkpoints every arc and empties the logs, whose records belong to the lanes that wrote them.
  Status CheckpointAllArcs(const Identity& identity) {
    Reached(Probe::kLogRewritten);
    std::uint64_t next_record = 0;
    for (const LaneLog& lane : lanes_) next_record = std::max(next_record, lane.next_record);
    WriteBatch manifests{.sync = true};
    for (auto& [arc, stored] : arcs_) {
      if (stored.manifest.complete == 0) continue;
      CR_RETURN_IF_ERROR(
          WriteCheckpoint(disk_, arc, stored, Generation(identity.incarnation, 0), next_record));
      PutManifest(arc, stored.manifest, manifests);
    }
    CR_RETURN_IF_ERROR(disk_.WriteNow(std::move(manifests)));
    for (std::uint32_t lane = 0; lane < std::max(last_.lanes, identity.lanes); ++lane) {
      CR_RETURN_IF_ERROR(logs_.OfLane(lane).Reset(next_record));
    }
    lanes_.assign(identity.lanes, {next_record});

    WriteBatch batch{.sync = true};
    batch.puts.push_back(PutRecord(std::string(kIdentityKey), identity));
    if (cache_.map().known()) storage::MapLog("0").Replace(cache_.map(), batch);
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
      lanes.push_back(std::make_shared<StoredLane>(StoredLane{identity,
                                                              lane,
                                                              cache_,
                                                              {},
                                                              &logs_.OfLane(lane),
                                                              lanes_[lane].next_record,
                                                              lanes_[lane].bytes,
                                                              provenance}));
    }
    for (auto& [arc, stored] : arcs_)
      lanes[Raw(arc) % identity.lanes]->arcs.emplace(arc, std::move(stored));
    return lanes;
  }

 private:
  struct LaneLog {
    std::uint64_t next_record = 0;
    std::uint64_t bytes = 0;
  };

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

  Status ReplayLog(std::uint32_t lane) {
    const auto replay = [&](std::uint64_t number, const storage::LogRecord& record) {
      lanes_[lane].bytes += storage::StoredBytes(record);
      // Damage to the Disk may have taken the record's map. Its deltas would then be applied
      // without the tables that the stored map lacks.
      if (record.map_version > cache_.map().version) {
        log_damaged_ = true;
        return;
      }
      for (const storage::LoggedDelta& delta : record.deltas) {
        if (!loader_.Replay(number, delta)) log_damaged_ = true;
      }
    };
    const Result<storage::DeltaLog::Replayed> replayed = logs_.OfLane(lane).Replay(replay);
    CR_RETURN_IF_ERROR(replayed.status());
    lanes_[lane].next_record = replayed->next_record;
    log_damaged_ = log_damaged_ || replayed->damaged;
    return Ok();
  }

  storage::Disk& disk_;
  storage::DeltaLogs& logs_;
  const Identity last_;
  const MapCache cache_;
  ArcLoader loader_{disk_, cache_.map()};
  std::map<ArcId, StoredArc>& arcs_ = loader_.arcs();
  std::vector<LaneLog> lanes_;
  std::set<ArcId> revised_;  // The arcs whose records on disk must be rewritten.
  bool migrated_ = false;
  bool log_damaged_ = false;
  bool log_behind_ = false;
};

}  // namespace

Result<std::vector<std::shared_ptr<StoredLane>>> LoadStore(storage::Disk& disk,
                                                           storage::DeltaLogs& logs,
                                                           const StartOptions& options) {
  const std::uint32_t lanes = options.lanes;
  const std::string& boot_id = options.boot_id;
  CR_CHECK(lanes > 0 && lanes <= kLanesMax);
  const Result<std::optional<Identity>> stored = ReadIdentity(disk);
  if (!stored.ok()) return stored.status();
  const Identity last =
      stored->value_or(Identity{.disk = options.disk_if_new, .lanes = lanes, .clean_stop = 1});

  // A Disk that lost writes may have gone back to other lanes than those of the logs.
  const bool disk_lost_writes = disk.LostWrites();
  Result<MapCache> cache = ReadNewestMap(disk, last.lanes);
  if (!cache.ok()) return cache.status();
  Loader loader(disk, logs, last, *std::move(cache));
  CR_RETURN_IF_ERROR(loader.Load(/*is_new=*/!stored->has_value()));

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
  CR_RETURN_IF_ERROR(loader.EraseUnusedColdRows());

  identity.lanes = lanes;
  if (lanes != last.lanes || !loader.logs_usable() || disk_lost_writes)
    CR_RETURN_IF_ERROR(loader.CheckpointAllArcs(identity));
  return loader.SplitByLane(identity, {*starts, stopped_cleanly, options.from_backup});
}

Status MarkCleanStop(storage::Disk& disk, storage::DeltaLogs& logs) {
  Result<std::optional<Identity>> identity = ReadIdentity(disk);
  if (!identity.ok()) return identity.status();
  if (!*identity) return Fail(Code::kDataLoss, "the record of which server this is has gone");
  for (std::uint32_t lane = 0; lane < (*identity)->lanes; ++lane) {
    CR_RETURN_IF_ERROR(logs.OfLane(lane).failure());
  }
  (*identity)->clean_stop = 1;
  return disk.WriteNow({.puts = {PutRecord(std::string(kIdentityKey), **identity)}, .sync = true});
}

}  // namespace cr::server
