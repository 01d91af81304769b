#include "worker/session/group_worker.h"

#include <algorithm>

#include "worker/routing/data_path.h"

namespace cr::worker {
namespace {

// Keeps the count of iterations from overflowing, whatever start a map gives.
constexpr Iteration kStartMax = kIterationFinished / 2;

Status Finished() { return Fail(Code::kAborted, "the worker has finished"); }

Status GroupFailed(const GroupInfo& group) {
  const LostRank& lost = group.lost.front();
  return Fail(
      Code::kAborted,
      "the group '{}' has failed: it uses a sequential table, and rank {} ({}) died or left "
      "without finishing; see why, and start all ranks again",
      group.name, lost.rank, lost.label);
}

KeyRange RangeOf(const WriteBatch& batch) {
  KeyRange range{kKeyMax, 0};
  const auto widen = [&](Key key) {
    range = {std::min(range.first, key), std::max(range.last, key)};
  };
  for (const Slice& slice : batch.slices) {
    if (slice.consecutive) {
      widen(slice.range.first);
      widen(slice.range.last);
    } else {
      for (const Key key : slice.keys.As<Key>()) widen(key);
    }
  }
  return range;
}

}  // namespace

std::shared_ptr<GroupWorker> GroupWorker::self() {
  return std::static_pointer_cast<GroupWorker>(shared_from_this());
}

void GroupWorker::Join(SessionId id, const GroupRequest& group) {
  caller_ = context_.caller();
  Open(id, group);
  joined_->why = [this] {
    if (!opening()->done) return data_.Explain(*opening());
    const GroupInfo* info = context_.map().GroupOf(this->id());
    if (info == nullptr) return MessageOf(opening()->status);
    const std::string manager = manager_.DescribeProblem();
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
  for (const TableId table : own_clocks_) {
    for (const RangeClock::Segment& segment : tables_.at(table).clock.segments()) {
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

Iteration GroupWorker::base() const { return finished_base_ ? kIterationFinished : iteration_; }

void GroupWorker::SendBase() {
  if (!uses_bounded_table_ || base() <= std::max(base_sent_, start_)) return;
  base_sent_ = base();
  auto op = std::make_shared<Op>();
  op->observed = true;  // It fails only along with the session.
  const RangeIteration mark{kAllKeys, base_sent_};
  const bool started =
      order_.SubmitCommonEnd(id(), op, [this, mark, op] { data_.End(id(), mark, op); });
  if (!op->done) Track(op, 0, op->parts);
  // The mark may be behind a pull that waits for the end of a range. The worker that owes that end
  // may be waiting for this iteration in another table, so those tables are told one by one.
  const auto ranged = [&](TableId table) { return tables_.at(table).lockstep == nullptr; };
  if (started || std::ranges::none_of(own_clocks_, ranged)) return;
  for (const auto& [table, use] : tables_) {
    if (own_clocks_.contains(table) || context_.map().Find(table)->mode != Mode::kBounded) continue;
    SendEnd({kAllKeys, mark.iteration, table});
  }
}

void GroupWorker::SendEnd(const RangeIteration& ends) {
  auto op = std::make_shared<Op>();
  op->observed = true;  // It fails only along with the table or the session.
  order_.Submit(ends.table, {CallOrder::Kind::kEnd, id()}, op,
                [this, ends, op] { data_.End(id(), ends, op); });
  if (!op->done) Track(op, 0, op->parts);
}

GroupWorker::TableUse& GroupWorker::EnsureTableUse(TableId table) {
  const auto [at, fresh] = tables_.try_emplace(table);
  TableUse& use = at->second;
  if (!fresh) return use;
  const TableSpec& spec = *context_.map().Find(table);
  if (spec.mode == Mode::kSequential) {
    use.lockstep = std::make_unique<Lockstep>(context_.completions, Shape(spec));
    use.clock = RangeClock(base());
    own_clocks_.insert(table);
    CatchUp(table, use);
  } else if (spec.mode == Mode::kBounded) {
    uses_bounded_table_ = true;
    SendBase();
  }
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
  TableUse& use = EnsureTableUse(table);
  use.request = manager_.UseTable(id(), table);
  context_.completions.Then(*use.request, [keep = self(), table](const Status& status) {
    if (!status.ok() && keep->tables_.contains(table)) keep->OnRefused(table, status);
  });
  return &use;
}

// The group will end no iterations there, so pulls must not wait for any.
void GroupWorker::OnRefused(TableId table, const Status& reason) {
  if (tables_.at(table).lockstep != nullptr) refusals_[table] = reason;
  Forget(table, reason);
  data_.DropNeeds(id(), table);
}

void GroupWorker::Forget(TableId table, const Status& reason) {
  const TableUse use = std::move(tables_.extract(table).mapped());
  own_clocks_.erase(table);
  if (use.request != nullptr) context_.completions.Complete(*use.request, Ok());
  if (use.lockstep == nullptr) return;
  for (const OpPtr& push : use.lockstep->Fail(reason)) Track(push, 0, 0);
}

std::size_t GroupWorker::CommonTables() const {
  const auto sequential = [&](TableId table) { return tables_.at(table).lockstep != nullptr; };
  return tables_.size() - std::ranges::count_if(own_clocks_, sequential);
}

bool GroupWorker::Lags(const GroupWait& wait) const {
  const TableId table = wait.table;
  if (wait.group != group_ || !ended().ok() || finished_ != nullptr || Suspended()) return false;
  const bool own = own_clocks_.contains(table);
  return (own ? tables_.at(table).clock.Min(wait.range) : iteration_) < wait.iteration;
}

Status GroupWorker::CheckPush(const Tables& tables) {
  CR_RETURN_IF_ERROR(Active());
  for (const TableId table : tables) CR_RETURN_IF_ERROR(Use(table).status());
  return Ok();
}

OpPtr GroupWorker::Push(const Tables& tables, WriteBatch batch) {
  caller_ = context_.caller();
  if (const Status usable = CheckPush(tables); !usable.ok()) return DoneOp(usable);
  TableUse& use = tables_.at(tables[0]);
  use.priority = batch.priority;
  if (batch.held.count > 0) return use.lockstep->Hold(std::move(batch.held));
  // A range that lags must hold up no other. Only where ranges are ended is that worth a pass over
  // the keys.
  const KeyRange range = use.clock.segments().size() > 1 ? RangeOf(batch) : kAllKeys;
  return Write(tables, std::move(batch), {.worker = id(), .range = range});
}

void GroupWorker::AddClock(TableId table, const TableUse& use, CallOrder::Call& call,
                           ReadOp& op) const {
  const TableSpec& spec = *context_.map().Find(table);
  if (spec.mode == Mode::kEventual) return;
  const auto wait_for = [&](KeyRange part, Iteration iteration) {
    if (iteration > spec.delay) {
      call.group_waits.push_back({group_, table, part, iteration - spec.delay});
    }
  };
  if (own_clocks_.contains(table)) {
    return use.clock.ForEach(call.range, [&](KeyRange part, Iteration iteration) {
      op.clock.push_back({part, iteration, table});
      wait_for(part, iteration);
    });
  }
  const RangeIteration common{call.range, iteration_};
  if (std::ranges::find(op.clock, common) == op.clock.end()) op.clock.push_back(common);
  wait_for(call.range, iteration_);
}

void GroupWorker::AwaitGroup(TableId table) {
  const auto use = tables_.find(table);
  if (!Usable().ok() || use == tables_.end() || use->second.lockstep == nullptr) return;
  if (use->second.group_reached == use->second.clock) return;
  const auto op = std::make_shared<ReadOp>();
  CallOrder::Call call{CallOrder::Kind::kPull, id()};
  AddClock(table, use->second, call, *op);
  SubmitPull({table}, std::move(call), op,
             [this, table, op] { data_.AwaitGroup(id(), table, op); });
  context_.completions.Then(
      *op, [keep = self(), table, clock = use->second.clock](const Status& status) {
        if (status.ok() && keep->tables_.contains(table))
          keep->tables_.at(table).group_reached = clock;
      });
}

void GroupWorker::SubmitPull(const Tables& tables, CallOrder::Call call, const ReadPtr& op,
                             std::function<void()> start) {
  const TableId only = tables.size() == 1 ? tables[0] : TableId{};
  order_.Submit(tables, std::move(call), op, [this, only, op, start = std::move(start)] {
    // The manager may have refused the table meanwhile; see OnRefused.
    if (only != TableId{} && !tables_.contains(only)) op->clock.clear();
    start();
  });
}

void GroupWorker::Pull(const Tables& tables, ReadPlan plan, const ReadPtr& op) {
  caller_ = context_.caller();
  Status usable = Usable();
  usable.Update(AllListed(context_.map(), tables));
  if (!usable.ok()) return context_.completions.Complete(*op, usable);
  CallOrder::Call call{CallOrder::Kind::kPull, id(), plan.range};
  call.priority = plan.priority;
  for (const TableId table : tables) {
    // Another group's sequential table is read as by any client.
    const Result<TableUse*> use = Use(table);
    if (!use.ok()) continue;
    AddClock(table, **use, call, *op);
    if ((*use)->lockstep == nullptr) continue;
    (*use)->lockstep->NotePull(op);
    context_.completions.Then(*op, [keep = self()](const Status&) { keep->SendRounds(); });
  }
  SubmitPull(tables, std::move(call), op, [this, tables, plan = std::move(plan), op]() mutable {
    data_.Pull(id(), tables, std::move(plan), op);
  });
}

Status GroupWorker::NextIteration(std::vector<RoundPtr>* uncut) {
  CR_RETURN_IF_ERROR(Active());
  caller_ = context_.caller();
  ranges_only_ = false;
  ++iteration_;
  for (const TableId table : own_clocks_) {
    TableUse& use = tables_.at(table);
    EndRange(use, {kAllKeys, use.clock.Max(kAllKeys) + 1, table}, uncut);
  }
  SendBase();
  return Ok();
}

Status GroupWorker::NextIteration(TableId table, KeyRange range, std::vector<RoundPtr>* uncut) {
  CR_RETURN_IF_ERROR(Active());
  caller_ = context_.caller();
  const Result<TableUse*> found = Use(table);
  if (!found.ok()) return found.status();
  TableUse& use = **found;
  if (own_clocks_.insert(table).second) {
    use.clock = RangeClock(iteration_);
    use.behind = false;  // The base covers it so far.
  }
  EndRange(use, {range, use.clock.Max(range) + 1, table}, uncut);
  return Ok();
}

void GroupWorker::EndRange(TableUse& use, const RangeIteration& ends,
                           std::vector<RoundPtr>* uncut) {
  const TableId table = ends.table;
  if (use.lockstep != nullptr) {
    EndRound(table, use, ends, uncut);
  } else if (context_.map().Find(table)->mode == Mode::kEventual) {
    use.behind = true;
  } else {
    SendEnd(ends);
  }
  // The clock rises last, since the round must not wait for calls that wait for it.
  use.clock.Raise(ends.range, ends.iteration);
}

void GroupWorker::EndRound(TableId table, TableUse& use, const RangeIteration& ends,
                           std::vector<RoundPtr>* uncut) {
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
  CallOrder::Call call{
      CallOrder::Kind::kRound, id(), ends.range, {{group_, table, ends.range, ends.iteration}}};
  call.priority = use.priority;
  // CatchUp only tells the heads of iterations that ended long ago, and later calls may wait for
  // it.
  if (use.clock.Min(ends.range) >= ends.iteration) call = {CallOrder::Kind::kEnd, id()};
  order_.Submit(table, std::move(call), round->op, [this, round] {
    round->in_turn = true;
    SendRounds();
  });
  if (uncut != nullptr && !round->rows.empty()) return uncut->push_back(round);
  round->Cut();
  OnCut({round});
}

void GroupWorker::OnCut(const std::vector<RoundPtr>& rounds) {
  for (const RoundPtr& round : rounds) round->cut = true;
  SendRounds();
}

void GroupWorker::SendRounds() {
  for (const TableId table : own_clocks_) {
    const TableUse& use = tables_.at(table);
    if (use.lockstep == nullptr || !context_.map().GroupOf(id())->Uses(table)) continue;
    while (const RoundPtr round = use.lockstep->TakeReady()) {
      round->op->why = nullptr;
      // If the rows are bad the iteration still ends, or the whole group would wait for it.
      const Status status = round->batch.status();
      if (status.ok()) data_.Write(id(), {table}, *std::move(round->batch), round->op);
      data_.End(id(), round->ends, round->op);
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
    if (iteration > start_) EndRange(use, {range, iteration, table}, nullptr);
  });
}

OpPtr GroupWorker::NewCall(OpPtr op) {
  std::erase_if(calls_, [](const OpPtr& call) { return call->done; });
  return calls_.emplace_back(std::move(op));
}

OpPtr GroupWorker::Barrier() {
  if (const Status active = Active(); !active.ok()) return DoneOp(active);
  OpPtr op = NewCall();
  context_.completions.Follow(
      op, order_.SubmitEverywhere({CallOrder::Kind::kBarrier, id()}),
      [this, keep = self(), op, number = barriers_ + 1] { FlushAndArrive(op, number); });
  return op;
}

void GroupWorker::FlushAndArrive(const OpPtr& op, std::uint64_t number) {
  context_.completions.Follow(op, Flush(), [this, keep = self(), op, number] {
    context_.completions.Follow(op, Arrive(number), [this, keep, op, number] {
      barriers_ = std::max(barriers_, number);
      context_.completions.Complete(*op, Ok());
    });
  });
}

// The values are kept, since the barrier may pass between a call that is cancelled and the next.
ManagerPtr GroupWorker::Share(std::string value) {
  if (const Status active = Active(); !active.ok()) return DoneOp<ManagerOp>(active);
  const std::uint64_t number = barriers_ + 1;
  if (collection_.number != number || !collection_.request->status.ok()) {
    context_.completions.Cancel(*collection_.request);
    collection_.request = manager_.Barrier(id(), number, value, /*collect=*/true);
    collection_.number = number;
    collection_.value = std::move(value);
  }
  const auto op = std::make_shared<ManagerOp>();
  NewCall(op);
  const auto collect = [this, keep = self(), op, number, request = collection_.request] {
    context_.completions.Follow(op, WaitFor(request), [this, keep, op, number, request] {
      op->response = request->response;
      FlushAndArrive(op, number);
    });
  };
  context_.completions.Follow(op, order_.SubmitEverywhere({CallOrder::Kind::kBarrier, id()}),
                              collect);
  return op;
}

// The request outlives a wait that is cancelled, so that even brief waits learn who is missing.
OpPtr GroupWorker::Arrive(std::uint64_t number) {
  if (context_.map().GroupOf(id())->barriers_passed >= number) return DoneOp(Ok());
  Arrival& at = arrival_;
  if (at.number != number || at.request->done) {
    const bool shares = collection_.number == number;
    at = {number,
          manager_.Barrier(id(), number, shares ? std::optional(collection_.value) : std::nullopt)};
  }
  return WaitFor(at.request);
}

OpPtr GroupWorker::WaitFor(const OpPtr& request) {
  auto wait = std::make_shared<Op>();
  wait->why = [this, request] { return data_.Explain(*request); };
  context_.completions.Then(*request,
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
  Departure departure = Departure::kFinished;
  for (const TableId table : own_clocks_) {
    TableUse& use = tables_.at(table);
    if (use.lockstep != nullptr && size_ > 1) departure = Departure::kFinishedInLockstep;
    if (use.lockstep != nullptr && use.lockstep->holds_rows()) {
      EndRange(use, {kAllKeys, use.clock.Max(kAllKeys) + 1, table}, uncut);
    }
    EndRange(use, {kAllKeys, kIterationFinished, table}, uncut);
  }
  finished_base_ = true;
  SendBase();
  FlushAndLeave(departure);
  return finished_;
}

OpPtr GroupWorker::Abandon() {
  if (finished_ != nullptr || !Usable().ok()) return Finish();
  for (auto& [table, use] : tables_) {
    if (use.lockstep == nullptr) continue;
    use.lockstep->DropHeld(Fail(Code::kAborted, "the worker left before it ended this iteration"));
  }
  FlushAndLeave(Departure::kUnfinished);
  return finished_;
}

void GroupWorker::FlushAndLeave(Departure departure) {
  finished_ = std::make_shared<Op>();
  finished_->why = [this] { return Explain(); };
  context_.completions.Then(*Flush(), [this, keep = self(), departure](const Status& outcome) {
    finished_->why = [] { return "waiting for the manager to close the session"; };
    context_.completions.Then(*Close(Finished(), departure), [this, keep, outcome](const Status&) {
      context_.completions.Complete(*finished_, outcome);
    });
  });
}

Status GroupWorker::Unreported() const {
  return group_failed_ && !end_reported_ ? ended() : Session::Unreported();
}

Status GroupWorker::GroupFailure() const {
  return group_failed_ && finished_ == nullptr ? ended() : Ok();
}

void GroupWorker::OnListed(const MapChanges& changes) {
  const ClusterMap& map = context_.map();
  const GroupInfo* group = map.GroupOf(id());
  if (group == nullptr) {
    Close(Fail(Code::kAborted, "the manager lists this worker in no group"));
    return;
  }
  if (group->failed) {
    group_failed_ = true;
    Close(GroupFailed(*group));
    return;
  }
  group_ = map.Find(id())->group;
  for (const TableId table : changes.tables) {
    if (map.Find(table) != nullptr) continue;
    refusals_.erase(table);
    if (tables_.contains(table)) Forget(table, TableGone());
  }

  const WorkerInfo& me = *group->Find(id());
  if (me.start > start_) {
    start_ = std::min(me.start, kStartMax);
    iteration_ = std::max(iteration_, start_);
    for (const TableId table : own_clocks_) tables_.at(table).clock.Raise(kAllKeys, start_);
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
    const OpPtr& request = EnsureTableUse(table).request;
    if (request != nullptr) context_.completions.Complete(*request, Ok());
  }
  for (const TableId table : own_clocks_) CatchUp(table, tables_.at(table));
  uses_bounded_table_ = std::ranges::any_of(
      tables_, [&](const auto& use) { return map.Find(use.first)->mode == Mode::kBounded; });
  SendBase();
  SendRounds();
  if (arrival_.number <= group->barriers_passed)
    context_.completions.Complete(*arrival_.request, Ok());
}

void GroupWorker::OnLost(const Status& reason, bool /*harmless*/) { End(reason); }

void GroupWorker::OnEnded() {
  context_.completions.Complete(*joined_, ended());
  for (const OpPtr& call : std::exchange(calls_, {})) context_.completions.Complete(*call, ended());
  if (correction_ != nullptr) context_.completions.Complete(*correction_, ended());
  while (!tables_.empty()) Forget(tables_.begin()->first, ended());
  context_.completions.Complete(*arrival_.request, ended());
  context_.completions.Complete(*collection_.request, ended());
}

}  // namespace cr::worker
