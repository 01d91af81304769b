#include "server/head/head.h"

#include <algorithm>

#include "core/base/limits.h"
#include "core/base/probe.h"
#include "server/frontend/requests.h"

namespace cr::server {
namespace {

// Bounds on one session's record, which travels in every delta that it has a part in.
constexpr std::size_t kRefusalsMax = 1024;
constexpr std::size_t kSegmentsMax = 65536;
constexpr int kVerifyTicksMax = std::chrono::seconds(3) / kTickInterval;
// A chain that has committed nothing for this long is stuck, not busy.
constexpr Duration kStuckAfter = std::chrono::milliseconds(500);

Status SessionEnded() {
  return Fail(Code::kAborted, "the session has ended, so the server refuses its requests");
}

Status RefusalOf(const SessionRecord& record, Sequence sequence) {
  for (const SessionRecord::Refusal& refusal : record.refusals) {
    if (refusal.sequence == sequence) return refusal.reason;
  }
  return Ok();
}

bool TooManyRefusals(const SessionRecord* record, const Write& write) {
  return record != nullptr && record->refusals.size() >= kRefusalsMax &&
         record->refusals.front().sequence > write.confirmed;
}

// Fails `write` if it has one of the `overflowed` keys, which are sorted. Its other rows have been
// applied: a push spans arcs, so undoing one slice would make the result depend on the ring.
void FailIfOverflowed(Write& write, std::span<const Key> overflowed, const TableSpec& spec) {
  if (overflowed.empty()) return;
  std::size_t count = 0;
  Key least = kKeyMax;
  for (std::size_t i = 0; i < write.keys.count; ++i) {
    if (!std::binary_search(overflowed.begin(), overflowed.end(), write.keys[i])) continue;
    ++count;
    least = std::min(least, write.keys[i]);
  }
  if (count == 0) return;
  write.refusal =
      Fail(Code::kOutOfRange,
           "the push would overflow key {}{} of table '{}'; such rows are unchanged and the push's "
           "other rows are applied; do not repeat it, but push smaller values{}",
           least, count == 1 ? "" : fmt::format(" and at least {} more", count - 1), spec.name,
           spec.updater.settings.contains("lr") ? " or lower the learning rate" : "");
}

// How far the slowest worker is behind one that needs `needed` of it. The slowest has reached that.
Iteration Staleness(Iteration needed, Iteration slowest, Iteration delay) {
  // Unsigned, since `needed` is the peer's word.
  const auto spare = static_cast<std::uint64_t>(slowest) - static_cast<std::uint64_t>(needed);
  return delay - static_cast<Iteration>(std::min(spare, static_cast<std::uint64_t>(delay)));
}

}  // namespace

void Head::OnWrite(Write write) {
  if (!open_) {
    Reached(Probe::kSliceWhileFetching);
    early_.emplace_back(std::move(write));
    return;
  }
  const TableSpec* spec = map_.Find(write.table);
  const SessionInfo* session = map_.Find(write.session);
  if (spec == nullptr || session == nullptr || write.made_under < session->opened) {
    if (spec != nullptr) Reached(Probe::kPushOfEndedSession);
    replies_.Refuse(write.origin, spec == nullptr ? TableDropped() : SessionEnded());
    return;
  }

  Shard& shard = state_.Open(write.table, map_);
  const SessionRecord* record = shard.Find(write.session);
  const Sequence stored = record == nullptr ? Sequence{} : record->sequence;
  if (write.sequence <= stored) {
    // The original may not have committed yet, and may yet be lost with this head.
    Status refusal = RefusalOf(*record, write.sequence);
    Reached(refusal.ok() ? Probe::kDuplicatePush : Probe::kDuplicateOfRefusedPush);
    AnswerOnceCommitted({write.origin, std::move(refusal)});
    return;
  }
  const auto rounds = rounds_.find(write.table);
  const bool in_order =
      write.previous == stored || (rounds != rounds_.end() && rounds->second.Continues(write));
  if (!in_order || TooManyRefusals(record, write)) {
    Reached(Probe::kPushOutOfOrder);
    if (stored < write.previous && write.previous <= write.confirmed) missing_pushes_.insert(arc_);
    replies_.Resend(write.origin);
    return;
  }
  if (BehindPull(write)) return replies_.BehindPull(write.origin);

  if (write.ends && write.ends->range != kAllKeys && record != nullptr &&
      record->clock.segments().size() >= kSegmentsMax) {
    write.refusal =
        Fail(Code::kResourceExhausted,
             "a worker may keep at most {} ranges of table '{}' at different iterations",
             kSegmentsMax, spec->name);
    write.ends->iteration = 0;
  }
  if (!Vet(write, *spec, shard)) {
    replies_.Resend(write.origin);
  } else if (spec->mode == Mode::kSequential) {
    ApplyInTurn(std::move(write), *spec, shard);
  } else {
    Apply(std::move(write), *spec, shard);
  }
}

bool Head::BehindPull(const Write& write) const {
  const ConnectionId connection = write.origin.connection;
  return std::any_of(write.follows.begin(), write.follows.end(), [&](std::uint64_t ticket) {
    const auto is_it = [&](const Parked& parked) {
      return parked.read.origin.connection == connection && parked.read.origin.ticket == ticket;
    };
    return replies_.MayHaveSentBack(connection, ticket) ||
           std::any_of(parked_.begin(), parked_.end(), is_it);
  });
}

bool Head::Vet(Write& write, const TableSpec& spec, const Shard& shard) {
  const std::size_t width = shard.rows->width();
  if (write.kind == Write::Kind::kLoad && write.values.size() != write.keys.count * width) {
    write.refusal =
        Fail(Code::kInvalidArgument, "a row of table '{}' has {} floats with its state, not {}",
             spec.name, width, write.values.size() / write.keys.count);
  }
  if (!write.refusal.ok()) write.Refuse(write.refusal);
  if (write.kind == Write::Kind::kErase || write.keys.count == 0) return true;

  Rows::Growth growth = budget_.GrowthOf(write.keys, spec, shard);
  const std::size_t count = write.keys.count;
  // A rank must not wait for a delta that cannot come without it.
  const bool may_wait = spec.mode != Mode::kSequential;
  if (may_wait && (budget_.MustWait(growth) || budget_.Congested(count, shard))) return false;
  const bool counted = budget_.TakeHere(editor_.SketchBytesFor(write, spec));
  if (counted) editor_.Admit(write, spec, shard);
  if (write.keys.count != count) growth = budget_.GrowthOf(write.keys, spec, shard);
  if (counted ? !budget_.Take(growth) : shard.rows->GrowthOf(write.keys).adds_rows) {
    Reached(Probe::kNoRoomForRows);
    write.Refuse(
        Fail(Code::kResourceExhausted,
             "a server is at its memory limit, so table '{}' takes no new rows; add servers, "
             "raise --memory-limit, or erase rows",
             spec.name));
  }
  if (may_wait) budget_.NoteWritten(write.keys.count, shard);
  return true;
}

void Head::Apply(Write write, const TableSpec& spec, Shard& shard) {
  Result<std::vector<Key>> left_out = editor_.Apply(write, spec, shard);
  if (left_out.ok()) {
    CountAndSort(write.table, *left_out);
    FailIfOverflowed(write, *left_out, spec);
  } else {
    write.Refuse(left_out.status());
  }
  Consume(write, shard);
  Wake(write.session);
}

void Head::ApplyInTurn(Write write, const TableSpec& spec, Shard& shard) {
  const TableId table = write.table;
  Rounds& rounds = rounds_.try_emplace(table, replies_).first->second;
  const GroupInfo* group = map_.GroupOf(write.session);
  const bool rank = group != nullptr && group->Uses(table);
  const bool update = write.kind == Write::Kind::kUpdate;
  if (rank ? !update : update && write.keys.count > 0) {
    write.Refuse(
        Fail(Code::kInvalidArgument,
             "table '{}' is sequential: the workers of one group push to it, and do nothing else",
             spec.name));
  }
  // An iteration with no rows here only moves the clock, so it need not wait for the other ranks.
  if (rank && (write.keys.count > 0 || !write.ends || rounds.Continues(write))) {
    rounds.Add(std::move(write));
  } else {
    rounds.DropIf([&](const Write& held) { return held.session == write.session; },
                  [&](const Origin& origin) { replies_.Resend(origin); });
    Apply(std::move(write), spec, shard);
  }
  RunRounds(table, shard);
}

void Head::RunRounds(TableId table, Shard& shard) {
  while (std::optional<Rounds::Round> round = rounds_.at(table).TakeReady(shard, map_)) {
    const TableSpec& spec = *map_.Find(table);
    Result<std::vector<Key>> left_out = editor_.Apply(*round, spec, shard);
    if (left_out.ok()) CountAndSort(table, *left_out);
    for (std::vector<Write>& rank : *round) {
      for (Write& write : rank) {
        if (left_out.ok()) {
          FailIfOverflowed(write, *left_out, spec);
        } else if (write.keys.count > 0) {
          write.Refuse(left_out.status());
        }
        Consume(write, shard);
      }
    }
    Wake({});
  }
}

void Head::CountAndSort(TableId table, std::vector<Key>& overflowed) {
  if (overflowed.empty()) return;
  overflowed_[table] += overflowed.size();
  std::sort(overflowed.begin(), overflowed.end());
}

void Head::Consume(Write& write, Shard& shard) {
  SessionRecord& record = state_.Change(shard, write.session);
  record.sequence = write.sequence;
  if (write.ends) record.clock.Raise(write.ends->range, write.ends->iteration);
  std::erase_if(record.refusals, [&](const SessionRecord::Refusal& refusal) {
    return refusal.sequence <= write.confirmed;
  });
  if (!write.refusal.ok()) record.refusals.push_back({write.sequence, write.refusal});
  replies_.meter().Of(write.table).rows_pushed += write.keys.count;
  AnswerOnceCommitted({write.origin, std::move(write.refusal)});
}

void Head::OnRead(Read read) {
  if (!open_) {
    early_.emplace_back(std::move(read));
  } else if (read.capture) {
    if (!Reserve(read.origin, read.answer_bytes)) return;
    std::optional<Outcome> page = editor_.captures().NextPage(read);
    page ? AnswerOnceCommitted(*std::move(page)) : replies_.Resend(read.origin);
  } else if (const std::optional<Blocker> blocker = TryRead(read)) {
    if (!replies_.Move(read.origin, Account::kParked)) return replies_.Resend(read.origin);
    // It may wait long, and must not pin more of its frame than it is charged for.
    read.memory = Bytes::Copy(std::as_bytes(read.keys.list));
    read.keys.list = ByteReader(read.memory.span()).GetArray<Key>(read.keys.list.size());
    parked_.push_back({std::move(read)});
    parked_.back().wait.On(*blocker);
  }
}

std::optional<Blocker> Head::TryRead(const Read& read) {
  const TableSpec* spec = map_.Find(read.table);
  const GroupInfo* group = read.needs.empty() ? nullptr : map_.GroupOf(read.worker);
  if (spec == nullptr || (group == nullptr && !read.needs.empty())) {
    replies_.Refuse(read.origin, spec == nullptr ? TableDropped() : SessionEnded());
    return std::nullopt;
  }
  const Shard& shard = state_.Open(read.table, map_);
  for (const Read::After& after : read.after) {
    const SessionRecord* record = shard.Find(after.session);
    const Sequence stored = record == nullptr ? Sequence{} : record->sequence;
    if (stored < after.sequence && map_.Find(after.session) != nullptr)
      return Blocker{after.session};
  }

  Outcome outcome{read.origin, Ok(), true};
  if (group != nullptr) outcome.clock = kIterationFinished;
  Iteration staleness = 0;
  for (const RangeIteration& need : read.needs) {
    Blocker slowest{{}, kIterationFinished};
    for (const WorkerInfo& worker : group->workers) {
      const Iteration clock =
          worker.suspended ? kIterationFinished : shard.ClockOf(worker, need.range);
      if (clock < slowest.clock) slowest = {worker.session, clock};
    }
    if (slowest.clock < need.iteration) return slowest;
    outcome.clock = std::min(outcome.clock, slowest.clock);
    staleness = std::max(staleness, Staleness(need.iteration, slowest.clock, spec->delay));
  }
  if (!Reserve(outcome.origin, read.answer_bytes)) return std::nullopt;

  if (!read.scan) {
    TableCounts& counts = replies_.meter().Of(read.table);
    counts.rows_pulled += read.keys.count;
    if (group != nullptr) counts.staleness.Observe(staleness);
  }
  ReadRows(read, *spec, shard, outcome);
  AnswerOnceCommitted(std::move(outcome), /*repeatable=*/true);
  return std::nullopt;
}

bool Head::Stuck() const { return lag_ >= kStuckAfter; }

void Head::RecallReads() {
  // By hand, because the test has effects and must run from the back.
  auto kept = uncommitted_.rbegin();
  for (auto held = kept; held != uncommitted_.rend(); ++held) {
    if (held->repeatable && replies_.Overbooked(held->outcome.origin.reserved)) {
      replies_.Recall(held->outcome.origin);
      continue;
    }
    if (kept != held) *kept = std::move(*held);
    ++kept;
  }
  uncommitted_.erase(uncommitted_.begin(), kept.base());
}

bool Head::Reserve(Origin& origin, std::size_t bytes) {
  const bool hogging = Stuck() && replies_.Overbooked();
  if (!hogging && replies_.Reserve(origin, bytes)) return true;
  Reached(Probe::kClientOverItsLimit);
  replies_.Resend(origin);
  return false;
}

void Head::ReadRows(const Read& read, const TableSpec& spec, const Shard& shard, Outcome& outcome) {
  if (read.scan) {
    ByteWriter out;
    const Result<std::size_t> rows =
        read.since == 0 ? shard.rows->Scan(*read.scan, read.keys.count, out)
                        : ScanChanges(shard, spec, read.since, *read.scan, read.keys.count, out);
    outcome.refusal = rows.status();
    outcome.rows = static_cast<std::uint32_t>(rows.value_or(0));
    outcome.payload = out.Finish();
  } else if (read.keys.count > 0) {
    Replies::Space space = replies_.MakeSpace(read.origin.connection, read.keys.count * spec.dim);
    shard.rows->Pull(read.keys, space.values);
    outcome.payload = std::move(space.bytes);
    if (read.filter.table != TableId{}) {
      outcome.filter = read.filter;
      outcome.rows = static_cast<std::uint32_t>(read.keys.count);
    }
  }
}

void Head::Wake(SessionId session) {
  // By hand, because the test has effects and so must run once for each, in order.
  auto kept = parked_.begin();
  for (Parked& parked : parked_) {
    if (session == SessionId{} || parked.wait.blocker().session == session) {
      const std::optional<Blocker> blocker = TryRead(parked.read);
      if (!blocker) continue;
      parked.wait.On(*blocker);
    }
    if (&*kept != &parked) *kept = std::move(parked);
    ++kept;
  }
  parked_.erase(kept, parked_.end());
}

void Head::AnswerOnceCommitted(Outcome outcome, bool repeatable) {
  const DeltaIndex index = replica_.Latest();
  if (index <= replica_.committed() && uncommitted_.empty()) {
    replies_.Finish(std::move(outcome));
  } else {
    uncommitted_.push_back({index, std::move(outcome), repeatable});
  }
}

void Head::OnVerify(const Origin& origin) {
  if (!open_) {
    replies_.Resend(origin);
    return;
  }
  verifying_[++verifications_] = {origin};
  replica_.Verify(verifications_);
}

void Head::OnVerified(std::uint64_t number, std::span<const replication::Digest> digests) {
  if (auto verification = verifying_.extract(number)) {
    replies_.Verified(verification.mapped().origin, digests);
  }
}

void Head::OnMapChanged(std::span<const SessionId> ended) {
  if (!open_) return;
  editor_.OnMapChanged();
  for (const SessionId session : ended) state_.DropSession(session);
  for (auto entry = rounds_.begin(); entry != rounds_.end();) {
    const bool dropped = map_.Find(entry->first) == nullptr;
    entry->second.DropIf(
        [&](const Write& write) { return dropped || map_.Find(write.session) == nullptr; },
        [&](const Origin& origin) {
          replies_.Refuse(origin, dropped ? TableDropped() : SessionEnded());
        });
    if (dropped) {
      entry = rounds_.erase(entry);
      continue;
    }
    RunRounds(entry->first, state_.Open(entry->first, map_));
    ++entry;
  }
  Wake({});
}

void Head::OnClientGone(ConnectionId connection) {
  editor_.captures().OnClientGone(connection);
  const auto gone = [&](const Origin& origin) { return origin.connection == connection; };
  std::erase_if(parked_, [&](const Parked& parked) { return gone(parked.read.origin); });
  for (auto& [table, rounds] : rounds_) {
    rounds.DropIf([&](const Write& write) { return gone(write.origin); },
                  [&](const Origin& origin) { replies_.Resend(origin); });
  }
  // These would pile up, a set for each reconnection, while the chain cannot commit or fetch.
  std::erase_if(uncommitted_, [&](const Uncommitted& held) { return gone(held.outcome.origin); });
  std::erase_if(early_, [&](const std::variant<Write, Read>& slice) {
    return std::visit([&](const auto& either) { return gone(either.origin); }, slice);
  });
}

std::uint64_t Head::lag_deltas() const {
  const DeltaIndex latest = replica_.Latest();
  return Raw(latest) - Raw(std::min(replica_.committed(), latest));
}

void Head::OnTick(Duration elapsed) {
  budget_.OnTick(elapsed);
  const bool advanced =
      std::exchange(committed_at_tick_, replica_.committed()) != replica_.committed();
  lag_ = advanced || lag_deltas() == 0 ? Duration{} : lag_ + elapsed;
  if (Stuck() && replies_.Overbooked()) RecallReads();
  if (open_) editor_.OnTick(elapsed, budget_.Free());
  for (Parked& parked : parked_) {
    if (parked.wait.Tick()) replies_.Waiting(parked.read.origin, parked.wait.blocker());
  }
  for (auto& [table, rounds] : rounds_) rounds.OnTick();
  for (auto entry = verifying_.begin(); entry != verifying_.end();) {
    if (++entry->second.ticks < kVerifyTicksMax) {
      ++entry;
      continue;
    }
    replies_.Resend(entry->second.origin);
    entry = verifying_.erase(entry);
  }
}

void Head::BeforeCut() {
  if (open_ || !replica_.serving()) return;
  open_ = true;
  std::vector<SessionId> ended;
  for (const auto& [table, shard] : state_.shards()) {
    for (const auto& [session, record] : shard.sessions) {
      if (map_.Find(session) == nullptr) ended.push_back(session);
    }
  }
  OnMapChanged(ended);
  for (std::variant<Write, Read>& slice : std::exchange(early_, {})) {
    if (Write* write = std::get_if<Write>(&slice)) {
      OnWrite(std::move(*write));
    } else {
      OnRead(std::move(std::get<Read>(slice)));
    }
  }
}

void Head::AfterCommit() {
  budget_.AfterCommit();
  while (!uncommitted_.empty() && uncommitted_.front().index <= replica_.committed()) {
    replies_.Finish(std::move(uncommitted_.front().outcome));
    uncommitted_.pop_front();
  }
}

void Head::Resign() {
  const auto send_away = [&](const Origin& origin) { replies_.NotHead(origin); };
  for (const Uncommitted& held : std::exchange(uncommitted_, {})) send_away(held.outcome.origin);
  for (auto& [table, rounds] : rounds_) rounds.DropIf([](const Write&) { return true; }, send_away);
  for (const Parked& parked : std::exchange(parked_, {})) send_away(parked.read.origin);
  for (const auto& [number, verification] : std::exchange(verifying_, {}))
    send_away(verification.origin);
  for (const std::variant<Write, Read>& slice : std::exchange(early_, {})) {
    std::visit([&](const auto& either) { send_away(either.origin); }, slice);
  }
}

}  // namespace cr::server
