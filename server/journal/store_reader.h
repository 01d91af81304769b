#pragma once

#include <functional>
#include <optional>

#include "core/map/map_cache.h"
#include "server/journal/store_format.h"
#include "server/state/arc_state.h"

// Reads the records that store_format.h defines. Every function here blocks.
namespace cr::server {

// Calls visit(key, record) for each record under the prefix. A damaged record is std::nullopt.
template <typename Record, typename Visit>
Status ScanRecords(storage::Disk& disk, std::string_view prefix, Visit visit) {
  const auto decode = [](const Result<Bytes>& value) -> std::optional<Record> {
    if (!value.ok()) return std::nullopt;
    ByteReader in(value->span());
    const auto record = in.Get<Record>();
    return in.done() ? std::optional(record) : std::nullopt;
  };
  return disk.Scan(storage::Space::kMeta, prefix, storage::KeyAfter(prefix),
                   [&](std::string_view key, const Result<Bytes>& value) {
                     visit(key, decode(value));
                     return true;
                   });
}

// A new store has no identity.
Result<std::optional<Identity>> ReadIdentity(storage::Disk& disk);

// A new store has no starts, and gets an empty record.
Result<Starts> ReadStarts(storage::Disk& disk);

// Each lane stores a map before any delta made under that map, so the newest map of all lanes knows
// every table in the store.
Result<MapCache> ReadNewestMap(storage::Disk& disk, std::uint32_t lanes);

// Gives `apply` the pages of an arc's checkpoint in order, until `apply` returns false. `apply`
// must apply them to `state`. Returns whether every page was sound and applied. Fails if the disk
// cannot be read for any reason but damage, since the pages may then be fine.
Result<bool> ReadPages(storage::Disk& disk, ArcId arc, const Manifest& manifest, ArcState& state,
                       const std::function<bool(const Bytes&)>& apply);

}  // namespace cr::server
