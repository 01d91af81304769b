#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/base/network.h"
#include "server/rows/rows.h"

namespace cr::server {

// The keys and row numbers of each connection's latest pulls. A push that names its pull sends no
// keys, and the head need not look them up again. Forgetting a pull is always safe: the push is
// answered with KEYS_UNKNOWN, and comes again with its keys.
class KeptPulls {
 public:
  struct Slice {
    std::uint64_t ticket = 0;
    std::span<const Key> keys;
    const RowNumber* numbers = nullptr;  // These are guesses, one for each key.
  };
  struct Taken {
    Slice slice;
    std::shared_ptr<const void> memory;
  };

  // `bytes_max` is shared out among the connections.
  explicit KeptPulls(std::size_t bytes_max) : bytes_max_(bytes_max) {}

  // Keeps the slices of one frame. Their arrays lie in `memory`, which takes `bytes`.
  void Keep(ConnectionId connection, std::vector<Slice> slices, std::shared_ptr<const void> memory,
            std::size_t bytes);
  // Gives each slice once.
  std::optional<Taken> Take(ConnectionId connection, std::uint64_t ticket);
  void Drop(ConnectionId connection) { connections_.erase(connection); }

 private:
  struct KeptFrame {
    std::vector<Slice> slices;  // An honest client's tickets ascend.
    std::size_t untaken;
    std::shared_ptr<const void> memory;
    std::size_t bytes;
  };
  struct Connection {
    std::deque<KeptFrame> frames;  // The oldest is first.
    std::size_t bytes = 0;
  };

  const std::size_t bytes_max_;
  std::map<ConnectionId, Connection> connections_;
};

}  // namespace cr::server
