// The only file of this folder that calls the SDK.
#include <algorithm>
#include <deque>
#include <random>
#include <utility>

#include <chainring/chainring.h>
#include <chainring/job.h>
#include <fmt/core.h>

#include "learn/text/text.h"
#include "learn/train/model.h"

namespace cr::learn {
namespace {

using chainring::Delay;
using chainring::InvalidArgument;

constexpr Delay kDefaultDelay = 4;
constexpr chainring::FtrlOptions kDefaultFtrl = {.beta = 1, .l1 = 0, .l2 = 1};
constexpr std::uint32_t kDefaultFactors = 8;
// Factors that all start at zero have no gradient.
constexpr double kInitialDeviation = 0.03;

class JobSchedule final : public Schedule {
 public:
  JobSchedule(chainring::Worker& worker, const chainring::Table& table) : job_(worker, table) {}

  void Offer(std::span<const Input> inputs) override { job_.Offer(inputs); }
  void ForgetAllBut(std::span<const std::string> names) override { job_.ForgetAllBut(names); }
  std::optional<Chunk> Take() override { return job_.Take(); }
  void Done(const Chunk& chunk) override { job_.Done(chunk); }
  Progress GetProgress() const override { return job_.GetProgress(); }

 private:
  chainring::Job job_;
};

class GroupMember final : public Model::Member {
 public:
  GroupMember(chainring::Worker worker, chainring::Table table, bool named)
      : worker_(std::move(worker)), table_(std::move(table)) {
    if (named) schedule_.emplace(worker_, table_);
  }

  void Pull(std::span<const std::uint64_t> keys, std::span<float> weights) override {
    worker_.Pull(table_, keys, weights);
  }

  void PullWhile(std::span<const std::uint64_t> keys, std::span<float> weights,
                 const std::function<void()>& meanwhile) override {
    const chainring::PendingRows pull = worker_.PullAsync(table_, keys);
    meanwhile();
    const std::span<const float> rows = pull.Wait();
    std::copy(rows.begin(), rows.end(), weights.begin());
  }

  void Push(std::span<const std::uint64_t> keys, std::span<const float> gradient) override {
    // A refusal must end the run now, and not at the end of a stream that has none.
    for (; !pushes_.empty() && pushes_.front().Done(); pushes_.pop_front()) pushes_.front().Wait();
    pushes_.push_back(worker_.Push(table_, keys, gradient));
    worker_.NextIteration();
  }

  void Finish() override {
    worker_.Finish();
    for (const chainring::Pending& push : pushes_) push.Wait();
  }

  void Suspend() override {
    if (!std::exchange(suspended_, true)) worker_.Suspend();
  }
  void Resume() override {
    if (std::exchange(suspended_, false)) worker_.Resume();
  }
  Schedule* schedule() override { return schedule_ ? &*schedule_ : nullptr; }

 private:
  chainring::Worker worker_;
  chainring::Table table_;
  std::deque<chainring::Pending> pushes_;
  std::optional<JobSchedule> schedule_;
  bool suspended_ = false;
};

// The trainer's own learning rates, chosen for gradients summed over a batch.
double DefaultRate(const TrainOptions& options) {
  return options.updater == "sgd" || options.updater == "adam" ? 0.01 : 0.1;
}

chainring::Updater NewUpdater(const TrainOptions& options) {
  if (options.updater == "sgd") return chainring::Sgd({.lr = options.lr});
  if (options.updater == "adagrad") return chainring::AdaGrad({.lr = options.lr});
  if (options.updater == "adam") return chainring::Adam({.lr = options.lr});
  return chainring::Ftrl({.lr = options.lr,
                          .beta = options.beta ? options.beta : kDefaultFtrl.beta,
                          .l1 = options.l1 ? options.l1 : kDefaultFtrl.l1,
                          .l2 = options.l2 ? options.l2 : kDefaultFtrl.l2});
}

std::string NewGroupName() {
  std::random_device random;
  return fmt::format("train-{:08x}{:08x}", random(), random());
}

class TableModel final : public Model {
 public:
  TableModel(chainring::Client& client, TrainOptions options)
      : client_(client), options_(std::move(options)) {}

  // Throws NotFound.
  void Open() {
    table_ = client_.OpenTable(options_.table);
    const chainring::TableSettings settings = table_->Settings();
    if (settings.dense_size != 0) Refuse("cannot be a model, which is sparse");
    // The number of factors follows from dim, so the two must agree.
    const auto kind = settings.attributes.find("model");
    if (StoredSchema() && kind->second != Kind()) {
      Refuse(fmt::format("has dim {}, and so cannot be the model {} that its attributes name",
                         settings.dim, Quoted(kind->second)));
    }
  }

  // Returns false if there is no such table, and throws if it cannot be trained as the options say.
  bool OpenToTrain() {
    try {
      Open();
    } catch (const chainring::NotFound&) {
      return false;
    }
    CheckKind();
    CheckSettings();
    return true;
  }

  std::optional<Schema> StoredSchema() override {
    if (!table_) return std::nullopt;
    return FromAttributes(table_->Settings().attributes, options_.table);
  }

  bool Sequential() override {
    return (table_ ? table_->Settings().delay : options_.delay) == Delay::Sequential();
  }

  void Prepare(const Schema& schema) override {
    // The first rows may have been long in coming, and another process may have made the table.
    if (!table_ && !OpenToTrain()) {
      Create(schema);
      // Another process may have made it after all, with another delay.
      CheckSettings();
    }
    const std::optional<Schema> stored = StoredSchema();
    if (stored && stored != schema && options_.group.empty()) {
      Refuse("was just given other input settings by another job");
    }
    if (!stored) table_->Configure({.attributes = ToAttributes(schema, Kind())});
    if (!options_.lr && !options_.delay) return;
    // Unlike Configure, opening leaves a schedule alone when a restarted worker repeats its flags.
    chainring::Updater updater{table_->Settings().updater.name};
    if (options_.lr) updater.settings["lr"] = *options_.lr;
    table_ = client_.Table(options_.table,
                           {.dim = table_->Dim(), .updater = updater, .delay = options_.delay});
  }

  bool StepsShrink() override {
    const std::string name = table_->Settings().updater.name;
    return name == chainring::Ftrl().name || name == chainring::AdaGrad().name;
  }

  std::uint32_t Factors() override { return table_->Dim() - 1; }

  std::unique_ptr<Member> Join(std::uint32_t rank, std::uint32_t size) override {
    // A named group starts with its first worker, and all others join late.
    const bool named = !options_.group.empty();
    return std::make_unique<GroupMember>(
        named ? client_.Join(options_.group) : client_.Join(group_, {.size = size, .rank = rank}),
        *table_, named);
  }

  void Pull(std::span<const std::uint64_t> keys, std::span<float> weights) override {
    table_->Pull(keys, weights);
  }

 private:
  bool WantsFactors() const { return options_.model == "fm" || options_.factors; }
  std::string Kind() { return Factors() > 0 ? "fm" : "lr"; }

  void Create(const Schema& schema) {
    const bool fm = WantsFactors();
    chainring::TableOptions table = {.dim = fm ? 1 + options_.factors.value_or(kDefaultFactors) : 1,
                                     .dense_size = 0,
                                     .updater = NewUpdater(options_),
                                     .delay = options_.delay,
                                     .attributes = ToAttributes(schema, fm ? "fm" : "lr"),
                                     .filters = options_.filters,
                                     .retention = options_.retention,
                                     .default_lr = DefaultRate(options_),
                                     .default_delay = kDefaultDelay};
    if (fm) {
      table.initializer = chainring::Normal(0, kInitialDeviation);
      table.seed = options_.seed;
    }
    table_ = client_.Table(options_.table, table);
  }

  void CheckKind() {
    const bool trained = StoredSchema().has_value();
    if (!trained && Factors() > 0 && !WantsFactors()) {
      Refuse("cannot be a logistic model, which has dim 1; with --model fm it has more");
    }
    if (options_.model == "lr" ? Factors() > 0 : WantsFactors() && Factors() == 0) {
      Refuse(fmt::format("is for --model {}, which cannot change", Kind()));
    }
    if (options_.factors && *options_.factors != Factors()) {
      Refuse(fmt::format("has {} factors, which --factors cannot change", Factors()));
    }
    using Start = chainring::Initializer::Kind;
    const Start start = table_->Settings().initializer.kind;
    if (!trained && Factors() > 0 && start != Start::kUniform && start != Start::kNormal) {
      Refuse("has no random initializer, without which factors cannot be learned");
    }
  }

  void CheckSettings() {
    const chainring::TableSettings settings = table_->Settings();
    if (settings.updater.name == chainring::Sum().name ||
        settings.updater.name == chainring::Assign().name) {
      Refuse(fmt::format("has the updater {}, which takes no gradients", settings.updater.name));
    }
    const bool sequential = settings.delay == Delay::Sequential();
    if (sequential) CheckNotShared(options_, "the sequential table " + Quoted(options_.table));
    if (options_.delay && (*options_.delay == Delay::Sequential()) != sequential) {
      Refuse(fmt::format("is {}sequential, which --delay cannot change", sequential ? "" : "not "));
    }
    if (options_.updater || options_.l1 || options_.l2 || options_.beta) {
      // Opening with them names any difference.
      chainring::Updater given =
          chainring::Ftrl({.beta = options_.beta, .l1 = options_.l1, .l2 = options_.l2});
      given.name = NewUpdater(options_).name;
      client_.Table(options_.table, {.updater = given});
    }
    if (options_.filters) client_.Table(options_.table, {.filters = options_.filters});
    if (options_.retention) client_.Table(options_.table, {.retention = options_.retention});
  }

  [[noreturn]] void Refuse(const std::string& reason) const {
    throw InvalidArgument(
        fmt::format("table {} {}; use another --table", Quoted(options_.table), reason));
  }

  chainring::Client& client_;
  const TrainOptions options_;
  const std::string group_ = NewGroupName();
  std::optional<chainring::Table> table_;
};

}  // namespace

bool HasInputSettings(chainring::Client& client, const std::string& table) {
  try {
    return FromAttributes(client.OpenTable(table).Settings().attributes, table).has_value();
  } catch (const chainring::NotFound&) {
    return false;
  }
}

TrainReport Train(chainring::Client& client, const TrainOptions& options,
                  const ProgressCallback& progress, const NoticeCallback& notice,
                  const std::atomic<bool>* stop) {
  CheckTrainOptions(options);
  TableModel model(client, options);
  if (model.OpenToTrain() && notice) {
    notice(fmt::format("table {} exists; training on in it", Quoted(options.table)));
  }
  return TrainModel(model, options, progress, notice, stop);
}

PredictReport Predict(chainring::Client& client, const PredictOptions& options,
                      const ProbabilityCallback& emit, const NoticeCallback& notice,
                      const std::atomic<bool>* stop) {
  TableModel model(client, {.table = options.table});
  model.Open();
  return PredictWithModel(model, options, emit, notice, stop);
}

}  // namespace cr::learn
