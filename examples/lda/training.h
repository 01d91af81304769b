#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "corpus.h"
#include "sampler.h"

namespace examples {

struct TrainingOptions {
  Model model;
  int sweeps = 200;
  std::uint64_t seed = 1;
  // The rest is for a cluster.
  std::string manager;
  std::string table = "lda";
  std::uint32_t workers = 1;
  std::uint32_t batches = 8;
  std::int64_t delay = 2;
};

struct Trained {
  std::uint32_t rank = 0;
  std::vector<Batch> batches;  // This worker's.
  std::vector<float> counts;   // Of all workers, with a row for each word.
  Score score;                 // Likewise, on all held-out documents.
};

// The exact sampler, with no cluster.
Trained TrainAlone(const Corpus& corpus, const TrainingOptions& options);
// Runs one of the workers.
Trained TrainOnCluster(const Corpus& corpus, const TrainingOptions& options);

}  // namespace examples
