#pragma once

#include <functional>
#include <memory>
#include <vector>

#include <ps/base.h>
#include <ps/range.h>

namespace cr {
namespace pslite {
class Host;
}
}  // namespace cr

namespace ps {

// This process's place in its job. Thread-safe. Roles and sizes are known before Start too.
class Postoffice {
 public:
  using Callback = std::function<void()>;

  static Postoffice* Get();

  // These are as the functions in ps/ps.h.
  void Start(int customer_id, const char* argv0, bool do_barrier);
  void Finalize(int customer_id, bool do_barrier = true);
  void RegisterExitCallback(const Callback& callback);

  // Returns once every node of the group, which must include this one, has called it.
  void Barrier(int customer_id, int node_group);
  void Barrier(int node_group) { Barrier(0, node_group); }

  // The nodes of a group, or the one node that has this id.
  const std::vector<int>& GetNodeIDs(int node_id) const;
  // By rank. The last server also takes the few keys from the end of its range to kMaxKey.
  const std::vector<Range>& GetServerKeyRanges();
  // The servers whose deaths the job has survived.
  std::vector<int> GetDeadNodes(int seconds = 60);

  static int ServerRankToID(int rank) { return 8 + 2 * rank; }
  static int WorkerRankToID(int rank) { return 9 + 2 * rank; }
  static int IDtoRank(int id) { return id < 8 ? 0 : (id - 8) / 2; }

  int num_workers() const;
  int num_servers() const;
  int my_rank() const;
  int is_worker() const;
  int is_server() const;
  int is_scheduler() const;
  int verbose() const { return GetEnv("PS_VERBOSE", 0); }
  // No node ever takes the place of another.
  bool is_recovery() const { return false; }

 private:
  struct State;

  explicit Postoffice(cr::pslite::Host& host);

  State* state_;  // Never freed, since threads may use it while the process exits.
};

}  // namespace ps

#define PS_VLOG(level) LOG_IF(INFO, (level) <= ::ps::Postoffice::Get()->verbose())
