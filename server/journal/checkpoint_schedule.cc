#include "server/journal/checkpoint_schedule.h"

#include <algorithm>
#include <utility>

namespace cr::server {
namespace {

// A round begins once the log is this many times what the round would write. It writes a byte of
// pages for every three bytes that are logged meanwhile, if the disk allows. So the disk holds at
// most about ten times the data, and checkpoints add a fifth to what is written.
constexpr std::uint64_t kLogToDataRatio = 5;
constexpr std::uint64_t kLogBytesPerPageByte = 3;
// A round also advances with time, so that it ends when nothing is logged.
constexpr std::int64_t kPageBytesPerMillisecond = std::int64_t{16} << 10;
// Tables that are dropped one after another share a round, since a round rewrites all other tables.
constexpr Duration kRequestedRoundInterval = std::chrono::seconds(5);

}  // namespace

void CheckpointSchedule::OnLogged(std::uint64_t bytes) {
  log_bytes_ += bytes;
  if (first_record_) page_bytes_owed_ += static_cast<std::int64_t>(bytes / kLogBytesPerPageByte);
}

void CheckpointSchedule::OnPageWritten(std::uint64_t bytes) {
  if (!first_record_) return;
  // The pages of an urgent pass earn the round no long pause.
  page_bytes_owed_ = std::max<std::int64_t>(page_bytes_owed_, 0) - static_cast<std::int64_t>(bytes);
}

void CheckpointSchedule::OnTick(Duration elapsed) {
  if (first_record_) {
    page_bytes_owed_ += kPageBytesPerMillisecond * elapsed / std::chrono::milliseconds(1);
  }
  until_requested_round_ -= std::min(elapsed, until_requested_round_);
  if (until_requested_round_ == Duration{} && std::exchange(round_requested_, false)) {
    check_at_log_bytes_ = 0;
    until_requested_round_ = kRequestedRoundInterval;
  }
}

bool CheckpointSchedule::RoundIsDue(std::uint64_t data_bytes) {
  const bool due = check_at_log_bytes_ == 0 || log_bytes_ >= kLogToDataRatio * data_bytes;
  check_at_log_bytes_ = due ? log_bytes_min_ : log_bytes_ + log_bytes_min_ / 4;
  return due;
}

void CheckpointSchedule::BeginRound(std::uint64_t first_record) {
  first_record_ = first_record;
  log_bytes_ = 0;
  page_bytes_owed_ = 0;
}

std::optional<std::uint64_t> CheckpointSchedule::EndRound() {
  return std::exchange(first_record_, std::nullopt);
}

}  // namespace cr::server
