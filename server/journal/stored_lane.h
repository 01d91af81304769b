#pragma once

#include <map>

#include "core/map/map_cache.h"
#include "server/journal/store_format.h"
#include "server/state/arc_state.h"
#include "storage/delta_log.h"

namespace cr::server {

// An arc as it was loaded. The default stands for an arc that the store has never held.
struct StoredArc {
  explicit StoredArc(ArcId arc) : state(arc) {}

  ArcState state;
  Manifest manifest;
  Position position;
  Position committed;  // Never beyond `position`.
};

// What a server has of one arc, as it tells the manager.
struct Holding {
  bool complete = false;
  bool lossless = false;  // Whether it has every delta that the server ever acknowledged.
  Position position;
  Position committed;
  bool on_disk_only = false;
};

// How this start of the server introduces itself to the manager.
struct Provenance {
  Starts starts;
  bool stopped_cleanly = false;
  bool from_backup = false;
  std::map<ArcId, Holding> loaded;  // The arcs of all lanes.

  StartId start() const { return starts.recent.front(); }
};

// What a Lane starts from.
struct StoredLane {
  Identity identity;
  std::uint32_t lane = 0;
  MapCache map;
  std::map<ArcId, StoredArc> arcs;
  storage::DeltaLog* log = nullptr;  // The driver must Attach it before the lane starts.
  std::uint64_t next_record = 0;
  std::uint64_t log_bytes = 0;
  Provenance provenance;
};

}  // namespace cr::server
