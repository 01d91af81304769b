#include "learn/train/train.h"

#include <functional>
#include <memory>
#include <mutex>
#include <utility>

#include <fmt/core.h>

#include "learn/model/drift.h"
#include "learn/model/row_store.h"
#include "learn/reading/classes.h"
#include "learn/reading/profile.h"
#include "learn/reading/row_checker.h"
#include "learn/reading/sniff.h"
#include "learn/text/text.h"
#include "learn/train/chunk_work.h"
#include "learn/train/learner.h"
#include "learn/train/passes.h"
#include "learn/train/plan.h"
#include "learn/train/shared_reader.h"

namespace cr::learn {
namespace {

using chainring::InvalidArgument;
using Phase = TrainProgress::Phase;
using Supply = Learner::Supply;
using Wait = LineReader::Wait;

double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

template <typename Kind, typename... Others>
[[noreturn]] void ThrowSameKind(const chainring::Error& error, const std::string& message) {
  if (dynamic_cast<const Kind*>(&error) != nullptr) throw Kind(message);
  if constexpr (sizeof...(Others) > 0) ThrowSameKind<Others...>(error, message);
  throw chainring::Error(message);
}

class Training {
 public:
  Training(Model& model, const TrainOptions& options, const ProgressCallback& progress,
           const NoticeCallback& notice, const std::atomic<bool>* stop)
      : model_(model),
        options_(options),
        plan_(options),
        notice_([this, &notice](const std::string& line) {
          const std::lock_guard lock(notice_mutex_);
          if (notice) notice(line);
        }),
        team_(options.workers, stop),
        meter_(options.window, progress),
        checker_(plan_.skip_bad_rows, notice_),
        test_checker_(options.input.skip_bad_rows.value_or(false), notice_) {}

  TrainReport Run() {
    schema_ = model_.StoredSchema();
    if (schema_) UseStoredSchema();
    const Clock::time_point start = Clock::now();
    try {
      Train();
      report_.seconds = SecondsSince(start);
      learned_all_ = true;
      if (!plan_.test_inputs.empty()) report_.test = Test();
    } catch (const Stopped&) {
      report_.stopped = true;
      if (!learned_all_) report_.seconds = SecondsSince(start);
    } catch (const chainring::Overflow& error) {
      // Gradients are bounded, so no row of the input is to blame. The SDK's message names the key
      // first, and then advises a program that pushes.
      const std::string_view message = error.what();
      throw chainring::Overflow(
          fmt::format("training has diverged: {}; drop the table, and train with a lower --lr",
                      message.substr(0, message.rfind("; such rows"))));
    } catch (const chainring::Error& error) {
      if (!prepared_) throw;
      ThrowSameKind<InvalidArgument, chainring::NotFound, chainring::Timeout,
                    chainring::ConnectionError, chainring::ResourceExhausted,
                    chainring::SessionEnded>(error, error.what() + TableState());
    }
    checker_.result().Conclude();
    test_checker_.result().Conclude();
    meter_.Report(report_);
    report_.epochs = plan_.epochs;
    report_.skipped_rows = checker_.skipped() + test_checker_.skipped();
    if (schema_) {
      report_.format = schema_->format;
      report_.loss = schema_->loss;
      report_.classes = schema_->classes;
    }
    return report_;
  }

 private:
  void Train() {
    if (options_.follow) return Follow();
    if (!options_.group.empty() && !plan_.live) return ShareFiles();
    plan_.shuffle ? TrainShuffled() : TrainInOrder();
  }

  void TrainShuffled() {
    const std::unique_ptr<const RowStore> all = ReadAllAndPrepare();
    const RowStore& store = *all;
    if (MayFit() && !FitsExactly(store) && start_.measurements) {
      FitRows(store, model_, *schema_, *scaling_, options_.seed, team_);
    }

    const auto total = static_cast<double>(store.rows()) * plan_.epochs;
    Learn(
        [&](std::uint32_t rank, Learner& learner) {
          RowCursor cursor(
              store, {true, options_.seed, plan_.epochs, rank, team_.size(), learning_.batch_rows});
          learner.Learn(
              [&](std::uint32_t rows, Batch& batch) {
                const bool more = cursor.Next(batch.block.rows, rows);
                batch.epoch = cursor.epoch();
                scaling_->Apply(batch.block.rows);
                return more;
              },
              Supply::kStored);
        },
        [&] { ShowTraining(static_cast<double>(meter_.examples()) / total); });
    if (FitsExactly(store)) Fit(store);
  }

  std::unique_ptr<RowStore> ReadAllAndPrepare() {
    auto store = std::make_unique<RowStore>();
    Reader reader(plan_.inputs, Reading());
    FindClasses(reader, plan_.inputs, Reading());
    std::optional<Drift> drift;
    if (Block first; reader.Peek(1, first)) {
      scaling_.emplace(model_, *reader.schema(), /*shared=*/false);
      if (!stored_) drift.emplace(*reader.schema());
    }
    StoreRows(reader, team_, meter_, checker_, [&](const Rows& rows) {
      store->Append(rows);
      survey_.Add(rows);
      scaling_->Observe(rows);
      if (drift) drift->Observe(rows);
    });
    checker_.result().RequireRows(NameOf(plan_.inputs));
    RequireClasses(*reader.schema());
    const Schema schema = drift ? drift->FittedToAllRows() : *reader.schema();
    if (schema != reader.schema()) {
      survey_ = Survey();
      store = ConvertRows(*store, team_,
                          [&, to_new = Restandardizer(*reader.schema(), schema)](Rows& rows) {
                            to_new.Apply(rows);
                            survey_.Add(rows);
                          });
    }
    Prepare(schema);
    return store;
  }

  // For rows that are learned before all have been seen.
  Schema WithRoomForTrends(const Schema& schema) {
    if (stored_ || first_rows_are_all_) return schema;
    Drift drift(schema);
    drift.Observe(first_rows_);
    Schema roomy = drift.WithRoomForTrends();
    Restandardizer(schema, roomy).Apply(first_rows_);
    survey_ = Survey();
    survey_.Add(first_rows_);
    return roomy;
  }

  void TrainInOrder() {
    std::vector<Input> passes;
    for (std::uint32_t i = 0; i < plan_.epochs; ++i)
      passes.insert(passes.end(), plan_.inputs.begin(), plan_.inputs.end());
    // What a sequential model learns must not depend on when the rows come.
    const bool timely = plan_.live && !model_.Sequential();
    Reader reader(std::move(passes), Reading(timely));
    AwaitStart([&] { LookAtFirstRows(reader, plan_.inputs, Reading(timely)); });
    Prepare(WithRoomForTrends(*reader.schema()));
    if (schema_ != reader.schema()) reader.Adopt(*schema_);
    // A pipe that turns out to be small is fitted exactly, as a file is.
    std::optional<RowStore> kept(std::in_place);

    SharedReader in_turns(reader, team_, timely ? Wait::kBriefly : Wait::kForAll);
    GroupReader in_group(reader);
    const auto next = [&](std::uint32_t rank, Learner& learner, std::uint32_t rows, Batch& batch) {
      const auto accept = [&] {
        batch.epoch = static_cast<std::uint32_t>(batch.block.input_number() / plan_.inputs.size());
        checker_.Add(batch.block, batch.epoch);
        if (options_.group.empty() && kept)
          FitsExactly(*kept) ? kept->Append(batch.block.rows) : kept.reset();
        scaling_->ObserveAndApply(batch.block.rows);
      };
      if (options_.group.empty()) return in_turns.Next(rank, rows, batch.block, accept);
      const bool more = in_group.Next(learner.member(), rows, batch.block);
      if (more) accept();
      return more;
    };
    Learn(
        [&](std::uint32_t rank, Learner& learner) {
          learner.Learn(std::bind_front(next, rank, std::ref(learner)),
                        plan_.live ? Supply::kLive : Supply::kStored);
        },
        [&] { ShowTraining(reader.Fraction()); });
    checker_.result().RequireRows(NameOf(plan_.inputs));
    // In a group, the other class may be in another's stream.
    if (options_.group.empty()) RequireClasses(*schema_);
    if (kept && FitsExactly(*kept)) Fit(*kept);
  }

  // A stored model may be updated with rows of one class.
  void RequireClasses(const Schema& schema) const {
    if (!stored_ && schema.loss == Loss::kLogistic)
      checker_.result().RequireBothClasses(NameOf(plan_.inputs));
  }

  bool MayFit() const { return created_ && plan_.may_fit_exactly && report_.factors == 0; }
  bool FitsExactly(const RowStore& store) const {
    return MayFit() && store.rows() + store.features() <= kExactFitSizeMax;
  }

  void Fit(const RowStore& store) {
    FitRows(store, model_, *schema_, *scaling_, options_.seed, team_);
    report_.exact = true;
  }

  void ShareFiles() {
    const Schema schema = SchemaOf(plan_.inputs);
    FileCatalog catalog(plan_.inputs, options_, plan_.epochs, plan_.shuffle, Reading().stop);
    Prepare(WithRoomForTrends(schema));
    LearnChunks(catalog);
  }

  void Follow() {
    FolderCatalog catalog(options_, plan_.shuffle, notice_, Reading().stop);
    AwaitStart([&] {
      for (; !schema_; team_.Pause()) {
        for (const CutFilePtr& file : catalog.Preview()) {
          if (!schema_) TakeSchemaOf(*file);
        }
      }
    });
    Prepare(WithRoomForTrends(*schema_));
    LearnChunks(catalog);
  }

  void TakeSchemaOf(const CutFile& file) {
    try {
      schema_ = SchemaOf(ListInputs({&file.path, 1}));
    } catch (const chainring::Error& error) {
      if (!plan_.skip_bad_rows) throw;
      notice_(fmt::format("waiting for a file to start from: {}", error.what()));
    }
  }

  Schema SchemaOf(const std::vector<Input>& inputs) {
    Reader reader(inputs, Reading());
    LookAtFirstRows(reader, inputs, Reading());
    return *reader.schema();
  }

  // Checks and surveys them, and leaves them unread.
  void LookAtFirstRows(Reader& reader, const std::vector<Input>& inputs,
                       const ReadOptions& reading) {
    FindClasses(reader, inputs, reading);
    CheckFirstRows(reader, NameOf(inputs), options_.input, plan_.skip_bad_rows);
    // A sequential run would wait for all the rows that it asks for.
    Block block;
    if (!reader.Peek(model_.Sequential() ? kSniffLines : kProfileRows, block)) return;
    block.Parse();
    first_rows_ = std::move(block.rows);
    first_rows_are_all_ = !options_.follow && inputs.size() == 1 && reader.gave_all();
    survey_.Add(first_rows_);
  }

  void LearnChunks(Catalog& catalog) {
    const bool skip_bad_files = options_.follow && plan_.skip_bad_rows;
    ChunkWork work({options_.group, Reading(), plan_.shuffle, skip_bad_files}, catalog, team_,
                   checker_, *scaling_);
    Learn([&](std::uint32_t /*rank*/, Learner& learner) { work.Run(learner); },
          [&] {
            report_.job = work.progress();
            report_.skipped_files = work.skipped_files() + catalog.unreadable();
            const auto [chunks, done] = report_.job.value_or(JobProgress());
            if (chunks == 0 || catalog.endless()) return ShowTraining(std::nullopt);
            ShowTraining(static_cast<double>(done) / static_cast<double>(chunks));
          });
  }

  ReadOptions Reading(bool live = false) const {
    return {.input = options_.input,
            .schema = schema_,
            .notice = notice_,
            .stop = [this] { return team_.Quitting(); },
            .live = live};
  }

  // Shows progress while the first rows are awaited.
  void AwaitStart(const std::function<void()>& await) {
    meter_.StartPhase();
    team_.Run(
        [&](std::uint32_t rank) {
          if (rank == 0) await();
        },
        [&] { meter_.Show({.phase = Phase::kReading}); });
  }

  void UseStoredSchema() {
    CheckOptionsFit(options_.input, *schema_, "table " + Quoted(options_.table));
    DescribeColumns(*schema_, notice_);
    DescribeClasses(*schema_, notice_);
    stored_ = true;
    report_.factors = model_.Factors();
  }

  // The test file is read first, so that a fault in it costs no training.
  void Prepare(const Schema& schema) {
    schema_ = schema;
    if (!stored_) survey_.SetUnits(*schema_);
    StoreTest();
    if (team_.Quitting()) throw Stopped();
    if (!stored_) start_ = survey_.StartFor(*schema_);
    created_ = model_.Prepare(*schema_, start_);
    if (std::optional<Schema> stored = model_.StoredSchema(); stored && stored != schema_) {
      notice_("another process of the group has set the model's input settings, which hold");
      schema_ = std::move(stored);
      UseStoredSchema();
      created_ = false;
      first_rows_.Clear();
      if (HasPipe(plan_.test_inputs))
        throw InvalidArgument("--test was read under other settings; run again");
      StoreTest();
    }
    prepared_ = true;
    report_.factors = model_.Factors();
    if (!scaling_) {
      scaling_.emplace(model_, *schema_, /*shared=*/!options_.group.empty() || options_.follow);
      scaling_->Observe(first_rows_);
    }
    scaling_->Settle(/*untrained=*/!stored_);
    if (created_ && start_.bias != 0) model_.SetBias(start_.bias);
    // A stream keeps bringing new keys, whose steps are large and which need many batches to learn.
    const bool endless = plan_.live || options_.follow;
    const bool grows = !options_.batch && !endless && model_.StepsShrink();
    learning_ = {.batch_rows = options_.batch.value_or(kFirstBatchRows),
                 .growth_rows = grows ? BatchGrowth(options_, report_.factors) : 0,
                 .factors = report_.factors,
                 .admit_after = model_.AdmitAfter(),
                 .schema = *schema_};
  }

  void StoreTest() {
    if (plan_.test_inputs.empty()) return;
    Reader reader(plan_.test_inputs, Reading());
    test_store_.emplace();
    StoreRows(reader, team_, meter_, test_checker_,
              [&](const Rows& rows) { test_store_->Append(rows); });
    test_checker_.result().RequireRows(NameOf(plan_.test_inputs));
  }

  // Runs `work` for each rank as a member of the group.
  void Learn(const std::function<void(std::uint32_t rank, Learner& learner)>& work,
             const std::function<void()>& tick) {
    meter_.StartPhase();
    team_.Run(
        [&](std::uint32_t rank) {
          const std::unique_ptr<Model::Member> member = model_.Join(rank, team_.size());
          try {
            Learner learner(*member, team_, meter_, learning_);
            work(rank, learner);
          } catch (...) {
            // Finishing may wait for the other ranks, so they must not be left waiting for this
            // one.
            team_.Fail();
          }
          try {
            member->Finish();
          } catch (...) {
            unacknowledged_ = true;
            throw;
          }
        },
        tick);
  }

  Evaluation Test() {
    const Evaluation result = ScoreRows(*test_store_, model_, *schema_, *scaling_, team_, meter_);
    if (!result.auc && result.loss == Loss::kLogistic)
      notice_(NameOf(plan_.test_inputs) + " has one class only, so it gives no AUC");
    return result;
  }

  void ShowTraining(std::optional<double> fraction) {
    meter_.Show({.phase = Phase::kTraining,
                 .fraction = fraction,
                 .skipped_rows = checker_.skipped(),
                 .skipped_files = report_.skipped_files,
                 .job = report_.job});
  }

  std::string TableState() const {
    const std::string table = Quoted(options_.table);
    if (learned_all_)
      return fmt::format("; table {} is fully trained, and only the test failed", table);
    return fmt::format(
        "; table {} keeps what it learned from {}{} examples of this run: train on in it, or drop "
        "it to start afresh",
        table, unacknowledged_ ? "up to " : "", meter_.examples());
  }

  Model& model_;
  const TrainOptions& options_;
  const Plan plan_;
  std::mutex notice_mutex_;
  const NoticeCallback notice_;
  Team team_;
  ProgressMeter meter_;

  std::optional<Schema> schema_;
  SharedRowChecker checker_;
  SharedRowChecker test_checker_;
  std::optional<RowStore> test_store_;
  Survey survey_;
  Start start_;
  Rows first_rows_;
  bool first_rows_are_all_ = false;
  std::optional<Scaling> scaling_;
  Learner::Options learning_;
  TrainReport report_;
  bool stored_ = false;   // The schema is that of a model which was trained before.
  bool created_ = false;  // This run made the table.
  bool prepared_ = false;
  bool learned_all_ = false;
  std::atomic<bool> unacknowledged_ = false;
};

}  // namespace

TrainReport TrainModel(Model& model, const TrainOptions& options, const ProgressCallback& progress,
                       const NoticeCallback& notice, const std::atomic<bool>* stop) {
  CheckTrainOptions(options);
  return Training(model, options, progress, notice, stop).Run();
}

}  // namespace cr::learn
