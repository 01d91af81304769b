#pragma once

#include <map>
#include <optional>
#include <vector>

#include "tests/sim/scenario.h"

namespace cr::sim {

// The steps that scenarios about long-lived tables share.
class LongRun : public Scenario {
 protected:
  using Changes = std::map<Key, std::optional<float>>;

  std::vector<Key> Stored() {
    const worker::ReadPtr op = client().node().ScanPage(table(), {}, kAllKeys, 100'000);
    AwaitOk(op);
    return {op->AsPage().keys().begin(), op->AsPage().keys().end()};
  }
  void Erase(const std::vector<Key>& keys) {
    AwaitOk(client().Write(table(), keys, {}, nullptr, WriteKind::kErase));
  }
  void Export(std::uint32_t number) {
    AwaitOk(client().node().manager().BeginExport(table(), number));
  }
  Result<Changes> Since(std::uint32_t number) {
    const worker::ReadPtr op = client().node().ScanPage(table(), {}, kAllKeys, 100'000, number);
    CR_RETURN_IF_ERROR(cluster().Await(client(), op));
    const worker::Page page = op->AsPage();
    Changes changes;
    for (std::size_t i = 0; i < page.rows; ++i) {
      changes[page.keys()[i]] = page.erased()[i] ? std::nullopt : std::optional(page.values()[i]);
    }
    return changes;
  }
  worker::ReadPtr CapturePage(std::uint64_t page) {
    const worker::ReadPtr op = client().node().CapturePage({}, 1, page);
    AwaitOk(op);
    return op;
  }
  void ChangeRetention(const RetentionSpec& retention) {
    AwaitOk(client().node().manager().ConfigureTable(table(), {.retention = retention}));
  }
  Status Outcome(const worker::OpPtr& op) {
    op->observed = true;
    return cluster().Await(client(), op);
  }
  void RestartAll() {
    for (Server& server : cluster().servers) server.Crash();
    for (Server& server : cluster().servers) server.Start();
    Settle();
    cluster().AwaitHealthy();
  }
};

}  // namespace cr::sim
