#include "cli/bench/run.h"
#include "cli/flags/flags.h"

namespace cr::cli {
namespace {

class Trials {
 public:
  Trials(const Parser& root, CommandLine& line) : line_(line) {
    DefineBench(root);
    DefineDemo(root);
  }

 private:
  void DefineBench(const Parser& root) {
    const Parser command = root.Command(
        "bench",
        "Measure a cluster\n"
        "Fills a table of its own, times a workload, checks every value, and drops the table.",
        "chainring bench sparse --seconds 10");
    command.Option("WORKLOAD", "", "sparse, embed, dense, latency, sketch, tables or serve",
                   Store(bench_.kind, bench::ParseKind), Count::kRequired);
    command.Option("--seconds", "SECONDS", "How long to time it; 0 only fills and checks (5)",
                   [this](Text value) { bench_.length = ParseSeconds(value, Zero::kAllowed); });
    command.Option("--in-flight", "N", "Steps under way at once (4; latency and serve 1)",
                   Store(bench_.in_flight, Between(1, bench::kInFlightMax)));
    command.Option(
        "--keys", "N",
        "sparse and sketch 10M, embed, latency and serve 1M, dense 2^24, tables 100K each",
        Store(bench_.keys, Between(1, bench::kKeysMax)));
    AddFilters(command, bench_.filters);
    command.Option("--max-age", "SECONDS", "For serve: of its reads (2)",
                   [this](Text value) { bench_.max_age = ParseSeconds(value, Zero::kAllowed); });
    command.Option("--rate", "N",
                   "For serve: reads a second, each timed from when it was due (no pause)",
                   Store(bench_.rate, Between(1, 1'000'000)));
    command.Switch("--train", "For serve: push 400 batches a second meanwhile",
                   [this] { bench_.train = true; });
    command.Switch("--keep", "Leave the table in the cluster", [this] { bench_.keep = true; });
    command.Switch("--on-cue", "Time a round for each line of standard input; needs --json",
                   [this] { bench_.on_cue = true; });
    line_.AsClient(command, [this](const ClientFlags& client) { RunBench(client, bench_); });
  }

  void DefineDemo(const Parser& root) {
    const Parser command =
        root.Command("demo",
                     "Train through the death of a server, and check that nothing was lost\n"
                     "Runs a cluster of its own in a temporary folder.",
                     "chainring demo");
    command.Option("--seconds", "SECONDS", "How long to train (12)",
                   [this](Text value) { demo_length_ = ParseSeconds(value); });
    command.Option("--criteo", "FOLDER",
                   "Has real clicks in train.tsv and test.tsv (generated ones)", Store(criteo_));
    line_.AsStandalone(command, [this] { RunDemo(demo_length_, criteo_); });
  }

  CommandLine& line_;
  std::string criteo_;
  BenchFlags bench_;
  chainring::Seconds demo_length_{12};
};

}  // namespace

void DefineTrials(const Parser& root, CommandLine& line) { line.Make<Trials>(root, line); }

}  // namespace cr::cli
