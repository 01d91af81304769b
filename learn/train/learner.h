#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <vector>

#include "learn/model/logistic.h"
#include "learn/reading/reader.h"
#include "learn/train/model.h"
#include "learn/train/progress_meter.h"
#include "learn/train/team.h"

namespace cr::learn {

inline constexpr std::uint32_t kFirstBatchRows = 128;

struct Batch {
  Block block;  // Shuffled rows come with no records.
  std::uint32_t epoch = 0;
  std::optional<RowSpan> in_chunk;
};
// Fills in a batch of up to that many rows. False at the end.
using NextBatch = std::function<bool(std::uint32_t rows, Batch& batch)>;

// The rows that each batch may gain on the one before, under an updater whose steps shrink.
double BatchGrowth(const TrainOptions& options, std::uint32_t factors);

// One rank's loop: pull, score, push.
class Learner {
 public:
  struct Options {
    std::uint32_t batch_rows = kFirstBatchRows;
    double growth_rows = 0;
    std::uint32_t factors = 0;
    std::uint32_t admit_after = 0;
    Schema schema;
  };

  Learner(Model::Member& member, const Team& team, ProgressMeter& meter, const Options& options);

  enum class Supply {
    kStored,  // Each batch is read while the one before it waits for its weights.
    kLive,    // `next` may wait for long, or suspend the member, so no batch waits for it.
  };
  // Learns batches until `next` returns false, and may be called again. If `next` throws, the
  // earlier batches are still learned. Throws Stopped once the team is quitting.
  void Learn(const NextBatch& next, Supply supply);

  Model::Member& member() const { return member_; }

 private:
  struct Step {
    Batch batch;
    LogisticBatch logistic;
  };

  std::uint32_t BatchRows() const;
  void Push(Step& step);
  void PushForAdmission(const Step& step, Update update);

  Model::Member& member_;
  const Team& team_;
  ProgressMeter& meter_;
  const Options options_;
  std::array<Step, 2> steps_;
  std::uint64_t full_batches_ = 0;
};

}  // namespace cr::learn
