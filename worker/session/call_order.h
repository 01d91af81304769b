#pragma once

#include <absl/container/inlined_vector.h>

#include <algorithm>
#include <compare>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "worker/link/context.h"

namespace cr::worker {

// An operation cannot end until every worker of `group` has reached `iteration` over `range` of
// `table`.
struct GroupWait {
  GroupId group{};
  TableId table{};
  KeyRange range;
  Iteration iteration = 0;
};

// Makes one thread's calls on a table take effect in the order made. A call starts at once if the
// data path keeps that order by itself, as it does among one session's writes and from a write to a
// pull. Any other call is held here until the calls before it are done.
//
// A call never waits for one that cannot end without the calling thread, such as a pull that the
// delay holds until another of the thread's workers catches up: that would be a deadlock.
//
// A push or a pull whose priority is below the client's highest is also deferred here, until the
// owner starts it. No call passes another by its priority unless the order would let it anyway.
class CallOrder {
 public:
  enum class Kind : std::uint8_t {
    kPull,
    kPush,         // To a table that is not sequential.
    kOverwrite,    // A set, an erase or a load.
    kRound,        // A worker's pushes of one iteration of a sequential table.
    kEnd,          // The end of an iteration, with no rows of its own.
    kScan,         // One page. Later writes do not wait for it.
    kAfterWrites,  // Only waits: for the client's writes.
    kAfterAll,     // Only waits: for those, and for the thread's pulls.
    kDrop,         // The same, but for no call that waits for any of the client's workers.
    kBarrier,      // Only waits: for the thread's writes that are no worker's.
  };

  struct Call {
    Kind kind = Kind::kPull;
    SessionId worker{};  // None for a call through the client.
    KeyRange range = kAllKeys;
    absl::InlinedVector<GroupWait, 1> group_waits;
    int priority = 0;
  };

  // What the order needs to know about the rest of the client.
  class Owner {
   public:
    virtual bool HasSeveralWorkers() const = 0;
    // Whether one of the client's workers has yet to reach `wait`. Only `worker` counts, if given;
    // otherwise only the workers that `caller` used last, if given.
    virtual bool Lags(const GroupWait& wait, SessionId worker,
                      std::optional<Caller> caller) const = 0;
    // How many tables that are not sequential the worker uses.
    virtual std::size_t CommonTables(SessionId worker) const = 0;
    virtual std::string Explain(const Op& op) const = 0;

   protected:
    ~Owner() = default;
  };

  CallOrder(Context& context, const Owner& owner) : context_(context), owner_(owner) {}

  // Runs `start` in its turn on all of `tables`, which may be now, unless `op` is done by then.
  // `start` adds the parts of `op`; with none, `op` is then done. The tables are in the map.
  void Submit(Tables tables, Call call, const OpPtr& op, std::function<void()> start);
  void Submit(TableId table, Call call, const OpPtr& op, std::function<void()> start) {
    Submit(Tables{table}, std::move(call), op, std::move(start));
  }
  // Submits the end of an iteration on all tables that are not sequential. It starts after the
  // worker's earlier writes to them, since it tells the heads that those have all been sent.
  // Returns whether it has started.
  bool SubmitCommonEnd(SessionId worker, const OpPtr& op, std::function<void()> start);
  // Submits a call that only waits, on every table that has calls under way.
  OpPtr SubmitEverywhere(const Call& call);

  // Makes calls of lower priorities leave room for those of this one.
  void ExpectPriority(int priority) { top_priority_ = std::max(top_priority_, priority); }
  // Whether calls may be deferred, and whether one has been since the last StartMostUrgent.
  bool has_deferred() const { return has_deferred_; }
  bool newly_deferred() const { return newly_deferred_; }
  // Starts the deferred call with the highest priority, counting those that wait behind it, and
  // returns whether it started one. If `congested`, only the client's highest priority starts.
  bool StartMostUrgent(bool congested);

  // These fail the calls that are held. A call that has other tables too goes on without `table`.
  void FailWorker(SessionId worker, const Status& reason);
  void FailTable(TableId table, const Status& reason);
  // Forgets the calls that are done.
  void OnTick();

 private:
  enum class Category : std::uint8_t { kPulls, kWrites, kOthers };
  // How far an earlier call must have come before a later one starts.
  enum class Dependency : std::uint8_t {
    kNone,
    kStarted,
    kDone,
    kFollowed,  // A pull has started, and the heads keep the push behind it; see Op::follows.
  };

  struct QueueId {
    Caller caller{};
    SessionId worker{};
    Category category = Category::kPulls;

    auto operator<=>(const QueueId&) const = default;
  };
  // A call, which is in one queue of each of its tables.
  struct Entry {
    bool Done() const;

    Call call;
    Tables tables;
    QueueId id;
    std::uint64_t number = 0;
    std::weak_ptr<Op> op;
    std::function<void()> start;         // Until it has started.
    std::vector<std::uint64_t> ignored;  // Ascending numbers of calls that it must not wait for.
    std::vector<std::shared_ptr<Entry>> after;  // For a common end, the last held writes.
    bool pipelined = false;
    bool deferred = false;  // Only its priority holds it.
    bool had_turn = false;  // Its priority holds it no longer.
    bool watched = false;   // Its end calls StartReady.
  };
  // Calls start in the order of their queue, so the held ones are its last.
  struct Queue {
    void DropDoneFront();

    Entry& first_held() const { return *entries[entries.size() - held]; }

    std::deque<std::shared_ptr<Entry>> entries;
    std::size_t held = 0;
    int urgency = 0;         // The highest priority of the calls that were held since none was.
    bool pipelined = false;  // The thread pushes without waiting for its earlier pushes.
  };
  using Queues = std::map<QueueId, Queue>;

  static Category CategoryOf(Kind kind);
  Dependency DependencyOn(TableId table, const QueueId& earlier, const Entry& entry) const;
  void AvoidDeadlocks(TableId table, Entry& entry) const;
  // These return a call that `entry` has to wait for, or null. In the latter case they have added
  // to `follows` all that it has to follow.
  Entry* BlockerOf(const Entry& entry, std::vector<ReadPtr>& follows);
  Entry* BlockerOn(TableId table, const Entry& entry, std::vector<ReadPtr>& follows);
  // Whether a push may be sent behind a pull that has started, to wait for it at the heads.
  bool MayFollow(const Entry& pull) const;
  Entry& Enqueue(Tables tables, Call call, const OpPtr& op, std::function<void()> start);
  bool TryStart(Entry& entry);
  bool Yields(const Entry& entry) const;
  void StartReady();
  std::string ExplainHeld(const Entry& entry);
  void FailHeld(Queue& queue, const Status& reason);

  Context& context_;
  const Owner& owner_;
  std::map<TableId, Queues> tables_;
  std::uint64_t last_number_ = 0;
  int top_priority_ = 0;
  bool has_deferred_ = false;
  bool newly_deferred_ = false;
};

}  // namespace cr::worker
