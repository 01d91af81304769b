// The faults that copy a process's folder at any moment, and start the copy later.

#include <algorithm>

#include "core/proto/manager.pb.h"
#include "membership/servers/commit_marks.h"
#include "tests/sim/nemesis.h"

namespace cr::sim {

const SimDisk& Nemesis::CopyOf(const SimDisk& folder) {
  SimDisk& copy = folder_copies_.emplace_back(world_);
  copy.CopyFrom(folder);
  return copy;
}

// A recovery waits for the folder that each server last ran on, so these two leave one alone.
void Nemesis::CloneServer() {
  if (recovered_) return;
  copied_ = true;
  const SimDisk& copy = CopyOf(AnyServer().disk);
  Undo([this, &copy] {
    Server& clone = cluster_.AddClone(copy);
    suspects_.push_back(&clone);
    Undo([&clone] { clone.Crash(); });
  });
}

void Nemesis::RestoreServer() {
  if (recovered_) return;
  copied_ = true;
  Server& server = AnyServer();
  const SimDisk& copy = CopyOf(server.disk);
  Undo([this, &server, &copy] {
    destroyed_ = true;
    suspects_.push_back(&server);
    server.Crash();
    server.disk.CopyFrom(copy);
    Restart(server);
  });
}

// The copy's client tries all that could do harm. The loads' own checks show that none is done.
void Nemesis::CloneManager() {
  const SimDisk& copy = CopyOf(cluster_.manager.disk);
  Undo([this, &copy] {
    Client& client = cluster_.AddClient(cluster_.AddManagerClone(copy).address);
    client.node().Then(*client.node().connected(), [this, &client](const Status&) {
      if (client.map().tables.empty()) return;
      const TableId first = client.map().tables.begin()->first;
      const TableId last = client.map().tables.rbegin()->first;
      const auto note_success = [this](const Status& status) { intruded_ |= status.ok(); };
      client.node().Then(*client.Pull(last, {0}), note_success);
      client.node().Then(*client.Write(last, {0}, {}, nullptr, WriteKind::kErase), note_success);
      if (first != last) client.node().manager().DropTable(first);
    });
    Undo([&client] { client.Kill(); });
  });
}

// The operator notices sooner or later, and the manager may have halted by then.
void Nemesis::RestoreManager() {
  if (destroyed_ || copied_ || mortal_.empty()) return;
  recovered_ = true;
  const SimDisk& copy = CopyOf(cluster_.manager.disk);
  Undo([this, &copy] {
    cluster_.manager.Crash();
    cluster_.manager.disk.CopyFrom(copy);
    cluster_.manager.Start();
    Undo([this] {
      cluster_.manager.config.recover = true;
      CrashManager();
    });
  });
}

void Nemesis::NoteRegistration(const Frame& frame) {
  pb::Register lane;
  if (ParseHeader(frame, lane)) followed_[DiskId{lane.disk()}] = lane.run();
}

void Nemesis::ChooseAHistory() {
  Manager& manager = cluster_.manager;
  if (!manager.recovering()) return;
  const std::map<ServerId, ServerInfo>& servers = manager.map().servers;
  for (const auto& [id, info] : servers) {
    if (followed_[info.disk] != followed_[servers.begin()->second.disk])
      manager.config.lost.push_back(id);
  }
  if (manager.config.lost.empty()) return;
  ++tally_["an operator chooses between two histories"];
  destroyed_ = true;
  manager.Crash();
  manager.Start();
  manager.config.lost.clear();
}

void Nemesis::WatchCopies() {
  const ClusterMap& map = cluster_.map();
  if (!copied_ || map.version == watched_.version) return;
  const auto runs_a_copy = [&](ServerId id) {
    return std::ranges::any_of(suspects_, [&](const Server* server) {
      return server->address() == map.Find(id)->address;
    });
  };
  // A clone that was taken for a server has the only disk with what it then acknowledged.
  for (const auto& [id, info] : map.servers) destroyed_ |= runs_a_copy(id);
  for (std::uint32_t arc = 0; watched_.known() && arc < map.chains.size(); ++arc) {
    const Chain& chain = map.chains[arc];
    if (chain.revivals.empty() || chain.revivals == watched_.chains[arc].revivals ||
        chain.revivals.back().epoch != chain.epoch || !runs_a_copy(chain.members[0].server) ||
        chain.revivals.back().kind != PastRevival::Kind::kLossless) {
      continue;
    }
    membership::CommitMarks marks(watched_, cluster_.manager.disk);
    marks.Load();
    unwitnessed_ |= marks.Of(ArcId{arc}) <= chain.revivals.back().position;
  }
  watched_ = map;
}

}  // namespace cr::sim
