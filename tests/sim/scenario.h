#pragma once

#include <gmock/gmock.h>

#include <memory>

#include "core/base/log.h"
#include "core/base/probe.h"
#include "tests/sim/cluster.h"

namespace cr::sim {

// A cluster with one arc, one `sum` table and one client, and the steps that scenarios share.
class Scenario : public ::testing::Test {
 protected:
  static constexpr Key kKey = 4;

  void Begin(ClusterOptions options = {}, const TableSpec& spec = {}) {
    SetDefaultLogLevel(LogLevel::kOff);
    if (!options.settings.arcs) options.settings.arcs = 1;
    // A scenario slows copies down to watch one, so a member that returns must take one.
    if (options.settings.copy_bytes_per_second) options.tuning.missed_memory_bytes_max = 0;
    cluster_ = std::make_unique<Cluster>(options);
    table_ = cluster().CreateTable(spec);
    client_ = &Connect();
    // Opens the session and the connections, so that a scenario begins with all at rest.
    AwaitOk(client().Write(table_, {kKey}, {}, nullptr, WriteKind::kErase));
    chain_ = cluster().ChainOf({});
    world().RunFor(200ms);
  }

  Cluster& cluster() { return *cluster_; }
  World& world() { return cluster_->world; }
  Client& client() { return *client_; }
  TableId table() const { return table_; }
  const Chain& chain() const { return cluster_->map().chain({}); }
  // The chain as it began.
  Server& a() { return *chain_.at(0); }
  Server& b() { return *chain_.at(1); }
  Server& c() { return *chain_.at(2); }

  Client& Connect() {
    Client& added = cluster().AddClient();
    cluster().AwaitOk(added, added.node().connected());
    return added;
  }

  struct Worker {
    Client* client;
    std::shared_ptr<worker::GroupWorker> worker;
  };
  std::vector<Worker> JoinGroup(std::uint32_t size) {
    std::vector<Worker> group;
    for (std::uint32_t rank = 0; rank < size; ++rank) {
      Client& added = Connect();
      group.push_back({&added, added.node().Join({"group", size, rank})});
    }
    for (const Worker& member : group) cluster().AwaitOk(*member.client, member.worker->joined());
    return group;
  }
  static void EndIteration(const Worker& member) {
    member.client->node();
    ASSERT_TRUE(member.worker->NextIteration().ok());
  }

  worker::OpPtr Push(float value, Key key = kKey) { return client().Write(table_, {key}, {value}); }
  void AwaitOk(const worker::OpPtr& op) { cluster().AwaitOk(client(), op); }
  float Value(Key key = kKey) { return cluster().Pull(table_, {key})[0]; }
  // Long enough for anything that can happen to, and too short for anyone to be suspected.
  void Settle() { world().RunFor(200ms); }

  bool InChain(Server& server) { return chain().Find(cluster().IdOf(server)) != nullptr; }
  bool Joining(Server& server) {
    return InChain(server) && !chain().Find(cluster().IdOf(server))->in_sync;
  }
  void AwaitRemoval(Server& server) {
    cluster().Await([&] { return !InChain(server); }, "a removal");
  }
  void AwaitInSync(Server& server) {
    cluster().Await(
        [&] {
          return InChain(server) && !Joining(server) &&
                 cluster().map().Alive(*chain().Find(cluster().IdOf(server)));
        },
        "a member to be in sync");
  }
  void Remove(Server& server) {
    server.Crash();
    AwaitRemoval(server);
  }
  bool RolledBack() { return cluster().map().root.rollback.version != MapVersion{}; }

  // Starts counting: the result says how often the path has been reached since.
  static auto Watch(Probe probe) {
    return [probe, before = probe_counts[Raw(probe)].load()] {
      return probe_counts[Raw(probe)] - before;
    };
  }

  // Fills enough rows that a copy or a checkpoint takes many pages.
  std::vector<Key> Fill(std::size_t rows, float value) {
    std::vector<Key> keys(rows);
    for (std::size_t i = 0; i < rows; ++i) keys[i] = 1000 + i;
    AwaitOk(client().Write(table_, keys, std::vector<float>(rows, value)));
    return keys;
  }

 private:
  std::unique_ptr<Cluster> cluster_;
  TableId table_{};
  Client* client_ = nullptr;
  std::vector<Server*> chain_;
};

}  // namespace cr::sim
