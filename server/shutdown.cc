#include "server/shutdown.h"

#include "server/journal/recovery.h"

namespace cr::server {

void Shutdown::Request(std::atomic<bool>& flag) {
  if (!flag.exchange(true)) wake_lanes_();
}

bool Shutdown::Step(std::uint32_t lane, Duration now) {
  LaneProgress& progress = lanes_[lane];
  if (progress.lane->ended()) {
    RequestStop();
    return false;
  }
  if (stop_) {
    progress.lane->Stop();
  } else if (leave_ && !progress.leave_deadline) {
    progress.leave_deadline = now + kLeaveTimeout;
    progress.lane->Leave();
  } else if (progress.leave_deadline && !progress.ready_to_stop &&
             (progress.lane->HandedOver() || now > *progress.leave_deadline)) {
    // No lane stops before all are ready, or the manager would take the whole server for dead.
    progress.ready_to_stop = true;
    if (++lanes_ready_to_stop_ == lanes_.size()) RequestStop();
  }
  return true;
}

Status Shutdown::Finish(storage::Disk& disk, storage::DeltaLogs& logs) {
  Status outcome;
  bool all_written = true;
  for (const LaneProgress& progress : lanes_) {
    CR_CHECK(progress.lane->ended().has_value());
    outcome.Update(*progress.lane->ended());
    // A lane that the manager refused has still written all that it had.
    all_written = all_written && !progress.lane->dropped_writes();
  }
  if (all_written) outcome.Update(MarkCleanStop(disk, logs));
  return outcome;
}

}  // namespace cr::server
