#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/map/map_cache.h"
#include "core/proto/manager.pb.h"
#include "membership/manager/manager.h"
#include "membership/servers/revival.h"

namespace cr::membership {

// Memory, whose writes finish when the test says so.
class StageDisk final : public storage::Disk {
 public:
  void Write(storage::WriteBatch batch, std::function<void(const Status&)> done) override;
  Status WriteNow(storage::WriteBatch batch) override;
  Status Scan(storage::Space space, std::string_view begin, std::string_view end,
              const Visitor& visit) override;
  bool LostWrites() const override { return false; }

  // Says whether there was one.
  bool FinishWrite();

  std::map<std::string, std::string> records;
  std::deque<std::pair<storage::WriteBatch, std::function<void(const Status&)>>> pending;
  bool stalled = false;
  Status fault;
};

// A server that speaks the protocol and holds no rows.
struct StageServer {
  std::uint64_t disk = 0;
  std::uint64_t incarnation = 1;
  std::uint64_t start = 0;
  std::vector<std::uint64_t> earlier_starts;
  std::uint32_t pid = 1;
  std::string address;
  std::string zone;
  std::uint32_t lanes = 2;
  std::vector<std::string> updaters;
  MapCache cache;

  bool running = true;  // It keeps connecting.
  bool silent = false;  // Its connections stay open, and carry nothing.
  bool copies = true;   // It finishes copies at once.
  bool leaving = false;
  std::uint64_t arc_bytes = 0;               // What each arc that it is a member of takes.
  std::optional<std::int64_t> memory_limit;  // Of the whole server.
  bool movable = false;                      // Its rows can move to disk.
  bool disk_full = false;
  Duration disk_wait{};
  std::set<std::uint32_t> unreachable;
  std::set<std::uint64_t> hears;   // Sessions.
  std::optional<Holding> holding;  // Of every arc. By default it is lossless and empty.

  std::map<std::uint32_t, ConnectionId> connections;  // By lane.
  bool may_stop = false;
  int dismissed_at_tick = -1;  // It connects again at the next.
  Status refusal;
};

struct StageClient {
  ConnectionId connection{};
  MapCache cache;
  std::map<std::uint64_t, Iteration> sessions;  // Those that it pings for.
  bool silent = false;
  bool read_only = false;
  std::map<std::uint64_t, pb::Response> responses;
  Status goodbye;
};

// A Manager among scripted peers. At every frame it checks that no map is seen before it is stored,
// or named before it is sent, and that each follows from the last by the rules.
class Stage : public ::testing::Test, private Network {
 protected:
  Stage() { config.settings.arcs = 16; }

  // Starts a manager on `disk`, after killing any that runs.
  Status TryStart();
  void Start() { ASSERT_EQ(TryStart(), Ok()); }
  // Starts a manager and that many servers, and lets the chains come to rest.
  void StartCluster(int count);
  // Servers are numbered from 1, as the manager will number them.
  StageServer& AddServer(std::string zone = "");
  StageServer& server(std::size_t number) { return servers[number - 1]; }
  void Kill(std::size_t number);
  void Restart(std::size_t number);
  StageClient& AddClient();
  void Kill(StageClient& client);

  // Delivers everything, in no time.
  void Settle();
  void Run(Duration duration);
  void Deliver(ConnectionId connection, const OutFrame& frame);
  ConnectionId Accept(bool read_only = false);
  bool IsOpen(ConnectionId connection) const { return inboxes_.contains(connection); }

  // Sends it, and returns its id.
  std::uint64_t Ask(StageClient& client, pb::Request request);
  // Waits for the response.
  pb::Response Call(StageClient& client, const pb::Request& request);
  // The same, for a request that keeps the id that it has: a repeat, or one that comes late.
  pb::Response Repeat(StageClient& client, const pb::Request& request);
  std::uint64_t NextId() { return ++last_id_; }
  pb::Report Report();

  const ClusterMap& map() const { return manager->map(); }
  bool Healthy() const;
  // The chains that have it as a member.
  std::size_t Holds(std::uint32_t number) const;
  std::size_t Leads(std::uint32_t number) const;

  ManagerConfig config;
  StageDisk disk;
  std::unique_ptr<Manager> manager;
  std::deque<StageServer> servers;
  std::deque<StageClient> clients;
  std::map<ConnectionId, std::size_t> backlogs;
  // Called with each map that is published, and the one before it.
  std::function<void(const ClusterMap& before, const ClusterMap& after)> on_map;

 private:
  ConnectionId Connect(const Endpoint&) override;
  void Send(ConnectionId connection, OutFrame frame) override;
  void Close(ConnectionId connection) override { closed_.insert(connection); }
  std::size_t Backlog(ConnectionId connection) const override;

  void Hang(ConnectionId connection);
  void Register(StageServer& server, std::uint32_t lane);
  bool Serve(StageServer& server);
  void Answer(StageServer& server, std::uint32_t lane, const pb::Poll& poll);
  bool Serve(StageClient& client);

  std::map<ConnectionId, std::deque<OutFrame>> inboxes_;
  std::set<ConnectionId> closed_;
  std::set<ConnectionId> read_only_;
  ClusterMap seen_;
  std::uint64_t last_id_ = 0;
  int ticks_ = 0;
};

inline Status StatusOf(const pb::Response& response) {
  return response.code() == 0 ? Ok() : FailureFromWire(response.code(), response.message());
}

MATCHER_P2(Fails, code, words, "") {
  return arg.code() == code && MessageOf(arg).find(words) != std::string::npos;
}

}  // namespace cr::membership
