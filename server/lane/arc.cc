#include "server/lane/arc.h"

#include <xxhash.h>

#include <algorithm>

#include "core/base/log.h"
#include "core/base/probe.h"

namespace cr::server {
namespace {

// A joiner that is over its memory limit takes pages this slowly, so that heads can move rows out.
// It does not stop, since the memory may be in arcs that nobody leads for it.
constexpr Duration kCreditIntervalWhenOver = std::chrono::milliseconds(250);
constexpr std::size_t kColdDigestsMax = 4;

}  // namespace

Arc::Arc(ArcId id, StoredArc stored, ArcContext& context)
    : id_(id),
      context_(context),
      state_(std::move(stored.state)),
      replica_(*this, stored.position, stored.committed, stored.manifest.complete != 0),
      entry_(context.journal.Add(id, *this, stored.manifest, stored.position)),
      replica_reader_(
          state_, replica_, context.replica_reads, Waker(),
          [this](ServerId to, replication::Message message) { Send(to, std::move(message)); },
          [this](Read read) {
            head_ ? head_->OnRead(std::move(read)) : context_.replies.Resend(read.origin);
          }),
      copy_(state_, context.cold_reader, context.tuning.page_bytes, Waker()),
      missed_(id, context.journal.missed_deltas()) {}

Holding Arc::holding() const {
  if (!entry_.complete()) return entry_.old_copy().value_or(Holding{});
  return {true, context_.journal.Lossless(entry_), replica_.position(), replica_.known_committed()};
}

bool Arc::Revive(Epoch epoch) {
  if (const std::optional<Holding> old = entry_.old_copy()) {
    Log(LogLevel::kWarning, "arc {} starts again from its old copy", Raw(id_));
    if (!context_.journal.RestoreOldCopy(entry_, context_.map).ok()) return false;
    replica_.StartAt(old->position);
    return true;
  }
  Log(LogLevel::kWarning, "arc {} starts again with no rows", Raw(id_));
  Reached(Probe::kArcStartedEmpty);
  const Position start{epoch, {}};
  context_.journal.StartEmpty(entry_, start);
  replica_.StartAt(start);
  return true;
}

void Arc::Reconfigure() {
  const Chain& chain = context_.map.chain(id_);
  const Member& self = context_.self;
  const Member* me = chain.Find(self.server);
  const bool in_sync = me != nullptr && *me == self;
  if (in_sync && !entry_.complete() && !Revive(chain.epoch)) return;
  if (in_sync) context_.journal.MarkLossless(entry_);
  // A replica with committed deltas that the revived chain lacks stays out of the chain, since
  // joining would overwrite the only copy of those deltas.
  const bool held_back = !in_sync && chain.RevivalLacking(holding().committed) != nullptr;
  if (held_back) Reached(Probe::kUpdatesHeldBack);

  // Switching the tracker loses no uncut change: the replica cuts a delta if the members have
  // changed, and the journal has already cut one if the durability has.
  Touch().Reconfigure(chain, held_back ? ServerId{} : self.server, self.incarnation,
                      context_.map.settings().min_copies);
  replica_reader_.Reconfigure(chain, self.server);
  KeepMissedDeltas(chain);
  state_.Track(Tracker::kDelta, replica_.head() && (chain.members.size() > 1 || missed_.keeping() ||
                                                    context_.journal.logs_deltas()));

  if (!replica_.head()) {
    Resign();
  } else if (!head_) {
    head_.emplace(id_, state_, replica_,
                  Head::Shared{context_.map, context_.tuning, context_.replies, context_.counters,
                               context_.memory, context_.overflowed, context_.missing_pushes,
                               context_.cold_reader},
                  Waker());
  }
  if (self.server != ServerId{} && me == nullptr) ReleaseUnusedRows(chain, held_back);
}

// A member returns behind the chain's last one, so that one keeps what the absent member misses.
void Arc::KeepMissedDeltas(const Chain& chain) {
  const ClusterMap& map = context_.map;
  const Member* me = chain.Find(context_.self.server);
  const std::size_t in_sync = chain.InSyncCount();
  const bool absent = me != nullptr && me->in_sync && in_sync < map.settings().replicas &&
                      in_sync < map.servers.size();
  if (!absent) missed_.StopKeeping();
  const bool last = absent && me == &chain.members[in_sync - 1];
  // Deltas that were given up are not kept again for the same absence.
  if (!std::exchange(members_absent_, last) && last) {
    missed_.Keep(replica_.position(), state_.ImageBytes() + state_.ColdBytes());
  }
}

void Arc::Resign() {
  if (head_) head_->Resign();
  head_.reset();
}

// Frees the rows of an arc whose chain this server is not in, once nobody can need them.
void Arc::ReleaseUnusedRows(const Chain& chain, bool held_back) {
  // A partial copy is useless, and may have been abandoned because memory ran short.
  if (!entry_.complete() && replica_.position() != Position{}) {
    Wipe();
    replica_.Forget();
  }
  // Until its chain is full again, a removed member's rows may be all that an operator has left.
  const auto alive = [&](const Member& member) {
    return member.in_sync && context_.map.Alive(member);
  };
  if (held_back || holding().position == Position{} ||
      std::ranges::find(chain.target, context_.self.server) != chain.target.end() ||
      std::ranges::count_if(chain.members, alive) < context_.map.settings().replicas) {
    return;
  }
  context_.journal.Erase(entry_);
  replica_.Forget();
}

void Arc::OnTableChanged(TableId table) {
  if (context_.map.Find(table) == nullptr) context_.journal.DropColdRows(entry_, table);
  if (state_.OnTableChanged(table, context_.map)) context_.journal.Compact(entry_);
}

Status Arc::OnMessage(ServerId from, replication::Message message) {
  Touch();
  if (replica_reader_.OnMessage(from, message)) return Ok();
  return replica_.OnMessage(from, std::move(message));
}

void Arc::OnReplicaRead(Read read) {
  replica_reader_.OnRead(std::move(read));
  if (replica_reader_.wants_turn()) Touch();
}

replication::Replica& Arc::Touch() {
  if (!std::exchange(touched_, true)) context_.touched.push_back(this);
  return replica_;
}

Head* Arc::TouchHead() {
  Touch();
  return head();
}

void Arc::EndTurn() {
  if (head_) head_->BeforeCut();
  if (state_.TakeColdChanged()) context_.journal.NoteColdChanges(entry_);
  replica_.EndTurn();
  if (!replica_.owes_credit()) since_credit_ = {};
  if (head_) head_->AfterCommit();
  replica_reader_.EndTurn();
  touched_ = false;
}

void Arc::OnTick(Duration elapsed) {
  context_.disk_full ? missed_.StopKeeping() : missed_.OnTick(elapsed);
  // A read for a copy that has been broken off would keep every later layer of cold rows.
  if (!replica_.feeding() && copy_.next_is_read()) copy_.Rewind();
  if (replica_.owes_credit()) {
    since_credit_ += elapsed;
    Touch();
  }
  replica_reader_.OnTick(elapsed);
  if (replica_reader_.wants_turn()) Touch();
  if (!head_) return;
  const auto running = [](const auto& entry) { return !entry.second->value(); };
  head_->OnTick(elapsed, std::ranges::any_of(cold_digests_, running));
  if (state_.HasUncutChanges()) Touch();
}

bool Arc::AnnounceCommits() {
  if (!replica_.AnnounceCommits()) return false;
  context_.journal.NoteCommitted(entry_, replica_.known_committed());
  missed_.OnCommitted(replica_.known_committed());
  return true;
}

Status Arc::Apply(const Bytes& body) {
  const Status applied = state_.Apply(body, context_.map);
  context_.memory.NoteGrowth(2 * body.size());
  return applied;
}

void Arc::Wipe() {
  sealed_.reset();
  context_.journal.Wipe(entry_, replica_.position(), replica_.known_committed());
}

bool Arc::ReadyForPages() const {
  return !entry_.old_copy_in_memory() && !context_.journal.cold_backlogged() &&
         !context_.disk_full &&
         (context_.memory.free_bytes() >= 0 || since_credit_ >= kCreditIntervalWhenOver);
}

void Arc::BeginCopy() {
  copy_.Rewind();
  ++context_.copies_sent;
}

bool Arc::BeginReplay(Position position) {
  copy_.Rewind();
  return missed_.BeginReplay(position, replica_.position());
}

bool Arc::PrepareNextPage() {
  return replica_.replaying() ? missed_.PrepareNext(Waker()) : copy_.Prepare();
}

std::optional<std::uint64_t> Arc::FinishDigest(std::uint64_t id) {
  for (const auto& [request, digest] : cold_digests_) {
    if (request == id) return digest->value();
  }
  return state_.TablesWithColdRecords().empty() ? std::optional<std::uint64_t>(0) : std::nullopt;
}

replication::Digest Arc::BeginDigest(std::uint64_t id) {
  // The latest comes first, since a new head uses the ids of an earlier one again.
  cold_digests_.emplace_front(
      id, context_.cold_reader.Digest(*state_.cold(), state_.TablesWithColdRecords(), Waker()));
  if (cold_digests_.size() > kColdDigestsMax) {
    cold_digests_.back().second->Cancel();
    cold_digests_.pop_back();
  }
  std::vector<TableId> tables;
  tables.reserve(context_.map.tables.size());
  for (const auto& [table, info] : context_.map.tables) tables.push_back(table);
  return {.contents = state_.Digest(),
          .tables = XXH3_64bits(tables.data(), tables.size() * sizeof(TableId))};
}

void Arc::Send(ServerId to, replication::Message message) { context_.peers.Send(to, id_, message); }

bool Arc::Hold(const replication::Delta& delta) {
  // A head that tracks no changes cuts deltas with no bodies.
  if (!replica_.head() || state_.tracking(Tracker::kDelta)) {
    missed_.Append(replica_.position(), delta);
  }
  return context_.journal.Hold(entry_, delta);
}

void Arc::OnCaughtUp(Epoch epoch) { context_.journal.Seal(entry_, epoch); }

void Arc::OnVerified(std::uint64_t number, std::span<const replication::Digest> digests) {
  if (head_) head_->OnVerified(number, digests);
}

Position Arc::Settle() {
  if (state_.HasUncutChanges()) Touch().Cut();
  return replica_.position();
}

void Arc::OnSealed(Epoch epoch) {
  sealed_ = epoch;
  context_.journal.NoteCommitted(entry_, replica_.known_committed());
  context_.news_for_manager = true;
}

}  // namespace cr::server
