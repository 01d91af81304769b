#include "server/journal/migrations.h"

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

}  // namespace

std::vector<storage::MigrationStep> StoreMigrations() { return {{1, AddStartsRecord}}; }

}  // namespace cr::server
