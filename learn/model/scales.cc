#include "learn/model/scales.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <tuple>
#include <utility>

#include <chainring/error.h>
#include <fmt/core.h>

#include "learn/formats/cell_reader.h"
#include "learn/formats/feature_hash.h"
#include "learn/text/text.h"

namespace cr::learn {
namespace {

constexpr std::string_view kPrefix = "scale.";
constexpr std::string_view kOthersName = "others";

// A value with no scale of its own is linear up to this. Stored models depend on it.
constexpr double kLinearValue = 32;
constexpr std::size_t kScalesMax = 2000;  // They must fit in a table's attributes.
constexpr std::size_t kTrackedKeysMax = 200'000;
constexpr double kUsualLeast = 0.2;
constexpr double kUsualMost = 5;
constexpr double kValuesToJudge = 8;

bool AllOnes(const Rows& rows) {
  std::size_t others = 0;
  for (const float value : rows.values) others += value != 1;
  return others == 0;
}

}  // namespace

Attributes ToAttributes(const Scales& scales) {
  Attributes attributes;
  for (const auto& [key, each] : scales) {
    attributes[key == kAllOthers ? fmt::format("{}{}", kPrefix, kOthersName)
                                 : fmt::format("{}{}", kPrefix, key)] =
        fmt::format("{} {}", each.center, each.scale);
  }
  return attributes;
}

Scales ScalesIn(const Attributes& attributes, const std::string& table) {
  Scales scales;
  for (auto at = attributes.lower_bound(std::string(kPrefix));
       at != attributes.end() && at->first.starts_with(kPrefix); ++at) {
    const std::string_view name = std::string_view(at->first).substr(kPrefix.size());
    std::uint64_t key = kAllOthers;
    const char* const end = name.data() + name.size();
    if (name != kOthersName && std::from_chars(name.data(), end, key).ptr != end) continue;
    std::string_view text = at->second;
    const std::optional<double> center = ParseNumber(TakeWord(text));
    const std::optional<double> scale = ParseNumber(TakeWord(text));
    if (!center || scale.value_or(0) <= 0) {
      throw chainring::InvalidArgument(
          fmt::format("the attribute {} of table {} is damaged", Quoted(at->first), Quoted(table)));
    }
    scales[key] = {*center, *scale};
  }
  return scales;
}

bool TakesScales(const Schema& schema) {
  if (schema.version == 1) return false;
  if (!HasColumns(schema.format) || schema.format == Format::kJsonl) return true;
  return std::ranges::count(schema.columns, Role::kOpen, &Column::role) > 0;
}

Scaler::Scaler(const Schema& schema, const Scales& scales) : active_(TakesScales(schema)) {
  for (const auto& [key, each] : scales) {
    if (key == kAllOthers) {
      others_ = each.scale;
    } else {
      places_.emplace(key, scales_.size());
      scales_.push_back(each);
    }
  }
}

void Scaler::Apply(Rows& rows) const {
  if (!active_) return;
  if (scales_.empty() && others_ == 1 && AllOnes(rows)) return;
  // A repeated feature adds up before it is scaled. This holds 1 + the index of its first value.
  std::vector<std::uint32_t> first(scales_.size());
  struct Sum {
    std::uint32_t feature;
    const Scale* scale;
    double value;
  };
  std::vector<Sum> sums;
  for (const Rows::Row& row : rows.rows) {
    sums.clear();
    for (std::uint32_t i = row.begin; i < row.end; ++i) {
      float& value = rows.values[i];
      const auto found = scales_.empty() ? places_.end() : places_.find(rows.keys[i]);
      if (found == places_.end()) {
        if (others_ != 1 || std::abs(value) > kLinearValue)
          value = Tamed(value / others_, kLinearValue);
      } else if (std::uint32_t& at = first[found->second]; at > row.begin) {
        std::ranges::find(sums, at - 1, &Sum::feature)->value += std::exchange(value, 0);
      } else {
        at = i + 1;
        sums.push_back({i, &scales_[found->second], value});
      }
    }
    for (const auto& [feature, scale, value] : sums) {
      rows.values[feature] = Tamed((value - scale->center) / scale->scale, kLinearDeviations);
    }
  }
}

ScaleFinder::ScaleFinder(const Schema& schema)
    : active_(TakesScales(schema)), absent_is_missing_(HasColumns(schema.format)) {
  for (const Column& column : schema.columns) {
    if (IsStandardized(column.role)) judged_.insert(NumericKey(ColumnSeed(column.name)));
  }
}

Moments ScaleFinder::Values::Typical() const {
  const Moments of_all{mean, std::sqrt(squares / count)};
  return sample ? sample->WithoutOutliers(of_all) : of_all;
}

double ScaleFinder::Values::RootMeanSquare() const {
  return std::sqrt(mean * mean + squares / count);
}

void ScaleFinder::Observe(const Rows& rows) {
  if (!active_) return;
  rows_ += static_cast<double>(rows.size());
  features_ += static_cast<double>(rows.keys.size());
  if (observed_.empty() && AllOnes(rows)) return;
  for (std::size_t i = 0; i < rows.keys.size(); ++i) {
    const double value = rows.values[i];
    auto found = observed_.find(rows.keys[i]);
    if (found == observed_.end()) {
      const std::size_t room =
          std::abs(value) > kLinearValue ? 2 * kTrackedKeysMax : kTrackedKeysMax;
      // Ids, whose values are all 1, are far too many to keep track of.
      if (value == 1 || value == 0 || observed_.size() + judged_.size() >= room ||
          judged_.contains(rows.keys[i]))
        continue;
      found = observed_.try_emplace(rows.keys[i]).first;
      if (observed_.size() <= kMeasurementsMax) found->second.sample = std::make_unique<Sample>();
    }
    Values& values = found->second;
    const double step = value - values.mean;
    values.mean += step / ++values.count;
    values.squares += step * (value - values.mean);
    if (values.sample) values.sample->Add(value);
  }
}

// Thousands of features that are all in one unit, as pixels are, share a scale.
double ScaleFinder::CommonScale() const {
  if (!first_ || absent_is_missing_ || observed_.size() <= kMeasurementsMax) return 1;
  std::vector<double> sizes;
  sizes.reserve(observed_.size());
  double count = 0;
  for (const auto& [key, values] : observed_) {
    sizes.push_back(values.RootMeanSquare());
    count += values.count;
  }
  const auto median = sizes.begin() + std::ssize(sizes) / 2;
  std::nth_element(sizes.begin(), median, sizes.end());
  const bool unusual = *median > kUsualMost || *median < 0.01;
  return unusual && count >= 0.9 * features_ ? *median : 1;
}

Scales ScaleFinder::Judge(const Scales& known) {
  Scales scales;
  const auto stored = known.find(kAllOthers);
  const double common = stored != known.end() ? stored->second.scale : CommonScale();
  if (stored == known.end() && common != 1) scales[kAllOthers] = {0, common};
  const bool measurements = judged_.size() + observed_.size() <= kMeasurementsMax;
  std::vector<std::tuple<double, std::uint64_t, Scale>> needed;
  for (const auto& [key, values] : observed_) {
    judged_.insert(key);
    if (known.contains(key)) continue;
    const auto [mean, deviation] = values.Typical();
    const double size = std::sqrt(mean * mean + deviation * deviation);
    const bool sure = measurements && values.count >= kValuesToJudge;
    // Only a feature that is never zero can be centred, since a zero is not written.
    const bool dense = absent_is_missing_ || values.count >= rows_;
    if (sure && dense && deviation > 0 && std::abs(mean) > 4 * deviation) {
      needed.emplace_back(-values.count, key, Scale{mean, deviation});
    } else if (size / common > (sure ? kUsualMost : kLinearValue) ||
               (sure && size / common < kUsualLeast)) {
      needed.emplace_back(-values.count, key, Scale{0, size});
    }
  }
  // The most frequent come first. A hash map's order would differ from run to run.
  std::ranges::sort(
      needed, {}, [](const auto& each) { return std::pair(std::get<0>(each), std::get<1>(each)); });
  for (const auto& [order, key, scale] : needed) {
    if (known.size() + scales.size() < kScalesMax) scales[key] = scale;
  }
  observed_.clear();
  rows_ = features_ = 0;
  first_ = false;
  return scales;
}

}  // namespace cr::learn
