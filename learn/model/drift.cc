#include "learn/model/drift.h"

#include <algorithm>
#include <cmath>

#include "learn/formats/cell_reader.h"
#include "learn/formats/feature_hash.h"
#include "learn/text/text.h"

namespace cr::learn {
namespace {

// Where the first rows are typical, the mean square of a standardised column is 1.
constexpr double kMeanSquareLeast = 0.1;
constexpr double kMeanSquareMost = 4;
constexpr double kTrendRowsLeast = 5000;
constexpr double kTrendCorrelation = 0.9;
// This keeps a steady trend linear for about 90 times the first rows.
constexpr double kTrendRoom = 30;
constexpr double kExponentMax = 200;  // The squares must stay finite.

double Untamed(double value) {
  const double beyond = std::abs(value) - kLinearDeviations;
  if (beyond <= 0) return value;
  return std::copysign(kLinearDeviations + std::expm1(std::min(beyond, kExponentMax)), value);
}

bool IsCrossed(const Column& column, const Schema& schema) {
  for (const std::string& cross : schema.crosses) {
    for (const std::string& name : CrossedNames(cross)) {
      if (name == "*" || FoldCase(name) == FoldCase(column.name)) return true;
    }
  }
  return false;
}

std::uint64_t KeyOf(const Column& column) { return NumericKey(ColumnSeed(column.name)); }

}  // namespace

double Drift::Sums::CorrelationWithRow() const {
  const double mean_row = rows / count;
  const double variances = Variance() * (row_squares / count - mean_row * mean_row);
  return variances > 0 ? (products / count - Mean() * mean_row) / std::sqrt(variances) : 0;
}

Drift::Drift(const Schema& schema) : schema_(schema), sums_(schema.columns.size()) {
  for (std::size_t i = 0; i < schema.columns.size(); ++i) {
    const Column& column = schema.columns[i];
    if (IsStandardized(column.role) && !IsCrossed(column, schema)) columns_[KeyOf(column)] = i;
  }
}

void Drift::Observe(const Rows& rows) {
  if (columns_.empty()) return;
  for (const Rows::Row& row : rows.rows) {
    for (std::uint32_t i = row.begin; i < row.end; ++i) {
      const auto found = columns_.find(rows.keys[i]);
      if (found == columns_.end()) continue;
      const double tamed = rows.values[i];
      const double value = Untamed(tamed);
      Sums& sums = sums_[found->second];
      ++sums.count;
      sums.values += value;
      sums.squares += value * value;
      sums.tamed_squares += tamed * tamed;
      sums.rows += rows_;
      sums.row_squares += rows_ * rows_;
      sums.products += rows_ * value;
      sums.sample.Add(value);
    }
    ++rows_;
  }
}

Schema Drift::FittedToAllRows() const {
  Schema schema = schema_;
  for (std::size_t i = 0; i < sums_.size(); ++i) {
    const Sums& sums = sums_[i];
    if (sums.count == 0) continue;
    const Moments of_all{sums.Mean(), std::sqrt(std::max(sums.Variance(), 0.0))};
    const auto [mean, deviation] = sums.sample.WithoutOutliers(of_all);
    const double mean_square = mean * mean + deviation * deviation;
    // A long tail, whose values are tamed anyway, is no reason to convert the rows.
    const bool grown = std::min(mean_square, sums.tamed_squares / sums.count) > kMeanSquareMost;
    if (!grown && mean_square >= kMeanSquareLeast) continue;
    Column& column = schema.columns[i];
    const double center = column.center + column.scale * mean;
    const double scale = column.scale * deviation;
    if (!std::isfinite(center) || !std::isnormal(scale)) continue;
    column.center = center;
    column.scale = scale;
  }
  return schema;
}

Schema Drift::WithRoomForTrends() const {
  Schema schema = schema_;
  for (std::size_t i = 0; i < sums_.size(); ++i) {
    const Sums& sums = sums_[i];
    if (sums.count >= kTrendRowsLeast && std::abs(sums.CorrelationWithRow()) > kTrendCorrelation)
      schema.columns[i].scale *= kTrendRoom;
  }
  return schema;
}

Restandardizer::Restandardizer(const Schema& from, const Schema& to) {
  for (std::size_t i = 0; i < from.columns.size(); ++i) {
    const Column& old = from.columns[i];
    const Column& column = to.columns[i];
    if (old == column) continue;
    lines_[KeyOf(column)] = {old.scale / column.scale, (old.center - column.center) / column.scale};
  }
}

void Restandardizer::Apply(Rows& rows) const {
  for (std::size_t i = 0; i < rows.keys.size(); ++i) {
    const auto found = lines_.find(rows.keys[i]);
    if (found == lines_.end()) continue;
    const auto [slope, offset] = found->second;
    rows.values[i] = Tamed(slope * Untamed(rows.values[i]) + offset, kLinearDeviations);
  }
}

}  // namespace cr::learn
