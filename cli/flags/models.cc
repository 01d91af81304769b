#include "cli/commands/models.h"
#include "cli/flags/flags.h"

namespace cr::cli {
namespace {

class ModelCommands {
 public:
  ModelCommands(const Parser& root, CommandLine& line) : line_(line) {
    DefineTrain(root);
    DefineScoring(
        root.Command("predict", "Print a trained model's prediction for each row, in order",
                     "chainring predict test.libsvm --dir store"),
        "Print nan for a bad row, and go on", RunPredict);
    DefineScoring(
        root.Command("evaluate", "Measure how well a trained model predicts labelled rows",
                     "chainring evaluate test.libsvm --dir store"),
        "Count bad rows and go on", RunEvaluate);
  }

 private:
  static void AddFormatFlags(const Parser& flags, learn::Format& format, std::string& decimal) {
    flags.Option("--format", "NAME", "auto (default), libsvm, libffm, vw, criteo, csv, jsonl",
                 Store(format, learn::ParseFormat));
    flags.Option("--decimal", "point|comma", "The decimal mark in CSV (by content)",
                 Store(decimal));
  }

  void DefineTrain(const Parser& root) {
    const Parser command = root.Command(
        "train",
        "Train a regression or a factorization machine\n"
        "An existing table is trained on. Ctrl-C finishes the updates in flight and stops.",
        "chainring train train.libsvm --test test.libsvm --dir store");
    command.Option(
        "FILE", "", "Files, patterns, folders of parts, or - for standard input",
        [this](Text value) { train_.files.push_back(value); }, Count::kOneOrMore);
    command.Option("--test", "FILE", "Evaluate the model on this afterwards", Store(train_.test));
    command.Option("--table", "NAME", "Holds the model (model)", Store(train_.table));
    command.Option("--model", "lr|fm", "Regression (default), or a factorization machine",
                   Store(train_.model, AsTyped));
    command.Option(
        "--loss", "NAME",
        "logistic (default) for two classes, squared for a quantity, poisson for a count",
        Store(train_.input.loss, learn::ParseLoss));
    command.Option("--factors", "N", "For each feature of a factorization machine (8)",
                   Store(train_.factors, Between(1, kUint32Max)));
    command.Option("--workers", "N", "Threads, each a worker of the group (2)",
                   Store(train_.workers, Between(1, kUint32Max)));
    command.Option("--delay", "N|inf|sequential", "Iterations that a worker may run ahead (4)",
                   Store(train_.delay, ParseDelay));
    command.Option("--epochs", "N", "Passes over the input (3; 1 for a pipe)",
                   Store(train_.epochs, Between(1, kUint32Max)));
    command.Option("--batch", "N", "Rows an update (128, growing to 4096 in a long run over files)",
                   Store(train_.batch, Between(1, kUint32Max)));
    command.Option("--seed", "N", "Seeds the shuffle (0)", Store(train_.seed, AnyWhole));
    command.Switch("--shuffle", "The default, except for one pass over a pipe",
                   [this] { train_.shuffle = true; });
    command.Switch("--no-shuffle", "Learn the rows in order", [this] { train_.shuffle = false; });
    AddDtype(command, train_.dtype);
    AddFilters(command, train_.filters);
    command.Option("--progress", "text|json|none",
                   "On standard error; json is an object a line (text)",
                   Store(progress_, ParseProgressForm));
    command.Option("--window", "ROWS", "The latest rows, whose loss and AUC progress shows (20000)",
                   Store(train_.window, Between(1, kUint32Max)));

    const Parser job = command.Under("Long-running jobs");
    job.Option("--group", "NAME",
               "Share the input with all who give this name, and resume after a stop",
               Store(train_.group));
    job.Switch("--follow", "Learn new files as they appear in the folders, until stopped",
               [this] { train_.follow = true; });
    job.Option("--settle", "SECONDS",
               "A followed file is read once it is unchanged for this long (1)",
               Store(train_.settle, [](Text value) { return ParseSeconds(value); }));
    job.Option("--chunk-size", "SIZE", "How much of a plain file a worker takes at a time (8M)",
               Store(train_.chunk_bytes, [](Text value) { return ParseBytes(value); }));
    AddRetentionFlags(command, train_.retention);

    const Parser updater = command.Under("Updater");
    updater.Option("--updater", "NAME", "ftrl (default), sgd, adagrad, adam",
                   Store(train_.updater, AsTyped));
    updater.Option("--lr", "X", "Learning rate (0.1, more for short rows; sgd and adam 0.01)",
                   Store(train_.lr, ParseReal));
    updater.Option("--l1", "X", "L1 penalty of ftrl (0)", Store(train_.l1, ParseReal));
    updater.Option("--l2", "X", "L2 penalty of ftrl (1)", Store(train_.l2, ParseReal));
    updater.Option("--beta", "X", "Damps the first steps of ftrl (1)",
                   Store(train_.beta, ParseReal));

    const Parser flags = command.Under("Input");
    learn::InputOptions& input = train_.input;
    AddFormatFlags(flags, input.format, input.decimal);
    AddEncoding(flags, input.encoding);
    flags.Option("--label", "COLUMN", "What to predict (label, click, target or y)",
                 Store(input.label));
    flags.Option("--classes", "NEGATIVE,POSITIVE", "The label's two classes (by content)",
                 Append(input.classes, AsTyped), Count::kAny);
    flags.Option("--cross", "A:B,...",
                 "Also learn the products of these columns or namespaces; * is any",
                 Append(input.crosses, AsTyped), Count::kAny);
    flags.Option("--ignore", "COLUMN,...", "Columns to leave out", Append(input.ignore, AsTyped),
                 Count::kAny);
    flags.Option("--categorical", "COLUMN,...", "Columns to take as categories",
                 Append(input.categorical, AsTyped), Count::kAny);
    flags.Option("--numeric", "COLUMN,...", "Columns to take as numbers",
                 Append(input.numeric, AsTyped), Count::kAny);
    flags.Switch("--skip-bad-rows", "Count bad rows and go on; the default for --follow",
                 [&input] { input.skip_bad_rows = true; });
    flags.Switch("--no-skip-bad-rows", "Stop at the first bad row",
                 [&input] { input.skip_bad_rows = false; });
    line_.AsClient(command,
                   [this](const ClientFlags& client) { RunTrain(client, train_, progress_); });
  }

  void DefineScoring(const Parser& command, const char* on_bad_row, decltype(RunPredict)* run) {
    auto& options = line_.Make<learn::PredictOptions>();
    command.Option("FILE", "", "A file, a pattern, a folder of parts, or - for standard input",
                   Store(options.file), Count::kRequired);
    command.Option("--table", "NAME", "Holds the model (model)", Store(options.table));
    AddFormatFlags(command, options.format, options.decimal);
    AddEncoding(command, options.encoding);
    AddMaxAge(command, options.max_age);
    command.Switch("--skip-bad-rows", on_bad_row, [&options] { options.skip_bad_rows = true; });
    line_.AsClient(command, [&options, run](const ClientFlags& client) { run(client, options); });
  }

  CommandLine& line_;
  learn::TrainOptions train_;
  ProgressForm progress_ = ProgressForm::kText;
};

}  // namespace

void DefineModelCommands(const Parser& root, CommandLine& line) {
  line.Make<ModelCommands>(root, line);
}

}  // namespace cr::cli
