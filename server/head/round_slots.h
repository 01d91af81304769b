#pragma once

#include <absl/functional/function_ref.h>

#include <map>
#include <optional>
#include <vector>

#include "core/base/probe.h"
#include "core/map/cluster_map.h"
#include "server/frontend/replies.h"
#include "server/head/round_sum.h"
#include "server/state/arc_state.h"

namespace cr::server {

// The slots of one sequential table at one head. A slot holds one rank's slices for one iteration
// until the other ranks have sent theirs. Slots need no replication: a slice in a slot has consumed
// no sequence, so after a failover its worker sends it again.
class RoundSlots {
 public:
  explicit RoundSlots(Replies& replies) : replies_(replies) {}

  // Whether `write` directly follows the last slice in its session's slot, on the same connection.
  bool Continues(const Write& write) const;
  // A write that does not continue its slot replaces it, since the worker has started over.
  void Add(Write write);
  // Empties the session's slot, and answers its slices with RESEND.
  void SendBack(SessionId session);

  // Removes and returns a round that no rank can add to any more, if there is one, and if
  // `bring_in` says that the rows of its runs are in memory.
  using BringIn = absl::FunctionRef<bool(std::span<const TableRun>)>;
  std::optional<Round> TakeReady(const ArcState& state, const Shard& shard, const ClusterMap& map,
                                 BringIn bring_in);

  // Empties each slot whose last slice satisfies `drop`, and calls `answer` for all its slices.
  template <typename Drop, typename Answer>
  void DropIf(Drop drop, Answer answer) {
    std::erase_if(slots_, [&](const auto& slot) {
      if (!drop(slot.second.writes.back())) return false;
      Reached(Probe::kSlotGivenUp);
      for (const Write& write : slot.second.writes) answer(write.origin);
      return true;
    });
  }

  // Tells clients which rank their complete slots wait for.
  void OnTick();

 private:
  struct Slot {
    std::vector<Write> writes;
    WaitTimer wait;

    const std::optional<RangeIteration>& ends() const { return writes.back().ends; }
  };

  // Returns the session's slot if that holds a complete iteration which ends as `ends` does.
  const Slot* SlotEnding(SessionId session, const RangeIteration& ends) const;
  std::optional<Blocker> BlockerOf(const Slot& slot, const GroupInfo& group, const ArcState& state,
                                   const Shard& shard) const;

  Replies& replies_;
  std::map<SessionId, Slot> slots_;
};

}  // namespace cr::server
