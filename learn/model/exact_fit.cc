#include "learn/model/exact_fit.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numeric>

#include "learn/formats/cell_reader.h"
#include "learn/formats/feature_hash.h"
#include "learn/model/logistic.h"
#include "learn/model/newton.h"
#include "learn/model/scales.h"

namespace cr::learn {
namespace {

using Vector = std::vector<double>;

constexpr double kBiasPenalty = 1e-4;
constexpr double kLeftOutPenalty = 1e12;
// Strengths are tried from 1, up or down by this factor.
constexpr double kStrengthFactor = 3;
constexpr int kStrongerStepsMax = 7;
// Classes that can be told apart without fail would always gain by a weaker penalty, and the model
// would then be too sure of itself for later rows to correct it.
constexpr int kWeakerStepsMax = 3;
constexpr std::size_t kFolds = 5;
constexpr std::size_t kRowsToValidate = 50;
// With more features than this, one fold is as sure as all of them are with fewer.
constexpr std::size_t kAllFoldsFeaturesMax = 350'000;
// Ids must explain this much of the log-likelihood, beyond what their number does.
constexpr double kIdEvidenceLeast = 4;
// These two are in units of one row's loss.
constexpr double kValidationTolerance = 0.5;
constexpr double kFinalTolerance = 1e-3;

class Fitter {
 public:
  Fitter(const Rows& rows, const Schema& schema, std::size_t count_least,
         const std::function<void()>& between_steps)
      : between_steps_(between_steps) {
    index_.Index(rows);
    design_ = {
        .loss = schema.loss, .starts = {0}, .features = index_.places(), .values = rows.values};
    for (const Rows::Row& row : rows.rows) {
      design_.starts.push_back(row.end);
      design_.targets.push_back(row.target / schema.label_scale);
      importances_.push_back(row.weight / schema.weight_scale);
    }
    const std::vector<std::uint32_t> counts = index_.CountRows();
    for (std::size_t j = 0; j < size(); ++j) rare_.push_back(j > 0 && counts[j] < count_least);
    FindSpreads();
    FindIds(schema);
    const std::size_t folds = rows.size() < kRowsToValidate             ? 0
                              : rows.keys.size() > kAllFoldsFeaturesMax ? 1
                                                                        : kFolds;
    best_.weights.assign(folds, Vector(size()));
    AssignFolds();
  }

  Fit Run() {
    if (!best_.weights.empty()) {
      best_ = Validate(1);
      if (!Walk(kStrengthFactor, kStrongerStepsMax)) Walk(1 / kStrengthFactor, kWeakerStepsMax);
      TryIds();
    }
    Vector weights = best_.weights.empty() ? Vector(size()) : best_.weights[0];
    Minimize(design_, importances_, Penalties(best_.strength), kFinalTolerance, between_steps_,
             weights);

    Vector squares(size());
    const Vector scores = design_.Scores(weights);
    for (std::size_t r = 0; r < design_.rows(); ++r) {
      // The expected square, since the errors of rows that were fitted understate it.
      const double square =
          importances_[r] * CurvatureAt(design_.loss, MeanAt(design_.loss, scores[r]));
      squares[0] += square;
      ForEachFeature(r,
                     [&](std::uint32_t j, double value) { squares[j] += square * value * value; });
    }
    Fit fit;
    for (std::size_t j = 0; j < size(); ++j) {
      if (rare_[j]) continue;
      fit.keys.push_back(index_.keys()[j]);
      fit.weights.push_back(static_cast<float>(weights[j]));
      fit.squared_gradients.push_back(static_cast<float>(squares[j]));
    }
    return fit;
  }

 private:
  // One strength of the penalty, and how it did.
  struct Trial {
    double strength = 1;
    std::vector<Vector> weights;  // For each fold, fitted without that fold's rows.
    Vector scores;                // For each row, from the weights that were fitted without it.
  };
  // The categories of one column of whole numbers.
  struct Ids {
    std::vector<std::uint32_t> features;
    double penalty = kLeftOutPenalty;
  };

  std::size_t size() const { return index_.keys().size(); }
  bool IsHeldOut(std::size_t row) const { return folds_[row] < best_.weights.size(); }

  template <typename Visit>
  void ForEachFeature(std::size_t row, const Visit& visit) const {
    for (std::uint32_t i = design_.starts[row]; i < design_.starts[row + 1]; ++i) {
      visit(design_.features[i], design_.values[i]);
    }
  }

  // Each fold gets its share of each class, however rare.
  void AssignFolds() {
    std::array<std::size_t, 2> dealt{};
    for (const double target : design_.targets) folds_.push_back(dealt[target > 0]++ % kFolds);
  }

  // A measurement is penalised as if it were standardised, so that its unit makes no difference.
  void FindSpreads() {
    Vector counts(size());
    Vector sums(size());
    Vector squares(size());
    std::vector<bool> measured(size());
    for (std::size_t r = 0; r < design_.rows(); ++r) {
      ForEachFeature(r, [&](std::uint32_t j, double value) {
        ++counts[j];
        sums[j] += value;
        squares[j] += value * value;
        if (value != 1) measured[j] = true;
      });
    }
    spreads_.assign(size(), 1);
    if (static_cast<std::size_t>(std::count(measured.begin(), measured.end(), true)) >
        kMeasurementsMax) {
      // A vocabulary has one unit for all, since the sizes of its values mean something.
      double all_squares = 0;
      double all_counts = 0;
      for (std::size_t j = 1; j < size(); ++j) {
        all_squares += measured[j] ? squares[j] : 0;
        all_counts += measured[j] ? counts[j] : 0;
      }
      for (std::size_t j = 1; j < size() && all_squares > 0; ++j) {
        if (measured[j]) spreads_[j] = all_squares / all_counts;
      }
      return;
    }
    // Among measurements, a feature that is 0 or 1 is one more. Among ids it is not.
    const bool all = 2 * std::count(measured.begin(), measured.end(), true) >= std::ssize(measured);
    const auto rows = static_cast<double>(design_.rows());
    for (std::size_t j = 1; j < size(); ++j) {
      if (!(all || measured[j]) || squares[j] == 0) continue;
      const double variance = squares[j] / rows - (sums[j] / rows) * (sums[j] / rows);
      spreads_[j] = std::max(variance, 0.05 * squares[j] / counts[j]);
    }
  }

  // In a row, the category of such a column comes right after its number.
  void FindIds(const Schema& schema) {
    std::map<std::uint64_t, std::size_t> columns;
    for (const Column& column : schema.columns) {
      if (IsNumberAndCategory(column.role))
        columns.emplace(NumericKey(ColumnSeed(column.name)), columns.size());
    }
    ids_.resize(columns.size());
    std::vector<Ids*> of_number(size());
    for (std::size_t j = 1; j < size(); ++j) {
      if (const auto found = columns.find(index_.keys()[j]); found != columns.end())
        of_number[j] = &ids_[found->second];
    }
    std::vector<bool> listed(size());
    for (std::size_t i = 0; i + 1 < design_.features.size(); ++i) {
      Ids* const ids = of_number[design_.features[i]];
      const std::uint32_t category = design_.features[i + 1];
      if (ids == nullptr || listed[category]) continue;
      listed[category] = true;
      ids->features.push_back(category);
    }
  }

  Vector Penalties(double strength) const {
    Vector penalties = spreads_;
    for (double& penalty : penalties) penalty *= strength;
    penalties[0] = kBiasPenalty;
    for (const Ids& ids : ids_) {
      for (const std::uint32_t j : ids.features) penalties[j] = ids.penalty;
    }
    for (std::size_t j = 0; j < size(); ++j) {
      if (rare_[j]) penalties[j] = kLeftOutPenalty;
    }
    return penalties;
  }

  Trial Validate(double strength) const {
    Trial trial{strength, best_.weights, Vector(design_.rows())};
    const Vector penalties = Penalties(strength);
    for (std::size_t fold = 0; fold < trial.weights.size(); ++fold) {
      Vector importances = importances_;
      for (std::size_t r = 0; r < design_.rows(); ++r) importances[r] *= folds_[r] != fold;
      Minimize(design_, importances, penalties, kValidationTolerance, between_steps_,
               trial.weights[fold]);
      const Vector scores = design_.Scores(trial.weights[fold]);
      for (std::size_t r = 0; r < design_.rows(); ++r) {
        if (folds_[r] == fold) trial.scores[r] = scores[r];
      }
    }
    return trial;
  }

  // Takes a trial whose gain on the held-out rows is more than its standard error.
  bool KeepIfBetter(Trial trial) {
    double count = 0;
    double gain = 0;
    double squares = 0;
    for (std::size_t r = 0; r < design_.rows(); ++r) {
      if (!IsHeldOut(r)) continue;
      const double each =
          importances_[r] * (LossAt(design_.loss, best_.scores[r], design_.targets[r]) -
                             LossAt(design_.loss, trial.scores[r], design_.targets[r]));
      ++count;
      gain += each;
      squares += each * each;
    }
    if (!(gain > std::sqrt(std::max(squares - gain * gain / count, 0.0)))) return false;
    best_ = std::move(trial);
    return true;
  }

  // Returns whether the strength has moved.
  bool Walk(double factor, int steps_max) {
    int steps = 0;
    while (steps < steps_max && KeepIfBetter(Validate(best_.strength * factor))) ++steps;
    return steps > 0;
  }

  // So far, whole numbers have counted only as quantities. If the errors that are left differ from
  // number to number by more than chance, the column also gets a weight for each. Its penalty is
  // the one that makes those errors most likely.
  void TryIds() {
    if (ids_.empty()) return;
    Vector gradients(size());
    Vector curvatures(size());
    double squared_errors = 0;
    double all_curvature = 0;
    const Vector scores = design_.Scores(best_.weights[0]);
    for (std::size_t r = 0; r < design_.rows(); ++r) {
      const double mean = MeanAt(design_.loss, scores[r]);
      const double gradient = importances_[r] * (mean - design_.targets[r]);
      const double curvature = importances_[r] * CurvatureAt(design_.loss, mean);
      squared_errors += gradient * gradient;
      all_curvature += curvature;
      ForEachFeature(r, [&](std::uint32_t j, double /*value*/) {
        gradients[j] += gradient;
        curvatures[j] += curvature;
      });
    }
    const double noise = squared_errors / all_curvature;
    const std::vector<Ids> before = ids_;
    bool found = false;
    for (Ids& ids : ids_) {
      double most = kIdEvidenceLeast;
      for (int power = -4; power <= 6; ++power) {
        const double penalty = std::pow(kStrengthFactor, power);
        double evidence = 0;
        for (const std::uint32_t j : ids.features) {
          evidence += gradients[j] * gradients[j] / (noise * (curvatures[j] + penalty)) -
                      std::log1p(curvatures[j] / penalty);
        }
        if (!(evidence / 2 > most)) continue;
        most = evidence / 2;
        ids.penalty = penalty;
        found = true;
      }
    }
    if (found && !KeepIfBetter(Validate(best_.strength))) ids_ = before;
  }

  const std::function<void()>& between_steps_;
  LogisticBatch index_;
  Design design_;
  Vector importances_;
  Vector spreads_;
  std::vector<bool> rare_;
  std::vector<std::size_t> folds_;
  std::vector<Ids> ids_;
  Trial best_;
};

}  // namespace

Fit FitExactly(const Rows& rows, const Schema& schema, std::size_t count_least,
               const std::function<void()>& between_steps) {
  return Fitter(rows, schema, count_least, between_steps).Run();
}

}  // namespace cr::learn
