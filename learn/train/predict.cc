#include "learn/train/predict.h"

#include <limits>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include "learn/formats/reader.h"
#include "learn/model/logistic.h"
#include "learn/text/decode.h"
#include "learn/text/text.h"
#include "learn/train/model.h"
#include "learn/train/row_checker.h"

namespace cr::learn {
namespace {

constexpr std::size_t kRowsPerPull = 2048;

InputOptions AsInputOptions(const PredictOptions& options) {
  return {.format = options.format, .decimal = options.decimal, .encoding = options.encoding};
}

// A bad row gives NaN, so that the output stays in step with the input.
void ToProbabilities(const Block& block, std::span<const float> logits, std::vector<float>& out) {
  out.clear();
  auto fault = block.faults.begin();
  for (std::size_t row = 0; row <= logits.size(); ++row) {
    for (; fault != block.faults.end() && fault->rows_before == row; ++fault) {
      out.push_back(std::numeric_limits<float>::quiet_NaN());
    }
    if (row < logits.size()) out.push_back(static_cast<float>(Sigmoid(logits[row])));
  }
}

}  // namespace

void CheckPredictInputs(const PredictOptions& options) {
  CheckInputOptions(AsInputOptions(options));
  const Input first = ListInputs({&options.file, 1}).front();
  if (!first.pipe) Decode(first.open({}), first.name, options.encoding);
}

PredictReport PredictWithModel(Model& model, const PredictOptions& options,
                               const ProbabilityCallback& emit, const NoticeCallback& notice,
                               const std::atomic<bool>* stop) {
  const std::optional<Schema> schema = model.StoredSchema();
  if (!schema) {
    throw chainring::InvalidArgument(
        fmt::format("table {} is not a model: it has no input settings, which train stores",
                    Quoted(options.table)));
  }
  const std::vector<Input> inputs = ListInputs({&options.file, 1});
  const auto wait = HasPipe(inputs) ? LineReader::Wait::kForOne : LineReader::Wait::kForAll;
  Reader reader(inputs, {.input = AsInputOptions(options),
                         .labels = Labels::kUnused,
                         .schema = schema,
                         .notice = notice,
                         .stop = [stop] { return stop != nullptr && *stop; },
                         .live = true});
  RowChecker checker(Labels::kUnused, options.skip_bad_rows, notice);
  Block block;
  LogisticBatch batch(model.Factors());
  std::vector<float> probabilities;
  bool stopped = false;
  try {
    while (reader.Next(kRowsPerPull, wait, block)) {
      block.Parse();
      checker.Add(block);
      batch.Index(block.rows);
      model.Pull(batch.keys(), batch.weights());
      ToProbabilities(block, batch.Score(), probabilities);
      if (!probabilities.empty()) emit(probabilities);
    }
    checker.RequireRows(NameOf(inputs));
  } catch (const Stopped&) {
    stopped = true;
  }
  checker.Conclude();
  return {.examples = checker.rows(), .skipped_rows = checker.skipped(), .stopped = stopped};
}

}  // namespace cr::learn
