#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/base/network.h"
#include "server/head/lane_memory.h"
#include "server/state/tuning.h"
#include "storage/disk.h"

namespace cr::server {

struct Figures;
struct StoredLane;

struct LaneOptions {
  std::vector<std::string> managers;
  std::string address;
  std::string zone;
  std::uint32_t pid = 0;
  bool verbs = false;
  Tuning tuning;
  std::vector<std::string> updaters;  // Those of its plugins.
  MemoryGauge memory;
  std::function<Duration()> clock;  // Only to time requests for Measure. May be null.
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

  // Asks the manager to move this server's arcs. Call it on every lane, and Stop them all once
  // they have all HandedOver, which they also have when there is no manager to ask.
  virtual void Leave() = 0;
  virtual bool HandedOver() const = 0;

  // Closes all connections, and writes what is only in memory. Then call MarkCleanStop, once every
  // lane has ended well.
  virtual void Stop() = 0;

  // Between turns. Changes nothing that the lane does.
  virtual Figures Measure() = 0;

  // Set once the lane has nothing more to do: to ok after Stop, or to why it cannot go on.
  virtual const std::optional<Status>& ended() const = 0;
};

}  // namespace cr::server
