#include "cli/cluster/connection.h"

#include <algorithm>
#include <vector>

#include "cli/cluster/cluster_folder.h"
#include "cli/cluster/daemons.h"
#include "cli/cluster/machine.h"
#include "cli/output/errors.h"
#include "core/base/log.h"
#include "worker/api/admin.h"

namespace cr::cli {
namespace {

using std::chrono::milliseconds;

// Enough to tell a manager that is there that the session is over.
constexpr chainring::Seconds kCloseTimeout{1};

ManagerFlags EmbeddedManagerFlags(const ClusterFolder& folder) {
  ManagerFlags manager{.dir = folder.PathOf(ClusterFolder::ManagerName()), .listen = "127.0.0.1:0"};
  if (folder.servers() == 0) manager.config.settings.replicas = 1;
  return manager;
}

}  // namespace

class EmbeddedCluster {
 public:
  explicit EmbeddedCluster(const ClusterFolder& folder)
      : manager_(StartManager(EmbeddedManagerFlags(folder))) {}

  // The manager goes first, so that it does not take the servers' stops for failures.
  ~EmbeddedCluster() {
    SetDefaultLogLevel(LogLevel::kError);
    manager_->Stop();
    manager_.Wait().IgnoreError();
    for (const ServerDaemon& server : servers_) server->Stop();
  }

  const std::string& address() const { return manager_->address(); }

  void StartServers(const ClientFlags& flags, const ClusterFolder& folder) {
    const std::uint32_t count = std::max(folder.servers(), 1U);
    // A limit bounds a whole process, and these servers are all in this one.
    const MemoryLimit limit = DefaultMemoryLimit(1);
    for (std::uint32_t number = 1; number <= count; ++number) {
      servers_.push_back(StartServer({.dir = folder.PathOf(ClusterFolder::ServerName(number)),
                                      .managers = {address()},
                                      .transport = flags.connect.transport,
                                      .threads = DefaultThreads(count, limit.bytes / count),
                                      .memory_limit = limit}));
    }
  }

  // Until then the map holds the ports of the last run. If it takes too long, the command goes on,
  // and says what it lacks.
  void AwaitServers(const chainring::Client& client, chainring::Seconds timeout) const {
    const auto deadline = std::chrono::steady_clock::now() + timeout;
    do {
      ThrowIfAnyEnded();
      if (Heard(client) >= servers_.size()) return;
    } while (!manager_.EndsWithin(milliseconds(2)) && std::chrono::steady_clock::now() < deadline);
    ThrowIfAnyEnded();
  }

 private:
  static std::size_t Heard(const chainring::Client& client) {
    try {
      const worker::Report report = worker::GetReport(client, chainring::Seconds(1)).report;
      return std::count_if(report.servers.begin(), report.servers.end(),
                           [](const auto& server) { return server.second.heard; });
    } catch (const chainring::Error&) {
      return 0;  // The manager is slow, or has halted and knows the cause better.
    }
  }

  void ThrowIfAnyEnded() const {
    if (manager_.EndsWithin(milliseconds(0))) OrThrow(manager_.Wait());
    for (const ServerDaemon& server : servers_) {
      if (server.EndsWithin(milliseconds(0))) OrThrow(server.Wait());
    }
  }

  ManagerDaemon manager_;
  std::vector<ServerDaemon> servers_;
};

Connection::Connection(const ClientFlags& flags, IfNoCluster absent) {
  if (flags.dir.empty()) {
    client_.emplace(chainring::Connect(flags.manager, flags.connect));
    return;
  }
  const ClusterFolder folder(flags.dir);
  if (folder.servers() == 0 && absent == IfNoCluster::kFail) {
    throw Failure("there is no cluster in the folder {}; `table create`, `train` or `up` makes one",
                  flags.dir);
  }
  folder.Create();
  embedded_ = std::make_unique<EmbeddedCluster>(folder);
  // This cluster admits only its user. Any secret or authority is for one elsewhere, which a
  // setting may describe.
  chainring::ConnectOptions options = flags.connect;
  options.secret_file.clear();
  options.tls_ca_file.clear();
  // Connecting first shows that a new cluster's settings are stored before it gets a server. But a
  // manager that has had servers admits no client until they are back.
  if (folder.servers() == 0) client_.emplace(chainring::Connect(embedded_->address(), options));
  embedded_->StartServers(flags, folder);
  if (!client_) client_.emplace(chainring::Connect(embedded_->address(), options));
  embedded_->AwaitServers(*client_, flags.connect.timeout);
}

Connection::~Connection() {
  try {
    client_->Close(kCloseTimeout);
  } catch (const chainring::Error& error) {
    Log(LogLevel::kDebug, "while closing: {}", error.what());
  }
}

}  // namespace cr::cli
