// Scenarios about the order of one thread's calls, against a model of one row.

#include <array>
#include <optional>
#include <tuple>

#include "tests/sim/scenario.h"

namespace cr::sim {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using worker::OpPtr;
using worker::ReadPtr;

enum class Call {
  kSet,
  kErase,
  kPush,
  kWorkerPush,
  kPull,
  kWorkerPull,
  kScan,
  kExport,
  kSnapshot,
  kConfigure,
  kDrop
};
constexpr std::array kCallNames{"set",      "erase",         "push", "worker's push",
                                "pull",     "worker's pull", "scan", "export",
                                "snapshot", "configure",     "drop"};

// Each begins just before the first call, and lasts until both have been made.
enum class Fault {
  kNone,
  kSessionUnopened,
  kHeadSlow,
  kHeadFrozen,
  kTailFrozen,
  kAnswersLost,
  kHeadMapLate
};
constexpr std::array kFaultNames{"None",       "SessionUnopened", "HeadSlow",   "HeadFrozen",
                                 "TailFrozen", "AnswersLost",     "HeadMapLate"};
constexpr std::array kModeNames{"Eventual", "Bounded", "Sequential"};

// Makes calls as one thread would, waiting only for those that block in the SDK.
class CallPairs : public Scenario, public ::testing::WithParamInterface<std::tuple<Mode, Fault>> {
 protected:
  void Check(Call first, Call second) {
    SCOPED_TRACE(fmt::format("{}, and then {}", kCallNames[Raw(first)], kCallNames[Raw(second)]));
    const auto [mode, fault] = GetParam();
    me_ = {};
    ops_.clear();
    reads_.clear();
    Begin({.seed = ++seed_}, {.updater = {"sgd", {{"lr", 1}}}, .mode = mode});
    me_ = JoinGroup(1)[0];
    Client& setter = fault == Fault::kSessionUnopened ? client() : *me_.client;
    cluster().AwaitOk(setter, setter.node().manager().BeginExport(table(), 1));
    cluster().AwaitOk(setter, setter.Write(table(), {kKey}, {64}, nullptr, WriteKind::kSet));
    Finish(me_.client->Pull(table(), {kKey}, me_.worker.get()));
    Settle();
    row_ = 64;
    rate_ = 1;

    Inject(fault);
    Make(first, 1);
    Make(second, 4);
    for (const OpPtr& op : ops_) EXPECT_EQ(cluster().Await(*me_.client, op), Ok());
    for (const auto& [rows, expected] : reads_) EXPECT_THAT(rows->rows, ElementsAre(expected));
    if (second == Call::kDrop) return;
    EXPECT_EQ(Value(), row_.value_or(0));
  }

 private:
  void Inject(Fault fault) {
    const Machine mine = me_.client->machine;
    if (fault == Fault::kSessionUnopened) world().Block(mine, cluster().manager.machine);
    if (fault == Fault::kHeadSlow) world().Block(mine, a().machine);
    if (fault == Fault::kHeadFrozen) a().Freeze(true);
    if (fault == Fault::kTailFrozen) c().Freeze(true);
    if (fault == Fault::kHeadMapLate) world().Block(cluster().manager.machine, a().machine);
    if (fault == Fault::kAnswersLost) {
      world().Block(a().machine, mine);
      world().After(200ms, [this, mine] {
        a().Crash();
        world().Cut(a().machine, mine);
      });
    }
    world().After(300ms, [this] { world().UnblockAll(); });
  }

  void Make(Call call, float value) {
    Client& mine = *me_.client;
    switch (call) {
      case Call::kSet:
        row_ = 100 * value;
        return ops_.push_back(mine.Write(table(), {kKey}, {*row_}, nullptr, WriteKind::kSet));
      case Call::kErase:
        row_.reset();
        return ops_.push_back(mine.Write(table(), {kKey}, {}, nullptr, WriteKind::kErase));
      case Call::kPush:
      case Call::kWorkerPush:
        row_ = row_.value_or(0) - rate_ * value;
        ops_.push_back(
            mine.Write(table(), {kKey}, {value}, call == Call::kPush ? nullptr : me_.worker.get()));
        if (call == Call::kWorkerPush) EndIteration(me_);
        return;
      case Call::kPull:
      case Call::kWorkerPull:
        reads_.emplace_back(
            mine.Pull(table(), {kKey}, call == Call::kPull ? nullptr : me_.worker.get()),
            row_.value_or(0));
        return ops_.push_back(reads_.back().first);
      case Call::kScan:
      case Call::kExport:
        return CheckPage(
            mine.node().ScanPage(table(), {}, kAllKeys, 8, call == Call::kScan ? 0 : 1));
      case Call::kSnapshot:
        Finish(mine.node().BeforeCapture());
        return CheckPage(mine.node().CapturePage({}, mine.node().NewCaptureId(), 0));
      case Call::kConfigure:
        rate_ = value / 8;
        Finish(mine.node().BeforeChange(table(), {.lr = rate_}));
        return Finish(mine.node().ConfigureTable(table(), {.lr = rate_}));
      case Call::kDrop:
        Finish(mine.node().BeforeDrop(table()));
        return Finish(mine.node().manager().DropTable(table()));
    }
  }

  void Finish(const OpPtr& op) { cluster().AwaitOk(*me_.client, op); }

  void CheckPage(const ReadPtr& op) {
    Finish(op);
    const worker::Page page = op->AsPage();
    const bool stored = page.rows == 1 && (page.erased().empty() || page.erased()[0] == 0);
    EXPECT_EQ(stored ? std::optional(page.values()[0]) : std::nullopt, row_);
  }

  std::uint64_t seed_ = 0;
  Worker me_;
  std::vector<OpPtr> ops_;
  std::vector<std::pair<ReadPtr, float>> reads_;
  std::optional<float> row_;
  float rate_ = 1;
};

TEST_P(CallPairs, TakeEffectInTheOrderMade) {
  const auto allowed = [](Call call) {
    return call != Call::kPush || std::get<Mode>(GetParam()) != Mode::kSequential;
  };
  for (int first = 0; first < Raw(Call::kDrop); ++first) {
    for (int second = 0; second <= Raw(Call::kDrop); ++second) {
      if (allowed(Call{first}) && allowed(Call{second})) Check(Call{first}, Call{second});
    }
  }
}

INSTANTIATE_TEST_SUITE_P(
    All, CallPairs,
    ::testing::Combine(::testing::Values(Mode::kEventual, Mode::kBounded, Mode::kSequential),
                       ::testing::Values(Fault::kNone, Fault::kSessionUnopened, Fault::kHeadSlow,
                                         Fault::kHeadFrozen, Fault::kTailFrozen,
                                         Fault::kAnswersLost, Fault::kHeadMapLate)),
    [](const auto& test) {
      return std::string(kModeNames[Raw(std::get<Mode>(test.param))]) +
             kFaultNames[Raw(std::get<Fault>(test.param))];
    });

// A thread that pulls and pushes 1 in turn, and waits for nothing.
class Pipeline : public Scenario {
 protected:
  void Start(Client& by, int steps, worker::GroupWorker* worker = nullptr) {
    for (int step = 0; step < steps; ++step) {
      pushes_.push_back(by.Write(table(), {kKey}, {1}, worker));
      pulls_.push_back(by.Pull(table(), {kKey}, worker));
    }
  }
  void ExpectEachPullToSeeJustItsPushes(Client& by) {
    for (std::size_t step = 0; step < pulls_.size(); ++step) {
      cluster().AwaitOk(by, pulls_[step]);
      EXPECT_THAT(pulls_[step]->rows, ElementsAre(step + 1));
    }
  }

  std::vector<OpPtr> pushes_;
  std::vector<ReadPtr> pulls_;
};

TEST_F(Pipeline, AllItsStepsAreInFlightAtOnce) {
  Begin();
  world().Block(a().machine, client().machine);
  Start(client(), 4);
  Settle();
  EXPECT_EQ(Value(), 4);
  world().UnblockAll();
  ExpectEachPullToSeeJustItsPushes(client());
}

TEST_F(Pipeline, KeepsItsOrderAtANewHead) {
  Begin();
  a().Freeze(true);
  Start(client(), 50);
  ExpectEachPullToSeeJustItsPushes(client());
}

TEST_F(Pipeline, PushesStayBehindPullsThatAreSentBack) {
  // The head has room for few answers, and for every push.
  Begin({.tuning = {.unread_bytes_max = 1000}});
  const auto sent_back = Watch(Probe::kClientOverItsLimit);
  for (int step = 0; step < 20; ++step) {
    pushes_.push_back(Push(1));
    pulls_.push_back(client().Pull(table(), std::vector<Key>(100, kKey)));
  }
  for (std::size_t step = 0; step < pulls_.size(); ++step) {
    AwaitOk(pulls_[step]);
    EXPECT_EQ(pulls_[step]->rows[0], step + 1);
  }
  EXPECT_GT(sent_back(), 0);
}

TEST_F(Pipeline, PushesStayBehindPullsThatTheDelayHolds) {
  Begin({}, {.mode = Mode::kBounded});
  const std::vector<Worker> group = JoinGroup(2);
  EndIteration(group[0]);
  Start(*group[0].client, 4, group[0].worker.get());
  Settle();
  EXPECT_EQ(Value(), 1);
  EXPECT_THAT(group[0].client->node().Explain(*pushes_.back()), HasSubstr("waiting for worker 1"));
  EndIteration(group[1]);
  ExpectEachPullToSeeJustItsPushes(*group[0].client);
}

using Order = Scenario;

TEST_F(Order, ARangeThatLagsHoldsUpNoPushToAnother) {
  Begin({}, {.mode = Mode::kBounded});
  const Worker fast = JoinGroup(2)[0];
  ASSERT_EQ(fast.worker->NextIteration(table(), {0, 9}), Ok());
  const ReadPtr lagging = fast.client->Pull(table(), {5}, fast.worker.get());
  cluster().AwaitOk(*fast.client, fast.client->Write(table(), {15}, {1}, fast.worker.get()));
  EXPECT_FALSE(lagging->done);
}

TEST_F(Order, AHeldCallEndsWithItsTableAndACancelledPullHoldsNothing) {
  Begin({}, {.mode = Mode::kBounded});
  const Worker fast = JoinGroup(2)[0];
  EndIteration(fast);
  const auto set_behind = [&](ReadPtr& parked) {
    parked = fast.client->Pull(table(), {kKey}, fast.worker.get());
    OpPtr set = fast.client->Write(table(), {kKey}, {1}, nullptr, WriteKind::kSet);
    Settle();
    EXPECT_THAT(fast.client->node().Explain(*set), HasSubstr("waiting for worker 1"));
    return set;
  };
  ReadPtr parked;
  OpPtr set = set_behind(parked);
  fast.client->node().Cancel(*parked);
  cluster().AwaitOk(*fast.client, set);
  set = set_behind(parked);
  AwaitOk(client().node().manager().DropTable(table()));
  EXPECT_EQ(cluster().Await(*fast.client, set).code(), Code::kNotFound);
}

TEST_F(Order, ABarrierComesAfterTheThreadsSets) {
  Begin();
  const Worker only = JoinGroup(1)[0];
  world().Block(only.client->machine, a().machine);
  const OpPtr set = only.client->Write(table(), {kKey}, {1}, nullptr, WriteKind::kSet);
  const OpPtr barrier = only.worker->Barrier();
  Settle();
  EXPECT_FALSE(barrier->done);
  world().UnblockAll();
  cluster().AwaitOk(*only.client, barrier);
  EXPECT_TRUE(set->done);
}

// The rank that makes the call has no rows in the round, so its own part is acknowledged at once.
TEST_F(Order, ARateOrASetComesAfterTheWholeGroupsRound) {
  for (const bool sets : {false, true}) {
    Begin({}, {.updater = {"sgd", {{"lr", 1}}}, .mode = Mode::kSequential});
    const std::vector<Worker> group = JoinGroup(2);
    const auto push = [&](float value) {
      const OpPtr op = group[1].client->Write(table(), {kKey}, {value}, group[1].worker.get());
      EndIteration(group[1]);
      return op;
    };
    Client& first = *group[0].client;
    cluster().AwaitOk(first, first.Pull(table(), {kKey}, group[0].worker.get()));
    EndIteration(group[0]);
    const OpPtr call = sets ? first.Write(table(), {kKey}, {100}, nullptr, WriteKind::kSet)
                            : first.node().BeforeChange(table(), {.lr = 0.25});
    Settle();
    EXPECT_FALSE(call->done);
    push(1);
    const OpPtr ahead = push(16);
    cluster().AwaitOk(first, call);
    // The head can now learn the rate only from this rank.
    world().Block(cluster().manager.machine, a().machine);
    if (!sets) cluster().AwaitOk(first, first.node().ConfigureTable(table(), {.lr = 0.25}));
    EndIteration(group[0]);
    cluster().AwaitOk(*group[1].client, ahead);
    EXPECT_EQ(Value(), sets ? 100 - 16 : -1 - 4);
  }
}

TEST_F(Order, ARateThatComesLateDoesNotUndoTheNextOne) {
  Begin({}, {.updater = {"sgd", {{"lr", 1}}}});
  std::optional<Frame> late;
  world().tap = [&](Machine, Machine, Frame& frame) {
    if (frame.type == FrameType::kRequest && !late) late = frame;
  };
  AwaitOk(client().node().ConfigureTable(table(), {.lr = 0.5}));
  AwaitOk(client().node().ConfigureTable(table(), {.lr = 0.25}));
  world().tap = [&](Machine, Machine, Frame& frame) {
    if (frame.type == FrameType::kRequest) frame = *late;
  };
  client().node().manager().Sync();
  Settle();
  world().tap = nullptr;
  EXPECT_EQ(cluster().map().Find(table())->updater.settings.at("lr"), 0.25);
}

// Two workers of one client, each with a thread of its own, or both with the same.
TEST_F(Order, NoCallWaitsForAWorkerThatOnlyItsOwnThreadCanMove) {
  for (const Mode mode : {Mode::kBounded, Mode::kSequential}) {
    for (const bool one_thread : {true, false}) {
      const auto thread = std::make_shared<worker::Caller>();
      Begin({.client = {.caller = [thread] { return *thread; }}}, {.mode = mode});
      const auto become = [&](std::uint64_t rank) {
        *thread = worker::Caller{one_thread ? 0 : rank};
      };
      std::vector<Worker> group;
      for (const std::uint32_t rank : {0, 1}) {
        become(rank);
        group.push_back({&client(), client().node().Join({"group", 2, rank})});
      }
      for (const Worker& member : group) AwaitOk(member.worker->joined());

      become(0);
      client().Write(table(), {kKey}, {1}, group[0].worker.get());
      EndIteration(group[0]);
      const ReadPtr ahead = client().Pull(table(), {kKey}, group[0].worker.get());
      const OpPtr set = client().Write(table(), {kKey + 1}, {1}, nullptr, WriteKind::kSet);
      become(1);
      AwaitOk(client().Pull(table(), {kKey}));
      AwaitOk(client().Pull(table(), {kKey}, group[1].worker.get()));
      Settle();
      EXPECT_EQ(set->done, one_thread);
      client().Write(table(), {kKey}, {2}, group[1].worker.get());
      EndIteration(group[1]);
      AwaitOk(ahead);
      AwaitOk(set);
      EXPECT_THAT(ahead->rows, ElementsAre(3));
    }
  }
}

}  // namespace
}  // namespace cr::sim
