#include "membership/state/map_validation.h"

#include <algorithm>
#include <limits>
#include <set>

#include "core/base/limits.h"

namespace cr::membership {
namespace {

// No valid counter reaches the upper half of its range, so this rules out an overflow.
template <typename Count>
bool MayRise(Count count) {
  return Raw(count) <= std::numeric_limits<std::underlying_type_t<Count>>::max() / 2;
}

template <typename Id, typename Info>
bool NextIdIsNew(Id last, const std::map<Id, Info>& records) {
  return MayRise(last) && (records.empty() || records.rbegin()->first <= last);
}

// Describes the map's first fault, or returns the empty string.
std::string_view FaultOf(const ClusterMap& map) {
  const MapRoot& root = map.root;
  if (!MayRise(map.version) || !NextIdIsNew(root.last_server, map.servers) ||
      !NextIdIsNew(root.last_table, map.tables) || !NextIdIsNew(root.last_group, map.groups) ||
      !NextIdIsNew(root.last_input, map.inputs)) {
    return "its version or its last ids are out of range";
  }
  for (const Chain& chain : map.chains) {
    const bool formed = !map.chains.front().members.empty();
    const std::set<ServerId> distinct(chain.target.begin(), chain.target.end());
    if (chain.members.empty() == formed || chain.target.empty() == formed ||
        distinct.size() != chain.target.size() || distinct.size() > kReplicasMax ||
        !MayRise(chain.epoch)) {
      return "a chain's members, target or epoch are impossible";
    }
  }
  const auto empty = [](const auto& group) { return group.second.workers.empty(); };
  return std::any_of(map.groups.begin(), map.groups.end(), empty) ? "a group has no workers" : "";
}

}  // namespace

Status CheckAdoptable(const ClusterMap& map) {
  const std::string_view fault = FaultOf(map);
  if (fault.empty()) return Ok();
  return Fail(Code::kDataLoss, "version {} of the cluster map is damaged: {}", Raw(map.version),
              fault);
}

}  // namespace cr::membership
