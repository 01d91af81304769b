#pragma once

#include <deque>
#include <map>
#include <vector>

#include "core/base/network.h"
#include "server/frontend/slices.h"

namespace cr::server {

// Bounds the answers that a lane has made and its clients have not yet read, over all connections:
// a few bytes of request can ask for megabytes. A connection may hold no more than is still free,
// so stalled connections cannot take the whole budget from the rest.
class ReplyBudget {
 public:
  ReplyBudget(const Network& network, std::size_t bytes_max)
      : network_(network), bytes_max_(bytes_max) {}

  bool HasRoom(ConnectionId connection, std::size_t bytes);
  // Call this before making an answer of about `bytes`.
  [[nodiscard]] Admission Reserve(ConnectionId connection, std::size_t bytes);
  // Gives back a reservation. The connection must not have ended.
  void Release(ConnectionId connection, std::size_t bytes);
  void OnSent(ConnectionId connection, std::size_t bytes);

  // Measures all that waits to be sent on the connection, pongs and maps included. Returns whether
  // that is so much that the connection must be closed now.
  bool IsFlooded(ConnectionId connection);
  // Returns the connections to close, because they read nothing while the budget is short.
  std::vector<ConnectionId> OnTick(Duration elapsed);
  void OnTurnEnd() { measured_ = false; }

  // The transport has let go of all that it held for the connection.
  void OnClosed(ConnectionId connection);
  // The lane is closing the connection, whose backlog the transport may keep for a while.
  void OnClosing(ConnectionId connection);

  std::size_t bytes() const { return bytes_; }
  // Whether the answers that wait for a commit, less `excluded` bytes, take over a quarter of the
  // budget. A connection that holds no more than that share can still reserve for other arcs.
  bool ReservationsOverShare(std::size_t excluded = 0) const {
    return reserved_ - excluded > bytes_max_ / 4;
  }
  // Whether the client has lately read nothing of what waits on the connection.
  bool IsStalling(ConnectionId connection) const;

 private:
  struct Usage {
    std::size_t reserved = 0;
    std::size_t sent = 0;  // The backlog when last measured, plus what was sent since.
    Duration stalled{};

    std::size_t bytes() const { return reserved + sent; }
  };
  struct Lingering {
    Duration until;
    std::size_t bytes;
  };

  bool over_half_full() const { return bytes_ > bytes_max_ / 2; }
  bool Fits(const Usage& usage, std::size_t bytes) const;
  void Measure(Usage& usage, std::size_t backlog);
  void MeasureAll();

  const Network& network_;
  const std::size_t bytes_max_;
  std::map<ConnectionId, Usage> usage_;  // Each tick drops the entries that are zero.
  std::deque<Lingering> lingering_;
  std::size_t bytes_ = 0;
  std::size_t reserved_ = 0;  // This is a part of `bytes_`.
  // Backlogs are measured at most once a turn, since nothing leaves before the turn ends.
  bool measured_ = false;
  Duration now_{};
};

}  // namespace cr::server
