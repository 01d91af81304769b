#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/base/status.h"
#include "core/map/cluster_map.h"
#include "replication/backlog.h"
#include "replication/message.h"

namespace cr::replication {

// The state that a Replica replicates, and its way to the network and the disk. No method may call
// back into the Replica.
class Host {
 public:
  virtual ~Host() = default;

  // Whether the head has applied pushes that are in no delta yet; and a body made of them.
  virtual bool HasUncutChanges() const = 0;
  virtual Bytes TakeUncutChanges() = 0;
  // Overwrites the state with a delta's or a page's body. Changes nothing if that is malformed.
  virtual Status Apply(const Bytes& body) = 0;
  // Empties the state for a copy. Earlier Holds are void. What the disk had stays there until the
  // copy is sealed, since the copy's source may yet be lost.
  virtual void Wipe() = 0;
  // False while the state from before a Wipe still takes memory, which the pages will need.
  virtual bool ReadyForPages() const = 0;
  // A pass over all clocks and rows, a page at a time; nothing once it is over.
  virtual void BeginCopy() = 0;
  virtual std::optional<Bytes> NextCopyPage() = 0;
  // With `contents` and `tables` set.
  virtual Digest MakeDigest() const = 0;

  virtual std::int64_t FreeBytes() const = 0;

  virtual void Send(ServerId to, Message message) = 0;
  // Makes an applied delta as durable as the cluster asks. Returns true if it already is; if not,
  // Replica::OnHeld follows.
  virtual bool Hold(const Delta& delta) = 0;
  // A joiner has the whole state in memory. Once that is durable it may report `epoch`.
  virtual void OnCaughtUp(Epoch epoch) = 0;
  virtual void OnVerified(std::uint64_t number, std::span<const Digest> digests) = 0;
};

// One server's part in one arc's chain.
//
// Each epoch comes to life from the head down. The head first fetches what any in-sync member has
// beyond it; then each member brings its successor level with itself, and tells it so. From then on
// all that a member has, those before it have too, so it may forget a delta as soon as those after
// it hold it, and the next head can still find whatever it lacks.
class Replica {
 public:
  // `usable` is false if the host's state is not all there.
  Replica(Host& host, Position position, Position known_committed, bool usable);

  // Takes the arc's chain from a new map. `self` may be in it or not.
  void Reconfigure(const Chain& chain, ServerId self, Incarnation incarnation,
                   std::uint32_t min_copies);
  // An error is the peer's mistake, and has changed nothing.
  Status OnMessage(ServerId from, Message message);
  // Our connection to `peer` was made anew, so what we sent on the old one may be lost.
  void OnLinkReset(ServerId peer);
  void OnHeld(DeltaIndex index) { held_ = std::max(held_, index); }
  // Commits, cuts and acknowledges, after any calls of the above and any pushes.
  void EndTurn();

  // Cuts a delta of any uncut changes, whatever the window. Rows must not leave the head in any
  // other form before this: with no clock that says they were applied, a retry would double them.
  void Cut();

  // Whether the joiner has credit for a page; and sending one, which returns its size.
  bool CanFeed() const;
  std::size_t Feed();
  bool feeding() const { return downstream_ == Downstream::kCopying; }

  // At a serving head: has every in-sync member digest the same index. A change of epoch or a
  // broken link loses the answer.
  void Verify(std::uint64_t number);

  // Tells those behind of known_committed(), if that has changed. Returns whether it had.
  bool AnnounceCommits();

  // For one that is no member: the host has emptied its state, and there is none to speak of; or
  // it has replaced its state with one that an operator has made the start of a new history.
  void Forget();
  void StartAt(Position position);

  Epoch epoch() const { return epoch_; }
  Position position() const { return backlog_.last(); }
  bool head() const { return head_; }
  bool joiner() const { return member_ && !in_sync_; }
  // Whether it is the head, and has all that was ever committed.
  bool serving() const { return head_ && upstream_ == Upstream::kCurrent; }
  // At a serving head: the delta that holds, or will hold, all that has been applied.
  DeltaIndex Latest() const;
  DeltaIndex committed() const { return committed_; }
  // The last of this replica's deltas that it knows to have committed, in any epoch. What follows
  // may be dropped when the chain is revived without it, but this may not.
  Position known_committed() const { return known_committed_; }
  // The least free memory of the members after this one, as last heard.
  std::int64_t free_behind() const { return free_behind_; }

 private:
  // Whether, in this epoch, we have all that those before us have. A head has once it has fetched.
  enum class Upstream { kWaiting, kCopying, kCurrent };
  enum class Downstream { kIdle, kProbing, kCopying, kStreaming };

  Status FromPredecessor(Message message);
  Status FromSuccessor(const Message& message);
  Status OnFetch(ServerId from, Position position);
  Status OnFetched(ServerId from, Message message);
  Status OnHave(const Message& message);
  Status OnVerify(std::uint64_t number, const Bytes& digests);

  Status Accept(Delta delta);
  void Record(Delta delta);
  void BecomeCurrent();
  void Probe();
  void Advance();
  void Send(ServerId to, Kind kind, Position position = {}, std::uint64_t number = 0,
            Bytes body = {});
  bool linked() const {
    return downstream_ == Downstream::kCopying || downstream_ == Downstream::kStreaming;
  }

  Host& host_;
  Backlog backlog_;
  bool usable_;
  DeltaIndex held_;
  DeltaIndex committed_{};
  Position known_committed_;
  Position announced_;
  std::int64_t free_behind_ = kNoLimit;

  // Our place in the current epoch.
  Epoch epoch_{};
  ServerId self_{};
  ServerId first_{};  // The head.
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
  std::vector<ServerId> fetching_;
  Position served_from_;  // At a serving head, every later delta is of this epoch.
  std::optional<DeltaIndex> successor_holds_;
  std::optional<DeltaIndex> all_hold_;  // We and all after us.
  std::optional<DeltaIndex> ack_sent_;
  int level_sent_ = 0;
  int pages_in_flight_ = 0;
  int pages_unacknowledged_ = 0;
};

}  // namespace cr::replication
