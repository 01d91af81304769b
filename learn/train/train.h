#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <chainring/chainring.h>

#include "learn/text/options.h"

// Sparse regression and factorization machines on a cluster. docs/training.md is the manual.
namespace cr::learn {

struct TrainOptions {
  std::vector<std::string> files;  // Files, folders of parts, or "-".
  std::string test;                // --test; empty for none.
  InputOptions input;
  std::string table = "model";
  std::uint32_t workers = 2;
  std::optional<std::uint32_t> epochs;  // 3, or 1 if a pipe is among the files.
  std::optional<std::uint32_t> batch;   // 128, growing in a long run over files.
  std::uint64_t seed = 0;
  // --shuffle and --no-shuffle. By default, all is shuffled but a single pass over a pipe.
  std::optional<bool> shuffle;
  std::uint32_t window = 20'000;  // The recent rows that progress is of.

  std::string group;  // The processes that give this name form one job; empty for none.
  bool follow =
      false;  // `files` are folders, whose new files are learned until the run is stopped.
  chainring::Seconds settle{1};  // How long a followed file stays unchanged before it is read.
  std::uint64_t chunk_bytes = std::uint64_t{8} << 20;  // In a group, or when following.

  // What is left out takes the default shown in a new table, and stays as it is in an existing one.
  std::optional<std::string> model;               // "lr"; or fm, which `factors` implies.
  std::optional<std::uint32_t> factors;           // 8.
  std::optional<chainring::Delay> delay;          // 4.
  std::optional<std::string> updater;             // "ftrl"; or sgd, adagrad, adam.
  std::optional<double> lr;                       // From the rows; for SGD and Adam, 0.01.
  std::optional<double> l1, l2, beta;             // FTRL only: 0, 1 and 1.
  std::optional<chainring::Filters> filters;      // None.
  std::optional<chainring::Retention> retention;  // None.
  std::optional<chainring::Precision> dtype;      // kFp32.
};

// Of all the processes of a job together. When following, of the files that are still there.
struct JobProgress {
  std::uint64_t chunks = 0;
  std::uint64_t done = 0;
};

struct TrainProgress {
  enum class Phase { kReading, kTraining, kTesting };
  Phase phase = Phase::kReading;
  // The rest is of this phase alone.
  std::optional<double> fraction;  // From 0 to 1; unknown for a pipe.
  std::uint64_t examples = 0;
  double seconds = 0;
  double examples_per_second = 0;  // Over the last few seconds.
  // While training: of the latest rows, each as predicted before it was learned.
  Evaluation recent;
  std::uint64_t skipped_rows = 0;
  std::uint64_t skipped_files = 0;
  std::optional<JobProgress> job;
};

// Called on the thread that called Train, a few times a second and at the end of each phase.
using ProgressCallback = std::function<void(const TrainProgress&)>;

struct TrainReport {
  std::uint64_t examples = 0;  // Over all epochs.
  std::uint32_t epochs = 0;
  std::uint64_t pushes = 0;        // One a batch; all are acknowledged.
  double seconds = 0;              // Reading and training, without the test.
  std::uint64_t skipped_rows = 0;  // Bad rows, those of the test file included; each counts once.
  Format format = Format::kAuto;   // As recognised.
  bool stopped = false;            // By the stop flag, in which case there is no test.
  Evaluation progressive;          // The first epoch's rows, as predicted before they were learned.
  Evaluation recent;               // The last `window` rows, likewise.
  std::optional<Evaluation> test;
  std::uint32_t factors = 0;        // 0 for logistic regression.
  std::uint64_t skipped_files = 0;  // Followed files that were bad.
  std::optional<JobProgress> job;   // In a group that shares files.
  Loss loss = Loss::kLogistic;
  std::vector<std::string> classes;  // The negative and the positive, unless they are the usual.
  bool exact = false;                // The input was small, and the model got its best weights.
};

// Input was refused for the way that its columns or labels were taken, which a table that exists
// may settle.
class UnfitColumns : public chainring::InvalidArgument {
 public:
  using InvalidArgument::InvalidArgument;
};

// Needs no cluster, and is quick: checks the options, that every input exists, and the first rows
// of the inputs that are not pipes. Throws InvalidArgument or UnfitColumns. Train does not depend
// on it.
void CheckTrainInputs(const TrainOptions& options);
// Returns nothing unless the table exists and holds a model.
std::optional<Loss> StoredLoss(chainring::Client& client, const std::string& table);

// Creates the table or trains on in it. Outside a group, shuffled input is read and checked to its
// end before the table is touched. Bad input throws InvalidArgument, and any error after the first
// update says what state the table is in. Once `stop` is set, which a signal handler may do, it
// waits for the pushes in flight and returns. The callbacks may be empty and `stop` null.
TrainReport Train(chainring::Client& client, const TrainOptions& options,
                  const ProgressCallback& progress = {}, const NoticeCallback& notice = {},
                  const std::atomic<bool>* stop = nullptr);

}  // namespace cr::learn
