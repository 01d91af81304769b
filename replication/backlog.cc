#include "replication/backlog.h"

#include <algorithm>

namespace cr::replication {

void Backlog::Append(Delta delta) {
  CR_CHECK(delta.position.index == Next(last().index));
  deltas_.push_back(std::move(delta));
}

void Backlog::DropThrough(DeltaIndex index) {
  while (!deltas_.empty() && deltas_.front().position.index <= index) {
    floor_ = deltas_.front().position;
    deltas_.pop_front();
  }
}

void Backlog::Reset(Position position) {
  floor_ = position;
  deltas_.clear();
}

bool Backlog::CanResendFrom(Position position) const {
  return position == floor_ || std::any_of(deltas_.begin(), deltas_.end(), [&](const Delta& delta) {
           return delta.position == position;
         });
}

}  // namespace cr::replication
