// Completes libchainring-ps with what lies above the SDK: the launcher's variables, and the manager
// and the servers that hold a job's tables.
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <algorithm>

#include <ps/internal/postoffice.h>

#include "cli/cluster/dmlc.h"
#include "cli/output/errors.h"
#include "membership/manager/manager_stats.h"
#include "membership/manager_process.h"
#include "server/server_process.h"
#include "worker/pslite/host.h"

namespace cr::cli {
namespace {

using pslite::Role;
using pslite::Service;

constexpr std::chrono::hours kForEver{24 * 365};

bool Switch(const char* name) {
  const std::string value = Variable(name);
  bool on = value == "on";
  if (on || value.empty() || value == "off" || absl::SimpleAtob(value, &on)) return on;
  throw BadUsage("{}: expected true or false, not '{}'", name, value);
}

Duration SilenceMax() {
  const std::string value = Variable("PS_HEARTBEAT_TIMEOUT");
  std::uint32_t seconds = 60;
  if (!value.empty() && !absl::SimpleAtoi(value, &seconds)) {
    throw BadUsage("PS_HEARTBEAT_TIMEOUT: expected whole seconds, not '{}'", value);
  }
  return seconds == 0 ? Duration(kForEver) : Duration(std::chrono::seconds(seconds));
}

void ChooseTransport(pslite::Site& site) {
  const std::string name = Variable("CHAINRING_TRANSPORT");
  if (name == "tcp") {
    site.transport.kind = transport::Kind::kTcp;
    site.client.transport = chainring::Transport::kTcp;
  } else if (!name.empty() && name != "auto") {
    throw BadUsage("CHAINRING_TRANSPORT: expected auto or tcp in a ps-lite program, not '{}'",
                   name);
  }
}

void RequireSecretBeyondLoopback(const pslite::Site& site, const std::string& address) {
  if (site.transport.insecure || !site.transport.secret.empty()) return;
  const auto found = OrThrow(transport::Resolve(OrThrow(transport::ParseAddress(address))));
  if (std::ranges::all_of(found, &transport::SocketAddress::loopback)) return;
  throw BadUsage(
      "anyone who can reach {} could read and change the job's values; give every node "
      "CHAINRING_SECRET_FILE=FILE, or CHAINRING_INSECURE=1 on a network that you trust",
      address);
}

pslite::Site SiteOf(const DmlcJob& job) {
  pslite::Site site{.silence_max = SilenceMax()};
  // The scheduler watches the job, so a call waits for as long as the job lives.
  site.client = {.timeout = kForEver,
                 .secret_file = Variable("CHAINRING_SECRET_FILE"),
                 .session_timeout = site.silence_max,
                 .plaintext = Switch("CHAINRING_PLAINTEXT"),
                 .insecure = Switch("CHAINRING_INSECURE")};
  site.transport = {.plaintext = site.client.plaintext, .insecure = site.client.insecure};
  if (!site.client.secret_file.empty()) {
    site.transport.secret = OrThrow(transport::ReadSecretFile(site.client.secret_file));
  }
  ChooseTransport(site);
  // In every role, or the others would wait for a scheduler that has refused to start.
  RequireSecretBeyondLoopback(site, job.ListenAddress(job.scheduler));

  transport::HostPort own = job.scheduler;
  if (job.role != DmlcJob::Role::kScheduler) {
    const std::optional<std::string> named = DmlcJob::NamedHost();
    own = {named ? *named : job.HostTowardsScheduler(), 0};
  }
  site.host = own.host;
  site.listen = job.ListenAddress(own);
  RequireSecretBeyondLoopback(site, site.listen);
  return site;
}

pslite::JobSize SizeOf(const DmlcJob& job) {
  return {static_cast<int>(job.servers), static_cast<int>(job.workers)};
}

template <typename Process>
class Running final : public Service {
 public:
  Running(std::unique_ptr<Process> process, std::string host)
      : process_(std::move(process)), host_(std::move(host)) {}

  std::string address() const override {
    return transport::HostPort{host_, OrThrow(transport::ParseAddress(process_->address())).port}
        .ToString();
  }

 private:
  std::unique_ptr<Process> process_;
  std::string host_;
};

bool IsWhole(const membership::ManagerStats& stats) {
  if (!stats.cluster) return false;
  const auto& arcs = stats.cluster->arcs;
  const bool formed = std::ranges::any_of(arcs, [](std::uint32_t count) { return count > 0; });
  return formed && arcs[Raw(membership::ArcState::kDown)] == 0;
}

// The program's callers know only dmlc::Error.
template <typename Call>
auto WithDmlcErrors(const Call& call) {
  try {
    return call();
  } catch (const chainring::Error& error) {
    throw dmlc::Error(error.what());
  }
}

class ProcessHost final : public pslite::Host {
 public:
  pslite::Launch ReadLaunch() const override {
    const DmlcJob job = WithDmlcErrors(DmlcJob::FromEnvironment);
    const Role role = job.role == DmlcJob::Role::kScheduler ? Role::kScheduler
                      : job.role == DmlcJob::Role::kServer  ? Role::kServer
                                                            : Role::kWorker;
    return {role, SizeOf(job), job.scheduler.ToString()};
  }

  // This is the last look at the environment, which the program may change while the job runs.
  pslite::Site Locate() override {
    return WithDmlcErrors([&] {
      const DmlcJob job = DmlcJob::FromEnvironment();
      site_ = SiteOf(job);
      size_ = SizeOf(job);
      listen_ = job.ListenAddress({site_.host, 0});
      plugins_ = absl::StrSplit(Variable("CHAINRING_PLUGIN"), ',', absl::SkipEmpty());
      return site_;
    });
  }

  std::unique_ptr<Service> StartManager(const std::string& folder,
                                        std::function<void(bool)> observe) const override {
    membership::ManagerOptions options{folder, listen_, site_.transport};
    options.config.initial_servers = size_.servers;
    // The tables end with the job and no node ever restarts, so a disk would never be read.
    options.config.settings = {.replicas = pslite::Replicas(size_),
                               .min_copies = pslite::CopiesMin(size_),
                               .durability = Durability::kAsync,
                               .flush_interval = std::chrono::hours(1),
                               .failure_timeout = std::chrono::seconds(10)};
    options.observer = [observe = std::move(observe)](membership::ManagerStats&& stats) {
      observe(IsWhole(stats));
    };
    return std::make_unique<Running<membership::ManagerProcess>>(
        OrThrow(membership::ManagerProcess::Start(options)), site_.host);
  }

  std::unique_ptr<Service> StartServer(const std::string& folder,
                                       const std::string& manager) const override {
    return std::make_unique<Running<server::ServerProcess>>(
        OrThrow(server::ServerProcess::Start({
            .dir = folder,
            .managers = {manager},
            .listen = listen_,
            .advertise = transport::HostPort{site_.host, 0}.ToString(),
            .transport = site_.transport,
            .plugins = plugins_,
        })),
        site_.host);
  }

 private:
  pslite::Site site_;
  pslite::JobSize size_;
  std::string listen_;
  std::vector<std::string> plugins_;
};

}  // namespace
}  // namespace cr::cli

ps::Postoffice* ps::Postoffice::Get() {
  static auto* const postoffice = new Postoffice(*new cr::cli::ProcessHost);
  return postoffice;
}
