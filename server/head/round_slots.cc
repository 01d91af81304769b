#include "server/head/round_slots.h"

#include <utility>

namespace cr::server {

bool RoundSlots::Continues(const Write& write) const {
  const auto slot = slots_.find(write.session);
  return slot != slots_.end() && !slot->second.ends() &&
         slot->second.writes.back().sequence == write.previous &&
         slot->second.writes.back().origin.connection == write.origin.connection;
}

void RoundSlots::Add(Write write) {
  if (!Continues(write) && slots_.contains(write.session)) SendBack(write.session);
  if (replies_.MoveCharge(write.origin, Quota::kSequentialSlots) == Admission::kRetryLater) {
    // A retry could deadlock, since a slot empties only when its iteration is complete. A small
    // charge stays on Quota::kInProgress, which lets the iteration end, but not go on for ever.
    write.Refuse(Fail(Code::kResourceExhausted,
                      "an iteration of a sequential table is too large for a server to hold"));
    replies_.ReduceCharge(write.origin, kSliceOverheadBytes);
  }
  OwnRuns(write);
  slots_[write.session].writes.push_back(std::move(write));
}

void RoundSlots::SendBack(SessionId session) {
  DropIf([&](const Write& held) { return held.session == session; },
         [&](const Origin& origin) { replies_.Resend(origin); });
}

const RoundSlots::Slot* RoundSlots::SlotEnding(SessionId session,
                                               const RangeIteration& ends) const {
  const auto slot = slots_.find(session);
  return slot != slots_.end() && slot->second.ends() == ends ? &slot->second : nullptr;
}

std::optional<Blocker> RoundSlots::BlockerOf(const Slot& slot, const GroupInfo& group,
                                             const ArcState& state, const Shard& shard) const {
  const RangeIteration& ends = *slot.ends();
  for (const WorkerInfo& worker : group.workers) {
    if (SlotEnding(worker.session, ends) != nullptr) continue;
    // A rank that is already past this iteration had no rows here.
    const Iteration clock = state.ClockOf(worker, shard, ends.range);
    if (clock < ends.iteration) return Blocker{worker.session, clock};
  }
  return std::nullopt;
}

std::optional<Round> RoundSlots::TakeReady(const ArcState& state, const Shard& shard,
                                           const ClusterMap& map, BringIn bring_in) {
  // The slots of one round share a blocker, so it is looked for once for consecutive ones.
  std::optional<RangeIteration> checked;
  std::optional<Blocker> blocker;
  for (auto& [session, slot] : slots_) {
    const GroupInfo* group = map.GroupOf(session);
    if (!slot.ends() || group == nullptr || !group->started || group->failed) continue;
    if (checked != slot.ends()) blocker = BlockerOf(slot, *group, state, shard);
    checked = slot.ends();
    if (blocker) {
      slot.wait.SetBlocker(*blocker);
      continue;
    }
    std::vector<TableRun> runs;
    for (const WorkerInfo& worker : group->workers) {
      const Slot* part = SlotEnding(worker.session, *checked);
      if (part == nullptr || shard.summary.cold_rows == 0) continue;
      for (const Write& write : part->writes) {
        runs.insert(runs.end(), write.runs.begin(), write.runs.end());
      }
    }
    if (!bring_in(runs)) {
      slot.wait.SetBlocker({});
      return std::nullopt;
    }
    Round round;
    for (const WorkerInfo& worker : group->workers) {
      if (SlotEnding(worker.session, *checked) == nullptr) continue;
      round.push_back(std::move(slots_.extract(worker.session).mapped().writes));
    }
    return round;
  }
  return std::nullopt;
}

void RoundSlots::OnTick() {
  for (auto& [session, slot] : slots_) {
    if (slot.ends() && slot.wait.blocker() != Blocker{} && slot.wait.Tick())
      replies_.Waiting(slot.writes.back().origin, slot.wait.blocker());
  }
}

}  // namespace cr::server
