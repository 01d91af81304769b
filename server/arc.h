#pragma once

#include <optional>
#include <vector>

#include "replication/replica.h"
#include "server/head.h"
#include "server/journal.h"
#include "server/peers.h"

namespace cr::server {

class Arc;

// What a lane's arcs share.
struct ArcContext {
  const ClusterMap& map;
  const Identity identity;
  const Tuning tuning;
  Journal& journal;
  Peers& peers;
  Replies& replies;
  Room room;

  std::vector<Arc*> touched;  // Those that need EndTurn.
  OverflowCounts overflowed;
  std::uint32_t copies_sent = 0;
  bool news_for_manager = false;
};

// One arc on one server: joins its state, its replica, its place in the journal and, while this
// server leads it, its head.
class Arc final : private replication::Host, private Journal::Source {
 public:
  Arc(ArcId id, StoredArc stored, ArcContext& context);

  // Takes its chain from the context's map.
  void Reconfigure(ServerId self);
  void OnTableChanged(TableId table);

  // Both arrange for EndTurn. The head is null where this server does not lead.
  replication::Replica& Touch();
  Head* TouchHead();
  void EndTurn();
  void OnTick(Duration elapsed);

  const replication::Replica& replica() const { return replica_; }
  Head* head() { return head_ ? &*head_ : nullptr; }
  bool leads() const { return head_.has_value(); }
  const ArcState& contents() const { return state_; }
  bool complete() const { return entry_.complete(); }
  bool whole() const { return context_.journal.Whole(entry_); }
  // Whether it is a joiner that the manager may mark in sync.
  bool synced() const { return replica_.joiner() && sealed_ == replica_.epoch(); }

 private:
  bool HasUncutChanges() const override { return state_.HasUncutChanges(); }
  Bytes TakeUncutChanges() override { return state_.TakeChanges(Tracker::kDelta); }
  Status Apply(const Bytes& body) override;
  void Wipe() override;
  void BeginCopy() override;
  std::optional<Bytes> NextCopyPage() override;
  replication::Digest MakeDigest() const override;
  std::int64_t FreeBytes() const override { return context_.room.free(); }
  void Send(ServerId to, replication::Message message) override;
  bool Hold(const replication::Delta& delta) override;
  void OnCaughtUp(Epoch epoch) override;
  void OnVerified(std::uint64_t number, std::span<const replication::Digest> digests) override;

  ArcState& state() override { return state_; }
  Position Settle() override;
  void OnHeld(DeltaIndex index) override { Touch().OnHeld(index); }
  void OnSealed(Epoch epoch) override;

  void Resign();
  bool Superfluous(const Chain& chain, ServerId self) const;

  const ArcId id_;
  ArcContext& context_;
  ArcState state_;
  replication::Replica replica_;
  Journal::Entry& entry_;
  std::optional<Head> head_;
  ArcState::Pass copy_;
  std::optional<Epoch> sealed_;
  bool touched_ = false;
};

}  // namespace cr::server
