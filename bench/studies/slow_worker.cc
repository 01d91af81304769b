// One run of delays.py: four workers train logistic regression as `chainring train` does, and sleep
// in each step for as long as a larger model would compute. Prints one JSON object.
#include <chainring/chainring.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <future>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "learn/formats/random.h"
#include "learn/model/logistic.h"
#include "learn/model/metrics.h"
#include "learn/reading/reader.h"
#include "learn/reading/row_checker.h"

namespace cr::learn {
namespace {

using chainring::Seconds;
using Clock = std::chrono::steady_clock;

constexpr std::uint32_t kWorkers = 4;
constexpr std::size_t kBatchRows = 128;
constexpr Seconds kStep{0.010};

struct Run {
  std::string manager;
  std::string slowness;
  std::int64_t delay;
  double lr;
  std::uint64_t iterations;
  std::uint64_t seed;
};

// In units of kStep. It does not depend on the delay, so all delays meet the same stalls.
double StepLength(const Run& run, std::uint32_t rank, std::uint64_t iteration) {
  Random random(run.seed, kWorkers + iteration);
  if (run.slowness == "none") return 1;
  if (run.slowness == "always") return rank == 0 ? 2 : 1;
  if (run.slowness == "roving") return rank == random.Below(kWorkers) ? 4 : 1;
  if (run.slowness == "stalling") return rank != 0 ? 1 : random.Below(10) == 0 ? 5.5 : 0.5;
  throw std::invalid_argument("the slowness is none, always, roving or stalling");
}

void Append(const Rows& from, std::size_t row, Rows& to) {
  for (std::uint32_t i = from.rows[row].begin; i < from.rows[row].end; ++i) {
    to.Add(from.keys[i], from.values[i]);
  }
  to.EndRow(from.rows[row].positive, from.rows[row].weight);
}

// Takes the schema, or sets it if there is none.
Rows ReadAll(const std::string& path, std::optional<Schema>& schema) {
  Reader reader(ListInputs({&path, 1}), {.schema = schema});
  RowChecker checker(Labels::kRequired, false, {});
  Rows all;
  for (Block block; reader.Next(1024, LineReader::Wait::kForAll, block);) {
    block.Parse();
    checker.Add(block);
    for (std::size_t row = 0; row < block.rows.size(); ++row) Append(block.rows, row, all);
  }
  checker.RequireRows(path);
  schema = reader.schema();
  return all;
}

struct Times {
  Seconds all{};
  Seconds idle{};  // In pulls, and waiting for the others at the end.
  std::int64_t staleness = 0;
};

Times Work(const Run& run, const Rows& train, std::uint32_t rank) {
  chainring::Client client = chainring::Connect(run.manager);
  const chainring::Table table = client.OpenTable("slow_worker");
  chainring::Worker worker = client.Join("slow_worker", {.size = kWorkers, .rank = rank});
  Random random(run.seed, rank);
  Rows rows;
  LogisticBatch batch;
  Times times;
  const auto start = Clock::now();
  for (std::uint64_t iteration = 0; iteration < run.iterations; ++iteration) {
    rows.Clear();
    while (rows.size() < kBatchRows) Append(train, random.Below(train.size()), rows);
    batch.Index(rows);

    const auto asked = Clock::now();
    const chainring::PendingRows pull = worker.PullAsync(table, batch.keys());
    std::ranges::copy(pull.Wait(), batch.weights().begin());
    times.idle += Clock::now() - asked;
    times.staleness += pull.Staleness();

    batch.Score();
    std::this_thread::sleep_for(kStep * StepLength(run, rank, iteration));
    worker.Push(table, batch.keys(), batch.Gradient());
    worker.NextIteration();
  }
  const auto done = Clock::now();
  worker.Barrier();
  times.idle += Clock::now() - done;
  times.all = Clock::now() - start;
  worker.Finish();
  return times;
}

void Measure(const Run& run, const std::string& train_path, const std::string& test_path) {
  std::optional<Schema> schema;
  const Rows train = ReadAll(train_path, schema);
  const Rows test = ReadAll(test_path, schema);
  chainring::Client client = chainring::Connect(run.manager);
  const chainring::Table table =
      client.Table("slow_worker", {.updater = chainring::Ftrl({.lr = run.lr}), .delay = run.delay});

  std::vector<std::future<Times>> workers(kWorkers);
  for (std::uint32_t rank = 0; rank < kWorkers; ++rank) {
    workers[rank] = std::async(std::launch::async, [&, rank] { return Work(run, train, rank); });
  }
  Times sum;
  for (std::future<Times>& worker : workers) {
    const Times times = worker.get();
    sum = {sum.all + times.all, sum.idle + times.idle, sum.staleness + times.staleness};
  }

  LogisticBatch batch;
  batch.Index(test);
  table.Pull(batch.keys(), batch.weights());
  client.DropTable(table.Name());
  ExactMetrics metrics;
  metrics.Add(batch.Outcomes(), batch.Score());
  const Evaluation result = metrics.Result();
  if (!result.auc) throw std::invalid_argument(test_path + " has rows of one class only");
  std::printf(R"({"seconds": %g, "idle": %g, "staleness": %g, "log_loss": %g, "auc": %g})"
              "\n",
              sum.all.count() / kWorkers, sum.idle / sum.all,
              static_cast<double>(sum.staleness) / static_cast<double>(kWorkers * run.iterations),
              result.log_loss, *result.auc);
}

}  // namespace
}  // namespace cr::learn

int main(int argc, char** argv) try {
  if (argc != 9) {
    throw std::invalid_argument(
        "usage: study_slow_worker MANAGER SLOWNESS DELAY LR ITERATIONS SEED TRAIN TEST");
  }
  cr::learn::Measure({argv[1], argv[2], std::stoll(argv[3]), std::stod(argv[4]),
                      std::stoull(argv[5]), std::stoull(argv[6])},
                     argv[7], argv[8]);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
