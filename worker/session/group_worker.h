#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <vector>

#include "core/map/range_clock.h"
#include "worker/session/lockstep.h"
#include "worker/session/session.h"

namespace cr::worker {

// One member of a worker group: a session with clocks. chainring::Worker says what the calls mean.
//
// Calls that end iterations cut the rows of sequential tables. Given `uncut`, they leave that work
// to the caller, who calls Cut on each round, on any thread, and then OnCut.
class GroupWorker final : public Session {
 public:
  using Session::Session;

  // Done once the group has started. If it fails or is cancelled, the worker leaves.
  const OpPtr& joined() const { return joined_; }
  std::uint32_t rank() const { return rank_; }
  std::uint32_t size() const { return size_; }
  Iteration iteration() const { return iteration_; }
  Iteration Progress() const override;

  OpPtr Push(const Tables& tables, WriteBatch batch);
  OpPtr Push(TableId table, WriteBatch batch) { return Push(Tables{table}, std::move(batch)); }
  // Why Push would refuse these tables at once, if it would.
  Status CheckPush(const Tables& tables);
  // As ClientNode::Pull.
  void Pull(const Tables& tables, ReadPlan plan, const ReadPtr& op);
  void Pull(TableId table, ReadPlan plan, const ReadPtr& op) {
    Pull(Tables{table}, std::move(plan), op);
  }

  Status NextIteration(std::vector<RoundPtr>* uncut = nullptr);
  Status NextIteration(TableId table, KeyRange range, std::vector<RoundPtr>* uncut = nullptr);
  void OnCut(const std::vector<RoundPtr>& rounds);

  // Once cancelled, the next call waits at the same barrier.
  OpPtr Barrier();
  // A barrier to which each worker brings a value. The operation's response has them all.
  ManagerPtr Share(std::string value);
  // If this is cancelled, the worker may be suspended or not, and only Resume settles it.
  OpPtr Suspend();
  OpPtr Resume();
  // Every call returns the same operation, which must not be cancelled.
  OpPtr Finish(std::vector<RoundPtr>* uncut = nullptr);
  // In place of Finish, and with the same operation.
  OpPtr Abandon();
  Status Unreported() const override;

  // For the node.
  void Join(SessionId id, const GroupRequest& group);
  // The thread that last pushed, pulled or ended an iteration.
  Caller caller() const { return caller_; }
  bool Lags(const GroupWait& wait) const;
  // How many tables that are not sequential it uses.
  std::size_t CommonTables() const;
  // If the table is sequential, submits a pull that waits until the whole group has ended the
  // iterations that this worker has, and until all those rounds have committed.
  void AwaitGroup(TableId table);
  // Why its group has failed, until Finish or Abandon is called.
  Status GroupFailure() const;

 private:
  struct TableUse {
    // Only a table in `own_clocks_` has these two. Any other is at the worker's base().
    RangeClock clock;
    bool behind = true;                  // The heads lack some of `clock`.
    OpPtr request;                       // To list the table for the group.
    std::unique_ptr<Lockstep> lockstep;  // Null unless the table is sequential.
    int priority = 0;                    // That of the last push, which the round takes.
    RangeClock group_reached;            // As far as AwaitGroup has shown.
  };

  struct Arrival {
    std::uint64_t number = 0;
    OpPtr request = DoneOp(Ok());
  };

  // The value that this worker brings to a barrier, and its request for those of all.
  struct Collection {
    std::uint64_t number = 0;
    std::string value;
    ManagerPtr request = DoneOp<ManagerOp>(Ok());
  };

  Status Usable() const;
  bool Suspended() const;
  Status Active() const;
  OpPtr NewCall(OpPtr op = std::make_shared<Op>());
  std::shared_ptr<GroupWorker> self();

  // The iteration that all tables have reached, and that one mark tells the heads.
  Iteration base() const;
  // Sends that mark if the heads lack it, and a table of the group has a delay.
  void SendBase();
  void SendEnd(const RangeIteration& ends);
  TableUse& EnsureTableUse(TableId table);
  // Fails for a sequential table that the manager has said is another group's.
  Result<TableUse*> Use(TableId table);
  void OnRefused(TableId table, const Status& reason);
  void Forget(TableId table, const Status& reason);
  void EndRange(TableUse& use, const RangeIteration& ends, std::vector<RoundPtr>* uncut);
  void EndRound(TableId table, TableUse& use, const RangeIteration& ends,
                std::vector<RoundPtr>* uncut);
  void SubmitPull(const Tables& tables, CallOrder::Call call, const ReadPtr& op,
                  std::function<void()> start);
  void CatchUp(TableId table, TableUse& use);
  void SendRounds();
  std::string ExplainRounds(TableId table) const;
  void FlushAndArrive(const OpPtr& op, std::uint64_t number);
  OpPtr Arrive(std::uint64_t number);
  // Returns an operation that ends with `request`, and that can be cancelled without it.
  OpPtr WaitFor(const OpPtr& request);
  void FlushAndLeave(Departure departure);
  // Notes in `op` the worker's clock in `table` over the call's range, and in `call` what the pull
  // will so wait for.
  void AddClock(TableId table, const TableUse& use, CallOrder::Call& call, ReadOp& op) const;

  void OnListed(const MapChanges& changes) override;
  void OnLost(const Status& reason, bool harmless) override;
  void OnEnded() override;

  OpPtr joined_ = std::make_shared<Op>();
  OpPtr finished_;
  std::vector<OpPtr> calls_;  // Barriers, suspensions and resumptions.

  Caller caller_{};
  GroupId group_{};
  bool group_failed_ = false;
  std::uint32_t rank_ = 0;
  std::uint32_t size_ = 0;
  Iteration start_ = 0;
  Iteration iteration_ = 0;
  bool ranges_only_ = true;  // The worker has ended iterations only of single ranges.
  std::map<TableId, TableUse> tables_;
  // The tables that are sequential, or in which a range's iteration has been ended. Ending an
  // iteration visits only these.
  std::set<TableId> own_clocks_;
  bool finished_base_ = false;  // Finish has ended all iterations.
  Iteration base_sent_ = 0;
  bool uses_bounded_table_ = false;
  std::map<TableId, Status> refusals_;

  std::uint64_t barriers_ = 0;  // How many barriers this worker knows it has passed.
  Arrival arrival_;
  Collection collection_;
  OpPtr suspension_;            // The last call to Suspend, until a Resume.
  bool was_suspended_ = false;  // Before that call.
  OpPtr correction_;
};

}  // namespace cr::worker
