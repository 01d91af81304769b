#include "server/frontend/request_counters.h"

namespace cr::server {
namespace {

Refusal KindOf(const Status& refusal) {
  switch (refusal.code()) {
    case Code::kResourceExhausted:
      return Refusal::kResourceExhausted;
    case Code::kFailedPrecondition:
      return Refusal::kUpdater;
    case Code::kAborted:
      return Refusal::kSessionEnded;
    case Code::kNotFound:
      return Refusal::kTableDropped;
    default:
      return Refusal::kInvalid;
  }
}

}  // namespace

void RequestCounters::OnFinished(const Origin& origin, const Status& refusal) {
  if (!refusal.ok()) {
    if (origin.kind == Origin::Kind::kPush) ++counts_.refused[Raw(KindOf(refusal))];
    return;
  }
  if (!clock_ || origin.kind == Origin::Kind::kQuery) return;
  if (finished_.empty() || finished_.back().arrived != origin.arrived ||
      finished_.back().kind != origin.kind) {
    finished_.push_back({origin.kind, origin.arrived, 0});
  }
  ++finished_.back().slices;
}

void RequestCounters::EndTurn() {
  if (finished_.empty()) return;
  const Duration now = Now();
  for (const Run& run : finished_) {
    (run.kind == Origin::Kind::kPush ? counts_.push_latency : counts_.pull_latency)
        .Observe((now - run.arrived).count(), run.slices);
  }
  finished_.clear();
}

TableCounts RequestCounters::CountsOf(TableId table) const {
  const auto found = tables_.find(table);
  return found == tables_.end() ? TableCounts{} : found->second;
}

}  // namespace cr::server
