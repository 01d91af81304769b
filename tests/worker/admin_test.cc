// Administration through the public API.
#include "tests/worker/sdk_fixture.h"

namespace chainring {
namespace {

using ::testing::IsEmpty;
using Administration = SharedCluster;

TEST_F(Administration, AHealthyClusterHasNothingToRepair) {
  client_.Table(name_).Push(Keys{1}, Floats{1}).Wait();
  ASSERT_TRUE(Eventually([&] { return client_.Status().healthy; }));
  EXPECT_THAT(client_.Status().json, HasSubstr('"' + name_ + '"'));
  const Verification verified = client_.Verify();
  EXPECT_TRUE(verified.identical());
  EXPECT_GE(verified.copies, verified.arcs);
  EXPECT_THAT(client_.Revive(), IsEmpty());
  EXPECT_THAT(client_.Acknowledge(), IsEmpty());
}

TEST_F(Administration, BadOrdersAreRefused) {
  EXPECT_THROW(client_.Revive({.empty = true, .discard = true}), InvalidArgument);
  EXPECT_THROW(client_.Revive({.from_server = 0}), InvalidArgument);
  EXPECT_THAT(MessageOf<Error>([&] { client_.Drain(99); }), HasSubstr("99"));
}

}  // namespace
}  // namespace chainring
