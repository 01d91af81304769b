#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <chainring/options.h>

#include "cli/bench_workload.h"
#include "core/types.h"
#include "membership/etcd/options.h"
#include "membership/manager.h"

// The commands of the `chainring` program, as docs/commands.md describes them. One that returns has
// succeeded. chainring::InvalidArgument means bad usage or bad input, and any other exception that
// it failed.
namespace cr::cli {

// Runs the command that the arguments ask for, or prints help.
void RunCommandLine(int argc, const char* const* argv);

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
void RunManager(const ManagerFlags& flags);

struct ServerFlags {
  std::string dir;
  std::vector<std::string> managers;
  std::string listen = "127.0.0.1:0";
  std::string advertise;
  AccessFlags access;
  chainring::Transport transport = chainring::Transport::kAuto;
  std::uint32_t threads = 1;
  std::string zone;
  std::uint64_t memory_limit = 0;
  std::vector<std::string> plugins;
  bool from_backup = false;
  std::string metrics;
};
void RunServer(const ServerFlags& flags);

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
void RunUp(const UpFlags& flags);

void RunStatus(ClientFlags client, std::optional<chainring::Seconds> wait_healthy);
struct TopFlags {
  chainring::Seconds interval{1};
  std::optional<std::uint32_t> count;
};
void RunTop(const ClientFlags& client, const TopFlags& flags);
void RunDrain(const ClientFlags& client, ServerId server);
void RunVerify(const ClientFlags& client);
struct ReviveFlags {
  std::vector<ArcId> arcs;
  bool empty = false;
  std::uint32_t from = 0;
  bool discard = false;
};
void RunRevive(const ClientFlags& client, const ReviveFlags& flags);
void RunAcknowledge(const ClientFlags& client);

void RunTableCreate(const ClientFlags& client, const std::string& name,
                    const chainring::TableOptions& options);
void RunTableList(const ClientFlags& client);
void RunTableSet(const ClientFlags& client, const std::string& name,
                 const chainring::TableChanges& changes);
void RunTableDrop(const ClientFlags& client, const std::string& name);

void RunPush(const ClientFlags& client, const std::string& table, const std::string& file);

struct PullFlags {
  struct Range {
    Key begin, end;
  };
  // Exactly one of these.
  std::vector<Key> keys;
  std::optional<Range> range;
  bool all = false;
};
void RunPull(const ClientFlags& client, const std::string& table, const PullFlags& flags);

struct BenchFlags {
  bench::Kind kind = bench::Kind::kSparse;
  chainring::Seconds length{5};
  std::optional<std::uint32_t> in_flight, keys;
  chainring::Filters filters;
  bool keep = false;
  bool on_cue = false;
};
void RunBench(const ClientFlags& client, const BenchFlags& flags);

void RunDemo(chainring::Seconds length);

}  // namespace cr::cli
