#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <set>
#include <string>

#include "membership/chains/capacity.h"
#include "membership/servers/server_registry.h"
#include "membership/state/map_store.h"

namespace cr::membership {

// The servers' room at one moment.
struct Survey {
  std::map<ServerId, Room> rooms;  // Of those that are up and have a limit.
  std::set<ServerId> unknown;      // Up, but too little has been heard to tell.
  std::set<ServerId> full;         // They take no new rows.
  std::set<ServerId> over;         // Those of the full that are beyond their limits.
  std::uint64_t arc_bytes = 0;     // An estimate; zero if no server has a limit.

  const Room& Of(ServerId server) const;
  void NoteCopy(ServerId server, ArcId arc);
  // The servers that could give the arc a copy that it lacks, if none of them has the room.
  std::set<ServerId> Cramped(const ClusterMap& map, ArcId arc, const Liveness& live) const;
  // "servers 2, 5 have no room for ...", and the remedy.
  std::string Explain(const std::set<ServerId>& cramped) const;
};

// Works out each server's room from its heartbeats and the draft's chains. Arcs are taken to be of
// one size, as keys are spread evenly over them.
class Surveyor {
 public:
  // `now` is the manager's clock.
  Surveyor(const Ledger& ledger, const Roster& roster, const Duration& now)
      : ledger_(ledger), roster_(roster), now_(now) {}

  Survey Measure() const;
  // The estimate was wrong: the server went over its limit, and these copies have been given up. It
  // may begin half as many again, and no more until it restarts, arcs shrink, or long after.
  void OnGivenUp(ServerId server, std::size_t copies, const Survey& survey);

 private:
  struct Ceiling {
    Incarnation incarnation{};
    std::size_t arcs = 0;
    std::uint64_t arc_bytes = 0;
    Duration since{};
    Duration lasts{};
  };

  // The most arcs that the server may be a member for.
  std::size_t CeilingOf(ServerId server, std::uint64_t arc_bytes) const;

  const Ledger& ledger_;
  const Roster& roster_;
  const Duration& now_;
  std::map<ServerId, Ceiling> ceilings_;
};

}  // namespace cr::membership
