#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "core/filters/kept_arrays.h"
#include "worker/slicing/slices.h"

namespace cr::worker {

// A client's copy of what it has asked servers to keep on its connections.
//
// A hash only finds a key list here. The list is then compared in full, and travels as a number
// that no other has had, so neither a collision nor another client can give a slice wrong keys.
class ServerCaches {
 public:
  // As in data.proto. At most one is set.
  struct KeyNumbers {
    std::uint64_t kept = 0;
    std::uint64_t keep = 0;
  };
  // For one sending of a pull.
  struct Baseline {
    ConnectionId connection{};
    std::uint64_t name = 0;
    std::uint64_t kept = 0;
    std::uint64_t keep = 0;
    Bytes rows;  // Those that `kept` stands for.
  };

  explicit ServerCaches(std::size_t bytes_max) : kept_(bytes_max) {}

  // A slice that is sent `again` always has its keys with it, so that it cannot miss twice.
  KeyNumbers NumberKeys(ConnectionId connection, const Bytes& keys, bool again);

  // Any rows of the right size would do, since the server sends what differs too much from them.
  Baseline BaselineFor(ConnectionId connection, TableId table, const Slice& slice,
                       std::size_t row_bytes);
  void KeepRows(const Baseline& baseline, Bytes rows);

  // The numbers that the server on this connection should be told to forget.
  std::vector<std::uint64_t> TakeForgotten(ConnectionId connection);
  void Drop(ConnectionId connection);

 private:
  void Put(KeptArrays::Entry entry);

  KeptArrays kept_;
  std::uint64_t last_number_ = 0;
  std::map<ConnectionId, std::vector<std::uint64_t>> forgotten_;
};

}  // namespace cr::worker
