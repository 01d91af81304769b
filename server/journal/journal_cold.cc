#include <utility>

#include "server/journal/journal.h"

// The ColdStore holds each arc's records as they were at one position, which it names. So a start
// replays the log's changes to cold records only from there on.
namespace cr::server {

void Journal::NoteColdChanges(Entry& entry) {
  const std::size_t bytes = entry.source_->state().cold()->unfrozen_bytes();
  unfrozen_bytes_ += bytes - std::exchange(entry.unfrozen_bytes_, bytes);
}

void Journal::StoreColdChanges() {
  ColdWrite write;
  std::vector<std::shared_ptr<ColdRows>> frozen;
  for (auto& [arc, entry] : entries_) {
    const std::shared_ptr<ColdRows> cold = entry.source_->state().cold();
    if (cold->unfrozen_bytes() > 0) {
      LogChanges(entry);
      const Position position = entry.source_->Settle();
      write.layers.push_back({cold->copy(), position, cold->Freeze(position)});
      frozen.push_back(cold);
    }
    NoteColdChanges(entry);
  }
  if (frozen.empty()) return;
  ++cold_writes_;
  writer_.WriteCold(std::move(write), [this, frozen = std::move(frozen)] {
    --cold_writes_;
    for (const std::shared_ptr<ColdRows>& cold : frozen) cold->OnStored();
    ReleaseHolds(std::exchange(holds_behind_cold_, {}));
  });
}

void Journal::DropColdRows(Entry& entry, TableId table) {
  const ArcState& state = entry.source_->state();
  const auto shard = state.shards().find(table);
  if (shard == state.shards().end() || shard->second.summary.has_cold_records == 0) return;
  cold_erases_.push_back(state.cold()->copy().Range(table));
}

void Journal::DiscardColdRows(const ColdRows& cold) {
  if (cold.frozen_through()) cold_erases_.push_back(cold.copy().Range());
}

void Journal::DropOldCopy(Entry& entry) {
  if (entry.old_) DiscardColdRows(*entry.old_->cold);
  entry.old_.reset();
}

}  // namespace cr::server
