#pragma once

// What the two stores of sparse rows share: their images, their scans, and the erasures that wait
// for a tracker.

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "core/base/floats.h"
#include "server/rows/stores.h"

namespace cr::server {

struct SparseImage {
  static std::optional<SparseImage> Parse(std::span<const std::byte> bytes, std::size_t width) {
    ByteReader reader(bytes);
    const auto header = reader.Get<ImageHeader>();
    if (header.layout != ImageHeader::Layout::kSparse || header.width != width) return {};
    const SparseImage image{reader.GetArray<Key>(header.erased), reader.GetArray<Key>(header.count),
                            reader.GetArray<float>(header.count, width)};
    if (!reader.done()) return {};
    return image;
  }

  static bool Valid(std::span<const std::byte> bytes, std::size_t width) {
    const std::optional<SparseImage> image = Parse(bytes, width);
    return image && FindNotFinite(image->rows) == image->rows.size();
  }

  std::span<const Key> erased;
  std::span<const Key> keys;
  std::span<const float> rows;
};

// The caller fills exactly `count` keys and rows before it writes anything else to `out`.
struct SparseImageWriter {
  SparseImageWriter(std::span<const Key> erased, std::size_t count, std::size_t width,
                    ByteWriter& out) {
    out.Put(ImageHeader{ImageHeader::Layout::kSparse, static_cast<std::uint32_t>(width),
                        erased.size(), count});
    out.PutArray(erased);
    std::byte* start = out.Extend<std::byte>(count * (sizeof(Key) + width * sizeof(float))).data();
    keys = reinterpret_cast<Key*>(start);
    rows = reinterpret_cast<float*>(start + count * sizeof(Key));
  }

  Key* keys;
  float* rows;
};

// A key that was erased and added again is also a changed row, which is right: erasures are
// applied first.
class ErasedKeys {
 public:
  void Add(Key key) { keys_.insert(key); }
  bool empty() const { return keys_.empty(); }
  // Sorted, because the order of a hash set differs from run to run.
  std::vector<Key> Take() {
    if (keys_.empty()) return {};
    std::vector<Key> sorted(keys_.begin(), keys_.end());
    std::sort(sorted.begin(), sorted.end());
    keys_.clear();
    return sorted;
  }
  std::size_t MemoryBytes() const { return keys_.capacity() * (sizeof(Key) + 1); }

 private:
  absl::flat_hash_set<Key> keys_;
};

// Picks the least keys of a range from all those offered, and writes them as Rows::Scan does.
class LeastKeys {
 public:
  // `rows_max` is not zero.
  LeastKeys(KeyRange range, std::size_t rows_max) : range_(range), rows_max_(rows_max) {}

  // Up to twice as many as wanted are collected, then the greater half is dropped.
  void Offer(Key key, const float* weights) {
    if (key < range_.first || key > range_.last) return;
    least_.emplace_back(key, weights);
    if (least_.size() < 2 * rows_max_) return;
    const auto last = least_.begin() + static_cast<std::ptrdiff_t>(rows_max_ - 1);
    std::nth_element(least_.begin(), last, least_.end());
    range_.last = last->first;
    least_.resize(rows_max_);
  }

  std::size_t Write(std::size_t dim, ByteWriter& out) {
    Finish();
    Key* keys = out.Extend<Key>(least_.size()).data();
    for (const auto& [key, weights] : least_) *keys++ = key;
    float* to = out.Extend<float>(least_.size() * dim).data();
    for (const auto& [key, weights] : least_) CopyRow(weights, dim, std::exchange(to, to + dim));
    return least_.size();
  }

  std::vector<Key> TakeKeys() {
    Finish();
    std::vector<Key> keys;
    keys.reserve(least_.size());
    for (const auto& [key, weights] : least_) keys.push_back(key);
    return keys;
  }

 private:
  void Finish() {
    std::sort(least_.begin(), least_.end());
    least_.resize(std::min(least_.size(), rows_max_));
  }

  KeyRange range_;
  std::size_t rows_max_;
  std::vector<std::pair<Key, const float*>> least_;
};

}  // namespace cr::server
