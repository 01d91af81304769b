#include "server/journal/migrations.h"

#include "core/base/log.h"
#include "server/journal/arc_loader.h"
#include "server/journal/format_1.h"
#include "server/journal/store_reader.h"

namespace cr::server {
namespace {

// Format 1 named each start of a server by its incarnation, and so needed no record of starts. A
// record that an interrupted migration left is overwritten, since format 1 may have started again.
Status AddStartsRecord(storage::Disk& disk) {
  const Result<std::optional<Identity>> stored = ReadIdentity(disk);
  if (!stored.ok() || !*stored) return stored.status();
  const Identity& identity = **stored;
  const Result<MapCache> cache = ReadNewestMap(disk, identity.lanes);
  if (!cache.ok()) return cache.status();

  Starts starts;
  const ClusterMap& map = cache->map();
  const ServerInfo* listed = map.Find(map.ServerWithDisk(identity.disk));
  if (listed != nullptr && listed->incarnation <= identity.incarnation) {
    starts.accepted = listed->start;
  }
  std::uint64_t incarnation = Raw(identity.incarnation);
  for (StartId& start : starts.recent) {
    if (incarnation > 0) start = StartId{incarnation--};
  }
  return disk.WriteNow({.puts = {PutRecord(std::string(kStartsKey), starts)}});
}

// Returns false if the record is damaged.
bool ReplayOldRecord(std::uint64_t number, const Bytes& record, ArcLoader& loader) {
  ByteReader in(record.span());
  const auto entries = in.GetArray<format_1::LogEntry>(in.Get<std::uint64_t>());
  std::size_t offset = in.offset();
  for (const format_1::LogEntry& entry : entries) in.GetArray<std::byte>(entry.body_bytes);
  if (!in.done()) return false;
  bool sound = true;
  for (const format_1::LogEntry& entry : entries) {
    const storage::LoggedDelta delta{static_cast<ArcId>(entry.arc), entry.previous, entry.position,
                                     record.Slice(offset, entry.body_bytes)};
    offset += Padded(entry.body_bytes);
    sound = loader.Replay(number, delta) && sound;
  }
  return sound;
}

// Returns false if the log is damaged.
bool ReplayOldLog(storage::Disk& disk, ArcLoader& loader) {
  bool sound = true;
  std::string record_key;
  std::vector<Bytes> parts;
  const auto replay = [&] {
    if (parts.empty()) return;
    const auto number = storage::KeySuffix<std::uint64_t>(record_key);
    sound = ReplayOldRecord(number, Bytes::Join(std::exchange(parts, {})), loader) && sound;
  };
  const auto gather = [&](std::string_view key, const Result<Bytes>& part) {
    key.remove_suffix(std::min(key.size(), sizeof(std::uint32_t)));
    if (key != record_key) replay();
    record_key = key;
    if (part.ok()) parts.push_back(*part);
    sound = sound && part.ok();
    return true;
  };
  const Status scanned = disk.Scan(storage::Space::kLog, "", storage::KeyAfter(""), gather);
  replay();
  return sound && scanned.ok();
}

// Format 1 kept its log in the Disk, and its replicas held equal rows in different orders. This
// step checkpoints each arc with its rows numbered in key order, so that replicas at one position
// agree. Those at different positions have no deltas for each other, and so one takes a copy.
//
// The new checkpoints lie beside the old ones, which the first start in the new format erases.
Status CheckpointWithNumberedRows(storage::Disk& disk) {
  const Result<std::optional<Identity>> stored = ReadIdentity(disk);
  if (!stored.ok() || !*stored) return stored.status();
  Identity identity = **stored;
  const Result<MapCache> cache = ReadNewestMap(disk, identity.lanes);
  if (!cache.ok()) return cache.status();
  ArcLoader loader(disk, cache->map());
  CR_RETURN_IF_ERROR(loader.LoadCheckpointsOfFormat1());
  const bool log_sound = ReplayOldLog(disk, loader);
  CR_RETURN_IF_ERROR(loader.Finish());

  const std::uint64_t generation = Generation(identity.incarnation, kMigrationPass);
  storage::WriteBatch batch;
  batch.erases.push_back(
      {storage::Space::kMeta, std::string(kManifestPrefix), storage::KeyAfter(kManifestPrefix)});
  for (auto& [arc, loaded] : loader.arcs()) {
    if (loaded.manifest.complete != 0) {
      loaded.state.NumberRowsInKeyOrder();
      CR_RETURN_IF_ERROR(WriteCheckpoint(disk, arc, loaded, generation, /*log_from=*/0));
      loaded.state.Clear();
    }
    // Only an interrupted migration can have left pages beyond these.
    batch.erases.push_back({storage::Space::kPages,
                            PageKey(Raw(arc), generation, loaded.manifest.pages),
                            PageKey(Raw(arc), generation + 1)});
    batch.puts.push_back(PutRecord(storage::MakeKey(kManifestPrefix, Raw(arc)), loaded.manifest));
  }
  if (!log_sound) {
    Log(LogLevel::kWarning, "the store may lack its last updates, because its log is damaged");
    identity.tainted_at = Next(identity.incarnation);
    batch.puts.push_back(PutRecord(std::string(kIdentityKey), identity));
  }
  batch.puts.push_back(PutRecord(std::string(kMigratedKey), std::uint64_t{1}));
  return disk.WriteNow(std::move(batch));
}

}  // namespace

std::vector<storage::MigrationStep> StoreMigrations() {
  return {{1, AddStartsRecord}, {1, CheckpointWithNumberedRows}};
}

}  // namespace cr::server
