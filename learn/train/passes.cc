#include "learn/train/passes.h"

#include <atomic>

#include "learn/model/logistic.h"
#include "learn/train/shared_reader.h"

namespace cr::learn {
namespace {

using Phase = TrainProgress::Phase;

constexpr std::size_t kRecordsPerBlock = 512;
constexpr std::uint32_t kRowsPerPull = 2048;
constexpr std::uint64_t kSampleSize = kExactFitSizeMax / 2;
// A start that knew single rows would flatter the progressive metrics.
constexpr std::size_t kSampleCountLeast = 100;

}  // namespace

void StoreRows(Reader& reader, Team& team, ProgressMeter& meter, SharedRowChecker& checker,
               const std::function<void(const Rows&)>& keep) {
  SharedReader shared(reader, team, LineReader::Wait::kForAll);
  std::atomic<std::uint64_t> rows = 0;
  meter.StartPhase();
  team.Run(
      [&](std::uint32_t rank) {
        Block block;
        const std::function<void()> accept = [&] {
          checker.Add(block);
          keep(block.rows);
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

std::unique_ptr<RowStore> ConvertRows(const RowStore& store, const Team& team,
                                      const std::function<void(Rows&)>& convert) {
  auto converted = std::make_unique<RowStore>();
  RowCursor cursor(store, {.batch = kRecordsPerBlock});
  for (Rows rows; cursor.Next(rows); converted->Append(rows)) {
    if (team.Quitting()) throw Stopped();
    convert(rows);
  }
  return converted;
}

Evaluation ScoreRows(const RowStore& store, Model& model, const Schema& schema,
                     const Scaling& scaling, Team& team, ProgressMeter& meter) {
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
        LogisticBatch logistic(model.Factors(), schema);
        while (cursor.Next(rows)) {
          if (team.Quitting()) throw Stopped();
          scaling.Apply(rows);
          logistic.Index(rows);
          model.Pull(logistic.keys(), logistic.weights());
          const std::span<const float> scores = logistic.Score();
          metrics.Add(logistic.Outcomes(), scores);
          done += rows.size();
        }
      },
      [&] {
        const std::uint64_t examples = done;
        meter.Show({Phase::kTesting, static_cast<double>(examples) / total, examples});
      });
  return metrics.Result();
}

void FitRows(const RowStore& store, Model& model, const Schema& schema, const Scaling& scaling,
             std::uint64_t seed, const Team& team) {
  // A store that is larger than a cursor's window comes out in parts, but one batch spans them.
  Rows rows;
  const std::uint64_t size = store.rows() + store.features();
  const bool all = size <= kExactFitSizeMax;
  const std::uint64_t count = all ? store.rows() : 1 + kSampleSize * store.rows() / size;
  RowCursor(store, {.shuffle = true, .seed = seed}).Next(rows, static_cast<std::uint32_t>(count));
  scaling.Apply(rows);
  model.Replace(FitExactly(rows, schema, all ? 0 : kSampleCountLeast, [&] {
    if (team.Quitting()) throw Stopped();
  }));
}

}  // namespace cr::learn
