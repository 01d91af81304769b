#include "tests/sim/cluster.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "server/journal/recovery.h"
#include "server/journal/stored_lane.h"
#include "server/lane/arc.h"
#include "storage/posting_disk.h"

namespace cr::sim {
namespace {

std::unique_ptr<storage::Disk> ViewFor(Process& process, storage::Disk& disk) {
  return std::make_unique<storage::PostingDisk>(
      disk, [&process](std::function<void()> work) { process.Post(std::move(work)); });
}

template <typename T>
T Unwrap(Result<T> result) {
  Require(result.ok(), "{}", MessageOf(result.status()));
  return *std::move(result);
}

// Consecutive keys of a dense table travel as a run.
Keys KeysOf(const TableSpec& spec, const std::vector<Key>& keys) {
  const auto gap = [](Key a, Key b) { return b != a + 1; };
  const bool run = spec.dense() && keys.size() > 1 &&
                   std::adjacent_find(keys.begin(), keys.end(), gap) == keys.end();
  return run ? Keys::Consecutive(keys[0], keys.size()) : Keys::List(keys);
}

}  // namespace

Server::Server(World& world, const server::Tuning& tuning)
    : machine(world.AddMachine()),
      disk(world),
      world_(world),
      options_{.address = fmt::format("machine{}:7401", Raw(machine)),
               .tuning = tuning,
               .memory = [this] { return MeasureMemory(); },
               .disk_full = [this](std::uint64_t, bool) { return disk_nearly_full; },
               // No two machines' clocks agree.
               .elapsed = [this] { return world_.now() + Raw(machine) * 1h; }} {}

std::int64_t Server::MeasureMemory() {
  if (!memory_wavers || free_bytes != replication::kNoLimit) return free_bytes;
  const auto phase = (world_.now() / 40ms + Raw(machine)) % 5;
  return phase == 0 ? -1 : phase < 4 ? 0 : 1 << 20;
}

void Server::Start() {
  if (running()) return;
  const auto load = [&] {
    return server::LoadStore(
        disk, disk,
        {threads, fmt::format("boot {}", boots_), DiskId{world_.random().Bits() | 1},
         StartId{world_.random().Bits() | 1}, from_backup});
  };
  auto stored = load();
  if (stored.status().code() == Code::kDataLoss) {
    ReplaceDisk();
    stored = load();
  }
  outcome_ = stored.status();
  if (!stored.ok()) return disk.Crash();
  ++options_.pid;
  options_.zone = zone;
  options_.managers = {manager_address};
  shutdown_.emplace([this] { WakeLanes(); });
  for (std::uint32_t lane = 0; lane < threads; ++lane) {
    Thread& thread = lanes_.emplace_back();
    thread.process = std::make_shared<Process>(world_, machine);
    thread.disk = ViewFor(*thread.process, disk);
    (*stored)[lane]->log->Attach([process = thread.process.get()](std::function<void()> work) {
      process->Post(std::move(work));
    });
    thread.lane = server::Lane::Create(options_, (*stored)[lane], *thread.process, *thread.disk);
    shutdown_->AddLane(*thread.lane);
    thread.process->after_turn = [this, lane] { StepShutdown(lane); };
    thread.process->Start(*thread.lane, {options_.address, lane});
  }
}

std::optional<std::vector<float>> Server::Peek(ArcId arc, Epoch epoch, TableId table,
                                               const TableSpec& spec,
                                               const std::vector<Key>& keys) {
  const server::Arc* held =
      running() ? lanes_[Raw(arc) % lanes_.size()].lane->FindArc(arc) : nullptr;
  if (held == nullptr || held->replica().epoch() != epoch || !held->replica().in_sync()) return {};
  std::vector<float> rows(keys.size() * spec.dim, static_cast<float>(spec.initializer.a));
  const auto shard = held->contents().shards().find(table);
  if (shard == held->contents().shards().end()) return rows;
  const server::Rows& in_memory = *shard->second.rows;
  in_memory.Pull(Keys::List(keys), rows.data());
  if (shard->second.summary.has_cold_records == 0) return rows;
  const server::ColdRows& cold = *held->contents().cold();
  std::vector<float> row(in_memory.width());
  for (std::size_t i = 0; i < keys.size(); ++i) {
    bool hot = false;
    in_memory.Get(Keys::List({&keys[i], 1}), &hot, nullptr);
    if (hot) continue;
    std::vector<float> record;
    const auto& stored = disk.cold()->values;
    const std::string name(server::ColdKey(cold.copy(), table).Set(keys[i]).text());
    if (const auto latest = cold.oldest_unstored()->FindLatest(table, keys[i])) {
      record.assign(latest->begin(), latest->end());
    } else if (const auto found = stored.find(name); found != stored.end()) {
      record.resize(found->second.size() / sizeof(float));
      std::memcpy(record.data(), found->second.data(), found->second.size());
    }
    if (record.empty()) continue;
    in_memory.Unpack(record.data(), row.data());
    std::copy_n(row.begin(), spec.dim, &rows[i * spec.dim]);
  }
  return rows;
}

bool Server::KeepsEarlierRows(ArcId arc, TableId table) const {
  const auto& shards = lanes_.at(Raw(arc) % lanes_.size()).lane->FindArc(arc)->contents().shards();
  return shards.contains(table) && shards.at(table).observer != nullptr;
}

void Server::WakeLanes() {
  for (std::uint32_t lane = 0; lane < lanes_.size(); ++lane) {
    lanes_[lane].process->Post([this, lane] { StepShutdown(lane); });
  }
}

void Server::StepShutdown(std::uint32_t lane) {
  if (shutdown_->Step(lane, world_.now())) return;
  const auto ended = [](const Thread& thread) { return thread.lane->ended().has_value(); };
  if (!std::ranges::all_of(lanes_, ended)) return;
  // The process exits in an event of its own, because a lane cannot be destroyed in its own turn.
  world_.After({}, [this, pid = options_.pid] {
    if (!running() || pid != options_.pid) return;
    outcome_ = shutdown_->Finish(disk, disk);
    Crash();
  });
}

void Server::Leave() {
  if (running()) shutdown_->RequestLeave();
}

void Server::Stop() {
  if (running()) shutdown_->RequestStop();
}

void Server::Kill(bool silent) {
  for (const Thread& thread : lanes_) thread.process->Kill(silent);
  shutdown_.reset();
  lanes_.clear();
}

void Server::Crash() {
  disk.Crash();
  Kill(false);
}

void Server::LosePower(bool keep_some) {
  disk.LosePower(keep_some);
  Kill(true);
  ++boots_;
}

void Server::Freeze(bool frozen) {
  for (const Thread& thread : lanes_) thread.process->Freeze(frozen);
}

void Server::ReplaceDisk() {
  Crash();
  disk.CopyFrom(SimDisk(world_));
}

Manager::Manager(World& world, membership::ManagerConfig initial, std::string_view listen)
    : machine(world.AddMachine()),
      disk(world),
      config(std::move(initial)),
      address(listen),
      world_(world) {}

void Manager::Start() {
  if (running()) return;
  process_ = std::make_shared<Process>(world_, machine);
  view_ = ViewFor(*process_, disk);
  const membership::ManagerIds ids{ClusterId{world_.random().Bits() | 1},
                                   world_.random().Bits() | 1};
  node_ = Unwrap(membership::Manager::Create(config, ids, *process_, *view_, disk));
  process_->Start(*node_, {address});
}

void Manager::Crash() {
  if (!running()) return;
  last_map_ = map();
  disk.LosePower();
  process_->Kill();
  node_.reset();
}

void Manager::Freeze(bool frozen) {
  if (running()) process_->Freeze(frozen);
}

Client::Client(World& world, worker::NodeOptions options)
    : machine(world.AddMachine()),
      world_(world),
      process_(std::make_shared<Process>(world, machine)),
      node_(std::move(options), *process_) {
  process_->Start(node_);
}

worker::ClientNode& Client::node() {
  process_->Post();
  return node_;
}

worker::OpPtr Client::Write(TableId table, const std::vector<Key>& keys,
                            const std::vector<float>& values, worker::GroupWorker* worker,
                            WriteKind kind) {
  const TableSpec& spec = *map().Find(table);
  worker::WriteBatch batch =
      Unwrap(CutWrite(worker::Shape(spec), *node().layout(), kind, KeysOf(spec, keys), values));
  return worker != nullptr ? worker->Push(table, std::move(batch))
                           : node_.Write(table, std::move(batch));
}

worker::OpPtr Client::PushNotFinite(TableId table, Key key) {
  const TableSpec& spec = *map().Find(table);
  worker::WriteBatch batch =
      Unwrap(CutWrite(worker::Shape(spec), *node().layout(), WriteKind::kUpdate,
                      Keys::List({&key, 1}), std::vector<float>(spec.dim)));
  ByteWriter payload;
  payload.PutArray<float>(std::vector<float>(spec.dim, NAN));
  batch.slices[0].values = payload.Finish();
  return node_.Write(table, std::move(batch));
}

namespace {

struct ManyParts {
  ManyParts(const ClusterMap& map, const std::vector<Client::Part>& given) {
    shapes.reserve(given.size());
    for (const Client::Part& part : given) {
      tables.push_back(part.table);
      parts.push_back({&shapes.emplace_back(*map.Find(part.table)), part.keys, part.values});
    }
  }

  worker::Tables tables;
  std::vector<worker::Shape> shapes;
  std::vector<worker::RequestPart> parts;
};

}  // namespace

worker::OpPtr Client::PushMany(const std::vector<Part>& parts, worker::GroupWorker* worker) {
  const ManyParts many(map(), parts);
  worker::WriteBatch batch = Unwrap(CutUpdates(*node().layout(), many.parts));
  return worker != nullptr ? worker->Push(many.tables, std::move(batch))
                           : node_.Write(many.tables, std::move(batch));
}

worker::ReadPtr Client::PullMany(const std::vector<Part>& parts, worker::GroupWorker* worker) {
  const ManyParts many(map(), parts);
  worker::ReadPlan plan = CutReads(*node().layout(), many.parts);
  auto op = std::make_shared<worker::ReadOp>();
  op->rows.resize(plan.floats);
  op->out = op->rows;
  if (worker != nullptr) {
    worker->Pull(many.tables, std::move(plan), op);
  } else {
    node_.Pull(many.tables, std::move(plan), op);
  }
  return op;
}

worker::ReadPtr Client::Pull(TableId table, const std::vector<Key>& keys,
                             worker::GroupWorker* worker) {
  const TableSpec& spec = *map().Find(table);
  worker::ReadPlan plan =
      Unwrap(CutRead(worker::Shape(spec), *node().layout(), KeysOf(spec, keys)));
  auto op = std::make_shared<worker::ReadOp>();
  op->rows.resize(keys.size() * spec.dim);
  op->out = op->rows;
  if (worker != nullptr) {
    worker->Pull(table, std::move(plan), op);
  } else {
    node_.Pull(table, std::move(plan), op);
  }
  return op;
}

worker::ReadPtr Client::Read(const std::vector<Part>& parts, std::optional<Duration> max_age) {
  std::vector<worker::ReadPart> reads;
  auto op = std::make_shared<worker::ReadOp>();
  for (const Part& part : parts) {
    const TableSpec& spec = *map().Find(part.table);
    reads.push_back(
        {{part.table},
         Unwrap(CutRead(worker::Shape(spec), *node().layout(), KeysOf(spec, part.keys)))});
    op->rows.resize(op->rows.size() + reads.back().plan.floats);
  }
  op->out = op->rows;
  node().Read(std::move(reads), op, max_age);
  return op;
}

void Client::Kill() {
  killed_ = true;
  process_->Kill();
}

void Client::Later(Duration delay, std::function<void()> work) {
  world_.After(delay, [process = process_, work = std::move(work)] { process->Post(work); });
}

Cluster::Cluster(const ClusterOptions& options)
    : world(options.seed, options.world),
      manager(world, {.settings = options.settings, .rebuild_after = options.rebuild_after}),
      options_(options) {
  manager.Start();
  for (std::uint32_t i = 0; i < options.servers; ++i) AddServer();
  AwaitHealthy();
}

Server& Cluster::AddServer() {
  Server& server = servers.emplace_back(world, options_.tuning);
  server.threads = options_.threads;
  server.free_bytes = options_.free_bytes;
  server.memory_wavers = options_.memory_wavers;
  if (options_.zones > 0) server.zone = fmt::format("zone{}", servers.size() % options_.zones);
  server.Start();
  return server;
}

Server& Cluster::AddClone(const SimDisk& folder) {
  Server& clone = clones.emplace_back(world, options_.tuning);
  clone.threads = options_.threads;
  clone.disk.CopyFrom(folder);
  clone.Start();
  return clone;
}

Manager& Cluster::AddManagerClone(const SimDisk& folder) {
  Manager& clone = manager_clones.emplace_back(world, membership::ManagerConfig{.grace = 50ms},
                                               fmt::format("copy{}:7400", manager_clones.size()));
  clone.disk.CopyFrom(folder);
  clone.Start();
  return clone;
}

Client& Cluster::AddClient(std::string_view manager_address, std::string_view zone) {
  worker::NodeOptions options = options_.client;
  options.managers = {std::string(manager_address)};
  options.label = fmt::format("client{}", clients.size());
  options.zone = zone;
  options.seed = world.random().Bits();
  return clients.emplace_back(world, std::move(options));
}

Client& Cluster::admin() {
  if (admin_ == nullptr) {
    admin_ = &AddClient();
    AwaitOk(*admin_, admin_->node().connected());
  }
  return *admin_;
}

ServerId Cluster::IdOf(const Server& server) const {
  ServerId newest{};
  for (const auto& [id, info] : map().servers) {
    if (info.address == server.address()) newest = id;
  }
  return newest;
}

std::vector<Server*> Cluster::ChainOf(ArcId arc) {
  std::vector<Server*> chain;
  for (const Member& member : map().chain(arc).members) {
    const std::string& address = map().Find(member.server)->address;
    chain.push_back(&*std::find_if(servers.begin(), servers.end(), [&](const Server& server) {
      return server.address() == address;
    }));
  }
  return chain;
}

bool Cluster::Healthy() const {
  if (!manager.running() || manager.recovering() || !map().known()) return false;
  if (!std::all_of(map().chains.begin(), map().chains.end(),
                   [&](const Chain& chain) { return map().Healthy(chain); })) {
    return false;
  }
  // The map must also have heard of every start and every death.
  return std::all_of(servers.begin(), servers.end(), [&](const Server& server) {
    const ServerInfo* info = map().Find(IdOf(server));
    const bool up = info != nullptr && info->up;
    return server.running() ? up && info->pid == server.pid() : !up;
  });
}

std::string Cluster::Describe() const {
  std::string text =
      fmt::format("map {}; manager {} {}", Raw(map().version),
                  manager.running() ? "running" : "stopped", MessageOf(manager.halted()));
  for (const auto& [id, info] : map().servers) {
    text += fmt::format("\n  server {}.{} at {}: {}{}", Raw(id), Raw(info.incarnation),
                        info.address, info.up ? "up" : "down", info.draining ? ", draining" : "");
  }
  for (const Server& server : servers) {
    if (!server.running())
      text += fmt::format("\n  {} is stopped: {}", server.address(), MessageOf(server.outcome()));
  }
  for (std::size_t arc = 0; arc < map().chains.size(); ++arc) {
    const Chain& chain = map().chains[arc];
    text += fmt::format("\n  arc {}, epoch {}:", arc, Raw(chain.epoch));
    for (const Member& member : chain.members) {
      text += fmt::format(" {}.{}{}", Raw(member.server), Raw(member.incarnation),
                          member.in_sync ? "" : " (syncing)");
    }
    text += "; target";
    for (const ServerId server : chain.target) text += fmt::format(" {}", Raw(server));
  }
  return text;
}

void Cluster::Await(const std::function<bool()>& done, std::string_view what, Duration limit) {
  if (!world.RunUntil(done, limit))
    throw Violation(fmt::format("timed out waiting for {}\n{}", what, Describe()));
}

void Cluster::AwaitHealthy() {
  // Only a new map can make the cluster healthy, and each check costs as much as many events.
  MapVersion seen{};
  Await([&] { return std::exchange(seen, map().version) != map().version && Healthy(); },
        "a healthy cluster");
}

const Status& Cluster::Await(Client& client, const worker::OpPtr& op) {
  if (!world.RunUntil([&] { return op->done; }, 60s)) {
    throw Violation(fmt::format("timed out: {}\n{}", client.node().Explain(*op), Describe()));
  }
  return op->status;
}

void Cluster::AwaitOk(Client& client, const worker::OpPtr& op) {
  const Status& status = Await(client, op);
  Require(status.ok(), "a call failed: {}", MessageOf(status));
}

TableId Cluster::CreateTable(TableSpec spec) {
  if (spec.name.empty()) spec.name = fmt::format("table{}", map().tables.size());
  if (const FilterSpec& all = options_.filters; !spec.filters.any()) {
    spec.filters = spec.mode == Mode::kSequential ? FilterSpec{all.keys, all.zeros, all.lz4} : all;
  }
  const worker::ManagerPtr op = admin().node().manager().CreateTable(spec);
  AwaitOk(admin(), op);
  return op->table;
}

std::vector<float> Cluster::Pull(TableId table, const std::vector<Key>& keys) {
  // A new client has the current map. An older client's map may be behind, and lead to old rows.
  Client& reader = AddClient();
  AwaitOk(reader, reader.node().connected());
  const worker::ReadPtr op = reader.Pull(table, keys);
  if (absl::IsDataLoss(Await(reader, op))) {
    // There has been a rollback since the reader connected.
    reader.Kill();
    return Pull(table, keys);
  }
  AwaitOk(reader, op);
  reader.Kill();
  return op->rows;
}

void Cluster::RequireEqualReplicas() {
  for (std::uint32_t arc = 0; arc < map().chains.size(); ++arc) {
    const worker::ReadPtr op = admin().node().Verify(ArcId{arc});
    AwaitOk(admin(), op);
    Require(!op->digests.empty(), "arc {} has no digests", arc);
    for (const worker::Digest& digest : op->digests) {
      Require(digest.digest == op->digests[0].digest && digest.index == op->digests[0].index,
              "servers {} and {} differ on arc {}", Raw(op->digests[0].server), Raw(digest.server),
              arc);
    }
  }
}

void Cluster::Partition(Machine a, Machine b) {
  world.Block(a, b);
  world.Block(b, a);
}

void Cluster::Isolate(Machine machine) {
  for (const Machine other : Machines()) {
    if (other != machine) Partition(machine, other);
  }
}

std::vector<Machine> Cluster::Machines() const {
  std::vector<Machine> machines{manager.machine};
  for (const Server& server : servers) machines.push_back(server.machine);
  for (const Client& client : clients) machines.push_back(client.machine);
  return machines;
}

}  // namespace cr::sim
