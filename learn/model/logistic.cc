#include "learn/model/logistic.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "learn/formats/random.h"
#include "learn/text/options.h"

namespace cr::learn {
namespace {

// Far beyond real data. Updaters square a gradient, and that must fit in a float.
constexpr double kMagnitudeMax = 1e15;
constexpr std::size_t kPrefetchKeys = 12;
constexpr std::size_t kIndexStride = 64;  // How many keys go in between two looks at the load.
// For its pairs, a longer row is scaled down to this length. Pairs grow with the square of a row's
// features, and would otherwise learn its noise before the weights learn its signal. Stored models
// depend on it.
constexpr double kPairLengthSquared = 4;
// Under FTRL's defaults, gradients up to this size move new factors by about 0.03.
constexpr double kFirstFactorGradient = 0.8;

float Bounded(double x) { return static_cast<float>(std::clamp(x, -kMagnitudeMax, kMagnitudeMax)); }

}  // namespace

void LogisticBatch::Index(const Rows& rows) {
  rows_ = &rows;
  const std::size_t features = rows.keys.size();
  places_.resize(features);
  // Most keys of a batch repeat, and a table with room for all would not fit in the cache. So it
  // is made for about as many as the last batch had.
  const std::size_t slots_max = std::bit_ceil(2 * (features + kIndexStride));
  const std::size_t slots = std::bit_ceil(2 * (key_count_ + kIndexStride));
  if (slots >= slots_max || !IndexWithin(slots)) IndexWithin(slots_max);
  keys_[0] = kBiasKey;
  weights_.resize(key_count_ * (1 + factors_));
  if (factors_ > 0) MergeRepeats();
}

void LogisticBatch::MergeRepeats() {
  pair_values_ = rows_->values;
  if (version_ == 1) return;
  first_in_row_.assign(key_count_, 0);
  for (const Rows::Row& row : rows_->rows) {
    for (std::uint32_t i = row.begin; i < row.end; ++i) {
      std::uint32_t& first = first_in_row_[places_[i]];
      if (first > row.begin) {
        pair_values_[first - 1] = Bounded(static_cast<double>(pair_values_[first - 1]) +
                                          std::exchange(pair_values_[i], 0));
      } else {
        first = i + 1;
      }
    }
  }
}

bool LogisticBatch::IsUnseen(std::size_t place) const {
  const auto row = std::span(weights_).subspan(place * (1 + factors_), 1 + factors_);
  return std::ranges::all_of(row, [](float weight) { return weight == 0; });
}

std::vector<std::uint32_t> LogisticBatch::CountRows() const {
  std::vector<std::uint32_t> counts(key_count_);
  std::vector<const Rows::Row*> last(key_count_);
  for (const Rows::Row& row : rows_->rows) {
    for (std::uint32_t i = row.begin; i < row.end; ++i) {
      counts[places_[i]] += std::exchange(last[places_[i]], &row) != &row;
    }
  }
  return counts;
}

bool LogisticBatch::IndexWithin(std::size_t slots) {
  table_.assign(slots, 0);
  if (keys_.size() < slots) keys_.resize(slots);
  const std::size_t mask = slots - 1;
  const int shift = std::countl_zero(mask);
  const std::span<const std::uint64_t> features = rows_->keys;
  std::uint32_t* const table = table_.data();
  std::uint32_t* const places = places_.data();
  std::uint64_t* const keys = keys_.data();
  const auto home = [&](std::size_t i) { return (features[i] * 0x9e3779b97f4a7c15) >> shift; };
  std::uint32_t count = 1;
  for (std::size_t i = 0; i < features.size(); ++i) {
    if (i % kIndexStride == 0 && count + kIndexStride > slots / 4 * 3) return false;
    if (i + kPrefetchKeys < features.size()) __builtin_prefetch(&table[home(i + kPrefetchKeys)]);
    const std::uint64_t key = features[i];
    // Whether a key is new cannot be predicted, so both cases take one path: a free slot leads to
    // place 0, which holds the key for the moment, and only a collision branches.
    keys[0] = key;
    keys[count] = key;
    std::size_t slot = home(i);
    while (keys[table[slot]] != key) slot = (slot + 1) & mask;
    const std::uint32_t is_new = table[slot] == 0;
    places[i] = table[slot] += is_new * count;
    count += is_new;
  }
  key_count_ = count;
  return true;
}

std::span<const float> LogisticBatch::Score() {
  const std::size_t dim = 1 + factors_;
  logits_.resize(rows_->size());
  factor_sums_.assign(rows_->size() * factors_, 0);
  pair_scales_.resize(rows_->size());
  for (std::size_t r = 0; r < rows_->size(); ++r) {
    const Rows::Row& row = rows_->rows[r];
    double logit = weights_[0];
    for (std::uint32_t i = row.begin; i < row.end; ++i) {
      logit += static_cast<double>(weights_[places_[i] * dim]) * rows_->values[i];
    }
    logits_[r] = Bounded(factors_ == 0 ? logit : logit + ScorePairs(r));
  }
  return logits_;
}

std::span<const Outcome> LogisticBatch::Outcomes() {
  outcomes_.clear();
  for (std::size_t r = 0; r < rows_->size(); ++r) {
    const Rows::Row& row = rows_->rows[r];
    outcomes_.push_back(loss_ == Loss::kLogistic
                            ? Outcome(row.positive, logits_[r])
                            : Outcome(loss_, row.target, Prediction(logits_[r])));
  }
  return outcomes_;
}

// The sum over all pairs is half of the square of the sum, less the sum of the squares.
double LogisticBatch::ScorePairs(std::size_t r) {
  const Rows::Row& row = rows_->rows[r];
  double* const sums = &factor_sums_[r * factors_];
  double twice_pairs = 0;
  double length_squared = 0;
  for (std::uint32_t i = row.begin; i < row.end; ++i) {
    const double value = pair_values_[i];
    const float* const factors = &weights_[places_[i] * (1 + factors_) + 1];
    double squares = 0;
    for (std::size_t f = 0; f < factors_; ++f) {
      const double term = factors[f] * value;
      sums[f] += term;
      squares += term * term;
    }
    twice_pairs -= squares;
    if (squares > 0 || version_ == 1 || !IsUnseen(places_[i])) length_squared += value * value;
  }
  for (std::size_t f = 0; f < factors_; ++f) twice_pairs += sums[f] * sums[f];
  pair_scales_[r] = kPairLengthSquared / std::max(length_squared, kPairLengthSquared);
  return pair_scales_[r] * twice_pairs / 2;
}

void LogisticBatch::AddPairGradient(std::size_t r, double error) {
  const Rows::Row& row = rows_->rows[r];
  const double* const sums = &factor_sums_[r * factors_];
  for (std::uint32_t i = row.begin; i < row.end; ++i) {
    const double value = pair_values_[i];
    const double step = error * pair_scales_[r] * value;
    const std::size_t first = places_[i] * (1 + factors_) + 1;
    for (std::size_t f = 0; f < factors_; ++f) {
      sums_[first + f] += step * (sums[f] - weights_[first + f] * value);
    }
  }
}

// Factors start at zero, so that an id which was never seen adds nothing to a score. But factors
// that are all zero have no gradient, so their first one is a random number that the key seeds.
void LogisticBatch::BreakSymmetry() {
  for (std::size_t place = 1; place < key_count_; ++place) {
    const std::size_t first = place * (1 + factors_) + 1;
    const auto factors = std::span(weights_).subspan(first, factors_);
    if (std::ranges::any_of(factors, [](float factor) { return factor != 0; })) continue;
    Random random(keys_[place]);
    for (std::size_t f = 0; f < factors_; ++f)
      sums_[first + f] += kFirstFactorGradient * (2 * random.Uniform() - 1);
  }
}

std::span<const float> LogisticBatch::Gradient() {
  const std::size_t dim = 1 + factors_;
  const double per_weight = 1 / weight_scale_;
  const double per_label = 1 / label_scale_;
  sums_.assign(weights_.size(), 0);
  for (std::size_t r = 0; r < rows_->size(); ++r) {
    const Rows::Row& row = rows_->rows[r];
    const double error =
        row.weight * per_weight * (MeanAt(loss_, logits_[r]) - row.target * per_label);
    sums_[0] += error;
    for (std::uint32_t i = row.begin; i < row.end; ++i)
      sums_[places_[i] * dim] += error * rows_->values[i];
    if (factors_ > 0) AddPairGradient(r, error);
  }
  if (factors_ > 0) BreakSymmetry();
  gradient_.resize(sums_.size());
  std::transform(sums_.begin(), sums_.end(), gradient_.begin(), Bounded);
  return gradient_;
}

}  // namespace cr::learn
