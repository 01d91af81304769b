#include <ps/internal/postoffice.h>

#include <map>
#include <optional>
#include <set>

#include <chainring/error.h>

#include "worker/pslite/switchboard.h"

namespace ps {

using cr::pslite::Launch;
using cr::pslite::Membership;
using cr::pslite::Mistake;
using cr::pslite::Role;
using cr::pslite::Switchboard;

struct Postoffice::State {
  // That of the last Start or, before the first, what the environment says now.
  Launch CurrentLaunch() {
    const std::lock_guard lock(mutex);
    return launch ? *launch : host.ReadLaunch();
  }

  cr::pslite::Host& host;
  std::mutex mutex;
  std::optional<Launch> launch;
  std::shared_ptr<Membership> membership;
  std::set<int> customers;  // Those that have started, and have not called Finalize.
  int finalizing = 0;       // How many calls of Finalize have yet to pass their barrier.
  int node = 0;
  std::vector<Callback> exit_callbacks;
  // Callers keep references into these, so nothing is erased. The keys start with the job's size.
  std::map<std::tuple<int, int, int>, std::vector<int>> groups;
  std::map<int, std::vector<Range>> key_ranges;
};

Postoffice::Postoffice(cr::pslite::Host& host) : state_(new State{host}) {}

void Postoffice::Start(int customer_id, const char* /*argv0*/, bool do_barrier) {
  std::unique_lock lock(state_->mutex);
  if (state_->membership == nullptr) {
    state_->membership = std::make_shared<Membership>(state_->host, Switchboard::Get());
    state_->launch = state_->membership->job.launch();
  }
  const std::shared_ptr<Membership> membership = state_->membership;
  if (state_->customers.insert(customer_id).second) {
    lock.unlock();
    const int node = membership->job.TakeSeat();
    lock.lock();
    state_->node = node;
    Switchboard::Get().Attach(membership);
  }
  lock.unlock();
  if (do_barrier) membership->job.Barrier(cr::pslite::kEveryNode);
}

void Postoffice::Finalize(int customer_id, bool do_barrier) {
  Switchboard& switchboard = Switchboard::Get();
  std::unique_lock lock(state_->mutex);
  const std::shared_ptr<Membership> membership = state_->membership;
  if (membership == nullptr) return;
  if (state_->customers.erase(customer_id) == 0) {
    throw Mistake("Finalize has the customer id {}, which has not been started", customer_id);
  }
  const bool last_to_begin = state_->customers.empty();
  ++state_->finalizing;
  lock.unlock();

  switchboard.SettleHandlers();
  if (last_to_begin) {
    try {
      membership->tables.Close();
    } catch (const chainring::Error& error) {
      membership->job.Fail(error.what());
    }
    switchboard.BeginFinalize();
  }
  membership->job.Flush();
  if (do_barrier) membership->job.Barrier(cr::pslite::kEveryNode);

  lock.lock();
  if (--state_->finalizing > 0 || !state_->customers.empty()) return;
  lock.unlock();
  switchboard.Drain();
  membership->job.Leave();
  switchboard.Drain();
  switchboard.Detach();
  lock.lock();
  state_->membership = nullptr;
  const std::vector<Callback> callbacks = std::exchange(state_->exit_callbacks, {});
  lock.unlock();
  for (const Callback& callback : callbacks) callback();
}

void Postoffice::RegisterExitCallback(const Callback& callback) {
  const std::lock_guard lock(state_->mutex);
  if (callback) state_->exit_callbacks.push_back(callback);
}

void Postoffice::Barrier(int /*customer_id*/, int node_group) {
  const std::shared_ptr<Membership> membership = Switchboard::Get().Require();
  if (GetNodeIDs(node_group).size() == 1) return;
  const Role role = membership->job.launch().role;
  if (!InGroup(role, node_group)) {
    throw Mistake("a {} cannot wait at a barrier of the group {}", NameOf(role), node_group);
  }
  Switchboard::Get().SettleHandlers();
  membership->job.Barrier(node_group);
}

const std::vector<int>& Postoffice::GetNodeIDs(int node_id) const {
  const cr::pslite::JobSize size = state_->CurrentLaunch().size;
  const std::lock_guard lock(state_->mutex);
  std::vector<int>& nodes = state_->groups[{size.servers, size.workers, node_id}];
  if (nodes.empty()) nodes = size.Nodes(node_id);
  return nodes;
}

const std::vector<Range>& Postoffice::GetServerKeyRanges() {
  const cr::pslite::JobSize size = state_->CurrentLaunch().size;
  const std::lock_guard lock(state_->mutex);
  std::vector<Range>& ranges = state_->key_ranges[size.servers];
  if (ranges.empty()) ranges = size.KeyRanges();
  return ranges;
}

std::vector<int> Postoffice::GetDeadNodes(int /*seconds*/) {
  const std::shared_ptr<Membership> membership = Switchboard::Get().membership();
  return membership != nullptr ? membership->job.DeadNodes() : std::vector<int>();
}

int Postoffice::num_workers() const { return state_->CurrentLaunch().size.workers; }
int Postoffice::num_servers() const { return state_->CurrentLaunch().size.servers; }
int Postoffice::is_worker() const { return state_->CurrentLaunch().role == Role::kWorker; }
int Postoffice::is_server() const { return state_->CurrentLaunch().role == Role::kServer; }
int Postoffice::is_scheduler() const { return state_->CurrentLaunch().role == Role::kScheduler; }

int Postoffice::my_rank() const {
  const std::lock_guard lock(state_->mutex);
  if (state_->node == 0) throw Mistake("a node has no rank before ps::Start");
  return IDtoRank(state_->node);
}

}  // namespace ps
