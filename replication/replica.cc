#include "replication/replica.h"

#include <algorithm>

#include "core/base/probe.h"

namespace cr::replication {
namespace {

// Pushes that arrive while the window is full share the next delta.
constexpr std::uint64_t kDeltasInFlightMax = 2;
constexpr int kPagesInFlightMax = 2;

Status OutOfPlace(const Message& message) {
  return Fail(Code::kInvalidArgument, "a chain message of kind {} is out of place",
              Raw(message.kind));
}

Result<std::span<const Digest>> ReadDigests(const Bytes& body) {
  ByteReader reader(body.span());
  const std::span<const Digest> digests = reader.GetArray<Digest>(body.size() / sizeof(Digest));
  if (!reader.done()) return Fail(Code::kInvalidArgument, "a list of digests is malformed");
  return digests;
}

}  // namespace

Replica::Replica(Host& host, Position position, Position known_committed, bool usable)
    : host_(host),
      backlog_(position),
      usable_(usable),
      held_(position.index),
      known_committed_(known_committed) {}

void Replica::Reconfigure(const Chain& chain, ServerId self, Incarnation incarnation,
                          std::uint32_t min_copies) {
  enough_copies_ = chain.InSyncCount() >= min_copies;
  if (chain.epoch == epoch_) return;

  // What was applied belongs to the old epoch, where we alone number the deltas. Left uncut, it
  // would make a deposed head's position look the same as that of members who lack it.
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
  first_ = member_ ? chain.members.front().server : ServerId{};
  predecessor_ = member_ && !head_ ? (me - 1)->server : ServerId{};
  successor_ = next != nullptr ? next->server : ServerId{};
  successor_in_sync_ = next != nullptr && next->in_sync;

  upstream_ = Upstream::kWaiting;
  downstream_ = Downstream::kIdle;
  fetching_.clear();
  pages_unacknowledged_ = 0;
  successor_holds_ = all_hold_ = ack_sent_ = std::nullopt;
  if (successor_ == ServerId{}) free_behind_ = kNoLimit;
  if (!in_sync_) backlog_.Reset(position());
  if (!head_ || !was_serving) committed_ = {};
  if (!head_) return;

  // A head that stays the head lacks nothing: no other can have served without fetching from it.
  if (!was_serving) {
    for (const Member& member : chain.members) {
      if (member.in_sync && member.server != self) fetching_.push_back(member.server);
    }
  }
  for (const ServerId member : fetching_) Send(member, Kind::kFetch, position());
  if (fetching_.empty()) BecomeCurrent();
}

Status Replica::OnMessage(ServerId from, Message message) {
  // The sender is behind, and will hear of our map.
  if (message.epoch != epoch_ || !member_) return Ok();
  switch (message.kind) {
    case Kind::kFetch:
      return OnFetch(from, message.position);
    case Kind::kFetched:
    case Kind::kFetchDone:
      return OnFetched(from, std::move(message));
    default:
      break;
  }
  if (GoesUp(message.kind))
    return from == successor_ ? FromSuccessor(message) : OutOfPlace(message);
  return from == predecessor_ ? FromPredecessor(std::move(message)) : OutOfPlace(message);
}

Status Replica::FromPredecessor(Message message) {
  switch (message.kind) {
    case Kind::kProbe:
      if (upstream_ == Upstream::kCopying) upstream_ = Upstream::kWaiting;
      ack_sent_.reset();
      pages_unacknowledged_ = 0;
      Send(predecessor_, Kind::kHave, position(), usable_ ? 1 : 0);
      return Ok();

    case Kind::kDelta:
      if (!usable_ && upstream_ != Upstream::kCopying) break;
      return Accept({message.position, std::move(message.body)});

    case Kind::kCopyBegin:
      // One that is current may have reported, and be in sync in a map that it has not seen.
      if (in_sync_ || upstream_ == Upstream::kCurrent) break;
      host_.Wipe();
      usable_ = false;
      backlog_.Reset(message.position);
      held_ = message.position.index;
      known_committed_ = {};
      all_hold_ = ack_sent_ = std::nullopt;
      upstream_ = Upstream::kCopying;
      return Ok();

    case Kind::kCopyPage:
      if (upstream_ != Upstream::kCopying) break;
      CR_RETURN_IF_ERROR(host_.Apply(message.body));
      ++pages_unacknowledged_;
      return Ok();

    case Kind::kCaughtUp:
      if (message.position != position() || (!usable_ && upstream_ != Upstream::kCopying)) break;
      if (upstream_ == Upstream::kCurrent) return Ok();
      usable_ = true;
      BecomeCurrent();
      if (!in_sync_) host_.OnCaughtUp(epoch_);
      return Ok();

    case Kind::kVerify:
      return OnVerify(message.number, message.body);
    case Kind::kCommitted:
      if (message.position > position()) break;
      known_committed_ = std::max(known_committed_, message.position);
      return Ok();

    default:
      break;
  }
  return OutOfPlace(message);
}

Status Replica::FromSuccessor(const Message& message) {
  switch (message.kind) {
    case Kind::kHave:
      return OnHave(message);

    case Kind::kAck:
      if (message.position.index > position().index || message.number > INT64_MAX) break;
      free_behind_ = kNoLimit - static_cast<std::int64_t>(message.number);
      if (linked()) successor_holds_ = message.position.index;
      return Ok();

    case Kind::kPageAck:
      if (pages_in_flight_ > 0) --pages_in_flight_;
      return Ok();

    case Kind::kVerified: {
      const Result<std::span<const Digest>> digests = ReadDigests(message.body);
      if (!digests.ok()) return digests.status();
      if (head_) {
        host_.OnVerified(message.number, *digests);
      } else {
        Send(predecessor_, Kind::kVerified, {}, message.number, message.body);
      }
      return Ok();
    }

    default:
      break;
  }
  return OutOfPlace(message);
}

Status Replica::OnFetch(ServerId from, Position position) {
  if (from != first_ || !in_sync_) return OutOfPlace({Kind::kFetch});
  backlog_.ForEachAfter(position.index, [&](const Delta& delta) {
    Send(from, Kind::kFetched, delta.position, 0, delta.body);
  });
  Send(from, Kind::kFetchDone, this->position());
  return Ok();
}

Status Replica::OnFetched(ServerId from, Message message) {
  const auto member = std::find(fetching_.begin(), fetching_.end(), from);
  if (member == fetching_.end()) return OutOfPlace(message);
  // Several members may have the same delta.
  const bool lacking = message.position.index > position().index;
  if (message.kind == Kind::kFetched) {
    if (!lacking) return Ok();
    Reached(Probe::kDeltaFetched);
    return Accept({message.position, std::move(message.body)});
  }
  if (lacking) return OutOfPlace(message);
  fetching_.erase(member);
  if (fetching_.empty()) BecomeCurrent();
  return Ok();
}

Status Replica::OnHave(const Message& message) {
  if (downstream_ != Downstream::kProbing) return OutOfPlace(message);
  announced_ = {};
  if (message.number != 0 && backlog_.Reaches(message.position)) {
    backlog_.ForEachAfter(message.position.index, [&](const Delta& delta) {
      Reached(Probe::kDeltaResent);
      Send(successor_, Kind::kDelta, delta.position, 0, delta.body);
    });
    if (!successor_in_sync_) Reached(Probe::kCopySkipped);
    Send(successor_, Kind::kCaughtUp, position());
    downstream_ = Downstream::kStreaming;
    return Ok();
  }
  if (successor_in_sync_) {
    return Fail(Code::kDataLoss,
                "server {} is listed in sync, but its delta {} of epoch {} is not ours",
                Raw(successor_), Raw(message.position.index), Raw(message.position.birth));
  }
  Reached(message.number == 0 ? Probe::kCopyToIncomplete : Probe::kCopyBegun);
  Send(successor_, Kind::kCopyBegin, position());
  host_.BeginCopy();
  pages_in_flight_ = 0;
  downstream_ = Downstream::kCopying;
  return Ok();
}

void Replica::OnLinkReset(ServerId peer) {
  if (std::find(fetching_.begin(), fetching_.end(), peer) != fetching_.end()) {
    Send(peer, Kind::kFetch, position());
  }
  if (peer == successor_ && downstream_ != Downstream::kIdle) Probe();
}

void Replica::EndTurn() {
  for (; pages_unacknowledged_ > 0 && host_.ReadyForPages(); --pages_unacknowledged_) {
    Send(predecessor_, Kind::kPageAck);
  }
  Advance();
  if (serving() && all_hold_ && Raw(position().index) - Raw(*all_hold_) < kDeltasInFlightMax) {
    Cut();
    Advance();
  }
  if (head_ || !all_hold_) return;
  const std::int64_t free = std::min(host_.FreeBytes(), free_behind_);
  if (all_hold_ == ack_sent_ && LevelOf(free) == level_sent_) return;
  Send(predecessor_, Kind::kAck, {Epoch{}, *all_hold_},
       static_cast<std::uint64_t>(kNoLimit - free));
  ack_sent_ = all_hold_;
  level_sent_ = LevelOf(free);
}

void Replica::Cut() {
  if (!serving() || !host_.HasUncutChanges()) return;
  Record({{epoch_, Next(position().index)}, host_.TakeUncutChanges()});
  // Nobody can ask a lone member for this, and so its host need not have filled the body.
  if (successor_ == ServerId{}) backlog_.Reset(position());
}

bool Replica::CanFeed() const { return feeding() && pages_in_flight_ < kPagesInFlightMax; }

std::size_t Replica::Feed() {
  CR_CHECK(CanFeed());
  if (host_.HasUncutChanges()) Reached(Probe::kCutBeforePage);
  Cut();
  std::optional<Bytes> page = host_.NextCopyPage();
  if (!page) {
    Send(successor_, Kind::kCaughtUp, position());
    downstream_ = Downstream::kStreaming;
    return 0;
  }
  const std::size_t size = page->size();
  ++pages_in_flight_;
  Send(successor_, Kind::kCopyPage, {}, 0, *std::move(page));
  return size;
}

void Replica::Verify(std::uint64_t number) {
  CR_CHECK(serving());
  Cut();
  CR_CHECK(OnVerify(number, {}).ok());
}

Status Replica::OnVerify(std::uint64_t number, const Bytes& digests) {
  const Result<std::span<const Digest>> before = ReadDigests(digests);
  if (!before.ok()) return before.status();
  if (successor_in_sync_ && downstream_ != Downstream::kStreaming) return Ok();

  Digest own = host_.MakeDigest();
  own.server = Raw(self_);
  own.index = Raw(position().index);
  ByteWriter writer;
  writer.PutArray(*before);
  writer.Put(own);
  const Bytes all = writer.Finish();
  if (successor_in_sync_) {
    Send(successor_, Kind::kVerify, {}, number, all);
  } else if (head_) {
    host_.OnVerified(number, *ReadDigests(all));
  } else {
    Send(predecessor_, Kind::kVerified, {}, number, all);
  }
  return Ok();
}

bool Replica::AnnounceCommits() {
  if (std::exchange(announced_, known_committed_) == known_committed_) return false;
  if (linked()) Send(successor_, Kind::kCommitted, known_committed_);
  return true;
}

void Replica::Forget() {
  StartAt({});
  usable_ = false;
}

void Replica::StartAt(Position position) {
  // Leaves the current epoch, so that the next Reconfigure starts from nothing.
  Reconfigure({}, self_, {}, 1);
  backlog_.Reset(position);
  held_ = position.index;
  known_committed_ = {};
  usable_ = true;
}

DeltaIndex Replica::Latest() const {
  return host_.HasUncutChanges() ? Next(position().index) : position().index;
}

Status Replica::Accept(Delta delta) {
  const Position last = position();
  if (delta.position.index != Next(last.index) || delta.position.birth < last.birth ||
      delta.position.birth > epoch_) {
    return Fail(Code::kInvalidArgument, "delta {} of epoch {} cannot follow delta {} of epoch {}",
                Raw(delta.position.index), Raw(delta.position.birth), Raw(last.index),
                Raw(last.birth));
  }
  CR_RETURN_IF_ERROR(host_.Apply(delta.body));
  Record(std::move(delta));
  return Ok();
}

void Replica::Record(Delta delta) {
  if (linked()) Send(successor_, Kind::kDelta, delta.position, 0, delta.body);
  if (host_.Hold(delta)) held_ = delta.position.index;
  backlog_.Append(std::move(delta));
}

void Replica::BecomeCurrent() {
  upstream_ = Upstream::kCurrent;
  served_from_ = position();
  if (successor_ != ServerId{}) Probe();
}

void Replica::Probe() {
  downstream_ = Downstream::kProbing;
  Send(successor_, Kind::kProbe);
}

void Replica::Advance() {
  if (upstream_ == Upstream::kWaiting) return;
  if (successor_ == ServerId{}) {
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

void Replica::Send(ServerId to, Kind kind, Position position, std::uint64_t number, Bytes body) {
  host_.Send(to, {kind, epoch_, position, number, std::move(body)});
}

}  // namespace cr::replication
