#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <chainring/options.h>

#include "cli/cluster/machine.h"
#include "membership/etcd/options.h"
#include "membership/manager/manager.h"

// What the command line says about the processes of a cluster, and about how to reach them.
namespace cr::cli {

struct ClientFlags {
  std::string manager;
  std::string dir;
  chainring::ConnectOptions connect;
  bool json = false;
};

// Who may talk to a manager or a server; docs/security.md.
struct AccessFlags {
  std::string secret_file;
  std::string read_secret_file;
  std::string tls_cert, tls_key, tls_ca;
  bool insecure = false;
  bool plaintext = false;
  std::optional<std::uint32_t> connections_max;
};

struct ManagerFlags {
  std::string dir;
  std::string listen = "127.0.0.1:7400";
  AccessFlags access;
  membership::ManagerConfig config;
  membership::EtcdOptions etcd;
  std::string metrics;  // An address, or empty for none.
};

struct ServerFlags {
  std::string dir;
  std::vector<std::string> managers;
  std::string listen = "127.0.0.1:0";
  std::string advertise;
  AccessFlags access;
  chainring::Transport transport = chainring::Transport::kAuto;
  std::uint32_t threads = 1;
  std::string zone;
  MemoryLimit memory_limit;
  std::vector<std::string> plugins;
  bool from_backup = false;
  std::string metrics;
};

struct UpFlags {
  std::string dir;
  std::string listen = "127.0.0.1:7400";
  std::string advertise;  // A host.
  AccessFlags access;
  std::optional<std::uint32_t> servers, replicas, min_copies;
  // Passed on as they were typed.
  std::vector<std::string> manager_arguments, server_arguments;
  std::string metrics;  // The manager's. Server N has the port N above it.
};

}  // namespace cr::cli
