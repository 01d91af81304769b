#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <list>
#include <vector>

#include "core/base/bytes.h"
#include "core/base/network.h"

namespace cr {

// The key lists and rows that one end of some connections keeps, so that they need not cross
// again. Each connection has its own names; all share one bound, and the least recently used go.
class KeptArrays {
 public:
  struct Entry {
    ConnectionId connection{};
    std::uint64_t name = 0;
    Bytes bytes;               // Must not be part of a larger buffer, which it would pin.
    std::uint64_t number = 0;  // What the other end calls it, where that is not `name`.
  };

  explicit KeptArrays(std::size_t bytes_max) : bytes_max_(bytes_max) {}

  bool Fits(std::size_t bytes) const { return Cost(bytes) <= bytes_max_; }
  // Counts as a use. Null if there is none; valid until the next change.
  const Entry* Find(ConnectionId connection, std::uint64_t name);
  // Returns what is kept no longer: what had the name, what made room, or the entry itself.
  std::vector<Entry> Put(Entry entry);
  void Erase(ConnectionId connection, std::uint64_t name);
  void Drop(ConnectionId connection);

  std::size_t bytes() const { return bytes_; }

 private:
  using Position = std::list<Entry>::iterator;

  static std::size_t Cost(std::size_t bytes);
  Entry Take(Position position);

  const std::size_t bytes_max_;
  std::size_t bytes_ = 0;
  std::list<Entry> entries_;  // The most recently used first.
  absl::flat_hash_map<ConnectionId, absl::flat_hash_map<std::uint64_t, Position>> names_;
};

}  // namespace cr
