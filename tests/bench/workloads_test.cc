#include <algorithm>
#include <functional>
#include <map>
#include <numeric>
#include <set>

#include <chainring/error.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "bench/hashed_rows.h"
#include "cli/bench/run.h"

namespace cr::bench {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr std::uint32_t kInFlight = 3;
constexpr std::uint32_t kKeys = 300;

// The baseline's rows as a store, which can be made to get one push wrong.
class MemoryStore final : public Store {
 public:
  explicit MemoryStore(const Workload& workload) : workload_(workload) {}

  void StartPull(std::size_t slot, const Batch& batch) override {
    Begin(slot);
    pulled_[slot].resize(batch.values.size());
    rows_.Pull(KeysOf(batch), workload_.dim(), pulled_[slot].data());
  }

  void StartPush(std::size_t slot, const Batch& batch) override {
    Begin(slot);
    std::vector<float> values(batch.values.begin(), batch.values.end());
    if (workload_.kind() == Kind::kSketch) {
      for (float& value : values) value /= -kLearningRate;
    }
    for (int i = std::exchange(next_push_applied, 1); i > 0; --i) {
      rows_.Push(KeysOf(batch), workload_.dim(), values.data());
    }
  }

  std::span<const float> Wait(std::size_t slot) override {
    EXPECT_EQ(under_way.at(0), slot);
    under_way.erase(under_way.begin());
    return pulled_[slot];
  }

  int next_push_applied = 1;
  std::vector<std::size_t> under_way;
  std::size_t most_under_way = 0;
  std::uint64_t requests = 0;
  std::function<void()> on_request = [] {};

 private:
  void Begin(std::size_t slot) {
    EXPECT_THAT(under_way, testing::Not(testing::Contains(slot)));
    under_way.push_back(slot);
    most_under_way = std::max(most_under_way, under_way.size());
    ++requests;
    on_request();
  }

  std::vector<Key> KeysOf(const Batch& batch) const {
    if (!batch.keys.empty()) return {batch.keys.begin(), batch.keys.end()};
    std::vector<Key> all(batch.values.size());
    std::iota(all.begin(), all.end(), 0);
    return all;
  }

  const Workload& workload_;
  HashedRows rows_;
  std::map<std::size_t, std::vector<float>> pulled_;
};

struct Rig {
  explicit Rig(Kind kind, std::uint32_t keys = kKeys, KeyOrder order = KeyOrder::kAny)
      : workload(kind, keys, order) {
    run.Fill();
  }

  Measurement TimeAtLeast(std::uint64_t steps) {
    Measurement all;
    while (all.steps < steps) all.Add(run.Time(chainring::Seconds(0.001)));
    return all;
  }

  Workload workload;
  MemoryStore store{workload};
  std::atomic<bool> stop = false;
  bench::Run run{workload, store, kInFlight, stop};
};

TEST(Workloads, AnHonestStorePassesTheCheckAfterSeveralPassesOverTheBatches) {
  for (const Kind kind :
       {Kind::kSparse, Kind::kEmbed, Kind::kDense, Kind::kLatency, Kind::kSketch, Kind::kTables}) {
    SCOPED_TRACE(KindName(kind));
    Rig rig(kind);
    const std::uint64_t fills = rig.store.requests;
    const Measurement timed = rig.TimeAtLeast(2500);
    EXPECT_EQ(rig.store.requests - fills, timed.steps * rig.workload.requests().size());
    EXPECT_EQ(rig.store.most_under_way, kInFlight);
    EXPECT_THAT(rig.store.under_way, testing::IsEmpty());
    EXPECT_NO_THROW(rig.run.Check());
  }
}

TEST(Workloads, OneLostOrRepeatedPushFailsTheCheck) {
  for (const Kind kind :
       {Kind::kSparse, Kind::kEmbed, Kind::kDense, Kind::kSketch, Kind::kTables}) {
    SCOPED_TRACE(KindName(kind));
    for (const int applied : {0, 2}) {
      Rig rig(kind);
      rig.store.next_push_applied = applied;
      rig.TimeAtLeast(10);
      EXPECT_THAT([&] { rig.run.Check(); },
                  ThrowsMessage<chainring::Error>(HasSubstr("rows do not hold what was pushed")));
    }
  }
}

TEST(Workloads, SortedBatchesAndPartsPassTheCheckToo) {
  Rig rig(Kind::kSparse, 10'001, KeyOrder::kAscending);
  const Batch batch = rig.workload.BatchOf(5);
  EXPECT_TRUE(std::is_sorted(batch.keys.begin(), batch.keys.end()));
  rig.TimeAtLeast(10);
  EXPECT_NO_THROW(rig.run.Check());
}

TEST(Workloads, SparseBatchesAreDistinctUnorderedAndSkewed) {
  const Workload workload(Kind::kSparse, 2000, KeyOrder::kAny);
  std::map<Key, int> batches_with;
  for (std::uint64_t step = 0; step < 1024; ++step) {
    const std::span<const Key> keys = workload.BatchOf(step).keys;
    ASSERT_EQ(std::set(keys.begin(), keys.end()).size(), workload.keys_per_step());
    ASSERT_FALSE(std::is_sorted(keys.begin(), keys.end()));
    for (const Key key : keys) ++batches_with[key];
  }
  std::multiset<int> counts;
  for (const auto& [key, count] : batches_with) counts.insert(count);
  EXPECT_EQ(*counts.rbegin(), 1024);
  EXPECT_LT(*counts.begin(), 20);
}

TEST(Workloads, EachTableGetsAnEqualShareOfABatchFromTheKeysThatItWasFilledWith) {
  const Workload workload(Kind::kTables, 1300, KeyOrder::kAny);
  ASSERT_EQ(workload.tables(), 26);
  std::map<Key, std::size_t> table_of;
  Part part;
  for (std::size_t number = 0; number < workload.parts(); ++number) {
    workload.MakePart(number, part);
    ASSERT_EQ(part.keys.size() % 26, 0);
    for (std::size_t i = 0; i < part.keys.size(); ++i) {
      ASSERT_TRUE(table_of.emplace(part.keys[i], i / (part.keys.size() / 26)).second);
    }
  }
  EXPECT_EQ(table_of.size(), 26 * 1300);
  for (const std::uint64_t step : {0, 1, 1023}) {
    const std::span<const Key> keys = workload.BatchOf(step).keys;
    ASSERT_EQ(keys.size(), 26 * 128);
    EXPECT_EQ(std::set(keys.begin(), keys.end()).size(), keys.size());
    for (std::size_t i = 0; i < keys.size(); ++i) ASSERT_EQ(table_of.at(keys[i]), i / 128);
  }
}

TEST(Workloads, SumsStayExactInARunOfAnyLength) {
  const Workload workload(Kind::kDense, 8, KeyOrder::kAny);
  std::vector<float> table = workload.Expected(0);
  constexpr std::uint64_t kSteps = 40'000'000;
  for (std::uint64_t step = 0; step < kSteps; ++step) {
    Descend(table, workload.BatchOf(step).values.data());
  }
  EXPECT_EQ(table, workload.Expected(kSteps));
  EXPECT_NE(table, workload.Expected(kSteps + 1));
}

TEST(Workloads, StoppingWaitsForWhatIsInFlight) {
  Rig rig(Kind::kSparse);
  rig.store.on_request = [&] { rig.stop = rig.store.requests > 20; };
  EXPECT_THAT([&] { rig.run.Time(chainring::Seconds(3600)); },
              ThrowsMessage<chainring::Error>(HasSubstr("signal")));
  EXPECT_THAT(rig.store.under_way, testing::IsEmpty());
}

TEST(Latencies, QuantilesAreCloseAndTheLongestIsExact) {
  Latencies odd, even;
  EXPECT_EQ(odd.Quantile(0.5).count(), 0);
  for (int i = 1; i <= 1000; ++i) (i % 2 == 1 ? odd : even).Add(Latencies::Duration(i));
  odd.Add(even);
  EXPECT_NEAR(odd.Quantile(0.5).count(), 500, 1);
  EXPECT_NEAR(odd.Quantile(0.99).count(), 990, 2);
  EXPECT_EQ(odd.longest().count(), 1000);
}

}  // namespace
}  // namespace cr::bench
