#include "worker/session/session.h"

#include <algorithm>

#include "worker/routing/data_path.h"

namespace cr::worker {
namespace {

// What a queued slice counts for beyond its payload, so that tiny ones are bounded too.
constexpr std::size_t kSliceOverheadBytes = 4 * kKiB;
// Only the first that nobody observes is reported, so a long run of them need not be kept.
constexpr std::size_t kFailuresKeptMax = 256;

}  // namespace

void Session::Open(SessionId id, const std::optional<GroupRequest>& group) {
  id_ = id;
  asked_ = context_.map().version;
  opening_ = manager_.OpenSession(id, group);
  context_.completions.Then(*opening_, [this, keep = shared_from_this(), id](const Status& status) {
    if (id_ != id || opened_ != MapVersion{}) return;
    // Success with no map that lists it: it has come and gone between two maps.
    OnLost(status.ok() ? WhyUnlisted() : status, !status.ok());
  });
}

void Session::OnMap(const MapChanges& changes) {
  if (id_ == SessionId{}) return;
  const SessionInfo* info = context_.map().Find(id_);
  if (opened_ == MapVersion{}) {
    if (info == nullptr) return;
    opened_ = info->opened;
    // Asking again now could bring it back after it has ended.
    context_.completions.Complete(*opening_, Ok());
  }
  if (info != nullptr && info->opened == opened_) return OnListed(changes);
  const Status reason = WhyUnlisted();
  const auto done = [](const auto& write) { return write.second->done; };
  OnLost(reason,
         reason.code() == Code::kAborted && std::all_of(writes_.begin(), writes_.end(), done));
}

Status Session::WhyUnlisted() const {
  const Rollback& rollback = context_.map().root.rollback;
  return rollback.version > std::max(asked_, opened_) ? RolledBack(rollback) : TimedOut();
}

Status Session::TimedOut() const {
  return Fail(Code::kAborted,
              "the session timed out: the cluster heard nothing from this process for {} s; "
              "connect again, with a longer session_timeout if such pauses are expected",
              std::chrono::duration<double>(context_.options.session_timeout).count());
}

OpPtr Session::Write(const Tables& tables, WriteBatch batch, CallOrder::Call call) {
  if (batch.slices.empty()) return DoneOp(Ok());
  std::size_t bytes = 0;
  for (const Slice& slice : batch.slices) bytes += slice.bytes();
  auto op = std::make_shared<Op>();
  Track(op, bytes, batch.slices.size());
  call.priority = batch.priority;
  call.kind =
      batch.kind == WriteKind::kUpdate ? CallOrder::Kind::kPush : CallOrder::Kind::kOverwrite;
  order_.Submit(tables, std::move(call), op,
                [this, tables, batch = std::move(batch), op]() mutable {
                  data_.Write(id_, tables, std::move(batch), op);
                });
  return op;
}

// Slices share their request's memory, so all of it counts until the last is acknowledged.
void Session::Track(const OpPtr& op, std::size_t payload_bytes, std::size_t slices) {
  const std::size_t bytes = payload_bytes + slices * kSliceOverheadBytes;
  queued_bytes_ += bytes;
  writes_.emplace_hint(writes_.end(), ++last_write_, op);
  context_.completions.Then(*op, [keep = shared_from_this(), number = last_write_,
                                  bytes](const Status&) { keep->OnWritten(number, bytes); });
}

void Session::OnWritten(std::uint64_t number, std::size_t bytes) {
  queued_bytes_ -= bytes;
  OpPtr op = std::move(writes_.extract(number).mapped());
  if (!op->status.ok() && !op->observed) {
    std::erase_if(failures_, [](const OpPtr& failure) { return failure->observed; });
    if (failures_.size() < kFailuresKeptMax) failures_.push_back(std::move(op));
  }
  while (!flushes_.empty() &&
         (writes_.empty() || flushes_.front().first < writes_.begin()->first)) {
    Op& flush = *flushes_.front().second;
    if (!flush.done) context_.completions.Complete(flush, TakeFailure());
    flushes_.pop_front();
  }
}

Status Session::TakeFailure() {
  for (const OpPtr& failure : std::exchange(failures_, {})) {
    if (!failure->observed) return flushed_failure_ = failure->status;
  }
  return Ok();
}

Status Session::Unreported() const {
  if (end_reported_) return Ok();
  CR_RETURN_IF_ERROR(flushed_failure_);
  for (const OpPtr& failure : failures_) {
    if (!failure->observed) return failure->status;
  }
  for (const auto& [number, op] : writes_) {
    if (op->observed || (op->done && op->status.ok())) continue;
    if (op->done) return op->status;
    return Fail(Code::kDeadlineExceeded, "a write was not acknowledged in time: {}", Explain());
  }
  return Ok();
}

void Session::NoteReported(const Status& error) {
  if (error == flushed_failure_) flushed_failure_ = Ok();
  if (!ended_.ok() && error == ended_) end_reported_ = true;
}

void Session::NoteAllReported() {
  flushed_failure_ = Ok();
  failures_.clear();
  for (const auto& [number, op] : writes_) op->observed = true;
  end_reported_ = !ended_.ok();
}

OpPtr Session::Flush() {
  if (!ended_.ok()) return DoneOp(ended_);
  if (writes_.empty()) return DoneOp(TakeFailure());
  auto op = std::make_shared<Op>();
  op->why = [this] { return Explain(); };
  std::erase_if(flushes_, [](const auto& flush) { return flush.second->done; });
  flushes_.emplace_back(last_write_, op);
  return op;
}

std::string Session::Explain() const {
  for (const auto& [number, op] : writes_) {
    if (!op->done) return data_.Explain(*op);
  }
  return "waiting for earlier writes";
}

OpPtr Session::Close(const Status& reason, Departure departure) {
  const SessionId id = id_;
  End(reason);
  return id == SessionId{} ? DoneOp(Ok()) : manager_.CloseSession(id, departure);
}

void Session::End(const Status& reason) {
  if (!ended_.ok()) return;
  ended_ = reason;
  for (const auto& [number, flush] : std::exchange(flushes_, {})) {
    context_.completions.Complete(*flush, reason);
  }
  Reset(reason);
  OnEnded();
}

void Session::Reset(const Status& reason) {
  if (id_ == SessionId{}) return;
  order_.FailWorker(id_, reason);
  data_.Drop(std::exchange(id_, {}), reason);
  opened_ = {};
  context_.completions.Complete(*opening_, reason);
  for (const auto& [number, op] : writes_) context_.completions.Complete(*op, reason);
}

void PlainSession::OnListed(const MapChanges& /*changes*/) {
  if (!std::exchange(context_.plain_open, true)) data_.ScheduleAll();
}

void PlainSession::OnLost(const Status& reason, bool harmless) {
  if (!harmless) return End(reason);
  Reset(reason);
  Forget();
}

void PlainSession::OnEnded() {
  // They could no longer promise to include this client's writes.
  order_.FailWorker(SessionId{}, ended());
  data_.Drop(SessionId{}, ended());
  Forget();
}

void PlainSession::Forget() {
  context_.plain = {};
  context_.plain_open = false;
  data_.ScheduleAll();
}

}  // namespace cr::worker
