#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "core/map/cluster_map.h"
#include "membership/servers/liveness.h"

// The rules by which one chain of a formed cluster changes. All are pure functions. Those that
// return the chain's next members leave raising the epoch to the caller.
namespace cr::membership {

// Whether the chain equals its target and is healthy, so that no rule here would change it.
bool IsSettled(const Chain& chain, const Liveness& live);
// Whether no in-sync member is alive. Only a revival can restart such a chain.
bool IsDown(const Chain& chain, const Liveness& live);
bool AllAlive(const Chain& chain, const Liveness& live);

// Removes members that are dead or cut off from another member. A dead in-sync member is removed
// only if another has answered a poll sent after it was suspected. Without that witness, the
// manager itself may be the one that is cut off.
std::vector<Member> RemoveFailed(const Chain& chain, const Liveness& live);

// Takes the step toward the target that needs no copy. It drops an unwanted joiner, and demotes a
// leaving head or else removes leaving members. Once nobody is left to join, it drops the replaced
// members and adopts the target's order.
std::vector<Member> AdvanceToTarget(const Chain& chain, std::uint32_t min_copies,
                                    const Liveness& live);

// Returns the server that should join behind the tail now, if any. Without `has_capacity`, every
// server is taken to have the capacity.
std::optional<Member> NextJoiner(const Chain& chain, const Liveness& live,
                                 const std::function<bool(ServerId)>& has_capacity = nullptr);

// Whether the chain's members and target together have fewer than `min_copies` servers that are up
// and staying.
bool BelowMinCopies(const Chain& chain, std::uint32_t min_copies, const Liveness& live);

}  // namespace cr::membership
