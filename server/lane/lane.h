#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/base/network.h"
#include "server/head/admission/lane_memory.h"
#include "server/state/tuning.h"
#include "storage/disk.h"

namespace cr::server {

class Arc;
struct LaneStats;
struct StoredLane;

// A thread-safe test of whether a file system has too little left for more pushes, if the work that
// frees space must first write `needed` bytes.
using DiskGauge = std::function<bool(std::uint64_t needed, bool was_full)>;

struct LaneOptions {
  std::vector<std::string> managers;
  std::string address;
  std::string zone;
  std::uint32_t pid = 0;
  bool verbs = false;
  Tuning tuning;
  std::vector<std::string> updaters;  // The updaters that the server's plugins provide.
  MemoryGauge memory;
  DiskGauge disk_full;              // This may be null.
  std::function<Duration()> clock;  // This only times requests, and may be null.
  // Gives the time since any fixed moment. The age of rows rests on it, so unlike the sum of ticks
  // it must go on while the process is held up.
  std::function<Duration()> elapsed;
};

// One event loop's share of a server: the arcs whose number is its own modulo the number of lanes,
// and its own connections to the manager, to clients and to other servers. Lanes share only a Disk.
class Lane : public Node {
 public:
  // `stored` comes from LoadStore, and is used up. `disk` must report finished writes within this
  // lane's turns.
  static std::unique_ptr<Lane> Create(const LaneOptions& options,
                                      const std::shared_ptr<StoredLane>& stored, Network& network,
                                      storage::Disk& disk);

  // Asks the manager to move this server's arcs. Call this on every lane, and Stop the lanes once
  // all have HandedOver. A lane with no manager to ask counts as having handed over.
  virtual void Leave() = 0;
  virtual bool HandedOver() const = 0;

  // Closes all connections, and writes what is only in memory. Shutdown decides when to call this,
  // and marks the store afterwards.
  virtual void Stop() = 0;

  // Call this between turns. It has no effect on what the lane does.
  virtual LaneStats CollectStats() = 0;
  // The same holds for this. It returns null if the lane has never held the arc.
  virtual const Arc* FindArc(ArcId arc) const = 0;

  // This is set once the lane has nothing more to do: to ok after Stop, or else to the error that
  // ended the lane.
  virtual const std::optional<Status>& ended() const = 0;
  // Whether the lane ended with writes that it will never make, because its disk failed.
  virtual bool dropped_writes() const = 0;
};

}  // namespace cr::server
