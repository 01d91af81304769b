#pragma once

#include "server/journal/store_format.h"

// The records of format 1 that later formats lack. Only the migration reads them.
namespace cr::server::format_1 {

// Space::kMeta: an arc's Manifest. Its pages hold rows in an order of this replica's own.
inline constexpr std::string_view kManifestPrefix = "arc/";
struct Manifest {
  server::Manifest Migrated() const {
    return {complete, lossless_since, generation, pages, log_from, start, through};
  }

  std::uint64_t complete = 1;
  Incarnation lossless_since{};
  std::uint64_t generation = 0;
  std::uint64_t pages = 0;
  std::uint64_t log_from = 0;
  Position start;
  Position through;
};

// Space::kLog, at (lane, record number, part). A record holds a turn's deltas for all of a lane's
// arcs: a std::uint64_t count, that many LogEntry, and their bodies. A large record is cut in
// parts.
struct LogEntry {
  std::uint64_t arc = 0;
  Position previous;
  Position position;
  std::uint64_t body_bytes = 0;
};
inline std::string LogKey(std::uint32_t lane, std::uint64_t record, std::uint32_t part = 0) {
  return storage::MakeKey("", lane, record, part);
}

}  // namespace cr::server::format_1
