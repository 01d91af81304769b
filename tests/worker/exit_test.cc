// What becomes of a client's writes, and of its process's exit status, when nobody closes it.

#include <fmt/core.h>
#include <sys/wait.h>

#include <array>
#include <cstdio>

#include "tests/worker/sdk_fixture.h"

namespace chainring {
namespace {

using ::testing::Not;

class Exit : public SharedCluster {
 protected:
  struct Ended {
    int status = -1;
    std::string output;  // Both streams.
  };

  // Also expects the pushes that can succeed to have been applied.
  Ended RunClient(const std::string& how, const std::string& outcome) {
    const std::string table = name_ + how;
    const std::string command = fmt::format("'{}' {} {} {} {} 2>&1", EXITING_CLIENT,
                                            cluster_->address(), table, how, outcome);
    Ended ended;
    FILE* const pipe = popen(command.c_str(), "r");
    if (pipe == nullptr) return ended;
    for (std::array<char, 256> part{}; std::fgets(part.data(), part.size(), pipe) != nullptr;) {
      ended.output += part.data();
    }
    if (const int status = pclose(pipe); WIFEXITED(status)) ended.status = WEXITSTATUS(status);
    EXPECT_THAT(client_.OpenTable(table).Pull(Keys{1}), ElementsAre(100));
    EXPECT_THAT(ended.output, HasSubstr(how == "forks" ? "child 0 done" : "done"));
    return ended;
  }

  static constexpr std::array kWays{"returns", "throws", "is_static", "exits", "forks"};
};

TEST_F(Exit, AnOpenClientFlushes) {
  for (const char* how : kWays) EXPECT_EQ(RunClient(how, "fine").status, 0) << how;
}

TEST_F(Exit, APushThatFailedUnseenFailsTheProcess) {
  for (const char* how : kWays) {
    const Ended ended = RunClient(how, "unseen");
    EXPECT_EQ(ended.status, 1) << how;
    EXPECT_THAT(ended.output, HasSubstr("overflow key 2")) << how;
  }
  EXPECT_EQ(RunClient("exits_7", "unseen").status, 7);
}

TEST_F(Exit, AFailureThatTheProgramCaughtDoesNot) {
  for (const char* how : kWays) {
    const Ended ended = RunClient(how, "seen");
    EXPECT_EQ(ended.status, 0) << how;
    EXPECT_THAT(ended.output, Not(HasSubstr("overflow"))) << how;
  }
}

}  // namespace
}  // namespace chainring
