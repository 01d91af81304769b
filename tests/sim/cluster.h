#pragma once

#include <deque>
#include <memory>
#include <stdexcept>

#include "membership/manager/manager.h"
#include "server/lane/lane.h"
#include "server/shutdown.h"
#include "tests/sim/sim_disk.h"
#include "tests/sim/world.h"
#include "worker/session/client_node.h"

namespace cr::sim {

// A broken promise, or a wait that did not end.
class Violation : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <typename... Args>
void Require(bool holds, fmt::format_string<Args...> format, Args&&... args) {
  if (!holds) throw Violation(fmt::format(format, std::forward<Args>(args)...));
}

inline constexpr std::string_view kManagerAddress = "manager:7400";

// A machine that runs a server, as server::ServerProcess would.
class Server {
 public:
  Server(World& world, const server::Tuning& tuning);
  ~Server() { Crash(); }

  // Does nothing if the server is running. A store that cannot be read is replaced by an empty one.
  void Start();
  void Crash();
  void LosePower(bool keep_some = true);
  // These act as SIGTERM and SIGINT do: the server stops some time later.
  void Leave();
  void Stop();
  void Freeze(bool frozen);
  void ReplaceDisk();

  bool running() const { return !lanes_.empty(); }
  bool stopping() const { return (running() && shutdown_->requested()) || disk.failed(); }
  const std::string& address() const { return options_.address; }
  std::uint32_t pid() const { return options_.pid; }
  // Why the server last stopped by itself.
  const Status& outcome() const { return outcome_; }
  // The rows, committed or not, if the server is in sync in that epoch of the arc. The
  // table's initializer must be a constant.
  std::optional<std::vector<float>> Peek(ArcId arc, Epoch epoch, TableId table,
                                         const TableSpec& spec, const std::vector<Key>& keys);
  bool KeepsEarlierRows(ArcId arc, TableId table) const;

  const Machine machine;
  SimDisk disk;
  std::uint32_t threads = 1;  // Takes effect at the next start, as does the zone.
  std::string zone;
  bool from_backup = false;
  std::string manager_address{kManagerAddress};
  std::int64_t free_bytes = replication::kNoLimit;  // What its memory gauge shows.
  // If this is set, the gauge instead keeps changing between over, full and nearly full.
  bool memory_wavers = false;
  bool disk_nearly_full = false;

 private:
  struct Thread {
    std::shared_ptr<Process> process;
    std::unique_ptr<storage::Disk> disk;
    std::unique_ptr<server::Lane> lane;
  };

  std::int64_t MeasureMemory();
  void WakeLanes();
  void StepShutdown(std::uint32_t lane);
  void Kill(bool silent);

  World& world_;
  server::LaneOptions options_;
  std::vector<Thread> lanes_;
  std::optional<server::Shutdown> shutdown_;
  int boots_ = 0;
  Status outcome_;
};

// A machine that runs the manager.
class Manager {
 public:
  Manager(World& world, membership::ManagerConfig initial,
          std::string_view listen = kManagerAddress);
  ~Manager() { Crash(); }

  void Start();
  void Crash();
  void Freeze(bool frozen);

  bool running() const { return node_ != nullptr; }
  bool recovering() const { return running() && config.recover && !node_->map().known(); }
  Status halted() const { return running() ? node_->halted() : Ok(); }
  // The newest map that the manager stored, even while it is not running.
  const ClusterMap& map() const {
    return running() && node_->map().known() ? node_->map() : last_map_;
  }

  const Machine machine;
  SimDisk disk;
  membership::ManagerConfig config;  // Takes effect at the next start.
  const std::string address;

 private:
  World& world_;
  std::shared_ptr<Process> process_;
  std::unique_ptr<storage::Disk> view_;
  std::unique_ptr<membership::Manager> node_;
  ClusterMap last_map_;
};

// A machine that runs a client. Its calls do not wait.
class Client {
 public:
  Client(World& world, worker::NodeOptions options);
  ~Client() { Kill(); }

  // The node, with a turn to follow whatever is asked of it.
  worker::ClientNode& node();
  const ClusterMap& map() const { return node_.map(); }

  // Writes through `worker`, or through the plain session if `worker` is null.
  worker::OpPtr Write(TableId table, const std::vector<Key>& keys, const std::vector<float>& values,
                      worker::GroupWorker* worker = nullptr, WriteKind kind = WriteKind::kUpdate);
  // A push that gets past the client's own checks, for the server to refuse.
  worker::OpPtr PushNotFinite(TableId table, Key key);
  worker::ReadPtr Pull(TableId table, const std::vector<Key>& keys,
                       worker::GroupWorker* worker = nullptr);
  // These take one part for each table. The tables must share slices.
  struct Part {
    TableId table;
    std::vector<Key> keys;
    std::vector<float> values;
  };
  worker::OpPtr PushMany(const std::vector<Part>& parts, worker::GroupWorker* worker = nullptr);
  worker::ReadPtr PullMany(const std::vector<Part>& parts, worker::GroupWorker* worker = nullptr);
  // As ClientNode::Read. The tables need not share slices.
  worker::ReadPtr Read(const std::vector<Part>& parts, std::optional<Duration> max_age);

  void Kill();
  void Freeze(bool frozen) { process_->Freeze(frozen); }
  bool killed() const { return killed_; }
  // Runs `work` in a turn of its own, unless the client is killed first.
  void Later(Duration delay, std::function<void()> work);

  const Machine machine;

 private:
  World& world_;
  std::shared_ptr<Process> process_;
  worker::ClientNode node_;
  bool killed_ = false;
};

struct ClusterOptions {
  std::uint64_t seed = 1;
  std::uint32_t servers = 3;
  std::uint32_t threads = 1;
  std::uint32_t zones = 0;
  membership::SettingsFlags settings{.arcs = 1};
  Duration rebuild_after = 3s;
  World::Options world;
  server::Tuning tuning;
  worker::NodeOptions client;
  FilterSpec filters;  // Of every table that has none. A sequential one gets the lossless ones.
  std::int64_t free_bytes = replication::kNoLimit;  // Of every server, as is the next.
  bool memory_wavers = false;
};

// The production state machines, on simulated machines. Waits throw Violation if they do not end.
class Cluster {
 public:
  // Returns once the cluster is healthy.
  explicit Cluster(const ClusterOptions& options);

  Server& AddServer();
  // These start a copy of a folder on a machine of its own. Healthy() does not wait for it.
  Server& AddClone(const SimDisk& folder);
  Manager& AddManagerClone(const SimDisk& folder);
  Client& AddClient(std::string_view manager_address = kManagerAddress, std::string_view zone = {});
  // A connected client for the test's own use, the same each time.
  Client& admin();

  const ClusterMap& map() const { return manager.map(); }
  ServerId IdOf(const Server& server) const;
  std::vector<Server*> ChainOf(ArcId arc);
  bool Healthy() const;
  // Describes the cluster's state, for the message of a failed test.
  std::string Describe() const;

  void Await(const std::function<bool()>& done, std::string_view what, Duration limit = 60s);
  void AwaitHealthy();
  // Returns the operation's status.
  const Status& Await(Client& client, const worker::OpPtr& op);
  void AwaitOk(Client& client, const worker::OpPtr& op);

  TableId CreateTable(TableSpec spec);
  std::vector<float> Pull(TableId table, const std::vector<Key>& keys);
  void RequireEqualReplicas();

  void Partition(Machine a, Machine b);
  // Partitions the machine from every other machine that exists now.
  void Isolate(Machine machine);
  std::vector<Machine> Machines() const;

  World world;
  Manager manager;
  std::deque<Server> servers;
  std::deque<Server> clones;
  std::deque<Manager> manager_clones;
  std::deque<Client> clients;

 private:
  const ClusterOptions options_;
  Client* admin_ = nullptr;
};

}  // namespace cr::sim
