#include <array>

#include "tests/worker/sdk_fixture.h"
#include "worker/api/sdk_state.h"
#include "worker/api/transfer.h"

namespace chainring {
namespace {

using Loading = SharedCluster;

// To a process that wakes up, a session that timed out looks just like one that another has closed.
TEST_F(Loading, EveryStepSaysWhenItsSessionHasTimedOut) {
  Client paused = ConnectTo(*cluster_);
  cr::worker::Loader loader(paused);
  const cr::TableId table = loader.Stage({.name = name_});
  const cr::SessionId session = cr::worker::CurrentMap(client_).Find(table)->staged_by;
  {
    internal::ClientState& other = *internal::Access::Of(client_);
    internal::Driver::Lock lock = other.driver.lock();
    other.Call(lock,
               *other.node().manager().CloseSession(session, cr::worker::Departure::kUnfinished),
               other.After({}));
  }
  ASSERT_TRUE(Eventually([&] { return cr::worker::CurrentMap(paused).Find(table) == nullptr; }));

  const std::array<std::function<void()>, 3> steps{
      [&] { loader.Apply(table, {.keys = {1}, .values = {1}}); },
      [&] { loader.Stage({.name = name_ + " too"}); }, [&] { loader.Publish({}); }};
  for (const std::function<void()>& step : steps) {
    EXPECT_THAT(MessageOf<SessionEnded>(step), HasSubstr("was paused or cut off"));
  }
}

}  // namespace
}  // namespace chainring
