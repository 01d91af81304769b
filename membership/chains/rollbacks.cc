#include "membership/chains/rollbacks.h"

#include <set>

#include "core/base/log_event.h"
#include "membership/state/plurals.h"

namespace cr::membership {

void Rollbacks::Declare(const std::vector<ArcId>& arcs, std::string_view why) {
  if (arcs.empty()) return;
  ++count_;
  ClusterMap& draft = map_store_.Edit();
  LogEvent({.name = "rollback", .level = LogLevel::kWarning},
           fmt::format("rollback: {} may have lost acknowledged updates; ending {}",
                       Named("arc", arcs), Count(draft.sessions.size(), "session")),
           why);
  std::set<ArcId> all(arcs.begin(), arcs.end());
  all.insert(draft.root.rollback.unacknowledged.begin(), draft.root.rollback.unacknowledged.end());
  draft.root.rollback = {map_store_.next_version(), arcs.front(), {all.begin(), all.end()}};
  sessions_.EndAll();
  // Nothing records which chunks the lost pushes came from, so every input starts again.
  for (auto& [id, input] : draft.inputs) {
    input.next = 0;
    input.open.clear();
  }
}

Status Rollbacks::Acknowledge(MapVersion seen) {
  const Rollback& rollback = map_store_.draft().root.rollback;
  if (rollback.unacknowledged.empty()) return Ok();
  if (rollback.version > seen) {
    return Fail(Code::kFailedPrecondition,
                "there has just been another rollback; look at `chainring status` first");
  }
  CR_RETURN_IF_ERROR(map_store_.Admit());
  LogEvent({"rollback_acknowledged"}, "the record of rollbacks is cleared",
           "an operator has acknowledged them");
  map_store_.Edit().root.rollback.unacknowledged.clear();
  return Ok();
}

}  // namespace cr::membership
