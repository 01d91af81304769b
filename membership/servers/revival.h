#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "core/map/cluster_map.h"
#include "membership/servers/liveness.h"

// The rules that choose the server from which a chain that is down restarts. None has hidden state.
namespace cr::membership {

// What a server has of one arc.
struct Holding {
  bool complete = false;  // If false, the server has nothing usable of the arc.
  bool lossless = false;  // The server claims to have all that it ever acknowledged.
  Position position;
  Position committed;  // The last of its deltas that the server knows to have committed.
  bool on_disk_only = false;
};
// This is called only for servers that are up.
using HoldingOf = std::function<Holding(ServerId)>;

struct Revival {
  ServerId server{};  // The chain's only member from now on.
  Position position;
  PastRevival::Kind kind{};
};

// Chooses, without an operator, the most advanced of the in-sync members that have restarted. The
// revival is lossless if one of them claims to be lossless and has reached `mark`, and there is
// evidence beyond its folder: a second such member, the return of all the others, or a manager that
// saw the chain end and so has a current mark. If all members have returned and none claims to be
// lossless, the revival is a rollback.
std::optional<Revival> ChooseReviver(const Chain& chain, Position mark, const Liveness& live,
                                     const HoldingOf& holding_of);

// Chooses, on an operator's order, the most advanced of `servers`, which must be up. With `empty`,
// a server that has nothing of the arc may be chosen.
std::optional<Revival> ForceReviver(const Chain& chain, std::span<const ServerId> servers,
                                    bool empty, const HoldingOf& holding_of);

// Adds the chain's latest revival to its record, which stays within kRevivalsKept.
void RecordRevival(const PastRevival& revival, Chain& chain);

// Marks the revival that went without the delta `committed` as ordered by an operator. The replicas
// that were held back because of it may then be overwritten.
void DiscardHeldBack(Position committed, Chain& chain);

}  // namespace cr::membership
