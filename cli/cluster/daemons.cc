#include "cli/cluster/daemons.h"

#include <sys/resource.h>

#include <csignal>

#include "cli/cluster/access.h"
#include "cli/monitor/manager_subject.h"
#include "cli/monitor/monitor.h"
#include "cli/monitor/server_subject.h"
#include "cli/output/errors.h"
#include "cli/output/terminal.h"
#include "core/base/log.h"
#include "transport/stream/address.h"
#include "transport/stream/tls.h"

namespace cr::cli {
namespace {

constexpr auto kSignalCheckInterval = std::chrono::milliseconds(20);

transport::Kind KindOf(chainring::Transport choice) {
  if (choice == chainring::Transport::kVerbs) return transport::Kind::kVerbs;
  return choice == chainring::Transport::kTcp ? transport::Kind::kTcp : transport::Kind::kAuto;
}

// The usual soft limit of 1,024 is for programs that use select(), and a few hundred workers would
// reach it.
void RaiseFileLimit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

// Null without --metrics. It comes first, so that it answers while a large store is loaded.
template <typename Flags>
std::unique_ptr<Monitor> StartMonitor(const Flags& flags, const Subject& subject) {
  if (flags.metrics.empty()) return nullptr;
  RefuseOpenMetrics(flags.access, flags.metrics);
  auto monitor = std::make_unique<Monitor>(subject, flags.dir);
  const std::string address = OrThrow(monitor->Listen(flags.metrics));
  Log(LogLevel::kInfo, "metrics are at http://{}/metrics", address);
  return monitor;
}

// Prints the address, which tells scripts that the port is open, and returns once it has stopped.
template <typename Process, typename OnSignal>
void Serve(const Daemon<Process>& daemon, OnSignal on_signal) {
  CatchStopSignals(SecondSignal::kRecorded);
  Announce(daemon->address());
  int handled = 0;
  while (!daemon.EndsWithin(kSignalCheckInterval)) {
    if (const int count = StopSignalCount(); std::exchange(handled, count) != count) {
      on_signal(count);
    }
  }
  // Whatever its code, a failure by now is no mistake of usage.
  if (!daemon.Wait().ok()) throw Failure("{}", MessageOf(daemon.Wait()));
  Log(LogLevel::kInfo, "stopped");
}

}  // namespace

ManagerDaemon StartManager(const ManagerFlags& flags, membership::Observer observer) {
  RaiseFileLimit();
  return ManagerDaemon(OrThrow(membership::ManagerProcess::Start({
      .dir = flags.dir,
      .listen = flags.listen,
      .transport = TransportOptions(flags.access, flags.listen),
      .config = flags.config,
      .etcd = flags.etcd,
      .observer = std::move(observer),
  })));
}

ServerDaemon StartServer(const ServerFlags& flags, server::Observer observer) {
  RaiseFileLimit();
  RequireAuthorities(flags.access);
  transport::Options options = TransportOptions(flags.access, flags.listen);
  options.kind = KindOf(flags.transport);
  const transport::HostPort reached =
      OrThrow(transport::ParseAddress(flags.advertise.empty() ? flags.listen : flags.advertise));
  // A wildcard gets a better complaint from the server itself.
  const std::optional<transport::SocketAddress> numeric = transport::NumericAddress(reached);
  if (options.tls != nullptr && !(numeric && numeric->wildcard())) {
    OrThrow(options.tls->CheckOwnName(reached.host));
  }
  ServerDaemon daemon(OrThrow(server::ServerProcess::Start({
      .dir = flags.dir,
      .managers = flags.managers,
      .listen = flags.listen,
      .advertise = flags.advertise,
      .transport = options,
      .threads = flags.threads,
      .zone = flags.zone,
      .memory_limit = flags.memory_limit.bytes,
      .plugins = flags.plugins,
      .from_backup = flags.from_backup,
      .observer = std::move(observer),
  })));
  if (flags.memory_limit.bytes != 0) {
    Log(LogLevel::kInfo, "the memory limit is {} MiB: {}", flags.memory_limit.bytes >> 20,
        flags.memory_limit.source);
  }
  return daemon;
}

void RunManager(const ManagerFlags& flags) {
  SetDefaultLogLevel(LogLevel::kInfo);
  ManagerSubject subject;
  const std::unique_ptr<Monitor> monitor = StartMonitor(flags, subject);
  const auto post = [&](membership::ManagerStats&& stats) { subject.Post(0, std::move(stats)); };
  const ManagerDaemon manager = StartManager(flags, monitor ? post : membership::Observer());
  Serve(manager, [&](int) { manager->Stop(); });
}

void RunServer(const ServerFlags& flags) {
  SetDefaultLogLevel(LogLevel::kInfo);
  ServerSubject subject(flags.threads, flags.memory_limit.bytes);
  const std::unique_ptr<Monitor> monitor = StartMonitor(flags, subject);
  const auto post = [&](std::uint32_t lane, server::LaneStats&& stats) {
    subject.Post(lane, std::move(stats));
  };
  const ServerDaemon server = StartServer(flags, monitor ? post : server::Observer());
  Serve(server, [&](int count) {
    if (count == 1 && LastStopSignal() == SIGTERM) {
      Log(LogLevel::kInfo, "handing over before stopping; a second signal stops at once");
      server->Leave();
    } else {
      server->Stop();
    }
  });
}

}  // namespace cr::cli
