#include "worker/session/call_order.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace cr::worker {
namespace {

// A push looks for each pull that it follows on each arc. With more than this it waits for some.
constexpr std::size_t kFollowedPullsMax = 32;

constexpr int kNoPriority = std::numeric_limits<int>::min();

bool HasRows(CallOrder::Kind kind) {
  using enum CallOrder::Kind;
  return kind == kPull || kind == kPush || kind == kOverwrite || kind == kRound;
}

bool Overlap(KeyRange a, KeyRange b) { return a.first <= b.last && b.first <= a.last; }

void Merge(const GroupWait& wait, absl::InlinedVector<GroupWait, 1>& waits) {
  for (GroupWait& known : waits) {
    if (known.group != wait.group || known.table != wait.table || known.range != wait.range)
      continue;
    known.iteration = std::max(known.iteration, wait.iteration);
    return;
  }
  waits.push_back(wait);
}

}  // namespace

bool CallOrder::Entry::Done() const {
  const OpPtr alive = op.lock();
  return alive == nullptr || alive->done;
}

void CallOrder::Queue::DropDoneFront() {
  while (entries.size() > held && entries.front()->Done()) entries.pop_front();
}

CallOrder::Category CallOrder::CategoryOf(Kind kind) {
  switch (kind) {
    case Kind::kPull:
      return Category::kPulls;
    case Kind::kPush:
    case Kind::kOverwrite:
    case Kind::kRound:
    case Kind::kEnd:
      return Category::kWrites;
    default:
      return Category::kOthers;
  }
}

CallOrder::Dependency CallOrder::DependencyOn(TableId table, const QueueId& earlier,
                                              const Entry& entry) const {
  const QueueId& id = entry.id;
  if (earlier == id) return Dependency::kStarted;
  const Kind kind = entry.call.kind;
  const bool same_thread = earlier.caller == id.caller;
  const bool same_session = earlier.worker == id.worker;
  const bool by_client = earlier.worker == SessionId{};
  const auto done_if = [](bool waits) { return waits ? Dependency::kDone : Dependency::kNone; };

  if (earlier.category == Category::kOthers) return Dependency::kNone;
  if (earlier.category == Category::kPulls) {
    if (same_thread && entry.pipelined) return Dependency::kFollowed;
    const bool writes = id.category == Category::kWrites && kind != Kind::kEnd;
    return done_if(same_thread && (writes || kind == Kind::kAfterAll || kind == Kind::kDrop));
  }

  // The earlier calls are writes. Sequence numbers order those of one session.
  if (id.category == Category::kWrites) {
    return same_session ? Dependency::kStarted : done_if(same_thread && kind != Kind::kEnd);
  }
  if (kind == Kind::kBarrier) return done_if(same_thread && by_client);
  if (kind == Kind::kAfterWrites || kind == Kind::kAfterAll || kind == Kind::kDrop)
    return Dependency::kDone;
  // A read names to the head the writes that DataPath::WritersSeenBy gives.
  if (by_client || same_session) return Dependency::kStarted;
  if (id.worker != SessionId{}) return done_if(same_thread);
  const TableSpec* spec = context_.map().Find(table);
  const bool sequential = spec != nullptr && spec->mode == Mode::kSequential;
  return sequential ? Dependency::kDone : Dependency::kStarted;
}

// Finds the earlier calls that wait for this thread's own workers. `entry` inherits the waits of
// the others, so that later calls can judge it in the same way.
void CallOrder::AvoidDeadlocks(TableId table, Entry& entry) const {
  const QueueId& id = entry.id;
  for (const auto& [earlier_id, queue] : tables_.at(table)) {
    const Dependency dependency = DependencyOn(table, earlier_id, entry);
    if (dependency == Dependency::kNone) continue;
    // Which workers a thread drives is known only for that thread's own calls.
    const bool own = earlier_id.caller == id.caller && entry.call.kind != Kind::kDrop;
    const auto caller = own ? std::optional(id.caller) : std::nullopt;
    const auto lags = [&](const GroupWait& wait) { return owner_.Lags(wait, id.worker, caller); };
    const std::size_t first =
        dependency == Dependency::kStarted ? queue.entries.size() - queue.held : 0;
    for (std::size_t i = first; i < queue.entries.size(); ++i) {
      const Entry& earlier = *queue.entries[i];
      const auto& waits = earlier.call.group_waits;
      if (waits.empty() || earlier.Done()) continue;
      if (earlier_id != id && std::any_of(waits.begin(), waits.end(), lags)) {
        entry.ignored.push_back(earlier.number);
      } else if (dependency == Dependency::kStarted ||
                 Overlap(earlier.call.range, entry.call.range)) {
        for (const GroupWait& wait : waits) Merge(wait, entry.call.group_waits);
      }
    }
  }
  std::sort(entry.ignored.begin(), entry.ignored.end());
}

CallOrder::Entry* CallOrder::BlockerOf(const Entry& entry, std::vector<ReadPtr>& follows) {
  for (const std::shared_ptr<Entry>& write : entry.after) {
    if (write->start != nullptr) return write.get();
  }
  for (const TableId table : entry.tables) {
    if (Entry* const blocker = BlockerOn(table, entry, follows)) return blocker;
  }
  return nullptr;
}

CallOrder::Entry* CallOrder::BlockerOn(TableId table, const Entry& entry,
                                       std::vector<ReadPtr>& follows) {
  for (auto& [earlier_id, queue] : tables_.at(table)) {
    const Dependency dependency = DependencyOn(table, earlier_id, entry);
    if (dependency == Dependency::kNone) continue;
    queue.DropDoneFront();
    const std::size_t started = queue.entries.size() - queue.held;
    for (std::size_t i = dependency == Dependency::kStarted ? started : 0;
         i < queue.entries.size() && queue.entries[i]->number < entry.number; ++i) {
      Entry& earlier = *queue.entries[i];
      if (earlier.Done() ||
          std::binary_search(entry.ignored.begin(), entry.ignored.end(), earlier.number)) {
        continue;
      }
      if (dependency == Dependency::kStarted) return &earlier;
      if (!Overlap(earlier.call.range, entry.call.range)) continue;
      if (dependency == Dependency::kDone || i >= started) return &earlier;
      if (!MayFollow(earlier)) return &earlier;
      ReadPtr pull = std::static_pointer_cast<ReadOp>(earlier.op.lock());
      if (std::ranges::find(follows, pull) != follows.end()) continue;
      if (follows.size() == kFollowedPullsMax) return &earlier;
      follows.push_back(std::move(pull));
    }
  }
  return nullptr;
}

// A push that waits at a head holds up its session's later pushes to all tables, and the reads that
// name those. So it follows a pull that may wait for the group only if nothing else can be caught:
// no other worker of this client, no table outside the pull, and no mark that the pull may need.
bool CallOrder::MayFollow(const Entry& pull) const {
  if (pull.call.group_waits.empty()) return true;
  const SessionId worker = pull.id.worker;
  if (owner_.HasSeveralWorkers() || pull.tables.size() < owner_.CommonTables(worker)) return false;
  const auto marks = tables_.find(TableId{});
  return marks == tables_.end() || std::ranges::none_of(marks->second, [&](const auto& queue) {
           return queue.first.worker == worker && queue.second.held > 0 &&
                  queue.second.first_held().number < pull.number;
         });
}

void CallOrder::Submit(Tables tables, Call call, const OpPtr& op, std::function<void()> start) {
  TryStart(Enqueue(std::move(tables), std::move(call), op, std::move(start)));
}

CallOrder::Entry& CallOrder::Enqueue(Tables tables, Call call, const OpPtr& op,
                                     std::function<void()> start) {
  std::ranges::sort(tables);
  tables.erase(std::unique(tables.begin(), tables.end()), tables.end());
  const QueueId id{context_.caller(), call.worker, CategoryOf(call.kind)};
  const auto entry =
      std::make_shared<Entry>(Entry{std::move(call), std::move(tables), id, ++last_number_, op});
  const bool several_workers = owner_.HasSeveralWorkers();
  const auto pushing = [](const std::shared_ptr<Entry>& earlier) {
    return earlier->call.kind == Kind::kPush && !earlier->Done();
  };
  for (const TableId table : entry->tables) {
    Queue& queue = tables_[table][id];
    queue.DropDoneFront();
    if (entry->call.kind != Kind::kPush) continue;
    // To wait for each pull would leave a pipeline with one step in flight.
    queue.pipelined = queue.pipelined || std::ranges::any_of(queue.entries, pushing);
    entry->pipelined = entry->pipelined || queue.pipelined;
  }
  for (const TableId table : entry->tables) {
    if (several_workers) AvoidDeadlocks(table, *entry);
    Queue& queue = tables_.at(table).at(id);
    queue.entries.push_back(entry);
    // A call with no rows has no priority of its own to lend.
    const int priority = HasRows(entry->call.kind) ? entry->call.priority : kNoPriority;
    queue.urgency = queue.held++ == 0 ? priority : std::max(queue.urgency, priority);
  }

  newly_deferred_ = has_deferred_;  // It may lend its priority to a deferred call.

  // This part keeps the operation from ending before it has started.
  ++op->parts;
  auto why = std::exchange(op->why, [this, held = entry.get()] { return ExplainHeld(*held); });
  entry->start = [this, op, why = std::move(why), start = std::move(start)] {
    op->why = why;
    if (start) start();
    context_.completions.CompletePart(*op, Ok());
  };
  return *entry;
}

bool CallOrder::SubmitCommonEnd(SessionId worker, const OpPtr& op, std::function<void()> start) {
  // These ends have the queues of table 0, so that a held one holds up no table's calls.
  Entry& end = Enqueue({TableId{}}, {Kind::kEnd, worker}, op, std::move(start));
  for (const auto& [table, queues] : tables_) {
    for (const auto& [id, queue] : queues) {
      if (queue.held == 0 || id.worker != worker || id.category != Category::kWrites) continue;
      const TableSpec* spec = context_.map().Find(table);
      if (spec == nullptr || spec->mode == Mode::kSequential) continue;
      end.after.push_back(queue.entries.back());  // The earlier ones start before it.
    }
  }
  return TryStart(end);
}

OpPtr CallOrder::SubmitEverywhere(const Call& call) {
  auto all = std::make_shared<Op>();
  all->parts = 1;
  std::vector<OpPtr> parts;
  for (const auto& [table, queues] : tables_) {
    auto part = std::make_shared<Op>();
    Submit(table, call, part, nullptr);
    if (part->done) continue;
    ++all->parts;
    // A table that is dropped meanwhile has no writes left to wait for.
    context_.completions.Then(*part, [this, all](const Status& status) {
      context_.completions.CompletePart(*all, absl::IsNotFound(status) ? Ok() : status);
    });
    parts.push_back(std::move(part));
  }
  all->why = [this, parts] {
    const auto held =
        std::find_if(parts.begin(), parts.end(), [](const OpPtr& part) { return !part->done; });
    return held == parts.end() ? "waiting for earlier calls" : owner_.Explain(**held);
  };
  context_.completions.Then(*all, [this, parts](const Status&) {
    for (const OpPtr& part : parts) context_.completions.Cancel(*part);
  });
  context_.completions.CompletePart(*all, Ok());
  return all;
}

bool CallOrder::Yields(const Entry& entry) const {
  return entry.call.priority < top_priority_ && !entry.had_turn && HasRows(entry.call.kind);
}

bool CallOrder::StartMostUrgent(bool congested) {
  Entry* best = nullptr;
  int best_urgency = 0;
  for (const auto& [table, queues] : tables_) {
    int urgency = kNoPriority;
    for (const auto& [id, queue] : queues) {
      if (queue.held > 0) urgency = std::max(urgency, queue.urgency);
    }
    for (const auto& [id, queue] : queues) {
      if (queue.held == 0 || !queue.first_held().deferred) continue;
      Entry& entry = queue.first_held();
      if (best == nullptr || urgency > best_urgency ||
          (urgency == best_urgency && entry.number < best->number)) {
        best = &entry;
        best_urgency = urgency;
      }
    }
  }
  has_deferred_ = best != nullptr;
  newly_deferred_ = false;
  if (best == nullptr || (congested && best_urgency < top_priority_)) return false;
  best->deferred = false;
  best->had_turn = true;
  StartReady();
  return true;
}

bool CallOrder::TryStart(Entry& entry) {
  if (entry.deferred && !entry.Done()) return false;
  // An entry that is behind another in some queue is tried again once that one has started.
  absl::InlinedVector<Queue*, 32> queues;
  for (const TableId table : entry.tables) {
    queues.push_back(&tables_.at(table).at(entry.id));
    if (&queues.back()->first_held() != &entry) return false;
  }
  const auto watch = [&](Entry& watched) {
    if (std::exchange(watched.watched, true)) return;
    context_.completions.Then(*watched.op.lock(), [this](const Status&) { StartReady(); });
  };
  const OpPtr op = entry.op.lock();
  std::vector<ReadPtr> follows;
  if (Entry* const blocker = op->done ? nullptr : BlockerOf(entry, follows)) {
    watch(*blocker);
    watch(entry);  // It may be cancelled.
    return false;
  }
  if (!op->done && Yields(entry)) {
    entry.deferred = has_deferred_ = newly_deferred_ = true;
    return false;
  }
  for (Queue* queue : queues) --queue->held;
  entry.after.clear();
  const std::function<void()> start = std::exchange(entry.start, nullptr);
  if (op->done) return true;
  op->follows = std::move(follows);
  start();
  return true;
}

void CallOrder::StartReady() {
  for (bool started = true; std::exchange(started, false);) {
    for (auto& [table, queues] : tables_) {
      for (auto& [id, queue] : queues) {
        while (queue.held > 0 && TryStart(queue.first_held())) started = true;
      }
    }
  }
}

std::string CallOrder::ExplainHeld(const Entry& entry) {
  // Held calls lead back to one that has started, which has the real reason.
  const Entry* blocker = &entry;
  while (blocker->start != nullptr) {
    std::vector<ReadPtr> follows;
    blocker = BlockerOf(*blocker, follows);
    if (blocker == nullptr) return "waiting for earlier calls, or for more urgent ones";
  }
  return "an earlier call on the table comes first: " + owner_.Explain(*blocker->op.lock());
}

void CallOrder::FailHeld(Queue& queue, const Status& reason) {
  for (; queue.held > 0; --queue.held) {
    Entry& entry = queue.first_held();
    if (entry.start == nullptr) continue;
    context_.completions.Complete(*entry.op.lock(), reason);
    entry.start = nullptr;
  }
}

void CallOrder::FailWorker(SessionId worker, const Status& reason) {
  for (auto& [table, queues] : tables_) {
    for (auto& [id, queue] : queues) {
      if (id.worker == worker) FailHeld(queue, reason);
    }
  }
}

void CallOrder::FailTable(TableId table, const Status& reason) {
  auto dropped = tables_.extract(table);
  if (dropped.empty()) return;
  for (auto& [id, queue] : dropped.mapped()) {
    for (; queue.held > 0; --queue.held) {
      Entry& entry = queue.first_held();
      entry.tables.erase(std::ranges::find(entry.tables, table));
      if (!entry.tables.empty()) continue;
      context_.completions.Complete(*entry.op.lock(), reason);
      entry.start = nullptr;
    }
  }
  context_.completions.Then(*DoneOp(Ok()), [this](const Status&) { StartReady(); });
}

void CallOrder::OnTick() {
  for (auto& [table, queues] : tables_) {
    for (auto& [id, queue] : queues) {
      std::erase_if(queue.entries,
                    [](const auto& entry) { return entry->start == nullptr && entry->Done(); });
    }
    std::erase_if(queues, [](const auto& queue) { return queue.second.entries.empty(); });
  }
  std::erase_if(tables_, [](const auto& table) { return table.second.empty(); });
}

}  // namespace cr::worker
