// How the clients of a lane share the memory for unanswered slices.

#include <gtest/gtest.h>

#include "core/base/limits.h"
#include "server/frontend/replies.h"
#include "server/head/admission/lane_memory.h"

namespace cr::server {
namespace {

class RequestAllowance : public ::testing::Test, private Network {
 protected:
  static constexpr ConnectionId kFirst{1};
  static constexpr ConnectionId kSecond{2};

  RequestAllowance() {
    replies_.Open(kFirst);
    replies_.Open(kSecond);
  }

  // Sends slices of 1 MiB until one is sent back, and returns how many the lane holds.
  int SlicesTaken(ConnectionId client, std::int64_t free_bytes) {
    replies_.set_allowance(LaneMemory([=] { return free_bytes; }).RequestAllowance(tuning_));
    const Origin origin{.connection = client, .charge = kMiB};
    int taken = 0;
    while (replies_.Charge(origin) == Admission::kAdmitted) ++taken;
    replies_.Resend(origin);
    return taken;
  }

  const ClusterMap map_{};
  const Tuning tuning_{
      .held_bytes_max = 100 * kMiB, .request_bytes = 16 * kMiB, .overage_bytes_max = 1000};
  ReplyBudget budget_{*this, kMiB};
  RequestCounters counters_{nullptr};
  Replies replies_{*this, map_, tuning_, budget_, counters_};

 private:
  void Send(ConnectionId, OutFrame) override {}
  ConnectionId Connect(const Endpoint&) override { return {}; }
  void Close(ConnectionId) override {}
  std::size_t Backlog(ConnectionId) const override { return 0; }
};

TEST_F(RequestAllowance, WithMemoryToSpareEachClientHasItsWholeQuota) {
  EXPECT_EQ(SlicesTaken(kFirst, replication::kNoLimit), 100);
  EXPECT_EQ(SlicesTaken(kSecond, replication::kNoLimit), 100);
}

TEST_F(RequestAllowance, OnAFullServerALateClientGetsOnlyItsShare) {
  EXPECT_EQ(SlicesTaken(kFirst, 0), 16);
  EXPECT_EQ(SlicesTaken(kSecond, 0), 4);
}

TEST_F(RequestAllowance, ASmallSliceDoesNotKeepOutOneThatExceedsTheShare) {
  EXPECT_EQ(SlicesTaken(kFirst, 0), 16);
  EXPECT_EQ(replies_.Charge({.connection = kSecond, .charge = 256}), Admission::kAdmitted);
  EXPECT_EQ(replies_.Charge({.connection = kSecond, .charge = 5 * kMiB}), Admission::kAdmitted);
}

TEST_F(RequestAllowance, AClientThatLeavesGivesItsPartBack) {
  EXPECT_EQ(SlicesTaken(kFirst, 0), 16);
  replies_.Close(kFirst);
  EXPECT_EQ(SlicesTaken(kSecond, 0), 16);
}

TEST_F(RequestAllowance, AServerThatIsWellOverStillTakesOneSliceFromEach) {
  EXPECT_EQ(SlicesTaken(kFirst, -1001), 1);
  EXPECT_EQ(SlicesTaken(kSecond, -1001), 1);
}

}  // namespace
}  // namespace cr::server
