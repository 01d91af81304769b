#include "worker/routing/read_stream.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "core/base/copy_row.h"
#include "core/filters/packed_answer.h"
#include "core/wire/codec.h"

namespace cr::worker {
namespace {

// Copies the rows of a slice from `values` to their places in the caller's array.
void Scatter(const Partition& partition, const Partition::Cut& cut, const float* values,
             float* out) {
  constexpr std::size_t kRowsAhead = 6;
  const std::size_t* order = partition.order() + cut.first_row;
  for (const Run& run : partition.RunsOf(cut)) {
    const auto [first_row, first_float, width] = partition.parts[run.part];
    float* const rows = out + first_float;
    if (width == 1) {
      for (std::size_t i = 0; i < run.rows; ++i) rows[order[i] - first_row] = values[i];
    } else {
      for (std::size_t i = 0; i < run.rows; ++i) {
        if (i + kRowsAhead < run.rows) {
          PrefetchRow(rows + (order[i + kRowsAhead] - first_row) * width, width);
        }
        CopyRow(values + i * width, width, rows + (order[i] - first_row) * width);
      }
    }
    order += run.rows;
    values += std::size_t{run.rows} * width;
  }
}

}  // namespace

void PlaceRows(const Request& request, const Slice& slice, const float* rows, float* out) {
  if (slice.cut != nullptr) {
    Scatter(*request.partition, *slice.cut, rows, out);
  } else {
    std::copy_n(rows, request.FloatsOf(slice), out + slice.offset * request.width);
  }
}

void ReadStream::Add(Slice slice, const RequestPtr& request, AfterList after, const ReadPtr& op,
                     bool exact) {
  ++op->parts;
  unsent_.push_back({std::move(slice), request, std::move(after), op, exact});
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

std::size_t ReadStream::AnswerBytes(const Item& item) {
  const std::size_t key_bytes = item.op->kind == ReadOp::Kind::kScan ? sizeof(Key) : 0;
  return item.slice.rows * key_bytes + item.request->FloatsOf(item.slice) * sizeof(float);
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
    if (!context.plain_open &&
        std::ranges::find(item.after, context.plain, &After::session) != item.after.end()) {
      return;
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
  Outbox& outbox = scope_.outbox;
  Request& request = *item.request;
  const Slice& slice = item.slice;
  pb::PullSlice& out = outbox.AddPull(item.ticket, slice, request, item.op->clock.size());
  const SentKeys keys = outbox.AttachKeys(slice, request, std::exchange(item.ever_sent, true));
  item.keys_left_out = keys.left_out();

  PullFields fields{.after = item.after, .exact = item.exact};
  for (RangeIteration part : item.op->clock) {
    // A dense table's iterations are ended only on the arcs that have keys of their range.
    part.range = {std::max(part.range.first, slice.range.first),
                  std::min(part.range.last, slice.range.last)};
    if (part.range.first > part.range.last) continue;
    fields.worker = scope_.session;
    fields.clock.push_back(part);
  }
  const FilterSpec* filters = request.encoder != nullptr ? &request.encoder->filters() : nullptr;
  if (filters != nullptr && filters->pull_threshold != 0 && !item.exact && slice.rows > 0) {
    item.baseline = std::make_unique<ServerCaches::Baseline>(
        outbox.caches().BaselineFor(outbox.connection(), scope_.table, slice, AnswerBytes(item)));
    fields.kept_rows = item.baseline->kept;
    fields.keep_rows = item.baseline->keep;
  }
  Encode(fields, keys, out);

  // A client that has never written may never push. The filter `keys` has a cache of its own.
  const bool writes = scope_.session != SessionId{} || scope_.context.plain != SessionId{};
  if (writes && slice.cut != nullptr && !request.partition->pulled.empty() &&
      (filters == nullptr || !filters->keys)) {
    request.partition->pulled[slice.cut - request.partition->cuts.data()] = {outbox.connection(),
                                                                             item.ticket};
    out.set_keep(true);
  }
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
    Encode(item.after, *scan.mutable_after());
    scan.set_since(item.op->since);
    scan.set_id(item.op->scan);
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
  const std::size_t floats = item.request->FloatsOf(item.slice);
  Bytes decoded;
  const float* values = nullptr;
  if (answer.packed_values() != 0 || answer.packed_changes() != 0 || item.baseline != nullptr) {
    decoded = DecodeRows(item, answer, payload);
    if (decoded.empty()) return false;
    values = decoded.As<float>().data();
  } else {
    ByteReader reader(payload);
    values = reader.GetArray<float>(floats).data();
    if (!reader.done()) return false;
  }

  ReadOp& op = *item.op;
  PlaceRows(*item.request, item.slice, values, op.out.data());
  op.staleness = std::max(op.staleness, answer.clock());
  return true;
}

Bytes ReadStream::DecodeRows(const Item& item, const pb::Answer& answer, Payload payload) const {
  const Buffer rows(AnswerBytes(item));
  const Bytes before = item.baseline != nullptr ? item.baseline->rows : Bytes();
  if (!UnpackAnswer(payload, answer.packed_changes(), answer.packed_values(), before.As<float>(),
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
  reader.GetArray<float>(answer.rows(), item.request->width);
  if (item.op->since != 0) reader.GetArray<std::uint8_t>(answer.rows());
  if (!reader.done() || keys.size() > item.slice.rows) return false;
  if (!keys.empty() &&
      (keys.front() < item.slice.range.first || keys.back() > item.slice.range.last ||
       std::adjacent_find(keys.begin(), keys.end(), std::greater_equal()) != keys.end())) {
    return false;
  }
  const Key reached = keys.empty() ? item.slice.range.first : keys.back();
  const Key resume_at = answer.resume_at();
  if (resume_at != 0 && (resume_at <= reached || resume_at > item.slice.range.last)) return false;
  item.op->resume_at = resume_at;
  item.op->page_rows = answer.rows();
  item.op->page_width = item.request->width;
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
