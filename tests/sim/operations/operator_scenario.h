#pragma once

#include <string>
#include <vector>

#include "tests/sim/scenario.h"

namespace cr::sim {

// Adds the steps of scenarios in which an operator reads the status, or gives orders.
class OperatorScenario : public Scenario {
 protected:
  void AwaitRefusal(Server& server, const std::string& words) {
    cluster().Await([&] { return !server.running(); }, "a refusal");
    EXPECT_THAT(MessageOf(server.outcome()), ::testing::HasSubstr(words));
  }
  void CrashAll() {
    for (Server& server : cluster().servers) server.Crash();
  }

  Status Revive(const worker::ReviveOrder& order = {}) {
    return cluster().Await(cluster().admin(), cluster().admin().node().manager().Revive(order));
  }
  std::vector<std::string> Problems() {
    const worker::ManagerPtr report = cluster().admin().node().manager().GetReport();
    cluster().AwaitOk(cluster().admin(), report);
    return report->report.problems;
  }
};

}  // namespace cr::sim
