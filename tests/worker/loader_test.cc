#include <array>
#include <atomic>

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

TEST_F(Loading, OneLoaderOfAClientStagesAtATime) {
  std::atomic<bool> give_up = false;
  Client client = Connect(cluster_->address(),
                          {.timeout = Seconds{120}, .interrupted = [&] { return give_up.load(); }});
  cr::worker::Loader second(client);
  {
    cr::worker::Loader first(client);
    first.Stage({.name = name_ + "-half"});
    give_up = true;
    EXPECT_THAT(MessageOf<Timeout>([&] { second.Stage({.name = name_}); }),
                HasSubstr("another restore or import"));
    give_up = false;
  }
  second.Stage({.name = name_});
  second.Publish({});
  client.OpenTable(name_);
  EXPECT_THROW(client.OpenTable(name_ + "-half"), NotFound);
}

TEST_F(Loading, ATableThatWasLeftStagedIsNeverPublished) {
  client_.Table(name_ + "-open").Push(Keys{1}, Floats{1}).Wait();
  {
    // As after a request to stage a table, whose answer came too late.
    internal::ClientState& state = *internal::Access::Of(client_);
    internal::Driver::Lock lock = state.driver.lock();
    cr::TableSpec spec{.name = name_ + "-left"};
    spec.staged_by = state.node().plain().id();
    ASSERT_TRUE(spec.staged());
    state.Call(lock, *state.node().manager().CreateTable(spec), state.After({}));
  }
  cr::worker::Loader loader(client_);
  loader.Stage({.name = name_});
  loader.Publish({});
  EXPECT_THROW(client_.OpenTable(name_ + "-left"), NotFound);
}

}  // namespace
}  // namespace chainring
