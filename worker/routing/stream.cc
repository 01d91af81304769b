#include "worker/routing/stream.h"

#include <algorithm>
#include <cstring>
#include <functional>

#include "core/base/copy_row.h"
#include "core/filters/packed_answer.h"
#include "core/proto/data.pb.h"

namespace cr::worker {
namespace {

void Encode(const RangeIteration& in, pb::RangeIteration& out) {
  out.set_first(in.range.first);
  out.set_last(in.range.last);
  out.set_iteration(in.iteration);
}

template <typename Message>
void EncodeKeys(const Slice& slice, TableId table, Message& out) {
  out.set_table(Raw(table));
  out.set_arc(Raw(slice.arc));
  out.set_rows(slice.rows);
  out.set_run(slice.run);
  if (slice.run) out.set_first_key(slice.range.first);
}

// Attaches a slice's key list as the table's filters have it, and returns whether it is left out.
template <typename Message>
bool AttachFilteredKeys(const StreamScope& scope, const Slice& slice, bool again, Message& out) {
  const Bytes keys = KeysOf(slice);
  if (scope.encoder->filters().keys) {
    const auto [kept, keep] =
        scope.outbox.caches().NumberKeys(scope.outbox.connection(), keys, again);
    out.set_kept_keys(kept);
    out.set_keep_keys(keep);
    if (kept != 0) return true;
  }
  const WireArray array = scope.encoder->EncodeKeys(keys);
  out.set_packed_keys(array.packed_bytes);
  scope.outbox.Attach(array.bytes);
  return false;
}

}  // namespace

Outbox::Outbox(Context& context)
    : context_(context),
      caches_(context.options.filter_cache_bytes),
      push_(std::make_unique<pb::Push>()),
      pull_(std::make_unique<pb::Pull>()) {}

Outbox::~Outbox() = default;

std::uint64_t Outbox::Issue(Stream* stream) {
  tickets_.emplace(++last_ticket_, stream);
  return last_ticket_;
}

Stream* Outbox::Holder(std::uint64_t ticket) const {
  const auto found = tickets_.find(ticket);
  return found == tickets_.end() ? nullptr : found->second;
}

pb::PushSlice& Outbox::AddPush(std::size_t payload_bytes) {
  if (pull_->slices_size() > 0) Flush();
  ReserveInFrame(payload_bytes, 1);
  return *push_->add_slices();
}

pb::PullSlice& Outbox::AddPull(std::size_t payload_bytes, std::size_t answer_bytes,
                               std::size_t needs) {
  if (push_->slices_size() > 0) Flush();
  ReserveInFrame(std::max(payload_bytes, answer_bytes), std::max<std::size_t>(needs, 1));
  return *pull_->add_slices();
}

void Outbox::ReserveInFrame(std::size_t bytes, std::size_t items) {
  if (bytes_ >= kPayloadBytesTarget || items_ >= std::size_t{kItemsPerFrameMax}) Flush();
  bytes_ += bytes;
  items_ += items;
}

void Outbox::Attach(const Bytes& array) {
  if (array.empty()) return;
  if (payload_.empty() || !payload_.back().Absorb(array)) payload_.push_back(array);
}

void Outbox::Send(const pb::Query& query) {
  if (push_->slices_size() > 0) Flush();
  Send(MakeFrame(FrameType::kQuery, context_.map().version, query));
}

void Outbox::Send(OutFrame frame) {
  context_.bytes_sent += frame.header.size();
  for (const Bytes& piece : frame.payload) context_.bytes_sent += piece.size();
  context_.network.Send(connection_, std::move(frame));
}

void Outbox::Flush() {
  if (items_ == 0) return;
  const MapVersion version = context_.map().version;
  const bool pushes = push_->slices_size() > 0;
  for (const std::uint64_t number : caches_.TakeForgotten(connection_)) {
    (pushes ? push_->mutable_forget() : pull_->mutable_forget())->Add(number);
  }
  Send(pushes ? MakeFrame(FrameType::kPush, version, *push_, std::exchange(payload_, {}))
              : MakeFrame(FrameType::kPull, version, *pull_, std::exchange(payload_, {})));
  push_->Clear();
  pull_->Clear();
  bytes_ = 0;
  items_ = 0;
}

void PushStream::Add(Sequence sequence, WriteKind kind, Slice slice, const OpPtr& op) {
  if (slice.rows > 0) last_rows_ = sequence;
  ++op->parts;
  items_.push_back({sequence, std::exchange(last_, sequence), kind, std::move(slice), op});
  if (Filtered(items_.back())) {
    items_.back().values = scope_.encoder->EncodeValues(kind, items_.back().slice);
  }
  if (next_ == items_.end()) --next_;
}

bool PushStream::PiggybackIterationEnd(const RangeIteration& ends) {
  if (items_.empty() || items_.back().ever_sent) return false;
  std::optional<RangeIteration>& slot = items_.back().ends;
  if (slot && (scope_.shape.sequential || slot->range.first < ends.range.first ||
               slot->range.last > ends.range.last || slot->iteration > ends.iteration)) {
    return false;
  }
  slot = ends;
  return true;
}

bool PushStream::MaySend(const Item& item) const {
  if (scope_.shape.sequential && item.kind == WriteKind::kUpdate) {
    return next_ == items_.begin() || !std::prev(next_)->ends;
  }
  return HasCredit(item.slice.payload.size());
}

// A slice goes right behind its pulls only once. If the head has sent it back, or has changed, it
// waits for their answers.
std::optional<Stream::Tickets> PushStream::PullsBefore(const Item& item) const {
  // The most that a server takes, which keeps a frame's header small however large the pulls are.
  constexpr std::size_t kTicketsMax = 64;
  Tickets tickets;
  for (const ReadPtr& pull : item.op->follows) {
    const ReadStream* stream = pull->done ? nullptr : (*pull->streams)[Raw(arc_)].get();
    if (stream != nullptr && !stream->AddTicketsOf(*pull, tickets)) return std::nullopt;
  }
  if (tickets.size() > (item.ever_sent ? 0 : kTicketsMax)) return std::nullopt;
  return tickets;
}

void PushStream::Pump() {
  behind_pull_ = false;
  if (scope_.session == scope_.context.plain && !scope_.context.plain_open) return;
  for (; next_ != items_.end() && MaySend(*next_); ++next_) {
    Item& item = *next_;
    const std::optional<Tickets> follows = PullsBefore(item);
    behind_pull_ = !follows;
    if (behind_pull_) return;
    item.ticket = scope_.outbox.Issue(this);
    ++slices_out_;
    bytes_out_ += item.slice.payload.size();
    pb::PushSlice& out = scope_.outbox.AddPush(item.slice.payload.size());
    if (!Filtered(item)) {
      scope_.outbox.Attach(item.slice.payload);
    } else {
      item.keys_left_out = AttachFilteredKeys(scope_, item.slice, item.ever_sent, out);
      out.set_packed_values(item.values.packed_bytes);
      scope_.outbox.Attach(item.values.bytes);
    }
    item.ever_sent = true;
    item.follows_pulls = !follows->empty();
    out.set_ticket(item.ticket);
    out.set_session(Raw(scope_.session));
    out.set_sequence(Raw(item.sequence));
    out.set_previous(Raw(item.previous));
    out.set_confirmed(Raw(Confirmed()));
    out.set_kind(static_cast<pb::PushSlice::Kind>(item.kind));
    out.set_width(item.slice.width);
    EncodeKeys(item.slice, scope_.table, out);
    if (item.ends) Encode(*item.ends, *out.mutable_ends());
    out.mutable_follows()->Add(follows->begin(), follows->end());
  }
}

void PushStream::Rewind() {
  while (next_ != items_.begin()) scope_.outbox.Retire((--next_)->ticket);
  slices_out_ = 0;
  bytes_out_ = 0;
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
  bytes_out_ -= item->slice.payload.size();
  blocker_ = {};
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
    case pb::Answer::RESEND:
      Rewind();
      return AnswerOutcome::kPause;
    case pb::Answer::KEYS_UNKNOWN:
      if (!Find(answer.ticket())->keys_left_out) return AnswerOutcome::kMalformed;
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

void ReadStream::Add(Slice slice, After after, const ReadPtr& op, bool exact) {
  ++op->parts;
  unsent_.push_back({std::move(slice), std::move(after), op, exact});
}

void ReadStream::FreeCancelledReads() {
  const auto done = [](const Item& item) { return item.op->done; };
  unsent_.remove_if(done);
  held_.remove_if(done);
}

void ReadStream::ForgetClocks() {
  for (const Item& item : unsent_) item.op->clock.clear();
}

bool ReadStream::AddTicketsOf(const Op& op, Tickets& tickets) const {
  const auto of_op = [&](const Item& item) { return item.op.get() == &op; };
  for (const Item& item : sent_) {
    if (of_op(item)) tickets.push_back(item.ticket);
  }
  return std::none_of(unsent_.begin(), unsent_.end(), of_op) &&
         std::none_of(held_.begin(), held_.end(), of_op);
}

std::size_t ReadStream::AnswerBytes(const Item& item) const {
  const std::size_t key_bytes = item.op->kind == ReadOp::Kind::kScan ? sizeof(Key) : 0;
  return item.slice.rows * (key_bytes + scope_.shape.dim * sizeof(float));
}

bool ReadStream::Parked(const Op& op) const {
  return parked_ > 0 && std::any_of(sent_.begin(), sent_.end(), [&](const Item& item) {
           return item.blocker && item.op.get() == &op;
         });
}

void ReadStream::Pump() {
  const Context& context = scope_.context;
  while (!unsent_.empty()) {
    Item& item = unsent_.front();
    if (item.op->done) {
      unsent_.pop_front();
      continue;
    }
    if (Parked(*item.op)) {
      held_.splice(held_.end(), unsent_, unsent_.begin());
      continue;
    }
    if (!HasCredit(Cost(item))) return;
    for (std::size_t i = 0; i < item.after.size() && !context.plain_open; i += 2) {
      if (item.after[i] == Raw(context.plain)) return;
    }
    item.ticket = scope_.outbox.Issue(this);
    ++slices_out_;
    bytes_out_ += Cost(item);
    if (item.op->kind == ReadOp::Kind::kPull) {
      SendPull(item);
    } else {
      SendQuery(item);
    }
    sent_.splice(sent_.end(), unsent_, unsent_.begin());
  }
}

void ReadStream::SendPull(Item& item) {
  const std::vector<RangeIteration>& clock = item.op->clock;
  pb::PullSlice& out =
      scope_.outbox.AddPull(item.slice.payload.size(), AnswerBytes(item), clock.size());
  if (scope_.encoder == nullptr || item.slice.rows == 0) {
    scope_.outbox.Attach(item.slice.payload);
  } else {
    FilterPull(item, out);
  }
  out.set_ticket(item.ticket);
  EncodeKeys(item.slice, scope_.table, out);
  for (const std::uint64_t word : item.after) out.add_after(word);
  item.clock.reset();
  if (clock.empty()) return;

  // As it is now, which may not be as it was when the pull was made.
  const TableSpec& spec = *scope_.context.map().Find(scope_.table);
  if (spec.mode == Mode::kEventual) return;
  out.set_worker(Raw(scope_.session));
  for (const auto& [range, iteration] : clock) {
    const KeyRange part{std::max(range.first, item.slice.range.first),
                        std::min(range.last, item.slice.range.last)};
    if (part.first > part.last) continue;
    Encode({part, iteration - spec.delay}, *out.add_needs());
    item.clock = std::min(item.clock.value_or(iteration), iteration);
  }
}

void ReadStream::FilterPull(Item& item, pb::PullSlice& out) {
  const bool again = std::exchange(item.ever_sent, true);
  item.keys_left_out = AttachFilteredKeys(scope_, item.slice, again, out);
  out.set_exact(item.exact);
  if (item.exact || scope_.encoder->filters().pull_threshold == 0) return;
  item.baseline = std::make_unique<ServerCaches::Baseline>(scope_.outbox.caches().BaselineFor(
      scope_.outbox.connection(), scope_.table, item.slice, AnswerBytes(item)));
  out.set_kept_rows(item.baseline->kept);
  out.set_keep_rows(item.baseline->keep);
}

void ReadStream::SendQuery(const Item& item) {
  pb::Query query;
  query.set_ticket(item.ticket);
  query.set_arc(Raw(arc_));
  if (item.op->kind == ReadOp::Kind::kScan) {
    pb::Query::Scan& scan = *query.mutable_scan();
    scan.set_table(Raw(scope_.table));
    scan.set_first(item.slice.range.first);
    scan.set_last(item.slice.range.last);
    scan.set_rows_max(item.slice.rows);
    for (const std::uint64_t word : item.after) scan.add_after(word);
    scan.set_since(item.op->since);
  } else if (item.op->kind == ReadOp::Kind::kCapture) {
    query.mutable_capture()->set_id(item.op->capture);
    query.mutable_capture()->set_page(item.op->capture_page);
  } else {
    query.mutable_verify();
  }
  scope_.outbox.Send(query);
}

void ReadStream::ReleaseTicketAndCredit(Item& item) {
  scope_.outbox.Retire(item.ticket);
  --slices_out_;
  if (std::exchange(item.blocker, std::nullopt)) {
    --parked_;
    unsent_.splice(unsent_.begin(), held_);
  } else {
    bytes_out_ -= Cost(item);
  }
}

void ReadStream::Rewind() {
  for (Item& item : sent_) ReleaseTicketAndCredit(item);
  unsent_.splice(unsent_.begin(), sent_);
}

Stream::AnswerOutcome ReadStream::OnAnswer(const pb::Answer& answer, Payload payload) {
  const auto item = std::find_if(sent_.begin(), sent_.end(),
                                 [&](const Item& sent) { return sent.ticket == answer.ticket(); });
  CR_CHECK(item != sent_.end());
  AnswerOutcome verdict = AnswerOutcome::kContinue;
  switch (answer.outcome()) {
    case pb::Answer::DONE:
      if (!item->op->done) verdict = Take(*item, answer, payload);
      break;
    case pb::Answer::REFUSED:
      scope_.context.completions.Complete(*item->op,
                                          FailureFromWire(answer.code(), answer.message()));
      break;
    case pb::Answer::WAITING:
      if (!item->blocker) {
        ++parked_;
        bytes_out_ -= Cost(*item);
      }
      item->blocker = Blocker{SessionId{answer.blocker()}, answer.clock()};
      return AnswerOutcome::kContinue;
    case pb::Answer::NOT_HEAD:
    case pb::Answer::RESEND:
      verdict = AnswerOutcome::kPause;
      break;
    case pb::Answer::KEYS_UNKNOWN:
      if (!item->keys_left_out) verdict = AnswerOutcome::kMalformed;
      break;
    default:
      verdict = AnswerOutcome::kMalformed;
  }
  ReleaseTicketAndCredit(*item);
  if (verdict == AnswerOutcome::kContinue && answer.outcome() != pb::Answer::KEYS_UNKNOWN) {
    sent_.erase(item);
  } else {
    unsent_.splice(unsent_.begin(), sent_, item);
  }
  return verdict;
}

Stream::AnswerOutcome ReadStream::Take(const Item& item, const pb::Answer& answer,
                                       Payload payload) {
  ReadOp& op = *item.op;
  if (op.kind == ReadOp::Kind::kPull) {
    if (!TakeRows(item, answer, payload)) return AnswerOutcome::kMalformed;
  } else if (op.kind == ReadOp::Kind::kScan) {
    if (!TakePage(item, answer, payload)) return AnswerOutcome::kMalformed;
  } else if (op.kind == ReadOp::Kind::kCapture) {
    if (!TakeCaptured(item, answer, payload)) return AnswerOutcome::kMalformed;
  } else {
    if (answer.digests().empty()) return AnswerOutcome::kMalformed;
    for (const pb::Digest& digest : answer.digests()) {
      if (digest.tables() != answer.digests(0).tables()) return AnswerOutcome::kPause;
    }
    for (const pb::Digest& digest : answer.digests()) {
      op.digests.push_back(
          {ServerId{digest.server()}, DeltaIndex{digest.index()}, digest.digest()});
    }
  }
  scope_.context.completions.CompletePart(op, Ok());
  return AnswerOutcome::kContinue;
}

bool ReadStream::TakeRows(const Item& item, const pb::Answer& answer, Payload payload) const {
  const std::size_t dim = scope_.shape.dim;
  const std::size_t rows = item.slice.rows;
  Bytes decoded;
  const float* values = nullptr;
  if (answer.packed_values() != 0 || answer.packed_changes() != 0 || item.baseline != nullptr) {
    decoded = DecodeRows(item, answer, payload);
    if (decoded.empty()) return false;
    values = reinterpret_cast<const float*>(decoded.data());
  } else {
    ByteReader reader(payload);
    values = reader.GetArray<float>(rows, dim).data();
    if (!reader.done()) return false;
  }

  ReadOp& op = *item.op;
  float* const out = op.out.data();
  if (item.slice.run) {
    std::copy_n(values, rows * dim, out + item.slice.offset * dim);
  } else {
    const auto* order = reinterpret_cast<const std::size_t*>(op.order.data()) + item.slice.offset;
    if (dim == 1) {
      for (std::size_t i = 0; i < rows; ++i) out[order[i]] = values[i];
    } else {
      constexpr std::size_t kRowsAhead = 6;
      for (std::size_t i = 0; i < rows; ++i) {
        if (i + kRowsAhead < rows) PrefetchRow(out + order[i + kRowsAhead] * dim, dim);
        CopyRow(values + i * dim, dim, out + order[i] * dim);
      }
    }
  }
  if (item.clock) {
    op.staleness = std::max(op.staleness, *item.clock - std::max<Iteration>(answer.clock(), 0));
  }
  return true;
}

Bytes ReadStream::DecodeRows(const Item& item, const pb::Answer& answer, Payload payload) const {
  const Buffer rows(AnswerBytes(item));
  const Bytes before = item.baseline != nullptr ? item.baseline->rows : Bytes();
  if (!UnpackAnswer(payload, answer.packed_changes(), answer.packed_values(),
                    {reinterpret_cast<const float*>(before.data()), before.size() / sizeof(float)},
                    {reinterpret_cast<float*>(rows.data()), rows.size() / sizeof(float)})) {
    return {};
  }
  if (item.baseline != nullptr && item.baseline->keep != 0) {
    scope_.outbox.caches().KeepRows(*item.baseline, rows.Share());
  }
  return rows.Share();
}

bool ReadStream::TakePage(const Item& item, const pb::Answer& answer, Payload payload) const {
  ByteReader reader(payload);
  const std::span<const Key> keys = reader.GetArray<Key>(answer.rows());
  reader.GetArray<float>(answer.rows(), scope_.shape.dim);
  if (item.op->since != 0) reader.GetArray<std::uint8_t>(answer.rows());
  if (!reader.done() || keys.size() > item.slice.rows) return false;
  if (!keys.empty() &&
      (keys.front() < item.slice.range.first || keys.back() > item.slice.range.last ||
       std::adjacent_find(keys.begin(), keys.end(), std::greater_equal()) != keys.end())) {
    return false;
  }
  item.op->page_rows = answer.rows();
  item.op->page_width = scope_.shape.dim;
  // A page is kept for long, and must not pin the transport's memory.
  item.op->page = Bytes::Copy(payload);
  return true;
}

bool ReadStream::TakeCaptured(const Item& item, const pb::Answer& answer, Payload payload) const {
  ReadOp& op = *item.op;
  op.restart = answer.restart();
  if (op.restart) return true;
  ByteReader reader(payload);
  reader.GetArray<Key>(answer.rows());
  reader.GetArray<float>(answer.rows(), answer.width());
  if (!reader.done() || (answer.rows() > 0 && answer.width() == 0)) return false;
  op.page_rows = answer.rows();
  op.page_width = answer.width();
  op.page_table = TableId{answer.table()};
  op.page = Bytes::Copy(payload);
  return true;
}

void ReadStream::Fail(const Status& reason) {
  Rewind();
  for (const Item& item : unsent_) scope_.context.completions.Complete(*item.op, reason);
  unsent_.clear();
}

std::optional<Blocker> ReadStream::Holds(const Op& op) const {
  const auto of_op = [&](const Item& item) { return item.op.get() == &op; };
  if (const auto sent = std::find_if(sent_.begin(), sent_.end(), of_op); sent != sent_.end()) {
    return sent->blocker.value_or(Blocker{});
  }
  if (std::none_of(unsent_.begin(), unsent_.end(), of_op)) return std::nullopt;
  // It waits for the credit that these hold.
  return sent_.empty() ? Blocker{} : sent_.front().blocker.value_or(Blocker{});
}

}  // namespace cr::worker
