#pragma once

#include <memory>
#include <mutex>

#include "learn/model/scales.h"
#include "learn/text/source.h"
#include "learn/train/model.h"

namespace cr::learn {

// Gives features their scales while a model is trained, and stores each with the model before any
// row is learned under it. Thread-safe.
class Scaling {
 public:
  // `shared` says that other processes may be training the model too.
  Scaling(Model& model, const Schema& schema, bool shared)
      : model_(model), schema_(schema), shared_(shared), finder_(schema) {}

  void Observe(const Rows& rows);
  // Judges what has been observed. Call Model::Prepare first. `untrained` says that no feature can
  // have a weight yet.
  void Settle(bool untrained);
  // Call Settle first.
  void Apply(Rows& rows) const;
  // Does all three, for rows that were not seen before training began.
  void ObserveAndApply(Rows& rows);

 private:
  void Add(Scales found, bool untrained);
  void Reload();

  Model& model_;
  const Schema schema_;
  const bool shared_;
  mutable std::mutex mutex_;
  ScaleFinder finder_;
  Scales scales_;
  std::shared_ptr<const Scaler> scaler_;
  Clock::time_point next_reload_;
};

}  // namespace cr::learn
