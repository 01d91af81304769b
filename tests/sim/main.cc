// Runs the simulator. See docs/architecture.md.

#include <unistd.h>

#include <charconv>
#include <csignal>
#include <cstdio>

#include "core/base/log.h"
#include "core/base/probe.h"
#include "core/map/map_codec.h"
#include "tests/sim/nemesis.h"
#include "tests/sim/workload.h"

namespace cr::sim {
namespace {

constexpr const char* kUsage =
    "usage: chainring_sim FIRST COUNT   run COUNT seeds from FIRST on\n"
    "       chainring_sim scale         run 200 servers and 200 workers\n"
    "CHAINRING_LOG=info shows the faults and the manager's decisions.\n";

// Below this many seeds, some rare path may well go unreached.
constexpr std::uint64_t kSeedsThatReachEveryPath = 2000;
constexpr std::uint64_t kReplayEvery = 25;

std::string abort_note;

void OnAbort(int /*signal*/) {
  [[maybe_unused]] const ssize_t written =
      write(STDERR_FILENO, abort_note.data(), abort_note.size());
}

ClusterOptions ChooseCluster(Random& random, bool sequential) {
  const std::uint32_t replicas = random.Pick({1U, 2U, 3U, 3U, 3U, 4U});
  ClusterOptions options{
      .seed = random.Bits(),
      .servers = replicas + random.Pick({0U, 0U, 1U, 2U}),
      .threads = random.Pick({1U, 1U, 2U}),
      .zones = random.Pick({0U, 0U, 2U, 3U}),
      .settings = {.arcs = random.Pick({1U, 2U, 4U, 4U, 8U}),
                   .replicas = replicas,
                   .min_copies = random.OneIn(3) ? random.Between(1, replicas) : (replicas + 1) / 2,
                   .durability = random.Pick({Durability::kAsync, Durability::kLog,
                                              Durability::kFsync, Durability::kFsync}),
                   .flush_interval = random.Pick<Duration>({20ms, 1s}),
                   .failure_timeout = 300ms,
                   .copy_bytes_per_second = random.Pick({20'000U, 1'000'000'000U})},
      .rebuild_after = random.Pick<Duration>({10ms, 500ms}),
      .world = {.latency_max = random.Pick<Duration>({100us, 1ms}), .tick = 25ms},
      .tuning = {.page_bytes = random.Pick({32U, 4096U}),
                 .fragment_bytes = random.Pick({64U, 4096U, 4096U}),
                 .log_bytes_min = random.Pick({1024U, 8192U, 1'000'000U}),
                 .held_bytes_max = random.OneIn(8) ? 1000U : 1'000'000'000U}};
  options.tuning.overage_bytes_max = 0;
  options.tuning.unread_bytes_max = 4 * options.tuning.held_bytes_max;
  if (options.seed % 4 == 0) options.tuning.earlier_rows_bytes_max = 300;
  // P5 holds while no worker is lost.
  options.client.session_timeout = sequential ? 1000s : random.Pick<Duration>({600ms, 2s});
  options.client.slice_bytes_max = random.Pick({0U, 64U});
  options.client.credit_slices = random.Pick({2U, 128U});
  options.tuning.tombstones_min = random.Pick({1U, 1000U});
  if (random.OneIn(8)) options.free_bytes = 256 << 10;
  options.memory_wavers = random.OneIn(2);
  options.tuning.cold_batch_bytes = random.Pick({1U, 2'000U, 1'000'000U});
  options.tuning.hot_bytes_min = random.Pick({0U, 40U});
  options.tuning.missed_bytes_min = random.Pick({2'000U, 1'000'000U});
  if (random.OneIn(2)) return options;

  options.filters = {.keys = !random.OneIn(4), .zeros = random.OneIn(2), .lz4 = random.OneIn(2)};
  // These lose nothing of the small whole numbers that the workloads count with.
  if (random.OneIn(3)) options.filters.push = options.filters.pull = Precision::kFp16;
  if (random.OneIn(3)) options.filters.push_threshold = options.filters.pull_threshold = 0.5;
  options.tuning.kept_pull_bytes_max = random.Pick({0U, 1'000U, 1'000'000U});
  options.tuning.kept_bytes_max = random.Pick({0U, 600U, 1'000'000U});
  options.client.filter_cache_bytes = random.Pick({600U, 1'000'000U});
  return options;
}

GroupOptions ChooseGroup(Random& random) {
  GroupOptions group{.workers = random.Between(1, 3),
                     .steps = random.Between(10, 30),
                     .blocks = random.Pick({1U, 1U, 3U}),
                     .dense = random.OneIn(3),
                     .pause_max = random.Pick<Duration>({100us, 3ms, 30ms}),
                     .mode = random.OneIn(4) ? Mode::kEventual : Mode::kBounded,
                     .delay = random.Pick({0, 1, 4})};
  group.tables = random.Pick({1U, 1U, 3U});
  group.barriers = random.OneIn(3);
  group.comings_and_goings = !group.barriers && group.blocks == 1 && random.OneIn(2);
  return group;
}

void AwaitDone(Cluster& cluster, Workload& workload) {
  if (cluster.world.RunUntil([&] { return workload.Done(); }, 60s)) return;
  throw Violation("no progress after healing\n" + workload.Explain() + cluster.Describe());
}

// Returns the run's trace.
std::uint64_t RunSeed(std::uint64_t seed, Tally& tally) {
  Random random(seed);
  const bool sequential = random.OneIn(3);
  const ClusterOptions chosen = ChooseCluster(random, sequential);
  Cluster cluster(chosen);
  // Dense rows cannot move to disk, so a server that is often full would refuse them.
  const bool may_be_dense = !chosen.memory_wavers;
  GroupOptions options = ChooseGroup(random);
  options.dense = options.dense && may_be_dense;

  std::vector<std::unique_ptr<Workload>> loads;
  std::vector<Client*> clients;
  std::vector<Client*> mortal;
  const auto add = [&](std::unique_ptr<Workload> load, bool may_die) {
    for (Client* client : load->clients()) {
      clients.push_back(client);
      if (may_die) mortal.push_back(client);
    }
    loads.push_back(std::move(load));
  };
  const std::uint32_t edits = random.Between(5, 20);
  add(EditRows(cluster, edits, random.OneIn(3) && may_be_dense), false);
  add(sequential ? TrainInLockstep(cluster, options) : CountPushes(cluster, options), !sequential);
  if (!sequential && random.OneIn(3))
    add(ShareChunks(cluster, options.workers, random.Between(2, 8)), true);
  if (random.OneIn(2)) {
    const Keeps keeps = random.Pick({Keeps::kAll, Keeps::kRecent, Keeps::kFew});
    add(RetainRows(cluster, random.Between(10, 40), keeps), false);
  }
  if (random.OneIn(3)) {
    const bool dense = random.OneIn(3) && may_be_dense;
    add(ServeRows(cluster, random.Between(10, 40), dense), false);
  }

  // A crash cuts off a server's log and its Disk independently, which must never look like damage.
  const auto causes = [&] { return tally["damage a disk"] + tally["change a server's threads"]; };
  const auto repairs = [] {
    return probe_counts[Raw(Probe::kArcDamaged)] + probe_counts[Raw(Probe::kLogRewritten)];
  };
  const std::uint64_t causes_before = causes();
  const std::uint64_t repairs_before = repairs();

  Nemesis nemesis(cluster, clients, mortal, tally);
  const std::size_t tables = cluster.map().tables.size();
  // The manager rightly gives no copy to a server that is full with no row to move out.
  const auto heal = [&] {
    for (Server& server : cluster.servers) server.memory_wavers = false;
    nemesis.Heal();
    for (Server& server : cluster.servers) server.memory_wavers = chosen.memory_wavers;
  };
  try {
    heal();
    for (const auto& load : loads) AwaitDone(cluster, *load);
    // A client may be the first to show a loss, and a server then turn out to hold it back.
    heal();
    for (const auto& load : loads) load->CheckFinal();
  } catch (const Violation& violation) {
    if (nemesis.unwitnessed()) {
      ++tally["runs in which a copy lacked updates that the manager never heard of"];
      return cluster.world.trace();
    }
    // A new table is on the manager's disk alone until a server has stored the map. If it is lost
    // from both, calls on it must fail.
    const bool lost = nemesis.MayLoseMaps() && cluster.map().tables.size() < tables;
    if (!lost || !std::string_view(violation.what()).ends_with(MessageOf(worker::TableGone())))
      throw;
    ++tally["runs that lost a new table with every disk that had it"];
    return cluster.world.trace();
  }

  Require(repairs() == repairs_before || causes() != causes_before,
          "a server repaired a store that no fault had damaged");
  Require(!nemesis.intruded(), "a client of a copied manager reached the live cluster");
  if (RolledBack(cluster.map())) {
    Require(nemesis.MayRollBack(), "a rollback, though no fault could have lost anything");
    ++tally["runs with a rollback"];
  }
  cluster.RequireEqualReplicas();
  if (RolledBack(cluster.map())) {
    // The old sessions have ended, so it takes a new one to show that the cluster works.
    const std::unique_ptr<Workload> fresh = EditRows(cluster, 2, false);
    AwaitDone(cluster, *fresh);
  }
  return cluster.world.trace();
}

int RunSeeds(std::uint64_t first, std::uint64_t count) {
  Tally tally;
  std::uint64_t failed = 0;
  for (std::uint64_t seed = first; seed < first + count; ++seed) {
    abort_note = fmt::format("seed {} aborted\n", seed);
    try {
      const std::uint64_t trace = RunSeed(seed, tally);
      Tally unused;
      Require(count == 1 || seed % kReplayEvery != 0 || RunSeed(seed, unused) == trace,
              "it does not replay exactly");
    } catch (const Violation& violation) {
      fmt::print("seed {}: {}\n", seed, violation.what());
      std::fflush(stdout);
      ++failed;
    }
  }

  fmt::print("Faults:\n");
  for (const auto& [name, times] : tally) fmt::print("{:>10}  {}\n", times, name);
  fmt::print("Rare paths reached:\n");
  bool all_reached = true;
  for (std::size_t i = 0; i < kProbeNames.size(); ++i) {
    fmt::print("{:>10}  {}\n", probe_counts[i].load(), kProbeNames[i]);
    all_reached = all_reached && probe_counts[i] > 0;
  }
  fmt::print("seeds: {} passed, {} failed\n", count - failed, failed);
  if (count >= kSeedsThatReachEveryPath && !all_reached) {
    fmt::print("some path was never reached\n");
    return 1;
  }
  return failed == 0 ? 0 : 1;
}

// Counts the manager's frames while `phase` runs.
void MeasureManager(Cluster& cluster, std::string_view name, const std::function<void()>& phase) {
  std::uint64_t frames = 0;
  std::uint64_t bytes = 0;
  cluster.world.tap = [&](Machine from, Machine to, const Frame& frame) {
    if (from != cluster.manager.machine && to != cluster.manager.machine) return;
    ++frames;
    bytes += frame.header.size();
  };
  const Duration start = cluster.world.now();
  phase();
  cluster.world.tap = nullptr;
  const double seconds = std::chrono::duration<double>(cluster.world.now() - start).count();
  fmt::print(
      "{}: the manager sent or received {} frames, {} bytes, in {:.2f} s ({:.0f} frames/s)\n", name,
      frames, bytes, seconds, static_cast<double>(frames) / seconds);
  std::fflush(stdout);
}

int RunAtScale() {
  Cluster cluster({.servers = 200,
                   .settings = {.arcs = 2048},
                   .rebuild_after = 100ms,
                   .world = {.tick = 50ms}});
  const std::unique_ptr<Workload> group = CountPushes(
      cluster, {.workers = 200, .steps = 3, .keys = 64, .pause_max = 600ms, .delay = 1});
  fmt::print("the map of 200 servers, 2048 arcs and 200 workers takes {} bytes\n",
             EncodeUpdate({}, cluster.map()).size());
  MeasureManager(cluster, "training", [&] { cluster.world.RunFor(300ms); });
  MeasureManager(cluster, "a server dies and is rebuilt", [&] {
    cluster.servers[17].Crash();
    cluster.AwaitHealthy();
  });
  MeasureManager(cluster, "the workers finish", [&] { AwaitDone(cluster, *group); });
  group->CheckFinal();
  fmt::print("nothing was lost or doubled\n");
  return 0;
}

bool Parse(std::string_view text, std::uint64_t& number) {
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end();
}

int Main(const std::vector<std::string_view>& arguments) {
  SetDefaultLogLevel(LogLevel::kOff);
  std::signal(SIGABRT, OnAbort);
  if (arguments.size() == 1 && arguments[0] == "scale") return RunAtScale();
  std::uint64_t first = 0;
  std::uint64_t count = 0;
  if (arguments.size() == 2 && Parse(arguments[0], first) && Parse(arguments[1], count))
    return RunSeeds(first, count);
  std::fputs(kUsage, stderr);
  return 2;
}

}  // namespace
}  // namespace cr::sim

int main(int argc, char** argv) {
  try {
    return cr::sim::Main({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
