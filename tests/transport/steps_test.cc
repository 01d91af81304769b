// What a benchmark's step costs over verbs. The client and the servers are in this process, so
// each count is for all ends together.

#include <chainring/chainring.h>

#include <algorithm>
#include <random>

#include "membership/manager_process.h"
#include "server/server_process.h"
#include "tests/support/temp_dir.h"
#include "tests/transport/harness.h"

namespace cr::transport {
namespace {

class VerbsSteps : public ::testing::Test {
 protected:
  static constexpr std::uint64_t kSteps = 8;

  void SetUp() override { RequireDevice(host_); }

  // A step pulls `count` keys and then pushes to them. Prints the counts for one, and gives those
  // for kSteps.
  Tally Run(std::size_t count, std::uint32_t dim, std::uint32_t replicas = 1,
            std::uint32_t arcs = 64) {
    const testing::TempDir dir;
    membership::ManagerOptions manager_options{dir / "manager", "127.0.0.1:0"};
    manager_options.config.settings.arcs = arcs;
    manager_options.config.settings.replicas = replicas;
    manager_options.config.settings.min_copies = replicas;
    manager_options.config.settings.durability = Durability::kAsync;
    manager_options.config.settings.failure_timeout = std::chrono::seconds(60);
    const auto manager = Must(membership::ManagerProcess::Start(manager_options));
    std::vector<std::unique_ptr<server::ServerProcess>> servers(replicas);
    for (std::uint32_t i = 0; i < replicas; ++i) {
      servers[i] = Must(server::ServerProcess::Start({dir / std::to_string(i),
                                                      {manager->address()},
                                                      host_ + ":0",
                                                      "",
                                                      Insecure(Kind::kVerbs)}));
    }
    const chainring::Seconds patience{120};
    chainring::Client client =
        chainring::Connect(manager->address(), {.timeout = patience,
                                                .transport = chainring::Transport::kVerbs,
                                                .session_timeout = patience});
    const chainring::Table table = client.Table("steps", {.dim = dim});

    std::vector<chainring::Key> keys(count);
    std::ranges::generate(keys, std::mt19937_64(1));
    const std::vector<float> ones(count * dim, 1);
    float pushes = 0;
    const auto step = [&] {
      EXPECT_EQ(std::ranges::count(table.Pull(keys), pushes++), ones.size());
      table.Push(keys, ones).Wait();
    };
    // A bulk frame registers the arena.
    table.Push(keys, std::vector<float>(ones.size())).Wait();
    step();
    const Tally before = Tally::Now();
    for (std::uint64_t i = 0; i < kSteps; ++i) step();
    const Tally tally = Tally::Now() - before;

    const auto each = [](std::uint64_t total) { return static_cast<double>(total) / kSteps; };
    fmt::print(
        "{} keys x {} floats x {} replicas, a step with its pings: {:.1f} SENDs and {:.1f} READs "
        "in {:.1f} "
        "posts, "
        "{:.1f} signalled; {:.0f} bytes fetched, {:.0f} copied\n",
        count, dim, replicas, each(tally.sends), each(tally.reads), each(tally.posts),
        each(tally.signalled), each(tally.read_bytes), each(tally.copied_bytes));
    return tally;
  }

 private:
  std::string host_;
};

// The push names its pull, and sends no keys. What is copied is headers. The SENDs depend on how
// many pings the time allowed for.
TEST_F(VerbsSteps, Sparse) {
  constexpr std::size_t kPayloadBytes = std::size_t{10000} * (8 + 4 + 4);
  const Tally tally = Run(10000, 1);
  EXPECT_GE(tally.read_bytes, kSteps * kPayloadBytes);
  EXPECT_LE(tally.copied_bytes, kSteps * 32 * kKiB);
  EXPECT_LT(tally.read_bytes, kSteps * (kPayloadBytes + 16 * kKiB));
  EXPECT_LE(tally.reads, kSteps * 10);
}

// With so few arcs, each delta is large enough to be made in the arena. The pull's keys are
// too few for a bulk frame; its answer, the push and the deltas are not.
TEST_F(VerbsSteps, Deltas) {
  constexpr std::size_t kBulkBytes = std::size_t{1024} * (256 + 256 + 4 + 256);
  const Tally tally = Run(1024, 64, 2, 8);
  EXPECT_GE(tally.read_bytes, kSteps * kBulkBytes);
  EXPECT_LE(tally.copied_bytes, kSteps * 32 * kKiB);
}

TEST_F(VerbsSteps, Embed) {
  constexpr std::size_t kPayloadBytes = std::size_t{4096} * (8 + 256 + 256);
  const Tally tally = Run(4096, 64);
  EXPECT_GE(tally.read_bytes, kSteps * kPayloadBytes);
  EXPECT_LE(tally.copied_bytes, kSteps * 32 * kKiB);
  EXPECT_LE(tally.reads, kSteps * 80);
}

}  // namespace
}  // namespace cr::transport
