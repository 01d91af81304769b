#pragma once

#include <deque>
#include <optional>
#include <set>
#include <vector>

#include "replication/replica.h"
#include "server/head/head.h"
#include "server/journal/journal.h"
#include "server/lane/copy_source.h"
#include "server/lane/peers.h"
#include "server/reads/replica_reader.h"

namespace cr::server {

class Arc;

// The objects and the state that a lane's arcs share.
struct ArcContext {
  const ClusterMap& map;
  const Identity identity;
  const Tuning tuning;
  Journal& journal;
  Peers& peers;
  Replies& replies;
  RequestCounters& counters;
  ColdReader& cold_reader;
  LaneMemory memory;
  ReplicaReads replica_reads;

  std::vector<Arc*> touched;  // The arcs that need EndTurn in this turn.
  OverflowCounts overflowed;
  std::uint32_t copies_sent = 0;
  bool news_for_manager = false;
  bool disk_full = false;
  // This process as a member of chains. It is empty until the manager has accepted this start, so
  // that a server on a copied folder never takes itself for the original.
  Member self;
  std::set<ArcId> missing_pushes;  // The arcs that lack a push which was once acknowledged.
  BodySlab delta_slab;
};

// One arc on one server: joins its state, its replica, its place in the journal and, while this
// server leads it, its head.
class Arc final : private replication::Host, private Journal::Source {
 public:
  Arc(ArcId id, StoredArc stored, ArcContext& context);

  // Takes up the arc's chain from the context's map.
  void Reconfigure();
  void OnTableChanged(TableId table);
  Status OnMessage(ServerId from, replication::Message message);
  // Takes a pull with a max_age. The replica must be in sync.
  void OnReplicaRead(Read read);

  // Both schedule EndTurn for this turn. TouchHead returns null unless this server leads the arc.
  replication::Replica& Touch();
  Head* TouchHead();
  void EndTurn();
  void OnTick(Duration elapsed);
  // Passes news of commits to the disk and down the chain. Returns whether there was any.
  bool AnnounceCommits();

  // Returns whether the joiner's next page is at hand, and otherwise reads it from the disk. The
  // replica must be feeding.
  bool PrepareNextPage();
  // Whether that page has been read, and so takes memory until it is sent.
  bool next_page_is_read() const { return copy_.next_is_read() || missed_.next_is_in_memory(); }

  const replication::Replica& replica() const { return replica_; }
  Head* head() { return head_ ? &*head_ : nullptr; }
  bool leads() const { return head_.has_value(); }
  ArcState& contents() { return state_; }
  const ArcState& contents() const { return state_; }
  Holding holding() const;
  // Whether this replica is a joiner that the manager may mark in sync.
  bool synced() const { return replica_.joiner() && sealed_ == replica_.epoch(); }

 private:
  bool HasUncutChanges() const override { return state_.HasUncutChanges(); }
  Bytes TakeUncutChanges() override { return state_.TakeDelta(context_.delta_slab); }
  Status Apply(const Bytes& body) override;
  void Wipe() override;
  bool ReadyForPages() const override;
  void BeginCopy() override;
  std::optional<Bytes> NextCopyPage() override { return copy_.NextPage(); }
  bool BeginReplay(Position position) override;
  std::vector<replication::Delta> NextMissedDeltas() override { return missed_.NextDeltas(); }
  replication::Digest BeginDigest(std::uint64_t id) override;
  std::optional<std::uint64_t> FinishDigest(std::uint64_t id) override;
  bool DiskFull() const override { return context_.disk_full; }
  std::int64_t FreeBytes() const override { return context_.memory.free_bytes(); }
  void Send(ServerId to, replication::Message message) override;
  bool Hold(const replication::Delta& delta) override;
  void OnCaughtUp(Epoch epoch) override;
  void OnVerified(std::uint64_t number, std::span<const replication::Digest> digests) override;

  ArcState& state() override { return state_; }
  Position Settle() override;
  void OnHeld(DeltaIndex index) override { Touch().OnHeld(index); }
  void OnSealed(Epoch epoch) override;
  void OnOldCopySaved() override { Touch(); }

  ColdReader::Wake Waker() {
    return [this] { Touch(); };
  }
  void KeepMissedDeltas(const Chain& chain);
  void Resign();
  // Makes an incomplete arc usable, after an operator has revived the chain from this server.
  // Returns false if the disk failed.
  bool Revive(Epoch epoch);
  void ReleaseUnusedRows(const Chain& chain, bool held_back);

  const ArcId id_;
  ArcContext& context_;
  ArcState state_;
  replication::Replica replica_;
  Journal::Entry& entry_;
  ReplicaReader replica_reader_;
  std::optional<Head> head_;
  CopySource copy_;
  MissedDeltas missed_;
  bool members_absent_ = false;
  Duration since_credit_{};  // Since this joiner last owed no credit for pages.
  std::deque<std::pair<std::uint64_t, std::shared_ptr<ColdDigest>>> cold_digests_;  // By request.
  std::optional<Epoch> sealed_;
  bool touched_ = false;
};

}  // namespace cr::server
