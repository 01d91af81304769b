#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "learn/formats/schema.h"
#include "learn/train/predict.h"
#include "learn/train/schedule.h"
#include "learn/train/train.h"

namespace cr::learn {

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
    virtual void Push(std::span<const std::uint64_t> keys, std::span<const float> gradient) = 0;
    // Returns once every push is acknowledged.
    virtual void Finish() = 0;

    // A suspended member holds no other worker back. Resume must come before the next push. Both
    // calls are idempotent, and neither is allowed in a sequential model.
    virtual void Suspend() {}
    virtual void Resume() {}
    // Returns the schedule of a named group, and otherwise null.
    virtual Schedule* schedule() { return nullptr; }
  };

  virtual ~Model() = default;

  // Returns the schema that earlier training stored, if there is one.
  virtual std::optional<Schema> StoredSchema() = 0;
  virtual bool Sequential() { return false; }
  // Prepare is the first call that changes the model. In a named group another process may prepare
  // the model first, and StoredSchema then returns that process's schema.
  virtual void Prepare(const Schema& schema) = 0;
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

// Train and Predict, on any model.
TrainReport TrainModel(Model& model, const TrainOptions& options,
                       const ProgressCallback& progress = {}, const NoticeCallback& notice = {},
                       const std::atomic<bool>* stop = nullptr);
PredictReport PredictWithModel(Model& model, const PredictOptions& options,
                               const ProbabilityCallback& emit, const NoticeCallback& notice = {},
                               const std::atomic<bool>* stop = nullptr);

}  // namespace cr::learn
