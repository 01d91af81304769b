#include "cli/cluster/dmlc.h"

#include <absl/strings/numbers.h>
#include <ifaddrs.h>
#include <netinet/in.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <memory>

#include "cli/output/errors.h"
#include "core/base/limits.h"

namespace cr::cli {
namespace {

std::string Required(const char* name) {
  std::string value = Variable(name);
  if (!value.empty()) return value;
  throw BadUsage("{} is not set; start this under a launcher that sets the DMLC_* variables", name);
}

std::uint32_t Number(const char* name, std::uint32_t most) {
  const std::string value = Required(name);
  std::uint32_t number = 0;
  if (absl::SimpleAtoi(value, &number) && number >= 1 && number <= most) return number;
  throw BadUsage("{}: expected a whole number from 1 to {}, not '{}'", name, most, value);
}

std::string Unbracketed(const std::string& host) {
  return host.starts_with('[') && host.ends_with(']') ? host.substr(1, host.size() - 2) : host;
}

// IPv4 if it has that. A link-local address would mean nothing to another machine.
std::string AddressOfInterface(const std::string& name) {
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) {
    throw Failure("cannot list the network interfaces: {}", transport::ErrorText(errno));
  }
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(list, freeifaddrs);
  for (const int family : {AF_INET, AF_INET6}) {
    for (const ifaddrs* item = list; item != nullptr; item = item->ifa_next) {
      if (item->ifa_addr == nullptr || item->ifa_addr->sa_family != family) continue;
      transport::SocketAddress address;
      std::memcpy(&address.storage, item->ifa_addr,
                  family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6));
      if (item->ifa_name == name && !address.host().starts_with("fe80:")) return address.host();
    }
  }
  throw BadUsage("DMLC_INTERFACE: this machine has no interface '{}' with an address", name);
}

// Connecting a datagram socket chooses a route, and sends nothing.
std::string AddressTowards(const transport::HostPort& peer) {
  int error = 0;
  for (const transport::SocketAddress& address : OrThrow(transport::Resolve(peer))) {
    const int probe = socket(address.storage.ss_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    transport::SocketAddress own;
    socklen_t size = sizeof(own.storage);
    const bool found = probe >= 0 && connect(probe, address.get(), address.size()) == 0 &&
                       getsockname(probe, own.get(), &size) == 0;
    error = errno;
    if (probe >= 0) close(probe);
    if (found) return own.host();
  }
  throw Failure("there is no route to {}: {}; set DMLC_NODE_HOST or DMLC_INTERFACE", peer.host,
                transport::ErrorText(error));
}

bool Listens(const transport::SocketAddress& address) {
  constexpr int kTimeoutMs = 1000;
  const int probe =
      socket(address.storage.ss_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  if (probe < 0) return false;
  // It may be given the very port that it dials, and must then not keep the scheduler off it.
  const int on = 1;
  setsockopt(probe, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  pollfd outcome{.fd = probe, .events = POLLOUT};
  const bool open = (connect(probe, address.get(), address.size()) == 0 || errno == EINPROGRESS) &&
                    poll(&outcome, 1, kTimeoutMs) == 1 && outcome.revents == POLLOUT;
  close(probe);
  return open;
}

}  // namespace

std::string Variable(const char* name) {
  const char* const value = std::getenv(name);
  return value == nullptr ? "" : value;
}

DmlcJob DmlcJob::FromEnvironment() {
  DmlcJob job;
  if (const std::string role = Required("DMLC_ROLE"); role == "scheduler") {
    job.role = Role::kScheduler;
  } else if (role == "server") {
    job.role = Role::kServer;
  } else if (role != "worker") {
    throw BadUsage("DMLC_ROLE: expected scheduler, server or worker, not '{}'", role);
  }
  job.scheduler = {Unbracketed(Required("DMLC_PS_ROOT_URI")),
                   static_cast<std::uint16_t>(Number("DMLC_PS_ROOT_PORT", UINT16_MAX))};
  if (!transport::ParseAddress(job.scheduler.ToString()).ok()) {
    throw BadUsage("DMLC_PS_ROOT_URI: expected a host name or an address, not '{}'",
                   job.scheduler.host);
  }
  job.servers = Number("DMLC_NUM_SERVER", kSessionsMax - 1);
  job.workers = Number("DMLC_NUM_WORKER", kSessionsMax - 1);
  return job;
}

std::optional<std::string> DmlcJob::NamedHost() {
  if (const std::string host = Variable("DMLC_NODE_HOST"); !host.empty()) return Unbracketed(host);
  const std::string interface = Variable("DMLC_INTERFACE");
  if (interface.empty()) return std::nullopt;
  return AddressOfInterface(interface);
}

std::string DmlcJob::HostTowardsScheduler() const { return AddressTowards(scheduler); }

bool DmlcJob::SchedulerListens() const {
  const Result<std::vector<transport::SocketAddress>> addresses = transport::Resolve(scheduler);
  return addresses.ok() && std::ranges::any_of(*addresses, Listens);
}

// Under Kubernetes that may be a service's address, which no machine has.
std::string DmlcJob::ListenAddress(const transport::HostPort& address) const {
  const std::string kubernetes = Variable("DMLC_USE_KUBERNETES");
  if (kubernetes.empty() || kubernetes == "0") return address.ToString();
  const bool ipv6 = scheduler.host.find(':') != std::string::npos;
  return transport::HostPort{ipv6 ? "::" : "0.0.0.0", address.port}.ToString();
}

}  // namespace cr::cli
