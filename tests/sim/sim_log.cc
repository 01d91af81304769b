#include "tests/sim/sim_log.h"

#include "core/base/checksum.h"

namespace cr::sim {

Result<SimLog::Replayed> SimLog::Replay(const Visitor& visit) {
  Replayed replayed{first_, !exists_};
  for (const std::optional<storage::LogRecord>& record : records_) {
    if (record) visit(replayed.next_record, *record);
    replayed.damaged = replayed.damaged || !record;
    ++replayed.next_record;
  }
  Sync();
  return replayed;
}

Status SimLog::Reset(std::uint64_t next_record) {
  CR_RETURN_IF_ERROR(CheckSpace());
  exists_ = true;
  records_.clear();
  first_ = synced_ = next_record;
  if (on_written) on_written();
  return Ok();
}

void SimLog::Append(storage::LogRecord record, bool sync, Done done) {
  for (const storage::LoggedDelta& delta : record.deltas) {
    CR_CHECK(delta.checksum == Checksum(delta.body.span()));
  }
  pending_.push_back({std::move(record), sync, std::move(done)});
  Schedule();
}

// A drop takes effect at once, which is the worst case for a caller that drops too early.
void SimLog::DropBefore(std::uint64_t number) {
  CR_CHECK(number <= synced_);
  for (; first_ < number; ++first_) records_.pop_front();
}

Status SimLog::CheckSpace() {
  if (full_) failure_ = Fail(Code::kResourceExhausted, "the disk is full");
  return failure_;
}

Status SimLog::Write(Pending& write) {
  CR_RETURN_IF_ERROR(CheckSpace());
  if (!write.record.deltas.empty()) records_.emplace_back(std::move(write.record));
  if (write.sync) Sync();
  if (on_written) on_written();
  return Ok();
}

void SimLog::Schedule() {
  if (pending_.empty() || stalled_ || scheduled_ != nullptr) return;
  scheduled_ = std::make_shared<bool>();
  const Duration delay = world_.random().UpTo(pending_.front().sync ? 2ms : 500us);
  world_.After(delay, [this, valid = std::weak_ptr(scheduled_)] {
    if (valid.expired()) return;
    scheduled_.reset();
    Pending write = std::move(pending_.front());
    pending_.pop_front();
    const Status status = Write(write);
    post_([done = std::move(write.done), status] { done(status); });
    Schedule();
  });
}

void SimLog::Crash() {
  pending_.resize(stalled_ ? 0 : world_.random().Below(pending_.size() + 1));
  for (Pending& write : std::exchange(pending_, {})) Write(write).IgnoreError();
  scheduled_.reset();
  stalled_ = false;
  failure_ = Ok();
}

void SimLog::LosePower(bool keep_some) {
  Crash();
  records_.resize(synced_ - first_ + (keep_some ? world_.random().Below(next() - synced_ + 1) : 0));
  Sync();
}

void SimLog::Corrupt() {
  if (!records_.empty()) records_[world_.random().Below(records_.size())].reset();
  Sync();
}

void SimLog::CopyFrom(const SimLog& other) {
  exists_ = other.exists_;
  first_ = other.first_;
  records_ = other.records_;
  Sync();
}

void SimLog::Stall(bool stalled) {
  stalled_ = stalled;
  scheduled_.reset();
  Schedule();
}

}  // namespace cr::sim
