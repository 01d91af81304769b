// The table has a row of counts for each word, under the word's index. After those comes a row for
// each worker, with its tokens' count for each topic. One row for all would be the first to pass
// 2^24, beyond which a float cannot count.
#include "training.h"

#include <chainring/chainring.h>

#include <algorithm>
#include <cstdio>

#include <sstream>
#include <stdexcept>

namespace examples {
namespace {

using chainring::Key;

// Cuts `all` into parts of equal lengths.
std::span<const Document> PartOf(std::span<const Document> all, std::size_t part,
                                 std::size_t parts) {
  const std::size_t first = all.size() * part / parts;
  return all.subspan(first, all.size() * (part + 1) / parts - first);
}

std::vector<double> SumOfRows(std::span<const float> rows, std::size_t topics) {
  std::vector<double> sums(topics);
  for (std::size_t i = 0; i < rows.size(); ++i) sums[i % topics] += rows[i];
  return sums;
}

void ReportSweep(int sweep, int sweeps, std::size_t changed) {
  std::fprintf(stderr, "sweep %d of %d: %zu tokens changed their topics\n", sweep, sweeps, changed);
}

// Pushes the rows that are not zero, and adds their sum to this worker's own row.
void PushChanges(chainring::Worker& worker, const chainring::Table& table, Key own_row,
                 const std::vector<Word>& words, std::span<const float> changes) {
  const std::size_t topics = table.Dim();
  std::vector<Key> keys;
  std::vector<float> rows;
  for (std::size_t i = 0; i < words.size(); ++i) {
    const std::span<const float> row = changes.subspan(i * topics, topics);
    if (std::all_of(row.begin(), row.end(), [](float change) { return change == 0; })) continue;
    keys.push_back(words[i]);
    rows.insert(rows.end(), row.begin(), row.end());
  }
  keys.push_back(own_row);
  for (const double sum : SumOfRows(changes, topics)) rows.push_back(static_cast<float>(sum));
  worker.Push(table, keys, rows);
}

// Counts left by another run would belong to no token of this one.
void CheckFreshStart(chainring::Worker& worker, const chainring::Table& table, const Corpus& corpus,
                     const TrainingOptions& options) {
  std::ostringstream run;
  run << corpus.checksum << ' ' << options.sweeps << ' ' << options.batches << ' '
      << options.model.alpha << ' ' << options.model.beta;
  for (const auto& other : worker.Gather(run.str())) {
    if (other != run.str())
      throw std::invalid_argument("the workers differ in their text or flags");
  }
  bool used = false;
  if (worker.Rank() == 0) table.Scan([&](auto keys, auto) { return !(used = !keys.empty()); });
  if (worker.Broadcast(used ? "used" : "") == "used") {
    throw std::invalid_argument("the table '" + table.Name() +
                                "' has rows; drop it, or give another --table");
  }
}

Score SumOfScores(chainring::Worker& worker, const Score& own) {
  std::ostringstream text;
  text.precision(17);
  text << own.log_likelihood << ' ' << own.tokens;
  Score sum;
  for (const auto& other : worker.Gather(text.str())) {
    if (!other) throw std::runtime_error("a worker left before the end, so its tokens are stale");
    Score each;
    std::istringstream(*other) >> each.log_likelihood >> each.tokens;
    sum = {sum.log_likelihood + each.log_likelihood, sum.tokens + each.tokens};
  }
  return sum;
}

}  // namespace

Trained TrainAlone(const Corpus& corpus, const TrainingOptions& options) {
  const Model& model = options.model;
  std::mt19937_64 random(options.seed);
  Trained trained;
  Batch& all = trained.batches.emplace_back(model, corpus.training, random);
  std::vector<float> counts = all.OwnCounts();
  std::vector<double> totals = SumOfRows(counts, model.topics);
  for (int sweep = 1; sweep <= options.sweeps; ++sweep) {
    ReportSweep(sweep, options.sweeps, all.Resample(counts, totals, random));
  }
  trained.counts.resize(model.vocabulary * model.topics);
  all.ForEachToken([&](Word word, auto topic) { ++trained.counts[word * model.topics + topic]; });
  trained.score = ScoreHeldOut(model, trained.counts, corpus.held_out);
  return trained;
}

Trained TrainOnCluster(const Corpus& corpus, const TrainingOptions& options) {
  const Model& model = options.model;
  // Workers wait for each other, and a sweep over a large corpus is long.
  chainring::Client client =
      chainring::Connect(options.manager, {.timeout = std::chrono::minutes(5)});
  const chainring::Table table =
      client.Table(options.table, {.dim = static_cast<std::uint32_t>(model.topics),
                                   .updater = chainring::Sum(),
                                   .initializer = chainring::Zeros(),
                                   .delay = options.delay});
  chainring::Worker worker = client.Join(options.table, {.size = options.workers});
  if (worker.Rank() >= options.workers) throw std::invalid_argument("the run has all its workers");
  CheckFreshStart(worker, table, corpus, options);

  Trained trained{worker.Rank()};
  const Key own_row = model.vocabulary + worker.Rank();
  std::seed_seq seeds{options.seed, std::uint64_t{worker.Rank()}};
  std::mt19937_64 random(seeds);
  const auto documents = PartOf(corpus.training, worker.Rank(), options.workers);
  for (std::size_t part = 0; part < options.batches; ++part) {
    const Batch& batch =
        trained.batches.emplace_back(model, PartOf(documents, part, options.batches), random);
    PushChanges(worker, table, own_row, batch.words(), batch.OwnCounts());
  }
  worker.Barrier();

  for (int sweep = 1; sweep <= options.sweeps; ++sweep) {
    std::size_t changed = 0;
    for (Batch& batch : trained.batches) {
      std::vector<Key> keys(batch.words().begin(), batch.words().end());
      for (Key rank = 0; rank < options.workers; ++rank) keys.push_back(model.vocabulary + rank);
      // This has all of the worker's own changes, and the others' from `delay` batches ago.
      const std::vector<float> pulled = worker.Pull(table, keys);
      const std::span<const float> rows(pulled);
      const std::size_t cells = batch.words().size() * model.topics;
      std::vector<float> counts(rows.data(), rows.data() + cells);
      std::vector<double> totals = SumOfRows(rows.subspan(cells), model.topics);
      changed += batch.Resample(counts, totals, random);
      for (std::size_t i = 0; i < cells; ++i) counts[i] -= pulled[i];
      PushChanges(worker, table, own_row, batch.words(), counts);
      worker.NextIteration();
    }
    ReportSweep(sweep, options.sweeps, changed);
  }

  worker.Barrier();
  trained.counts = worker.PullRange(table, 0, model.vocabulary);
  const auto held_out = PartOf(corpus.held_out, worker.Rank(), options.workers);
  trained.score = SumOfScores(worker, ScoreHeldOut(model, trained.counts, held_out));
  client.Close();
  return trained;
}

}  // namespace examples
