#include "server/head/rounds.h"

#include <utility>

namespace cr::server {

bool Rounds::ContinuesSlot(const Write& write) const {
  const auto slots = tables_.find(write.sequential_table);
  return slots != tables_.end() && slots->second.Continues(write);
}

void Rounds::OnWrite(Write write, const TableSpec& spec, Shard& shard) {
  RoundSlots& slots = tables_.try_emplace(write.sequential_table, replies_).first->second;
  const GroupInfo* group = map_.GroupOf(write.session);
  const bool from_rank = group != nullptr && group->Uses(write.sequential_table);
  const bool update = write.kind == WriteKind::kUpdate;
  if (from_rank ? !update : update && write.keys().count > 0) {
    write.Refuse(
        Fail(Code::kInvalidArgument,
             "table '{}' is sequential: the workers of one group push to it, and do nothing else",
             spec.name));
  }
  // An iteration with no rows here only moves the clock, so it need not wait for the other ranks.
  if (from_rank && (write.keys().count > 0 || !write.ends || slots.Continues(write))) {
    slots.Add(std::move(write));
  } else {
    slots.SendBack(write.session);
    applier_.ApplyWrite(std::move(write), shard);
  }
  ApplyReadyRounds(slots, spec, shard);
}

void Rounds::ApplyReadyRounds(RoundSlots& slots, const TableSpec& spec, Shard& shard) {
  auto waiting = fetches_.extract(shard.table);
  RowFetcher::Fetch fetch = waiting ? std::move(waiting.mapped()) : nullptr;
  const auto bring_in = [&](std::span<const TableRun> runs) {
    if (fetcher_.MoveIn(runs, fetch)) return true;
    fetches_[shard.table] = fetch;
    return false;
  };
  while (std::optional<Round> round = slots.TakeReady(state_, shard, map_, bring_in)) {
    applier_.ApplyRound(*std::move(round), spec, shard);
  }
}

void Rounds::RetryFetching() {
  for (auto& [table, slots] : tables_) {
    if (!fetches_.contains(table)) continue;
    ApplyReadyRounds(slots, *map_.Find(table), state_.Open(table, map_));
  }
}

void Rounds::OnMapChanged() {
  for (auto entry = tables_.begin(); entry != tables_.end();) {
    const TableSpec* spec = map_.Find(entry->first);
    const bool dropped = spec == nullptr;
    entry->second.DropIf(
        [&](const Write& write) { return dropped || map_.Find(write.session) == nullptr; },
        [&](const Origin& origin) {
          replies_.Refuse(origin, dropped ? TableDropped() : SessionEnded());
        });
    if (dropped) {
      fetches_.erase(entry->first);
      entry = tables_.erase(entry);
      continue;
    }
    ApplyReadyRounds(entry->second, *spec, state_.Open(entry->first, map_));
    ++entry;
  }
}

void Rounds::OnClientGone(ConnectionId connection) {
  for (auto& [table, slots] : tables_) {
    slots.DropIf([&](const Write& write) { return write.origin.connection == connection; },
                 [&](const Origin& origin) { replies_.Resend(origin); });
  }
}

void Rounds::OnTick() {
  for (auto& [table, slots] : tables_) slots.OnTick();
}

void Rounds::RedirectAll() {
  for (auto& [table, slots] : tables_) {
    slots.DropIf([](const Write&) { return true; },
                 [&](const Origin& origin) { replies_.NotHead(origin); });
  }
}

}  // namespace cr::server
