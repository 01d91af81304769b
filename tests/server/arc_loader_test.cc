#include "server/journal/arc_loader.h"

#include <gtest/gtest.h>

#include "server/journal/store_format.h"
#include "tests/sim/sim_cold_store.h"

namespace cr::server {
namespace {

// A store with the manifest of arc 0, whose pages cannot be scanned.
class UnreadablePages final : public storage::Disk {
 public:
  explicit UnreadablePages(Status failure) : failure_(std::move(failure)) {}

  Status Scan(storage::Space space, std::string_view, std::string_view,
              const Visitor& visit) override {
    if (space == storage::Space::kPages) return failure_;
    const storage::WriteBatch::Put put =
        PutRecord(storage::MakeKey(kManifestPrefix, std::uint32_t{0}), Manifest{.pages = 1});
    visit(put.key, put.value.at(0));
    return Ok();
  }
  void Write(storage::WriteBatch, std::function<void(const Status&)>) override { ADD_FAILURE(); }
  Status WriteNow(storage::WriteBatch) override { return failure_; }
  storage::ColdStore* cold() override { return &cold_; }
  bool LostWrites() const override { return false; }

 private:
  Status failure_;
  sim::SimColdStore cold_;
};

TEST(ArcLoaderTest, OnlyDamageMakesAnArcDamaged) {
  ClusterMap map;
  map.chains.resize(1);
  for (const Code code : {Code::kDataLoss, Code::kFailedPrecondition, Code::kResourceExhausted}) {
    UnreadablePages disk(Status(code, "the cause"));
    ArcLoader loader(disk, map);
    const bool damage = code == Code::kDataLoss;
    EXPECT_EQ(loader.LoadCheckpoints(), damage ? Ok() : Status(code, "the cause"));
    EXPECT_EQ(loader.damaged().contains(ArcId{0}), damage);
  }
}

}  // namespace
}  // namespace cr::server
