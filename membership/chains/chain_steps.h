#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "core/map/cluster_map.h"
#include "membership/servers/liveness.h"

// The rules by which one chain of a formed cluster changes. All pure. They return its next members,
// and leave the epoch to the caller.
namespace cr::membership {

// Whether it is its target, and no rule here has anything to do.
bool AtRest(const Chain& chain, const Liveness& live);
// Whether no in-sync member is alive. Only a revival helps then.
bool IsDown(const Chain& chain, const Liveness& live);
bool AllAlive(const Chain& chain, const Liveness& live);

// Removes members that are dead or cut off from another. An in-sync one goes only if another has
// answered a poll sent after the suspicion arose: else it may be the manager that is cut off.
std::vector<Member> Prune(const Chain& chain, const Liveness& live);

// The step toward the target that needs no copy: it drops an unwanted joiner, demotes a leaving
// head or else lets leaving members go, and, once nobody is left to join, drops the members that
// were replaced and takes the target's order.
std::vector<Member> Advance(const Chain& chain, std::uint32_t min_copies, const Liveness& live);

// Who should enter behind the tail now, if anyone. By default every server has room.
std::optional<Member> NextJoiner(const Chain& chain, const Liveness& live,
                                 const std::function<bool(ServerId)>& has_room = nullptr);

// Whether its members and its target together lack `min_copies` servers that are up and staying.
bool Starved(const Chain& chain, std::uint32_t min_copies, const Liveness& live);

}  // namespace cr::membership
