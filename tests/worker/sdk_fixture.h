#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <exception>
#include <functional>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include <chainring/chainring.h>

#include "tests/support/local_cluster.h"
#include "worker/api/admin.h"

namespace chainring {

using cr::testing::Eventually;
using cr::testing::LocalCluster;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Keys = std::vector<Key>;
using Floats = std::vector<float>;

// For waits that are meant to run out.
inline constexpr Seconds kBrief{0.02};

// With timeouts that a busy machine does not reach.
inline Client ConnectTo(const LocalCluster& cluster) {
  return Connect(
      cluster.address(),
      {.timeout = Seconds{120}, .transport = Transport::kTcp, .session_timeout = Seconds{120}});
}

inline bool BecomesHealthy(const Client& client) {
  return Eventually([&] { return cr::worker::GetReport(client).report.healthy; });
}

// What `call` throws, which must be an `Expected`.
template <typename Expected>
std::string MessageOf(const std::function<void()>& call) {
  try {
    call();
  } catch (const Expected& error) {
    return error.what();
  }
  return "(nothing was thrown)";
}

// Whether a wait that keeps timing out comes to give this reason.
inline bool TimesOutSaying(const std::string& words, const std::function<void()>& call) {
  std::string message;
  const bool said = Eventually([&] {
    message = MessageOf<Timeout>(call);
    return message.find(words) != std::string::npos || !message.starts_with("timed out");
  });
  EXPECT_THAT(message, HasSubstr(words));
  return said;
}

inline void InParallel(std::uint32_t count, const std::function<void(std::uint32_t)>& body) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (std::uint32_t i = 0; i < count; ++i) {
    threads.emplace_back([&, i] {
      try {
        body(i);
      } catch (const std::exception& error) {
        ADD_FAILURE() << "thread " << i << " threw: " << error.what();
      }
    });
  }
}

// Tests that stop nothing share a cluster, and each names its tables and groups after itself.
class SharedCluster : public ::testing::Test {
 protected:
  static void SetUpTestSuite() { cluster_ = std::make_unique<LocalCluster>(Options{.threads = 2}); }
  static void TearDownTestSuite() { cluster_.reset(); }

  using Options = cr::testing::LocalClusterOptions;
  static inline std::unique_ptr<LocalCluster> cluster_;
  const std::string name_ = ::testing::UnitTest::GetInstance()->current_test_info()->name();
  Client client_ = ConnectTo(*cluster_);
};

}  // namespace chainring
