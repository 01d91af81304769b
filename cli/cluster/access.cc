#include "cli/cluster/access.h"

#include <filesystem>

#include "cli/output/errors.h"
#include "transport/stream/address.h"
#include "transport/stream/tls.h"

namespace cr::cli {
namespace {

std::string SecretIn(const std::string& file) {
  return file.empty() ? "" : OrThrow(transport::ReadSecretFile(file));
}

void RefuseBeyondLoopback(const AccessFlags& access, const std::string& listen,
                          std::string_view danger) {
  if (access.insecure || !access.secret_file.empty()) return;
  for (const transport::SocketAddress& address :
       OrThrow(transport::Resolve(OrThrow(transport::ParseAddress(listen))))) {
    if (address.loopback()) continue;
    throw BadUsage(
        "anyone who can reach {} could {}; give --secret-file FILE, or "
        "--insecure on a network that you trust",
        listen, danger);
  }
}

}  // namespace

void RefuseOpenDoor(const AccessFlags& access, const std::string& listen) {
  RefuseBeyondLoopback(access, listen, "read and change every table");
}

void RefuseOpenMetrics(const AccessFlags& access, const std::string& metrics) {
  RefuseBeyondLoopback(access, metrics, "read the metrics of a cluster that has no secret");
}

void RequireAuthorities(const AccessFlags& access) {
  if (!access.tls_cert.empty() && access.tls_ca.empty()) {
    throw BadUsage("--tls-cert needs --tls-ca here, to check the other processes' certificates");
  }
}

transport::Options TransportOptions(const AccessFlags& access, const std::string& listen) {
  RefuseOpenDoor(access, listen);
  transport::Options options{.secret = SecretIn(access.secret_file),
                             .read_secret = SecretIn(access.read_secret_file),
                             .plaintext = access.plaintext,
                             .insecure = access.insecure};
  if (access.connections_max) options.connections_max = *access.connections_max;
  if (!access.tls_ca.empty() && access.tls_cert.empty()) {
    throw BadUsage("--tls-ca needs --tls-cert and --tls-key in a process that listens");
  }
  if (access.plaintext && !access.tls_cert.empty()) {
    throw BadUsage("--plaintext cannot go with --tls-cert, which encrypts; give only one");
  }
  if (!access.tls_cert.empty() || !access.tls_key.empty()) {
    options.tls = OrThrow(transport::Tls::Load({access.tls_cert, access.tls_key, access.tls_ca}));
  }
  return options;
}

chainring::ConnectOptions ClientOptions(const AccessFlags& access) {
  return {.transport = chainring::Transport::kTcp,
          .secret_file = access.secret_file,
          .tls_ca_file = access.tls_ca,
          .plaintext = access.plaintext,
          .insecure = access.insecure};
}

std::vector<std::string> AsArguments(const AccessFlags& access) {
  std::vector<std::string> arguments;
  const auto add_file = [&](const char* flag, const std::string& path) {
    if (path.empty()) return;
    arguments.insert(arguments.end(), {flag, std::filesystem::absolute(path).string()});
  };
  add_file("--secret-file", access.secret_file);
  add_file("--read-secret-file", access.read_secret_file);
  add_file("--tls-cert", access.tls_cert);
  add_file("--tls-key", access.tls_key);
  add_file("--tls-ca", access.tls_ca);
  if (access.insecure) arguments.emplace_back("--insecure");
  if (access.plaintext) arguments.emplace_back("--plaintext");
  if (access.connections_max) {
    arguments.insert(arguments.end(),
                     {"--max-connections", std::to_string(*access.connections_max)});
  }
  return arguments;
}

}  // namespace cr::cli
