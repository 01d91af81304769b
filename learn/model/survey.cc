#include "learn/model/survey.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "learn/model/scales.h"

namespace cr::learn {
namespace {

constexpr std::size_t kSampleRows = 1000;
// The rate is this, divided by the length of a typical row. A step then moves a score about as far
// whatever the number of features.
constexpr double kRateTimesLength = 0.6;
constexpr double kRateLeast = 0.1;

}  // namespace

void Survey::Moments::Add(double weight, double label) {
  weights += weight;
  sum += weight * label;
  squares += weight * label * label;
}

double Survey::Moments::SquaresAround(double mean) const {
  return squares - 2 * mean * sum + mean * mean * weights;
}

void Survey::Add(const Rows& rows) {
  for (const Rows::Row& row : rows.rows) {
    if (rows_++ == 0) first_label_ = row.target;
    const double weight = row.weight;
    by_weight_.Add(weight, row.target - first_label_);
    by_squared_weight_.Add(weight * weight, row.target - first_label_);
    if (sample_.size() == kSampleRows) continue;
    for (std::uint32_t i = row.begin; i < row.end; ++i) sample_.Add(rows.keys[i], rows.values[i]);
    sample_.EndRow(row.positive);
  }
}

void Survey::SetUnits(Schema& schema) const {
  if (by_weight_.weights == 0) return;
  const double mean = by_weight_.sum / by_weight_.weights;
  const double squares = by_weight_.SquaresAround(mean);
  // In this unit, the variance of the gradients equals their curvature, as it does where all
  // weights are 1. The mean weight would not do: the few rows of a rare class carry most of the
  // information, even if the others weigh 100 each.
  const double unit = squares > 0 ? by_squared_weight_.SquaresAround(mean) / squares : 0;
  schema.weight_scale = unit > 0 ? unit : by_weight_.weights / rows_;
  const double deviation =
      squares > 0 ? std::sqrt(squares / by_weight_.weights) : std::max(std::abs(first_label_), 1.0);
  if (schema.loss == Loss::kSquared) schema.label_scale = deviation;
  if (schema.loss == Loss::kPoisson) schema.weight_scale *= std::max(deviation, 1.0);
}

Start Survey::StartFor(const Schema& schema) const {
  Start start;
  if (by_weight_.weights == 0) return start;
  Rows rows = sample_;
  ScaleFinder finder(schema);
  finder.Observe(rows);
  Scaler(schema, finder.Judge({})).Apply(rows);
  double squares = 0;
  for (const double value : rows.values) squares += value * value;
  std::set<std::uint64_t> valued;
  for (std::size_t i = 0; i < rows.keys.size() && valued.size() <= kMeasurementsMax; ++i) {
    if (rows.values[i] != 1) valued.insert(rows.keys[i]);
  }
  start.measurements = valued.size() > 1 && valued.size() <= kMeasurementsMax;
  const double length = std::sqrt(1 + squares / static_cast<double>(rows.size()));
  start.lr = std::max(std::round(100 * kRateTimesLength / length) / 100, kRateLeast);

  const double mean = first_label_ + by_weight_.sum / by_weight_.weights;
  // Rows of one class may be just the start of a sorted file, and so leave the bias at 0.
  if (schema.loss == Loss::kSquared) {
    start.bias = static_cast<float>(mean / schema.label_scale);
  } else if (mean > 0 && schema.loss == Loss::kPoisson) {
    start.bias = static_cast<float>(std::log(mean));
  } else if (mean > 0 && mean < 1) {
    start.bias = static_cast<float>(std::log(mean / (1 - mean)));
  }
  return start;
}

}  // namespace cr::learn
