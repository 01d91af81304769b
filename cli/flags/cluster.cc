#include "cli/cluster/cluster_folder.h"
#include "cli/cluster/daemons.h"
#include "cli/cluster/dmlc.h"
#include "cli/cluster/local_cluster.h"
#include "cli/cluster/machine.h"
#include "cli/commands/launch.h"
#include "cli/flags/flags.h"
#include "cli/output/errors.h"
#include "core/base/limits.h"

namespace cr::cli {
namespace {

// A job whose scheduler is on loopback runs entirely on this machine. Others are taken to have one
// server on each.
std::uint32_t ServersOfJobHere() {
  const DmlcJob job = DmlcJob::FromEnvironment();
  const std::optional<transport::SocketAddress> numeric = transport::NumericAddress(job.scheduler);
  return (numeric ? numeric->loopback() : job.scheduler.host == "localhost") ? job.servers : 1;
}

class ClusterCommands {
 public:
  ClusterCommands(const Parser& root, CommandLine& line) : line_(line) {
    DefineUp(root);
    DefineManager(root);
    DefineServer(root);
    DefineLaunch(root);
  }

 private:
  // Adds a flag that `up` validates and then forwards, through `typed`, to its child processes.
  static void AddForwarded(const Parser& command, std::vector<std::string>& typed, Text name,
                           Text value_name, Text help, Parser::Setter set,
                           Count count = Count::kOptional) {
    command.Option(
        name, value_name, help,
        [&typed, name, set = std::move(set)](Text value) {
          set(value);
          typed.insert(typed.end(), {name, value});
        },
        count);
  }

  void AddClusterSettings(const Parser& command) {
    const Parser flags = command.Under("Cluster settings (stored; one left out stays as it was)");
    membership::SettingsFlags& settings = manager_.config.settings;
    std::vector<std::string>& typed = up_.manager_arguments;
    flags.Option("--replicas", "N", "Copies of each row (3)",
                 Store(settings.replicas, Between(1, kReplicasMax)));
    flags.Option("--min-copies", "N", "Copies that a write needs (half, rounded up)",
                 Store(settings.min_copies, Between(1, kReplicasMax)));
    AddForwarded(flags, typed, "--arcs", "N",
                 "A power of two, about 8 a server; fixed once the cluster exists (64)",
                 Store(settings.arcs, Between(1, kArcsMax)));
    AddForwarded(flags, typed, "--durability", "async|log|fsync",
                 "What survives the death of a whole chain (fsync)",
                 Store(settings.durability, ParseDurability));
    AddForwarded(flags, typed, "--flush-seconds", "SECONDS", "How often async writes to disk (1)",
                 Store(settings.flush_interval, PositiveDuration));
    AddForwarded(flags, typed, "--failure-timeout", "SECONDS",
                 "Silence that removes a server (1.2)",
                 Store(settings.failure_timeout, PositiveDuration));
    AddForwarded(flags, typed, "--copy-rate", "SIZE", "Bytes a second that a server copies (200M)",
                 Store(settings.copy_bytes_per_second, ParseBytes));
    AddForwarded(command, typed, "--rebuild-after", "SECONDS",
                 "Downtime before a server's arcs are rebuilt on others (3)", [this](Text value) {
                   manager_.config.rebuild_after = ParseDuration(value, Zero::kAllowed);
                 });
  }

  void AddServerTuning(const Parser& command) {
    const Parser flags = command.Under("Server tuning");
    AddForwarded(flags, up_.server_arguments, "--transport", "auto|verbs|tcp",
                 "To workers and servers; auto also shares memory (auto)",
                 Store(server_.transport, ParseTransport));
    AddForwarded(flags, up_.server_arguments, "--threads", "N",
                 "Event loops in a server (its share of the cores, up to 64)",
                 Store(threads_, Between(1, kLanesMax)));
    AddForwarded(flags, up_.server_arguments, "--share-cores", "N",
                 "Servers that share cores and memory (1, or all that start together)",
                 Store(servers_sharing_cores_, Between(1, kUint32Max)));
    AddForwarded(flags, up_.server_arguments, "--memory-limit", "SIZE",
                 "Near this, rows move to disk (its share of the cgroup, or of 3/4 of RAM)",
                 Store(memory_limit_, ParseBytes));
    AddForwarded(flags, up_.server_arguments, "--plugin", "FILE,...",
                 "Shared libraries with updaters of your own", Append(server_.plugins, AsTyped),
                 Count::kAny);
  }

  // `servers` is how many the command itself knows to be on this machine.
  void ChooseShare(std::uint32_t servers) {
    const std::uint32_t sharing = servers_sharing_cores_.value_or(servers);
    server_.memory_limit = memory_limit_ ? MemoryLimit{*memory_limit_, "the --memory-limit"}
                                         : DefaultMemoryLimit(sharing);
    server_.threads = threads_.value_or(DefaultThreads(sharing, server_.memory_limit.bytes));
  }

  void AddZone(const Parser& command) {
    command.Option("--zone", "NAME",
                   "Replicas go to different zones where they can (the host's name)",
                   Store(server_.zone));
  }

  static void AddMetrics(const Parser& command, std::string& address) {
    command.Option("--metrics", "HOST:PORT", "Serve /metrics, /healthz and /readyz here (nowhere)",
                   Store(address, ParseAddress));
  }

  void AddAccess(const Parser& command) {
    const Parser flags = command.Under("Access");
    flags.Option("--secret-file", "FILE", "A secret that every peer must have; it also encrypts",
                 Store(access_.secret_file));
    flags.Option("--read-secret-file", "FILE", "A second secret, for clients that may only read",
                 Store(access_.read_secret_file));
    flags.Switch("--plaintext", "The secret does not encrypt; for a trusted network",
                 [this] { access_.plaintext = true; });
    flags.Switch("--insecure", "With no secret, admit anyone, and not just this user on loopback",
                 [this] { access_.insecure = true; });
    flags.Option("--tls-cert", "FILE", "Encrypt with this certificate", Store(access_.tls_cert));
    flags.Option("--tls-key", "FILE", "The certificate's private key", Store(access_.tls_key));
    flags.Option("--tls-ca", "FILE", "Trust the certificates that these sign",
                 Store(access_.tls_ca));
    flags.Option("--max-connections", "N", "Refuse peers beyond this (65536)",
                 Store(access_.connections_max, Between(1, kUint32Max)));
  }

  void DefineUp(const Parser& root) {
    const Parser command =
        root.Command("up",
                     "Run a cluster on this machine, in the foreground\n"
                     "Prints the manager's address once it is healthy. Ctrl-C stops it.",
                     "chainring up --dir store --servers 3");
    command.Option("--dir", "DIR", "For the stores and logs", Store(up_.dir), Count::kRequired);
    command.Option("--servers", "N", "Server processes (as many as DIR has, else 3)",
                   Store(up_.servers, Between(1, ClusterFolder::kServersMax)));
    command.Option("--listen", "HOST:PORT",
                   "The manager's address; port 0 picks one (127.0.0.1:7400)",
                   Store(up_.listen, ParseAddress));
    command.Option("--advertise", "HOST", "Where others reach this machine, if not at --listen",
                   Store(up_.advertise));
    command.Option("--metrics", "HOST:PORT",
                   "Serve metrics: the manager here, server N at PORT + N",
                   Store(up_.metrics, ParseAddress));
    AddAccess(command);
    AddServerTuning(command);
    AddClusterSettings(command);
    line_.AsStandalone(command, [this] {
      up_.replicas = manager_.config.settings.replicas;
      up_.min_copies = manager_.config.settings.min_copies;
      up_.access = access_;
      RunUp(up_);
    });
  }

  void DefineManager(const Parser& root) {
    const Parser command =
        root.Command("manager",
                     "Run the manager, which keeps the cluster's map\n"
                     "Prints its address once it listens.",
                     "chainring manager --dir manager --listen 10.0.0.1:7400 --secret-file secret");
    command.Option("--dir", "DIR", "For the manager's store", Store(manager_.dir),
                   Count::kRequired);
    command.Option("--listen", "HOST:PORT",
                   "The address to serve; port 0 picks one (127.0.0.1:7400)",
                   Store(manager_.listen, ParseAddress));
    AddMetrics(command, manager_.metrics);
    AddAccess(command);
    command.Option("--initial-servers", "N", "Servers that a new cluster waits for (--replicas)",
                   Store(manager_.config.initial_servers, Between(1, kUint32Max)));
    command.Switch("--recover", "Rebuild a lost or stale store from the servers",
                   [this] { manager_.config.recover = true; });
    command.Option("--lost", "SERVER_ID,...", "Servers that --recover is not to wait for",
                   Append(manager_.config.lost, Between(1, kUint32Max)), Count::kAny);
    AddClusterSettings(command);
    AddEtcdFlags(command, manager_.etcd);
    line_.AsStandalone(command, [this] {
      if (!manager_.config.lost.empty() && !manager_.config.recover) {
        throw BadUsage("--lost needs --recover");
      }
      manager_.access = access_;
      RunManager(manager_);
    });
  }

  void DefineServer(const Parser& root) {
    const Parser command = root.Command(
        "server",
        "Run a server, which holds rows\n"
        "Prints its address once it listens. SIGTERM hands its arcs over and then stops it;\n"
        "SIGINT, or a second signal, stops it at once.",
        "chainring server --dir rows --manager 10.0.0.1:7400 --listen 10.0.0.2:7401 "
        "--secret-file secret");
    command.Option("--dir", "DIR", "For the server's store", Store(server_.dir), Count::kRequired);
    command.Option("--manager", "HOST:PORT[,...]",
                   "The managers, which are tried until one answers",
                   Store(server_.managers, ParseAddresses), Count::kRequired);
    command.Option("--listen", "HOST:PORT",
                   "The address to serve; for verbs, one of the RDMA device (127.0.0.1:0)",
                   Store(server_.listen, ParseAddress));
    command.Option("--advertise", "HOST:PORT", "Where others reach it, if not at --listen",
                   Store(server_.advertise, ParseAddress));
    AddZone(command);
    command.Switch("--from-backup", "The folder is an old copy; take it. May cause a rollback",
                   [this] { server_.from_backup = true; });
    AddMetrics(command, server_.metrics);
    AddAccess(command);
    AddServerTuning(command);
    line_.AsStandalone(command, [this] {
      server_.access = access_;
      ChooseShare(1);
      RunServer(server_);
    });
  }

  void DefineLaunch(const Parser& root) {
    const Parser command = root.Command(
        "launch",
        "Run a job and its cluster under srun, torchrun, mpirun or ps-lite\n"
        "A worker runs the command after --, with CHAINRING_MANAGER, CHAINRING_GROUP_SIZE and\n"
        "CHAINRING_RANK set. Every rank is a worker, unless DMLC_ROLE gives it one role.",
        "chainring launch --secret-file secret -- python3 train.py");
    command.Rest([this](std::vector<std::string> words) { launch_.command = std::move(words); });
    command.Option("--dir", "DIR", "Keep the tables here (a new ./chainring-job-ID)",
                   Store(launch_.dir));
    command.Option("--servers", "N", "Ranks that also run a server (3, or one on each node)",
                   Store(ranked_servers_, Between(1, kUint32Max)));
    AddZone(command);
    command.Option("--start-timeout", "SECONDS", "How long to wait for all the others (600)",
                   [this](Text value) { launch_.start_timeout = ParseSeconds(value); });
    command.Option("--timeout", "SECONDS", "A server gives up on a silent scheduler (30)",
                   [this](Text value) { launch_.timeout = ParseSeconds(value); });
    AddAccess(command);
    AddServerTuning(command);
    AddClusterSettings(command);
    line_.AsStandalone(command, [this] {
      manager_.access = server_.access = access_;
      launch_.ranked = RankedJob::FromEnvironment(ranked_servers_);
      if (!launch_.ranked && Variable("DMLC_ROLE").empty()) {
        throw BadUsage(
            "DMLC_ROLE is not set; start this under srun, torchrun, mpirun or a launcher of "
            "ps-lite");
      }
      ChooseShare(launch_.ranked ? launch_.ranked->servers_here : ServersOfJobHere());
      RunLaunch(launch_, manager_, server_);
    });
  }

  CommandLine& line_;
  AccessFlags access_;
  LaunchFlags launch_;
  UpFlags up_;
  ManagerFlags manager_;
  ServerFlags server_;
  std::optional<std::uint32_t> threads_, servers_sharing_cores_, ranked_servers_;
  std::optional<std::uint64_t> memory_limit_;
};

}  // namespace

void DefineClusterCommands(const Parser& root, CommandLine& line) {
  line.Make<ClusterCommands>(root, line);
}

}  // namespace cr::cli
