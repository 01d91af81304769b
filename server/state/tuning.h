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
  // All clients' unanswered slices, while the server is full.
  std::size_t request_bytes = std::size_t{1} << 40;
  // A server that is over by more than this takes only a few slices from each client.
  std::size_t overage_bytes_max = std::size_t{1} << 40;
  // The arrays that filters keep for all clients.
  std::size_t kept_bytes_max = std::size_t{256} << 20;
  // The pulls that are kept for all clients' pushes to name.
  std::size_t kept_pull_bytes_max = std::size_t{64} << 20;
  // One client's buffered iterations of sequential tables.
  std::size_t slot_bytes_max = std::size_t{4} << 30;
  // A table may keep this many tombstones, however few rows it has.
  std::size_t tombstones_min = std::size_t{1} << 18;
  // A lane writes the rows that have moved out once they take this much. As much again may wait.
  std::size_t cold_batch_bytes = std::size_t{32} << 20;
  // A shard may keep this much in memory, however full the chain is.
  std::size_t hot_bytes_min = std::size_t{4} << 10;
  // The rows that a full server can have in uncommitted deltas.
  std::size_t transit_bytes = 0;
  // The deltas that a lane holds in memory for members that are, or may soon be, absent.
  std::size_t missed_memory_bytes_max = std::size_t{32} << 20;
  // An arc keeps this much on disk for an absent member, however small it is.
  std::size_t missed_bytes_min = std::size_t{1} << 20;
  // The weights that changed rows had earlier, which are kept for reads with a max_age.
  std::size_t earlier_rows_bytes_max = std::size_t{256} << 20;
  // The answers that all clients have yet to read.
  std::size_t unread_bytes_max = std::size_t{256} << 20;
};

}  // namespace cr::server
