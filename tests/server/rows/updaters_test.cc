#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <cmath>
#include <limits>
#include <random>
#include <vector>

#include "core/base/counting.h"
#include "server/rows/rows.h"
#include "server/rows/stores.h"
#include "server/updaters/initializer.h"
#include "server/updaters/updater.h"

namespace cr::server {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using Floats = std::vector<float>;

constexpr float kHuge = std::numeric_limits<float>::max();
constexpr std::size_t kRows = 19;

std::vector<UpdaterSpec> EveryUpdater() {
  std::vector<UpdaterSpec> specs{
      {"sum"},
      {"assign"},
      {"sgd"},
      {"sgd", {{"lr", 0.1}, {"momentum", 0.9}}},
      {"adagrad"},
      {"adagrad", {{"lr", 0.3}, {"epsilon", 0.2}, {"initial_accumulator", 0.5}}},
      {"rowwise_adagrad"},
      {"rowwise_adagrad", {{"lr", 0.3}, {"epsilon", 0.2}, {"initial_accumulator", 0.5}}},
      {"ftrl"},
      {"ftrl", {{"lr", 0.5}, {"beta", 0.3}, {"l1", 1.5}, {"l2", 0.1}}},
      {"ftrl", {{"beta", 0}, {"l2", 0}}},
      {"adam"},
      {"adam", {{"lr", 0.1}, {"beta1", 0.5}, {"beta2", 0.8}, {"epsilon", 0.2}}},
      {"adam", {{"lr", 0.1}, {"beta1", 0}}},
  };
  for (UpdaterSpec& spec : specs) CR_CHECK(Normalize(spec).ok());
  return specs;
}

std::unique_ptr<Rows> Create(const UpdaterSpec& updater, std::uint32_t dim, bool dense) {
  TableSpec spec{"t", dim, dense ? kRows : 0, updater, {InitializerKind::kUniform, -1, 1}};
  CR_CHECK(Normalize(spec).ok());
  return Rows::Create(spec, Ring(1), ArcId{});
}

// The first kRows keys.
Keys All(bool as_run = false) {
  static const std::vector<Key> keys = [] {
    std::vector<Key> list(kRows);
    for (Key key = 0; key < kRows; ++key) list[key] = key;
    return list;
  }();
  return as_run ? Keys::Consecutive(0, kRows) : Keys::List(keys);
}

Floats Weights(const Rows& rows, std::size_t dim) {
  Floats weights(kRows * dim);
  rows.Pull(All(), weights.data());
  return weights;
}

// One row, by the published formulas, in double precision.
class Reference {
 public:
  Reference(UpdaterSpec spec, const float* weights, std::size_t dim)
      : spec_(std::move(spec)),
        w_(weights, weights + dim),
        a_(dim, spec_.settings["initial_accumulator"]),
        b_(dim) {
    if (spec_.name != "ftrl") return;
    for (std::size_t i = 0; i < dim; ++i) {
      a_[i] = -w_[i] * (Get("beta") / Get("lr") + Get("l2")) - std::copysign(Get("l1"), w_[i]);
    }
  }

  void Update(const float* gradients) {
    ++steps_;
    double mean_square = 0;
    for (std::size_t i = 0; i < w_.size(); ++i) {
      mean_square += std::pow(gradients[i], 2) / static_cast<double>(w_.size());
    }
    for (std::size_t i = 0; i < w_.size(); ++i)
      Step(gradients[i], mean_square, w_[i], a_[i], b_[i]);
  }

  double weight(std::size_t i) const { return w_[i]; }

 private:
  double Get(const char* name) const { return spec_.settings.at(name); }

  void Step(double g, double mean_square, double& w, double& a, double& b) const {
    const std::string& name = spec_.name;
    if (name == "sum") {
      w += g;
    } else if (name == "assign") {
      w = g;
    } else if (name == "sgd") {
      a = Get("momentum") * a + g;
      w -= Get("lr") * a;
    } else if (name == "adagrad" || name == "rowwise_adagrad") {
      a += name == "adagrad" ? g * g : mean_square;
      w -= Get("lr") * g / (std::sqrt(a) + Get("epsilon"));
    } else if (name == "adam") {
      a = Get("beta1") * a + (1 - Get("beta1")) * g;
      b = Get("beta2") * b + (1 - Get("beta2")) * g * g;
      const double m_hat = a / (1 - std::pow(Get("beta1"), steps_));
      const double v_hat = b / (1 - std::pow(Get("beta2"), steps_));
      w -= Get("lr") * m_hat / (std::sqrt(v_hat) + Get("epsilon"));
    } else if (g != 0) {
      a += g - (std::sqrt(b + g * g) - std::sqrt(b)) / Get("lr") * w;
      b += g * g;
      w = std::abs(a) <= Get("l1") ? 0
                                   : -(a - std::copysign(Get("l1"), a)) /
                                         ((Get("beta") + std::sqrt(b)) / Get("lr") + Get("l2"));
    }
  }

  UpdaterSpec spec_;
  std::vector<double> w_;
  std::vector<double> a_;
  std::vector<double> b_;
  int steps_ = 0;
};

TEST(Updaters, MatchTheirPublishedFormulas) {
  std::mt19937 random(1);
  std::uniform_real_distribution<float> uniform(-2, 2);
  for (const UpdaterSpec& spec : EveryUpdater()) {
    for (const std::uint32_t dim : {1, 5, 21}) {
      SCOPED_TRACE(fmt::format("{}, dim {}", Describe(spec), dim));
      const auto rows = Create(spec, dim, /*dense=*/false);
      const Floats initial = Weights(*rows, dim);
      std::vector<Reference> references;
      references.reserve(kRows);
      for (std::size_t row = 0; row < kRows; ++row) {
        references.emplace_back(spec, &initial[row * dim], dim);
      }
      for (std::size_t step = 0; step < 40; ++step) {
        // Rows are left out, so that their step counts differ.
        const std::size_t count = 1 + random() % kRows;
        Floats values(count * dim);
        for (float& value : values) value = random() % 8 == 0 ? 0 : uniform(random);
        const Keys keys = Keys::List(All().list.first(count));
        if (step == 20) {
          for (float& value : values) value += 3;
          rows->Set(keys, values.data());
          for (Key row = 0; row < count; ++row) references[row] = {spec, &values[row * dim], dim};
        } else {
          ASSERT_THAT(rows->Update(keys, values.data()), IsEmpty());
          for (Key row = 0; row < count; ++row) references[row].Update(&values[row * dim]);
        }
        const Floats weights = Weights(*rows, dim);
        for (std::size_t i = 0; i < weights.size(); ++i) {
          const double expected = references[i / dim].weight(i % dim);
          ASSERT_NEAR(weights[i], expected, 5e-6 * (1 + std::abs(expected))) << "step " << step;
        }
      }
    }
  }
}

// Rows::Digest covers the numbers of sparse rows, which dense rows lack.
std::uint64_t DigestWithoutNumbers(const Rows& rows) {
  if (!rows.sparse()) return rows.Digest();
  std::uint64_t sum = 0;
  Floats entry(2 + rows.width());
  for (Key key = 0; key < kRows; ++key) {
    bool stored = false;
    std::memcpy(entry.data(), &key, sizeof(key));
    rows.Get(Keys::List({&key, 1}), &stored, &entry[2]);
    if (stored) sum += RowDigest(std::as_bytes(std::span(entry)));
  }
  return sum;
}

// The digests and refusals of updaters at many widths, over values of every magnitude.
std::vector<std::uint64_t> Fingerprint(const std::vector<UpdaterSpec>& specs, bool dense,
                                       bool as_run) {
  std::vector<std::uint64_t> results;
  for (const std::uint32_t dim : {1, 2, 3, 4, 7, 8, 9, 15, 16, 17, 31, 33, 64, 100, 257}) {
    std::mt19937 random(dim);
    std::vector<Floats> steps(4, Floats(kRows * dim));
    for (Floats& values : steps) {
      for (float& value : values) {
        const auto mantissa = static_cast<float>(static_cast<int>(random() % 2001) - 1000);
        const int exponent = random() % 16 == 0 ? static_cast<int>(random() % 200) - 150 : -9;
        value = std::ldexp(mantissa, exponent);
      }
      values[random() % values.size()] = -0.0F;
      values[random() % values.size()] = kHuge;
      for (std::size_t i = 0; i < values.size(); i += dim) values[i] += 0.25F;
    }
    for (const UpdaterSpec& spec : specs) {
      if (spec.name == "proximal" && dim % 2 != 0) continue;
      const auto rows = Create(spec, dim, dense);
      for (const Floats& values : steps)
        results.push_back(rows->Update(All(as_run), values.data()).size());
      results.push_back(DigestWithoutNumbers(*rows));
    }
  }
  return results;
}

// `recorded` stands for other machines, whose instruction sets this one may lack.
void ExpectTheSameBits(const std::vector<UpdaterSpec>& specs, std::uint64_t recorded) {
  const std::vector<std::uint64_t> expected = Fingerprint(specs, false, false);
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    EXPECT_TRUE(Fingerprint(specs, false, false) == expected);
    EXPECT_TRUE(Fingerprint(specs, true, false) == expected);
    EXPECT_TRUE(Fingerprint(specs, true, true) == expected);
  }
  hwy::SetSupportedTargetsForTest(0);

  std::uint64_t folded = 0;
  for (const std::uint64_t result : expected) folded = folded * 31 + result;
  EXPECT_EQ(folded, recorded);
}

TEST(Updaters, GiveTheSameBitsOnEveryInstructionSetAndInEveryStore) {
  ExpectTheSameBits(EveryUpdater(), 17688297499546064209U);
  ExpectTheSameBits(
      {{"proximal"}, {"proximal", {{"lr", 0.5}, {"l1", 0.75}, {"l2", 0.1}, {"step_max", 3}}}},
      10025475693765405890U);
}

TEST(Updaters, LeaveARowThatWouldOverflowExactlyAsItWas) {
  for (const UpdaterSpec& spec : EveryUpdater()) {
    if (spec.name == "assign") continue;
    for (const std::uint32_t dim : {1, 5, 300}) {
      for (const bool dense : {false, true}) {
        SCOPED_TRACE(fmt::format("{}, dim {}, dense {}", Describe(spec), dim, dense));
        // These two overflow in a weight, and the others in their state.
        const float extreme = spec.name == "sum" ? kHuge : spec.name == "sgd" ? -kHuge : 1;
        Floats start(kRows * dim, 1);
        Floats values(kRows * dim, 1);
        for (const std::size_t at : {9 * std::size_t{dim}, values.size() - 1}) {
          start[at] = extreme;
          values[at] = kHuge;
        }
        const auto rows = Create(spec, dim, dense);
        const auto twin = Create(spec, dim, dense);
        for (Rows* each : {rows.get(), twin.get()}) {
          each->Set(All(), start.data());
          ASSERT_THAT(each->Update(All(), Floats(kRows * dim, 0.5).data()), IsEmpty());
        }
        EXPECT_THAT(rows->Update(All(dense), values.data()), ElementsAre(9, kRows - 1));
        for (Key key = 0; key < kRows - 1; ++key) {
          if (key != 9) twin->Update(Keys::List({&key, 1}), &values[key * dim]);
        }
        EXPECT_EQ(rows->Digest(), twin->Digest());
      }
    }
  }
}

TEST(Updaters, SumRefusesExactlyTheAdditionsThatLoseACount) {
  Floats samples;
  for (const float value : {0.0F, 0.5F, 1.0F, 2.0F, 3.0F, 8388607.5F, 16777215.0F, 0x1p24F,
                            16777218.0F, 0x1p25F, 1e9F, 0x1p50F, kHuge}) {
    samples.insert(samples.end(), {value, -value});
  }
  Floats starts;
  Floats values;
  std::vector<bool> lost;
  for (const double a : samples) {
    for (const double b : samples) {
      const double smaller = std::min(std::abs(a), std::abs(b));
      if (smaller == kHuge) continue;
      starts.push_back(static_cast<float>(a));
      values.push_back(static_cast<float>(b));
      const bool rounds =
          starts.back() + values.back() != a + b || (smaller != 0 && std::abs(a + b) > 1e30);
      lost.push_back(rounds && std::trunc(a) == a && std::trunc(b) == b && smaller <= 0x1p24);
    }
  }
  Floats merged = starts;
  AddCounts(merged.data(), values.data(), merged.size());
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    for (const Precision dtype : {Precision::kFp32, Precision::kBf16}) {
      Floats sums = starts;
      std::array<bool, 1024> refused{};
      Updater::Shared({"sum"}, 1, dtype)
          ->Update({sums.size(), {sums.data()}}, values.data(), refused.data());
      for (std::size_t i = 0; i < sums.size(); ++i) {
        SCOPED_TRACE(fmt::format("{} + {} on {}", starts[i], values[i], hwy::TargetName(target)));
        EXPECT_EQ(refused[i], lost[i] && dtype == Precision::kFp32);
        EXPECT_EQ(sums[i], refused[i] ? starts[i] : starts[i] + values[i]);
        EXPECT_EQ(std::isnan(merged[i]), lost[i]);
      }
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(Updaters, TakeUpANewLearningRate) {
  for (const bool dense : {false, true}) {
    UpdaterSpec spec{"sgd", {{"lr", 1}, {"momentum", 0.5}}};
    const auto rows = Create(spec, 1, dense);
    const Floats ones(kRows, 1);
    rows->Set(All(), ones.data());
    rows->Update(All(), ones.data());
    spec.settings["lr"] = 4;
    rows->Reconfigure(spec);
    rows->Update(All(), ones.data());
    EXPECT_THAT(Weights(*rows, 1), ::testing::Each(-6));
  }
}

// The built-in updaters that have a rate.
std::vector<UpdaterSpec> UpdatersWithARate() {
  std::vector<UpdaterSpec> specs = EveryUpdater();
  std::erase_if(specs, [](const UpdaterSpec& spec) { return !spec.settings.contains("lr"); });
  specs.push_back({"proximal", {{"l1", 0.5}, {"l2", 0.1}}});
  CR_CHECK(Normalize(specs.back()).ok());
  return specs;
}

void SetRate(Rows& rows, UpdaterSpec spec, double lr) {
  spec.settings["lr"] = lr;
  ASSERT_EQ(Normalize(spec), Ok());
  rows.Reconfigure(spec);
}

TEST(Updaters, MoveByNoMoreThanTheirNewRateAllows) {
  for (const UpdaterSpec& spec : UpdatersWithARate()) {
    for (const double lr : {1e-4, 1e-12, 1e-30, 1e-44}) {
      SCOPED_TRACE(fmt::format("{} to lr {}", Describe(spec), lr));
      const auto rows = Create(spec, 2, /*dense=*/false);
      const Floats ones(kRows * 2, 1);
      for (int step = 0; step < 50; ++step) rows->Update(All(), ones.data());
      const Floats before = Weights(*rows, 2);
      SetRate(*rows, spec, lr);
      ASSERT_THAT(rows->Update(All(), ones.data()), IsEmpty());
      // Momentum makes a step ten times the rate.
      EXPECT_THAT(Weights(*rows, 2), ::testing::Pointwise(::testing::FloatNear(2e-3F), before));
    }
  }
}

TEST(Updaters, HoldStillAtARateOfZeroAndLearnAfterIt) {
  for (const UpdaterSpec& spec : UpdatersWithARate()) {
    SCOPED_TRACE(Describe(spec));
    UpdaterSpec still = spec;
    still.settings["lr"] = 0;
    const auto rows = Create(still, 2, /*dense=*/false);
    const Floats ones(kRows * 2, 1);
    Floats no_curvature = ones;
    for (std::size_t i = 1; i < no_curvature.size(); i += 2) no_curvature[i] = 0;
    // First from the initial weights, and then from ones that were learned.
    for (int round = 0; round < 2; ++round) {
      const Floats before = Weights(*rows, 2);
      SetRate(*rows, spec, 0);
      ASSERT_THAT(rows->Update(All(), ones.data()), IsEmpty());
      ASSERT_THAT(rows->Update(All(), no_curvature.data()), IsEmpty());
      EXPECT_EQ(Weights(*rows, 2), before);

      SetRate(*rows, spec, 1e-3);
      ASSERT_THAT(rows->Update(All(), ones.data()), IsEmpty());
      EXPECT_LT(Weights(*rows, 2)[0], before[0]);
      EXPECT_THAT(Weights(*rows, 2), ::testing::Pointwise(::testing::FloatNear(2e-2F), before));
    }
  }
}

TEST(Updaters, FtrlStepsFromItsWeightUnderANewRate) {
  for (const double lr : {0.001, 5.0}) {
    for (const double l1 : {0.0, 2.0}) {
      UpdaterSpec spec{"ftrl", {{"l1", l1}}};
      ASSERT_EQ(Normalize(spec), Ok());
      const auto trained = Create(spec, 1, /*dense=*/false);
      const Floats gradients(kRows, -1);
      for (int step = 0; step < 99; ++step) trained->Update(All(), gradients.data());
      const float before = Weights(*trained, 1)[0];

      // As after a restart, the row alone is left to tell that the rate has changed.
      Floats whole(kRows * trained->width());
      std::array<bool, kRows> stored{};
      trained->Get(All(), stored.data(), whole.data());
      spec.settings["lr"] = lr;
      const auto rows = Create(spec, 1, /*dense=*/false);
      rows->Put(All(), whole.data());
      rows->Update(All(), gradients.data());
      EXPECT_NEAR(Weights(*rows, 1)[0], before + 1 / ((1 + std::sqrt(100)) / lr + 1), 1e-5);
    }
  }
}

TEST(Updaters, KeepOnlyTheStateTheyNeed) {
  std::vector<std::size_t> widths;
  for (const UpdaterSpec& spec : EveryUpdater())
    widths.push_back(Updater::Create(spec, 10)->width());
  EXPECT_THAT(widths, ElementsAre(10, 10, 10, 20, 20, 20, 11, 11, 30, 30, 30, 32, 32, 32));
}

TEST(Updaters, FtrlStaysNearAWeightThatWasSet) {
  const auto rows = Create({"ftrl", {{"l1", 1}}}, 1, /*dense=*/false);
  rows->Set(All(), Floats(kRows, -5).data());
  rows->Update(All(), Floats(kRows, 1e-3F).data());
  EXPECT_NEAR(Weights(*rows, 1)[0], -5, 1e-3);
}

TEST(Updaters, AdamCountsStepsPastWhatOneFloatHolds) {
  UpdaterSpec spec{"adam", {{"lr", 1}, {"beta1", 0}, {"beta2", 1 - 1e-7}}};
  ASSERT_EQ(Normalize(spec), Ok());
  const auto adam = Updater::Create(spec, 1);
  Floats row{0, 0, 1, 0xffffff, 0};
  const float gradient = 1;
  bool refused = false;
  adam->Update(adam->View(row.data(), 1, 0, 1), &gradient, &refused);
  EXPECT_NEAR(row[0], -std::sqrt(1 - std::pow(1 - 1e-7, 0x1p24)), 1e-6);
  adam->Update(adam->View(row.data(), 1, 0, 1), &gradient, &refused);
  EXPECT_THAT(Floats(row.begin() + 3, row.end()), ElementsAre(1, 1));
}

TEST(Proximal, MinimisesItsBoundWithinTheLargestStep) {
  constexpr double kLr = 0.5, kL1 = 0.7, kL2 = 0.2, kStepMax = 0.75;
  const UpdaterSpec spec{"proximal",
                         {{"lr", kLr}, {"l1", kL1}, {"l2", kL2}, {"step_max", kStepMax}}};
  std::mt19937 random(1);
  std::uniform_real_distribution<float> uniform(-2, 2);
  for (const std::uint32_t dim : {2, 6}) {
    const auto rows = Create(spec, dim, /*dense=*/dim == 2);
    for (int step = 0; step < 20; ++step) {
      Floats values(kRows * dim);
      for (float& value : values) value = uniform(random);
      const Floats before = Weights(*rows, dim);
      ASSERT_THAT(rows->Update(All(), values.data()), IsEmpty());
      const Floats after = Weights(*rows, dim);
      for (std::size_t i = 0; i < values.size(); i += 2) {
        const auto bound = [&](double w) {
          const double move = w - before[i];
          return values[i] * move + std::max(values[i + 1], 0.0F) / kLr * move * move / 2 +
                 kL1 * std::abs(w) + kL2 * w * w / 2;
        };
        double low = before[i] - kStepMax;
        double high = before[i] + kStepMax;
        while (high - low > 1e-9) {
          const double third = (high - low) / 3;
          if (bound(low + third) < bound(high - third)) {
            high -= third;
          } else {
            low += third;
          }
        }
        ASSERT_NEAR(after[i], low, 1e-5);
        ASSERT_EQ(after[i] == 0, std::abs(low) < 1e-8);
        ASSERT_EQ(after[i + 1], before[i + 1]);
      }
    }
  }
}

TEST(Proximal, CopesWithNoCurvatureAndWithExtremes) {
  const auto step = [](float weight, float gradient, float curvature, double step_max = 2) {
    const auto rows = Create({"proximal", {{"l1", 1}, {"step_max", step_max}}}, 2, false);
    const Keys key = Keys::List(All().list.first(1));
    rows->Set(key, Floats{weight, 0}.data());
    const std::size_t refused = rows->Update(key, Floats{gradient, curvature}.data()).size();
    return std::pair(Weights(*rows, 2)[0], refused);
  };
  using ::testing::Pair;
  EXPECT_THAT(step(5, 0, 0), Pair(5, 0));
  EXPECT_THAT(step(5, 0.5, 0), Pair(3, 0));
  EXPECT_THAT(step(1, 0.5, 0), Pair(0, 0));
  EXPECT_THAT(step(0, 1, 0), Pair(0, 0));
  EXPECT_THAT(step(0, -3, 0), Pair(2, 0));
  EXPECT_THAT(step(5, kHuge, kHuge), Pair(4, 0));
  EXPECT_THAT(step(kHuge, -3, 0, kHuge), Pair(kHuge, 1));
}

TEST(Proximal, NeedsPairsOfColumns) {
  TableSpec spec{.name = "t", .dim = 3, .updater = {"proximal"}};
  EXPECT_THAT(MessageOf(Normalize(spec)), ::testing::HasSubstr("even dim"));
}

Floats Initial(InitializerSpec spec, std::uint32_t dim, Key first, std::size_t rows = 1,
               std::uint64_t seed = 42) {
  Floats values(rows * dim);
  Initializer({.dim = dim, .initializer = spec, .seed = seed}).Fill(first, rows, values.data());
  return values;
}

// Absent rows of stored tables have these values, so they may never change.
TEST(Initializers, KeepTheirStoredValues) {
  EXPECT_THAT(Initial({}, 2, 5), ElementsAre(0, 0));
  EXPECT_THAT(Initial({InitializerKind::kConstant, 0.25}, 2, 5), ElementsAre(0.25, 0.25));
  EXPECT_THAT(Initial({InitializerKind::kUniform, -1, 3}, 3, 0),
              ElementsAre(0x1.0b4afep+1F, 0x1.0d9f28p-1F, 0x1.d2c956p+0F));
  EXPECT_THAT(Initial({InitializerKind::kUniform, -1, 3}, 1, kKeyMax),
              ElementsAre(-0x1.d109d2p-2F));
  EXPECT_THAT(Initial({InitializerKind::kNormal, 1, 2}, 3, 0),
              ElementsAre(0x1.bb7e24p-2F, 0x1.017c14p+2F, 0x1.1ad17ep+1F));
  EXPECT_THAT(Initial({InitializerKind::kNormal, 1, 2}, 1, kKeyMax), ElementsAre(0x1.6b1aa6p+0F));
}

TEST(Initializers, DependOnlyOnSeedKeyAndColumn) {
  for (const InitializerKind kind : {InitializerKind::kUniform, InitializerKind::kNormal}) {
    const InitializerSpec spec{kind, 0, 1};
    EXPECT_EQ(Initial(spec, 3, 7, 2)[3 + 2], Initial(spec, 8, 8)[2]);
    EXPECT_NE(Initial(spec, 1, 7), Initial(spec, 1, 8));
    EXPECT_NE(Initial(spec, 1, 7), Initial(spec, 1, 7, 1, 43));
  }
}

TEST(Initializers, FollowTheirDistributions) {
  const auto share_below = [](const Floats& values, double limit) {
    double count = 0;
    for (const float value : values) count += value < limit ? 1 : 0;
    return count / static_cast<double>(values.size());
  };
  for (const std::uint32_t dim : {1, 1000}) {
    const Floats uniform = Initial({InitializerKind::kUniform, 2, 6}, dim, 0, 100000 / dim);
    const Floats normal = Initial({InitializerKind::kNormal, 3, 2}, dim, 0, 100000 / dim);
    for (int i = 0; i <= 8; ++i) {
      EXPECT_NEAR(share_below(uniform, 2 + i / 2.0), i / 8.0, 0.006);
      const double z = (i - 4) * 0.75;
      EXPECT_NEAR(share_below(normal, 3 + 2 * z), std::erfc(-z / std::sqrt(2)) / 2, 0.006);
    }
  }
}

}  // namespace
}  // namespace cr::server
