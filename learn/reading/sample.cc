#include "learn/reading/sample.h"

#include <algorithm>
#include <cmath>

namespace cr::learn {
namespace {

constexpr std::size_t kKeptMax = 1024;
constexpr std::size_t kKeptLeast = 40;
// An outlier lies this many times the width of the middle nine tenths beyond them.
constexpr double kFenceWidths = 30;
// Outliers that widen a deviation less than this do little harm.
constexpr double kHarmfulWidening = 10;

}  // namespace

void Sample::Add(double value) {
  if (++count_ <= kKeptMax) return kept_.push_back(value);
  if (const std::uint64_t place = random_() % count_; place < kKeptMax) kept_[place] = value;
}

Moments Sample::WithoutOutliers(Moments of_all) const {
  if (kept_.size() < kKeptLeast) return of_all;
  std::vector<double> values = kept_;
  std::ranges::sort(values);
  const double low = values[values.size() / 20];
  const double high = values[values.size() - 1 - values.size() / 20];
  const double fence = kFenceWidths * (high - low);
  if (fence == 0) return of_all;
  std::erase_if(values, [&](double value) { return value < low - fence || value > high + fence; });

  const auto count = static_cast<double>(values.size());
  Moments moments;
  for (const double value : values) moments.mean += value / count;
  double squares = 0;
  for (const double value : values) squares += (value - moments.mean) * (value - moments.mean);
  moments.deviation = std::sqrt(squares / count);
  if (!std::isnormal(moments.deviation) || kHarmfulWidening * moments.deviation > of_all.deviation)
    return of_all;
  return moments;
}

}  // namespace cr::learn
