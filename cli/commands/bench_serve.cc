// `chainring bench serve`, which times pulls with a max_age.
#include <random>

#include "cli/bench/serving.h"
#include "cli/cluster/connection.h"
#include "cli/commands/bench_stores.h"
#include "cli/commands/commands.h"
#include "cli/output/errors.h"
#include "cli/output/terminal.h"

namespace cr::cli {
namespace {

constexpr chainring::Seconds kDefaultMaxAge{2};

std::string Summary(const bench::Served& served, const bench::Workload& workload) {
  const bench::Measurement& reads = served.reads;
  const auto grouped = [](double rate) { return Grouped(static_cast<std::uint64_t>(rate)); };
  return fmt::format("Ran {} of {} each.\n\n", Counted(reads.steps, "read"),
                     Counted(workload.keys_per_step(), "key")) +
         Columns({{"READS/S", "P50 µs", "P99 µs", "LONGEST ms", "TRAINED KEYS/S"},
                  {grouped(reads.PerSecond(reads.steps)),
                   fmt::format("{:.1f}", reads.latencies.Quantile(0.5).count()),
                   fmt::format("{:.1f}", reads.latencies.Quantile(0.99).count()),
                   fmt::format("{:.2f}", reads.StallMilliseconds()),
                   grouped(served.training.PerSecond(served.training.keys))}}) +
         fmt::format("\nChecked {}: the replicas hold what was pushed.\n",
                     Counted(workload.rows(), "row"));
}

// Returns what the command prints.
std::string Measure(const ClientFlags& client, const BenchFlags& flags,
                    const std::shared_ptr<const bench::Workload>& workload,
                    const chainring::Table& written, const chainring::Table& read) {
  const std::uint32_t in_flight = flags.in_flight.value_or(bench::DefaultInFlight(flags.kind));
  const chainring::Seconds max_age = flags.max_age.value_or(kDefaultMaxAge);
  // The final check reads from the replicas too, and needs all that was pushed.
  const auto write_store =
      MakeTableStore(written, workload, bench::kTrainerInFlight, chainring::Seconds{0});
  const auto read_store = MakeTableStore(read, workload, in_flight, max_age);
  bench::Run writer(*workload, *write_store, bench::kTrainerInFlight, StopRequested());
  bench::Run reader(*workload, *read_store, in_flight, StopRequested());

  const bench::Measurement fill = writer.Fill();
  bench::Served total;
  const auto round = [&] {
    // A table's first read waits for its replicas to get ready, which is not part of serving.
    read.Pull(workload->BatchOf(0).keys, chainring::MaxAge(max_age));
    const bench::Served served =
        bench::Serve(reader, flags.train ? &writer : nullptr, flags.length, flags.rate);
    total.Add(served);
    return served;
  };
  if (flags.on_cue) {
    PrintLine(Json::Object(fill.JsonMembers()).text());
    while (reader.AwaitCue()) PrintLine(Json::Object(round().JsonMembers()).text());
  } else {
    round();
  }
  writer.Check();
  if (!client.json) return Summary(total, *workload);

  Json::Members members{{"workload", "serve"},
                        {"table", written.Name()},
                        {"keys", workload->keys()},
                        {"in_flight", in_flight},
                        {"max_age", max_age.count()}};
  for (auto& member : total.JsonMembers()) members.push_back(std::move(member));
  members.emplace_back("fill", Json::Object(fill.JsonMembers()));
  members.emplace_back("rows_checked", workload->rows());
  return Json::Object(members).text() + "\n";
}

}  // namespace

void RunServeBench(const ClientFlags& client, const BenchFlags& flags) {
  if (flags.filters != chainring::Filters{}) throw BadUsage("serve takes no --filters");
  if (flags.rate != 0 && flags.in_flight.value_or(1) != 1) {
    throw BadUsage("--rate needs one read in flight");
  }
  Connection connection(client, Connection::IfNoCluster::kCreate);
  // The reader has a client of its own, as it would in production, unless the cluster is embedded.
  std::optional<Connection> second;
  chainring::Client& reader =
      client.dir.empty() ? second.emplace(client).client() : connection.client();
  const auto workload =
      std::make_shared<bench::Workload>(flags.kind, flags.keys, bench::KeyOrder::kAny);
  CatchStopSignals(SecondSignal::kKills);

  std::random_device random;
  const std::string name = fmt::format("bench-serve-{:08x}{:08x}", random(), random());
  const chainring::Table table = connection.client().Table(
      name, {.dim = workload->dim(), .updater = chainring::Sgd({.lr = bench::kLearningRate})});
  std::string report;
  try {
    report = Measure(client, flags, workload, table, reader.OpenTable(name));
  } catch (...) {
    try {
      if (!flags.keep) connection.client().DropTable(name);
    } catch (const chainring::Error& error) {
      Note(fmt::format("could not drop the table {}: {}", name, error.what()));
    }
    throw;
  }
  if (!flags.keep) connection.client().DropTable(name);
  Print(flags.keep && !client.json ? fmt::format("{}The table {} is kept.\n", report, name)
                                   : report);
}

}  // namespace cr::cli
