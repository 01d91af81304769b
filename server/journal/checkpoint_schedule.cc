#include "server/journal/checkpoint_schedule.h"

#include <algorithm>
#include <utility>

namespace cr::server {
namespace {

// A round begins once the log is this many times the data. It writes a byte of pages for every two
// bytes that are logged meanwhile, if the disk allows. So the disk holds at most about eight
// times the data, and checkpoints add a third to what is written.
constexpr std::uint64_t kLogToDataRatio = 3;
constexpr std::uint64_t kLogBytesPerPageByte = 2;
// Tables that are dropped one after another share a round, since a round rewrites all other tables.
constexpr Duration kRequestedRoundInterval = std::chrono::seconds(5);

}  // namespace

void CheckpointSchedule::OnLogged(std::uint64_t bytes) {
  log_bytes_ += bytes;
  if (first_record_) page_bytes_owed_ += bytes / kLogBytesPerPageByte;
}

void CheckpointSchedule::OnPageWritten(std::uint64_t bytes) {
  page_bytes_owed_ -= std::min(page_bytes_owed_, bytes);
}

void CheckpointSchedule::OnTick(Duration elapsed) {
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
}

std::optional<std::uint64_t> CheckpointSchedule::EndRound() {
  page_bytes_owed_ = 0;
  return std::exchange(first_record_, std::nullopt);
}

}  // namespace cr::server
