#include "core/filters/kept_arrays.h"

#include <bit>

#include "core/base/buffer_pool.h"

namespace cr {

std::size_t KeptArrays::Cost(std::size_t bytes) {
  constexpr std::size_t kEntryBytes = 160;
  return kEntryBytes + (bytes < kPooledBytesMin ? bytes : std::bit_ceil(bytes));
}

const KeptArrays::Entry* KeptArrays::Find(ConnectionId connection, std::uint64_t name) {
  const auto names = names_.find(connection);
  if (names == names_.end()) return nullptr;
  const auto found = names->second.find(name);
  if (found == names->second.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, found->second);
  return &entries_.front();
}

std::vector<KeptArrays::Entry> KeptArrays::Put(Entry entry) {
  std::vector<Entry> gone;
  if (Find(entry.connection, entry.name) != nullptr) gone.push_back(Take(entries_.begin()));
  if (!Fits(entry.bytes.size())) {
    gone.push_back(std::move(entry));
    return gone;
  }
  bytes_ += Cost(entry.bytes.size());
  while (bytes_ > bytes_max_) gone.push_back(Take(std::prev(entries_.end())));
  const Entry& added = entries_.emplace_front(std::move(entry));
  names_[added.connection][added.name] = entries_.begin();
  return gone;
}

void KeptArrays::Erase(ConnectionId connection, std::uint64_t name) {
  if (Find(connection, name) != nullptr) Take(entries_.begin());
}

void KeptArrays::Drop(ConnectionId connection) {
  const auto names = names_.extract(connection);
  if (names.empty()) return;
  for (const auto& [name, position] : names.mapped()) {
    bytes_ -= Cost(position->bytes.size());
    entries_.erase(position);
  }
}

KeptArrays::Entry KeptArrays::Take(Position position) {
  Entry entry = std::move(*position);
  entries_.erase(position);
  bytes_ -= Cost(entry.bytes.size());
  const auto names = names_.find(entry.connection);
  names->second.erase(entry.name);
  if (names->second.empty()) names_.erase(names);
  return entry;
}

}  // namespace cr
