#include "learn/train/predict.h"

#include <limits>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include "learn/model/logistic.h"
#include "learn/reading/reader.h"
#include "learn/reading/row_checker.h"
#include "learn/text/decode.h"
#include "learn/text/text.h"
#include "learn/train/model.h"

namespace cr::learn {
namespace {

constexpr std::size_t kRowsPerPull = 2048;

InputOptions AsInputOptions(const PredictOptions& options) {
  return {.format = options.format, .decimal = options.decimal, .encoding = options.encoding};
}

// A bad row gives NaN, so that the output stays in step with the input.
void ToPredictions(const Block& block, LogisticBatch& batch, std::vector<float>& out) {
  const std::span<const float> scores = batch.Score();
  out.clear();
  auto fault = block.faults.begin();
  for (std::size_t row = 0; row <= scores.size(); ++row) {
    for (; fault != block.faults.end() && fault->rows_before == row; ++fault) {
      out.insert(out.end(), fault->bad.rows, std::numeric_limits<float>::quiet_NaN());
    }
    if (row < scores.size()) out.push_back(static_cast<float>(batch.Prediction(scores[row])));
  }
}

// Gives `visit` each block of the input, with a batch that holds its weights.
PredictReport VisitBlocks(Model& model, const PredictOptions& options, Labels labels,
                          const std::function<void(const Block&, LogisticBatch&)>& visit,
                          const NoticeCallback& notice, const std::atomic<bool>* stop) {
  const std::optional<Schema> schema = model.StoredSchema();
  if (!schema) {
    throw chainring::InvalidArgument(
        fmt::format("table {} is not a model: it has no input settings, which train stores",
                    Quoted(options.table)));
  }
  const std::vector<Input> inputs = ListInputs({&options.file, 1});
  const bool live = labels == Labels::kUnused;
  const auto wait = live && HasPipe(inputs) ? LineReader::Wait::kForOne : LineReader::Wait::kForAll;
  Reader reader(inputs, {.input = AsInputOptions(options),
                         .labels = labels,
                         .schema = schema,
                         .notice = notice,
                         .stop = [stop] { return stop != nullptr && *stop; },
                         .live = live});
  RowChecker checker(labels, options.skip_bad_rows, notice);
  Block block;
  LogisticBatch batch(model.Factors(), *schema);
  bool stopped = false;
  try {
    while (reader.Next(kRowsPerPull, wait, block)) {
      block.Parse();
      checker.Add(block);
      // Training may go on meanwhile, and give new features their scales.
      if (TakesScales(*schema)) Scaler(*schema, model.StoredScales()).Apply(block.rows);
      batch.Index(block.rows);
      model.Pull(batch.keys(), batch.weights());
      // These keys would mean other features to such a model.
      if (model.StoredSchema() != schema) {
        throw chainring::Error(
            fmt::format("table {} was replaced by a model that reads its input in another way",
                        Quoted(options.table)));
      }
      visit(block, batch);
    }
    checker.RequireRows(NameOf(inputs));
  } catch (const Stopped&) {
    stopped = true;
  }
  checker.Conclude();
  return {.examples = checker.rows(), .skipped_rows = checker.skipped(), .stopped = stopped};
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
  std::vector<float> predictions;
  const auto predict = [&](const Block& block, LogisticBatch& batch) {
    ToPredictions(block, batch, predictions);
    if (!predictions.empty()) emit(predictions);
  };
  return VisitBlocks(model, options, Labels::kUnused, predict, notice, stop);
}

EvaluateReport EvaluateModel(Model& model, const PredictOptions& options,
                             const NoticeCallback& notice, const std::atomic<bool>* stop) {
  ExactMetrics metrics;
  const auto add = [&](const Block& /*block*/, LogisticBatch& batch) {
    const std::span<const float> scores = batch.Score();
    metrics.Add(batch.Outcomes(), scores);
  };
  const PredictReport report = VisitBlocks(model, options, Labels::kRequired, add, notice, stop);
  return {metrics.Result(), report.skipped_rows, report.stopped};
}

}  // namespace cr::learn
