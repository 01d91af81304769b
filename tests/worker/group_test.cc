#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <limits>
#include <optional>
#include <random>

#include "tests/worker/sdk_fixture.h"

namespace chainring {
namespace {

// Two workers of one client, by rank.
class Groups : public SharedCluster {
 protected:
  Groups() {
    InParallel(2, [&](std::uint32_t rank) {
      workers_[rank] = client_.Join(name_, {.size = 2, .rank = rank});
    });
  }

  Worker& fast() { return *workers_[0]; }
  Worker& slow() { return *workers_[1]; }

  std::array<std::optional<Worker>, 2> workers_;
  const Keys keys_{1, 2, 3, 4, 5, 6, 7, 8};
  const Floats ones_ = Floats(8, 1);
};

TEST_F(Groups, AWorkerRunsExactlyAsFarAheadAsTheDelayAllows) {
  constexpr std::int64_t kDelay = 3;
  const Table table = client_.Table(name_, {.delay = kDelay});
  for (std::int64_t iteration = 0; iteration <= kDelay; ++iteration) {
    const PendingRows rows = fast().PullAsync(table, keys_);
    EXPECT_EQ(rows.Wait()[0], iteration);
    EXPECT_EQ(rows.Staleness(), iteration);
    fast().Push(table, keys_, ones_);
    fast().NextIteration();
  }
  for (int held_at = 0; held_at < 3; ++held_at) {
    ASSERT_EQ(fast().Iteration(), held_at + kDelay + 1);
    const PendingRows rows = fast().PullAsync(table, keys_);
    slow().Push(table, keys_, Floats(8, 100));
    EXPECT_TRUE(TimesOutSaying("waiting for worker 1 (", [&] { rows.Wait(kBrief); }));
    slow().NextIteration();
    EXPECT_EQ(rows.Wait()[7], fast().Iteration() + 100 * slow().Iteration());
    EXPECT_EQ(rows.Staleness(), kDelay);
    fast().Push(table, keys_, ones_);
    fast().NextIteration();
  }
}

TEST_F(Groups, OneRangeIsAnsweredWhileAnotherLags) {
  for (const Key dense_size : {0, 1000}) {
    SCOPED_TRACE(dense_size);
    const Table table =
        client_.Table(name_ + std::to_string(dense_size), {.dense_size = dense_size, .delay = 0});
    for (Worker* worker : {&fast(), &slow()}) {
      worker->PushRange(table, 0, Floats(40, 1));
      worker->NextIteration(table, 0, 20);
    }
    fast().NextIteration(table, 20, 40);
    const PendingRows lagging = fast().PullRangeAsync(table, 20, 40);
    EXPECT_EQ(fast().PullRange(table, 0, 20), Floats(20, 2));
    EXPECT_TRUE(TimesOutSaying("worker 1", [&] { lagging.Wait(kBrief); }));
    slow().NextIteration(table, 20, 40);
    EXPECT_EQ(lagging.Wait().back(), 2);
  }
}

TEST_F(Groups, AWorkerThatNeverTouchesATableHoldsNobodyUpInIt) {
  for (const Delay delay : {Delay(0), Delay::Sequential()}) {
    const Table table = client_.Table(name_ + std::to_string(fast().Iteration()), {.delay = delay});
    for (int i = 0; i < 3; ++i) slow().NextIteration();
    for (int i = 1; i <= 3; ++i) {
      fast().Push(table, keys_, ones_);
      fast().NextIteration();
      EXPECT_EQ(fast().Pull(table, keys_)[0], i);
    }
  }
}

TEST_F(Groups, APullIsReleasedByALongerDelayASuspensionOrAFinish) {
  const Table table = client_.Table(name_, {.delay = 0});
  const auto is_released_by = [&](const std::function<void()>& release) {
    fast().NextIteration();
    fast().NextIteration();
    const PendingRows rows = fast().PullAsync(table, keys_);
    EXPECT_TRUE(TimesOutSaying("worker 1", [&] { rows.Wait(kBrief); }));
    release();
    EXPECT_EQ(rows.Wait().size(), keys_.size());
  };
  is_released_by([&] { table.Configure({.delay = 2}); });
  is_released_by([&] { table.Configure({.delay = Delay::Eventual()}); });
  table.Configure({.delay = 1});
  is_released_by([&] { slow().Suspend(); });
  EXPECT_THROW(slow().Push(table, keys_, ones_), InvalidArgument);
  // The manager knows iterations from pings.
  ASSERT_TRUE(Eventually([&] {
    const cr::worker::Report report = cr::worker::GetReport(client_).report;
    return std::any_of(report.workers.begin(), report.workers.end(),
                       [&](const auto& worker) { return worker.second == fast().Iteration(); });
  }));
  slow().Resume();
  EXPECT_EQ(slow().Iteration(), fast().Iteration());
  EXPECT_EQ(client_.Join(name_, {.size = 2}).Iteration(), fast().Iteration());
  is_released_by([&] { slow().Finish(); });
  EXPECT_THROW(slow().NextIteration(), SessionEnded);
}

TEST_F(Groups, ABarrierShowsWhatCameBeforeItAndCanBeWaitedForAgain) {
  const Table table = client_.Table(name_);
  EXPECT_TRUE(TimesOutSaying("rank", [&] { fast().Barrier(kBrief); }));
  InParallel(2, [&](std::uint32_t rank) {
    Worker& worker = *workers_[rank];
    worker.Barrier();
    for (int round = 1; round <= 10; ++round) {
      worker.Push(table, keys_, ones_);
      worker.Barrier();
      EXPECT_EQ(worker.Pull(table, keys_), Floats(8, static_cast<float>(2 * round)));
      worker.Barrier();
    }
  });
}

TEST_F(Groups, SequentialPushesWaitForTheirIterationAndBelongToOneGroup) {
  const Table table = client_.Table(name_, {.delay = Delay::Sequential()});
  const Pending push = fast().PushRange(table, 0, Floats(20, 1));
  EXPECT_THAT(fast().PushPull(table, Keys{0}, Floats{1}).Wait(), ElementsAre(0));
  fast().Flush();
  EXPECT_THROW(fast().Suspend(), InvalidArgument);
  for (Worker* worker : {&fast(), &slow()}) worker->NextIteration(table, 0, 10);
  EXPECT_THAT(fast().Pull(table, Keys{0, 9, 10}), ElementsAre(2, 1, 0));
  EXPECT_THAT(MessageOf<InvalidArgument>([&] { push.Wait(); }), HasSubstr("call NextIteration"));
  fast().NextIteration(table, 10, 20);
  EXPECT_TRUE(TimesOutSaying("worker 1", [&] { push.Wait(kBrief); }));
  slow().NextIteration(table, 10, 20);
  push.Wait();

  Worker outsider = client_.Join(name_ + " outsider");
  outsider.NextIteration();
  EXPECT_THAT(outsider.Pull(table, Keys{19}), ElementsAre(1));
  EXPECT_THAT(MessageOf<InvalidArgument>([&] { outsider.Push(table, keys_, ones_); }),
              HasSubstr("in use by the group '" + name_));

  for (int i = 0; i < 2; ++i)
    fast().Push(table, Keys{30}, Floats{std::numeric_limits<float>::max()});
  fast().NextIteration();
  slow().NextIteration();
  EXPECT_THAT(MessageOf<InvalidArgument>([&] { fast().Flush(); }), HasSubstr("repeated key 30"));

  // Closing finishes both, and so ends this iteration.
  for (Worker* worker : {&fast(), &slow()}) worker->Push(table, Keys{30}, Floats{2});
  client_.Close();
  EXPECT_THAT(ConnectTo(*cluster_).OpenTable(name_).Pull(Keys{30}), ElementsAre(4));
}

TEST_F(Groups, MisuseIsNamed) {
  Client other = ConnectTo(*cluster_);
  const Table table = other.Table(name_, {.dense_size = 10, .delay = 0});
  EXPECT_THAT(MessageOf<InvalidArgument>([&] { fast().Pull(table, keys_); }),
              HasSubstr("another Client"));
  const Table own = client_.OpenTable(name_);
  EXPECT_THROW(fast().NextIteration(own, 3, 3), InvalidArgument);
  EXPECT_THROW(fast().NextIteration(own, 3, 11), InvalidArgument);
  EXPECT_TRUE(TimesOutSaying("of its 500 workers", [&] {
    other.Join(name_ + " large", {.size = 500, .timeout = kBrief});
  }));

  fast().NextIteration();
  const PendingRows parked = fast().PullAsync(own, keys_);
  EXPECT_THROW(parked.Staleness(), InvalidArgument);
  other.DropTable(name_);
  EXPECT_THROW(parked.Wait(), NotFound);
  fast().NextIteration();
}

using Leaving = SharedCluster;

TEST_F(Leaving, ThroughAnExceptionFailsASequentialGroupAndOutOfScopeDoesNot) {
  for (const bool throws : {false, true}) {
    const std::string name = name_ + std::to_string(static_cast<int>(throws));
    InParallel(2, [&](std::uint32_t rank) {
      Client client = ConnectTo(*cluster_);
      const Table table = client.Table(name, {.delay = Delay::Sequential()});
      const auto join_and_push = [&] {
        Worker worker = client.Join(name, {.size = 2, .rank = rank});
        if (rank == 1) worker.Push(table, Keys{1}, Floats{1});
        return worker;
      };
      if (rank == 1) {
        try {
          const Worker worker = join_and_push();
          if (throws) throw std::domain_error("a bad batch");
        } catch (const std::domain_error&) {
          EXPECT_THAT(table.Pull(Keys{1}), ElementsAre(0));
        }
        return;
      }
      Worker worker = join_and_push();
      const auto step = [&] {
        worker.Push(table, Keys{1}, Floats{1});
        worker.NextIteration();
        EXPECT_THAT(worker.Pull(table, Keys{1}), ElementsAre(2));
      };
      if (!throws) return step();
      for (const std::function<void()>& call :
           std::vector<std::function<void()>>{step, [&] { worker.Push(table, Keys{1}, Floats{1}); },
                                              [&] { worker.Barrier(); }, [&] { client.Close(); }}) {
        EXPECT_THAT(MessageOf<SessionEnded>(call), HasSubstr("rank 1 ("));
      }
    });
  }
}

// Each gradient depends on what was pulled, so any difference in order or timing would show.
Floats TrainSequentially(LocalCluster& cluster, Key dense_size, bool stop_a_server) {
  constexpr Key kKeys = 300;
  InParallel(3, [&](std::uint32_t rank) {
    Client client = ConnectTo(cluster);
    const std::string name = std::to_string(dense_size);
    const Table table = client.Table(name, {.dim = 2,
                                            .dense_size = dense_size,
                                            .updater = Adam({.lr = 0.1}),
                                            .initializer = Normal(0, 1),
                                            .delay = Delay::Sequential()});
    Worker worker = client.Join(name, {.size = 3, .rank = rank});
    std::mt19937_64 random(rank);
    for (std::uint32_t iteration = 0; iteration < 30 + rank; ++iteration) {
      for (std::uint32_t push = 0; push < iteration % 4; ++push) {
        Keys keys(random() % 200);
        for (Key& key : keys) key = random() % kKeys;
        Floats gradient = worker.Pull(table, keys);
        for (float& value : gradient) value *= static_cast<float>(random() % 1000) / 777;
        worker.Push(table, keys, gradient);
      }
      worker.NextIteration();
      if (stop_a_server && rank == 0 && iteration == 15) cluster.StopServer(1);
    }
    worker.Finish();
  });
  return ConnectTo(cluster).OpenTable(std::to_string(dense_size)).PullRange(0, kKeys);
}

TEST(Sequential, BitsDependOnNeitherServersNorArcsNorAFailure) {
  LocalCluster small({.servers = 1, .arcs = 1});
  LocalCluster large({.servers = 4, .arcs = 64, .threads = 2});
  ASSERT_TRUE(BecomesHealthy(ConnectTo(large)));
  for (const Key dense_size : {300, 0}) {
    const Floats expected = TrainSequentially(small, dense_size, false);
    const Floats actual = TrainSequentially(large, dense_size, dense_size == 0);
    ASSERT_EQ(actual.size(), expected.size());
    EXPECT_EQ(std::memcmp(actual.data(), expected.data(), actual.size() * sizeof(float)), 0);
  }
}

using Example = SharedCluster;

TEST_F(Example, TwoProcessesOfBoundedSgdFindTheTrueWeights) {
  InParallel(2, [&](std::uint32_t) {
    std::string program = BOUNDED_SGD;
    std::string address = cluster_->address();
    const std::array<char*, 3> arguments{program.data(), address.data(), nullptr};
    pid_t pid = 0;
    ASSERT_EQ(posix_spawn(&pid, program.c_str(), nullptr, nullptr, arguments.data(), environ), 0);
    int status = -1;
    ASSERT_EQ(waitpid(pid, &status, 0), pid);
    EXPECT_EQ(status, 0);
  });
  const Floats weights = client_.OpenTable("bounded_sgd").PullRange(0, 100);
  for (Key key = 0; key < 100; ++key)
    EXPECT_NEAR(weights[key], static_cast<float>(key % 5) - 2, 0.05);
}

}  // namespace
}  // namespace chainring
