#pragma once

#include <atomic>
#include <chrono>
#include <string>
#include <utility>

#include "membership/etcd/gateway.h"

namespace cr::membership::etcd {

inline std::string LeaderKey(const EtcdOptions& options) { return options.prefix + ":leader"; }

// One manager's time as the leader. Thread-safe. The clock only tells a leader when to stop
// answering; it is the fence that keeps a deposed leader from writing.
class Term {
 public:
  using Clock = std::chrono::steady_clock;

  explicit Term(Entry fence) : fence_(std::move(fence)) {}

  // The leader's key, with a value that no other term has.
  const Entry& fence() const { return fence_; }

  // Whether the term still lasts. Once this has returned false, it always does.
  bool Held() {
    if (Clock::now() >= expires_.load()) End();
    return !ended_;
  }
  void End() { ended_ = true; }

  // Extends the term: a request sent at `asked` has shown that this manager holds the key for
  // `time` more.
  void Confirm(Clock::time_point asked, Clock::duration time) {
    expires_ = asked + time;
    confirmed_ = asked;
  }
  bool ConfirmedSince(Clock::time_point time) const { return confirmed_.load() > time; }

 private:
  const Entry fence_;
  std::atomic<Clock::time_point> expires_{};
  std::atomic<Clock::time_point> confirmed_{};
  std::atomic<bool> ended_ = false;
};

}  // namespace cr::membership::etcd
