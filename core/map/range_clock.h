#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "core/base/types.h"

namespace cr {

// One worker's iteration for every key, kept as ranges. A range vector clock has one RangeClock for
// each worker. Equal neighbours coalesce, so the size follows the distinct ranges in use.
class RangeClock {
 public:
  // A segment runs from `first` to just before the next. It is stored and sent as raw memory.
  struct Segment {
    Key first = 0;
    Iteration iteration = 0;

    bool operator==(const Segment&) const = default;
  };

  explicit RangeClock(Iteration everywhere = 0) : segments_{{0, everywhere}} {}

  // Whether the segments start at key 0, ascend, and are not negative, as Assign needs.
  static bool Valid(std::span<const Segment> segments);
  void Assign(std::span<const Segment> segments) {
    segments_.assign(segments.begin(), segments.end());
  }

  // Brings every key of the range to at least `iteration`. A clock never goes back.
  void Raise(KeyRange range, Iteration iteration);

  Iteration Min(KeyRange range) const;
  Iteration Max(KeyRange range) const;

  // Calls visit(KeyRange, Iteration) for each segment's part of the range, in order.
  template <typename Visit>
  void ForEach(KeyRange range, Visit visit) const {
    for (std::size_t i = IndexOf(range.first);
         i < segments_.size() && segments_[i].first <= range.last; ++i) {
      const Key last = i + 1 < segments_.size() ? segments_[i + 1].first - 1 : kKeyMax;
      visit(KeyRange{std::max(segments_[i].first, range.first), std::min(last, range.last)},
            segments_[i].iteration);
    }
  }

  std::span<const Segment> segments() const { return segments_; }
  bool operator==(const RangeClock&) const = default;

 private:
  std::size_t IndexOf(Key key) const;
  // Makes a segment start at `key`, and returns its index.
  std::size_t SplitAt(Key key);

  std::vector<Segment> segments_;
};

}  // namespace cr
