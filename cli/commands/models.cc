// The commands that train models and use them.
#include "cli/commands/models.h"

#include <algorithm>
#include <cmath>
#include <mutex>

#include "cli/cluster/connection.h"
#include "cli/commands/commands.h"
#include "cli/output/errors.h"
#include "cli/output/json.h"
#include "cli/output/terminal.h"
#include "learn/text/text.h"

namespace cr::cli {
namespace {

constexpr const char* kPhaseNames[] = {"reading", "training", "testing"};
constexpr std::chrono::seconds kJsonProgressInterval{1};
// Bad input is reported promptly even where there is no cluster to ask.
constexpr chainring::Seconds kProbeTimeout{3};
// A run that shares no job holds up nobody else, so its sessions may outlast a long pause. A
// sequential table is the exception, since it takes one group at a time.
constexpr chainring::Seconds kPauseMax = std::chrono::hours(24);
constexpr chainring::Seconds kSequentialPauseMax = std::chrono::hours(1);

bool IsOfClasses(const learn::Evaluation& evaluation) {
  return evaluation.loss == learn::Loss::kLogistic;
}

std::optional<double> LogLoss(const learn::Evaluation& evaluation) {
  return evaluation.examples > 0 && IsOfClasses(evaluation) ? std::optional(evaluation.log_loss)
                                                            : std::nullopt;
}

Json JobJson(const learn::JobProgress& job) {
  return Json::Object({{"chunks", job.chunks}, {"done", job.done}});
}

Json ProgressJson(const learn::TrainProgress& progress) {
  Json::Members members{{"event", "progress"},
                        {"phase", kPhaseNames[Raw(progress.phase)]},
                        {"seconds", progress.seconds},
                        {"fraction", progress.fraction},
                        {"examples", progress.examples},
                        {"examples_per_second", progress.examples_per_second},
                        {"window", progress.recent.examples},
                        {"log_loss", LogLoss(progress.recent)},
                        {"auc", progress.recent.auc},
                        {"skipped_rows", progress.skipped_rows},
                        {"skipped_files", progress.skipped_files}};
  if (!IsOfClasses(progress.recent)) members.emplace_back("rmse", progress.recent.rmse);
  if (progress.job) members.emplace_back("job", JobJson(*progress.job));
  return Json::Object(members);
}

// Prints training's progress and notices on standard error. Thread-safe.
class ProgressPrinter {
 public:
  explicit ProgressPrinter(ProgressForm form) : form_(form) {}

  void Show(const learn::TrainProgress& progress) {
    const std::lock_guard lock(mutex_);
    if (form_ == ProgressForm::kText) {
      line_.Show(kPhaseNames[Raw(progress.phase)], progress.fraction.value_or(-1),
                 Describe(progress));
    } else if (form_ == ProgressForm::kJson) {
      if (unprinted_ && unprinted_->phase != progress.phase) PrintJsonLine();
      unprinted_ = progress;
      if (std::chrono::steady_clock::now() - last_line_ >= kJsonProgressInterval) PrintJsonLine();
    }
  }

  void Notice(const std::string& text) {
    const std::lock_guard lock(mutex_);
    line_.Clear();
    Note(form_ == ProgressForm::kJson ? Json::Object({{"event", "notice"}, {"text", text}}).text()
                                      : text);
  }

  void End() {
    const std::lock_guard lock(mutex_);
    line_.Clear();
    if (unprinted_) PrintJsonLine();
  }

 private:
  void PrintJsonLine() {
    Note(ProgressJson(*std::exchange(unprinted_, std::nullopt)).text());
    last_line_ = std::chrono::steady_clock::now();
  }

  const ProgressForm form_;
  std::mutex mutex_;
  ProgressLine line_;
  std::optional<learn::TrainProgress> unprinted_;
  std::chrono::steady_clock::time_point last_line_ = std::chrono::steady_clock::now();
};

bool TableSettlesColumns(ClientFlags client, const std::string& table) {
  client.connect.timeout = std::min(client.connect.timeout, kProbeTimeout);
  try {
    return learn::StoredLoss(Connection(client).client(), table).has_value();
  } catch (const chainring::Error&) {
    return false;
  }
}

const char* ModelName(const learn::TrainReport& report) { return report.factors > 0 ? "fm" : "lr"; }

Json::Members EvaluationMembers(const learn::Evaluation& evaluation) {
  if (!IsOfClasses(evaluation)) {
    return {{"examples", evaluation.examples},
            {"deviance", evaluation.log_loss},
            {"rmse", evaluation.rmse},
            {"mae", evaluation.mae}};
  }
  return {{"examples", evaluation.examples},
          {"log_loss", evaluation.log_loss},
          {"auc", evaluation.auc},
          {"accuracy", evaluation.accuracy}};
}

Json EvaluationJson(const learn::Evaluation& evaluation) {
  return Json::Object(EvaluationMembers(evaluation));
}

// The evaluations are all of one model, and there is at least one.
std::string EvaluationTable(const std::vector<std::pair<const char*, learn::Evaluation>>& named) {
  std::vector<std::vector<std::string>> rows{{"", "ROWS", "LOG-LOSS", "AUC", "ACCURACY"}};
  if (!IsOfClasses(named[0].second)) rows[0] = {"", "ROWS", "DEVIANCE", "RMSE", "MAE"};
  for (const auto& [name, each] : named) {
    if (IsOfClasses(each)) {
      rows.push_back({name, Grouped(each.examples), fmt::format("{:.4f}", each.log_loss),
                      each.auc ? fmt::format("{:.4f}", *each.auc) : "-",
                      fmt::format("{:.4f}", each.accuracy)});
    } else {
      rows.push_back({name, Grouped(each.examples), fmt::format("{:.5g}", each.log_loss),
                      fmt::format("{:.5g}", each.rmse), fmt::format("{:.5g}", each.mae)});
    }
  }
  return Columns(rows);
}

Json ReportJson(const std::string& table, const learn::TrainReport& report,
                const chainring::Traffic& traffic) {
  Json::Members members{
      {"table", table},
      {"model", ModelName(report)},
      {"factors", report.factors},
      {"loss", learn::LossName(report.loss)},
      {"exact", report.exact},
      {"format", learn::FormatName(report.format)},
      {"examples", report.examples},
      {"epochs", report.epochs},
      {"pushes", report.pushes},
      {"seconds", report.seconds},
      {"examples_per_second", static_cast<double>(report.examples) / report.seconds},
      {"bytes_sent", traffic.bytes_sent},
      {"bytes_received", traffic.bytes_received},
      {"skipped_rows", report.skipped_rows},
      {"skipped_files", report.skipped_files},
      {"stopped", report.stopped},
      {"progressive", EvaluationJson(report.progressive)},
      {"recent", EvaluationJson(report.recent)}};
  if (!report.classes.empty())
    members.emplace_back("classes", Json::Array({report.classes[0], report.classes[1]}));
  if (report.job) members.emplace_back("job", JobJson(*report.job));
  if (report.test) members.emplace_back("test", EvaluationJson(*report.test));
  return Json::Object(members);
}

std::string Summary(const learn::TrainOptions& options, const learn::TrainReport& report) {
  std::string text = fmt::format("{} the table {} on {} in {:.1f} s ({}, {} format).\n",
                                 report.stopped ? "Stopped after training" : "Trained",
                                 options.table, Counted(report.examples, "example"), report.seconds,
                                 Counted(report.epochs, "epoch"), learn::FormatName(report.format));
  if (report.exact) text += "The input is small, so its best weights were then computed exactly.\n";
  if (report.skipped_rows > 0) {
    text += fmt::format("Skipped {}.\n", Counted(report.skipped_rows, "bad row"));
  }
  if (report.skipped_files > 0) {
    text += fmt::format("Skipped {}.\n", Counted(report.skipped_files, "file"));
  }
  if (report.job && !options.group.empty()) {
    const bool finished = report.job->done == report.job->chunks && !options.follow;
    text += fmt::format("The job {} has done {} of {}{}.\n", options.group,
                        Grouped(report.job->done), Counted(report.job->chunks, "chunk"),
                        finished ? ", and is finished" : "; the same command resumes it");
  }
  std::vector<std::pair<const char*, learn::Evaluation>> named;
  if (report.progressive.examples > 0) named.emplace_back("progressive", report.progressive);
  if (report.epochs == 1 && report.recent.examples < report.examples)
    named.emplace_back("recent", report.recent);
  if (report.test) named.emplace_back("test", *report.test);
  return named.empty() ? text : text + "\n" + EvaluationTable(named);
}

}  // namespace

std::string Describe(const learn::TrainProgress& progress) {
  std::string text = fmt::format("{}  {}/s", Counted(progress.examples, "row"),
                                 Grouped(static_cast<std::uint64_t>(progress.examples_per_second)));
  if (const auto loss = LogLoss(progress.recent)) text += fmt::format("  loss {:.4f}", *loss);
  if (!IsOfClasses(progress.recent)) text += fmt::format("  RMSE {:.5g}", progress.recent.rmse);
  if (progress.recent.auc) text += fmt::format("  AUC {:.4f}", *progress.recent.auc);
  return text;
}

ProgressForm ParseProgressForm(const std::string& name) {
  if (name == "text") return ProgressForm::kText;
  if (name == "json") return ProgressForm::kJson;
  if (name == "none") return ProgressForm::kNone;
  throw BadUsage("expected text, json or none, not {}", learn::Quoted(name));
}

void RunTrain(const ClientFlags& client, const learn::TrainOptions& options, ProgressForm form) {
  try {
    learn::CheckTrainInputs(options);
  } catch (const learn::UnfitColumns&) {
    if (!TableSettlesColumns(client, options.table)) throw;
  }
  ClientFlags flags = client;
  if (options.group.empty() && !options.follow) {
    flags.connect.session_timeout =
        options.delay == chainring::Delay::Sequential() ? kSequentialPauseMax : kPauseMax;
  }
  Connection connection(flags, Connection::IfNoCluster::kCreate);
  CatchStopSignals(SecondSignal::kKills);
  ProgressPrinter printer(form);
  const learn::TrainReport report = learn::Train(
      connection.client(), options,
      [&](const learn::TrainProgress& progress) { printer.Show(progress); },
      [&](const std::string& notice) { printer.Notice(notice); }, &StopRequested());
  printer.End();
  Print(client.json ? ReportJson(options.table, report, connection.client().Traffic()).text() + "\n"
                    : Summary(options, report));
}

void RunPredict(const ClientFlags& client, const learn::PredictOptions& options) {
  learn::CheckPredictInputs(options);
  Connection connection(client);
  CatchStopSignals(SecondSignal::kKills);
  // The probabilities bypass Json, because a pipe may never end and nlohmann-json cannot write a
  // value in pieces.
  std::string text;
  if (client.json) {
    const std::optional<learn::Loss> loss = learn::StoredLoss(connection.client(), options.table);
    text = loss == learn::Loss::kLogistic ? R"({"probabilities":[)" : R"({"predictions":[)";
  }
  bool first = true;
  const learn::PredictReport report = learn::Predict(
      connection.client(), options,
      [&](std::span<const float> probabilities) {
        for (const float probability : probabilities) {
          if (client.json && !std::exchange(first, false)) text += ',';
          if (std::isnan(probability)) {
            text += client.json ? "null" : "nan";
          } else {
            AppendFloat(probability, text);
          }
          if (!client.json) text += '\n';
        }
        Print(std::exchange(text, ""));
      },
      Note, &StopRequested());
  if (client.json) {
    PrintLine(fmt::format(R"({}],"examples":{},"skipped_rows":{}}})", text, report.examples,
                          report.skipped_rows));
  }
  if (report.stopped) {
    throw Failure("got a signal to stop, after {}", Counted(report.examples, "row"));
  }
}

void RunEvaluate(const ClientFlags& client, const learn::PredictOptions& options) {
  learn::CheckPredictInputs(options);
  Connection connection(client);
  CatchStopSignals(SecondSignal::kKills);
  const learn::EvaluateReport report =
      learn::Evaluate(connection.client(), options, Note, &StopRequested());
  if (report.stopped) {
    throw Failure("got a signal to stop, after {}", Counted(report.evaluation.examples, "row"));
  }
  Json::Members members = EvaluationMembers(report.evaluation);
  members.emplace_back("skipped_rows", report.skipped_rows);
  Print(client.json ? Json::Object(members).text() + "\n"
                    : EvaluationTable({{"test", report.evaluation}}));
}

}  // namespace cr::cli
