#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "learn/formats/random.h"
#include "learn/train/predict.h"
#include "learn/train/train.h"
#include "tests/learn/support.h"
#include "tests/support/local_cluster.h"

namespace cr::learn::testing {
namespace {

using chainring::Delay;
using ::testing::HasSubstr;

// Each of four fields has one of ten values, and each value a hidden sign. Only products of signs
// bear on the label.
std::string Pairwise(int rows, std::uint64_t stream) {
  Random random(1, stream);
  std::string text;
  for (int i = 0; i < rows; ++i) {
    std::string features;
    std::array<double, 4> signs = {};
    for (std::size_t field = 0; field < signs.size(); ++field) {
      const std::uint64_t value = random.Below(10);
      signs.at(field) = value % 2 == 0 ? 1 : -1;
      features += " " + std::to_string(10 * field + value) + ":1";
    }
    const double log_odds = 2 * signs[0] * signs[1] - signs[2] * signs[3];
    text += (random.Uniform() * (1 + std::exp(-log_odds)) < 1 ? "1" : "0") + features + "\n";
  }
  return text;
}

class TableModel : public ::testing::Test {
 protected:
  std::vector<float> Predictions(const std::string& table) {
    std::vector<float> all;
    Predict(client_, {.file = test_, .table = table},
            [&](std::span<const float> some) { all.insert(all.end(), some.begin(), some.end()); });
    return all;
  }
  std::string Refused(TrainOptions options) {
    options.files = {test_};
    return Refusal([&] { Train(client_, options); });
  }

  cr::testing::LocalCluster cluster_{{.servers = 1}};
  chainring::Client client_ =
      chainring::Connect(cluster_.address(), {.timeout = std::chrono::minutes(2),
                                              .transport = chainring::Transport::kTcp,
                                              .session_timeout = std::chrono::minutes(2)});
  cr::testing::TempDir dir_;
  const std::string test_ = WriteFile(dir_ / "test", Pairwise(1000, 1));
};

TEST_F(TableModel, AFactorizationMachineLearnsPairsThatRegressionCannot) {
  const std::string file = WriteFile(dir_ / "train", Pairwise(5000, 0));
  const auto auc = [&](const std::string& model) {
    return Train(client_, {.files = {file}, .test = test_, .table = model, .model = model})
        .test.value()
        .auc.value();
  };
  EXPECT_LT(auc("lr"), 0.6);
  EXPECT_GT(auc("fm"), 0.85);

  // Both take the kind from the table.
  const std::string pairs = ReadFile(test_);
  const std::vector<float> predictions = Predictions("fm");
  int right = 0;
  std::size_t line = 0;
  for (const float prediction : predictions) {
    right += (prediction > 0.5) == (pairs.at(line) == '1');
    line = pairs.find('\n', line) + 1;
  }
  EXPECT_GT(right, 780);
  const TrainReport more = Train(client_, {.files = {test_}, .table = "fm"});
  EXPECT_EQ(more.factors, 8);
  EXPECT_GT(more.progressive.auc.value(), 0.85);
}

TEST_F(TableModel, AFactorizationMachineIsAsGoodAsRegressionOnCriteo) {
  const std::string data = SharedData();
  if (data.empty()) GTEST_SKIP() << "no public data sets; set CHAINRING_TEST_DATA";
  const auto auc = [&](const std::string& model) {
    return Train(client_, {.files = {data + "criteo/train.tsv"},
                           .test = data + "criteo/test.tsv",
                           .table = model,
                           .model = model})
        .test.value()
        .auc.value();
  };
  EXPECT_NEAR(auc("fm"), auc("lr"), 0.01);
}

TEST_F(TableModel, CreatesOneTableWithTheSettingsGiven) {
  const chainring::Retention retention{.admit_after = 2, .ttl = std::chrono::hours(1)};
  Train(client_, {.files = {test_}, .factors = 3, .delay = 2, .lr = 0.5, .retention = retention});
  ASSERT_EQ(client_.Tables().size(), 1);
  chainring::TableSettings settings = client_.Tables()[0];
  EXPECT_EQ(settings.dim, 4);
  EXPECT_EQ(settings.attributes.at("model"), "fm");
  EXPECT_EQ(settings.retention, retention);

  Train(client_, {.files = {test_}, .delay = Delay::Eventual()});
  settings = client_.Tables()[0];
  EXPECT_EQ(settings.updater.settings.at("lr"), 0.5);
  EXPECT_EQ(settings.delay, Delay::Eventual());
}

TEST_F(TableModel, TakesANewRateButLeavesAScheduleAloneWhenRestarted) {
  const auto train = [&](std::optional<double> lr, std::optional<Delay> delay) {
    Train(client_, {.files = {test_}, .epochs = 1, .delay = delay, .lr = lr});
    const chainring::TableSettings settings = client_.Tables().at(0);
    return std::pair(settings.updater.settings.at("lr"), settings.delay);
  };
  using Values = std::pair<double, Delay>;
  EXPECT_EQ(train(0, {}), Values(0, 4));
  EXPECT_THAT(Predictions("model"), ::testing::Each(0.5));
  client_.OpenTable("model").Configure({.lr = 0.25, .delay = 1});
  EXPECT_EQ(train(0, 4), Values(0.25, 1));
  EXPECT_EQ(train({}, {}), Values(0.25, 1));
  EXPECT_EQ(train(0.5, 2), Values(0.5, 2));
}

TEST_F(TableModel, AHugeValueIsLearnedButARateThatOverflowsEndsTheRun) {
  const std::string file = WriteFile(dir_ / "huge", "1 99:1e30\n" + Pairwise(300, 0));
  EXPECT_NO_THROW(Train(client_, {.files = {file}}));
  for (const std::string group : {"", "job"}) {
    TrainOptions options{.files = {file}, .table = "sgd" + group, .epochs = 1};
    options.group = group;
    options.shuffle = false;
    options.updater = "sgd";
    options.lr = 3e38;
    EXPECT_THAT([&] { Train(client_, options); },
                ::testing::ThrowsMessage<chainring::Overflow>(::testing::AllOf(
                    HasSubstr("diverged"), HasSubstr("overflow key "), HasSubstr("--lr"))));
  }
}

TEST_F(TableModel, RefusesWhatATableCannotChangeOrBe) {
  Train(client_, {.files = {test_}, .table = "fm", .epochs = 1, .model = "fm"});
  Train(client_, {.files = {test_}, .epochs = 1, .delay = Delay::Sequential()});
  client_.Table("sum");
  client_.Table("dense", {.dense_size = 4, .updater = chainring::Sgd()});
  client_.Table("wide",
                {.dim = 3, .updater = chainring::Sgd(), .initializer = chainring::Constant(1)});
  const std::vector<float> before = Predictions("fm");
  const std::vector<std::pair<TrainOptions, std::string>> cases = {
      {{.table = "fm", .model = "lr"}, "is for --model fm"},
      {{.table = "fm", .factors = 2}, "has 8 factors"},
      {{.table = "fm", .updater = "sgd"}, "updater ftrl"},
      {{.table = "fm", .delay = Delay::Sequential()}, "is not sequential"},
      {{.table = "fm", .retention = chainring::Retention{.max_rows = 5}}, "retention"},
      {{.model = "fm"}, "is for --model lr"},
      {{.group = "g"}, "sequential table \"model\" cannot go with --group"},
      {{.table = "sum"}, "takes no gradients"},
      {{.table = "dense"}, "sparse"},
      {{.table = "wide"}, "has dim 1"},
      {{.table = "wide", .model = "fm"}, "at one constant"},
  };
  for (const auto& [options, cause] : cases) EXPECT_THAT(Refused(options), HasSubstr(cause));
  EXPECT_EQ(Predictions("fm"), before);
  EXPECT_THAT(Refusal([&] { Predictions("wide"); }), HasSubstr("is not a model"));
}

}  // namespace
}  // namespace cr::learn::testing
