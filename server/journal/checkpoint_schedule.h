#pragma once

#include <cstdint>
#include <optional>

#include "core/base/types.h"

namespace cr::server {

// Decides when a lane's journal begins a round of checkpoints, and how fast the round must go. A
// round checkpoints every arc that needs the log, and then drops the log from before the round.
class CheckpointSchedule {
 public:
  // The log has `log_bytes` now. Its growth alone begins no round below `log_bytes_min`.
  CheckpointSchedule(std::uint64_t log_bytes, std::uint64_t log_bytes_min)
      : log_bytes_min_(log_bytes_min), log_bytes_(log_bytes), check_at_log_bytes_(log_bytes_min) {}

  void OnLogged(std::uint64_t bytes);
  void OnPageWritten(std::uint64_t bytes);
  void OnTick(Duration elapsed);
  // Asks for a round soon, however short the log is.
  void RequestRound() { round_requested_ = true; }

  // RoundIsDue needs the size of the round's pages, which costs a look at every arc. So call it
  // only if RoundMayBeDue, and call BeginRound if it returns true.
  bool RoundMayBeDue() const { return !first_record_ && log_bytes_ >= check_at_log_bytes_; }
  bool RoundIsDue(std::uint64_t data_bytes);
  void BeginRound(std::uint64_t first_record);
  // Returns the record before which the log may be dropped, if a round was in progress.
  std::optional<std::uint64_t> EndRound();

  // Whether a round is in progress and its next page is not yet due. A round is spread out, so that
  // it takes only a small share of the processor and the disk at any time.
  bool ahead() const { return first_record_ && page_bytes_owed_ <= 0; }

 private:
  const std::uint64_t log_bytes_min_;
  std::uint64_t log_bytes_;                    // Since the last round began.
  std::uint64_t check_at_log_bytes_;           // Zero forces a round.
  std::optional<std::uint64_t> first_record_;  // Of the round in progress.
  std::int64_t page_bytes_owed_ = 0;
  bool round_requested_ = false;
  Duration until_requested_round_{};
};

}  // namespace cr::server
