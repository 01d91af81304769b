#pragma once

#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <string>

#include "membership/etcd/election.h"
#include "membership/etcd/folder.h"
#include "membership/etcd/leader_gate.h"
#include "membership/etcd/options.h"
#include "membership/manager/manager.h"
#include "storage/posting_disk.h"
#include "transport/loop.h"

namespace cr::membership::etcd {

// A manager that shares etcd with other managers. It is a standby until elected, and runs a fresh
// Manager for each term that it wins. Use it on the loop's thread, between turns.
class Candidate {
 public:
  // Attaches itself to `loop`. Both `loop` and `folder` must outlive the Candidate. `etcd` must be
  // normalized, and `address` is where the loop listens.
  Candidate(ManagerConfig config, const EtcdOptions& etcd, const std::string& dir,
            const std::string& address, transport::Loop& loop, storage::Disk& folder,
            std::function<ManagerIds()> new_ids);
  // Disconnects all peers, and resigns.
  ~Candidate();

  // Takes over or steps down, as the election demands. After an error the process must stop.
  Status Step();
  ManagerStats CollectStats() const;

 private:
  using Opened = Result<std::unique_ptr<storage::Disk>>;

  Status CheckCanLead(const ManagerConfig& config, bool rival_leads,
                      const std::function<bool()>& wanted);
  Opened OpenForTerm(const std::shared_ptr<Term>& term, bool recover);
  void StandBy(const Election::View& view);
  Status TakeOver(Opened store);
  Status CheckHalted();
  void StepDown(const std::string& description);

  ManagerConfig config_;
  const Members members_;
  const std::function<ManagerIds()> new_ids_;
  transport::Loop& loop_;
  Folder folder_;  // Used by the election's thread first, and then by each OpenForTerm.
  LeaderGate gate_;

  std::shared_ptr<Term> term_;
  std::future<Opened> opening_;
  std::unique_ptr<storage::Disk> store_;
  std::optional<storage::PostingDisk> posting_store_;
  std::optional<Term::Clock::time_point> halted_at_;
  std::optional<Term::Clock::time_point> rival_since_;
  Election election_;
};

}  // namespace cr::membership::etcd
