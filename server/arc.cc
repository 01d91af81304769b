#include "server/arc.h"

#include <xxhash.h>

#include <algorithm>

#include "core/log.h"
#include "core/probe.h"

namespace cr::server {

Arc::Arc(ArcId id, StoredArc stored, ArcContext& context)
    : id_(id),
      context_(context),
      state_(std::move(stored.state)),
      replica_(*this, stored.position, stored.manifest.complete != 0),
      entry_(context.journal.Add(id, *this, stored.manifest, stored.position)) {}

void Arc::Reconfigure(ServerId self) {
  const Chain& chain = context_.map.chain(id_);
  const Member* me = chain.Find(self);
  const bool in_sync =
      me != nullptr && me->in_sync && me->incarnation == context_.identity.incarnation;

  if (in_sync && !complete()) {
    // The manager lists such a member only when an operator gives up on the arc's rows.
    Log(LogLevel::kWarning, "arc {} starts again with no rows", Raw(id_));
    Reached(Probe::kArcStartedEmpty);
    const Position start{chain.epoch, {}};
    state_.Clear();
    replica_.StartEmpty(start);
    context_.journal.StartEmpty(entry_, start);
  }
  if (in_sync) context_.journal.MarkWhole(entry_);

  // That leaves nothing uncut if the members change, and the journal has cut if the durability did.
  Touch().Reconfigure(chain, self, context_.identity.incarnation,
                      context_.map.settings().min_copies);
  state_.Track(Tracker::kDelta,
               replica_.head() && (chain.members.size() > 1 || context_.journal.logs_deltas()));

  if (!replica_.head()) {
    Resign();
  } else if (!head_) {
    head_.emplace(id_, state_, replica_,
                  Head::Shared{context_.map, context_.tuning, context_.replies, context_.room,
                               context_.overflowed});
  }
  if (Superfluous(chain, self)) {
    Wipe();
    replica_.Forget();
  }
}

void Arc::Resign() {
  if (head_) head_->Resign();
  head_.reset();
}

// Until its chain is full again, a removed member's rows may be all that an operator has left.
bool Arc::Superfluous(const Chain& chain, ServerId self) const {
  const auto alive = [&](const Member& member) {
    return member.in_sync && context_.map.Alive(member);
  };
  if (replica_.position() == Position{} || self == ServerId{} || chain.Find(self) != nullptr) {
    return false;
  }
  // Half a copy is of use to nobody, and may have been given up for lack of memory.
  if (!complete()) return true;
  return std::find(chain.target.begin(), chain.target.end(), self) == chain.target.end() &&
         std::count_if(chain.members.begin(), chain.members.end(), alive) >=
             context_.map.settings().replicas;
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

Status Arc::Apply(const Bytes& body) {
  const Status applied = state_.Apply(body, context_.map);
  context_.room.Spend(2 * body.size());
  return applied;
}

void Arc::Wipe() {
  state_.Clear();
  sealed_.reset();
  context_.journal.Wipe(entry_);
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
  context_.news_for_manager = true;
}

}  // namespace cr::server
