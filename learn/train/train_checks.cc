#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "learn/reading/classes.h"
#include "learn/reading/reader.h"
#include "learn/reading/row_checker.h"
#include "learn/text/text.h"
#include "learn/train/model.h"
#include "learn/train/plan.h"
#include "learn/train/train.h"

namespace cr::learn {
namespace {

using chainring::InvalidArgument;

constexpr std::uint32_t kWorkersMax = 256;
constexpr std::uint32_t kBatchMax = 1'000'000;
constexpr std::uint32_t kEpochsMax = 100'000;
constexpr std::uint32_t kFactorsMax = 1024;
constexpr std::uint32_t kWindowMax = 1'000'000;
constexpr std::uint64_t kChunkBytesMin = 1024;
constexpr std::size_t kCheckedRecords = 2000;
constexpr int kCheckedBlocks = 4;

void CheckCount(std::string_view flag, std::uint32_t value, std::uint32_t most) {
  if (value >= 1 && value <= most) return;
  throw InvalidArgument(fmt::format("{} must be from 1 to {}, not {}", flag, most, value));
}

void CheckSetting(std::string_view flag, std::optional<double> value) {
  if (!value || (std::isfinite(*value) && *value >= 0)) return;
  throw InvalidArgument(
      fmt::format("{} must be a finite number of 0 or more, not {}", flag, *value));
}

void CheckSharing(const TrainOptions& options) {
  if (options.chunk_bytes < kChunkBytesMin)
    throw InvalidArgument("--chunk-size must be 1K or more");
  CheckSetting("--settle", options.settle.count());
  if (options.delay == chainring::Delay::Sequential())
    CheckNotShared(options, "--delay sequential");
  if (!options.follow) return;
  if (options.epochs.value_or(1) > 1 || !options.test.empty()) {
    throw InvalidArgument(fmt::format("--follow never comes to an end, so it takes no {}",
                                      options.test.empty() ? "--epochs above 1" : "--test"));
  }
}

// Checks the first few blocks, and returns whether they were the entire input.
bool ReadStart(Reader& reader, RowChecker& checker) {
  Block block;
  for (int i = 0; i < kCheckedBlocks; ++i) {
    if (!reader.Next(kCheckedRecords, LineReader::Wait::kForAll, block)) return true;
    block.Parse();
    checker.Add(block);
  }
  return false;
}

}  // namespace

void CheckNotShared(const TrainOptions& options, const std::string& sequential) {
  if (options.group.empty() && !options.follow) return;
  throw InvalidArgument(fmt::format(
      "{} cannot go with {}, whose workers come, go and wait for input; use a bounded delay or inf",
      sequential, options.group.empty() ? "--follow" : "--group"));
}

void CheckTrainOptions(const TrainOptions& options) {
  if (options.files.empty()) throw InvalidArgument("name a file to train on, or - for a pipe");
  if (std::count(options.files.begin(), options.files.end(), "-") + (options.test == "-") > 1) {
    throw InvalidArgument("standard input can be read only once, but - is given twice");
  }
  if (options.model && options.model != "lr" && options.model != "fm") {
    throw InvalidArgument(
        fmt::format("there is no model {}; use lr or fm", Quoted(*options.model)));
  }
  if (options.factors && options.model == "lr") {
    throw InvalidArgument("--factors is a setting of --model fm, not of lr");
  }
  CheckCount("--factors", options.factors.value_or(1), kFactorsMax);
  CheckCount("--window", options.window, kWindowMax);
  CheckSharing(options);
  CheckCount("--workers", options.workers, kWorkersMax);
  if (options.batch) CheckCount("--batch", *options.batch, kBatchMax);
  CheckCount("--epochs", options.epochs.value_or(1), kEpochsMax);
  if (options.delay && options.delay->iterations < 0) {
    throw InvalidArgument("--delay must be 0 or more, inf or sequential");
  }
  const std::string updater = options.updater.value_or("ftrl");
  if (updater != "ftrl" && updater != "sgd" && updater != "adagrad" && updater != "adam") {
    throw InvalidArgument(fmt::format(
        "train cannot use the updater {}; use ftrl, sgd, adagrad or adam", Quoted(updater)));
  }
  if (updater != "ftrl" && (options.l1 || options.l2 || options.beta)) {
    throw InvalidArgument("--l1, --l2 and --beta are settings of ftrl, not of " + updater);
  }
  CheckSetting("--lr", options.lr);
  CheckSetting("--l1", options.l1);
  CheckSetting("--l2", options.l2);
  CheckSetting("--beta", options.beta);
  CheckInputOptions(options.input);
}

void CheckTrainInputs(const TrainOptions& options) {
  CheckTrainOptions(options);
  const Plan plan(options);
  const std::vector<Input>& inputs = plan.inputs;
  const std::vector<Input>& test_inputs = plan.test_inputs;
  // A pipe may set the schema, without which no other input can be judged.
  if (options.follow || plan.live || HasPipe(inputs)) return;

  const bool skip = options.input.skip_bad_rows.value_or(false);
  Reader reader(inputs, {.input = options.input});
  try {
    FindClasses(reader, inputs, {.input = options.input});
    RowChecker checker(Labels::kRequired, skip, {});
    if (ReadStart(reader, checker)) {
      const bool classes = options.input.loss.value_or(Loss::kLogistic) == Loss::kLogistic;
      classes ? checker.RequireBothClasses(NameOf(inputs)) : checker.RequireRows(NameOf(inputs));
    }
    if (test_inputs.empty() || HasPipe(test_inputs)) return;

    Reader test_reader(test_inputs, {.input = options.input, .schema = reader.schema()});
    RowChecker test_checker(Labels::kRequired, skip, {});
    if (ReadStart(test_reader, test_checker)) test_checker.RequireRows(NameOf(test_inputs));
  } catch (const UnfitLabels& error) {
    throw UnfitColumns(error.what());
  } catch (const InvalidArgument& error) {
    if (reader.met_columns()) throw UnfitColumns(error.what());
    throw;
  }
}

}  // namespace cr::learn
