#include "server/lane/arc.h"

#include <xxhash.h>

#include <algorithm>

#include "core/base/log.h"
#include "core/base/probe.h"

namespace cr::server {

Arc::Arc(ArcId id, StoredArc stored, ArcContext& context)
    : id_(id),
      context_(context),
      state_(std::move(stored.state)),
      replica_(*this, stored.position, stored.committed, stored.manifest.complete != 0),
      entry_(context.journal.Add(id, *this, stored.manifest, stored.position)) {}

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
  state_.Track(Tracker::kDelta,
               replica_.head() && (chain.members.size() > 1 || context_.journal.logs_deltas()));

  if (!replica_.head()) {
    Resign();
  } else if (!head_) {
    head_.emplace(id_, state_, replica_,
                  Head::Shared{context_.map, context_.tuning, context_.replies, context_.counters,
                               context_.memory, context_.overflowed, context_.missing_pushes});
  }
  if (self.server != ServerId{} && me == nullptr) ReleaseUnusedRows(chain, held_back);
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
  if (state_.OnTableChanged(table, context_.map)) context_.journal.Compact(entry_);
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
  replica_.EndTurn();
  if (head_) head_->AfterCommit();
  touched_ = false;
}

void Arc::OnTick(Duration elapsed) {
  if (!head_) return;
  head_->OnTick(elapsed);
  if (state_.HasUncutChanges()) Touch();
}

bool Arc::AnnounceCommits() {
  if (!replica_.AnnounceCommits()) return false;
  context_.journal.NoteCommitted(entry_, replica_.known_committed());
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

void Arc::BeginCopy() {
  copy_ = {};
  ++context_.copies_sent;
}

std::optional<Bytes> Arc::NextCopyPage() {
  return state_.NextPage(copy_, context_.tuning.page_bytes);
}

replication::Digest Arc::MakeDigest() const {
  std::vector<TableId> tables;
  tables.reserve(context_.map.tables.size());
  for (const auto& [id, table] : context_.map.tables) tables.push_back(id);
  return {.contents = state_.Digest(),
          .tables = XXH3_64bits(tables.data(), tables.size() * sizeof(TableId))};
}

void Arc::Send(ServerId to, replication::Message message) { context_.peers.Send(to, id_, message); }

bool Arc::Hold(const replication::Delta& delta) { return context_.journal.Hold(entry_, delta); }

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
