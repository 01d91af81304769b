#pragma once

#include <deque>
#include <map>
#include <vector>

#include "core/base/network.h"

namespace cr::server {

// Bounds the answers that a lane has made and its clients have not yet read, over all connections:
// a few bytes of request can ask for megabytes. A connection may hold no more than is still free,
// so those that stall leave room for the rest.
class Unread {
 public:
  Unread(const Network& network, std::size_t bytes_max)
      : network_(network), bytes_max_(bytes_max) {}

  // Before an answer is made. False if there is no room for it now.
  bool Reserve(ConnectionId connection, std::size_t bytes);
  // Only for a connection that has not ended.
  void Release(ConnectionId connection, std::size_t bytes);
  void OnSent(ConnectionId connection, std::size_t bytes);

  // Takes note of all that waits on the connection, pongs and maps too. Returns whether that is so
  // much that it must be closed now.
  bool Flooded(ConnectionId connection);
  // Returns the connections to close: they read nothing, and the room is needed.
  std::vector<ConnectionId> OnTick(Duration elapsed);
  void OnTurnEnd() { measured_ = false; }

  // The transport has let go of all that it held for the connection.
  void OnClosed(ConnectionId connection);
  // We close it, and the transport keeps trying to deliver for a while.
  void OnClosing(ConnectionId connection);

  std::size_t bytes() const { return bytes_; }
  // Whether the answers that wait for their chains, but for `apart` bytes, have more than their
  // share. It leaves room for more even on a connection that holds all of it.
  bool Overbooked(std::size_t apart = 0) const { return reserved_ - apart > bytes_max_ / 4; }
  // Whether it has lately read nothing of what waits for it.
  bool Stalling(ConnectionId connection) const;

 private:
  struct Debt {
    std::size_t reserved = 0;
    std::size_t sent = 0;  // In the transport when last measured, and sent since.
    Duration stalled{};

    std::size_t bytes() const { return reserved + sent; }
  };
  struct Lingering {
    Duration until;
    std::size_t bytes;
  };

  bool crowded() const { return bytes_ > bytes_max_ / 2; }
  bool Fits(const Debt& debt, std::size_t bytes) const;
  void Measure(Debt& debt, std::size_t backlog);
  void MeasureAll();

  const Network& network_;
  const std::size_t bytes_max_;
  std::map<ConnectionId, Debt> debts_;  // Each tick drops those that are paid.
  std::deque<Lingering> lingering_;
  std::size_t bytes_ = 0;
  std::size_t reserved_ = 0;  // A part of `bytes_`.
  bool measured_ = false;     // In this turn. Nothing leaves before its end.
  Duration now_{};
};

}  // namespace cr::server
