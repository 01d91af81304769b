#include "worker/group_worker.h"

#include <algorithm>

#include "worker/data_path.h"

namespace cr::worker {
namespace {

// Leaves room to count on, whatever start a map gives.
constexpr Iteration kStartMax = kIterationFinished / 2;

Status Finished() { return Fail(Code::kAborted, "the worker has finished"); }

}  // namespace

std::shared_ptr<GroupWorker> GroupWorker::self() {
  return std::static_pointer_cast<GroupWorker>(shared_from_this());
}

void GroupWorker::Join(SessionId id, const GroupRequest& group) {
  Open(id, group);
  joined_->why = [this] {
    if (!opening()->done) return data_.Explain(*opening());
    const GroupInfo* info = context_.map().GroupOf(this->id());
    if (info == nullptr) return MessageOf(opening()->status);
    const std::string manager = manager_.Trouble();
    return fmt::format("group '{}' has {} of its {} workers{}{}", info->name, info->workers.size(),
                       info->size, manager.empty() ? "" : "; ", manager);
  };
  context_.completions.Then(*joined_, [keep = self()](const Status& status) {
    if (!status.ok()) keep->Close(status);
  });
}

Status GroupWorker::Usable() const {
  CR_RETURN_IF_ERROR(ended());
  if (!joined_->done) return Fail(Code::kFailedPrecondition, "the group has not started");
  CR_RETURN_IF_ERROR(joined_->status);
  return finished_ == nullptr ? Ok() : Finished();
}

// A late joiner starts from this, so one that ends only ranges tells that of its slowest range.
Iteration GroupWorker::Progress() const {
  Iteration slowest = kIterationFinished;
  for (const auto& [table, use] : tables_) {
    for (const RangeClock::Segment& segment : use.clock.segments()) {
      if (segment.iteration > iteration_) slowest = std::min(slowest, segment.iteration);
    }
  }
  return ranges_only_ && slowest != kIterationFinished ? slowest : iteration_;
}

// From the call on, so that its flush leaves no push behind, unless the call has failed.
bool GroupWorker::Suspended() const {
  return was_suspended_ || (suspension_ != nullptr &&
                            (suspension_->status.ok() || absl::IsCancelled(suspension_->status)));
}

Status GroupWorker::Active() const {
  CR_RETURN_IF_ERROR(Usable());
  if (!Suspended()) return Ok();
  return Fail(Code::kFailedPrecondition, "the worker is suspended; resume it first");
}

GroupWorker::TableUse& GroupWorker::Learn(TableId table) {
  const auto [at, fresh] = tables_.try_emplace(table);
  TableUse& use = at->second;
  if (!fresh) return use;
  use.clock = RangeClock(finished_ == nullptr ? iteration_ : kIterationFinished);
  if (const TableSpec& spec = *context_.map().Find(table); spec.mode == Mode::kSequential) {
    use.lockstep = std::make_unique<Lockstep>(context_.completions, Shape(spec));
  }
  CatchUp(table, use);
  return use;
}

Result<GroupWorker::TableUse*> GroupWorker::Use(TableId table) {
  if (const auto found = tables_.find(table); found != tables_.end()) return &found->second;
  if (context_.map().Find(table) == nullptr) return TableGone();
  if (const auto refusal = refusals_.find(table); refusal != refusals_.end()) {
    for (const auto& [group_id, group] : context_.map().groups) {
      if (group.Uses(table)) return refusal->second;
    }
    refusals_.erase(refusal);
  }
  TableUse& use = Learn(table);
  use.request = manager_.UseTable(id(), table);
  context_.completions.Then(*use.request, [keep = self(), table](const Status& status) {
    if (!status.ok() && keep->tables_.contains(table)) keep->OnRefused(table, status);
  });
  return &use;
}

// The group will end no iterations there, so pulls must not wait for any.
void GroupWorker::OnRefused(TableId table, const Status& reason) {
  if (tables_.at(table).lockstep != nullptr) refusals_[table] = reason;
  Abandon(table, reason);
  data_.DropNeeds(id(), table);
}

void GroupWorker::Abandon(TableId table, const Status& reason) {
  const TableUse use = std::move(tables_.extract(table).mapped());
  if (use.request != nullptr) context_.completions.Complete(*use.request, Ok());
  if (use.lockstep == nullptr) return;
  for (const OpPtr& push : use.lockstep->Fail(reason)) Track(push, 0, 0);
}

OpPtr GroupWorker::Push(TableId table, WriteBatch batch) {
  if (const Status active = Active(); !active.ok()) return DoneOp(active);
  const Result<TableUse*> use = Use(table);
  if (!use.ok()) return DoneOp(use.status());
  if (batch.held.count > 0) return (*use)->lockstep->Hold(std::move(batch.held));
  return Write(table, std::move(batch));
}

void GroupWorker::Pull(TableId table, ReadPlan plan, const ReadPtr& op) {
  if (const Status usable = Usable(); !usable.ok()) {
    return context_.completions.Complete(*op, usable);
  }
  const TableSpec* spec = context_.map().Find(table);
  if (spec == nullptr) return context_.completions.Complete(*op, TableGone());
  // Another group's sequential table is read as by any client.
  if (const Result<TableUse*> use = Use(table); use.ok() && spec->mode != Mode::kEventual) {
    (*use)->clock.ForEach(plan.range, [&](KeyRange range, Iteration iteration) {
      op->clock.push_back({range, iteration});
    });
    if ((*use)->lockstep != nullptr) {
      (*use)->lockstep->NotePull(op);
      context_.completions.Then(*op, [keep = self()](const Status&) { keep->SendRounds(); });
    }
  }
  data_.Pull(id(), table, std::move(plan), op);
}

Status GroupWorker::NextIteration(std::vector<RoundPtr>* uncut) {
  CR_RETURN_IF_ERROR(Active());
  ++iteration_;
  ranges_only_ = false;
  for (auto& [table, use] : tables_)
    EndRange(table, use, {kAllKeys, use.clock.Max(kAllKeys) + 1}, uncut);
  return Ok();
}

Status GroupWorker::NextIteration(TableId table, KeyRange range, std::vector<RoundPtr>* uncut) {
  CR_RETURN_IF_ERROR(Active());
  const Result<TableUse*> use = Use(table);
  if (!use.ok()) return use.status();
  EndRange(table, **use, {range, (*use)->clock.Max(range) + 1}, uncut);
  return Ok();
}

void GroupWorker::EndRange(TableId table, TableUse& use, const RangeIteration& ends,
                           std::vector<RoundPtr>* uncut) {
  use.clock.Raise(ends.range, ends.iteration);
  if (context_.map().Find(table)->mode == Mode::kEventual) {
    use.behind = true;
    return;
  }
  if (use.lockstep == nullptr) {
    auto op = std::make_shared<Op>();
    op->observed = true;  // It fails only along with the table or the session.
    data_.End(id(), table, ends, op);
    if (op->parts > 0) Track(op, 0, op->parts);
    return;
  }
  std::vector<OpPtr> pushes;
  const RoundPtr round = use.lockstep->End(ends, data_.layout(), pushes);
  std::size_t bytes = 0;
  for (const HeldRows& rows : round->rows) bytes += rows.key_bytes.size() + rows.value_bytes.size();
  round->op->why = [this, table] { return ExplainRounds(table); };
  Track(round->op, bytes, 1);
  for (const OpPtr& push : pushes) {
    push->why = [this, op = round->op] { return data_.Explain(*op); };
    Track(push, 0, 0);
  }
  if (uncut != nullptr && !round->rows.empty()) return uncut->push_back(round);
  round->Cut();
  OnCut({round});
}

void GroupWorker::OnCut(const std::vector<RoundPtr>& rounds) {
  for (const RoundPtr& round : rounds) round->cut = true;
  SendRounds();
}

void GroupWorker::SendRounds() {
  for (auto& [table, use] : tables_) {
    if (use.lockstep == nullptr || !context_.map().GroupOf(id())->Uses(table)) continue;
    while (const RoundPtr round = use.lockstep->TakeReady()) {
      round->op->why = nullptr;
      // If the rows are bad the iteration still ends, or the whole group would wait for it.
      const Status status = round->batch.status();
      if (status.ok()) data_.Write(id(), table, *std::move(round->batch), round->op);
      data_.End(id(), table, round->ends, round->op);
      context_.completions.CompletePart(*round->op, status);
    }
  }
}

std::string GroupWorker::ExplainRounds(TableId table) const {
  const TableUse& use = tables_.at(table);
  if (use.request != nullptr && !use.request->done) return data_.Explain(*use.request);
  const Op* pull = use.lockstep->AwaitedPull();
  return pull != nullptr ? data_.Explain(*pull) : "waiting for its iteration to be sent";
}

void GroupWorker::CatchUp(TableId table, TableUse& use) {
  if (!use.behind || context_.map().Find(table)->mode == Mode::kEventual) return;
  use.behind = false;
  const RangeClock clock = use.clock;
  clock.ForEach(kAllKeys, [&](KeyRange range, Iteration iteration) {
    if (iteration > start_) EndRange(table, use, {range, iteration}, nullptr);
  });
}

OpPtr GroupWorker::NewCall() {
  std::erase_if(calls_, [](const OpPtr& call) { return call->done; });
  return calls_.emplace_back(std::make_shared<Op>());
}

OpPtr GroupWorker::Barrier() {
  if (const Status active = Active(); !active.ok()) return DoneOp(active);
  OpPtr op = NewCall();
  context_.completions.Follow(op, Flush(), [this, keep = self(), op, number = barriers_ + 1] {
    context_.completions.Follow(op, Arrive(number), [this, keep, op, number] {
      barriers_ = std::max(barriers_, number);
      context_.completions.Complete(*op, Ok());
    });
  });
  return op;
}

// The request outlives a wait that is cancelled, so that even brief waits learn who is missing.
OpPtr GroupWorker::Arrive(std::uint64_t number) {
  if (context_.map().GroupOf(id())->barriers_passed >= number) return DoneOp(Ok());
  Arrival& at = arrival_;
  if (at.number != number || at.request->done) at = {number, manager_.Barrier(id(), number)};
  auto wait = std::make_shared<Op>();
  wait->why = [this, request = at.request] { return data_.Explain(*request); };
  context_.completions.Then(*at.request,
                            [&completions = context_.completions, wait](const Status& status) {
                              completions.Complete(*wait, status);
                            });
  return wait;
}

OpPtr GroupWorker::Suspend() {
  if (const Status usable = Usable(); !usable.ok()) return DoneOp(usable);
  for (const auto& [table, use] : tables_) {
    if (use.lockstep == nullptr) continue;
    return DoneOp(Fail(Code::kFailedPrecondition,
                       "a worker cannot suspend while its group uses the sequential table '{}'",
                       context_.map().Find(table)->name));
  }
  if (correction_ != nullptr) context_.completions.Complete(*correction_, Ok());
  OpPtr op = NewCall();
  was_suspended_ = Suspended();
  suspension_ = op;
  context_.completions.Follow(op, Flush(), [this, keep = self(), op] {
    context_.completions.Follow(op, manager_.Suspend(id(), true, iteration_),
                                [this, keep, op] { context_.completions.Complete(*op, Ok()); });
  });
  return op;
}

OpPtr GroupWorker::Resume() {
  if (const Status usable = Usable(); !usable.ok() || !Suspended()) return DoneOp(usable);
  OpPtr op = NewCall();
  context_.completions.Follow(op, manager_.Suspend(id(), false, iteration_),
                              [this, keep = self(), op] {
                                was_suspended_ = false;
                                suspension_ = nullptr;
                                barriers_ = context_.map().GroupOf(id())->barriers_passed;
                                context_.completions.Complete(*op, Ok());
                              });
  return op;
}

OpPtr GroupWorker::Finish(std::vector<RoundPtr>* uncut) {
  if (finished_ != nullptr) return finished_;
  if (const Status usable = Usable(); !usable.ok()) {
    if (ended().ok()) context_.completions.Complete(*joined_, Finished());
    return finished_ = DoneOp(usable);
  }
  finished_ = std::make_shared<Op>();
  finished_->why = [this] { return Explain(); };
  for (auto& [table, use] : tables_) {
    if (use.lockstep != nullptr && use.lockstep->holds_rows()) {
      EndRange(table, use, {kAllKeys, use.clock.Max(kAllKeys) + 1}, uncut);
    }
    EndRange(table, use, {kAllKeys, kIterationFinished}, uncut);
  }
  context_.completions.Then(*Flush(),
                            [keep = self()](const Status& status) { keep->Leave(status); });
  return finished_;
}

void GroupWorker::Leave(const Status& outcome) {
  finished_->why = [] { return "waiting for the manager to close the session"; };
  context_.completions.Then(*Close(Finished()), [this, keep = self(), outcome](const Status&) {
    context_.completions.Complete(*finished_, outcome);
  });
}

void GroupWorker::OnListed(const MapChanges& changes) {
  const ClusterMap& map = context_.map();
  const GroupInfo* group = map.GroupOf(id());
  if (group == nullptr) {
    Close(Fail(Code::kAborted, "the manager lists this worker in no group"));
    return;
  }
  for (const TableId table : changes.tables) {
    if (map.Find(table) != nullptr) continue;
    refusals_.erase(table);
    if (tables_.contains(table)) Abandon(table, TableGone());
  }

  const WorkerInfo& me = *group->Find(id());
  if (me.start > start_) {
    start_ = std::min(me.start, kStartMax);
    iteration_ = std::max(iteration_, start_);
    for (auto& [table, use] : tables_) use.clock.Raise(kAllKeys, start_);
  }
  if (!joined_->done) {
    rank_ = me.rank;
    size_ = group->size;
    barriers_ = group->barriers_passed;
    if (group->started) context_.completions.Complete(*joined_, Ok());
  }
  // A request that was given up, or held up on an old connection, has suspended it after all.
  if (me.suspended && !Suspended() && (correction_ == nullptr || correction_->done)) {
    correction_ = manager_.Suspend(id(), false, iteration_);
  }

  for (const TableId table : group->tables) {
    const OpPtr& request = Learn(table).request;
    if (request != nullptr) context_.completions.Complete(*request, Ok());
  }
  for (auto& [table, use] : tables_) CatchUp(table, use);
  SendRounds();
  if (arrival_.number <= group->barriers_passed)
    context_.completions.Complete(*arrival_.request, Ok());
}

void GroupWorker::OnLost(const Status& reason, bool /*harmless*/) { End(reason); }

void GroupWorker::OnEnded() {
  context_.completions.Complete(*joined_, ended());
  for (const OpPtr& call : std::exchange(calls_, {})) context_.completions.Complete(*call, ended());
  if (correction_ != nullptr) context_.completions.Complete(*correction_, ended());
  while (!tables_.empty()) Abandon(tables_.begin()->first, ended());
  context_.completions.Complete(*arrival_.request, ended());
}

}  // namespace cr::worker
