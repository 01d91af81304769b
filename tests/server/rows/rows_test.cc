#include <algorithm>
#include <map>
#include <numeric>
#include <random>
#include <set>
#include <thread>

#include "tests/server/rows/support.h"

namespace cr::server {
namespace {

// A head, its follower, the follower's disk and a joiner, against a map. The updater is SGD with a
// momentum of 1/2 and a rate of 1, which the model repeats to the bit.
class Story {
 public:
  Story(std::uint32_t dim, bool dense, std::size_t universe, std::uint64_t seed)
      : spec_(Spec(dim, dense ? 4 * universe : 0, {"sgd", {{"lr", 1}, {"momentum", 0.5}}},
                   {InitializerKind::kUniform, -1, 1})),
        dim_(dim),
        random_(seed),
        universe_(Sequence(dense ? universe : 0, universe)) {
    if (!dense) universe_.back() = kKeyMax;
    head_->Track(Tracker::kDelta, true);
    follower_->Track(Tracker::kDelta, true);
    follower_->Track(Tracker::kWriteBehind, true);
  }

  void Run(int steps) {
    for (int step = 0; step < steps && !::testing::Test::HasFailure(); ++step) {
      const std::size_t choice = Below(16);
      if (choice < 10) {
        Write(choice < 6 ? Op::kUpdate : choice < 8 ? Op::kSet : Op::kErase);
      } else if (choice < 12) {
        Cut();
      } else if (choice < 15) {
        Copy();
      } else {
        Apply(*disk_, Take(*follower_, Tracker::kWriteBehind));
        EXPECT_EQ(disk_->Digest(), follower_->Digest());
      }
    }
    while (!Copy()) continue;
    CheckAgainstModel(*head_);
    CheckAgainstModel(*follower_);
  }

 private:
  enum class Op { kUpdate, kSet, kErase };
  struct Row {
    Floats weights;
    Floats velocity;
  };

  std::unique_ptr<Rows> Empty() const { return Rows::Create(spec_, Ring(4), ArcId{1}); }
  std::size_t Below(std::size_t limit) { return random_() % limit; }

  Row Expected(Key key) const {
    if (const auto found = model_.find(key); found != model_.end()) return found->second;
    return {Pull(*untouched_, Keys::List({&key, 1}), dim_), Floats(dim_)};
  }

  void Write(Op op) {
    const std::size_t count = 1 + Below(Below(2) == 0 ? 4 : std::min(universe_.size() / 2, 600UL));
    std::set<Key> distinct;
    while (distinct.size() < count) distinct.insert(universe_[Below(universe_.size())]);
    KeyList list(distinct.begin(), distinct.end());
    std::shuffle(list.begin(), list.end(), random_);
    const Keys keys = spec_.dense() && Below(2) == 0
                          ? Keys::Consecutive(universe_[Below(universe_.size() - count + 1)], count)
                          : Keys::List(list);
    Floats values(count * dim_);
    for (float& value : values) value = static_cast<float>(Below(9)) - 4;
    for (std::size_t i = Below(8); i < count; i += 1 + Below(8)) {
      values[i * dim_] = op == Op::kSet ? -kHuge : kHuge;
    }

    KeyList refusals;
    Floats expected;
    for (std::size_t i = 0; i < count; ++i) {
      Row row = Expected(keys[i]);
      for (std::size_t c = 0; c < dim_; ++c) {
        const float value = values[i * dim_ + c];
        row.velocity[c] = op == Op::kSet ? 0 : row.velocity[c] / 2 + value;
        row.weights[c] = op == Op::kSet ? value : row.weights[c] - row.velocity[c];
      }
      if (op == Op::kErase) {
        model_.erase(keys[i]);
      } else if (std::isfinite(row.weights[0])) {
        model_[keys[i]] = row;
      } else {
        refusals.push_back(keys[i]);
      }
      for (const float weight : Expected(keys[i]).weights) expected.push_back(weight);
    }
    if (op == Op::kUpdate) {
      EXPECT_EQ(head_->Update(keys, values.data()), refusals);
    } else if (op == Op::kSet) {
      head_->Set(keys, values.data());
    } else {
      head_->Erase(keys);
    }
    EXPECT_TRUE(Pull(*head_, keys, dim_) == expected);
  }

  void Cut() {
    deltas_.push_back(Take(*head_));
    EXPECT_FALSE(head_->HasChanges(Tracker::kDelta));
    Apply(*follower_, deltas_.back());
    EXPECT_FALSE(follower_->HasChanges(Tracker::kDelta));
    EXPECT_EQ(follower_->Digest(), head_->Digest());
  }

  // One page of a pass. At its end, the deltas since its start must repair it.
  bool Copy() {
    if (CopyPage(*head_, cursor_, 1 + Below(universe_.size() * dim_ * 4), *joiner_)) return false;
    Cut();
    for (const Bytes& delta : std::exchange(deltas_, {})) Apply(*joiner_, delta);
    EXPECT_EQ(joiner_->Digest(), head_->Digest());
    EXPECT_EQ(joiner_->RowCount(), head_->RowCount());
    joiner_ = Empty();
    cursor_ = {};
    return true;
  }

  void CheckAgainstModel(const Rows& rows) {
    EXPECT_EQ(rows.RowCount(), spec_.dense() ? universe_.size() : model_.size());
    Floats expected;
    for (const Key key : universe_) {
      for (const float weight : Expected(key).weights) expected.push_back(weight);
    }
    EXPECT_TRUE(Pull(rows, Keys::List(universe_), dim_) == expected);
    if (spec_.dense()) return;

    for (const KeyRange range : {kAllKeys, KeyRange{3, universe_.size() / 2}, KeyRange{9, 8}}) {
      for (const std::size_t rows_max : {1UL, 17UL, 1UL << 40}) {
        KeyList keys;
        for (const auto& [key, row] : model_) {
          if (key >= range.first && key <= range.last && keys.size() < rows_max)
            keys.push_back(key);
        }
        LeastKeys least(range, rows_max);
        rows.OfferKeys({}, least);
        EXPECT_EQ(least.Take().keys, keys);
      }
    }
  }

  TableSpec spec_;
  std::size_t dim_;
  std::mt19937_64 random_;
  KeyList universe_;
  std::map<Key, Row> model_;
  std::unique_ptr<Rows> untouched_ = Empty();
  std::unique_ptr<Rows> head_ = Empty();
  std::unique_ptr<Rows> follower_ = Empty();
  std::unique_ptr<Rows> disk_ = Empty();
  std::unique_ptr<Rows> joiner_ = Empty();
  Rows::Cursor cursor_;
  std::vector<Bytes> deltas_;
};

TEST(Rows, MatchAMapThroughWritesDeltasAndPasses) {
  const std::pair<std::uint32_t, std::size_t> shapes[] = {{1, 20},    {1, 9000}, {3, 3000},
                                                          {15, 1200}, {40, 500}, {9000, 6}};
  std::uint64_t seed = 0;
  for (const bool dense : {false, true}) {
    for (const auto& [dim, universe] : shapes) {
      SCOPED_TRACE(fmt::format("dense {}, dim {}, seed {}", dense, dim, ++seed));
      Story(dim, dense, universe, seed).Run(universe < 50 && dim == 1 ? 2000 : 120);
    }
  }
}

TEST(Rows, RepeatedKeysLeaveOneFiniteRow) {
  for (const std::uint32_t dim : {1, 32}) {
    const auto rows = Create(Spec(dim));
    const KeyList keys{5, 5, 5};
    const Floats values(3 * dim, kHuge);
    rows->Update(Keys::List(keys), values.data());
    EXPECT_EQ(rows->RowCount(), 1);
    EXPECT_THAT(Pull(*rows, Keys::List(keys), dim), Each(kHuge));
    rows->Erase(Keys::List(keys));
    EXPECT_EQ(rows->RowCount(), 0);
    rows->Set(Keys::List(keys), values.data());
    EXPECT_EQ(rows->RowCount(), 1);
  }
}

TEST(Rows, ARefusedRowStaysAbsentAndIsNoChange) {
  for (const std::uint64_t dense_size : {0, 10}) {
    for (const std::uint32_t dim : {1, 32}) {
      const auto rows = Create(Spec(dim, dense_size, {"adagrad"}));
      rows->Track(Tracker::kDelta, true);
      EXPECT_EQ(rows->Update(Keys::List(KeyList{3}), Floats(dim, kHuge).data()), KeyList{3});
      EXPECT_EQ(rows->RowCount(), dense_size);
      EXPECT_EQ(rows->Digest(), 0);
      EXPECT_FALSE(rows->HasChanges(Tracker::kDelta));
    }
  }
}

TEST(Rows, TrackersAreSeparateAndForgetWhenSwitchedOff) {
  for (const std::uint64_t dense_size : {0, 10}) {
    const auto rows = Create(Spec(1, dense_size));
    const auto push = [&] { rows->Update(Keys::List(KeyList{1}), Floats{1}.data()); };
    push();
    const std::size_t empty_size = Take(*rows).size();
    rows->Track(Tracker::kDelta, true);
    rows->Track(Tracker::kWriteBehind, true);
    EXPECT_FALSE(rows->HasChanges(Tracker::kDelta));
    push();
    push();
    EXPECT_EQ(Take(*rows).size(), empty_size + 16);
    rows->Track(Tracker::kWriteBehind, true);
    EXPECT_TRUE(rows->HasChanges(Tracker::kWriteBehind));
    rows->Track(Tracker::kWriteBehind, false);
    rows->Track(Tracker::kWriteBehind, true);
    EXPECT_FALSE(rows->HasChanges(Tracker::kWriteBehind));
  }
}

TEST(Rows, DigestSeesKeysStateAndNumbers) {
  for (const std::uint64_t dense_size : {0, 100000}) {
    const auto digest = [&](const KeyList& keys, float gradient) {
      const auto rows = Create(Spec(1, dense_size, {"adagrad"}));
      rows->Update(Keys::List(keys), Floats(keys.size(), gradient).data());
      return rows->Digest();
    };
    // Only sparse rows have numbers, which follow the order of their making.
    EXPECT_EQ(digest({1, 90000}, 1) == digest({90000, 1}, 1), dense_size != 0);
    EXPECT_NE(digest({1, 90000}, 1), digest({2, 90000}, 1));
    // AdaGrad's first step is the same for any size of gradient.
    EXPECT_NE(digest({1, 90000}, 1), digest({1, 90000}, 2));
  }
}

TEST(Rows, APassEndsWhileRowsKeepComing) {
  for (const std::uint64_t dense_size : {0, 1 << 30}) {
    const TableSpec spec = Spec(1024, dense_size);
    const auto rows = Create(spec);
    const auto copy = Create(spec);
    const Floats ones(100 * spec.dim, 1);
    rows->Set(Keys::List(Sequence(0, 100)), ones.data());
    Rows::Cursor cursor;
    for (Key next = 100; CopyPage(*rows, cursor, 64 * kKiB, *copy); next += 100) {
      ASSERT_LT(next, 1000);
      rows->Set(Keys::List(Sequence(next, 100)), ones.data());
    }
    EXPECT_TRUE(Pull(*copy, Keys::List(Sequence(0, 100)), spec.dim) == ones);
  }
}

TEST(Rows, TakeTheWidestRows) {
  for (const std::uint64_t dense_size : {0, 1 << 20}) {
    const TableSpec spec = Spec(kDimMax, dense_size, {"adam", {{"lr", 1}}});
    const auto rows = Create(spec);
    EXPECT_LT(rows->MemoryBytes(), kKiB);
    rows->Track(Tracker::kDelta, true);
    const KeyList keys{kDimMax - 1};
    EXPECT_EQ(rows->Update(Keys::List(keys), Floats(kDimMax, 1).data()), KeyList{});
    const auto copy = Create(spec);
    Apply(*copy, Take(*rows));
    EXPECT_NEAR(Pull(*copy, Keys::List(keys), kDimMax).back(), -1, 1e-5);
  }
}

TEST(Rows, ArcsOnSeveralThreadsShareTheArena) {
  std::vector<std::jthread> threads(3);
  for (std::size_t t = 0; t < threads.size(); ++t) {
    threads[t] = std::jthread([t] {
      const KeyList keys = Sequence(0, 3000);
      const Floats values(keys.size() * 256, static_cast<float>(t));
      for (int round = 0; round < 10; ++round) {
        const auto rows = Create(Spec(256));
        rows->Update(Keys::List(keys), values.data());
        EXPECT_EQ(std::memcmp(Pull(*rows, Keys::List(keys), 256).data(), values.data(),
                              values.size() * sizeof(float)),
                  0);
      }
    });
  }
}

TEST(Rows, WholeRowsGoFromOneStoreToAnotherWithTheirState) {
  for (const TableSpec& spec :
       {Spec(1, 0, {"adagrad"}), Spec(20, 0, {"adam"}), Spec(3, 900, {"ftrl"})}) {
    const auto from = Create(spec);
    const auto to = Create(spec);
    const auto follower = Create(spec);
    to->Track(Tracker::kDelta, true);
    const KeyList keys = Sequence(5, 600);
    Floats values(keys.size() * spec.dim);
    std::iota(values.begin(), values.end(), 1);
    EXPECT_GE(from->GrowthOf(Keys::List(keys)).bytes, values.size() * sizeof(float));
    from->Update(Keys::List(keys), values.data());
    EXPECT_FALSE(from->GrowthOf(Keys::List(keys)).adds_rows);

    Floats rows(keys.size() * from->width());
    std::array<bool, 600> stored{};
    from->Get(Keys::List(keys), stored.data(), rows.data());
    EXPECT_THAT(stored, Each(true));
    to->Get(Keys::List(keys), stored.data(), nullptr);
    EXPECT_THAT(stored, Each(false));
    to->Put(Keys::List(keys), rows.data());
    EXPECT_EQ(to->Digest(), from->Digest());
    const Bytes image = Take(*to);
    EXPECT_EQ(Rows::KeysIn(image.span()), keys);
    Apply(*follower, image);
    EXPECT_EQ(follower->Digest(), from->Digest());
  }
}

TEST(SparseRows, ACopyOfAThinnedTableCountsThePagesThatItLacksAsGrowth) {
  const TableSpec spec{.updater = {"sum"}};
  const auto thinned = Rows::Create(spec, Ring(1), {});
  std::vector<Key> keys(100'000);
  std::iota(keys.begin(), keys.end(), 0);
  thinned->Set(Keys::List(keys), Floats(keys.size()).data());
  const std::uint64_t full_bytes = thinned->MemoryBytes();
  keys.pop_back();
  thinned->Erase(Keys::List(keys));
  EXPECT_LT(thinned->MemoryBytes(), full_bytes / 8);
  EXPECT_EQ(thinned->GrowthOf(Keys::List(std::span(keys).first(100))).bytes, 0);
  EXPECT_GT(thinned->GrowthOf(Keys::List(keys)).bytes, keys.size() * sizeof(Key));

  const auto copy = Rows::Create(spec, Ring(1), {});
  ByteWriter page;
  Rows::Cursor cursor;
  ASSERT_TRUE(thinned->NextPage(cursor, 1000, page));
  Apply(*copy, page.Finish());
  EXPECT_GT(copy->GrowthOf(Keys::List(keys)).bytes, keys.size() * sizeof(Key));
}

}  // namespace
}  // namespace cr::server
