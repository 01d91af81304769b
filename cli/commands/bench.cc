// The command that measures a cluster, through the SDK's public API.
#include <random>
#include <utility>

#include "cli/bench/run.h"
#include "cli/cluster/connection.h"
#include "cli/commands/commands.h"
#include "cli/output/errors.h"
#include "cli/output/json.h"
#include "cli/output/terminal.h"

namespace cr::cli {
namespace {

using bench::Measurement;
using bench::Workload;

class TableStore final : public bench::Store {
 public:
  TableStore(chainring::Table table, std::uint32_t in_flight)
      : table_(std::move(table)), slots_(in_flight) {}

  void StartPull(std::size_t number, const bench::Batch& batch) override {
    Slot& slot = slots_[number] = {};
    if (batch.keys.empty()) {
      slot.pull = table_.PullRangeAsync(0, batch.values.size());
    } else if (slots_.size() > 1) {
      slot.pull = table_.PullAsync(batch.keys);
    } else {
      // With nothing else to do, an application makes the blocking call.
      rows_.resize(batch.values.size());
      table_.Pull(batch.keys, rows_);
    }
  }

  void StartPush(std::size_t number, const bench::Batch& batch) override {
    Slot& slot = slots_[number] = {};
    slot.push = batch.keys.empty() ? table_.PushRange(0, batch.values)
                                   : table_.Push(batch.keys, batch.values);
  }

  std::span<const float> Wait(std::size_t number) override {
    const Slot& slot = slots_[number];
    if (slot.pull) return slot.pull->Wait();
    if (!slot.push) return rows_;
    slot.push->Wait();
    return {};
  }

 private:
  struct Slot {
    std::optional<chainring::PendingRows> pull;
    std::optional<chainring::Pending> push;
  };

  chainring::Table table_;
  std::vector<Slot> slots_;
  std::vector<float> rows_;
};

std::string NewTableName(bench::Kind kind) {
  std::random_device random;
  return fmt::format("bench-{}-{:08x}{:08x}", bench::KindName(kind), random(), random());
}

chainring::TableOptions OptionsFor(const Workload& workload, const chainring::Filters& filters) {
  return {.dim = workload.dim(),
          .dense_size = workload.dense() ? workload.rows() : 0,
          .updater = workload.kind() == bench::Kind::kSketch
                         ? chainring::Sum()
                         : chainring::Sgd({.lr = bench::kLearningRate}),
          .filters = filters};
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

class Benchmark {
 public:
  Benchmark(const BenchFlags& flags, const Workload& workload, chainring::Client& client)
      : flags_(flags),
        workload_(workload),
        in_flight_(flags.in_flight.value_or(bench::DefaultInFlight(flags.kind))),
        client_(client) {}

  void Run() {
    TableStore store(client_.Table(table_, OptionsFor(workload_, flags_.filters)), in_flight_);
    try {
      Measure(store);
    } catch (...) {
      if (!flags_.keep) DropAfterFailure();
      throw;
    }
    if (!flags_.keep) client_.DropTable(table_);
  }

  Json Report() const {
    Json::Members members{{"workload", bench::KindName(flags_.kind)},
                          {"table", table_},
                          {"keys", workload_.keys()},
                          {"in_flight", in_flight_},
                          {"filters", chainring::FormatFilters(flags_.filters)}};
    for (auto& member : timed_.JsonMembers()) members.push_back(std::move(member));
    members.emplace_back("bytes_sent", traffic_.bytes_sent);
    members.emplace_back("bytes_received", traffic_.bytes_received);
    members.emplace_back("fill", Json::Object(fill_.JsonMembers()));
    members.emplace_back("rows_checked", rows_checked_);
    return Json::Object(members);
  }

  std::string Summary() const {
    std::string text =
        fmt::format("Ran {} of {} on {}, {} in flight.\n\n", Counted(timed_.steps, "step"),
                    bench::KindName(flags_.kind), Counted(workload_.keys(), "key"), in_flight_);
    text += Columns({{"", "SECONDS", "KEYS/S", "MB/S", "P50 µs", "P99 µs", "LONGEST ms"},
                     Cells("fill", fill_),
                     Cells("timed", timed_)});
    text += rows_checked_ > 0 ? fmt::format("\nChecked {}: the table holds what was pushed.\n",
                                            Counted(rows_checked_, "row"))
                              : "\nThe values are not checked, since the filters change them.\n";
    return flags_.keep ? text + fmt::format("The table {} is kept.\n", table_) : text;
  }

 private:
  void Measure(TableStore& store) {
    bench::Run run(workload_, store, in_flight_, StopRequested());
    fill_ = run.Fill();
    if (flags_.on_cue) {
      PrintLine(Json::Object(fill_.JsonMembers()).text());
      while (run.AwaitCue()) PrintLine(Json::Object(Round(run).JsonMembers()).text());
    } else {
      Round(run);
    }
    if (!IsLossless(flags_.filters)) return;
    run.Check();
    rows_checked_ = workload_.rows();
  }

  Measurement Round(bench::Run& run) {
    const chainring::Traffic before = client_.Traffic();
    Measurement round = run.Time(flags_.length);
    const chainring::Traffic after = client_.Traffic();
    traffic_.bytes_sent += after.bytes_sent - before.bytes_sent;
    traffic_.bytes_received += after.bytes_received - before.bytes_received;
    timed_.Add(round);
    return round;
  }

  // The first failure is the one to report.
  void DropAfterFailure() {
    try {
      client_.DropTable(table_);
    } catch (const chainring::Error& error) {
      Note(fmt::format("could not drop the table {}: {}", table_, error.what()));
    }
  }

  const BenchFlags& flags_;
  const Workload& workload_;
  const std::uint32_t in_flight_;
  chainring::Client& client_;
  const std::string table_ = NewTableName(flags_.kind);
  Measurement fill_;
  Measurement timed_;
  chainring::Traffic traffic_;  // Of the timed part.
  std::uint32_t rows_checked_ = 0;
};

}  // namespace

void RunBench(const ClientFlags& client, const BenchFlags& flags) {
  if (flags.on_cue && !client.json) throw BadUsage("--on-cue needs --json");
  Connection connection(client, Connection::IfNoCluster::kCreate);
  const Workload workload(flags.kind, flags.keys, bench::KeyOrder::kAny);
  CatchStopSignals(SecondSignal::kKills);
  Benchmark benchmark(flags, workload, connection.client());
  benchmark.Run();
  Print(client.json ? benchmark.Report().text() + "\n" : benchmark.Summary());
}

}  // namespace cr::cli
