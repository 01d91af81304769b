#include "server/reads/reader.h"

#include <algorithm>
#include <utility>

namespace cr::server {
namespace {

// Compares a worker's clock with those of its group, one run of its pull at a time.
class GroupLag {
 public:
  struct Lag {
    Blocker slowest;
    Iteration iterations = 0;
  };

  GroupLag(const GroupInfo& group, const ArcState& state, const ClockList& clock)
      : group_(group), state_(state), clock_(clock) {}

  // Returns the worker that is furthest behind `clock` in the run's table.
  Lag Of(const TableRun& run) {
    Lag greatest;
    if (run.spec->mode == Mode::kEventual) return greatest;
    // Most tables have no clocks of their own, and share the answer for the base.
    const bool base_only = !run.shard->sequential && run.shard->sessions.empty();
    const bool listed =
        std::ranges::find(clock_, run.table, &RangeIteration::table) != clock_.end();
    for (const RangeIteration& own : clock_) {
      if (own.table != (listed ? run.table : TableId{})) continue;
      if (base_only && !slowest_base_) slowest_base_ = Slowest(state_.common(), kAllKeys);
      const Blocker slowest = base_only ? *slowest_base_ : Slowest(*run.shard, own.range);
      const Iteration behind = own.iteration - std::max<Iteration>(slowest.clock, 0);
      if (behind > greatest.iterations) greatest = {slowest, behind};
    }
    return greatest;
  }

 private:
  // A suspended worker counts as finished, so that one with no input blocks nobody.
  Blocker Slowest(const Shard& shard, KeyRange range) const {
    Blocker slowest{{}, kIterationFinished};
    for (const WorkerInfo& worker : group_.workers) {
      if (worker.suspended) continue;
      const Iteration clock = state_.ClockOf(worker, shard, range);
      if (clock < slowest.clock) slowest = {worker.session, clock};
    }
    return slowest;
  }

  const GroupInfo& group_;
  const ArcState& state_;
  const ClockList& clock_;
  std::optional<Blocker> slowest_base_;
};

void PullRows(const Read& read, Replies& replies, Outcome& outcome,
              absl::FunctionRef<void(float*)> complete) {
  if (read.answer_bytes == 0) return;
  const TableRun& first = read.runs[0];
  const bool filtered = read.runs.size() == 1 && first.spec->filters.any() && !read.max_age;
  Replies::RowBuffer buffer =
      replies.AllocateRows(read.origin.connection, read.answer_bytes / sizeof(float), filtered);
  float* next = buffer.values;
  for (const TableRun& run : read.runs) {
    if (run.keys.count > 0) run.shard->rows->Pull(run.keys, next, run.hints);
    next += run.keys.count * run.spec->dim;
  }
  complete(buffer.values);
  outcome.payload = std::move(buffer.bytes);
  if (!filtered) return;
  outcome.filter = {first.table, read.exact, read.kept_rows, read.keep_rows};
  outcome.rows = static_cast<std::uint32_t>(first.keys.count);
}

}  // namespace

std::optional<Blocker> MissingPush(const Read& read, const ArcState& state, const ClusterMap& map) {
  const Shard& first = *read.runs[0].shard;
  const Shard& sequences = first.sequential ? first : state.common();
  for (const After& after : read.after) {
    const SessionRecord* record = sequences.Find(after.session);
    const Sequence consumed = record == nullptr ? Sequence{} : record->sequence;
    if (consumed < after.sequence && map.Find(after.session) != nullptr) {
      return Blocker{after.session};
    }
  }
  return std::nullopt;
}

void Reader::OnRead(Read read) {
  Fetches fetches;
  const std::optional<Blocker> blocker = TryServe(read, fetches, RowsInMemory::kAll);
  if (blocker) Park(std::move(read), std::move(fetches), *blocker);
}

std::optional<Blocker> Reader::TryServe(Read& read, Fetches& fetches, RowsInMemory in_memory) {
  const GroupInfo* group = read.clock.empty() ? nullptr : map_.GroupOf(read.worker);
  const bool dropped = std::ranges::find(read.runs, nullptr, &TableRun::spec) != read.runs.end();
  if (dropped || (group == nullptr && !read.clock.empty())) {
    replies_.Refuse(read.origin, dropped ? TableDropped() : SessionEnded());
    return std::nullopt;
  }
  if (const std::optional<Blocker> blocker = MissingPush(read, state_, map_)) return blocker;
  if (read.scan) return TryScan(read, fetches.of_scan);

  Outcome outcome{read.origin, Ok(), true};
  std::optional<GroupLag> lags;
  if (group != nullptr) {
    lags.emplace(*group, state_, read.clock);
    for (const TableRun& run : read.runs) {
      const GroupLag::Lag lag = lags->Of(run);
      if (lag.iterations > run.spec->delay) return lag.slowest;
      outcome.staleness = std::max(outcome.staleness, lag.iterations);
    }
  }
  const bool fetched = in_memory == RowsInMemory::kAll && fetcher_.pulls_move_rows();
  if (!fetched && !fetcher_.Find(read.runs, fetches.of_pull)) return kDisk;
  if (commits_.ReserveAnswer(outcome.origin, read.answer_bytes) == Admission::kRetryLater) {
    replies_.Resend(outcome.origin);
    return std::nullopt;
  }
  for (const TableRun& run : read.runs) {
    TableCounts& counts = counters_.ForTable(run.table);
    counts.rows_pulled += run.keys.count;
    if (lags && run.spec->mode != Mode::kEventual) {
      counts.staleness.Observe(outcome.staleness == 0 ? 0 : lags->Of(run).iterations);
    }
  }
  // A pull that was parked does not wait again, but reads cold rows where they lie if it must.
  const bool in_place = !fetched && (!fetcher_.pulls_move_rows() || fetcher_.Congested(read));
  if (!fetched && !in_place) CR_CHECK(fetcher_.MoveIn(read.runs, fetches.of_pull));
  PullRows(read, replies_, outcome, [&](float* pulled) {
    if (in_place) fetcher_.FillIn(read.runs, fetches.of_pull, pulled);
  });
  commits_.HoldDiscardable(std::move(outcome));
  return std::nullopt;
}

// The answer's memory is reserved first, so that no page is read from the disk in vain.
std::optional<Blocker> Reader::TryScan(Read& read, OrderedScan::DiskRead& disk_read) {
  if (read.origin.reserved == 0 &&
      commits_.ReserveAnswer(read.origin, read.answer_bytes) == Admission::kRetryLater) {
    replies_.Resend(read.origin);
    return std::nullopt;
  }
  Outcome outcome{read.origin, Ok(), true};
  if (!scans_.Serve(read, disk_read, outcome)) return kDisk;
  commits_.HoldDiscardable(std::move(outcome));
  return std::nullopt;
}

void Reader::Park(Read read, Fetches fetches, const Blocker& blocker) {
  // The disk answers whatever other slices do, so a wait for it cannot fill a quota for good.
  if (blocker != kDisk &&
      replies_.MoveCharge(read.origin, Quota::kParkedPulls) == Admission::kRetryLater) {
    return replies_.Resend(read.origin);
  }
  OwnRuns(read);
  parked_.push_back({std::move(read), std::move(fetches)});
  parked_.back().wait.SetBlocker(blocker);
}

template <typename Predicate>
void Reader::RetryIf(Predicate selects) {
  // std::erase_if would not do: a retry changes the entry, and must run once for each, in order.
  auto kept = parked_.begin();
  for (Parked& parked : parked_) {
    if (selects(parked.wait.blocker())) {
      BindRuns(parked.read.runs, state_, map_);
      const std::optional<Blocker> blocker =
          TryServe(parked.read, parked.fetches, RowsInMemory::kUnknown);
      if (!blocker) continue;
      if (*blocker != kDisk) parked.fetches = {};
      parked.wait.SetBlocker(*blocker);
    }
    if (&*kept != &parked) *kept = std::move(parked);
    ++kept;
  }
  parked_.erase(kept, parked_.end());
}

void Reader::RetryBlockedBy(SessionId session) {
  RetryIf([session](const Blocker& blocker) { return blocker.session == session; });
}

void Reader::RetryAll() {
  RetryIf([](const Blocker&) { return true; });
}

void Reader::OnTick(Duration elapsed) {
  scans_.OnTick(elapsed);
  for (Parked& parked : parked_) {
    if (parked.wait.blocker() != kDisk && parked.wait.Tick())
      replies_.Waiting(parked.read.origin, parked.wait.blocker());
  }
}

void Reader::OnClientGone(ConnectionId connection) {
  std::erase_if(parked_,
                [&](const Parked& parked) { return parked.read.origin.connection == connection; });
}

void Reader::RedirectAll() {
  for (const Parked& parked : std::exchange(parked_, {})) replies_.NotHead(parked.read.origin);
}

bool Reader::IsParked(ConnectionId connection, std::uint64_t ticket) const {
  return std::any_of(parked_.begin(), parked_.end(), [&](const Parked& parked) {
    return parked.read.origin.connection == connection && parked.read.origin.ticket == ticket;
  });
}

}  // namespace cr::server
