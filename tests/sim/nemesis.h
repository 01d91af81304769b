#pragma once

#include <deque>
#include <map>
#include <string>
#include <vector>

#include "tests/sim/cluster.h"

namespace cr::sim {

using Tally = std::map<std::string, std::uint64_t>;

// Injects random faults, each of which it undoes a little later. It counts frames, not time, so
// that faults land in the middle of work.
class Nemesis {
 public:
  // It may kill the `mortal` clients, and with none it also leaves the manager's store alone.
  Nemesis(Cluster& cluster, std::vector<Client*> clients, std::vector<Client*> mortal,
          Tally& tally);
  ~Nemesis() { cluster_.world.tap = nullptr; }

  // Ends every fault, and plays the operator where a chain has lost all its members' data.
  void Heal();

  // Whether some fault may have taken data that the cluster's durability does not protect.
  bool MayRollBack() const {
    return destroyed_ || (lost_power_ && not_synced_) || (crashed_ && async_);
  }
  // Whether the manager's disk was lost, and servers may also have lost a map before storing it.
  bool MayLoseMaps() const { return recovered_ && (crashed_ || lost_power_); }
  // Whether a copy of a folder revived an arc, when the manager had stored no later commit of it.
  // The last moments before a crash may be known to no process that is left.
  bool unwitnessed() const { return unwitnessed_; }
  // Whether a client of a copied manager got an answer from the live cluster.
  bool intruded() const { return intruded_; }

 private:
  struct Fault {
    const char* name;
    void (Nemesis::*inject)();
  };

  void Arm();
  void Strike();
  // Soon, or about when the failure timeout runs out, or well after.
  void Undo(std::function<void()> undo);
  void Restart(Server& server);
  void NoteDurability(Durability durability);
  Server& AnyServer();
  Machine AnyMachine();

  void CrashServer();
  void CrashEverything();
  void RebootServer();
  void RebootEverything();
  void StopServer();
  void FreezeServer();
  void SuspectServer();
  void CutConnection();
  void BlockOneWay();
  void PartitionPair();
  void IsolateMachine();
  void StallDisk();
  void FillDisk();
  void DamageDisk();
  void ReplaceDisk();
  void AddServer();
  void DrainServer();
  void CrashManager();
  void FreezeManager();
  void RecoverManager();
  void ChangeDurability();
  void FreezeClient();
  void KillClient();

  const SimDisk& CopyOf(const SimDisk& folder);
  void CloneServer();
  void RestoreServer();
  void CloneManager();
  void RestoreManager();
  // Before each frame: notes what copies have been taken for.
  void WatchCopies();
  void NoteRegistration(const Frame& frame);
  void PlayOperator();
  // Names with --lost the servers that have followed another copy of the manager than the first.
  void ChooseAHistory();

  Cluster& cluster_;
  World& world_;
  Random random_;
  const std::vector<Client*> clients_;
  const std::vector<Client*> mortal_;
  Tally& tally_;
  std::vector<Fault> faults_;
  std::uint32_t strikes_left_;
  std::uint32_t frames_between_max_;
  std::uint32_t frames_left_ = 0;
  std::uint64_t armed_ = 0;
  int undoing_ = 0;

  bool destroyed_ = false;
  bool lost_power_ = false;
  bool crashed_ = false;
  bool not_synced_ = false;
  bool async_ = false;
  bool recovered_ = false;
  bool drained_ = false;

  std::deque<SimDisk> folder_copies_;
  std::vector<const Server*> suspects_;  // Those that have run on a copy.
  ClusterMap watched_;
  std::map<DiskId, std::uint64_t> followed_;  // The ManagerRun of each one's map.
  bool copied_ = false;                       // A server's folder was.
  bool unwitnessed_ = false;
  bool intruded_ = false;
};

}  // namespace cr::sim
