#pragma once

#include <cstddef>

namespace cr::server {

// Sizes that tests shrink, so that small data takes the paths of large data.
struct Tuning {
  // One page of a copy or of a checkpoint.
  std::size_t page_bytes = std::size_t{256} << 10;
  // The part of a delta that one frame carries.
  std::size_t fragment_bytes = std::size_t{4} << 20;
  // A lane's log grows to at least this size between rounds of checkpoints.
  std::size_t log_bytes_min = std::size_t{64} << 20;
  // One client's unanswered slices.
  std::size_t held_bytes_max = std::size_t{2} << 30;
  // The arrays that filters keep for all clients.
  std::size_t kept_bytes_max = std::size_t{256} << 20;
  // The pulls that are kept for all clients' pushes to name.
  std::size_t kept_pull_bytes_max = std::size_t{64} << 20;
  // One client's buffered iterations of sequential tables.
  std::size_t slot_bytes_max = std::size_t{4} << 30;
  // A table may keep this many tombstones, however few rows it has.
  std::size_t tombstones_min = std::size_t{1} << 18;
  // The answers that all clients have yet to read.
  std::size_t unread_bytes_max = std::size_t{256} << 20;
};

}  // namespace cr::server
