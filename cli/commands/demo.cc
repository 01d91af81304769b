#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <future>
#include <sstream>
#include <thread>

#include "cli/cluster/local_cluster.h"
#include "cli/commands/audited_model.h"
#include "cli/commands/commands.h"
#include "cli/commands/models.h"
#include "cli/output/errors.h"
#include "cli/output/terminal.h"
#include "core/base/log.h"
#include "learn/train/click_stream.h"
#include "transport/stream/address.h"
#include "worker/api/admin.h"

namespace cr::cli {
namespace {

using chainring::Seconds;
using Clock = std::chrono::steady_clock;

constexpr std::uint64_t kIdsMax = 20'000;
constexpr std::uint64_t kTestRows = 20'000;
constexpr auto kStep = std::chrono::milliseconds(50);
constexpr auto kHealingTimeout = std::chrono::seconds(120);

class TemporaryFolder {
 public:
  TemporaryFolder() : path_(std::filesystem::temp_directory_path() / "chainring-demo-XXXXXX") {
    if (mkdtemp(path_.data()) == nullptr) {
      throw Failure("cannot create {}: {}; set TMPDIR to another folder", path_,
                    transport::ErrorText(errno));
    }
  }
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

// Clicks through a pipe, for as long as they are wanted, so that the demo takes the same time on
// any machine. They are the `recorded` rows over and over or, with none, generated ones.
class ClickFeed {
 public:
  explicit ClickFeed(std::string recorded) {
    if (pipe2(ends_, O_CLOEXEC) != 0) {
      throw Failure("cannot create a pipe: {}", transport::ErrorText(errno));
    }
    writer_ = std::thread([this, rows = std::move(recorded)] {
      rows.empty() ? WriteGenerated() : WriteRepeatedly(rows);
      close(ends_[1]);
    });
  }
  ~ClickFeed() {
    close(ends_[0]);  // With no reader left, a blocked write fails.
    writer_.join();
  }

  std::string path() const { return fmt::format("/proc/self/fd/{}", ends_[0]); }
  void End() { ended_ = true; }

 private:
  // Returns whether more rows are wanted.
  bool Write(std::string_view rows) { return WriteAll(ends_[1], rows) == 0 && !ended_; }

  void WriteRepeatedly(std::string_view rows) {
    while (Write(rows)) {
    }
  }

  void WriteGenerated() {
    learn::ClickStream stream({.ids_max = kIdsMax});
    std::string rows;
    do {
      rows.clear();
      stream.Append(256, rows);
    } while (Write(rows));
  }

  int ends_[2] = {};
  std::atomic<bool> ended_ = false;
  std::thread writer_;
};

// The rows of train.tsv in that folder, ending in a line break. None if no folder is named.
std::string RecordedClicks(const std::string& folder) {
  if (folder.empty()) return "";
  std::ostringstream rows;
  if (!(rows << std::ifstream(folder + "/train.tsv").rdbuf()) ||
      !std::ifstream(folder + "/test.tsv")) {
    throw BadUsage("--criteo: the folder {} must hold rows in train.tsv and test.tsv", folder);
  }
  return rows.view().ends_with('\n') ? rows.str() : rows.str() + '\n';
}

class Demo {
 public:
  Demo(Seconds length, std::string criteo) : act_(length / 3), criteo_(std::move(criteo)) {}
  ~Demo() { quit_ = true; }

  void Run() {
    if (!cluster_.Start()) throw Interrupted();
    AwaitHealth();
    Say(fmt::format("Started 3 servers, with 3 replicas of every row, at {}.", cluster_.address()));
    StartTraining();
    Say(fmt::format(
        "2 workers are training a click model on {}.",
        criteo_.empty() ? "a generated stream" : criteo_ + "/train.tsv, over and over"));
    Watch();

    Child& victim = cluster_.children()[2];
    Say(fmt::format("Killing {} (pid {}) with SIGKILL.", victim.name(), victim.pid()));
    victim.Signal(SIGKILL);
    while (!victim.Reap()) Step();
    const std::uint64_t rows_at_kill = Progress().examples;
    Watch();

    Say(fmt::format("Trained on {} without it. Restarting {}.",
                    Counted(Progress().examples - rows_at_kill, "row"), victim.name()));
    const Clock::time_point restart = Clock::now();
    victim.Start();
    if (!victim.AwaitAddress()) throw Interrupted();
    AwaitHealth();
    Say(fmt::format("Every row has 3 replicas again, after {:.1f} s.",
                    Seconds(Clock::now() - restart).count()));
    Watch();

    feed_.End();
    const learn::TrainReport report = training_.get();
    Say("Training is over. Checking every key against the workers' own counts.");
    Conclude(report);
  }

 private:
  static chainring::Error Interrupted() { return Failure("got a signal to stop"); }

  void Say(const std::string& words) {
    line_.Clear();
    Note(fmt::format("[{:4.1f} s] {}", Seconds(Clock::now() - start_).count(), words));
  }

  void StartTraining() {
    const learn::TrainOptions options{
        .files = {feed_.path()},
        .test = (criteo_.empty() ? folder_.path() : criteo_) + "/test.tsv",
        .input = {.format = learn::Format::kCriteo, .skip_bad_rows = false},
        .workers = 2};
    if (criteo_.empty()) {
      learn::WriteClickStream(options.test, kTestRows, {.stream = 1, .ids_max = kIdsMax});
    }
    model_.emplace(client_.emplace(chainring::Connect(cluster_.address())));
    training_ = std::async(std::launch::async, [this, options] {
      const auto record = [this](const learn::TrainProgress& progress) {
        const std::lock_guard lock(mutex_);
        if (progress.phase == learn::TrainProgress::Phase::kTraining) progress_ = progress;
      };
      return learn::TrainModel(*model_, options, record, {}, &quit_);
    });
    while (Progress().examples == 0) Step();
  }

  learn::TrainProgress Progress() {
    const std::lock_guard lock(mutex_);
    return progress_;
  }

  void Step() {
    if (StopRequested()) throw Interrupted();
    if (!training_.valid()) return std::this_thread::sleep_for(kStep);
    if (training_.wait_for(kStep) == std::future_status::ready) {
      training_.get();
      throw Failure("the training ended before its input did");
    }
    if (Progress().examples > 0)
      line_.Show("training", watched_ / (3 * act_), Describe(Progress()));
  }

  // Lets the training run for a third of the time, and in any case until it has moved.
  void Watch() {
    const Clock::time_point start = Clock::now();
    const Seconds before = watched_;
    const std::uint64_t rows = Progress().examples;
    while (Clock::now() - start < act_ || Progress().examples == rows) {
      watched_ = before + std::min<Seconds>(Clock::now() - start, act_);
      Step();
    }
  }

  void AwaitHealth() {
    const Clock::time_point deadline = Clock::now() + kHealingTimeout;
    for (LocalCluster::Health health; !(health = cluster_.CheckHealth()).settings; Step()) {
      for (Child& child : cluster_.children()) {
        if (child.Reap()) throw Failure("{}", child.DescribeEnd());
      }
      if (Clock::now() < deadline) continue;
      throw Failure("the cluster did not become healthy{}",
                    health.problems.empty() ? "" : ": " + health.problems.front());
    }
  }

  void Conclude(const learn::TrainReport& report) {
    const AuditedModel::Audit audit = model_->Compare();
    AwaitHealth();
    const worker::Verification replicas = worker::Verify(*client_);
    Note("");
    Announce(Columns({
        {"Examples", Grouped(report.examples)},
        {"Test AUC", fmt::format("{:.4f} on {}", report.test.value().auc.value(),
                                 Counted(report.test->examples, "unseen row"))},
        {"Longest stall",
         fmt::format("{:.0f} ms", 1000 * Seconds(model_->longest_stall()).count())},
        {"Updates acknowledged",
         fmt::format("{} to {}", Grouped(audit.acknowledged), Counted(audit.keys, "key"))},
        {"Updates in the cluster", Grouped(audit.found)},
        {"Lost", Grouped(audit.lost)},
        {"Doubled", Grouped(audit.doubled)},
        {"Replicas compared",
         fmt::format("{} of {}; {} differ", Grouped(replicas.copies), Counted(replicas.arcs, "arc"),
                     replicas.differences.size())},
    }));
    if (audit.lost + audit.doubled > 0) throw Failure("acknowledged updates were lost or doubled");
    if (!replicas.differences.empty()) throw Failure("the replicas differ");
    Announce("A server was killed, and no acknowledged update was lost or doubled.");
  }

  const Seconds act_;
  const std::string criteo_;
  const Clock::time_point start_ = Clock::now();
  Seconds watched_{0};
  ProgressLine line_;
  TemporaryFolder folder_;
  LocalCluster cluster_{{.dir = folder_.path(), .listen = "127.0.0.1:0", .servers = 3}};
  std::optional<chainring::Client> client_;
  std::optional<AuditedModel> model_;
  ClickFeed feed_{RecordedClicks(criteo_)};
  std::mutex mutex_;
  learn::TrainProgress progress_;
  std::atomic<bool> quit_ = false;
  std::future<learn::TrainReport> training_;  // Last, so that it ends before what it uses.
};

}  // namespace

void RunDemo(Seconds length, const std::string& criteo) {
  SetDefaultLogLevel(LogLevel::kError);
  CatchStopSignals(SecondSignal::kKills);
  Demo(length, criteo).Run();
}

}  // namespace cr::cli
