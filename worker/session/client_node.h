#pragma once

#include <memory>
#include <random>
#include <string>
#include <vector>

#include "core/base/network.h"
#include "core/map/map_follower.h"
#include "worker/link/context.h"
#include "worker/link/manager_link.h"
#include "worker/link/op.h"
#include "worker/session/group_worker.h"
#include "worker/session/swap_follower.h"
#include "worker/slicing/slices.h"

namespace cr::worker {

class ReplicaPath;

// All of a client's protocol logic, as a state machine.
//
// Calls, here and on its manager link, sessions and workers, only queue. Frames go out and
// callbacks run in OnTurnEnd, so follow a call with a turn, and any callback may make calls. Only
// `connected` and manager requests may be used before `connected` has succeeded. There are no
// deadlines here: a caller that stops waiting asks Explain why, and may Cancel.
//
//   Result<WriteBatch> batch = CutWrite(Shape(spec), *node.layout(), WriteKind::kUpdate, keys, v);
//   node.Then(*node.Write(table, *std::move(batch)), [](const Status& status) { ... });
class ClientNode final : public Node, private MapFollower::Owner, private CallOrder::Owner {
 public:
  ClientNode(NodeOptions options, Network& network);
  // Calls no callbacks.
  ~ClientNode() override;

  // Done with the first map, or when a manager refuses us for good before that.
  const OpPtr& connected() const { return connected_; }
  const ClusterMap& map() const { return context_.map(); }
  const std::shared_ptr<const Layout>& layout();
  // Not ok after Shutdown.
  const Status& shut_down() const { return shut_down_; }
  std::uint64_t bytes_sent() const { return context_.bytes_sent; }
  std::uint64_t bytes_received() const { return context_.bytes_received; }

  ManagerLink& manager() { return manager_; }
  Session& plain() { return *plain_; }
  SwapFollower& swaps() { return swaps_; }

  // Done once the map lists the plain session, whose id may then stage tables.
  OpPtr OpenPlain();
  // In the plain session, which is opened as needed.
  OpPtr Write(const Tables& tables, WriteBatch batch);
  OpPtr Write(TableId table, WriteBatch batch) { return Write(Tables{table}, std::move(batch)); }
  // Why Write would refuse that at once, if it would.
  Status CheckWrite(const Tables& tables, WriteKind kind) const;
  // `op` is new, with an `out` of `plan.floats`. A read includes this client's earlier writes,
  // so it fails if the plain session has. An `exact` one passes by the table's lossy filters.
  void Pull(const Tables& tables, ReadPlan plan, const ReadPtr& op, bool exact = false);
  void Pull(TableId table, ReadPlan plan, const ReadPtr& op) {
    Pull(Tables{table}, std::move(plan), op);
  }
  // Call it before giving a batch or a plan a priority above 0.
  void ExpectPriority(int priority) { order_.ExpectPriority(priority); }
  // A pull that goes on with the heirs of any tables that are replaced. With a `max_age`, any
  // replica may answer, and the pull is not ordered with this client's other calls.
  void Read(std::vector<ReadPart> parts, const ReadPtr& op, std::optional<Duration> max_age);
  // Makes a pull also wait for a write, and fail with it.
  void Couple(const ReadPtr& pull, Op& write);
  // The least `rows_max` stored keys of a sparse table in that arc and range; see ScanMerger.
  // With `since`, the number of an export: of the keys written or erased since, in any table.
  // All pages of one scan give the same `scan`, from NewScanId. A page without one stands alone.
  ReadPtr ScanPage(TableId table, ArcId arc, KeyRange range, std::uint32_t rows_max,
                   std::uint32_t since = 0, std::uint64_t scan = 0);
  std::uint64_t NewScanId() { return NewCaptureId(); }
  // Pages are asked for one at a time, from 0, until one has no rows. If the answer is `restart`,
  // those that came are void: begin again, under a new id.
  ReadPtr CapturePage(ArcId arc, std::uint64_t id, std::uint64_t page);
  std::uint64_t NewCaptureId() { return std::max<std::uint64_t>(random_(), 1); }
  ReadPtr Verify(ArcId arc);

  // Manager requests and captures do not pass through the order of calls, so a caller first waits
  // for one of these. Each is done once the earlier calls that would notice are.
  OpPtr BeforeChange(TableId table, const TableChange& change);
  OpPtr BeforeDrop(TableId table);
  OpPtr BeforeCapture();
  // As the manager link's, but a copy of an earlier request that comes late cannot undo it.
  ManagerPtr ConfigureTable(TableId table, TableChange change);

  std::shared_ptr<GroupWorker> Join(const GroupRequest& group);
  // The workers that have not ended.
  std::vector<std::shared_ptr<GroupWorker>> workers() const;
  // Why the group of a worker has failed, if Finish has not been called to say so.
  Status GroupFailure() const;
  // These three are Session's, over all sessions, those that have ended included.
  Status Unreported() const;
  void NoteReported(const Status& error);
  void NoteAllReported();

  // Calls back once, even if `op` is already done.
  void Then(Op& op, Op::Callback callback) { context_.completions.Then(op, std::move(callback)); }
  // As Completions::Join.
  void Combine(const OpPtr& op, std::vector<OpPtr> members) {
    context_.completions.Join(op, std::move(members));
  }
  // What `op` is waiting for, in words.
  std::string Explain(const Op& op) const override;
  // Fails `op` with kCancelled. Not for writes, which cannot be taken back.
  void Cancel(Op& op);
  // Skips null entries.
  void Cancel(const std::vector<ReadPtr>& reads);
  // Fails everything, now and later, and calls the callbacks. The Network is not used again.
  void Shutdown(const Status& reason);

  // Whether OnTurnEnd has anything to do.
  bool wants_turn() const;

  void OnAccepted(ConnectionId connection) override;
  void OnFrame(ConnectionId connection, Frame frame) override;
  void OnClosed(ConnectionId connection, const Status& reason) override;
  void OnTick(Duration elapsed) override;
  void OnTurnEnd() override;

 private:
  void OnMap(const MapChanges& changes, const Bytes& update) override;
  void OnCurrentFrame(ConnectionId connection, Frame frame) override;
  void OnPeerGone(ConnectionId connection, const Status& reason) override;

  bool HasSeveralWorkers() const override;
  std::size_t CommonTables(SessionId worker) const override;
  bool Lags(const GroupWait& wait, SessionId worker, std::optional<Caller> caller) const override;

  Status Usable() const;
  Status Usable(const Tables& tables) const;
  OpPtr After(TableId table, CallOrder::Kind kind);
  // Keeps what the calling thread does next to a sequential table between two of its rounds.
  void AwaitGroups(TableId table);
  void OnReplicaFrame(ConnectionId connection, Link& link, const Frame& frame);
  void OnRollback();
  SessionId NewSessionId();
  void Ping();
  void StartDeferred();
  void FailAll(const Status& reason);

  Context context_;
  ManagerLink manager_;
  std::unique_ptr<DataPath> data_;
  std::unique_ptr<ReplicaPath> replicas_;
  SwapFollower swaps_;
  CallOrder order_;
  std::mt19937_64 random_;
  OpPtr connected_ = std::make_shared<Op>();
  std::shared_ptr<PlainSession> plain_;
  std::vector<std::shared_ptr<GroupWorker>> workers_;
  Duration next_ping_ = kPingInterval;
  // Deferred calls wait only while the calls before them move. These tell when those last did.
  std::int64_t bytes_moved_ = 0;
  Duration moved_at_{};
  Status shut_down_;
  MapVersion connected_at_{};
  Status rolled_back_;  // The error of a rollback since `connected_at_`, if there was one.
};

}  // namespace cr::worker
