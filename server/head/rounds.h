#pragma once

#include <map>
#include <optional>
#include <vector>

#include "core/base/probe.h"
#include "core/map/cluster_map.h"
#include "server/frontend/replies.h"
#include "server/frontend/slices.h"
#include "server/state/arc_state.h"

namespace cr::server {

// The slots of one sequential table at one head: each rank's push for one iteration, waiting for
// the other ranks'. Slots are not replicated. Until a round is applied it has consumed no sequence,
// so after a failover the workers simply send it again.
class Rounds {
 public:
  // Each rank's slices, in rank order.
  using Round = std::vector<std::vector<Write>>;

  explicit Rounds(Replies& replies) : replies_(replies) {}

  // Whether `write` goes on from the last slice in its session's slot, on the same connection.
  bool Continues(const Write& write) const;
  // Unless it Continues, it is a worker starting over, and replaces what is in the slot.
  void Add(Write write);

  // A round that no rank can add to any more.
  std::optional<Round> TakeReady(const Shard& shard, const ClusterMap& map);

  // Empties the slots for whose last slice drop(write) holds, with answer(origin) for each slice.
  template <typename Drop, typename Answer>
  void DropIf(Drop drop, Answer answer) {
    std::erase_if(slots_, [&](const auto& slot) {
      if (!drop(slot.second.writes.back())) return false;
      Reached(Probe::kSlotGivenUp);
      for (const Write& write : slot.second.writes) answer(write.origin);
      return true;
    });
  }

  void OnTick();

 private:
  struct Slot {
    std::vector<Write> writes;
    Wait wait;

    const std::optional<RangeIteration>& ends() const { return writes.back().ends; }
  };

  const Slot* Ending(SessionId session, const RangeIteration& ends) const;
  std::optional<Blocker> BlockerOf(const Slot& slot, const GroupInfo& group,
                                   const Shard& shard) const;

  Replies& replies_;
  std::map<SessionId, Slot> slots_;
};

// Sums each key's values in rank order, and runs the updater once on the sums. Returns the keys
// whose rows it left as they were because they would have overflowed.
std::vector<Key> ApplyRound(const Rounds::Round& round, std::uint32_t dim, Rows& rows);

}  // namespace cr::server
