#include "server/head/write_order.h"

#include <algorithm>

#include "core/base/probe.h"

namespace cr::server {
namespace {

// A session's record travels in every delta that the session writes to, so it must stay small.
constexpr std::size_t kRefusalsMax = 1024;

bool TooManyRefusals(const SessionRecord* record, const Write& write) {
  return record != nullptr && record->refusals.size() >= kRefusalsMax &&
         record->refusals.front().sequence > write.confirmed;
}

}  // namespace

Order WriteOrder::Check(const Write& write, const SessionRecord* record) {
  const Sequence consumed = record == nullptr ? Sequence{} : record->sequence;
  if (write.sequence <= consumed) return Order::kDuplicate;

  // A predecessor that waits for its round has not consumed its sequence yet.
  const bool in_order = write.previous == consumed || rounds_.ContinuesSlot(write);
  if (!in_order || TooManyRefusals(record, write)) {
    Reached(Probe::kPushOutOfOrder);
    if (consumed < write.previous && write.previous <= write.confirmed) {
      missing_pushes_.insert(arc_);
    }
    return Order::kTooEarly;
  }
  return FollowsUnreadPull(write) ? Order::kBehindPull : Order::kNext;
}

bool WriteOrder::FollowsUnreadPull(const Write& write) const {
  const ConnectionId connection = write.origin.connection;
  return std::any_of(write.follows.begin(), write.follows.end(), [&](std::uint64_t ticket) {
    return replies_.MayHaveSentBack(connection, ticket) || reader_.IsParked(connection, ticket);
  });
}

Status OutcomeOfOriginal(const Write& duplicate, const SessionRecord& record) {
  for (const SessionRecord::Refusal& refusal : record.refusals) {
    if (refusal.sequence != duplicate.sequence) continue;
    Reached(Probe::kDuplicateOfRefusedPush);
    return refusal.reason;
  }
  Reached(Probe::kDuplicatePush);
  return Ok();
}

}  // namespace cr::server
