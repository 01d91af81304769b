// Scenarios in which a server is slow, but never silent for long enough to be suspected.

#include "tests/sim/operations/operator_scenario.h"

namespace cr::sim {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

class SlowServer : public OperatorScenario {
 protected:
  // Pushes on, while `hold` stops something for 0.9 s of each second.
  void Stutter(int seconds, const std::function<void(bool)>& hold) {
    for (int second = 0; second < seconds; ++second) {
      hold(true);
      Push(1);
      world().RunFor(900ms);
      hold(false);
      world().RunFor(20ms);
    }
  }
};

TEST_F(SlowServer, IsNamedAndReplacedAndLaterTakenBack) {
  Begin({.servers = 4});
  Stutter(8, [&](bool held) { a().Freeze(held); });
  EXPECT_FALSE(InChain(a()));
  EXPECT_EQ(chain().InSyncCount(), 3);
  EXPECT_THAT(Problems(),
              ElementsAre(HasSubstr(fmt::format("server {}: slow", Raw(cluster().IdOf(a()))))));
  world().RunFor(15s);
  EXPECT_THAT(Problems(), IsEmpty());
  EXPECT_EQ(Value(), 8);
}

TEST_F(SlowServer, LeavesForItsDiskAndReturnsWhenTheChainCannotSpareIt) {
  Begin();
  Stutter(8, [&](bool held) { b().disk.Stall(held); });
  EXPECT_FALSE(InChain(b()));
  c().Crash();
  const worker::OpPtr push = Push(1);
  world().RunFor(1s);
  EXPECT_TRUE(push->done);
  EXPECT_THAT(Problems(), Contains(HasSubstr("slow")));
}

TEST_F(SlowServer, IsNobodyWhenAllAreLate) {
  Begin();
  Stutter(8, [&](bool held) {
    for (Server& server : cluster().servers) server.disk.Stall(held);
  });
  EXPECT_THAT(Problems(), IsEmpty());
}

}  // namespace
}  // namespace cr::sim
