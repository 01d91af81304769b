// The command that measures a cluster, through the SDK's public API.
#include <deque>
#include <memory>
#include <random>
#include <utility>

#include "cli/bench/run.h"
#include "cli/cluster/connection.h"
#include "cli/commands/bench_stores.h"
#include "cli/commands/commands.h"
#include "cli/output/errors.h"
#include "cli/output/json.h"
#include "cli/output/terminal.h"

namespace cr::cli {
namespace {

using bench::Measurement;
using bench::Workload;

constexpr std::int64_t kTablesDelay = 2;

std::string NewTableName(bench::Kind kind) {
  std::random_device random;
  return fmt::format("bench-{}-{:08x}{:08x}", bench::KindName(kind), random(), random());
}

chainring::TableOptions OptionsFor(const Workload& workload, const chainring::Filters& filters) {
  chainring::TableOptions options = {.dim = workload.dim(),
                                     .dense_size = workload.dense() ? workload.rows() : 0,
                                     .updater = workload.kind() == bench::Kind::kSketch
                                                    ? chainring::Sum()
                                                    : chainring::Sgd({.lr = bench::kLearningRate}),
                                     .filters = filters};
  if (workload.kind() == bench::Kind::kTables) options.delay = kTablesDelay;
  return options;
}

bool IsLossless(const chainring::Filters& filters) {
  return filters ==
         chainring::Filters{.keys = filters.keys, .zeros = filters.zeros, .lz4 = filters.lz4};
}

std::vector<std::string> Cells(const std::string& name, const Measurement& part) {
  return {name,
          fmt::format("{:.2f}", part.elapsed.count()),
          Grouped(static_cast<std::uint64_t>(part.PerSecond(part.keys))),
          fmt::format("{:.1f}", part.PerSecond(part.bytes) / 1e6),
          fmt::format("{:.1f}", part.latencies.Quantile(0.5).count()),
          fmt::format("{:.1f}", part.latencies.Quantile(0.99).count()),
          fmt::format("{:.2f}", part.StallMilliseconds())};
}

// One round, or the sum of several.
struct Timing {
  Measurement main;
  Measurement one_table;  // Only for a workload of several tables.

  // How many times as long a step takes as it does on one table.
  double TimesOneTable() const {
    return main.steps == 0 ? 0 : one_table.PerSecond(one_table.steps) / main.PerSecond(main.steps);
  }
};

class Benchmark {
 public:
  Benchmark(const BenchFlags& flags, chainring::Client& client)
      : flags_(flags),
        workload_(std::make_shared<Workload>(flags.kind, flags.keys, bench::KeyOrder::kAny)),
        in_flight_(flags.in_flight.value_or(bench::DefaultInFlight(flags.kind))),
        client_(client) {}

  void Run() {
    try {
      Measure();
    } catch (...) {
      if (!flags_.keep) DropAfterFailure();
      throw;
    }
    if (flags_.keep) return;
    for (const std::string& table : created_) client_.DropTable(table);
  }

  Json Report() const {
    Json::Members members{{"workload", bench::KindName(flags_.kind)},
                          {"table", table_},
                          {"keys", workload_->keys()},
                          {"in_flight", in_flight_},
                          {"filters", chainring::FormatFilters(flags_.filters)}};
    for (auto& member : JsonMembers(timed_)) members.push_back(std::move(member));
    members.emplace_back("bytes_sent", traffic_.bytes_sent);
    members.emplace_back("bytes_received", traffic_.bytes_received);
    members.emplace_back("fill", Json::Object(fill_.JsonMembers()));
    members.emplace_back("rows_checked", rows_checked_);
    return Json::Object(members);
  }

  std::string Summary() const {
    std::string text =
        fmt::format("Ran {} of {} on {}, {} in flight.\n\n", Counted(timed_.main.steps, "step"),
                    bench::KindName(flags_.kind), Counted(KeysInAll(), "key"), in_flight_);
    std::vector<std::vector<std::string>> lines = {
        {"", "SECONDS", "KEYS/S", "MB/S", "P50 µs", "P99 µs", "LONGEST ms"},
        Cells("fill", fill_),
        Cells("timed", timed_.main)};
    if (many_tables()) lines.push_back(Cells("one table", timed_.one_table));
    text += Columns(lines);
    if (many_tables() && timed_.main.steps > 0) {
      text += fmt::format("\nA step on {} tables takes {:.2f} times as long as on one.\n",
                          workload_->tables(), timed_.TimesOneTable());
    }
    text += rows_checked_ > 0 ? fmt::format("\nChecked {}: the table holds what was pushed.\n",
                                            Counted(rows_checked_, "row"))
                              : "\nThe values are not checked, since the filters change them.\n";
    if (!flags_.keep) return text;
    return text + (many_tables() ? fmt::format("The tables {}* are kept.\n", table_)
                                 : fmt::format("The table {} is kept.\n", table_));
  }

 private:
  bool many_tables() const { return workload_->tables() > 1; }
  std::uint32_t KeysInAll() const { return workload_->keys() * workload_->tables(); }

  chainring::Table Create(const std::string& name) {
    chainring::Table table = client_.Table(name, OptionsFor(*workload_, flags_.filters));
    created_.push_back(name);
    return table;
  }

  // With many tables, the second store is one table that gets the same keys and values.
  std::vector<std::unique_ptr<bench::Store>> CreateStores() {
    std::vector<std::unique_ptr<bench::Store>> stores;
    if (!many_tables()) {
      stores.push_back(MakeTableStore(Create(table_), workload_, in_flight_));
      return stores;
    }
    std::vector<chainring::Table> tables;
    tables.reserve(workload_->tables());
    for (std::uint32_t i = 0; i < workload_->tables(); ++i) {
      tables.push_back(Create(fmt::format("{}-{}", table_, i)));
    }
    stores.push_back(MakeWorkerStore(client_.Join(table_ + "-many"), tables, in_flight_));
    stores.push_back(MakeWorkerStore(client_.Join(table_ + "-one"), {Create(table_)}, in_flight_));
    return stores;
  }

  void Measure() {
    const std::vector<std::unique_ptr<bench::Store>> stores = CreateStores();
    std::deque<bench::Run> runs;
    for (const auto& store : stores) {
      runs.emplace_back(*workload_, *store, in_flight_, StopRequested());
    }
    fill_ = runs.front().Fill();
    if (many_tables()) runs.back().Fill();
    if (flags_.on_cue) {
      PrintLine(Json::Object(fill_.JsonMembers()).text());
      while (runs.front().AwaitCue()) PrintLine(Json::Object(JsonMembers(Round(runs))).text());
    } else {
      Round(runs);
    }
    if (!IsLossless(flags_.filters)) return;
    for (bench::Run& run : runs) {
      run.Check();
      rows_checked_ += workload_->rows();
    }
  }

  Timing Round(std::deque<bench::Run>& runs) {
    const chainring::Traffic before = client_.Traffic();
    Timing round{.main = runs.front().Time(flags_.length)};
    const chainring::Traffic after = client_.Traffic();
    traffic_.bytes_sent += after.bytes_sent - before.bytes_sent;
    traffic_.bytes_received += after.bytes_received - before.bytes_received;
    if (many_tables()) round.one_table = runs.back().Time(flags_.length);
    timed_.main.Add(round.main);
    timed_.one_table.Add(round.one_table);
    return round;
  }

  Json::Members JsonMembers(const Timing& timing) const {
    Json::Members members = timing.main.JsonMembers();
    if (many_tables()) {
      members.emplace_back("times_one_table", timing.TimesOneTable());
      members.emplace_back("one_table", Json::Object(timing.one_table.JsonMembers()));
    }
    return members;
  }

  // The first failure is the one to report. After a second, each further table could take as long
  // to fail, so the rest are left.
  void DropAfterFailure() {
    for (const std::string& table : created_) {
      try {
        client_.DropTable(table);
      } catch (const chainring::Error& error) {
        return Note(fmt::format("could not drop the table {}{}: {}", table,
                                many_tables() ? " and those after it" : "", error.what()));
      }
    }
  }

  const BenchFlags& flags_;
  const std::shared_ptr<const Workload> workload_;
  const std::uint32_t in_flight_;
  chainring::Client& client_;
  // Every table's name starts with this one.
  const std::string table_ = NewTableName(flags_.kind);
  std::vector<std::string> created_;
  Measurement fill_;
  Timing timed_;
  chainring::Traffic traffic_;  // Of the main timed part.
  std::uint64_t rows_checked_ = 0;
};

}  // namespace

void RunBench(const ClientFlags& client, const BenchFlags& flags) {
  if (flags.on_cue && !client.json) throw BadUsage("--on-cue needs --json");
  if (flags.kind == bench::Kind::kServe) return RunServeBench(client, flags);
  if (flags.max_age || flags.rate != 0 || flags.train) {
    throw BadUsage("--max-age, --rate and --train are for the workload serve");
  }
  Connection connection(client, Connection::IfNoCluster::kCreate);
  Benchmark benchmark(flags, connection.client());
  CatchStopSignals(SecondSignal::kKills);
  benchmark.Run();
  Print(client.json ? benchmark.Report().text() + "\n" : benchmark.Summary());
}

}  // namespace cr::cli
