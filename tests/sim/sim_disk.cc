#include "tests/sim/sim_disk.h"

#include <algorithm>

namespace cr::sim {

void SimDisk::Write(storage::WriteBatch batch, std::function<void(const Status&)> done) {
  pending_.push_back({std::move(batch), std::move(done)});
  Schedule();
}

void SimDisk::Schedule() {
  if (pending_.empty() || stalled_ || scheduled_ != nullptr) return;
  scheduled_ = std::make_shared<bool>();
  const Duration delay = world_.random().UpTo(pending_.front().batch.sync ? 2ms : 500us);
  world_.After(delay, [this, valid = std::weak_ptr(scheduled_)] {
    if (valid.expired()) return;
    scheduled_.reset();
    Pending write = std::move(pending_.front());
    pending_.pop_front();
    write.done(WriteNow(std::move(write.batch)));
    Schedule();
  });
}

void SimDisk::Later(const bool& stalled, std::function<void()> work) {
  const Duration delay = world_.random().UpTo(stalled || world_.random().OneIn(8) ? 20ms : 500us);
  world_.After(delay, [this, &stalled, alive = std::weak_ptr(process_), work = std::move(work)] {
    if (alive.expired()) return;
    stalled ? Later(stalled, work) : work();
  });
}

void SimDisk::RunInBackground(storage::Job kind, std::function<bool()> step,
                              std::function<void()> done) {
  Later(jobs_stalled_[Raw(kind)], [this, kind, step = std::move(step), done = std::move(done)] {
    while (step()) {
    }
    Later(reports_stalled_[Raw(kind)], done);
  });
}

Status SimDisk::WriteNow(storage::WriteBatch batch) {
  failed_ = failed_ || full_;
  if (failed_) return Fail(Code::kResourceExhausted, "the disk is full");
  for (storage::WriteBatch::Put& put : batch.puts) put.value = {Bytes::Join(put.value)};
  Apply(batch, current_);
  if (on_written) on_written(batch);
  unsynced_.push_back(std::move(batch));
  if (unsynced_.back().sync) {
    for (const storage::WriteBatch& written : std::exchange(unsynced_, {})) Apply(written, synced_);
    lost_writes_ = false;
  }
  return Ok();
}

void SimDisk::Apply(const storage::WriteBatch& batch, Contents& contents) {
  for (const storage::WriteBatch::Erase& erase : batch.erases) {
    CR_CHECK(erase.begin <= erase.end);
    auto& space = contents[Raw(erase.space)];
    space.erase(space.lower_bound(erase.begin), space.lower_bound(erase.end));
  }
  for (const storage::WriteBatch::Put& put : batch.puts)
    contents[Raw(put.space)][put.key] = put.value[0];
}

Status SimDisk::Scan(storage::Space space, std::string_view begin, std::string_view end,
                     const Visitor& visit) {
  const auto& values = current_[Raw(space)];
  for (auto at = values.lower_bound(begin); at != values.end() && at->first < end; ++at) {
    Result<Bytes> value = Fail(Code::kDataLoss, "a checksum fails");
    if (at->second) value = *at->second;
    if (!visit(at->first, value)) break;
  }
  return Ok();
}

SimLog& SimDisk::OfLane(std::uint32_t lane) {
  const auto [entry, added] = logs_.try_emplace(lane, world_);
  SimLog& log = entry->second;
  if (!added) return log;
  log.Stall(logs_stalled_);
  log.Fill(full_);
  log.on_written = [this] {
    if (on_written) on_written({});
  };
  return log;
}

void SimDisk::Crash() {
  for (auto& [lane, log] : logs_) log.Crash();
  pending_.resize(stalled_ ? 0 : world_.random().Below(pending_.size() + 1));
  for (Pending& write : std::exchange(pending_, {})) WriteNow(std::move(write.batch)).IgnoreError();
  scheduled_.reset();
  process_ = std::make_shared<bool>();
  jobs_stalled_ = reports_stalled_ = {};
  stalled_ = logs_stalled_ = failed_ = false;
}

void SimDisk::LosePower(bool keep_some) {
  Crash();
  for (auto& [lane, log] : logs_) log.LosePower(keep_some);
  unsynced_.resize(keep_some ? world_.random().Below(unsynced_.size() + 1) : 0);
  for (const storage::WriteBatch& kept : std::exchange(unsynced_, {})) Apply(kept, synced_);
  current_ = synced_;
}

void SimDisk::Corrupt(storage::Space space) {
  auto& values = current_[Raw(space)];
  if (values.empty()) {
    if (space == storage::Space::kLog && !logs_.empty()) {
      std::next(logs_.begin(), world_.random().Below(logs_.size()))->second.Corrupt();
    }
    return;
  }
  std::next(values.begin(), world_.random().Below(values.size()))->second.reset();
  synced_ = current_;
  unsynced_.clear();
}

void SimDisk::Truncate() {
  LosePower();
  lost_writes_ = true;
}

void SimDisk::CopyFrom(const SimDisk& other) {
  Crash();
  unsynced_.clear();
  current_ = synced_ = other.current_;
  cold_.values = other.cold_.values;
  lost_writes_ = false;
  for (auto& [lane, log] : logs_) log.CopyFrom(SimLog(world_));
  for (const auto& [lane, log] : other.logs_) OfLane(lane).CopyFrom(log);
}

void SimDisk::Fill(bool full) {
  full_ = cold_.full = full;
  for (auto& [lane, log] : logs_) log.Fill(full);
}

bool SimDisk::failed() const {
  return failed_ ||
         std::ranges::any_of(logs_, [](const auto& entry) { return !entry.second.failure().ok(); });
}

std::size_t SimDisk::Count(storage::Space space) const {
  std::size_t count = current_[Raw(space)].size();
  if (space != storage::Space::kLog) return count;
  for (const auto& [lane, log] : logs_) count += log.size();
  return count;
}

void SimDisk::Stall(bool stalled) {
  logs_stalled_ = stalled;
  for (auto& [lane, log] : logs_) log.Stall(stalled);
  StallAllButLogs(stalled);
}

void SimDisk::StallAllButLogs(bool stalled) {
  stalled_ = stalled;
  jobs_stalled_.fill(stalled);
  scheduled_.reset();
  Schedule();
}

}  // namespace cr::sim
