#pragma once

#include <array>
#include <string>
#include <vector>

#include "core/map/cluster_map.h"
#include "storage/disk.h"
#include "storage/keys.h"

// What a server keeps in its Disk, in storage::kStoreFormatVersion. Structs are stored as they lie
// in memory. An arc's state is its manifest's pages, and then the deltas that descend from it in
// the storage::DeltaLog of its lane. server/cold/cold_keys.h has the layout of its cold rows.
namespace cr::server {

// Which server a store belongs to. It lies in Space::kMeta, at kIdentityKey.
struct Identity {
  DiskId disk{};
  Incarnation incarnation{};
  // The last start that found that acknowledged writes may have been lost.
  Incarnation tainted_at{};
  std::uint64_t boot = 0;  // A hash of the boot id that this incarnation runs in; 0 if unknown.
  std::uint32_t lanes = 0;
  std::uint32_t clean_stop = 0;
};
inline constexpr std::string_view kIdentityKey = "identity";

// The server's latest starts, in Space::kMeta at kStartsKey. The manager takes a folder only if it
// remembers the start that the map lists, which a copy from before that start cannot.
struct Starts {
  StartId accepted{};                // The last start that the server saw in a map.
  std::array<StartId, 63> recent{};  // Newest first. A map not yet seen may list any of them.
};
inline constexpr std::string_view kStartsKey = "starts";

// Space::kMeta: the Position of an arc's last delta that is known to have committed. The arc on
// disk may be short of it, where the durability allows.
inline constexpr std::string_view kCommittedPrefix = "committed/";

// Space::kMeta: the Durability, as a std::uint64_t, that a lane of this incarnation acknowledges
// at.
inline constexpr std::string_view kDurabilityPrefix = "durability/";

// Describes an arc's checkpoint, in Space::kMeta. An arc with no manifest has the default one: it
// is complete, has no pages, and is replayed from the log's start.
struct Manifest {
  // The pages of one pass.
  struct Segment {
    std::uint64_t generation = 0;
    std::uint64_t pages = 0;
  };

  // In the order in which they apply. The first has all rows, and each later one those that
  // changed.
  std::vector<Segment> Segments() const {
    std::vector<Segment> all;
    for (const Segment& segment : earlier) {
      if (segment.generation != 0) all.push_back(segment);
    }
    all.push_back({generation, pages});
    return all;
  }

  std::uint64_t complete = 1;
  // The arc is lossless, with all that this server ever acknowledged, if this is not before the
  // store's tainted_at.
  Incarnation lossless_since{};
  std::uint64_t generation = 0;
  std::uint64_t pages = 0;
  std::uint64_t log_from = 0;  // Earlier records are of no use, and may be of another history.
  Position start;              // Where the arc was when the first page was read.
  Position through;            // Pages are no consistent cut until the log is replayed to here.
  std::uint64_t cold_generation = 0;
  Position cold_through;             // The ColdStore must be at least here, or it has lost changes.
  std::array<Segment, 7> earlier{};  // Those before the last pass. Unused ones are zero.
  std::uint64_t bytes = 0;           // Of all segments.
};
inline constexpr std::string_view kManifestPrefix = "checkpoint/";
// The `log_from` of an old copy that is kept while a new one arrives: the log is the new copy's.
inline constexpr std::uint64_t kNoLog = UINT64_MAX;

// Space::kMeta: a std::uint64_t that marks a migrated store, until its first start has made its
// logs and erased the records of the old format.
inline constexpr std::string_view kMigratedKey = "migrated";

// Space::kPages holds the pages of checkpoints. Each page is a body of ArcState.
inline std::string PageKey(std::uint32_t arc, std::uint64_t generation = 0,
                           std::uint64_t page = 0) {
  return storage::MakeKey("", arc, generation, page);
}

// Space::kPages also holds the deltas that are kept for an absent member, until the next start.
inline constexpr std::string_view kMissedPrefix = "missed/";

// No two passes share a generation, even if the first was cut short by a crash. Pass 0 is for a
// checkpoint at the start, and kMigrationPass for one after the incarnation has ended.
inline constexpr std::uint64_t kMigrationPass = (std::uint64_t{1} << 40) - 1;
inline std::uint64_t Generation(Incarnation incarnation, std::uint64_t pass) {
  return (Raw(incarnation) << 40) + pass;
}

template <typename Record>
storage::WriteBatch::Put PutRecord(std::string key, const Record& record) {
  ByteWriter out(Padded(sizeof(record)));
  out.Put(record);
  return {storage::Space::kMeta, std::move(key), {out.Finish()}};
}

inline void PutCommitted(ArcId arc, Position committed, storage::WriteBatch& batch) {
  batch.puts.push_back(PutRecord(storage::MakeKey(kCommittedPrefix, Raw(arc)), committed));
}

// Makes `manifest` the arc's, and erases the pages that it does not name. The erasure also makes
// the Disk keep those that it names.
inline void PutManifest(ArcId arc, const Manifest& manifest, storage::WriteBatch& batch) {
  const Manifest::Segment first = manifest.Segments().front();
  const std::string end =
      first.generation == 0 ? PageKey(Raw(arc) + 1) : PageKey(Raw(arc), first.generation);
  batch.erases.push_back({storage::Space::kPages, PageKey(Raw(arc)), end});
  batch.puts.push_back(PutRecord(storage::MakeKey(kManifestPrefix, Raw(arc)), manifest));
}

}  // namespace cr::server
