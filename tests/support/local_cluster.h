#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

#include "membership/manager_process.h"
#include "server/server_process.h"
#include "tests/support/temp_dir.h"

namespace cr::testing {

// Polls until `condition` holds, and says whether it did before a wait that only a fault outlasts.
template <typename Condition>
[[nodiscard]] bool Eventually(Condition condition) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(120);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > end) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return true;
}

struct LocalClusterOptions {
  std::uint32_t servers = 3;
  std::uint32_t replicas = 0;  // By default, as many as there are servers, up to 3.
  std::uint32_t arcs = 8;
  std::uint32_t threads = 1;
  Durability durability = Durability::kLog;
  std::string secret;
};

// A real manager and real servers within this process, over loopback TCP and in a temporary folder.
// Failures to start are thrown.
class LocalCluster {
 public:
  explicit LocalCluster(LocalClusterOptions options = {}) : options_(std::move(options)) {
    StartManager();
    for (std::uint32_t i = 0; i < options_.servers; ++i) StartServer(i);
  }

  // The manager's, which stays the same when it is started again.
  const std::string& address() const { return address_; }
  const std::string& ServerAddress(std::size_t i) const { return servers_.at(i)->address(); }

  void StartManager() {
    membership::ManagerOptions manager{dir_ / "manager", address_, {.secret = options_.secret}};
    membership::SettingsFlags& settings = manager.config.settings;
    settings.arcs = options_.arcs;
    settings.replicas = options_.replicas != 0 ? options_.replicas : std::min(options_.servers, 3U);
    settings.durability = options_.durability;
    // Stopped servers are noticed at once, and a busy machine must not pass for a frozen one.
    settings.failure_timeout = std::chrono::seconds(60);
    manager_ = Started(membership::ManagerProcess::Start(manager));
    address_ = manager_->address();
  }
  void StopManager() { manager_.reset(); }

  // A new one, or one that was stopped, on the folder that it had.
  void StartServer(std::size_t i) {
    server::ServerOptions server{dir_ / ("server" + std::to_string(i)), {address_}};
    server.transport = {transport::Kind::kTcp, options_.secret};
    server.threads = options_.threads;
    if (i >= servers_.size()) servers_.resize(i + 1);
    servers_[i] = Started(server::ServerProcess::Start(server));
  }
  // Hands nothing over first, so to the others it is as if the server had died.
  void StopServer(std::size_t i) { servers_.at(i).reset(); }

 private:
  template <typename Process>
  static Process Started(Result<Process> process) {
    if (!process.ok()) throw std::runtime_error(MessageOf(process.status()));
    return *std::move(process);
  }

  LocalClusterOptions options_;
  TempDir dir_;
  std::string address_ = "127.0.0.1:0";
  std::unique_ptr<membership::ManagerProcess> manager_;
  std::vector<std::unique_ptr<server::ServerProcess>> servers_;
};

}  // namespace cr::testing
