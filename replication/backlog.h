#pragma once

#include <deque>

#include "replication/message.h"

namespace cr::replication {

// A replica's position, and its latest deltas, which some other member may still lack.
class Backlog {
 public:
  explicit Backlog(Position position) : floor_(position) {}

  Position last() const { return deltas_.empty() ? floor_ : deltas_.back().position; }

  // `delta` must have the next index.
  void Append(Delta delta);
  void DropThrough(DeltaIndex index);
  // Drops every delta, and moves to `position`.
  void Reset(Position position);

  // Whether a replica at `position` is on this history, and lacks only deltas that are kept here.
  bool CanResendFrom(Position position) const;

  template <typename Visit>
  void ForEachAfter(DeltaIndex index, Visit visit) const {
    for (const Delta& delta : deltas_) {
      if (delta.position.index > index) visit(delta);
    }
  }

 private:
  Position floor_;  // The position just before the first delta that is kept.
  std::deque<Delta> deltas_;
};

}  // namespace cr::replication
