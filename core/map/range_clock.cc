#include "core/map/range_clock.h"

#include <algorithm>

namespace cr {

bool RangeClock::Valid(std::span<const Segment> segments) {
  if (segments.empty() || segments[0].first != 0) return false;
  for (std::size_t i = 0; i < segments.size(); ++i) {
    if (segments[i].iteration < 0) return false;
    if (i > 0 && segments[i].first <= segments[i - 1].first) return false;
  }
  return true;
}

void RangeClock::Raise(KeyRange range, Iteration iteration) {
  const std::size_t begin = SplitAt(range.first);
  const std::size_t end = range.last == kKeyMax ? segments_.size() : SplitAt(range.last + 1);
  for (std::size_t i = begin; i < end; ++i) {
    segments_[i].iteration = std::max(segments_[i].iteration, iteration);
  }
  const auto equal = [](const Segment& a, const Segment& b) { return a.iteration == b.iteration; };
  segments_.erase(std::unique(segments_.begin(), segments_.end(), equal), segments_.end());
}

Iteration RangeClock::Min(KeyRange range) const {
  Iteration least = kIterationFinished;
  ForEach(range, [&](KeyRange, Iteration iteration) { least = std::min(least, iteration); });
  return least;
}

Iteration RangeClock::Max(KeyRange range) const {
  Iteration most = 0;
  ForEach(range, [&](KeyRange, Iteration iteration) { most = std::max(most, iteration); });
  return most;
}

std::size_t RangeClock::IndexOf(Key key) const {
  const auto after = std::upper_bound(segments_.begin(), segments_.end(), key,
                                      [](Key k, const Segment& s) { return k < s.first; });
  return static_cast<std::size_t>(after - segments_.begin()) - 1;
}

std::size_t RangeClock::SplitAt(Key key) {
  const std::size_t index = IndexOf(key);
  if (segments_[index].first == key) return index;
  segments_.insert(segments_.begin() + static_cast<std::ptrdiff_t>(index) + 1,
                   {key, segments_[index].iteration});
  return index + 1;
}

}  // namespace cr
