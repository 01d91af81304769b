#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>

#include <chainring/chainring.h>

#include "learn/text/options.h"

namespace cr::learn {

// The label and the roles of the columns come from the table.
struct PredictOptions {
  std::string file;  // A file, a folder of parts, or "-".
  std::string table = "model";
  Format format = Format::kAuto;
  std::string decimal;         // As in InputOptions.
  std::string encoding;        // As in InputOptions.
  bool skip_bad_rows = false;  // A bad row then gives NaN, so that the output stays in step.
  std::optional<chainring::Seconds> max_age;  // As chainring::MaxAge.
};

struct PredictReport {
  std::uint64_t examples = 0;
  std::uint64_t skipped_rows = 0;
  bool stopped = false;
};

struct EvaluateReport {
  Evaluation evaluation;
  std::uint64_t skipped_rows = 0;
  bool stopped = false;
};

// Takes the probabilities, or the quantities, of the next rows, on the thread that called Predict.
using ProbabilityCallback = std::function<void(std::span<const float> probabilities)>;

// Needs no cluster: checks that the input exists and, unless it is a pipe, that it starts as text.
// Throws InvalidArgument. Predict does not depend on it.
void CheckPredictInputs(const PredictOptions& options);

// Gives one probability a row, in order, in bounded memory. Throws NotFound if there is no such
// table, and InvalidArgument for bad input or a table that Train did not make.
PredictReport Predict(chainring::Client& client, const PredictOptions& options,
                      const ProbabilityCallback& emit, const NoticeCallback& notice = {},
                      const std::atomic<bool>* stop = nullptr);
// Compares the predictions with the rows' labels. Throws as Predict does.
EvaluateReport Evaluate(chainring::Client& client, const PredictOptions& options,
                        const NoticeCallback& notice = {}, const std::atomic<bool>* stop = nullptr);

}  // namespace cr::learn
