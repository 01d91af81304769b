#pragma once

#include <vector>

#include "server/lane/arc.h"

namespace cr::server {

// Sends the pages of a lane's copies to joiners, within the lane's share of `--copy-rate`, so that
// copies do not starve clients. The oldest copy goes first, so that some chains have all their
// replicas again early instead of all chains late.
class CopyScheduler {
 public:
  // Queues the arc if its replica is copying to a joiner, unless the arc is queued already.
  void Track(Arc& arc);
  // Refills the token bucket.
  void OnTick(Duration elapsed, double bytes_per_second);
  // Sends as many pages as the rate and the joiners' credit allow, and returns their size.
  std::uint64_t SendPages();

 private:
  std::vector<Arc*> copying_;
  double allowance_bytes_ = 0;  // Pages that have been read may take this below zero.
};

}  // namespace cr::server
