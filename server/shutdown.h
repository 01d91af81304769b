#pragma once

#include <atomic>
#include <functional>
#include <optional>
#include <vector>

#include "server/lane/lane.h"
#include "storage/delta_log.h"
#include "storage/disk.h"

namespace cr::server {

// Takes the lanes of one server through its shutdown. Asked to leave, every lane first hands its
// arcs over; then all lanes stop; and last the store is marked as cleanly stopped. A lane that ends
// by itself stops the others.
//
// This class owns no thread and no clock, so ServerProcess and the simulator both run it.
class Shutdown {
 public:
  // A hand-over that takes longer than this is given up, and the chains fail over instead.
  static constexpr Duration kLeaveTimeout = std::chrono::seconds(60);

  // `wake_lanes` must make every lane's driver call Step soon. Any thread may call it.
  explicit Shutdown(std::function<void()> wake_lanes) : wake_lanes_(std::move(wake_lanes)) {}

  // Add all lanes, in the order of their numbers, before the first Step.
  void AddLane(Lane& lane) { lanes_.push_back({&lane}); }

  // These three are thread-safe, and do not wait.
  void RequestLeave() { Request(leave_); }
  void RequestStop() { Request(stop_); }
  bool requested() const { return leave_ || stop_; }

  // A lane's driver calls this between the lane's turns, on the lane's thread. `now` may be on any
  // steady clock. Returns false once the lane has ended and needs no more turns.
  bool Step(std::uint32_t lane, Duration now);

  // Call this once, after every lane has ended. Marks the store as cleanly stopped if it holds all
  // that the lanes acknowledged. An error says why the server stopped by itself. Blocks.
  Status Finish(storage::Disk& disk, storage::DeltaLogs& logs);

 private:
  // Only the lane's own thread uses this, until Finish.
  struct LaneProgress {
    Lane* lane = nullptr;
    std::optional<Duration> leave_deadline;
    bool ready_to_stop = false;
  };

  void Request(std::atomic<bool>& flag);

  const std::function<void()> wake_lanes_;
  std::vector<LaneProgress> lanes_;
  std::atomic<bool> leave_ = false;
  std::atomic<bool> stop_ = false;
  std::atomic<std::size_t> lanes_ready_to_stop_ = 0;
};

}  // namespace cr::server
