#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "learn/formats/schema.h"
#include "learn/model/exact_fit.h"
#include "learn/model/scales.h"
#include "learn/model/survey.h"
#include "learn/train/predict.h"
#include "learn/train/schedule.h"
#include "learn/train/train.h"

namespace cr::learn {

// Which rows of its chunk a batch has: from the first up to the second.
struct RowSpan {
  std::uint64_t from = 0;
  std::uint64_t to = 0;
};

// What one batch taught.
struct Update {
  std::span<const std::uint64_t> keys;
  std::span<const float> gradient;
  // A table admits a key by counting its pushes. So each of these lists is first pushed with zeros,
  // which makes that a count of rows.
  std::vector<std::vector<std::uint64_t>> repeats;
  std::optional<RowSpan> in_chunk;  // In a job, this commits with the rest.
};

// Where the weights live: a table of a cluster, or in tests a map. Thread-safe.
class Model {
 public:
  // One worker of the group that trains the model. Destroying it leaves the group.
  class Member {
   public:
    virtual ~Member() = default;
    // Waits as the delay demands.
    virtual void Pull(std::span<const std::uint64_t> keys, std::span<float> weights) = 0;
    // Pulls, and calls `meanwhile` before waiting for the reply. `meanwhile` must not throw.
    virtual void PullWhile(std::span<const std::uint64_t> keys, std::span<float> weights,
                           const std::function<void()>& meanwhile) {
      meanwhile();
      Pull(keys, weights);
    }
    // A push also ends the member's iteration.
    virtual void Push(const Update& update) = 0;
    // Returns once every push is acknowledged.
    virtual void Finish() = 0;

    // A suspended member holds no other worker back. Resume must come before the next push. Both
    // calls are idempotent, and neither is allowed in a sequential model.
    virtual void Suspend() {}
    virtual void Resume() {}
    // Returns the schedule of a job, and otherwise null.
    virtual Schedule* schedule() { return nullptr; }
  };

  virtual ~Model() = default;

  // Returns the schema that earlier training stored, if there is one.
  virtual std::optional<Schema> StoredSchema() = 0;
  virtual bool Sequential() { return false; }
  // Prepare is the first call that changes the model. In a named group another process may prepare
  // the model first, and StoredSchema then returns that process's schema.
  // Returns whether it has made a new table.
  virtual bool Prepare(const Schema& schema, const Start& start) = 0;
  // Sets the first bias of a new table, unless its updater is not the trainer's to tune.
  virtual void SetBias(float /*bias*/) {}
  virtual Scales StoredScales() { return {}; }
  virtual void AddScales(const Scales& /*scales*/) {}
  // Replaces weights of a new table that has the default updater. No member may be left.
  virtual void Replace(const Fit& /*fit*/) {}
  // The table's `admit_after`. Call Prepare first.
  virtual std::uint32_t AdmitAfter() { return 0; }
  // Whether the updater divides each key's step by the size of its gradients so far, as FTRL and
  // AdaGrad do. Call Prepare first.
  virtual bool StepsShrink() { return false; }
  // A key has a weight and then this many factors. Call Prepare first, unless a schema is stored.
  virtual std::uint32_t Factors() { return 0; }
  // Returns once all have joined; in a named group, at once.
  virtual std::unique_ptr<Member> Join(std::uint32_t rank, std::uint32_t size) = 0;
  virtual void Pull(std::span<const std::uint64_t> keys, std::span<float> weights) = 0;
};

// Throws InvalidArgument for options that no input or table could make right.
void CheckTrainOptions(const TrainOptions& options);
// Throws InvalidArgument for --group or --follow, which a sequential model rules out. The message
// calls that model `sequential`.
void CheckNotShared(const TrainOptions& options, const std::string& sequential);

// Train, Predict and Evaluate, on any model.
TrainReport TrainModel(Model& model, const TrainOptions& options,
                       const ProgressCallback& progress = {}, const NoticeCallback& notice = {},
                       const std::atomic<bool>* stop = nullptr);
PredictReport PredictWithModel(Model& model, const PredictOptions& options,
                               const ProbabilityCallback& emit, const NoticeCallback& notice = {},
                               const std::atomic<bool>* stop = nullptr);
EvaluateReport EvaluateModel(Model& model, const PredictOptions& options,
                             const NoticeCallback& notice = {},
                             const std::atomic<bool>* stop = nullptr);

}  // namespace cr::learn
