#include "worker/routing/server_caches.h"

#include <xxhash.h>

#include <algorithm>
#include <array>

#include "core/base/limits.h"

namespace cr::worker {
namespace {

// Less takes no more to send than a number does to look up and to forget.
constexpr std::size_t kKeptBytesMin = 32;
// The lowest bit of a name tells rows from keys.
constexpr std::uint64_t kRowsBit = 1;

}  // namespace

ServerCaches::KeyNumbers ServerCaches::NumberKeys(ConnectionId connection, const Bytes& keys,
                                                  bool again) {
  if (keys.size() < kKeptBytesMin || !kept_.Fits(keys.size())) return {};
  const std::uint64_t name = XXH3_64bits(keys.data(), keys.size()) & ~kRowsBit;
  const KeptArrays::Entry* entry = kept_.Find(connection, name);
  if (entry != nullptr && entry->bytes.text() == keys.text()) {
    return again ? KeyNumbers{.keep = entry->number} : KeyNumbers{.kept = entry->number};
  }
  Put({connection, name, Bytes::Copy(keys.span()), ++last_number_});
  return {.keep = last_number_};
}

ServerCaches::Baseline ServerCaches::BaselineFor(ConnectionId connection, TableId table,
                                                 const Slice& slice, std::size_t row_bytes) {
  if (row_bytes < kKeptBytesMin || !kept_.Fits(row_bytes)) return {};
  const std::array<std::uint64_t, 4> words{Raw(table), slice.consecutive ? slice.range.first : 0,
                                           slice.rows,
                                           XXH3_64bits(slice.keys.data(), slice.keys.size())};
  const std::uint64_t name = XXH3_64bits(words.data(), sizeof(words)) | kRowsBit;
  const KeptArrays::Entry* entry = kept_.Find(connection, name);
  if (entry == nullptr || entry->bytes.size() != row_bytes) {
    return {connection, name, 0, ++last_number_};
  }
  return {connection, name, entry->number, ++last_number_, entry->bytes};
}

void ServerCaches::KeepRows(const Baseline& baseline, Bytes rows) {
  Put({baseline.connection, baseline.name, std::move(rows), baseline.keep});
}

void ServerCaches::Put(KeptArrays::Entry entry) {
  for (const KeptArrays::Entry& gone : kept_.Put(std::move(entry))) {
    // A server that is not told to forget an entry evicts it when memory runs short.
    std::vector<std::uint64_t>& numbers = forgotten_[gone.connection];
    if (numbers.size() < std::size_t{16} * kItemsPerFrameMax) numbers.push_back(gone.number);
  }
}

std::vector<std::uint64_t> ServerCaches::TakeForgotten(ConnectionId connection) {
  auto numbers = forgotten_.extract(connection);
  return numbers.empty() ? std::vector<std::uint64_t>() : std::move(numbers.mapped());
}

void ServerCaches::Drop(ConnectionId connection) {
  kept_.Drop(connection);
  forgotten_.erase(connection);
}

}  // namespace cr::worker
