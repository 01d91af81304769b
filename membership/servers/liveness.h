#pragma once

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <cstdint>
#include <set>
#include <utility>

#include "core/map/cluster_map.h"

namespace cr::membership {

// Rounds of polls are numbered in the order sent, so a number also serves as a logical time.
using PollNumber = std::uint64_t;

// A pair of servers, with the lower id first.
using Link = std::pair<ServerId, ServerId>;
inline Link LinkOf(ServerId a, ServerId b) { return {std::min(a, b), std::max(a, b)}; }

// What the manager believes of its servers at one moment, as a plain value.
struct Liveness {
  struct Server {
    Incarnation incarnation{};
    bool up = false;
    bool leaving = false;
    bool overdue = false;  // The server has been down so long that its arcs should be rebuilt.
    bool just_returned = false;  // The server came up so lately that others may follow at once.
    bool slow = false;  // The server is slow, and there are enough others to do without it.
    // The incarnation whose connection this manager saw close, unless it has reconnected since.
    Incarnation seen_to_exit{};
    PollNumber answered = 0;   // The last round that all of the server's lanes answered.
    PollNumber up_from = 0;    // The first round after the server came up.
    PollNumber suspected = 0;  // The first round after the server last went down.
  };

  // Holds every server of the map. Use it only for lookups: its order differs from run to run.
  absl::flat_hash_map<ServerId, Server> servers;
  // The pairs that cannot reach each other, and have both answered a poll since that was reported.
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
