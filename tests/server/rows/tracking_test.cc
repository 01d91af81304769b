// Which rows changed since an export, and since a checkpoint.

#include <random>

#include "tests/server/rows/support.h"

namespace cr::server {
namespace {

class Tracking : public ::testing::TestWithParam<std::uint64_t> {
 protected:
  Tracking() { head_->Track(Tracker::kDelta, true); }

  static KeyList Changed(const Rows& rows, MarkFilter filter) {
    LeastKeys least(kAllKeys, 1000);
    rows.OfferKeys(filter, least);
    return least.Take().keys;
  }
  void Write(const KeyList& keys, std::uint32_t last_export = 0) {
    head_->Update(Keys::List(keys), Floats(keys.size() * spec_.dim, 1).data());
    if (last_export != 0) head_->Mark(Keys::List(keys), MarkOfExport(last_export), {});
  }

  const TableSpec spec_ = Spec(8, GetParam());
  const std::unique_ptr<Rows> head_ = Create(spec_);
};

TEST_P(Tracking, MarksTravelInDeltasAndPages) {
  const auto follower = Create(spec_);
  Write({1, 2, 3});
  Write({2, 9}, 65'535);
  Apply(*follower, Take(*head_));
  Write({3}, 65'536);
  Apply(*follower, Take(*head_));
  const auto copy = Create(spec_);
  for (Rows::Cursor cursor; CopyPage(*follower, cursor, 100, *copy);) {
  }
  for (const Rows* rows : {head_.get(), follower.get(), copy.get()}) {
    EXPECT_THAT(Changed(*rows, {65'535, 65'537}), ElementsAre(2, 3, 9));
    EXPECT_THAT(Changed(*rows, {65'536, 65'537}), ElementsAre(3));
    EXPECT_THAT(Changed(*rows, {65'537, 65'537}), ElementsAre());
  }
}

TEST_P(Tracking, UnsavedPagesBringACheckpointUpToDate) {
  std::mt19937_64 random(1);
  const auto follower = Create(spec_);
  const auto saved = Create(spec_);
  const auto save = [&](Rows& from) {
    std::size_t bytes = 0;
    Rows::Cursor cursor;
    for (ByteWriter page; from.NextUnsavedPage(cursor, 1000, page);) {
      bytes += page.size();
      Apply(*saved, page.Finish());
    }
    EXPECT_EQ(saved->Digest(), head_->Digest());
    EXPECT_EQ(from.UnsavedBytes(), 0);
    return bytes;
  };
  Write(Sequence(0, 90'000));
  Apply(*follower, Take(*head_));
  const std::size_t all = save(*head_);
  follower->MarkAllSaved();
  for (int round = 0; round < 20; ++round) {
    head_->Erase(Keys::List(Sequence(random() % 90'000, 3)));
    Write({random() % 90'000, 90'000 + random() % 10'000});
    Apply(*follower, Take(*head_));
    EXPECT_LT(save(round % 2 == 0 ? *head_ : *follower), all / 10);
    for (Rows* rows : {head_.get(), follower.get()}) rows->MarkAllSaved();
  }
}

INSTANTIATE_TEST_SUITE_P(, Tracking, ::testing::Values(0, 100'000));

}  // namespace
}  // namespace cr::server
