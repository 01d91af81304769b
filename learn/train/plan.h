#pragma once

#include <cstdint>
#include <vector>

#include "learn/text/source.h"
#include "learn/train/train.h"

namespace cr::learn {

// How a run takes its input, with the defaults filled in.
struct Plan {
  // Opens nothing. Throws InvalidArgument for inputs that are missing or do not suit the options.
  explicit Plan(const TrainOptions& options);

  std::vector<Input> test_inputs;
  std::vector<Input> inputs;  // None when following.
  std::uint32_t epochs;
  bool shuffle;
  bool live;  // Rows are learned as they come out of a pipe.
  bool skip_bad_rows;
  // No flag says how to learn, so a new model of a small input may be given its best weights.
  bool may_fit_exactly;
};

}  // namespace cr::learn
