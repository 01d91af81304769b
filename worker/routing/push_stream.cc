#include "worker/routing/push_stream.h"

#include <algorithm>
#include <utility>

#include "core/wire/codec.h"
#include "worker/routing/read_stream.h"

namespace cr::worker {
namespace {

// A miss costs a round trip and all that is in flight, so a head that is short of memory is not
// asked again at once.
constexpr int kSlicesAfterAMiss = 64;

}  // namespace

void PushStream::Add(Sequence sequence, WriteKind kind, Slice slice, const RequestPtr& request,
                     const OpPtr& op) {
  ++op->parts;
  items_.push_back({sequence, std::exchange(last_, sequence), kind, std::move(slice), request, op});
  Item& item = items_.back();
  if (request->encoder != nullptr) item.values = request->encoder->EncodeValues(kind, item.slice);
  if (next_ == items_.end()) --next_;
}

Sequence PushStream::UnacknowledgedThrough(Sequence limit) const {
  if (limit <= Confirmed()) return {};
  const auto found = std::find_if(items_.rbegin(), items_.rend(), [limit](const Item& item) {
    return item.sequence <= limit && item.slice.rows > 0;
  });
  return found == items_.rend() ? Sequence{} : found->sequence;
}

void PushStream::FailTable(TableId table, const Status& reason) {
  for (const Item& item : items_) {
    if (item.request->tables == Tables{table})
      scope_.context.completions.Complete(*item.op, reason);
  }
}

bool PushStream::PiggybackIterationEnd(const RangeIteration& ends) {
  if (items_.empty() || items_.back().ever_sent) return false;
  std::optional<RangeIteration>& slot = items_.back().ends;
  if (slot && (scope_.table != TableId{} || slot->table != ends.table ||
               slot->range.first < ends.range.first || slot->range.last > ends.range.last ||
               slot->iteration > ends.iteration)) {
    return false;
  }
  slot = ends;
  return true;
}

bool PushStream::MaySend(const Item& item) const {
  if (scope_.table != TableId{} && item.kind == WriteKind::kUpdate) {
    return next_ == items_.begin() || !std::prev(next_)->ends;
  }
  return slices_out_ < window_ && HasCredit(item.slice.bytes());
}

// A slice goes right behind its pulls only once. If the head has sent it back, or has changed, it
// waits for their answers.
std::optional<Tickets> PushStream::PullsBefore(const Item& item) const {
  Tickets tickets;
  for (const ReadPtr& pull : item.op->follows) {
    const ReadStream* stream = pull->done ? nullptr : (*pull->streams)[Raw(arc_)].get();
    if (stream != nullptr && !stream->AddTicketsOf(*pull, tickets)) return std::nullopt;
  }
  if (tickets.size() > (item.ever_sent ? 0 : kFollowsMax)) return std::nullopt;
  return tickets;
}

void PushStream::Pump() {
  behind_pull_ = false;
  if (scope_.session == scope_.context.plain && !scope_.context.plain_open) return;
  for (; next_ != items_.end() && MaySend(*next_); ++next_) {
    std::optional<Tickets> follows = PullsBefore(*next_);
    behind_pull_ = !follows;
    if (behind_pull_) return;
    Send(*next_, *std::move(follows));
  }
}

std::uint64_t PushStream::PullWithKeysOf(const Item& item) {
  const Partition* partition = item.request->partition.get();
  if (item.ever_sent || item.slice.cut == nullptr || partition->pulled.empty()) return 0;
  if (slices_naming_no_pull_ > 0) {
    --slices_naming_no_pull_;
    return 0;
  }
  const Partition::Sending& pull = partition->pulled[item.slice.cut - partition->cuts.data()];
  return pull.connection == scope_.outbox.connection() ? pull.ticket : 0;
}

void PushStream::Send(Item& item, Tickets follows) {
  Outbox& outbox = scope_.outbox;
  item.ticket = outbox.Issue(this);
  ++slices_out_;
  bytes_out_ += item.slice.bytes();
  pb::PushSlice& out = outbox.AddPush(item.ticket, item.slice, *item.request);
  SentKeys keys{.of_pull = PullWithKeysOf(item)};
  if (keys.of_pull == 0) keys = outbox.AttachKeys(item.slice, *item.request, item.ever_sent);
  outbox.AttachValues(item.request->encoder != nullptr ? item.values.bytes : item.slice.values);
  out.set_packed_values(item.values.packed_bytes);
  item.ever_sent = true;
  item.keys_left_out = keys.left_out();
  item.follows_pulls = !follows.empty();
  Encode(PushFields{scope_.session, scope_.table, item.sequence, item.previous, Confirmed(),
                    item.kind, item.ends, std::move(follows)},
         keys, out);
}

void PushStream::Rewind() { RewindTo(items_.begin()); }

void PushStream::RewindTo(Position item) {
  while (next_ != item) {
    scope_.outbox.Retire((--next_)->ticket);
    --slices_out_;
    bytes_out_ -= next_->slice.bytes();
  }
  blocker_ = {};
}

PushStream::Position PushStream::Find(std::uint64_t ticket) {
  const auto found =
      std::find_if(items_.begin(), next_, [&](const Item& item) { return item.ticket == ticket; });
  CR_CHECK(found != next_);
  return found;
}

void PushStream::CompleteSlice(Position item, const Status& status) {
  scope_.outbox.Retire(item->ticket);
  --slices_out_;
  bytes_out_ -= item->slice.bytes();
  blocker_ = {};
  if (window_ < scope_.context.options.credit_slices) ++window_;
  scope_.context.completions.CompletePart(*item->op, status);
  items_.erase(item);
}

Stream::AnswerOutcome PushStream::OnAnswer(const pb::Answer& answer, Payload /*payload*/) {
  switch (answer.outcome()) {
    case pb::Answer::DONE:
      OnAcknowledged(answer.ticket());
      return AnswerOutcome::kContinue;
    case pb::Answer::REFUSED:
      CompleteSlice(Find(answer.ticket()), FailureFromWire(answer.code(), answer.message()));
      return AnswerOutcome::kContinue;
    case pb::Answer::WAITING:
      blocker_ = {SessionId{answer.blocker()}, answer.clock()};
      return AnswerOutcome::kContinue;
    case pb::Answer::NOT_HEAD:
      Rewind();
      return AnswerOutcome::kPause;
    case pb::Answer::RESEND:
      // Earlier slices keep their tickets. A busy head sends a slice back sooner than it can
      // acknowledge those before it, so giving them up too could starve the arc for good.
      RewindTo(Find(answer.ticket()));
      window_ = 1;
      return AnswerOutcome::kPause;
    case pb::Answer::KEYS_UNKNOWN:
      if (!Find(answer.ticket())->keys_left_out) return AnswerOutcome::kMalformed;
      slices_naming_no_pull_ = kSlicesAfterAMiss;
      Rewind();
      return AnswerOutcome::kContinue;
    case pb::Answer::BEHIND_PULL:
      if (!Find(answer.ticket())->follows_pulls) return AnswerOutcome::kMalformed;
      Rewind();
      return AnswerOutcome::kContinue;
    default:
      return AnswerOutcome::kMalformed;
  }
}

void PushStream::Fail(const Status& reason) {
  Rewind();
  for (const Item& item : items_) scope_.context.completions.Complete(*item.op, reason);
  items_.clear();
  next_ = items_.end();
}

std::optional<Blocker> PushStream::Holds(const Op& op) const {
  const auto of_op = [&](const Item& item) { return item.op.get() == &op; };
  if (std::none_of(items_.begin(), items_.end(), of_op)) return std::nullopt;
  return blocker_;
}

}  // namespace cr::worker
