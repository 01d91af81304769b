#include "tests/sim/nemesis.h"

#include <algorithm>

#include "core/base/log.h"
#include "core/proto/manager.pb.h"

namespace cr::sim {

Nemesis::Nemesis(Cluster& cluster, std::vector<Client*> clients, std::vector<Client*> mortal,
                 Tally& tally)
    : cluster_(cluster),
      world_(cluster.world),
      random_(world_.random().Bits()),
      clients_(std::move(clients)),
      mortal_(std::move(mortal)),
      tally_(tally),
      strikes_left_(random_.Between(3, 20)),
      frames_between_max_(random_.Pick({30U, 150U, 500U})) {
  const std::vector<Fault> all{
      {"crash a server", &Nemesis::CrashServer},
      {"crash a server", &Nemesis::CrashServer},
      {"crash everything", &Nemesis::CrashEverything},
      {"reboot a server", &Nemesis::RebootServer},
      {"reboot every server", &Nemesis::RebootEverything},
      {"stop a server cleanly", &Nemesis::StopServer},
      {"freeze a server", &Nemesis::FreezeServer},
      {"suspect a healthy server", &Nemesis::SuspectServer},
      {"cut a connection", &Nemesis::CutConnection},
      {"cut a connection", &Nemesis::CutConnection},
      {"block one way", &Nemesis::BlockOneWay},
      {"partition a pair", &Nemesis::PartitionPair},
      {"isolate a machine", &Nemesis::IsolateMachine},
      {"stall a disk", &Nemesis::StallDisk},
      {"fill a disk", &Nemesis::FillDisk},
      {"damage a disk", &Nemesis::DamageDisk},
      {"replace a disk", &Nemesis::ReplaceDisk},
      {"add a server", &Nemesis::AddServer},
      {"drain a server", &Nemesis::DrainServer},
      {"crash the manager", &Nemesis::CrashManager},
      {"freeze the manager", &Nemesis::FreezeManager},
      {"recover the manager", &Nemesis::RecoverManager},
      {"change the durability", &Nemesis::ChangeDurability},
      {"start a copy of a server beside it", &Nemesis::CloneServer},
      {"start a copy of a server in its place", &Nemesis::RestoreServer},
      {"start a copy of the manager beside it", &Nemesis::CloneManager},
      {"start a copy of the manager in its place", &Nemesis::RestoreManager},
      {"freeze a client", &Nemesis::FreezeClient},
      {"kill a client", &Nemesis::KillClient},
  };
  // Each run has only some kinds, so that none is always hidden by a harsher one.
  while (faults_.empty()) {
    std::copy_if(all.begin(), all.end(), std::back_inserter(faults_),
                 [&](const Fault&) { return random_.OneIn(3); });
  }
  NoteDurability(cluster.map().settings().durability);
  world_.tap = [this](Machine, Machine, const Frame& frame) {
    WatchCopies();
    if (frame.type == FrameType::kRegister) NoteRegistration(frame);
    const bool work = frame.type == FrameType::kPush || frame.type == FrameType::kChain ||
                      frame.type == FrameType::kReply || frame.type == FrameType::kMapUpdate;
    if (!work || frames_left_ == 0 || --frames_left_ > 0) return;
    world_.After(random_.UpTo(300us), [this, armed = armed_] {
      if (armed == armed_) Strike();
    });
  };
  Arm();
}

void Nemesis::Arm() {
  frames_left_ = random_.Between(1, frames_between_max_);
  world_.After(random_.UpTo(600ms), [this, armed = ++armed_] {
    if (armed == armed_) Strike();
  });
}

void Nemesis::Strike() {
  if (strikes_left_ == 0) return;
  --strikes_left_;
  const Fault& fault = faults_[random_.Below(faults_.size())];
  Log(LogLevel::kInfo, "at {} us, fault: {}", world_.now().count(), fault.name);
  ++tally_[fault.name];
  (this->*fault.inject)();
  Arm();
}

void Nemesis::Undo(std::function<void()> undo) {
  ++undoing_;
  const Duration timeout = cluster_.map().settings().failure_timeout;
  world_.After(random_.UpTo(random_.Pick<Duration>({2ms, 30ms, 30ms, 2 * timeout, 4 * timeout})),
               [this, undo = std::move(undo)] {
                 --undoing_;
                 undo();
               });
}

void Nemesis::Restart(Server& server) {
  Undo([this, &server] {
    if (random_.OneIn(6)) {
      server.threads = random_.Between(1, 3);
      ++tally_["change a server's threads"];
    }
    server.Start();
  });
}

void Nemesis::NoteDurability(Durability durability) {
  not_synced_ = not_synced_ || durability != Durability::kFsync;
  async_ = async_ || durability == Durability::kAsync;
}

Server& Nemesis::AnyServer() { return cluster_.servers[random_.Below(cluster_.servers.size())]; }

Machine Nemesis::AnyMachine() {
  if (random_.OneIn(5)) return cluster_.manager.machine;
  return random_.OneIn(4) ? clients_[random_.Below(clients_.size())]->machine : AnyServer().machine;
}

void Nemesis::CrashServer() {
  Server& server = AnyServer();
  crashed_ = true;
  server.Crash();
  Restart(server);
}

void Nemesis::CrashEverything() {
  crashed_ = true;
  if (random_.OneIn(2)) CrashManager();
  for (Server& server : cluster_.servers) {
    server.Crash();
    Restart(server);
  }
}

void Nemesis::RebootServer() {
  Server& server = AnyServer();
  lost_power_ = true;
  server.LosePower();
  Restart(server);
}

void Nemesis::RebootEverything() {
  lost_power_ = true;
  for (Server& server : cluster_.servers) {
    server.LosePower();
    Restart(server);
  }
}

void Nemesis::StopServer() {
  Server& server = AnyServer();
  if (random_.OneIn(3)) {
    server.Stop();
  } else {
    server.Leave();
  }
  Undo([this, &server] { Restart(server); });
}

void Nemesis::FreezeServer() {
  Server& server = AnyServer();
  server.Freeze(true);
  Undo([&server] { server.Freeze(false); });
}

void Nemesis::SuspectServer() { world_.Cut(AnyServer().machine, cluster_.manager.machine, false); }

void Nemesis::CutConnection() {
  const Machine one = AnyMachine();
  world_.Cut(one, AnyServer().machine, false);
}

void Nemesis::BlockOneWay() {
  const Machine from = AnyMachine();
  const Machine to = AnyMachine();
  world_.Block(from, to);
  Undo([this, from, to] { world_.Unblock(from, to); });
}

void Nemesis::PartitionPair() {
  const Machine a = AnyMachine();
  const Machine b = AnyServer().machine;
  cluster_.Partition(a, b);
  Undo([this, a, b] {
    world_.Unblock(a, b);
    world_.Unblock(b, a);
  });
}

void Nemesis::IsolateMachine() {
  cluster_.Isolate(AnyMachine());
  Undo([this] { world_.UnblockAll(); });
}

void Nemesis::StallDisk() {
  SimDisk& disk = random_.OneIn(5) ? cluster_.manager.disk : AnyServer().disk;
  disk.Stall(true);
  Undo([&disk] { disk.Stall(false); });
}

void Nemesis::FillDisk() {
  Server& server = AnyServer();
  crashed_ = true;
  server.disk.Fill(true);
  Undo([this, &server] {
    server.disk.Fill(false);
    Restart(server);
  });
}

void Nemesis::DamageDisk() {
  if (recovered_) return;
  Server& server = AnyServer();
  destroyed_ = true;
  server.Crash();
  if (random_.OneIn(4)) {
    server.disk.Truncate();
  } else {
    server.disk.Corrupt(
        random_.Pick({storage::Space::kMeta, storage::Space::kLog, storage::Space::kPages}));
  }
  Restart(server);
}

void Nemesis::ReplaceDisk() {
  if (recovered_) return;
  Server& server = AnyServer();
  destroyed_ = true;
  server.ReplaceDisk();
  Restart(server);
}

void Nemesis::AddServer() {
  if (cluster_.servers.size() < 7) cluster_.AddServer();
}

void Nemesis::DrainServer() {
  // Once, and with a server to spare, so that enough are always left.
  if (cluster_.servers.size() <= cluster_.map().settings().replicas ||
      std::exchange(drained_, true))
    return;
  cluster_.admin().node().manager().Drain(cluster_.IdOf(AnyServer()));
}

void Nemesis::CrashManager() {
  cluster_.manager.Crash();
  Undo([this] { cluster_.manager.Start(); });
}

void Nemesis::FreezeManager() {
  cluster_.manager.Freeze(true);
  Undo([this] { cluster_.manager.Freeze(false); });
}

// A recovery waits for every server, and may end sessions that no server had heard of.
void Nemesis::RecoverManager() {
  if (destroyed_ || copied_ || mortal_.empty()) return;
  recovered_ = true;
  CrashManager();
  cluster_.manager.disk.CopyFrom(SimDisk(world_));
  cluster_.manager.config.recover = true;
}

void Nemesis::ChangeDurability() {
  const auto durability = random_.Pick({Durability::kAsync, Durability::kLog, Durability::kFsync});
  NoteDurability(durability);
  cluster_.manager.config.settings.durability = durability;
  CrashManager();
}

void Nemesis::FreezeClient() {
  Client& client = *clients_[random_.Below(clients_.size())];
  client.Freeze(true);
  Undo([&client] { client.Freeze(false); });
}

void Nemesis::KillClient() {
  if (!mortal_.empty()) mortal_[random_.Below(mortal_.size())]->Kill();
}

void Nemesis::PlayOperator() {
  if (cluster_.manager.recovering()) return;
  ++tally_["an operator steps in"];
  Client& admin = cluster_.admin();
  if (destroyed_)
    cluster_.Await(admin, admin.node().manager().Revive({.empty = true})).IgnoreError();
  pb::Request settle;
  if (random_.OneIn(2)) {
    settle.mutable_revive()->set_discard(true);
  } else {
    settle.mutable_revive()->set_from(Raw(cluster_.IdOf(AnyServer())));
  }
  cluster_.Await(admin, admin.node().manager().Ask(settle)).IgnoreError();
}

void Nemesis::Heal() {
  cluster_.Await([this] { return strikes_left_ == 0 && undoing_ == 0; }, "the faults to end");
  world_.UnblockAll();
  // Servers that were told to stop, or whose disk failed, may still be about to.
  for (int attempt = 0; attempt < 600; ++attempt) {
    for (Server& server : cluster_.servers) {
      // A folder that is refused is all that is left of its server.
      server.from_backup = destroyed_ && absl::IsFailedPrecondition(server.outcome());
      server.Start();
    }
    const bool settled = std::none_of(cluster_.servers.begin(), cluster_.servers.end(),
                                      [](const Server& server) { return server.stopping(); });
    Require(cluster_.manager.halted().ok(), "the manager halted: {}",
            MessageOf(cluster_.manager.halted()));
    if (settled && cluster_.Healthy()) return;
    if (recovered_ && attempt % 40 == 39) ChooseAHistory();
    if (MayRollBack() && attempt % 40 == 19 && attempt > 40) PlayOperator();
    world_.RunFor(50ms);
  }
  throw Violation("the cluster does not heal\n" + cluster_.Describe());
}

}  // namespace cr::sim
