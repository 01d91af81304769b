#include "learn/train/learner.h"

#include <algorithm>
#include <exception>

namespace cr::learn {
namespace {

constexpr std::uint32_t kBatchRowsMax = 4096;
constexpr std::uint64_t kSmallBatches = 128;
constexpr double kGrowthRows = 16;  // For each of up to two workers.
// Nobody knows how large a named group will get.
constexpr std::uint32_t kAssumedGroupSize = 16;
// Factors multiply each other, and so overshoot sooner than weights do.
constexpr double kFactorCaution = 4;

}  // namespace

// A key that many rows share crosses the network once a batch, so large batches are cheap. They are
// safe once steps are small: steps shrink with the square root of the rows learned, and a batch
// that gains a fixed number of rows each time grows with that same root. More workers have more
// batches in flight together, each made from staler weights, and overshoot for both reasons.
double BatchGrowth(const TrainOptions& options, std::uint32_t factors) {
  const std::uint32_t workers =
      std::max(options.workers, options.group.empty() ? 2 : kAssumedGroupSize);
  const double share = 2.0 / workers;
  return kGrowthRows * share * share / (factors > 0 ? kFactorCaution : 1);
}

Learner::Learner(Model::Member& member, const Team& team, ProgressMeter& meter,
                 const Options& options)
    : member_(member), team_(team), meter_(meter), options_(options) {
  for (Step& step : steps_) step.logistic = LogisticBatch(options.factors, options.schema);
}

std::uint32_t Learner::BatchRows() const {
  const auto batches = static_cast<double>(std::max(full_batches_, kSmallBatches) - kSmallBatches);
  const double grown =
      std::min<double>(options_.batch_rows + options_.growth_rows * batches, kBatchRowsMax);
  return std::max(options_.batch_rows, static_cast<std::uint32_t>(grown));
}

void Learner::Learn(const NextBatch& next, Supply supply) {
  std::uint64_t taken = 0;
  bool more = false;
  std::exception_ptr failure;
  const std::function<void()> take = [&] {
    more = false;
    try {
      auto& [batch, logistic] = steps_[taken++ % 2];
      const std::uint32_t rows = BatchRows();
      if (!next(rows, batch)) return;
      // The few rows of a small file do little to shrink the steps.
      if (2 * batch.block.rows.size() >= rows) ++full_batches_;
      logistic.Index(batch.block.rows);
      more = true;
    } catch (...) {
      failure = std::current_exception();
    }
  };
  take();
  while (more) {
    if (team_.Quitting()) throw Stopped();
    Step& step = steps_[(taken - 1) % 2];
    member_.Resume();
    if (supply == Supply::kLive) {
      member_.Pull(step.logistic.keys(), step.logistic.weights());
      Push(step);
      take();
    } else {
      member_.PullWhile(step.logistic.keys(), step.logistic.weights(), take);
      Push(step);
    }
  }
  if (failure) std::rethrow_exception(failure);
}

void Learner::Push(Step& step) {
  step.logistic.Score();
  Update update{.keys = step.logistic.keys(),
                .gradient = step.logistic.Gradient(),
                .in_chunk = step.batch.in_chunk};
  options_.admit_after > 1 ? PushForAdmission(step, std::move(update)) : member_.Push(update);
  meter_.Count(step.logistic.Outcomes(), step.batch.epoch);
}

// Has the table count each row that holds an unseen key once: in the first epoch, and in no other.
void Learner::PushForAdmission(const Step& step, Update update) {
  const std::size_t dim = 1 + options_.factors;
  const std::vector<std::uint32_t> counts = step.logistic.CountRows();
  std::vector<std::uint64_t> keys;
  std::vector<float> gradient;
  for (std::size_t i = 0; i < update.keys.size(); ++i) {
    if (i == 0 || !step.logistic.IsUnseen(i) || step.batch.epoch == 0) {
      keys.push_back(update.keys[i]);
      const std::span<const float> row = update.gradient.subspan(i * dim, dim);
      gradient.insert(gradient.end(), row.begin(), row.end());
    }
    if (!step.logistic.IsUnseen(i) || step.batch.epoch > 0) continue;
    const std::size_t count = std::min<std::size_t>(
        i == 0 ? step.batch.block.rows.size() : counts[i], options_.admit_after);
    for (std::size_t repeat = 1; repeat < count; ++repeat) {
      if (update.repeats.size() < repeat) update.repeats.emplace_back();
      update.repeats[repeat - 1].push_back(update.keys[i]);
    }
  }
  update.keys = keys;
  update.gradient = gradient;
  member_.Push(update);
}

}  // namespace cr::learn
