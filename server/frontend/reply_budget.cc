#include "server/frontend/reply_budget.h"

#include <utility>

#include "core/base/check.h"
#include "core/base/limits.h"

namespace cr::server {
namespace {

constexpr Duration kStallMax = std::chrono::seconds(1);
// For this long the transport may keep what was sent on a connection that has been closed.
constexpr Duration kLinger = std::chrono::seconds(2);
// Acknowledgements, refusals, pongs and maps reserve nothing, and may exceed the budget by this.
constexpr std::size_t kUnreservedBytesMax = kHeaderBytesMax;
// A busy client always has a few such small frames on their way, so this much counts as no backlog.
constexpr std::size_t kIdleBacklogBytes = 4 * kKiB;

}  // namespace

bool ReplyBudget::Fits(const Usage& usage, std::size_t bytes) const {
  // An idle connection may have one answer of any size, or a large answer could never be sent.
  if (usage.reserved == 0 && usage.sent <= kIdleBacklogBytes && !over_half_full()) return true;
  return bytes_ + usage.bytes() + bytes <= bytes_max_;
}

bool ReplyBudget::HasRoom(ConnectionId connection, std::size_t bytes) {
  const Usage& usage = usage_[connection];
  if (Fits(usage, bytes)) return true;
  MeasureAll();
  return Fits(usage, bytes);
}

Admission ReplyBudget::Reserve(ConnectionId connection, std::size_t bytes) {
  if (!HasRoom(connection, bytes)) return Admission::kRetryLater;
  usage_[connection].reserved += bytes;
  reserved_ += bytes;
  bytes_ += bytes;
  return Admission::kAdmitted;
}

void ReplyBudget::Release(ConnectionId connection, std::size_t bytes) {
  if (bytes == 0) return;
  Usage& usage = usage_.at(connection);
  CR_CHECK(usage.reserved >= bytes);
  usage.reserved -= bytes;
  reserved_ -= bytes;
  bytes_ -= bytes;
}

void ReplyBudget::OnSent(ConnectionId connection, std::size_t bytes) {
  usage_[connection].sent += bytes;
  bytes_ += bytes;
}

void ReplyBudget::Measure(Usage& usage, std::size_t backlog) {
  if (backlog < usage.sent || backlog == 0) usage.stalled = {};
  bytes_ = bytes_ - std::exchange(usage.sent, backlog) + backlog;
}

void ReplyBudget::MeasureAll() {
  if (std::exchange(measured_, true)) return;
  for (auto& [connection, usage] : usage_) Measure(usage, network_.Backlog(connection));
}

bool ReplyBudget::IsFlooded(ConnectionId connection) {
  const std::size_t backlog = network_.Backlog(connection);
  if (backlog == 0 && !usage_.contains(connection)) return false;
  Measure(usage_[connection], backlog);
  if (bytes_ <= bytes_max_ + kUnreservedBytesMax) return false;
  MeasureAll();
  // A connection with a small backlog stays, or one flood would disconnect every client.
  return bytes_ > bytes_max_ + kUnreservedBytesMax && backlog > bytes_max_ / usage_.size();
}

std::vector<ConnectionId> ReplyBudget::OnTick(Duration elapsed) {
  now_ += elapsed;
  for (; !lingering_.empty() && lingering_.front().until <= now_; lingering_.pop_front()) {
    bytes_ -= lingering_.front().bytes;
  }
  MeasureAll();
  std::erase_if(usage_, [](const auto& entry) { return entry.second.bytes() == 0; });
  std::vector<ConnectionId> stalled;
  for (auto& [connection, usage] : usage_) {
    if (usage.sent == 0) continue;
    usage.stalled += elapsed;
    if (usage.stalled >= kStallMax && over_half_full()) stalled.push_back(connection);
  }
  return stalled;
}

void ReplyBudget::OnClosed(ConnectionId connection) {
  const auto usage = usage_.extract(connection);
  if (!usage) return;
  reserved_ -= usage.mapped().reserved;
  bytes_ -= usage.mapped().bytes();
}

void ReplyBudget::OnClosing(ConnectionId connection) {
  const auto usage = usage_.extract(connection);
  if (!usage) return;
  reserved_ -= usage.mapped().reserved;
  bytes_ -= usage.mapped().reserved;
  if (usage.mapped().sent > 0) lingering_.push_back({now_ + kLinger, usage.mapped().sent});
}

bool ReplyBudget::IsStalling(ConnectionId connection) const {
  const auto found = usage_.find(connection);
  return found != usage_.end() && found->second.stalled > 2 * kTickInterval;
}

}  // namespace cr::server
