#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include "core/base/bytes.h"
#include "core/base/copy_row.h"
#include "core/base/types.h"

namespace cr::server {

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
