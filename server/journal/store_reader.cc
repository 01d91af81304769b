#include "server/journal/store_reader.h"

#include "core/base/limits.h"
#include "storage/map_log.h"

namespace cr::server {

Result<std::optional<Identity>> ReadIdentity(storage::Disk& disk) {
  bool found = false;
  std::optional<Identity> identity;
  CR_RETURN_IF_ERROR(ScanRecords<Identity>(disk, kIdentityKey, [&](auto, auto record) {
    found = true;
    identity = record;
  }));
  if (found && (!identity || identity->lanes == 0 || identity->lanes > kLanesMax)) {
    return Fail(Code::kDataLoss, "the record of which server this is is damaged");
  }
  return identity;
}

Result<Starts> ReadStarts(storage::Disk& disk) {
  std::optional<Starts> starts = Starts{};
  CR_RETURN_IF_ERROR(
      ScanRecords<Starts>(disk, kStartsKey, [&](auto, auto record) { starts = record; }));
  if (starts) return *starts;
  return Fail(Code::kDataLoss, "the record of this server's starts is damaged");
}

Result<MapCache> ReadNewestMap(storage::Disk& disk, std::uint32_t lanes) {
  MapCache newest;
  for (std::uint32_t lane = 0; lane < lanes; ++lane) {
    Result<MapCache> cache = storage::MapLog(std::to_string(lane)).Load(disk);
    if (!cache.ok()) return cache.status();
    if (cache->map().version > newest.map().version) newest = *std::move(cache);
  }
  return newest;
}

Result<bool> ReadPages(storage::Disk& disk, ArcId arc, const Manifest& manifest, ArcState& state,
                       const std::function<bool(const Bytes&)>& apply) {
  for (const auto [generation, pages] : manifest.Segments()) {
    // Each segment has every session, and says nothing of those that have ended.
    state.ForgetSessions();
    std::uint64_t applied = 0;
    const Status scanned = disk.Scan(storage::Space::kPages, PageKey(Raw(arc), generation),
                                     PageKey(Raw(arc), generation, pages),
                                     [&](std::string_view, const Result<Bytes>& page) {
                                       const bool good = page.ok() && apply(*page);
                                       applied += good ? 1 : 0;
                                       return good;
                                     });
    if (scanned.code() != Code::kDataLoss) CR_RETURN_IF_ERROR(scanned);
    if (!scanned.ok() || applied != pages) return false;
  }
  state.MarkAllSaved();
  return true;
}

}  // namespace cr::server
