#include "server/updaters/updater.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "core/base/check.h"
#include "core/base/floats.h"
#include "core/map/weights.h"
#include "server/updaters/kernels.h"
#include "server/updaters/plugins.h"

namespace cr::server {
namespace {

// Rows are updated this many floats at a time, so that their saved copy stays in the first cache.
constexpr std::size_t kChunkFloats = 2048;

// Working memory belongs to threads and not to tables, of which there may be very many.
thread_local std::vector<float> saved_rows;
thread_local std::vector<float> row_values;

float* Reserve(std::vector<float>& scratch, std::size_t floats) {
  if (scratch.size() < floats) scratch.resize(floats);
  return scratch.data();
}

// Zero for one that this updater does not have.
double Setting(const UpdaterSpec& spec, const std::string& name) {
  const auto found = spec.settings.find(name);
  return found == spec.settings.end() ? 0 : found->second;
}

KernelSettings SettingsOf(const UpdaterSpec& spec) {
  const auto get = [&](const char* name) { return static_cast<float>(Setting(spec, name)); };
  return {.lr = get("lr"),
          .epsilon = get("epsilon"),
          .decay1 = get(spec.name == "sgd" ? "momentum" : "beta1"),
          .decay2 = get("beta2"),
          .gain1 = static_cast<float>(1 - Setting(spec, "beta1")),
          .gain2 = static_cast<float>(1 - Setting(spec, "beta2")),
          .beta = get("beta"),
          .l1 = get("l1"),
          .l2 = get("l2"),
          .step_max = get("step_max")};
}

class Assign final : public Updater {
 public:
  explicit Assign(std::size_t dim) : Updater(dim, {}) {}

 private:
  bool Step(const Batch& batch, const float* values) const override {
    const std::size_t count = batch.rows * dim();
    std::copy_n(values, count, batch.fields[0]);
    return FindNotFinite({batch.fields[0], count}) == count;
  }
};

// Each column is independent of the others.
class Elementwise final : public Updater {
 public:
  Elementwise(Kernel kernel, const UpdaterSpec& spec, std::size_t dim,
              std::initializer_list<Field> state)
      : Updater(dim, state), kernel_(kernel), settings_(SettingsOf(spec)) {}

  bool UpdateRow(float* row, const float* values) const override {
    if (width() > kChunkFloats) return Updater::UpdateRow(row, values);
    alignas(64) std::array<float, kChunkFloats> saved;
    // The kernel does not use the fields that the row lacks.
    const std::size_t second = dim();
    const std::size_t third = std::min(2 * dim(), width());
    if (RunKernel(kernel_, settings_,
                  {dim(), values, row, row + second, row + third, nullptr, nullptr, saved.data(),
                   saved.data() + second, saved.data() + third})) {
      return true;
    }
    std::copy_n(saved.data(), width(), row);
    return false;
  }

 private:
  bool Step(const Batch& batch, const float* values) const override {
    return SaveAndStep(batch, values, {});
  }

  bool SaveAndStep(const Batch& batch, const float* values, const Batch& before) const override {
    return RunKernel(kernel_, settings_,
                     {batch.rows * dim(), values, batch.fields[0], batch.fields[1], batch.fields[2],
                      nullptr, nullptr, before.fields[0], before.fields[1], before.fields[2]});
  }

  Kernel kernel_;
  KernelSettings settings_;
};

// Columns go in pairs, so `dim` is even.
class Proximal final : public Updater {
 public:
  Proximal(const UpdaterSpec& spec, std::size_t dim)
      : Updater(dim, {}), settings_(SettingsOf(spec)) {}

 private:
  bool Step(const Batch& batch, const float* values) const override {
    return RunKernel(Kernel::kProximal, settings_,
                     {batch.rows * dim() / 2, values, batch.fields[0]});
  }

  KernelSettings settings_;
};

class RowwiseAdaGrad final : public Updater {
 public:
  RowwiseAdaGrad(const UpdaterSpec& spec, std::size_t dim, float initial)
      : Updater(dim, {{1, initial}}), settings_(SettingsOf(spec)) {}

 private:
  // In a fixed order, with four sums so that the additions overlap.
  static float MeanSquare(const float* values, std::size_t count) {
    const auto square = [&](std::size_t i) { return static_cast<double>(values[i]) * values[i]; };
    std::array<double, 4> sums{};
    std::size_t i = 0;
    for (; i + 4 <= count; i += 4) {
      for (std::size_t lane = 0; lane < 4; ++lane) sums[lane] += square(i + lane);
    }
    double sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    for (; i < count; ++i) sum += square(i);
    return static_cast<float>(sum / static_cast<double>(count));
  }

  bool Step(const Batch& batch, const float* values) const override {
    const std::size_t count = batch.rows * dim();
    float* accumulators = batch.fields[1];
    float* repeated = Reserve(row_values, count);
    for (std::size_t row = 0; row < batch.rows; ++row) {
      accumulators[row] += MeanSquare(values + row * dim(), dim());
      std::fill_n(repeated + row * dim(), dim(), accumulators[row]);
    }
    const KernelArrays arrays{
        .count = count, .gradients = values, .weights = batch.fields[0], .of_row1 = repeated};
    return RunKernel(Kernel::kRowwiseAdaGrad, settings_, arrays) &&
           FindNotFinite({accumulators, batch.rows}) == batch.rows;
  }

  KernelSettings settings_;
};

// The state is m, v and the step count. One float would stop counting at 2^24, so the count is two
// digits in that base, the low one first.
class Adam final : public Updater {
 public:
  Adam(const UpdaterSpec& spec, std::size_t dim)
      : Updater(dim, {{dim}, {dim}, {2}}),
        settings_(SettingsOf(spec)),
        lr_(Setting(spec, "lr")),
        beta1_(Setting(spec, "beta1")),
        beta2_(Setting(spec, "beta2")) {}

 private:
  static constexpr std::int64_t kBase = 1 << 24;

  // Clamped, because an image from a peer may hold any finite float.
  static std::int64_t Digit(float digit) {
    return static_cast<std::int64_t>(std::clamp(digit, 0.0F, static_cast<float>(kBase - 1)));
  }

  // 1 - beta^steps, by squaring: the last bits of std::pow differ between C libraries.
  static double Correction(double beta, std::int64_t steps) {
    double power = 1;
    for (; steps != 0; steps /= 2, beta *= beta) {
      if (beta < 0x1p-60) return 1;
      power *= steps % 2 != 0 ? beta : 1;
    }
    return 1 - power;
  }

  bool Step(const Batch& batch, const float* values) const override {
    const std::size_t count = batch.rows * dim();
    float* rates = Reserve(row_values, 2 * count);
    float* scales = rates + count;
    std::int64_t known_steps = 0;  // Neighbours in a dense table mostly have the same count.
    float rate = 0;
    float scale = 0;
    for (std::size_t row = 0; row < batch.rows; ++row) {
      float* digits = batch.fields[3] + 2 * row;
      const std::int64_t steps = Digit(digits[1]) * kBase + Digit(digits[0]) + 1;
      const std::int64_t high = steps / kBase;
      digits[0] = static_cast<float>(steps % kBase);
      digits[1] = static_cast<float>(high);
      if (steps != known_steps) {
        known_steps = steps;
        rate = static_cast<float>(lr_ / Correction(beta1_, steps));
        scale = static_cast<float>(1 / std::sqrt(Correction(beta2_, steps)));
      }
      std::fill_n(rates + row * dim(), dim(), rate);
      std::fill_n(scales + row * dim(), dim(), scale);
    }
    return RunKernel(
        Kernel::kAdam, settings_,
        {count, values, batch.fields[0], batch.fields[1], batch.fields[2], rates, scales});
  }

  KernelSettings settings_;
  double lr_;
  double beta1_;
  double beta2_;
};

}  // namespace

std::unique_ptr<Updater> Updater::Create(const UpdaterSpec& spec, std::size_t dim,
                                         Precision dtype) {
  const auto elementwise = [&](Kernel kernel, std::initializer_list<Field> state) {
    return std::make_unique<Elementwise>(kernel, spec, dim, state);
  };
  const auto accumulator = static_cast<float>(Setting(spec, "initial_accumulator"));
  if (spec.name == "sum") {
    return elementwise(Counts(spec, dtype) ? Kernel::kCount : Kernel::kSum, {});
  }
  if (spec.name == "assign") return std::make_unique<Assign>(dim);
  if (spec.name == "sgd") {
    if (Setting(spec, "momentum") == 0) return elementwise(Kernel::kSgd, {});
    return elementwise(Kernel::kMomentum, {{dim}});
  }
  if (spec.name == "adagrad") return elementwise(Kernel::kAdaGrad, {{dim, accumulator}});
  if (spec.name == "rowwise_adagrad") {
    return std::make_unique<RowwiseAdaGrad>(spec, dim, accumulator);
  }
  if (spec.name == "ftrl") return elementwise(Kernel::kFtrl, {{dim}, {dim}});
  if (spec.name == "proximal") return std::make_unique<Proximal>(spec, dim);
  if (spec.name == "adam") return std::make_unique<Adam>(spec, dim);
  return CreatePluginUpdater(spec, dim);
}

std::shared_ptr<const Updater> Updater::Shared(const UpdaterSpec& spec, std::size_t dim,
                                               Precision dtype) {
  if (!IsBuiltIn(spec)) return Create(spec, dim, dtype);
  std::string key = spec.name + ' ' + std::to_string(dim) + ' ' + std::to_string(Raw(dtype));
  for (const auto& [name, value] : spec.settings) {
    key.append(" ").append(name).append(" ");
    key.append(std::to_string(std::bit_cast<std::uint64_t>(value)));
  }
  // Each lane has its own, and so takes no lock.
  thread_local std::map<std::string, std::weak_ptr<const Updater>> known;
  thread_local std::size_t next_sweep = 0;
  if (known.size() >= next_sweep) {
    std::erase_if(known, [](const auto& entry) { return entry.second.expired(); });
    next_sweep = 2 * known.size() + 16;
  }
  std::weak_ptr<const Updater>& entry = known[key];
  std::shared_ptr<const Updater> updater = entry.lock();
  if (updater == nullptr) entry = updater = Create(spec, dim, dtype);
  return updater;
}

Updater::Updater(std::size_t dim, std::initializer_list<Field> state)
    : fields_{Field{dim}}, width_(dim) {
  CR_CHECK(state.size() < kFieldsMax);
  for (const Field& field : state) {
    fields_[field_count_++] = {field.width, field.initial, width_};
    width_ += field.width;
  }
}

void Updater::Start(const Batch& batch) const {
  for (std::size_t f = 1; f < field_count_; ++f) {
    std::fill_n(batch.fields[f], batch.rows * fields_[f].width, fields_[f].initial);
  }
}

std::size_t Updater::Update(const Batch& batch, const float* values, bool* refused) const {
  const std::size_t chunk_rows = batch.rows * width_ <= kChunkFloats
                                     ? batch.rows
                                     : std::max<std::size_t>(kChunkFloats / width_, 1);
  const Batch before = View(Reserve(saved_rows, chunk_rows * width_), chunk_rows, 0, chunk_rows);
  std::size_t refusals = 0;
  for (std::size_t first = 0; first < batch.rows; first += chunk_rows) {
    Batch chunk{.rows = std::min(chunk_rows, batch.rows - first)};
    for (std::size_t f = 0; f < field_count_; ++f) {
      chunk.fields[f] = batch.fields[f] + first * fields_[f].width;
    }
    if (SaveAndStep(chunk, values + first * dim(), before)) continue;
    refusals += Restore(chunk, before, refused + first);
  }
  return refusals;
}

bool Updater::UpdateRow(float* row, const float* values) const {
  bool refused = false;
  return Update(View(row, 1, 0, 1), values, &refused) == 0;
}

bool Updater::SaveAndStep(const Batch& batch, const float* values, const Batch& before) const {
  for (std::size_t f = 0; f < field_count_; ++f) {
    std::copy_n(batch.fields[f], batch.rows * fields_[f].width, before.fields[f]);
  }
  return Step(batch, values);
}

std::size_t Updater::Restore(const Batch& batch, const Batch& before, bool* refused) const {
  std::size_t refusals = 0;
  for (std::size_t row = 0; row < batch.rows; ++row) {
    bool finite = true;
    for (std::size_t f = 0; finite && f < field_count_; ++f) {
      const std::size_t width = fields_[f].width;
      finite = FindNotFinite({batch.fields[f] + row * width, width}) == width;
    }
    if (finite) continue;
    for (std::size_t f = 0; f < field_count_; ++f) {
      const std::size_t width = fields_[f].width;
      std::copy_n(before.fields[f] + row * width, width, batch.fields[f] + row * width);
    }
    refused[row] = true;
    ++refusals;
  }
  return refusals;
}

}  // namespace cr::server
