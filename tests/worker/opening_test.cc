// What the options of Client::Table do to a new table's rows, and to an existing table.

#include <utility>

#include "tests/worker/sdk_fixture.h"

namespace chainring {
namespace {

class Opening : public SharedCluster {
 protected:
  using Values = std::pair<double, Delay>;

  // The rate and the delay that the table has once another client has opened it.
  Values Open(const TableOptions& options) {
    const TableSettings settings = ConnectTo(*cluster_).Table(name_, options).Settings();
    return {settings.updater.settings.at("lr"), settings.delay};
  }
  Values Open(double lr, Delay delay) { return Open({.updater = Sgd({.lr = lr}), .delay = delay}); }
};

TEST_F(Opening, AGivenRateOrDelayTakesEffect) {
  Open(1, Delay::Eventual());
  EXPECT_EQ(Open(0.25, 0), Values(0.25, 0));
  EXPECT_THAT(client_.OpenTable(name_).PushPull(Keys{1}, Floats{1}).Wait(), ElementsAre(-0.25));
  EXPECT_EQ(Open({.delay = 3}), Values(0.25, 3));
  EXPECT_EQ(Open({.updater = Sgd({.lr = 0})}), Values(0, 3));
  // No schedule is running, so these are no restarted worker's.
  EXPECT_EQ(Open(1, Delay::Eventual()), Values(1, Delay::Eventual()));
}

TEST_F(Opening, ARestartedWorkerLeavesAScheduleAlone) {
  Open(1, 2);
  const Table table = client_.OpenTable(name_);
  table.Configure({.lr = 0.5, .delay = 8});
  EXPECT_EQ(Open(1, 2), Values(0.5, 8));
  EXPECT_EQ(Open(1, 4), Values(0.5, 4));

  // A second run starts from another rate, and is restarted in its turn.
  EXPECT_EQ(Open(3, 4), Values(3, 4));
  table.Configure({.lr = 1.5});
  EXPECT_EQ(Open(3, 4), Values(1.5, 4));
  EXPECT_EQ(Open(1, 4), Values(1.5, 4));
}

TEST_F(Opening, OnlyConfigureChangesARetentionAndRestartedWorkersStillOpen) {
  const auto open = [&](std::uint64_t rows) {
    const TableOptions options{.retention = Retention{.max_rows = rows}};
    return ConnectTo(*cluster_).Table(name_, options).Settings().retention.max_rows;
  };
  EXPECT_EQ(open(1000), 1000);
  EXPECT_THAT(MessageOf<SettingsMismatch>([&] { open(2000); }), HasSubstr("table set"));
  const Table table = client_.OpenTable(name_);
  table.Configure({.retention = Retention{.max_rows = 2000}});
  EXPECT_EQ(open(1000), 2000);
  EXPECT_EQ(open(2000), 2000);
  table.Configure({.retention = Retention{}});
  EXPECT_EQ(open(2000), 0);
  EXPECT_EQ(open(1000), 0);
  EXPECT_THROW(open(3000), SettingsMismatch);
}

TEST_F(Opening, TheDtypeIsFixed) {
  EXPECT_THROW(client_.Table(name_, {.dtype = Precision::kInt8}), InvalidArgument);
  client_.Table(name_, {.dtype = Precision::kBf16});
  EXPECT_EQ(client_.Table(name_).Settings().dtype, Precision::kBf16);
  EXPECT_THAT(
      MessageOf<SettingsMismatch>([&] { client_.Table(name_, {.dtype = Precision::kFp32}); }),
      HasSubstr("dtype bfloat16, not float32"));
}

TEST_F(Opening, WhatIsNotGivenStays) {
  const TableOptions defaults{.updater = Sgd(), .default_lr = 2, .default_delay = 5};
  EXPECT_EQ(Open(defaults), Values(2, 5));
  Open(0.5, 1);
  EXPECT_EQ(Open({}), Values(0.5, 1));
  EXPECT_EQ(Open({.updater = Sgd()}), Values(0.5, 1));
  EXPECT_EQ(Open(defaults), Values(0.5, 1));
}

TEST_F(Opening, AMismatchChangesNothing) {
  Open(1, 2);
  EXPECT_THROW(Open({.dim = 2, .updater = Sgd({.lr = 3}), .delay = 4}), SettingsMismatch);
  EXPECT_THROW(Open(3, Delay::Sequential()), SettingsMismatch);
  EXPECT_EQ(Open({}), Values(1, 2));
}

TEST_F(Opening, ASequentialTableTakesARateToo) {
  Open(0, Delay::Sequential());
  EXPECT_EQ(Open(2, Delay::Sequential()), Values(2, Delay::Sequential()));
}

TEST_F(Opening, TablesWithNoSeedStartWithRowsOfTheirOwn) {
  for (const Initializer& random : {Normal(0, 1), Uniform(0, 1)}) {
    const auto first_rows = [&](const std::string& name, std::optional<std::uint64_t> seed) {
      const Table table = client_.Table(name, {.dim = 4, .initializer = random, .seed = seed});
      const Table reopened = client_.Table(name, {.dim = 4, .initializer = random});
      Floats rows = table.Pull(Keys{7});
      EXPECT_EQ(reopened.Pull(Keys{7}), rows);
      client_.DropTable(name);
      return rows;
    };
    EXPECT_NE(first_rows("users", {}), first_rows("items", {}));
    EXPECT_EQ(first_rows("users", {}), first_rows("users", {}));
    EXPECT_EQ(first_rows("users", 0), first_rows("items", 0));
  }
}

}  // namespace
}  // namespace chainring
