// The order of one thread's calls through the public classes, against a model of one row.
// tests/sim/calls/order_scenarios_test.cc does the same under faults.

#include <fmt/core.h>

#include <optional>

#include "tests/worker/sdk_fixture.h"
#include "worker/api/scan.h"
#include "worker/api/transfer.h"

namespace chainring {
namespace {

using Row = std::optional<float>;

class CapturedRow final : public cr::worker::CaptureSink {
 public:
  explicit CapturedRow(const Table& table) : table_(cr::worker::IdOf(table)) {}

  void Begin(cr::ArcId /*arc*/) override {}
  void Add(cr::ArcId /*arc*/, cr::TableId table, const cr::worker::Page& page) override {
    if (table == table_) row = page.values()[0];
  }
  void End(cr::ArcId /*arc*/) override {}

  Row row;

 private:
  cr::TableId table_;
};

// A new client each time, so that its first write has yet to open a session.
class Program {
 public:
  Program(const LocalCluster& cluster, const std::string& name, Delay delay)
      : client_(ConnectTo(cluster)),
        table_(client_.Table(name, {.updater = Sgd({.lr = 1}), .delay = delay})),
        worker_(client_.Join(name)),
        since_(cr::worker::BeginExport(table_)) {
    Call("worker's push", 64);
    worker_.Flush();
  }

  void Call(const std::string& call, float value) {
    if (call == "set") {
      writes_.push_back(table_.Set(key_, Floats{row_.emplace(100 * value)}));
    } else if (call == "erase") {
      row_.reset();
      writes_.push_back(table_.Erase(key_));
    } else if (call.ends_with("push")) {
      row_ = row_.value_or(0) - rate_ * value;
      writes_.push_back(call == "push" ? table_.Push(key_, Floats{value})
                                       : worker_.Push(table_, key_, Floats{value}));
      if (call != "push") worker_.NextIteration();
    } else if (call.ends_with("pull")) {
      pulls_.emplace_back(call == "pull" ? table_.PullAsync(key_) : worker_.PullAsync(table_, key_),
                          row_.value_or(0));
    } else if (call == "configure") {
      rate_ = value / 8;
      table_.Configure({.lr = rate_});
    } else if (call == "open with a rate") {
      rate_ = value / 16;
      client_.Table(table_.Name(), {.updater = Sgd({.lr = rate_})});
    } else if (call == "drop") {
      client_.DropTable(table_.Name());
      dropped_ = true;
    } else {
      EXPECT_EQ(Read(call), row_);
    }
  }

  void Check() {
    for (const Pending& write : writes_) EXPECT_NO_THROW(write.Wait());
    for (const auto& [pull, expected] : pulls_) EXPECT_EQ(pull.Wait()[0], expected);
    if (dropped_) return;
    EXPECT_THAT(table_.Pull(key_), ElementsAre(row_.value_or(0)));
    client_.DropTable(table_.Name());
  }

 private:
  Row Read(const std::string& call) {
    CapturedRow captured(table_);
    const auto take = [&](const cr::worker::RowBatch& batch) {
      if (!batch.keys.empty()) captured.row = batch.values[0];
      return true;
    };
    if (call == "snapshot") {
      cr::worker::CaptureArcs(client_, captured);
    } else {
      EXPECT_EQ(cr::worker::ScanPages(table_, cr::kAllKeys, call == "export" ? since_ : 0, take),
                cr::Ok());
    }
    return captured.row;
  }

  const Keys key_{4};
  Client client_;
  Table table_;
  Worker worker_;
  std::uint32_t since_;
  std::vector<Pending> writes_;
  std::vector<std::pair<PendingRows, float>> pulls_;
  Row row_;
  float rate_ = 1;
  bool dropped_ = false;
};

using Order = SharedCluster;

TEST_F(Order, EveryPairOfCallsTakesEffectInTheOrderMade) {
  const std::vector<std::string> calls{
      "set",    "erase",    "push",      "worker's push",    "pull", "worker's pull", "scan",
      "export", "snapshot", "configure", "open with a rate", "drop"};
  int programs = 0;
  for (const bool sequential : {false, true}) {
    for (const std::string& first : calls) {
      for (const std::string& second : calls) {
        if (first == "drop" || (sequential && (first == "push" || second == "push"))) continue;
        SCOPED_TRACE(fmt::format("{}, and then {}; sequential: {}", first, second, sequential));
        Program program(*cluster_, name_ + std::to_string(++programs),
                        sequential ? Delay::Sequential() : Delay(0));
        program.Call(first, 1);
        program.Call(second, 4);
        program.Check();
      }
    }
  }
}

// The ranks share a client, and only the one with no rows sets the rate.
TEST_F(Order, EachRoundHasTheRateThatWasSetInItsIteration) {
  constexpr int kSteps = 20;
  const Table table = client_.Table(name_, {.dense_size = 3,
                                            .updater = Sgd({.lr = 1}),
                                            .delay = Delay::Sequential(),
                                            .filters = ParseFilters("keys,lz4")});
  InParallel(2, [&](std::uint32_t rank) {
    Worker worker = client_.Join(name_, {.size = 2, .rank = rank});
    worker.Pull(table, Keys{0});
    for (int step = 0; step < kSteps; ++step) {
      if (rank == 0) table.Configure({.lr = 1 << step});
      if (rank == 1) worker.PushRange(table, 0, Floats(3, -1));
      worker.NextIteration();
    }
    worker.Finish();
  });
  EXPECT_EQ(table.PullRange(0, 3), Floats(3, (1 << kSteps) - 1));
}

}  // namespace
}  // namespace chainring
