#include "cli/monitor/monitor.h"

#include <gmock/gmock.h>

#include "cli/monitor/manager_subject.h"
#include "cli/monitor/server_subject.h"
#include "core/base/log_event.h"

namespace cr::cli {
namespace {

using namespace std::chrono_literals;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::Not;

HttpServer::Page Get(const Monitor& monitor, std::string_view path, std::chrono::hours later = 0h) {
  return monitor.PageAt(path, Subject::Clock::now() + later);
}

TEST(Exposition, ALabelStaysText) {
  Exposition page;
  for (const char* name : {"a\"} 1", "a\\", "a\nb 2", "a\xff\xc3", "größe"}) {
    page.Gauge({"rows", "Rows."}, 7, {{"table", name}});
  }
  EXPECT_EQ(page.Text(), R"(# HELP chainring_rows Rows.
# TYPE chainring_rows gauge
chainring_rows{table="a\"} 1"} 7
chainring_rows{table="a\\"} 7
chainring_rows{table="a\\nb 2"} 7
chainring_rows{table="a\\xff\\xc3"} 7
chainring_rows{table="größe"} 7
)");
}

TEST(ServerSubject, AddsUpItsLanes) {
  ServerSubject subject(2, 0);
  for (const int lane : {0, 1}) {
    server::LaneStats stats{.parked_pulls = 3, .lag = lane == 0 ? 2s : 1s};
    stats.counts.push_latency.Observe(lane == 0 ? 1000 : 1001, 2);
    stats.tables["w"].counts.rows_pushed = 5;
    subject.Post(lane, stats);
  }
  const std::string text = Get(Monitor(subject, "."), "/metrics").body;
  for (const char* line :
       {"parked_pulls 6", "replication_lag_seconds 2", "pushed_rows_total{table=\"w\"} 10",
        "push_duration_seconds_bucket{le=\"0.0005\"} 0",
        "push_duration_seconds_bucket{le=\"0.001\"} 2",
        "push_duration_seconds_bucket{le=\"+Inf\"} 4", "push_duration_seconds_sum 0.004002"}) {
    EXPECT_THAT(text, HasSubstr(fmt::format("\nchainring_{}\n", line)));
  }
  EXPECT_THAT(text, Not(HasSubstr("memory_limit")));
}

TEST(ServerSubject, IsReadyOnlyWhileEveryLaneIs) {
  ServerSubject subject(2, 0);
  const Monitor monitor(subject, ".");
  subject.Post(0, {.caught_up = true});
  EXPECT_EQ(Get(monitor, "/readyz").body, "this server is loading its store\n");
  const auto with = [&](const server::LaneStats& stats) {
    subject.Post(1, stats);
    return Get(monitor, "/readyz").body;
  };
  EXPECT_THAT(with({.manager_connected = true}), HasSubstr("catching up"));
  EXPECT_THAT(with({.caught_up = true, .leaving = true}), HasSubstr("stopping"));
  EXPECT_THAT(with({.caught_up = true, .disk_hangs = true}), HasSubstr("disk"));
  EXPECT_EQ(with({.caught_up = true}), "ok\n");
}

TEST(Monitor, ALongLoadIsHealthyAndAStuckLoopIsNot) {
  ManagerSubject subject;
  const Monitor monitor(subject, ".");
  EXPECT_EQ(Get(monitor, "/healthz", 1h).status, 200);
  subject.Post(0, {.leads = true});
  EXPECT_EQ(Get(monitor, "/healthz", 1h).status, 503);
  EXPECT_THAT(Get(monitor, "/readyz", 1h).body, HasSubstr("stuck for 36"));
  EXPECT_THAT(Get(monitor, "/metrics", 1h).body, HasSubstr("\nchainring_ready 0\n"));
}

TEST(JsonLog, AMessageStaysOneString) {
  const std::string line = JsonLogLine(LogLevel::kError, "\"a\\\n\xff");
  EXPECT_THAT(line, EndsWith(R"("level":"error","message":"\"a\\\n�"})"));
  EXPECT_EQ(MessageOfJsonLogLine(line, LogLevel::kError), "\"a\\\n�");
  EXPECT_EQ(MessageOfJsonLogLine(line, LogLevel::kInfo), std::nullopt);
  EXPECT_EQ(MessageOfJsonLogLine("Killed", LogLevel::kError), std::nullopt);
}

}  // namespace
}  // namespace cr::cli
