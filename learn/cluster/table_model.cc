#include <algorithm>
#include <cmath>
#include <mutex>
#include <random>
#include <utility>

#include <chainring/chainring.h>
#include <fmt/core.h>

#include "learn/cluster/group_member.h"
#include "learn/text/text.h"
#include "learn/train/model.h"

namespace cr::learn {
namespace {

using chainring::Delay;
using chainring::InvalidArgument;

constexpr Delay kDefaultDelay = 4;
constexpr chainring::FtrlOptions kDefaultFtrl = {.beta = 1, .l1 = 0, .l2 = 1};
constexpr std::uint32_t kDefaultFactors = 8;
// An exact fit is held as firmly as the steps of this many epochs would leave it.
constexpr float kUsualEpochs = 3;
// A followed folder is a job even if the user names none, so that the same command goes on.
constexpr const char* kFollowGroup = "follow";

// The trainer's own learning rates, chosen for gradients summed over a batch.
double DefaultRate(const TrainOptions& options, const Start& start, bool factors) {
  if (options.updater == "sgd" || options.updater == "adam") return 0.01;
  return factors ? Start().lr : start.lr;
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
  TableModel(chainring::Client& client, TrainOptions options, NoticeCallback notice = {},
             const std::atomic<bool>* stop = nullptr)
      : client_(client), options_(std::move(options)), notice_(std::move(notice)), stop_(stop) {}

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

  bool Prepare(const Schema& schema, const Start& start) override {
    // The first rows may have been long in coming, and another process may have made the table.
    const bool absent = !table_ && !OpenToTrain();
    if (absent) {
      Create(schema, start);
      // Another process may have made it after all, with another delay.
      CheckSettings();
    }
    const std::optional<Schema> stored = StoredSchema();
    if (stored && stored != schema && options_.group.empty()) {
      Refuse("was just given other input settings by another job");
    }
    if (!stored) table_->Configure({.attributes = ToAttributes(schema, Kind())});
    if (!options_.lr && !options_.delay) return absent;
    // Unlike Configure, opening leaves a schedule alone when a restarted worker repeats its flags.
    chainring::Updater updater{table_->Settings().updater.name};
    if (options_.lr) updater.settings["lr"] = *options_.lr;
    table_ = client_.Table(options_.table,
                           {.dim = table_->Dim(), .updater = updater, .delay = options_.delay});
    return absent;
  }

  void SetBias(float bias) override {
    const bool tuned =
        options_.updater.value_or("ftrl") == "ftrl" || StoredSchema()->loss != Loss::kLogistic;
    if (!tuned || options_.lr == 0) return;
    std::vector<float> row(table_->Dim());
    row[0] = bias;
    table_->Set({&kBiasKey, 1}, row).Wait();
  }

  Scales StoredScales() override { return ScalesIn(table_->Settings().attributes, options_.table); }
  void AddScales(const Scales& scales) override {
    table_->Configure({.attributes = ToAttributes(scales)});
  }

  // Set makes FTRL forget its gradients, and the next rows would then move each weight as far as if
  // nothing were known. So each weight is set one step short, and the push that takes that step
  // also leaves the right sum of squares.
  void Replace(const Fit& fit) override {
    const std::map<std::string, double> ftrl = table_->Settings().updater.settings;
    std::vector<float> before(fit.keys.size());
    std::vector<float> gradient(fit.keys.size());
    for (std::size_t i = 0; i < fit.keys.size(); ++i) {
      const float size = std::sqrt(kUsualEpochs * fit.squared_gradients[i]);
      // The signs alternate, so that scores are about right between the two writes.
      gradient[i] = i % 2 == 0 ? size : -size;
      const double step = gradient[i] / ((ftrl.at("beta") + size) / ftrl.at("lr") + ftrl.at("l2"));
      before[i] = static_cast<float>(fit.weights[i] + step);
    }
    const std::unique_ptr<Member> member =
        JoinGroup(client_, *table_, {NewGroupName(), chainring::JoinOptions(), notice_});
    table_->Set(fit.keys, before).Wait();
    member->Push({fit.keys, gradient});
    member->Finish();
  }

  std::uint32_t AdmitAfter() override { return table_->Settings().retention.admit_after; }

  bool StepsShrink() override {
    const std::string name = table_->Settings().updater.name;
    return name == chainring::Ftrl().name || name == chainring::AdaGrad().name;
  }

  std::uint32_t Factors() override { return table_->Dim() - 1; }

  std::unique_ptr<Member> Join(std::uint32_t rank, std::uint32_t size) override {
    // A named group starts with its first worker, and all others join late.
    if (!options_.group.empty() || options_.follow) {
      return JoinGroup(
          client_, *table_,
          {options_.group.empty() ? kFollowGroup : options_.group, std::nullopt, notice_, stop_});
    }
    return JoinGroup(client_, *table_,
                     {group_, chainring::JoinOptions{.size = size, .rank = rank}, notice_, stop_});
  }

  void Pull(std::span<const std::uint64_t> keys, std::span<float> weights) override {
    max_age_ ? table_->Pull(keys, weights, *max_age_) : table_->Pull(keys, weights);
  }

  // Throws NotFound.
  void OpenToRead(std::optional<chainring::Seconds> max_age) {
    Open();
    if (max_age) max_age_.emplace(*max_age);
  }

 private:
  bool WantsFactors() const { return options_.model == "fm" || options_.factors; }
  std::string Kind() { return Factors() > 0 ? "fm" : "lr"; }

  void Create(const Schema& schema, const Start& start) {
    const bool fm = WantsFactors();
    chainring::TableOptions table = {.dim = fm ? 1 + options_.factors.value_or(kDefaultFactors) : 1,
                                     .dense_size = 0,
                                     .updater = NewUpdater(options_),
                                     .delay = options_.delay,
                                     .attributes = ToAttributes(schema, fm ? "fm" : "lr"),
                                     .filters = options_.filters,
                                     .retention = options_.retention,
                                     .default_lr = DefaultRate(options_, start, fm),
                                     .default_delay = kDefaultDelay,
                                     .dtype = options_.dtype};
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
    if (!trained && Factors() > 0 &&
        table_->Settings().initializer.kind == chainring::Initializer::Kind::kConstant) {
      Refuse("starts all its factors at one constant, from which they cannot be learned");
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
    if (options_.dtype) client_.Table(options_.table, {.dtype = options_.dtype});
  }

  [[noreturn]] void Refuse(const std::string& reason) const {
    throw InvalidArgument(
        fmt::format("table {} {}; use another --table", Quoted(options_.table), reason));
  }

  chainring::Client& client_;
  const TrainOptions options_;
  const NoticeCallback notice_;
  const std::atomic<bool>* const stop_;
  const std::string group_ = NewGroupName();
  std::optional<chainring::Table> table_;
  std::optional<chainring::MaxAge> max_age_;
};

}  // namespace

std::optional<Loss> StoredLoss(chainring::Client& client, const std::string& table) {
  try {
    const auto schema = FromAttributes(client.OpenTable(table).Settings().attributes, table);
    return schema ? std::optional(schema->loss) : std::nullopt;
  } catch (const chainring::NotFound&) {
    return std::nullopt;
  }
}

TrainReport Train(chainring::Client& client, const TrainOptions& options,
                  const ProgressCallback& progress, const NoticeCallback& notice,
                  const std::atomic<bool>* stop) {
  CheckTrainOptions(options);
  std::mutex mutex;
  const NoticeCallback in_turns = [&](const std::string& line) {
    const std::lock_guard lock(mutex);
    if (notice) notice(line);
  };
  TableModel model(client, options, in_turns, stop);
  if (model.OpenToTrain() && notice) {
    notice(fmt::format("table {} exists; training on in it", Quoted(options.table)));
  }
  return TrainModel(model, options, progress, in_turns, stop);
}

PredictReport Predict(chainring::Client& client, const PredictOptions& options,
                      const ProbabilityCallback& emit, const NoticeCallback& notice,
                      const std::atomic<bool>* stop) {
  TableModel model(client, {.table = options.table});
  model.OpenToRead(options.max_age);
  return PredictWithModel(model, options, emit, notice, stop);
}

EvaluateReport Evaluate(chainring::Client& client, const PredictOptions& options,
                        const NoticeCallback& notice, const std::atomic<bool>* stop) {
  TableModel model(client, {.table = options.table});
  model.OpenToRead(options.max_age);
  return EvaluateModel(model, options, notice, stop);
}

}  // namespace cr::learn
