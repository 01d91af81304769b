#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/base/status.h"
#include "core/map/cluster_map.h"
#include "replication/backlog.h"
#include "replication/message.h"

namespace cr::replication {

// The state that a Replica replicates, and the Replica's way to the network and the disk. No method
// may call back into the Replica.
class Host {
 public:
  virtual ~Host() = default;

  // Whether the head has applied pushes that are in no delta yet.
  virtual bool HasUncutChanges() const = 0;
  // Returns the body of a delta that holds those pushes.
  virtual Bytes TakeUncutChanges() = 0;
  // Overwrites the state with the body of a delta or a page. A malformed body changes nothing.
  virtual Status Apply(const Bytes& body) = 0;
  // Empties the state for a copy. OnHeld must not follow for any earlier Hold. The disk keeps the
  // old copy until the new one is sealed, because the new copy's source may yet be lost.
  virtual void Wipe() = 0;
  // False while the host has no memory for more pages of a copy.
  virtual bool ReadyForPages() const = 0;
  // A copy is a pass over all clocks and rows. NextCopyPage returns nothing once the pass is over.
  virtual void BeginCopy() = 0;
  virtual std::optional<Bytes> NextCopyPage() = 0;
  // Returns whether the host has kept all deltas after `position`, which is behind its own. If so,
  // NextMissedDeltas gives them in order, a page at a time, or none if it has since given them up.
  virtual bool BeginReplay(Position position) = 0;
  virtual std::vector<Delta> NextMissedDeltas() = 0;
  // Sets only `contents` and `tables`, from what is in memory, and begins to digest the rest.
  virtual Digest BeginDigest(std::uint64_t id) = 0;
  // Returns what the rest adds to `contents`, once that is known.
  virtual std::optional<std::uint64_t> FinishDigest(std::uint64_t id) = 0;

  virtual std::int64_t FreeBytes() const = 0;
  virtual bool DiskFull() const = 0;

  virtual void Send(ServerId to, Message message) = 0;
  // Makes an applied delta as durable as the cluster's settings ask. Returns true if the delta
  // already is that durable. Otherwise the host calls Replica::OnHeld later.
  virtual bool Hold(const Delta& delta) = 0;
  // This joiner has the complete state in memory. Once the state is durable, the host may tell the
  // manager that the joiner has caught up in `epoch`.
  virtual void OnCaughtUp(Epoch epoch) = 0;
  virtual void OnVerified(std::uint64_t id, std::span<const Digest> digests) = 0;
};

// One server's part in one arc's chain.
//
// Each epoch starts at the head and spreads downstream. The head first fetches the deltas that any
// in-sync member has beyond it. Then each member in turn sends its successor what the successor
// lacks, followed by CaughtUp.
//
// Invariant: once a member has caught up in this epoch, every member upstream has all of its
// deltas. So it may drop a delta that all downstream members have acknowledged: no new head can
// need it.
class Replica {
 public:
  // `has_complete_state` is false if the host has only part of the arc, such as half a copy.
  Replica(Host& host, Position position, Position known_committed, bool has_complete_state);

  // Takes the arc's chain from a new map. `self` need not be a member.
  void Reconfigure(const Chain& chain, ServerId self, Incarnation incarnation,
                   std::uint32_t min_copies);
  // An error means that the peer made a mistake. The message has then changed nothing.
  Status OnMessage(ServerId from, Message message);
  // The connection to `peer` was made anew, so messages sent on the old one may be lost.
  void OnLinkReset(ServerId peer);
  void OnHeld(DeltaIndex index) { held_ = std::max(held_, index); }
  // Commits, cuts and acknowledges. Call it after any of the calls above, and after any push.
  void EndTurn();

  // Cuts a delta of any uncut changes, even if the window is full. Call it before rows leave the
  // head in any other form: without the clock that says that a push was applied, a retry of the
  // push would be applied again.
  void Cut();

  // Whether this replica is sending a joiner its state, or the deltas that the joiner missed.
  bool feeding() const { return downstream_ == Downstream::kCopying || replaying(); }
  bool replaying() const { return downstream_ == Downstream::kReplaying; }
  // Whether this joiner owes its predecessor the credit for a page.
  bool owes_credit() const { return pages_unacknowledged_ > 0; }
  // Whether there is also credit for another page.
  bool CanFeed() const;
  // Sends the joiner its next page and returns the page's size. Requires CanFeed().
  std::size_t Feed();

  // Has every in-sync member digest its state at the same index. Requires serving(). After a change
  // of epoch or a broken link, Host::OnVerified may never follow.
  void Verify(std::uint64_t id);

  // Tells the successor of known_committed(), if that has changed. Returns whether it had.
  bool AnnounceCommits();

  // The host has emptied its state. The replica must not be a member.
  void Forget();
  // The host has replaced its state with one that an operator made the start of a new history.
  void StartAt(Position position);

  Epoch epoch() const { return epoch_; }
  Position position() const { return backlog_.last(); }
  bool head() const { return head_; }
  bool joiner() const { return member_ && !in_sync_; }
  bool in_sync() const { return in_sync_; }
  // Whether this replica has had, in this epoch, all that the members upstream had.
  bool caught_up() const { return upstream_ == Upstream::kCaughtUp; }
  // Whether this replica is the head, and has every delta that was ever committed.
  bool serving() const { return head_ && upstream_ == Upstream::kCaughtUp; }
  // At a serving head, the delta that holds, or will hold, everything applied so far.
  DeltaIndex Latest() const;
  DeltaIndex committed() const { return committed_; }
  // The last of this replica's deltas that it knows to have committed, in any epoch. A revival of
  // the chain from another replica may drop later deltas, but must not silently drop this one.
  Position known_committed() const { return known_committed_; }
  // The least free memory among the downstream members, as last reported.
  std::int64_t free_behind() const { return downstream_free_bytes_; }
  // Whether this member, or one downstream, has too little disk left.
  bool disk_full() const { return downstream_disk_full_ || host_.DiskFull(); }

 private:
  // Whether this replica has, in this epoch, everything that the upstream members have. A head has
  // caught up once it has fetched.
  enum class Upstream { kWaiting, kCopying, kCaughtUp };
  // What this replica is doing for its successor.
  enum class Downstream { kIdle, kProbing, kCopying, kReplaying, kStreaming };

  Status Handle(ServerId from, FetchRequest request);
  Status Handle(ServerId from, FetchedDelta fetched);
  Status Handle(ServerId from, FetchDone done);
  Status Handle(ServerId from, ProbeRequest request);
  Status Handle(ServerId from, ProbeReply reply);
  Status Handle(ServerId from, ForwardedDelta forwarded);
  Status Handle(ServerId from, Ack ack);
  Status Handle(ServerId from, Committed committed);
  Status Handle(ServerId from, CopyBegin begin);
  Status Handle(ServerId from, const CopyPage& page);
  Status Handle(ServerId from, ReplayedDelta replayed);
  Status Handle(ServerId from, PageAck ack);
  Status Handle(ServerId from, CaughtUp caught_up);
  Status Handle(ServerId from, VerifyRequest request);
  Status Handle(ServerId from, VerifyReply reply);
  static Status Handle(ServerId /*from*/, const MarkRequest& /*request*/) { return Ok(); }
  static Status Handle(ServerId /*from*/, MarkReply /*reply*/) { return Ok(); }

  Status ApplyDelta(Delta delta);
  void ForwardAndHold(Delta delta);
  void BecomeCaughtUp();
  void ProbeSuccessor();
  void AdvanceCommit();
  void AddDigest(VerifyRequest request);
  void ReturnDigests(VerifyReply reply);
  void SendFinishedDigests();
  std::size_t Replay();
  void EndCatchUp();
  void Send(ServerId to, Message::Content content);
  bool FetchingFrom(ServerId member) const;
  bool takes_deltas() const { return has_complete_state_ || upstream_ == Upstream::kCopying; }
  bool forwards_deltas() const {
    return downstream_ == Downstream::kCopying || downstream_ == Downstream::kStreaming;
  }

  Host& host_;
  Backlog backlog_;
  bool has_complete_state_;
  DeltaIndex held_;
  DeltaIndex committed_{};
  Position known_committed_;
  Position announced_;
  std::int64_t downstream_free_bytes_ = kNoLimit;
  bool downstream_disk_full_ = false;

  // This replica's place in the current epoch.
  Epoch epoch_{};
  ServerId self_{};
  ServerId head_server_{};
  ServerId predecessor_{};
  ServerId successor_{};
  bool member_ = false;
  bool head_ = false;
  bool in_sync_ = false;
  bool successor_in_sync_ = false;
  bool enough_copies_ = false;

  // Progress in the current epoch.
  Upstream upstream_ = Upstream::kWaiting;
  Downstream downstream_ = Downstream::kIdle;
  std::vector<ServerId> fetching_from_;
  Position served_from_;  // At a serving head, every later delta was born in this epoch.
  std::optional<DeltaIndex> successor_holds_;
  std::optional<DeltaIndex> all_hold_;  // Held by this replica and by every member downstream.
  std::optional<DeltaIndex> ack_sent_;
  int memory_level_sent_ = 0;
  bool disk_full_sent_ = false;
  std::vector<VerifyReply> unfinished_digests_;  // These lack the part on this member's disk.
  int pages_in_flight_ = 0;                      // Sent to the successor.
  int pages_unacknowledged_ = 0;                 // Received from the predecessor.
};

}  // namespace cr::replication
