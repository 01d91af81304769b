#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "server/journal/store_format.h"

namespace cr::server {

// Gathers all that a lane writes in one turn into one batch, with its deltas in one log record.
class LaneWriter {
 public:
  LaneWriter(storage::Disk& disk, std::uint32_t lane, std::uint64_t next_record)
      : disk_(disk), lane_(lane), next_record_(next_record) {}

  storage::WriteBatch& batch() { return batch_; }

  // Adds a delta to the current record. Returns the bytes that the delta adds to the log.
  std::size_t Append(ArcId arc, Position previous, Position position, Bytes body);
  // Ends the record. Returns the number of the next record, where later deltas begin.
  std::uint64_t EndRecord();
  void EraseRecordsBefore(std::uint64_t number);

  // `action` runs once everything added before it is written. After a failed write it never runs.
  void Then(std::function<void()> action) { actions_.push_back(std::move(action)); }

  void Flush();

  void OnTick(Duration elapsed);
  // How long there have been writes in progress with none finishing.
  Duration waited() const { return waited_; }

  // The age of the oldest write that no sync has followed.
  Duration unsynced() const { return unsynced_.value_or(Duration{}); }

  void Fail(const Status& failure) { failure_.Update(failure); }
  // Once this is set, nothing more gets written.
  const Status& failure() const { return failure_; }

 private:
  storage::Disk& disk_;
  const std::uint32_t lane_;
  std::uint64_t next_record_;
  storage::WriteBatch batch_;
  std::vector<LogEntry> entries_;
  std::vector<Bytes> bodies_;
  std::vector<std::function<void()>> actions_;
  std::size_t writing_ = 0;
  Duration waited_{};
  std::optional<Duration> unsynced_;
  Status failure_;
};

}  // namespace cr::server
