#include "worker/session/swap_follower.h"

#include <utility>

namespace cr::worker {

void SwapFollower::OnMap(const MapChanges& changes) {
  const std::map<TableId, TableInfo>& tables = context_.map().tables;
  std::map<TableId, TableId> by_lineage;
  for (const TableId id : changes.tables) {
    const auto found = tables.find(id);
    if (found == tables.end()) continue;
    const TableId lineage = found->second.lineage;
    lineages_[id] = lineage != TableId{} ? lineage : id;
    if (lineage != TableId{}) by_lineage[lineage] = id;
  }
  for (const TableId id : changes.tables) {
    if (tables.contains(id)) continue;
    const auto gone = lineages_.extract(id);
    const auto heir = gone ? by_lineage.find(gone.mapped()) : by_lineage.end();
    if (heir == by_lineage.end()) continue;
    heirs_[id] = heir->second;
    if (on_replaced) on_replaced(id, heir->second);
  }
}

void SwapFollower::Pull(std::vector<ReadPart> parts, const ReadPtr& op, Start start) {
  const auto call = std::make_shared<Call>(Call{std::move(parts), op, std::move(start)});
  TakeHeirs(*call);
  Begin(call);
}

bool SwapFollower::TakeHeirs(Call& call) const {
  bool any = false;
  for (ReadPart& part : call.parts) {
    for (TableId& table : part.tables) {
      for (auto heir = heirs_.find(table); heir != heirs_.end(); heir = heirs_.find(table)) {
        table = heir->second;
        any = true;
      }
    }
  }
  return any;
}

void SwapFollower::Begin(const std::shared_ptr<Call>& call) {
  Completions& completions = context_.completions;
  ReadOp& op = *call->op;
  for (const OpPtr& member : std::exchange(op.members, {})) completions.Cancel(*member);
  const int attempt = ++call->attempt;
  op.parts = 1;  // This part keeps the operation from ending before all have started.
  std::size_t offset = 0;
  for (const ReadPart& part : call->parts) {
    const auto member = std::make_shared<ReadOp>();
    member->out = op.out.subspan(offset, part.plan.floats);
    offset += part.plan.floats;
    call->start(part.tables, part.plan, member);
    if (member->done && !member->status.ok()) return completions.Complete(op, member->status);
    if (member->done) continue;
    ++op.parts;
    op.members.push_back(member);
    completions.Then(*member, [this, call, attempt](const Status& status) {
      if (attempt == call->attempt && !call->op->done) OnPartDone(call, status);
    });
  }
  completions.CompletePart(op, Ok());
}

// A server's refusal names the map that lacks the table, so the heir is known by then.
void SwapFollower::OnPartDone(const std::shared_ptr<Call>& call, const Status& status) {
  if (status.ok()) {
    context_.completions.CompletePart(*call->op, status);
  } else if (absl::IsNotFound(status) && TakeHeirs(*call)) {
    Begin(call);
  } else {
    context_.completions.Complete(*call->op, status);
  }
}

}  // namespace cr::worker
