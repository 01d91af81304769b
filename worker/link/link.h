#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <utility>

#include "worker/link/context.h"

namespace cr::worker {

// Pauses that double while something keeps failing.
class Backoff {
 public:
  Backoff(Duration least, Duration most) : least_(least), most_(most), next_(least) {}

  void Start(Duration now) { until_ = now + std::exchange(next_, std::min(2 * next_, most_)); }
  bool Pausing(Duration now) const { return now < until_; }
  void Reset() { *this = Backoff(least_, most_); }

 private:
  Duration least_;
  Duration most_;
  Duration next_;
  Duration until_{};
};

inline Backoff RetryBackoff() {
  return {std::chrono::milliseconds(20), std::chrono::milliseconds(250)};
}

// A connection to one peer, reopened on demand.
class Link {
 public:
  explicit Link(Context& context) : context_(context) {}

  ConnectionId connection() const { return connection_; }
  bool open() const { return connection_ != ConnectionId{}; }
  // Why the last connection ended, until the peer answers on a new one.
  const Status& error() const { return error_; }

  // Connects and says Hello, unless the link is open or backing off. Returns open().
  bool Open(const Endpoint& endpoint);
  // Any frame is a sign of life, but only one that does not refuse us ends the failure.
  void Heard() { heard_ = context_.now; }
  void Answered();
  // For a connection that has been closed.
  void Lost(const Status& reason);
  void Close();

  // Sends a header made by EncodePing. If the peer has been silent for too long, closes the
  // connection instead and returns why, for the owner to pass to Lost.
  Status Ping(const std::string& header, Duration silence_max = Duration::max());
  // What is wrong with the connection, in words; empty if nothing seems to be.
  std::string DescribeProblem() const;

 private:
  Context& context_;
  ConnectionId connection_{};
  Duration heard_{};
  Status error_;
  Backoff backoff_ = RetryBackoff();
};

std::string EncodePing(std::span<const std::pair<SessionId, Iteration>> sessions);

}  // namespace cr::worker
