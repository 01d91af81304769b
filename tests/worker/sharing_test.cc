#include <array>
#include <optional>

#include "tests/worker/scripted_peers.h"
#include "tests/worker/sdk_fixture.h"

namespace chainring {
namespace {

using Values = std::vector<std::optional<std::string>>;

struct Trio {
  Trio(Client& client, const std::string& group) {
    InParallel(3, [&](std::uint32_t rank) {
      workers[rank] = client.Join(group, {.size = 3, .rank = rank});
    });
  }
  Worker& operator[](std::uint32_t rank) { return *workers[rank]; }

  std::array<std::optional<Worker>, 3> workers;
};

class Sharing : public SharedCluster {
 protected:
  Trio trio_{client_, name_};
};

TEST_F(Sharing, EveryWorkerGetsEachRoundsValuesAndThePushesBeforeThem) {
  const Table table = client_.Table(name_);
  const std::string largest(64 << 10, '\0');
  InParallel(3, [&](std::uint32_t rank) {
    Worker& worker = trio_[rank];
    for (std::uint32_t round = 0; round < 3; ++round) {
      const auto value = [&](std::uint32_t of) { return std::to_string(10 * round + of) + "\n"; };
      worker.Push(table, Keys{round}, Floats{1});
      EXPECT_EQ(worker.Gather(value(rank)), (Values{value(0), value(1), value(2)}));
      EXPECT_THAT(worker.Pull(table, Keys{round}), ElementsAre(3));
      EXPECT_EQ(worker.Broadcast(value(rank), round), value(round));
      worker.Barrier();
    }
    EXPECT_EQ(worker.Gather(rank == 1 ? largest : ""), (Values{"", largest, ""}));
  });
  EXPECT_THAT(MessageOf<InvalidArgument>([&] { trio_[0].Gather(largest + "x"); }),
              HasSubstr("65537 bytes"));
}

TEST_F(Sharing, ARankThatIsAwayHasNoValue) {
  trio_[0].Suspend();
  trio_[2].Finish();
  EXPECT_EQ(trio_[1].Gather("b"), (Values{std::nullopt, "b", std::nullopt}));
  EXPECT_THAT(MessageOf<NotFound>([&] { trio_[1].Broadcast("", 2); }), HasSubstr("no rank 2"));
  trio_[0].Resume();
  InParallel(2, [&](std::uint32_t rank) { EXPECT_EQ(trio_[rank].Broadcast("a"), "a"); });
}

TEST_F(Sharing, DifferentCallsAreAnErrorAndTheGroupGoesOn) {
  InParallel(3, [&](std::uint32_t rank) {
    EXPECT_THAT(MessageOf<InvalidArgument>([&] { trio_[rank].Broadcast("x", rank / 2); }),
                HasSubstr("every worker must make the same call"));
    if (rank != 0) {
      EXPECT_THAT(MessageOf<InvalidArgument>([&] { trio_[rank].Gather("x"); }),
                  HasSubstr("rank 0 of the group"));
    }
    trio_[rank].Barrier();
    EXPECT_EQ(trio_[rank].Gather("y"), (Values{"y", "y", "y"}));
  });
}

TEST(SharingThroughFailures, ValuesOutlastTimeoutsAndARestartOfTheManager) {
  LocalCluster cluster({.servers = 1});
  Client client = ConnectTo(cluster);
  Trio trio(client, "job");
  const auto gather = [&](std::uint32_t rank, OptionalTimeout timeout) {
    return trio[rank].Gather(std::to_string(rank), timeout);
  };
  EXPECT_TRUE(TimesOutSaying("waits for ranks 1 (", [&] { gather(0, kBrief); }));
  EXPECT_TRUE(TimesOutSaying("waits for rank 2 (", [&] { gather(1, kBrief); }));
  // Rank 2 gets the values and arrives. The others have yet to.
  EXPECT_TRUE(TimesOutSaying("waits for ranks 0 (", [&] { gather(2, kBrief); }));
  cluster.StopManager();
  cluster.StartManager();
  InParallel(3, [&](std::uint32_t rank) { EXPECT_EQ(gather(rank, {}), (Values{"0", "1", "2"})); });
}

TEST(SharingThroughFailures, AWorkerThatHasAllValuesStillGivesItsOwnToANewManager) {
  cr::worker::ScriptedPeers peers;
  peers.Join()->Share("mine");
  const cr::pb::Request collect = peers.Requests().at(0);
  ASSERT_TRUE(collect.barrier().collect());
  peers.Respond(collect, cr::Ok());
  const cr::pb::Request::Barrier arrival = peers.Requests().at(0).barrier();
  EXPECT_FALSE(arrival.collect());
  EXPECT_EQ(arrival.value(), "mine");
}

TEST_F(Sharing, PrioritiesKeepEachTablesOrderUnderLoad) {
  constexpr Key kRows = 1 << 19;
  std::vector<Table> tables;
  for (const char* suffix : {"a", "b", "c"}) {
    tables.push_back(client_.Table(name_ + suffix, {.dense_size = kRows, .updater = Assign()}));
  }
  std::vector<PendingRows> pulls;
  for (int step = 0; step < 24; ++step) {
    const Table& table = tables[step % 3];
    table.WithPriority(step * 5 % 7 - 3).PushRange(0, Floats(kRows, static_cast<float>(step)));
    pulls.push_back(client_.PullManyAsync({{table.WithPriority(step % 5), Keys{0, kRows - 1}}}));
  }
  for (int step = 0; step < 24; ++step) EXPECT_THAT(pulls[step].Wait(), ElementsAre(step, step));
}

}  // namespace
}  // namespace chainring
