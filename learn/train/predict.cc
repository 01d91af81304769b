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

Schema SchemaOf(Model& model, const std::string& table) {
  if (std::optional<Schema> schema = model.StoredSchema()) return *std::move(schema);
  throw chainring::InvalidArgument(fmt::format(
      "table {} is not a model: it has no input settings, which train stores", Quoted(table)));
}

// Parses blocks and pulls their weights. Meanwhile the table may be swapped for a model with other
// input settings, and training may give new features their scales. So the settings are looked at
// after each pull, and a block is read again if they have changed.
class BlockWeights {
 public:
  BlockWeights(Model& model, const std::string& table, Labels labels)
      : model_(model),
        table_(table),
        labels_(labels),
        schema_(SchemaOf(model, table)),
        scales_(model.StoredScales()),
        scaler_(schema_, scales_),
        batch_(model.Factors(), schema_) {}

  const Schema& schema() const { return schema_; }

  LogisticBatch& Pull(Reader& reader, Block& block) {
    while (true) {
      block.Parse();
      scaler_.Apply(block.rows);
      batch_.Index(block.rows);
      model_.Pull(batch_.keys(), batch_.weights());
      Scales scales = model_.StoredScales();
      if (model_.StoredSchema() != schema_) {
        AdoptNewModel(reader, block);
      } else if (scales == scales_) {
        return batch_;
      }
      scales_ = std::move(scales);
      scaler_ = Scaler(schema_, scales_);
    }
  }

 private:
  void AdoptNewModel(Reader& reader, Block& block) {
    const std::string replaced = fmt::format("table {} was replaced", Quoted(table_));
    if (labels_ == Labels::kRequired) throw chainring::Error(replaced + " while it was evaluated");
    try {
      schema_ = SchemaOf(model_, table_);
      reader.AdoptFrom(block, schema_);
    } catch (const chainring::InvalidArgument& error) {
      throw chainring::Error(fmt::format("{}, and now {}", replaced, error.what()));
    }
    batch_ = LogisticBatch(model_.Factors(), schema_);
  }

  Model& model_;
  const std::string& table_;
  const Labels labels_;
  Schema schema_;
  Scales scales_;
  Scaler scaler_;
  LogisticBatch batch_;
};

// Gives `visit` each block of the input, with a batch that holds its weights.
PredictReport VisitBlocks(Model& model, const PredictOptions& options, Labels labels,
                          const std::function<void(const Block&, LogisticBatch&)>& visit,
                          const NoticeCallback& notice, const std::atomic<bool>* stop) {
  BlockWeights weights(model, options.table, labels);
  const std::vector<Input> inputs = ListInputs({&options.file, 1});
  const bool live = labels == Labels::kUnused;
  const auto wait = live && HasPipe(inputs) ? LineReader::Wait::kForOne : LineReader::Wait::kForAll;
  Reader reader(inputs, {.input = AsInputOptions(options),
                         .labels = labels,
                         .schema = weights.schema(),
                         .notice = notice,
                         .stop = [stop] { return stop != nullptr && *stop; },
                         .live = live});
  RowChecker checker(labels, options.skip_bad_rows, notice);
  Block block;
  bool stopped = false;
  try {
    while (reader.Next(kRowsPerPull, wait, block)) {
      LogisticBatch& batch = weights.Pull(reader, block);
      checker.Add(block);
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
