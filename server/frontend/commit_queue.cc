#include "server/frontend/commit_queue.h"

#include <algorithm>
#include <utility>

#include "core/base/limits.h"
#include "core/base/probe.h"

namespace cr::server {
namespace {

// A chain that has committed nothing for this long is stuck, not busy.
constexpr Duration kStuckAfter = std::chrono::milliseconds(500);

}  // namespace

Admission CommitQueue::ReserveAnswer(Origin& origin, std::size_t bytes) {
  if (!StarvesOtherArcs() && replies_.ReserveAnswer(origin, bytes) == Admission::kAdmitted) {
    return Admission::kAdmitted;
  }
  Reached(Probe::kClientOverItsLimit);
  return Admission::kRetryLater;
}

void CommitQueue::Enqueue(Outcome&& outcome, bool discardable) {
  const DeltaIndex index = replica_.Latest();
  if (index <= replica_.committed() && held_.empty()) {
    replies_.Finish(std::move(outcome));
  } else {
    held_.push_back({index, std::move(outcome), discardable});
  }
}

void CommitQueue::SendCommitted() {
  while (!held_.empty() && held_.front().index <= replica_.committed()) {
    replies_.Finish(std::move(held_.front().outcome));
    held_.pop_front();
  }
}

void CommitQueue::OnTick(Duration elapsed) {
  const bool advanced =
      std::exchange(committed_at_tick_, replica_.committed()) != replica_.committed();
  lag_ = advanced || lag_deltas() == 0 ? Duration{} : lag_ + elapsed;
  if (StarvesOtherArcs()) DiscardNewest();
  if (lag_ < kPingInterval) return;
  // An answer that waits for long gets memory of its own, or it would pin the rows of its frame.
  for (auto held = held_.rbegin(); held != held_.rend() && !held->copied; ++held) {
    held->outcome.payload = Bytes::Copy(held->outcome.payload.span());
    held->copied = true;
  }
}

bool CommitQueue::StarvesOtherArcs() const {
  return lag_ >= kStuckAfter && replies_.ReservationsOverShare();
}

void CommitQueue::DiscardNewest() {
  // std::erase_if would not do: each discard changes the test, which must run from the back.
  auto kept = held_.rbegin();
  for (auto held = kept; held != held_.rend(); ++held) {
    if (held->discardable && replies_.ReservationsOverShare(held->outcome.origin.reserved)) {
      replies_.DiscardAndResend(held->outcome.origin);
      continue;
    }
    if (kept != held) *kept = std::move(*held);
    ++kept;
  }
  held_.erase(held_.begin(), kept.base());
}

void CommitQueue::OnClientGone(ConnectionId connection) {
  // While the chain cannot commit, each reconnection would otherwise add another set of answers.
  std::erase_if(held_,
                [&](const Held& held) { return held.outcome.origin.connection == connection; });
}

void CommitQueue::RedirectAll() {
  for (const Held& held : std::exchange(held_, {})) replies_.NotHead(held.outcome.origin);
}

std::uint64_t CommitQueue::lag_deltas() const {
  const DeltaIndex latest = replica_.Latest();
  return Raw(latest) - Raw(std::min(replica_.committed(), latest));
}

}  // namespace cr::server
