#include "learn/train/passes.h"

#include <atomic>

#include "learn/model/logistic.h"
#include "learn/train/shared_reader.h"

namespace cr::learn {
namespace {

using Phase = TrainProgress::Phase;

constexpr std::size_t kRecordsPerBlock = 512;
constexpr std::uint32_t kRowsPerPull = 2048;

}  // namespace

void StoreRows(Reader& reader, Team& team, ProgressMeter& meter, SharedRowChecker& checker,
               RowStore& store) {
  SharedReader shared(reader, team, LineReader::Wait::kForAll);
  std::atomic<std::uint64_t> rows = 0;
  meter.StartPhase();
  team.Run(
      [&](std::uint32_t rank) {
        Block block;
        const std::function<void()> accept = [&] {
          checker.Add(block);
          store.Append(block.rows);
        };
        while (shared.Next(rank, kRecordsPerBlock, block, accept)) rows += block.rows.size();
      },
      [&] {
        meter.Show({.phase = Phase::kReading,
                    .fraction = reader.Fraction(),
                    .examples = rows,
                    .skipped_rows = checker.skipped()});
      });
}

Evaluation ScoreRows(const RowStore& store, Model& model, Team& team, ProgressMeter& meter) {
  ExactMetrics metrics;
  std::atomic<std::uint64_t> done = 0;
  const auto total = static_cast<double>(store.rows());
  meter.StartPhase();
  team.Run(
      [&](std::uint32_t rank) {
        // One rank, so that the loss is summed in one order.
        if (rank != 0) return;
        RowCursor cursor(store, {.batch = kRowsPerPull});
        Rows rows;
        LogisticBatch logistic(model.Factors());
        while (cursor.Next(rows)) {
          if (team.Quitting()) throw Stopped();
          logistic.Index(rows);
          model.Pull(logistic.keys(), logistic.weights());
          metrics.Add(rows, logistic.Score());
          done += rows.size();
        }
      },
      [&] {
        const std::uint64_t examples = done;
        meter.Show({Phase::kTesting, static_cast<double>(examples) / total, examples});
      });
  return metrics.Result();
}

}  // namespace cr::learn
