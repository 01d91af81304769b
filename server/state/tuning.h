#pragma once

#include <cstddef>

namespace cr::server {

// Sizes that tests shrink, so that small data takes the paths of large data.
struct Tuning {
  std::size_t page_bytes = std::size_t{256} << 10;      // Of a copy or a checkpoint.
  std::size_t fragment_bytes = std::size_t{4} << 20;    // Of a delta, in one frame.
  std::size_t log_bytes_min = std::size_t{64} << 20;    // Of a lane's log between checkpoints.
  std::size_t held_bytes_max = std::size_t{2} << 30;    // Of one client's unanswered slices.
  std::size_t kept_bytes_max = std::size_t{256} << 20;  // Of what filters keep for all clients.
  std::size_t slot_bytes_max = std::size_t{4} << 30;    // Of one client's sequential iterations.
  std::size_t tombstones_min = std::size_t{1}
                               << 18;  // That a table may keep, however few its rows.
  std::size_t unread_bytes_max = std::size_t{256} << 20;  // Of the answers to all clients.
};

}  // namespace cr::server
