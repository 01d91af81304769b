#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <list>
#include <vector>

#include "core/base/bytes.h"
#include "core/base/network.h"

namespace cr {

// A cache of the key lists and rows that a process has exchanged, so that they need not be sent
// again. Each connection has its own names. All connections share one limit on bytes, beyond which
// the least recently used entries are evicted.
class KeptArrays {
 public:
  struct Entry {
    ConnectionId connection{};
    std::uint64_t name = 0;
    Bytes bytes;               // Must not be part of a larger buffer, which it would pin.
    std::uint64_t number = 0;  // The peer's name for the entry, where that is not `name`.
  };

  explicit KeptArrays(std::size_t bytes_max) : bytes_max_(bytes_max) {}

  bool Fits(std::size_t bytes) const { return Cost(bytes) <= bytes_max_; }
  // Marks the entry as used. Returns null if there is none. Any change invalidates the pointer.
  const Entry* Find(ConnectionId connection, std::uint64_t name);
  // Returns the entries that are not kept: a previous one of that name, those that were evicted,
  // or `entry` itself if it is too large.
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
  std::list<Entry> entries_;  // The most recently used entry comes first.
  absl::flat_hash_map<ConnectionId, absl::flat_hash_map<std::uint64_t, Position>> names_;
};

}  // namespace cr
