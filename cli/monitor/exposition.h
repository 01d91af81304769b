#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace cr::cli {

// One page of Prometheus metrics: prometheus-cpp, kept out of every other file. Each scrape builds
// its own from what there is then, so nothing has to be unregistered.
class Exposition {
 public:
  // A value that is not plain UTF-8 text has its odd bytes spelt out.
  using Labels = std::vector<std::pair<std::string_view, std::string>>;
  // The name lacks its "chainring_". Samples of one metric may be added in any order.
  struct Metric {
    std::string_view name;
    std::string_view help;
  };

  Exposition();
  ~Exposition();

  template <typename Number>
  void Gauge(const Metric& metric, Number value, const Labels& labels = {}) {
    AddGauge(metric, static_cast<double>(value), labels);
  }
  void Counter(const Metric& metric, std::uint64_t value, const Labels& labels = {});
  // `counts` are not cumulative, and end with that of the values above all `bounds`. The bounds and
  // the sum are divided by `scale`.
  void Histogram(const Metric& metric, std::span<const std::int64_t> bounds,
                 std::span<const std::uint64_t> counts, double sum, double scale,
                 const Labels& labels = {});

  std::string Text() const;
  static constexpr std::string_view kContentType = "text/plain; version=0.0.4; charset=utf-8";

 private:
  struct Families;

  void AddGauge(const Metric& metric, double value, const Labels& labels);

  std::unique_ptr<Families> families_;
};

}  // namespace cr::cli
