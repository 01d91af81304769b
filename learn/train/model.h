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
    // The same, and calls `meanwhile`, which must not throw, before it waits.
    virtual void PullWhile(std::span<const std::uint64_t> keys, std::span<float> weights,
                           const std::function<void()>& meanwhile) {
      meanwhile();
      Pull(keys, weights);
    }
    // Also ends the iteration.
    virtual void Push(std::span<const std::uint64_t> keys, std::span<const float> gradient) = 0;
    // Returns once every push is acknowledged.
    virtual void Finish() = 0;

    // Holds nobody up from now until Resume, which must come before the next push. Either does
    // nothing if it is so already. Not in a sequential model.
    virtual void Suspend() {}
    virtual void Resume() {}
    // That of a named group; else null.
    virtual Schedule* schedule() { return nullptr; }
  };

  virtual ~Model() = default;

  // That of earlier training, if there was any.
  virtual std::optional<Schema> StoredSchema() = 0;
  virtual bool Sequential() { return false; }
  // The first call that changes anything. In a named group, another process may have been quicker,
  // and then its schema is the stored one.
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
// Throws InvalidArgument if the options are such as `sequential`, named so, rules out.
void CheckNotShared(const TrainOptions& options, const std::string& sequential);

// Train and Predict, on any model.
TrainReport TrainModel(Model& model, const TrainOptions& options,
                       const ProgressCallback& progress = {}, const NoticeCallback& notice = {},
                       const std::atomic<bool>* stop = nullptr);
PredictReport PredictWithModel(Model& model, const PredictOptions& options,
                               const ProbabilityCallback& emit, const NoticeCallback& notice = {},
                               const std::atomic<bool>* stop = nullptr);

}  // namespace cr::learn
