#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "core/map/cluster_map.h"
#include "membership/servers/liveness.h"

// Who starts again a chain that is down. All pure.
namespace cr::membership {

// What a server has of one arc.
struct Holding {
  bool complete = false;  // If not, it has nothing of use.
  bool whole = false;     // By its own word, it has all that it ever acknowledged.
  Position position;
  Position committed;  // The last of its deltas that it knows to have committed.
  bool on_disk_only = false;
};
// Asked only of servers that are up.
using HoldingOf = std::function<Holding(ServerId)>;

struct Revival {
  ServerId server{};  // The chain's one member from now on.
  Position position;
  PastRevival::Kind kind{};
};

// Without an operator: the most advanced of the in-sync members that have restarted. Nothing is
// lost if one of them is whole and has reached `mark`, and something beside its folder bears that
// out: a second such member, the return of all the others, or a manager that saw the chain end and
// so has a current mark. If all have returned and none claims to be whole, it is a rollback.
std::optional<Revival> ChooseReviver(const Chain& chain, Position mark, const Liveness& live,
                                     const HoldingOf& holding_of);

// On an operator's word: the most advanced of `servers`, which are up. With `empty`, one that has
// nothing will do.
std::optional<Revival> ForceReviver(const Chain& chain, std::span<const ServerId> servers,
                                    bool empty, const HoldingOf& holding_of);

// Adds the chain's latest revival to its record, which stays within kRevivalsKept.
void Record(const PastRevival& revival, Chain& chain);

// Lets all be overwritten that was left out by the revival which went without this delta.
void GiveUp(Position committed, Chain& chain);

}  // namespace cr::membership
