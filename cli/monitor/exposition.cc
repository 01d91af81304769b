#include "cli/monitor/exposition.h"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <limits>

#include "core/base/check.h"
#include "core/map/table_spec.h"
#include "learn/text/text.h"

namespace cr::cli {

using prometheus::MetricType;

struct Exposition::Families {
  std::vector<prometheus::MetricFamily> all;

  prometheus::ClientMetric& Add(const Metric& metric, MetricType type, const Labels& labels) {
    const std::string name = "chainring_" + std::string(metric.name);
    const auto found = std::find_if(all.rbegin(), all.rend(),
                                    [&](const auto& family) { return family.name == name; });
    prometheus::MetricFamily& family =
        found != all.rend()
            ? *found
            : all.emplace_back(prometheus::MetricFamily{name, std::string(metric.help), type});
    CR_CHECK(family.type == type);
    prometheus::ClientMetric& sample = family.metric.emplace_back();
    for (const auto& [label, value] : labels) {
      // Names stay exactly as they are, or two of them could become one series.
      sample.label.push_back(
          {std::string(label), CheckName("label", value).ok() ? value : learn::Printable(value)});
    }
    return sample;
  }
};

Exposition::Exposition() : families_(std::make_unique<Families>()) {}

Exposition::~Exposition() = default;

void Exposition::AddGauge(const Metric& metric, double value, const Labels& labels) {
  families_->Add(metric, MetricType::Gauge, labels).gauge.value = value;
}

void Exposition::Counter(const Metric& metric, std::uint64_t value, const Labels& labels) {
  families_->Add(metric, MetricType::Counter, labels).counter.value = static_cast<double>(value);
}

void Exposition::Histogram(const Metric& metric, std::span<const std::int64_t> bounds,
                           std::span<const std::uint64_t> counts, double sum, double scale,
                           const Labels& labels) {
  CR_CHECK(counts.size() == bounds.size() + 1);
  auto& histogram = families_->Add(metric, MetricType::Histogram, labels).histogram;
  histogram.sample_sum = sum / scale;
  for (std::size_t i = 0; i < counts.size(); ++i) {
    histogram.sample_count += counts[i];
    histogram.bucket.push_back(
        {histogram.sample_count, i < bounds.size() ? static_cast<double>(bounds[i]) / scale
                                                   : std::numeric_limits<double>::infinity()});
  }
}

std::string Exposition::Text() const {
  return prometheus::TextSerializer().Serialize(families_->all);
}

}  // namespace cr::cli
