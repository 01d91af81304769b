#include "server/reads/reader.h"

#include <algorithm>
#include <utility>

#include "server/reads/scan_changes.h"

namespace cr::server {
namespace {

// Returns by how many iterations the slowest worker is behind a reader that needs it to be at
// `needed`. The caller has checked that `slowest` is at least `needed`.
Iteration Staleness(Iteration needed, Iteration slowest, Iteration delay) {
  // The subtraction is unsigned because a peer chooses `needed`, and could make it overflow.
  const auto spare = static_cast<std::uint64_t>(slowest) - static_cast<std::uint64_t>(needed);
  return delay - static_cast<Iteration>(std::min(spare, static_cast<std::uint64_t>(delay)));
}

// Returns a live session with a push that the read must include, and that the shard lacks.
std::optional<Blocker> MissingPush(const Read& read, const Shard& shard, const ClusterMap& map) {
  for (const Read::After& after : read.after) {
    const SessionRecord* record = shard.Find(after.session);
    const Sequence consumed = record == nullptr ? Sequence{} : record->sequence;
    if (consumed < after.sequence && map.Find(after.session) != nullptr) {
      return Blocker{after.session};
    }
  }
  return std::nullopt;
}

// A suspended worker counts as finished, so that one with no input blocks nobody.
Blocker SlowestWorker(const GroupInfo& group, const Shard& shard, KeyRange range) {
  Blocker slowest{{}, kIterationFinished};
  for (const WorkerInfo& worker : group.workers) {
    const Iteration clock = worker.suspended ? kIterationFinished : shard.ClockOf(worker, range);
    if (clock < slowest.clock) slowest = {worker.session, clock};
  }
  return slowest;
}

void ScanRows(const Read& read, const TableSpec& spec, const Shard& shard, Outcome& outcome) {
  ByteWriter out;
  const Result<std::size_t> rows =
      read.since == 0 ? shard.rows->Scan(*read.scan, read.keys.count, out)
                      : ScanChanges(shard, spec, read.since, *read.scan, read.keys.count, out);
  outcome.refusal = rows.status();
  outcome.rows = static_cast<std::uint32_t>(rows.value_or(0));
  outcome.payload = out.Finish();
}

void PullRows(const Read& read, const TableSpec& spec, const Shard& shard, Replies& replies,
              Outcome& outcome) {
  if (read.keys.count == 0) return;
  Replies::RowBuffer buffer =
      replies.AllocateRows(read.origin.connection, read.keys.count * spec.dim);
  shard.rows->Pull(read.keys, buffer.values);
  outcome.payload = std::move(buffer.bytes);
  if (read.filter.table != TableId{}) {
    outcome.filter = read.filter;
    outcome.rows = static_cast<std::uint32_t>(read.keys.count);
  }
}

}  // namespace

void Reader::OnRead(Read read) {
  if (const std::optional<Blocker> blocker = TryServe(read)) Park(std::move(read), *blocker);
}

std::optional<Blocker> Reader::TryServe(const Read& read) {
  const TableSpec* spec = map_.Find(read.table);
  const GroupInfo* group = read.needs.empty() ? nullptr : map_.GroupOf(read.worker);
  if (spec == nullptr || (group == nullptr && !read.needs.empty())) {
    replies_.Refuse(read.origin, spec == nullptr ? TableDropped() : SessionEnded());
    return std::nullopt;
  }
  const Shard& shard = state_.Open(read.table, map_);
  if (const std::optional<Blocker> blocker = MissingPush(read, shard, map_)) return blocker;

  Outcome outcome{read.origin, Ok(), true};
  if (group != nullptr) outcome.clock = kIterationFinished;
  Iteration staleness = 0;
  for (const RangeIteration& need : read.needs) {
    const Blocker slowest = SlowestWorker(*group, shard, need.range);
    if (slowest.clock < need.iteration) return slowest;
    outcome.clock = std::min(outcome.clock, slowest.clock);
    staleness = std::max(staleness, Staleness(need.iteration, slowest.clock, spec->delay));
  }
  if (commits_.ReserveAnswer(outcome.origin, read.answer_bytes) == Admission::kRetryLater) {
    replies_.Resend(outcome.origin);
    return std::nullopt;
  }

  if (read.scan) {
    ScanRows(read, *spec, shard, outcome);
  } else {
    TableCounts& counts = counters_.ForTable(read.table);
    counts.rows_pulled += read.keys.count;
    if (group != nullptr) counts.staleness.Observe(staleness);
    PullRows(read, *spec, shard, replies_, outcome);
  }
  commits_.HoldDiscardable(std::move(outcome));
  return std::nullopt;
}

void Reader::Park(Read read, const Blocker& blocker) {
  if (replies_.MoveCharge(read.origin, Quota::kParkedPulls) == Admission::kRetryLater) {
    return replies_.Resend(read.origin);
  }
  // The keys are copied, or a long wait would pin a whole frame that the read is not charged for.
  read.memory = Bytes::Copy(std::as_bytes(read.keys.list));
  read.keys.list = ByteReader(read.memory.span()).GetArray<Key>(read.keys.list.size());
  parked_.push_back({std::move(read)});
  parked_.back().wait.SetBlocker(blocker);
}

template <typename Predicate>
void Reader::RetryIf(Predicate selects) {
  // std::erase_if would not do: a retry changes the entry, and must run once for each, in order.
  auto kept = parked_.begin();
  for (Parked& parked : parked_) {
    if (selects(parked.wait.blocker())) {
      const std::optional<Blocker> blocker = TryServe(parked.read);
      if (!blocker) continue;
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

void Reader::OnTick() {
  for (Parked& parked : parked_) {
    if (parked.wait.Tick()) replies_.Waiting(parked.read.origin, parked.wait.blocker());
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
