#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <numeric>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "learn/model/logistic.h"
#include "learn/model/metrics.h"
#include "learn/model/row_store.h"
#include "learn/text/cells.h"
#include "learn/train/click_stream.h"
#include "tests/learn/memory_model.h"
#include "tests/learn/support.h"
#include "tests/support/temp_dir.h"

namespace cr::learn::testing {
namespace {

using chainring::Delay;
using cr::testing::TempDir;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::FloatEq;
using ::testing::HasSubstr;

TEST(Logistic, SumsTheWeightedGradientOverDistinctKeys) {
  Rows rows;
  rows.Add(7, 2);
  rows.Add(0, 1);
  rows.Add(7, 1);
  rows.EndRow(true);
  rows.Add(0, 4);
  rows.EndRow(false, 3);
  LogisticBatch batch;
  batch.Index(rows);
  ASSERT_THAT(std::vector(batch.keys().begin(), batch.keys().end()), ElementsAre(kBiasKey, 7, 0));
  std::copy_n(std::vector<float>{1, 0.5, -0.25}.begin(), 3, batch.weights().begin());
  const std::span<const float> logits = batch.Score();
  EXPECT_THAT(std::vector(logits.begin(), logits.end()), ElementsAre(2.25, 0));
  const auto first = static_cast<float>(-1 / (1 + std::exp(2.25)));
  const std::span<const float> gradient = batch.Gradient();
  EXPECT_THAT(std::vector(gradient.begin(), gradient.end()),
              ElementsAre(FloatEq(first + 1.5F), FloatEq(3 * first), FloatEq(first + 6)));
}

TEST(Logistic, FindsTheDistinctKeysOfBatchesThatDifferInSize) {
  Random random(2);
  LogisticBatch batch;
  for (const std::uint64_t distinct : {1, 5000, 3, 200, 400, 9000, 0}) {
    Rows rows;
    for (std::uint64_t i = 0; i < 3 * distinct; ++i) rows.Add(Mix(random.Below(distinct)), 1);
    rows.EndRow(true);
    batch.Index(rows);
    std::map<std::uint64_t, float> expected = {{kBiasKey, -0.5}};
    for (const std::uint64_t key : rows.keys) expected[key] -= 0.5;
    ASSERT_EQ(batch.keys().size(), expected.size());
    batch.Score();
    const std::span<const float> gradient = batch.Gradient();
    for (std::size_t i = 0; i < gradient.size(); ++i)
      ASSERT_EQ(gradient[i], expected.at(batch.keys()[i]));
  }
}

TEST(Logistic, FactorsScoreEveryPairAndGetTheGradientOfTheLoss) {
  Rows rows;
  rows.Add(5, 2);
  rows.Add(6, -1);
  rows.Add(7, 1);
  rows.EndRow(true);
  rows.Add(5, 1);
  rows.Add(7, 0.5);
  rows.EndRow(false);
  LogisticBatch batch(2);
  batch.Index(rows);
  const std::span<float> w = batch.weights();
  ASSERT_EQ(w.size(), 4 * 3);
  Random random(1);
  for (float& weight : w) weight = static_cast<float>(random.Uniform() - 0.5);
  const auto dot = [&](int a, int b) { return w[a + 1] * w[b + 1] + w[a + 2] * w[b + 2]; };
  // The first row is longer than 2, so its pairs are scaled down.
  const double pairs = (-2 * dot(3, 6) + 2 * dot(3, 9) - dot(6, 9)) * 4 / 6;
  EXPECT_NEAR(batch.Score()[0], w[0] + 2 * w[3] - w[6] + w[9] + pairs, 1e-6);
  EXPECT_NEAR(batch.Score()[1], w[0] + w[3] + w[9] / 2 + dot(3, 9) / 2, 1e-6);

  const std::span<const float> gradient = batch.Gradient();
  for (std::size_t i = 0; i < w.size(); ++i) {
    const auto loss_at = [&](float weight) {
      const float before = std::exchange(w[i], weight);
      const std::span<const float> logits = batch.Score();
      w[i] = before;
      return Outcome(true, logits[0]).loss + Outcome(false, logits[1]).loss;
    };
    EXPECT_NEAR(gradient[i], (loss_at(w[i] + 0.01F) - loss_at(w[i] - 0.01F)) / 0.02, 1e-3) << i;
  }
}

TEST(Metrics, TheRecentOnesForgetWhatLeftTheWindow) {
  RecentMetrics metrics(4);
  metrics.Add(std::vector<Outcome>{{true, -1e15F}, {false, 3}, {true, -3}});
  EXPECT_EQ(metrics.Result().examples, 3);
  EXPECT_EQ(metrics.Result().auc, 0);
  metrics.Add(std::vector<Outcome>{{true, 2}, {false, -2}, {true, 2}, {false, -2}});
  EXPECT_EQ(metrics.Result().examples, 4);
  EXPECT_EQ(metrics.Result().auc, 1);
  EXPECT_NEAR(metrics.Result().log_loss, std::log1p(std::exp(-2)), 1e-12);
}

TEST(Cells, SplitsAlikeWhereverADelimiterOrPaddingFalls) {
  Random random(3);
  Cells cells;
  for (int trial = 0; trial < 2000; ++trial) {
    std::vector<std::string> expected(1 + random.Below(80));
    const std::size_t padded = random.Below(2 * expected.size());
    std::string record;
    for (std::size_t i = 0; i < expected.size(); ++i) {
      expected[i].assign(random.Below(1 + trial % 9), static_cast<char>('a' + i % 26));
      record += (i > 0 ? "\t" : "") + expected[i] + (i == padded ? " " : "");
    }
    ASSERT_TRUE(cells.Split(record, '\t'));
    ASSERT_EQ(std::vector<std::string>(cells.begin(), cells.end()), expected);
  }
}

TEST(Metrics, AucIsExactWithTiesAtAnyMemoryLimit) {
  Random random(1);
  Rows rows;
  std::vector<float> logits;
  for (int i = 0; i < 600; ++i) {
    const bool positive = random.Below(3) == 0;
    rows.EndRow(positive);
    const auto step = static_cast<float>(random.Below(40) + (positive ? 5 : 0));
    // Ties, neighbouring floats, and both zeros.
    logits.push_back(i % 3 == 0 ? step - 20 : i % 3 == 1 ? 1 + step * 0x1p-23F : (step - 20) * 0);
  }
  double won = 0;
  double pairs = 0;
  double loss = 0;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    loss -= std::log(Sigmoid(rows.rows[i].positive ? logits[i] : -logits[i])) / 600;
    for (std::size_t j = 0; j < rows.size(); ++j) {
      if (!rows.rows[i].positive || rows.rows[j].positive) continue;
      won += logits[i] > logits[j] ? 1 : logits[i] == logits[j] ? 0.5 : 0;
      ++pairs;
    }
  }
  for (const std::size_t limit : {1000, 50, 1}) {
    ExactMetrics metrics(limit);
    std::vector<Outcome> outcomes;
    outcomes.reserve(rows.size());
    for (std::size_t i = 0; i < rows.size(); ++i)
      outcomes.emplace_back(rows.rows[i].positive, logits[i]);
    metrics.Add(outcomes, logits);
    const Evaluation result = metrics.Result();
    EXPECT_DOUBLE_EQ(result.auc.value(), won / pairs) << limit;
    EXPECT_NEAR(result.log_loss, loss, 1e-9);
  }
}

// Row i has the key i, and the last quarter is positive.
void FillSorted(RowStore& store, std::uint32_t count) {
  Rows rows;
  for (std::uint32_t i = 0; i < count; ++i) {
    rows.Add(i, i % 2 == 0 ? 1 : static_cast<float>(i));
    rows.EndRow(i >= count / 4 * 3);
  }
  store.Append(rows);
}

constexpr RowStoreLimits kSmallLimits = {
    .memory_bytes = 1000, .window_bytes = 32'000, .chunk_bytes = 200};

TEST(RowStore, GivesEveryRowOnceAnEpoch) {
  for (const std::uint32_t count : {1, 300, 10'000}) {
    RowStore store(kSmallLimits);
    FillSorted(store, count);
    std::vector<std::vector<std::uint64_t>> keys(2);
    for (std::uint32_t rank = 0; rank < 3; ++rank) {
      RowCursor cursor(store, {.shuffle = true, .epochs = 2, .rank = rank, .workers = 3});
      for (Rows batch; cursor.Next(batch);) {
        for (std::size_t i = 0; i < batch.size(); ++i) {
          ASSERT_EQ(batch.values[i], batch.keys[i] % 2 == 0 ? 1 : batch.keys[i]);
          keys.at(cursor.epoch()).push_back(batch.keys[i]);
        }
      }
    }
    EXPECT_EQ(keys[0] != keys[1], count > 1);
    std::vector<std::uint64_t> all(count);
    std::iota(all.begin(), all.end(), 0);
    for (std::vector<std::uint64_t>& epoch : keys) {
      std::sort(epoch.begin(), epoch.end());
      EXPECT_EQ(epoch, all);
    }
    std::vector<std::uint64_t> in_order;
    RowCursor cursor(store, {});
    for (Rows batch; cursor.Next(batch);)
      in_order.insert(in_order.end(), batch.keys.begin(), batch.keys.end());
    EXPECT_EQ(in_order, all);
  }
}

TEST(RowStore, MixesSortedRowsFromManyWindowsLikeAFullShuffle) {
  RowStore store(kSmallLimits);
  FillSorted(store, 60'000);
  RowCursor cursor(store, {.shuffle = true, .workers = 2, .batch = 100});
  double squares = 0;
  double batches = 0;
  for (Rows batch; cursor.Next(batch) && batch.size() == 100; ++batches) {
    double positives = 0;
    for (const Rows::Row& row : batch.rows) positives += row.positive;
    squares += (positives - 25) * (positives - 25);
  }
  const double binomial_variance = 100 * 0.25 * 0.75;
  EXPECT_NEAR(squares / batches, binomial_variance, 0.25 * binomial_variance);
}

class Training : public ::testing::Test {
 protected:
  static std::string Clicks(std::size_t rows, std::uint64_t stream = 0) {
    std::string text;
    ClickStream({.stream = stream, .ids_max = 1000}).Append(rows, text);
    return text;
  }
  static std::string Sparse(std::size_t pairs) { return Repeated("1 1:1 3:1\n0 2:1 3:1\n", pairs); }

  std::string File(const std::string& text) {
    return WriteFile(dir_ / std::to_string(files_++), text);
  }

  // A named pipe that holds `text`, and stays open.
  std::string OpenPipe(const std::string& text) {
    std::string path = dir_ / std::to_string(files_++);
    EXPECT_EQ(mkfifo(path.c_str(), 0600), 0);
    pipe_ = open(path.c_str(), O_RDWR | O_CLOEXEC);
    EXPECT_EQ(write(pipe_, text.data(), text.size()), text.size());
    return path;
  }
  void TearDown() override { close(pipe_); }

  // A pipe that holds `text` and then ends.
  std::string Pipe(const std::string& text) {
    std::array<int, 2> ends = {};
    EXPECT_EQ(pipe(ends.data()), 0);
    EXPECT_EQ(write(ends[1], text.data(), text.size()), text.size());
    close(ends[1]);
    close(std::exchange(pipe_, ends[0]));
    return "/dev/fd/" + std::to_string(pipe_);
  }

  static std::vector<float> Predictions(Model& model, const PredictOptions& options) {
    std::vector<float> all;
    PredictWithModel(model, options, [&](std::span<const float> some) {
      all.insert(all.end(), some.begin(), some.end());
    });
    return all;
  }

  TempDir dir_;
  int files_ = 0;
  int pipe_ = -1;
};

TEST_F(Training, MatchesTheReferencesOnPublicData) {
  const std::string data = SharedData();
  if (data.empty()) GTEST_SKIP() << "no public data sets; set CHAINRING_TEST_DATA";
  // LIBLINEAR's.
  const std::map<std::string, double> aucs = {{"a9a/*.libsvm", 0.9022},
                                              {"rcv1/*.libsvm", 0.9500},
                                              {"sms/*.libsvm", 0.9902},
                                              {"criteo/*.tsv", 0.7457}};
  for (const auto& [pattern, auc] : aucs) {
    for (const Delay delay : {Delay(4), Delay::Sequential()}) {
      MemoryModel model(delay);
      const TrainReport report =
          TrainModel(model, {.files = {data + Replaced(pattern, "*", "train")},
                             .test = data + Replaced(pattern, "*", "test")});
      EXPECT_NEAR(report.test.value().auc.value(), auc, 0.01) << pattern;
    }
  }
}

TEST_F(Training, GivesTheSamePredictionsForVwAndLibsvm) {
  const std::string data = SharedData();
  if (data.empty()) GTEST_SKIP() << "no public data sets; set CHAINRING_TEST_DATA";
  const auto predictions = [](const std::string& file) {
    MemoryModel model(Delay::Sequential());
    TrainModel(model, {.files = {file}});
    return Predictions(model, {.file = file});
  };
  const std::vector<float> vw = predictions(data + "rcv1/test.vw");
  EXPECT_EQ(vw.size(), 500);
  EXPECT_EQ(vw, predictions(data + "rcv1/test.libsvm"));
}

TEST_F(Training, LearnsClicksAsWellFromASortedFile) {
  const std::string mixed = Clicks(4000);
  std::array<std::string, 2> by_label;
  for (std::size_t at = 0, end = 0; at < mixed.size(); at = end) {
    end = mixed.find('\n', at) + 1;
    by_label.at(mixed[at] - '0') += mixed.substr(at, end - at);
  }
  const std::string test = File(Clicks(2000, 1));
  const auto evaluate = [&](const std::string& text) {
    MemoryModel model(Delay::Sequential());
    return TrainModel(model, {.files = {File(text)}, .test = test}).test.value();
  };
  const Evaluation expected = evaluate(mixed);
  const Evaluation sorted = evaluate(by_label[0] + by_label[1]);
  EXPECT_GT(expected.auc.value(), 0.7);
  EXPECT_NEAR(sorted.auc.value(), expected.auc.value(), 0.005);
  EXPECT_NEAR(sorted.log_loss, expected.log_loss, 0.01);
}

TEST_F(Training, BatchesGrowInALongRunAtNoCostInAuc) {
  const std::string file = File(Clicks(20'000));
  const std::string test = File(Clicks(3000, 1));
  const auto train = [&](std::optional<std::uint32_t> batch) {
    MemoryModel model(Delay::Sequential());
    return TrainModel(model, {.files = {file}, .test = test, .batch = batch});
  };
  const TrainReport fixed = train(128);
  const TrainReport grown = train({});
  EXPECT_EQ(grown.examples, fixed.examples);
  EXPECT_LT(grown.pushes, fixed.pushes * 3 / 4);
  EXPECT_NEAR(grown.test.value().auc.value(), fixed.test.value().auc.value(), 0.002);
}

TEST_F(Training, BatchesStaySmallForAPipeOrWhereStepsDoNotShrink) {
  const std::string text = Repeated("1\n0\n", 128 * 70);
  const auto pushes = [](const std::string& file, bool steps_shrink) {
    MemoryModel model;
    model.steps_shrink = steps_shrink;
    return TrainModel(model, {.files = {file},
                              .input = {.format = Format::kLibsvm},
                              .workers = 1,
                              .epochs = 1,
                              .shuffle = false})
        .pushes;
  };
  EXPECT_LT(pushes(File(text), true), 140);
  EXPECT_EQ(pushes(File(text), false), 140);
  EXPECT_EQ(pushes(Pipe(text), true), 140);
}

TEST_F(Training, BatchesGrowMoreSlowlyAmongMoreWorkers) {
  const auto pushes_each = [&](std::uint32_t workers) {
    MemoryModel model(Delay::Eventual());
    const std::string file = File(Repeated("1\n0\n", std::size_t{64} * 200 * workers));
    return TrainModel(model, {.files = {file}, .workers = workers, .epochs = 1, .shuffle = false})
               .pushes /
           workers;
  };
  // 200 without growth.
  EXPECT_LT(pushes_each(2), 160);
  EXPECT_GT(pushes_each(16), 175);
}

TEST_F(Training, ReportsCountsAndProgress) {
  MemoryModel model;
  std::map<TrainProgress::Phase, TrainProgress> last;
  const TrainReport report =
      TrainModel(model,
                 {.files = {File(Sparse(150) + "oops\n")},
                  .test = File(Sparse(5)),
                  .input = {.skip_bad_rows = true}},
                 [&](const TrainProgress& progress) { last[progress.phase] = progress; });
  EXPECT_EQ(report.examples, 900);
  EXPECT_EQ(report.pushes, 9);
  EXPECT_EQ(report.skipped_rows, 1);
  EXPECT_EQ(report.progressive.examples, 300);
  EXPECT_EQ(report.test.value().examples, 10);
  EXPECT_EQ(report.test.value().accuracy, 1);
  ASSERT_EQ(last.size(), 3);
  for (const auto& [phase, progress] : last) EXPECT_EQ(progress.fraction, 1.0);
  EXPECT_LT(last[TrainProgress::Phase::kTraining].recent.log_loss, std::log(2));
}

TEST_F(Training, SequentialRunsRepeatWithUnequalShares) {
  const std::string text = Clicks(200);
  const std::string file = File(text);
  for (const std::uint32_t workers : {1, 3, 8}) {
    const auto weights = [&](TrainOptions options) {
      MemoryModel model(Delay::Sequential());
      options.workers = workers;
      options.batch = 30;
      TrainModel(model, options);
      return model.Weights();
    };
    const auto shuffled = weights({.files = {file}});
    EXPECT_EQ(weights({.files = {File(Replaced(text, "\n", "\r\n\n"))}}), shuffled);
    EXPECT_EQ(weights({.files = {Pipe(text)}, .epochs = 3}), shuffled);
    EXPECT_NE(weights({.files = {file}, .seed = 1}), shuffled);
    EXPECT_EQ(weights({.files = {Pipe(text)}}),
              weights({.files = {file}, .epochs = 1, .shuffle = false}));
  }
}

TEST_F(Training, BadFilesLeaveTheTableUntouched) {
  const std::string good = File(Sparse(10));
  const std::vector<std::pair<TrainOptions, std::string>> cases = {
      {{.files = {File(Sparse(5000) + "1 x\n" + Sparse(300) + "1 y\n")}}, "line 10001, column 3"},
      {{.files = {File(Repeated("1 1:1\n", 10'000))}}, "one class only: every row is positive"},
      {{.files = {good}, .test = File(Sparse(5000) + "1 x\n")}, "line 10001"},
      {{.files = {good}, .test = File("1 |a x\n")}, "is in the vw format"},
      {{.files = {File("")}}, "is empty"},
      {{.files = {Pipe(Repeated("1 1:1\n2 1:1\n3 1:1\n", 9))}}, "more than two classes"},
  };
  for (const auto& [options, cause] : cases) {
    MemoryModel model;
    EXPECT_THAT(Refusal([&] { TrainModel(model, options); }), HasSubstr(cause));
    EXPECT_EQ(model.StoredSchema(), std::nullopt) << cause;
  }
}

TEST_F(Training, APipeRefusesWhatAFileDoesAndSaysWhatWasLearned) {
  const std::string text = Sparse(500) + "1 x\n" + Sparse(500);
  MemoryModel model(Delay::Sequential());
  EXPECT_THAT(Refusal([&] { TrainModel(model, {.files = {Pipe("1 1:1\n1 2:1\n")}}); }),
              AllOf(HasSubstr("one class only"), HasSubstr("learned from 2 examples")));
  const TrainReport report =
      TrainModel(model, {.files = {Pipe(text)}, .input = {.skip_bad_rows = true}});
  EXPECT_EQ(report.examples, 2000);
  EXPECT_EQ(report.skipped_rows, 1);
  EXPECT_THAT(Refusal([&] { TrainModel(model, {.files = {Pipe(text)}}); }),
              AllOf(HasSubstr("line 1001"), HasSubstr("table \"model\" keeps what it learned")));
}

TEST_F(Training, OneFailingWorkerEndsTheRun) {
  for (const Delay delay : {Delay(0), Delay::Eventual(), Delay::Sequential()}) {
    // The pipe stays open, so the others have to be woken from waiting for input.
    for (const std::string& input : {File(Sparse(500)), OpenPipe(Sparse(500))}) {
      MemoryModel model(delay);
      model.before_push = [](std::uint32_t rank, std::int64_t iteration) {
        if (rank == 0 && iteration == 2) throw chainring::ResourceExhausted("no room");
      };
      EXPECT_THAT(Refusal<chainring::ResourceExhausted>(
                      [&] { TrainModel(model, {.files = {input}, .workers = 3}); }),
                  HasSubstr("no room; table \"model\" keeps"));
    }
    close(std::exchange(pipe_, -1));
  }
}

TEST_F(Training, StopsWhileAPipeIsSilent) {
  MemoryModel model(Delay::Sequential());
  std::atomic<bool> stop = false;
  const TrainReport report = TrainModel(
      model, {.files = {OpenPipe(Sparse(250))}, .workers = 3, .batch = 100},
      [&](const TrainProgress& progress) { stop = progress.examples == 500; }, {}, &stop);
  EXPECT_TRUE(report.stopped);
  EXPECT_EQ(report.examples, 500);
}

TEST_F(Training, LearnsAFewRowsThatAPauseFollows) {
  for (const std::string& text : {Sparse(1) + "1 7:", std::string("1 |a x\n0 |a y\n"), Clicks(2),
                                  std::string("label,a\n1,x\n0,y\n")}) {
    MemoryModel model;
    std::atomic<bool> stop = false;
    const TrainReport report = TrainModel(
        model, {.files = {OpenPipe(text)}, .workers = 3},
        [&](const TrainProgress& progress) {
          stop = progress.examples > 0 || progress.seconds > 60;
        },
        {}, &stop);
    EXPECT_EQ(report.examples, 2) << text;
    close(std::exchange(pipe_, -1));
  }
}

TEST_F(Training, APauseAfterATitleOrACommentDecidesNothing) {
  for (const char* start : {"Clicks of March\n", "# exported\n"}) {
    MemoryModel model;
    const TrainReport report =
        TrainModel(model, {.files = {OpenPipe(start)}}, [&](const TrainProgress& progress) {
          if (progress.seconds < 0.35 || pipe_ < 0) return;
          const std::string_view rest = "a,label\nx,1\ny,0\n";
          EXPECT_EQ(write(pipe_, rest.data(), rest.size()), rest.size());
          close(std::exchange(pipe_, -1));
        });
    EXPECT_EQ(report.format, Format::kCsv);
    EXPECT_EQ(report.examples, 2);
  }
}

TEST_F(Training, KeepsTheDecimalMarkForNumbersThatLeaveItInDoubt) {
  MemoryModel model;
  TrainModel(model, {.files = {File("y\tx\n1\t1,250\n0\t2,500\n")}, .input = {.decimal = "comma"}});
  EXPECT_EQ(Predictions(model, {.file = File("y\tx\n1\t1,250\n")}),
            Predictions(model, {.file = File("y\tx\n1\t1.25\n")}));
}

TEST_F(Training, GoesOnWithTheStoredInputSettings) {
  MemoryModel model;
  const std::string first = File("sold,n,note\n1,3,a\n0,9,b\n");
  TrainModel(model,
             {.files = {first}, .input = {.label = "sold", .ignore = {"note"}, .numeric = {"n"}}});
  const std::optional<Schema> schema = model.StoredSchema();
  TrainModel(model, {.files = {File("N,Sold\n4,yes\n70,no\n")}});
  EXPECT_EQ(model.StoredSchema(), schema);
  EXPECT_THAT(
      Refusal([&] { TrainModel(model, {.files = {first}, .input = {.categorical = {"n"}}}); }),
      HasSubstr("table \"model\" took that column as numeric"));

  const std::vector<float> predictions =
      Predictions(model, {.file = File("n\nx\n3\nx\n9\nx\n"), .skip_bad_rows = true});
  const auto nan = ::testing::IsNan();
  EXPECT_THAT(predictions, ElementsAre(nan, ::testing::Gt(0.5), nan, ::testing::Lt(0.5), nan));
  MemoryModel untrained;
  EXPECT_THAT(Refusal([&] { Predictions(untrained, {.file = first}); }),
              HasSubstr("is not a model"));
}

TEST_F(Training, InputsAreCheckedWithoutAModel) {
  const std::string good = File(Sparse(2));
  const std::vector<std::pair<TrainOptions, std::string>> cases = {
      {{.files = {good}, .test = good}, "(accepted)"},
      {{.files = {OpenPipe("")}}, "(accepted)"},
      {{}, "name a file"},
      {{.files = {good}, .test = dir_ / "none"}, "No such file"},
      {{.files = {"-"}, .test = "-"}, "only once"},
      {{.files = {File("1 1:1\n")}}, "one class only"},
      {{.files = {good}, .test = File("1 1:x\n")}, "line 1, column 3"},
      {{.files = {good}, .workers = 0}, "--workers"},
      {{.files = {good}, .updater = "sum"}, "cannot use the updater"},
      {{.files = {good}, .updater = "sgd", .l1 = 1}, "settings of ftrl"},
      {{.files = {good}, .lr = NAN}, "--lr"},
      {{.files = {good}, .model = "tree"}, "use lr or fm"},
      {{.files = {good}, .model = "lr", .factors = 4}, "--factors"},
      {{.files = {good}, .follow = true}, "--follow takes folders"},
      {{.files = {dir_ / "."}, .epochs = 2, .follow = true}, "takes no --epochs"},
      {{.files = {good}, .group = "g", .delay = Delay::Sequential()}, "cannot go with --group"},
      {{.files = {good, Pipe("")}, .group = "g"}, "its own pipe"},
  };
  for (const auto& [options, cause] : cases) {
    EXPECT_THAT(Refusal([&] { CheckTrainInputs(options); }), HasSubstr(cause));
  }
  EXPECT_THAT(Refusal([&] { CheckPredictInputs({.file = File("PK\3\4")}); }), HasSubstr("binary"));
}

}  // namespace
}  // namespace cr::learn::testing
