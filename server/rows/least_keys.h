#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include "core/base/types.h"

namespace cr::server {

// All the keys, ascending, that some set has from a range's start up to `through`.
struct KeyPrefix {
  std::vector<Key> keys;
  Key through = 0;
};

// Picks the least keys of a range from all those offered.
class LeastKeys {
 public:
  // `count` is not zero.
  LeastKeys(KeyRange range, std::size_t count) : range_(range), count_(count) {}

  // Up to twice as many as wanted are collected, then the greater half is dropped.
  void Offer(Key key) {
    if (key < range_.first || key > range_.last) return;
    least_.push_back(key);
    if (least_.size() == 2 * count_) Trim();
  }

  // Gives fewer keys than wanted if the range has no more, or if some were offered twice.
  KeyPrefix Take() {
    if (least_.size() > count_) Trim();
    std::sort(least_.begin(), least_.end());
    return {{least_.begin(), std::unique(least_.begin(), least_.end())}, range_.last};
  }

 private:
  void Trim() {
    const auto last = least_.begin() + static_cast<std::ptrdiff_t>(count_ - 1);
    std::nth_element(least_.begin(), last, least_.end());
    range_.last = *last;
    least_.resize(count_);
  }

  KeyRange range_;
  std::size_t count_;
  std::vector<Key> least_;
};

}  // namespace cr::server
