#pragma once

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <cstdint>
#include <set>
#include <utility>

#include "core/map/cluster_map.h"

namespace cr::membership {

// Rounds of polls are numbered in the order sent, so that a number also names a moment.
using PollNumber = std::uint64_t;

// Two servers, the lesser first.
using Link = std::pair<ServerId, ServerId>;
inline Link LinkOf(ServerId a, ServerId b) { return {std::min(a, b), std::max(a, b)}; }

// What the manager believes of its servers at one moment, as a plain value.
struct Liveness {
  struct Server {
    Incarnation incarnation{};
    bool up = false;
    bool leaving = false;
    bool overdue = false;        // Down for so long that its arcs should be rebuilt.
    bool just_returned = false;  // Up for so short a time that others may be right behind it.
    bool slow = false;           // And there are enough others to do without it.
    // The incarnation whose connection this manager saw close, if that is the last it knows of it.
    Incarnation seen_to_end{};
    PollNumber answered = 0;   // By all of its lanes.
    PollNumber up_from = 0;    // The first round after it came up.
    PollNumber suspected = 0;  // The first round after it last went down.
  };

  // Every server of the map. Only for look-ups: its order is not the same from run to run.
  absl::flat_hash_map<ServerId, Server> servers;
  // Pairs that cannot reach each other, and have both answered a poll since that was reported.
  std::set<Link> broken;

  const Server& Of(ServerId server) const { return servers.at(server); }
  bool Alive(const Member& member) const {
    const Server& server = Of(member.server);
    return server.up && server.incarnation == member.incarnation;
  }
  bool Staying(ServerId id) const {
    const Server& server = Of(id);
    return server.up && !server.leaving && !server.slow;
  }
  bool Broken(ServerId a, ServerId b) const { return broken.contains(LinkOf(a, b)); }
};

}  // namespace cr::membership
