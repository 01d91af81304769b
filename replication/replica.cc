#include "replication/replica.h"

#include <algorithm>

#include "core/base/checksum.h"
#include "core/base/probe.h"

namespace cr::replication {
namespace {

// Pushes that arrive while the window is full share the next delta.
constexpr std::uint64_t kDeltasInFlightMax = 2;
constexpr int kPagesInFlightMax = 2;
// The head asks again for digests that are dropped.
constexpr std::size_t kUnfinishedDigestsMax = 4;

Status OutOfPlace(std::string_view what) {
  return Fail(Code::kInvalidArgument, "{} is out of place in the chain", what);
}

}  // namespace

Replica::Replica(Host& host, Position position, Position known_committed, bool has_complete_state)
    : host_(host),
      backlog_(position),
      has_complete_state_(has_complete_state),
      held_(position.index),
      known_committed_(known_committed) {}

void Replica::Reconfigure(const Chain& chain, ServerId self, Incarnation incarnation,
                          std::uint32_t min_copies) {
  enough_copies_ = chain.InSyncCount() >= min_copies;
  if (chain.epoch == epoch_) return;

  // Applied changes belong to the old epoch, in which only this head numbers the deltas. If they
  // stayed uncut, a deposed head would have the same position as the members that lack them.
  if (host_.HasUncutChanges()) Reached(Probe::kCutOnNewEpoch);
  Cut();
  const bool was_serving = serving();

  const Member* me = chain.Find(self);
  member_ = me != nullptr && me->incarnation == incarnation;
  in_sync_ = member_ && me->in_sync;
  head_ = member_ && me == &chain.members.front();
  const Member* next = member_ && me != &chain.members.back() ? me + 1 : nullptr;
  epoch_ = chain.epoch;
  self_ = self;
  head_server_ = member_ ? chain.members.front().server : ServerId{};
  predecessor_ = member_ && !head_ ? (me - 1)->server : ServerId{};
  successor_ = next != nullptr ? next->server : ServerId{};
  successor_in_sync_ = next != nullptr && next->in_sync;

  upstream_ = Upstream::kWaiting;
  downstream_ = Downstream::kIdle;
  fetching_from_.clear();
  pages_unacknowledged_ = 0;
  successor_holds_ = all_hold_ = ack_sent_ = std::nullopt;
  unfinished_digests_.clear();
  if (successor_ == ServerId{}) {
    downstream_free_bytes_ = kNoLimit;
    downstream_disk_full_ = false;
  }
  if (!in_sync_) backlog_.Reset(position());
  if (!head_ || !was_serving) committed_ = {};
  if (!head_) return;

  // A head that stays the head lacks nothing: no other head can have served without fetching from
  // it.
  if (!was_serving) {
    for (const Member& member : chain.members) {
      if (member.in_sync && member.server != self) fetching_from_.push_back(member.server);
    }
  }
  for (const ServerId member : fetching_from_) Send(member, FetchRequest{position()});
  if (fetching_from_.empty()) BecomeCaughtUp();
}

Status Replica::OnMessage(ServerId from, Message message) {
  // A sender in another epoch has an older map, and will hear of the newer one.
  if (message.epoch != epoch_ || !member_) return Ok();
  return std::visit([&](auto& content) { return Handle(from, std::move(content)); },
                    message.content);
}

Status Replica::Handle(ServerId from, FetchRequest request) {
  if (from != head_server_ || !in_sync_) return OutOfPlace("a fetch");
  backlog_.ForEachAfter(request.after.index,
                        [&](const Delta& delta) { Send(from, FetchedDelta{delta}); });
  Send(from, FetchDone{position()});
  return Ok();
}

Status Replica::Handle(ServerId from, FetchedDelta fetched) {
  if (!FetchingFrom(from)) return OutOfPlace("a fetched delta");
  // Several members may send the same delta.
  if (fetched.delta.position.index <= position().index) return Ok();
  Reached(Probe::kDeltaFetched);
  return ApplyDelta(std::move(fetched.delta));
}

Status Replica::Handle(ServerId from, FetchDone done) {
  if (!FetchingFrom(from) || done.member_position.index > position().index) {
    return OutOfPlace("the end of a fetch");
  }
  std::erase(fetching_from_, from);
  if (fetching_from_.empty()) BecomeCaughtUp();
  return Ok();
}

Status Replica::Handle(ServerId from, ProbeRequest) {
  if (from != predecessor_) return OutOfPlace("a probe");
  // The predecessor starts over, so a copy in progress will never be finished.
  if (upstream_ == Upstream::kCopying) upstream_ = Upstream::kWaiting;
  ack_sent_.reset();
  pages_unacknowledged_ = 0;
  Send(predecessor_, ProbeReply{position(), has_complete_state_});
  return Ok();
}

Status Replica::Handle(ServerId from, ProbeReply reply) {
  if (from != successor_ || downstream_ != Downstream::kProbing) {
    return OutOfPlace("the reply to a probe");
  }
  announced_ = {};
  if (reply.has_complete_state && backlog_.CanResendFrom(reply.position)) {
    backlog_.ForEachAfter(reply.position.index, [&](const Delta& delta) {
      Reached(Probe::kDeltaResent);
      Send(successor_, ForwardedDelta{delta});
    });
    if (!successor_in_sync_) Reached(Probe::kCopySkipped);
    EndCatchUp();
    return Ok();
  }
  if (successor_in_sync_) {
    return Fail(Code::kDataLoss,
                "server {} is listed in sync, but its delta {} of epoch {} is not ours",
                Raw(successor_), Raw(reply.position.index), Raw(reply.position.birth));
  }
  pages_in_flight_ = 0;
  if (reply.has_complete_state && host_.BeginReplay(reply.position)) {
    Reached(Probe::kMissedDeltasReplayed);
    downstream_ = Downstream::kReplaying;
    return Ok();
  }
  Reached(reply.has_complete_state ? Probe::kCopyBegun : Probe::kCopyToIncomplete);
  Send(successor_, CopyBegin{position()});
  host_.BeginCopy();
  downstream_ = Downstream::kCopying;
  return Ok();
}

Status Replica::Handle(ServerId from, ForwardedDelta forwarded) {
  if (from != predecessor_ || !takes_deltas()) return OutOfPlace("a delta");
  return ApplyDelta(std::move(forwarded.delta));
}

Status Replica::Handle(ServerId from, Ack ack) {
  if (from != successor_ || ack.held_through > position().index) {
    return OutOfPlace("an acknowledgement");
  }
  downstream_free_bytes_ = ack.free_bytes_min;
  downstream_disk_full_ = ack.disk_full;
  if (forwards_deltas()) successor_holds_ = ack.held_through;
  return Ok();
}

Status Replica::Handle(ServerId from, Committed committed) {
  if (from != predecessor_ || committed.position > position()) {
    return OutOfPlace("the news of a commit");
  }
  known_committed_ = std::max(known_committed_, committed.position);
  return Ok();
}

Status Replica::Handle(ServerId from, CopyBegin begin) {
  // A joiner that has caught up may have told the manager so, and may be in sync in a map that it
  // has not seen yet. Wiping its state would then lose a copy that the chain counts on.
  if (from != predecessor_ || in_sync_ || upstream_ == Upstream::kCaughtUp) {
    return OutOfPlace("the start of a copy");
  }
  host_.Wipe();
  has_complete_state_ = false;
  backlog_.Reset(begin.start);
  held_ = begin.start.index;
  known_committed_ = {};
  all_hold_ = ack_sent_ = std::nullopt;
  upstream_ = Upstream::kCopying;
  return Ok();
}

Status Replica::Handle(ServerId from, const CopyPage& page) {
  if (from != predecessor_ || upstream_ != Upstream::kCopying) return OutOfPlace("a page");
  CR_RETURN_IF_ERROR(host_.Apply(page.body));
  ++pages_unacknowledged_;
  return Ok();
}

Status Replica::Handle(ServerId from, ReplayedDelta replayed) {
  if (from != predecessor_ || in_sync_ || !has_complete_state_ || upstream_ != Upstream::kWaiting) {
    return OutOfPlace("a missed delta");
  }
  CR_RETURN_IF_ERROR(ApplyDelta(std::move(replayed.delta)));
  backlog_.Reset(position());
  if (replayed.ends_page) ++pages_unacknowledged_;
  return Ok();
}

Status Replica::Handle(ServerId from, PageAck) {
  if (from != successor_) return OutOfPlace("the acknowledgement of a page");
  if (pages_in_flight_ > 0) --pages_in_flight_;
  return Ok();
}

Status Replica::Handle(ServerId from, CaughtUp caught_up) {
  if (from != predecessor_ || caught_up.position != position() || !takes_deltas()) {
    return OutOfPlace("the end of a catch-up");
  }
  if (upstream_ == Upstream::kCaughtUp) return Ok();
  has_complete_state_ = true;
  BecomeCaughtUp();
  if (!in_sync_) host_.OnCaughtUp(epoch_);
  return Ok();
}

Status Replica::Handle(ServerId from, VerifyRequest request) {
  if (from != predecessor_) return OutOfPlace("a request for digests");
  AddDigest(std::move(request));
  return Ok();
}

Status Replica::Handle(ServerId from, VerifyReply reply) {
  if (from != successor_) return OutOfPlace("a list of digests");
  ReturnDigests(std::move(reply));
  return Ok();
}

void Replica::OnLinkReset(ServerId peer) {
  if (FetchingFrom(peer)) Send(peer, FetchRequest{position()});
  if (peer == successor_ && downstream_ != Downstream::kIdle) ProbeSuccessor();
}

void Replica::EndTurn() {
  // Missed deltas get no Ack, so their credit keeps them from piling up before the disk.
  if (owes_credit() && (has_complete_state_ ? held_ == position().index : host_.ReadyForPages())) {
    for (; owes_credit(); --pages_unacknowledged_) Send(predecessor_, PageAck{});
  }
  if (!unfinished_digests_.empty()) SendFinishedDigests();
  AdvanceCommit();
  if (serving() && all_hold_ && Raw(position().index) - Raw(*all_hold_) < kDeltasInFlightMax) {
    Cut();
    AdvanceCommit();
  }
  if (head_ || !all_hold_) return;
  const std::int64_t free = std::min(host_.FreeBytes(), downstream_free_bytes_);
  const bool full = disk_full();
  if (all_hold_ == ack_sent_ && LevelOf(free) == memory_level_sent_ && full == disk_full_sent_) {
    return;
  }
  Send(predecessor_, Ack{*all_hold_, free, full});
  disk_full_sent_ = full;
  ack_sent_ = all_hold_;
  memory_level_sent_ = LevelOf(free);
}

void Replica::Cut() {
  if (!serving() || !host_.HasUncutChanges()) return;
  Bytes body = host_.TakeUncutChanges();
  const std::uint64_t checksum = Checksum(body.span());
  ForwardAndHold({{epoch_, Next(position().index)}, std::move(body), checksum});
  // The host of a lone member may leave the body empty, so the delta must never be resent.
  if (successor_ == ServerId{}) backlog_.Reset(position());
}

bool Replica::CanFeed() const { return feeding() && pages_in_flight_ < kPagesInFlightMax; }

std::size_t Replica::Feed() {
  CR_CHECK(CanFeed());
  if (replaying()) return Replay();
  if (host_.HasUncutChanges()) Reached(Probe::kCutBeforePage);
  Cut();
  std::optional<Bytes> page = host_.NextCopyPage();
  if (!page) {
    EndCatchUp();
    return 0;
  }
  const std::size_t size = page->size();
  ++pages_in_flight_;
  Send(successor_, CopyPage{*std::move(page)});
  return size;
}

std::size_t Replica::Replay() {
  std::vector<Delta> deltas = host_.NextMissedDeltas();
  if (deltas.empty()) {
    ProbeSuccessor();
    return 0;
  }
  const Position last = deltas.back().position;
  std::size_t size = 0;
  for (Delta& delta : deltas) {
    size += delta.body.size();
    const bool ends_page = &delta == &deltas.back();
    Send(successor_, ReplayedDelta{std::move(delta), ends_page});
  }
  ++pages_in_flight_;
  if (last == position()) EndCatchUp();
  return size;
}

void Replica::EndCatchUp() {
  Send(successor_, CaughtUp{position()});
  downstream_ = Downstream::kStreaming;
  announced_ = {};
}

void Replica::Verify(std::uint64_t id) {
  CR_CHECK(serving());
  Cut();
  AddDigest({id});
}

void Replica::AddDigest(VerifyRequest request) {
  if (successor_in_sync_ && downstream_ != Downstream::kStreaming) return;
  Digest& own = request.digests.emplace_back(host_.BeginDigest(request.id));
  own.server = Raw(self_);
  own.index = Raw(position().index);
  if (successor_in_sync_) {
    Send(successor_, std::move(request));
  } else {
    ReturnDigests({request.id, std::move(request.digests)});
  }
}

void Replica::ReturnDigests(VerifyReply reply) {
  if (unfinished_digests_.size() == kUnfinishedDigestsMax) {
    unfinished_digests_.erase(unfinished_digests_.begin());
  }
  unfinished_digests_.push_back(std::move(reply));
  SendFinishedDigests();
}

void Replica::SendFinishedDigests() {
  for (VerifyReply& reply : std::exchange(unfinished_digests_, {})) {
    const std::optional<std::uint64_t> rest = host_.FinishDigest(reply.id);
    if (!rest) {
      unfinished_digests_.push_back(std::move(reply));
      continue;
    }
    for (Digest& digest : reply.digests) digest.contents += digest.server == Raw(self_) ? *rest : 0;
    if (head_) {
      host_.OnVerified(reply.id, reply.digests);
    } else {
      Send(predecessor_, std::move(reply));
    }
  }
}

bool Replica::AnnounceCommits() {
  if (std::exchange(announced_, known_committed_) == known_committed_) return false;
  if (forwards_deltas()) Send(successor_, Committed{known_committed_});
  return true;
}

void Replica::Forget() {
  StartAt({});
  has_complete_state_ = false;
}

void Replica::StartAt(Position position) {
  // The replica leaves the current epoch, so that the next Reconfigure starts from nothing.
  Reconfigure({}, self_, {}, 1);
  backlog_.Reset(position);
  held_ = position.index;
  known_committed_ = {};
  has_complete_state_ = true;
}

DeltaIndex Replica::Latest() const {
  return host_.HasUncutChanges() ? Next(position().index) : position().index;
}

Status Replica::ApplyDelta(Delta delta) {
  const Position last = position();
  if (delta.position.index != Next(last.index) || delta.position.birth < last.birth ||
      delta.position.birth > epoch_) {
    return Fail(Code::kInvalidArgument, "delta {} of epoch {} cannot follow delta {} of epoch {}",
                Raw(delta.position.index), Raw(delta.position.birth), Raw(last.index),
                Raw(last.birth));
  }
  CR_RETURN_IF_ERROR(host_.Apply(delta.body));
  ForwardAndHold(std::move(delta));
  return Ok();
}

void Replica::ForwardAndHold(Delta delta) {
  if (forwards_deltas()) Send(successor_, ForwardedDelta{delta});
  if (host_.Hold(delta)) held_ = delta.position.index;
  backlog_.Append(std::move(delta));
}

void Replica::BecomeCaughtUp() {
  upstream_ = Upstream::kCaughtUp;
  served_from_ = position();
  if (successor_ != ServerId{}) ProbeSuccessor();
}

void Replica::ProbeSuccessor() {
  downstream_ = Downstream::kProbing;
  Send(successor_, ProbeRequest{});
}

void Replica::AdvanceCommit() {
  if (upstream_ == Upstream::kWaiting) return;
  // A joiner counts for no commit, and cannot hold a new delta before it has those that it missed.
  // Its CaughtUp comes after every delta that commits without it.
  if (successor_ == ServerId{} || replaying()) {
    all_hold_ = held_;
  } else if (successor_holds_) {
    all_hold_ = std::min(held_, *successor_holds_);
  } else {
    return;
  }
  backlog_.DropThrough(*all_hold_);
  if (!head_ || *all_hold_ <= committed_) return;
  if (enough_copies_) {
    committed_ = *all_hold_;
    if (committed_ > served_from_.index) known_committed_ = {epoch_, committed_};
    if (committed_ == served_from_.index) known_committed_ = served_from_;
  } else {
    Reached(Probe::kAcknowledgedByTooFew);
  }
}

void Replica::Send(ServerId to, Message::Content content) {
  host_.Send(to, {epoch_, std::move(content)});
}

bool Replica::FetchingFrom(ServerId member) const {
  return std::ranges::find(fetching_from_, member) != fetching_from_.end();
}

}  // namespace cr::replication
