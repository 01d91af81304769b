#include <algorithm>
#include <cstring>

#include "server/rows/rows.h"
#include "tests/sim/workload.h"

namespace cr::sim {
namespace {

constexpr std::uint32_t kDim = 3;

// One rank's part in one step, from the reference run.
struct Move {
  std::vector<Key> keys;
  std::vector<float> weights;
  std::vector<float> gradient;
};

bool SameBits(const std::vector<float>& a, const std::vector<float>& b) {
  return a.size() == b.size() &&
         (a.empty() || std::memcmp(a.data(), b.data(), a.size() * sizeof(float)) == 0);
}

class LockstepWorkload final : public Workload {
 public:
  LockstepWorkload(Cluster& cluster, const GroupOptions& options)
      : cluster_(cluster),
        random_(cluster.world.random().Bits()),
        options_(options),
        space_(options, random_),
        table_(cluster.CreateTable(
            {.dim = kDim,
             .dense_size = options.dense ? options.keys : 0,
             .updater = {random_.Pick<const char*>({"adam", "adagrad", "ftrl"}), {{"lr", 0.3}}},
             .initializer = {InitializerKind::kUniform, -1, 1},
             .seed = random_.Bits(),
             .mode = Mode::kSequential})),
        ranks_(options.workers),
        all_set_rates_(random_.OneIn(2)) {
    RunReference();
    for (std::uint32_t number = 0; number < options.workers; ++number) {
      Rank& rank = ranks_[number];
      rank.client = &cluster.AddClient();
      cluster.AwaitOk(*rank.client, rank.client->node().connected());
      rank.worker = rank.client->node().Join({"lockstep", options.workers, number});
      Then(rank, rank.worker->joined(), [this, &rank] { Step(rank); });
    }
    for (const Rank& rank : ranks_) cluster.AwaitOk(*rank.client, rank.worker->joined());
  }

  bool Done() const override {
    return std::all_of(ranks_.begin(), ranks_.end(), [](const Rank& rank) { return rank.over; });
  }

  std::string Explain() override {
    std::string text;
    for (Rank& rank : ranks_) {
      if (!rank.over)
        text += fmt::format("a rank at step {}: {}\n", rank.steps,
                            rank.client->node().Explain(*rank.waiting));
    }
    return text;
  }

  void CheckFinal() override {
    const std::vector<float> rows = cluster_.Pull(table_, space_.keys());
    Require(RolledBack(cluster_.map()) || SameBits(rows, final_),
            "the sequential table ends with other bits");
  }

  std::vector<Client*> clients() override {
    std::vector<Client*> all;
    all.reserve(ranks_.size());
    for (Rank& rank : ranks_) all.push_back(rank.client);
    return all;
  }

 private:
  struct Rank {
    Client* client = nullptr;
    std::shared_ptr<worker::GroupWorker> worker;
    std::vector<Move> moves;
    std::uint32_t steps = 0;
    worker::OpPtr waiting;
    bool has_rate = false;  // Of the step that it is about to take.
    bool over = false;
  };

  // One store of rows and one loop. Gradients span many magnitudes, so the order of a sum shows.
  void RunReference() {
    const std::unique_ptr<server::Rows> rows =
        server::Rows::Create(*cluster_.map().Find(table_), Ring(1), {});
    const auto pull = [&](const std::vector<Key>& keys) {
      std::vector<float> weights(keys.size() * kDim);
      if (!keys.empty()) rows->Pull(Keys::List(keys), weights.data());
      return weights;
    };
    UpdaterSpec updater = cluster_.map().Find(table_)->updater;
    for (std::uint32_t step = 0; step < options_.steps; ++step) {
      std::map<Key, std::vector<float>> sums;
      for (Rank& rank : ranks_) {
        // Some ranks run out of input early.
        if (rank.moves.size() < step || (step > options_.steps / 2 && random_.OneIn(16))) continue;
        Move& move = rank.moves.emplace_back(
            Move{space_.KeysAt(space_.Choose(step % options_.blocks, random_))});
        move.weights = pull(move.keys);
        for (std::size_t i = 0; i < move.weights.size(); ++i) {
          move.gradient.push_back((move.weights[i] - 0.3F) *
                                  static_cast<float>(1U << random_.Below(12)));
          std::vector<float>& sum = sums[move.keys[i / kDim]];
          if (sum.size() < kDim) {
            sum.push_back(move.gradient[i]);
          } else {
            sum[i % kDim] += move.gradient[i];
          }
        }
      }
      // Rank 0 may be the only one to set rates, so they stay once it has finished.
      if (ranks_[0].moves.size() > step && random_.OneIn(4)) {
        updater.settings["lr"] = rates_[step] = 0.05 * random_.Between(1, 10);
        rows->Reconfigure(updater);
      }
      for (const auto& [key, sum] : sums) rows->Update(Keys::List({&key, 1}), sum.data());
    }
    final_ = pull(space_.keys());
  }

  static bool Survives(Rank& rank, const Status& status) {
    Require(status.ok() || RolledBack(rank.client->map()), "a rank failed: {}", MessageOf(status));
    rank.over = rank.over || !status.ok();
    return !rank.over;
  }

  template <typename Next>
  void Then(Rank& rank, const worker::OpPtr& op, Next next) {
    rank.waiting = op;
    rank.client->node().Then(*op, [&rank, next](const Status& status) {
      if (Survives(rank, status)) next();
    });
  }

  void Step(Rank& rank) {
    if (rank.steps == rank.moves.size()) {
      Then(rank, rank.worker->Finish(), [&rank] { rank.over = true; });
      return;
    }
    const bool sets_rate =
        rates_.contains(rank.steps) && (all_set_rates_ || &rank == ranks_.data());
    if (sets_rate && !std::exchange(rank.has_rate, true)) {
      const worker::TableChange change{.lr = rates_.at(rank.steps)};
      return Then(rank, rank.client->node().BeforeChange(table_, change), [this, &rank, change] {
        Then(rank, rank.client->node().ConfigureTable(table_, change),
             [this, &rank] { Step(rank); });
      });
    }
    rank.has_rate = false;
    const std::uint32_t step = rank.steps++;
    const Move& move = rank.moves[step];
    const auto push = [this, &rank, &move, step] {
      rank.client->Write(table_, move.keys, move.gradient, rank.worker.get());
      if (!Survives(rank, space_.EndIteration(*rank.client, *rank.worker, table_,
                                              step % options_.blocks)))
        return;
      rank.client->Later(random_.UpTo(options_.pause_max), [this, &rank] { Step(rank); });
    };
    // A rank need not wait for its pull before it pushes, and so may run far ahead.
    const bool hasty = random_.OneIn(3);
    const worker::ReadPtr op = rank.client->Pull(table_, move.keys, rank.worker.get());
    Then(rank, op, [op, &move, step, hasty, push] {
      Require(SameBits(op->rows, move.weights), "a sequential pull at step {} has other bits",
              step);
      if (!hasty) push();
    });
    if (hasty) push();
  }

  Cluster& cluster_;
  Random random_;
  const GroupOptions options_;
  const KeySpace space_;
  const TableId table_;
  std::vector<Rank> ranks_;
  const bool all_set_rates_;
  std::map<std::uint32_t, double> rates_;  // By the step from which each holds.
  std::vector<float> final_;
};

}  // namespace

std::unique_ptr<Workload> TrainInLockstep(Cluster& cluster, const GroupOptions& options) {
  return std::make_unique<LockstepWorkload>(cluster, options);
}

}  // namespace cr::sim
