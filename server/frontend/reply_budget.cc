#include "server/frontend/reply_budget.h"

#include <utility>

#include "core/base/check.h"
#include "core/base/limits.h"

namespace cr::server {
namespace {

constexpr Duration kStallMax = std::chrono::seconds(1);
// For this long the transport may keep what was sent on a connection that has been closed.
constexpr Duration kLinger = std::chrono::seconds(2);
// For what needs no reservation: acknowledgements, refusals, pongs and maps.
constexpr std::size_t kSlackBytes = kHeaderBytesMax;
// As much of that as a busy connection may always have on its way.
constexpr std::size_t kChatterBytes = 4 * kKiB;

}  // namespace

bool Unread::Fits(const Debt& debt, std::size_t bytes) const {
  // So that an answer of any size has its turn.
  if (debt.reserved == 0 && debt.sent <= kChatterBytes && !crowded()) return true;
  return bytes_ + debt.bytes() + bytes <= bytes_max_;
}

bool Unread::Reserve(ConnectionId connection, std::size_t bytes) {
  Debt& debt = debts_[connection];
  if (!Fits(debt, bytes)) {
    MeasureAll();
    if (!Fits(debt, bytes)) return false;
  }
  debt.reserved += bytes;
  reserved_ += bytes;
  bytes_ += bytes;
  return true;
}

void Unread::Release(ConnectionId connection, std::size_t bytes) {
  if (bytes == 0) return;
  Debt& debt = debts_.at(connection);
  CR_CHECK(debt.reserved >= bytes);
  debt.reserved -= bytes;
  reserved_ -= bytes;
  bytes_ -= bytes;
}

void Unread::OnSent(ConnectionId connection, std::size_t bytes) {
  debts_[connection].sent += bytes;
  bytes_ += bytes;
}

void Unread::Measure(Debt& debt, std::size_t backlog) {
  if (backlog < debt.sent || backlog == 0) debt.stalled = {};
  bytes_ = bytes_ - std::exchange(debt.sent, backlog) + backlog;
}

void Unread::MeasureAll() {
  if (std::exchange(measured_, true)) return;
  for (auto& [connection, debt] : debts_) Measure(debt, network_.Backlog(connection));
}

bool Unread::Flooded(ConnectionId connection) {
  const std::size_t backlog = network_.Backlog(connection);
  if (backlog == 0 && !debts_.contains(connection)) return false;
  Measure(debts_[connection], backlog);
  if (bytes_ <= bytes_max_ + kSlackBytes) return false;
  MeasureAll();
  // Any that holds little may stay, or a flood would cost everybody their connections.
  return bytes_ > bytes_max_ + kSlackBytes && backlog > bytes_max_ / debts_.size();
}

std::vector<ConnectionId> Unread::OnTick(Duration elapsed) {
  now_ += elapsed;
  for (; !lingering_.empty() && lingering_.front().until <= now_; lingering_.pop_front()) {
    bytes_ -= lingering_.front().bytes;
  }
  MeasureAll();
  std::erase_if(debts_, [](const auto& entry) { return entry.second.bytes() == 0; });
  std::vector<ConnectionId> stalled;
  for (auto& [connection, debt] : debts_) {
    if (debt.sent == 0) continue;
    debt.stalled += elapsed;
    if (debt.stalled >= kStallMax && crowded()) stalled.push_back(connection);
  }
  return stalled;
}

void Unread::OnClosed(ConnectionId connection) {
  const auto debt = debts_.extract(connection);
  if (!debt) return;
  reserved_ -= debt.mapped().reserved;
  bytes_ -= debt.mapped().bytes();
}

void Unread::OnClosing(ConnectionId connection) {
  const auto debt = debts_.extract(connection);
  if (!debt) return;
  reserved_ -= debt.mapped().reserved;
  bytes_ -= debt.mapped().reserved;
  if (debt.mapped().sent > 0) lingering_.push_back({now_ + kLinger, debt.mapped().sent});
}

bool Unread::Stalling(ConnectionId connection) const {
  const auto found = debts_.find(connection);
  return found != debts_.end() && found->second.stalled > 2 * kTickInterval;
}

}  // namespace cr::server
