#include "cli/bench/workload.h"

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>
#include <random>
#include <string>

#include <absl/random/zipf_distribution.h>
#include <chainring/error.h>

#include "learn/formats/random.h"

namespace cr::bench {
namespace {

using learn::Mix;

struct Defaults {
  std::string_view name;
  std::uint32_t keys;
};
constexpr std::array<Defaults, 7> kDefaults = {{{"sparse", 10'000'000},
                                                {"embed", 1'000'000},
                                                {"dense", 16 << 20},
                                                {"latency", 1'000'000},
                                                {"sketch", 10'000'000},
                                                {"tables", 100'000},
                                                {"serve", 1'000'000}}};

constexpr double kZipfExponent = 1.05;
constexpr std::size_t kBatches = 1024;
constexpr std::uint32_t kSparseBatchKeys = 10'000;
constexpr std::uint32_t kEmbedBatchKeys = 4096;
constexpr std::uint32_t kEmbedDim = 64;
constexpr std::uint32_t kTableCount = 26;
constexpr std::uint32_t kTablesBatchKeys = 128;  // Of each table.
constexpr std::uint32_t kTablesDim = 16;
constexpr std::uint32_t kServeBatchKeys = 500;
constexpr std::uint32_t kServeDim = 16;
constexpr std::size_t kLatencyBatches = 65'536;
constexpr std::size_t kSketchBatches = 256;
constexpr std::uint32_t kSketchBatchInserts = 10'000;
constexpr std::uint32_t kSketchDepth = 4;
constexpr std::uint32_t kSketchWidth = 1 << 20;

constexpr std::uint64_t kGradientMax = 4;
constexpr std::uint64_t kFillValueMax = 64;
// Half of the whole numbers that a float holds exactly.
constexpr std::uint64_t kSumMax = 1 << 23;
// From one batch's window of values to the next: a cache line.
constexpr std::size_t kWindowStride = 16;

// Numbers below `end`. The popular ones are scattered, so that a store gains nothing from having
// been filled in order.
class Zipf {
 public:
  explicit Zipf(std::uint32_t end) : end_(end), ranks_(end - 1, kZipfExponent) {}

  std::uint32_t Next() { return static_cast<std::uint32_t>(ranks_(bits_) * kPrime % end_); }

 private:
  static constexpr std::uint64_t kPrime = 2'654'435'761;
  static_assert(kPrime > kKeysMax, "multiplying by it must be one to one");

  std::uint32_t end_;
  std::mt19937_64 bits_;
  absl::zipf_distribution<std::uint64_t> ranks_;
};

// Of each table.
std::uint32_t PartRows(Kind kind) {
  if (kind == Kind::kTables) return kTablesBatchKeys;
  return kind == Kind::kEmbed ? kEmbedBatchKeys : kSparseBatchKeys;
}

}  // namespace

Kind ParseKind(std::string_view name) {
  for (std::size_t i = 0; i < kDefaults.size(); ++i) {
    if (kDefaults[i].name == name) return static_cast<Kind>(i);
  }
  throw chainring::InvalidArgument(
      "expected sparse, embed, dense, latency, sketch, tables or serve, not \"" +
      std::string(name) + "\"");
}

std::string_view KindName(Kind kind) { return kDefaults[static_cast<std::size_t>(kind)].name; }

Workload::Workload(Kind kind, std::optional<std::uint32_t> keys, KeyOrder order)
    : kind_(kind),
      order_(order),
      keys_(keys.value_or(kDefaults[static_cast<std::size_t>(kind)].keys)),
      rows_(keys_) {
  switch (kind) {
    case Kind::kSparse:
      DrawDistinct(kBatches, kSparseBatchKeys);
      break;
    case Kind::kEmbed:
      dim_ = kEmbedDim;
      DrawDistinct(kBatches, kEmbedBatchKeys);
      break;
    case Kind::kServe:
      dim_ = kServeDim;
      DrawDistinct(kBatches, kServeBatchKeys);
      break;
    case Kind::kDense:
      keys_per_step_ = floats_ = rows_;
      break;
    case Kind::kLatency:
      DrawDistinct(kLatencyBatches, 1);
      break;
    case Kind::kSketch:
      DrawInserts();
      break;
    case Kind::kTables:
      if (keys_ > kKeysMax / kTableCount) {
        throw chainring::InvalidArgument("tables takes at most " +
                                         std::to_string(kKeysMax / kTableCount) + " keys a table");
      }
      tables_ = kTableCount;
      rows_ = tables_ * keys_;
      dim_ = kTablesDim;
      DrawDistinct(kBatches, kTablesBatchKeys);
      break;
  }
  if (kind != Kind::kSketch) DrawValues();
  batch_keys_.reserve(batch_rows_.size());
  for (const std::uint32_t row : batch_rows_) batch_keys_.push_back(KeyOf(row));
  negated_values_.resize(values_.size());
  std::transform(values_.begin(), values_.end(), negated_values_.begin(), std::negate());
}

void Workload::DrawDistinct(std::size_t batches, std::uint32_t size) {
  batches_ = batches;
  // Drawing most of a small table would take very long, and leave no skew.
  const std::size_t share = std::clamp(TableRows() / 10, 1U, size);
  keys_per_step_ = listed_ = share * tables_;
  floats_ = listed_ * dim_;
  batch_rows_.resize(batches_ * listed_);
  Zipf zipf(rows_);
  learn::Random random(1);
  const bool skewed = kind_ == Kind::kSparse || kind_ == Kind::kServe;
  std::vector<bool> taken(rows_);
  for (std::size_t number = 0; number < batches_ * tables_; ++number) {
    const auto rows = std::span(batch_rows_).subspan(number * share, share);
    const auto first = static_cast<std::uint32_t>(number % tables_) * TableRows();
    for (std::uint32_t& row : rows) {
      do {
        row = skewed ? zipf.Next() : first + random.Below(TableRows());
      } while (taken[row]);
      taken[row] = true;
    }
    for (const std::uint32_t row : rows) taken[row] = false;
    random.Shuffle(rows);
    Order(rows);
  }
}

// An insert adds 1 to a cell in each line of the sketch. Repeats are left for the store to sum.
void Workload::DrawInserts() {
  rows_ = kSketchDepth * kSketchWidth;
  batches_ = kSketchBatches;
  keys_per_step_ = std::min(keys_, kSketchBatchInserts);
  floats_ = listed_ = keys_per_step_ * kSketchDepth;
  Zipf zipf(keys_);
  std::vector<std::uint32_t> counts(rows_);
  batch_rows_.reserve(batches_ * listed_);
  for (std::size_t insert = 0; insert < batches_ * keys_per_step_; ++insert) {
    const std::uint64_t item = zipf.Next();
    for (std::uint32_t line = 0; line < kSketchDepth; ++line) {
      batch_rows_.push_back(line * kSketchWidth + Mix(item * kSketchDepth + line) % kSketchWidth);
      ++counts[batch_rows_.back()];
    }
  }
  for (std::size_t batch = 0; batch < batches_; ++batch) {
    Order(std::span(batch_rows_).subspan(batch * listed_, listed_));
  }
  values_.assign(floats_ + batches_ * kWindowStride, 1);
  passes_per_sign_ = kSumMax / *std::max_element(counts.begin(), counts.end());
}

void Workload::DrawValues() {
  learn::Random random(2);
  values_.resize(floats_ + batches_ * kWindowStride);
  for (float& value : values_) {
    const std::uint64_t bits = random.Next();
    value =
        static_cast<float>(1 + bits / 2 % kGradientMax) * (static_cast<float>(bits % 2 * 2) - 1);
  }
  passes_per_sign_ = kSumMax / (batches_ * kGradientMax);
}

Key Workload::KeyOf(std::uint32_t row) const { return dense() ? row : Mix(Key{row} + 1); }

float Workload::FillValue(std::uint64_t place) const {
  return kind_ == Kind::kSketch ? 0 : static_cast<float>(1 + Mix(place) % kFillValueMax);
}

void Workload::Order(std::span<std::uint32_t> rows) const {
  if (order_ == KeyOrder::kAny) return;
  std::vector<std::pair<Key, std::uint32_t>> keyed;
  keyed.reserve(rows.size());
  for (const std::uint32_t row : rows) keyed.emplace_back(KeyOf(row), row);
  std::sort(keyed.begin(), keyed.end());
  for (std::size_t i = 0; i < rows.size(); ++i) rows[i] = keyed[i].second;
}

std::span<const Workload::Request> Workload::requests() const {
  static constexpr Request kTurns[] = {Request::kPull, Request::kPush, Request::kPull};
  const bool push_first = dense();
  const bool both = kind_ != Kind::kLatency && kind_ != Kind::kSketch && kind_ != Kind::kServe;
  return std::span(kTurns).subspan(push_first ? 1 : 0, both ? 2 : 1);
}

std::span<const float> Workload::ValuesOf(std::size_t batch, bool negated) const {
  return std::span(negated ? negated_values_ : values_).subspan(batch * kWindowStride, floats_);
}

Batch Workload::BatchOf(std::uint64_t step) const {
  const std::size_t batch = step % batches_;
  return {std::span(batch_keys_).subspan(batch * listed_, listed_),
          ValuesOf(batch, step / batches_ / passes_per_sign_ % 2 == 1), /*constant=*/true};
}

std::size_t Workload::parts() const {
  return dense() ? 1 : (TableRows() - 1) / PartRows(kind_) + 1;
}

void Workload::MakePart(std::size_t number, Part& part) const {
  part.keys.clear();
  if (dense()) {
    part.rows.clear();
    part.values.resize(rows_);
    for (std::uint32_t row = 0; row < rows_; ++row) part.values[row] = FillValue(row);
    return;
  }
  const auto first = static_cast<std::uint32_t>(number * PartRows(kind_));
  const std::size_t share = std::min(PartRows(kind_), TableRows() - first);
  part.rows.resize(share * tables_);
  for (std::uint32_t table = 0; table < tables_; ++table) {
    const auto rows = std::span(part.rows).subspan(table * share, share);
    std::iota(rows.begin(), rows.end(), table * TableRows() + first);
    Order(rows);
  }
  part.values.resize(part.rows.size() * dim_);
  float* value = part.values.data();
  for (const std::uint64_t row : part.rows) {
    part.keys.push_back(KeyOf(row));
    for (std::uint32_t i = 0; i < dim_; ++i) *value++ = FillValue(row * dim_ + i);
  }
}

std::vector<float> Workload::Expected(std::uint64_t steps) const {
  const float scale = kind_ == Kind::kSketch ? 1 : -kLearningRate;
  std::vector<float> table(std::size_t{rows_} * dim_);
  for (std::size_t i = 0; i < table.size(); ++i) table[i] = scale * FillValue(i);
  if (kind_ == Kind::kLatency) return table;

  for (std::size_t batch = 0; batch < std::min<std::uint64_t>(batches_, steps); ++batch) {
    const std::uint64_t uses = (steps - batch - 1) / batches_ + 1;
    const std::uint64_t phase = uses % (2 * passes_per_sign_);
    const float factor = scale * static_cast<float>(std::min(phase, 2 * passes_per_sign_ - phase));
    const float* value = ValuesOf(batch, false).data();
    for (std::size_t i = 0; i < floats_ / dim_; ++i) {
      const std::size_t row = listed_ == 0 ? i : batch_rows_[batch * listed_ + i];
      for (float& sum : std::span(table).subspan(row * dim_, dim_)) sum += factor * *value++;
    }
  }
  return table;
}

}  // namespace cr::bench
