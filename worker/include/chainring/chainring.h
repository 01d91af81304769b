#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <chainring/admin.h>
#include <chainring/backup.h>
#include <chainring/error.h>
#include <chainring/options.h>

// The Chainring SDK.
//
// Every class here is thread-safe. Calls copy their arguments before they return. Values are `dim`
// floats a key, row after row. Retries and failover are invisible. Failures are thrown as
// chainring::Error. A wait that is given no timeout has that of ConnectOptions.
//
// One thread's calls on a table take effect in the order made, whether or not it waits for them,
// and whether they go through the Table or through a Worker of the same Client.
namespace chainring {

namespace internal {
struct Access;
struct ClientState;
struct Operation;
struct TableState;
struct WorkerState;
}  // namespace internal

using OptionalTimeout = std::optional<Seconds>;

// Lets any in-sync replica answer a pull, which so goes on beside a failed server. The rows are
// committed, and include every write that was acknowledged this long before the call. Such a pull
// may lack the client's own later writes, and may show older rows than an earlier one did.
struct MaxAge {
  constexpr explicit MaxAge(Seconds bound) : age(bound) {}

  Seconds age;
};

// A write on its way. Dropping it does not cancel the write.
class Pending {
 public:
  // Returns once the write is acknowledged: applied exactly once, and held by all of its chains.
  // After a Timeout the write stays queued, and may be waited for again.
  void Wait(OptionalTimeout timeout = {}) const;
  bool Done() const;
  // Calls back once, with null or with the Error, on the client's callback thread; or here and
  // now, if the write is done. A callback may use the SDK, but holds up later callbacks.
  void Then(std::function<void(std::exception_ptr error)> callback) const;

 private:
  friend struct internal::Access;
  std::shared_ptr<internal::Operation> operation_;
};

// A pull on its way.
class PendingRows {
 public:
  // The rows, in the order asked. They live as long as this object or a copy of it.
  std::span<const float> Wait(OptionalTimeout timeout = {}) const&;
  std::vector<float> Wait(OptionalTimeout timeout = {}) &&;
  bool Done() const;
  // As Pending::Then. The rows are empty on an error, and valid during the call.
  void Then(
      std::function<void(std::exception_ptr error, std::span<const float> rows)> callback) const;
  // For a worker's pull that is done: how many iterations the slowest worker of the group was
  // behind the caller, over these keys. At most the table's delay; 0 in an eventual table.
  std::int64_t Staleness() const;

 private:
  friend struct internal::Access;
  std::shared_ptr<internal::Operation> operation_;
};

// Values that a push reads where they lie, in place of a copy. They must not change until the push
// is done. The SDK holds `owner` for as long as it refers to them, and may drop it on any thread.
struct Lent {
  std::span<const float> values;
  std::shared_ptr<const void> owner;
};

// A handle to a table; copies are cheap. Keys may come in any order and be repeated. A pull
// includes every earlier write through the same Client.
//
// A write blocks only while a great deal is already queued. If that lasts past the timeout, it
// throws Timeout and queues nothing.
//
// If another table replaces this one, the handle goes on with the new table. A pull that is under
// way shows one table or the other. Any other call that is under way may throw NotFound.
class Table {
 public:
  const std::string& Name() const;
  std::uint32_t Dim() const;
  TableSettings Settings() const;
  // A new rate applies to this thread's later pushes and to none of its earlier ones, for which the
  // call waits. In a sequential table it applies from the iteration that the thread's worker is in,
  // and the call waits for the group to end the earlier ones.
  void Configure(const TableChanges& changes) const;

  // A handle to the same table whose pushes and pulls have this priority, in place of 0. While the
  // client has more to send than its connections take, calls with a higher priority start first. A
  // call never passes an earlier one on its own table, but lends that one its priority. A call on
  // many tables has the highest of their priorities.
  Table WithPriority(int priority) const;

  // Values of a repeated key are summed, except under Assign, where the last wins.
  Pending Push(std::span<const Key> keys, std::span<const float> values) const;
  // To the keys from `first` on, as many as `values` holds rows.
  Pending PushRange(Key first, std::span<const float> values) const;
  // The same, with no copy if the table is dense and not sequential.
  Pending PushRangeLent(Key first, Lent values) const;
  // Sets weights outright, bypassing the updater, whose state for them starts afresh.
  Pending Set(std::span<const Key> keys, std::span<const float> values) const;
  Pending SetRange(Key first, std::span<const float> values) const;
  Pending Erase(std::span<const Key> keys) const;

  // A key that was never written gives its initial value. Ranges exclude `end`.
  std::vector<float> Pull(std::span<const Key> keys, OptionalTimeout timeout = {}) const;
  void Pull(std::span<const Key> keys, std::span<float> out, OptionalTimeout timeout = {}) const;
  PendingRows PullAsync(std::span<const Key> keys) const;
  std::vector<float> PullRange(Key begin, Key end, OptionalTimeout timeout = {}) const;
  PendingRows PullRangeAsync(Key begin, Key end) const;

  // The same five, from any replica.
  std::vector<float> Pull(std::span<const Key> keys, MaxAge max_age,
                          OptionalTimeout timeout = {}) const;
  void Pull(std::span<const Key> keys, std::span<float> out, MaxAge max_age,
            OptionalTimeout timeout = {}) const;
  PendingRows PullAsync(std::span<const Key> keys, MaxAge max_age) const;
  std::vector<float> PullRange(Key begin, Key end, MaxAge max_age,
                               OptionalTimeout timeout = {}) const;
  PendingRows PullRangeAsync(Key begin, Key end, MaxAge max_age) const;

  // Pushes, and pulls the same keys, in one round trip.
  PendingRows PushPull(std::span<const Key> keys, std::span<const float> values) const;
  PendingRows PushPullRange(Key first, std::span<const float> values) const;

  // Visits the stored rows (in a dense table, all rows) in key order, a batch at a time and in
  // bounded memory, until `visit` returns false. Rows that are written meanwhile may show either
  // value. The timeout bounds the wait for each batch.
  using Visitor = std::function<bool(std::span<const Key> keys, std::span<const float> rows)>;
  void Scan(const Visitor& visit, OptionalTimeout timeout = {}) const;
  void Scan(Key begin, Key end, const Visitor& visit, OptionalTimeout timeout = {}) const;

  // Writes the keys and weights to `file`, whose name ends in .safetensors, .txt, .tsv or .csv. The
  // file is replaced only once the export is complete.
  ExportResult Export(const std::string& file, const ExportOptions& options = {}) const;
  // Ends the tracking of changes that an export with a token began. All tokens become invalid.
  void StopTracking() const;

 private:
  friend struct internal::Access;
  std::shared_ptr<internal::TableState> state_;
};

// One table's part in a call on many tables.
struct TableKeys {
  Table table;
  std::span<const Key> keys;
};
struct TableValues {
  Table table;
  std::span<const Key> keys;
  std::span<const float> values;
};

// One member of a worker group. Its pushes and pulls are those of Table, with one addition: a pull
// at iteration t waits for every push that the group made in iterations before t - delay.
class Worker {
 public:
  Worker(Worker&&) noexcept;
  Worker& operator=(Worker&&) noexcept;
  // Finishes, or abandons if an exception is on its way out. Failures are reported as by ~Client.
  ~Worker();

  // Below Size() for the first workers; one that joins late takes the least rank that is free.
  std::uint32_t Rank() const;
  std::uint32_t Size() const;
  std::int64_t Iteration() const;

  // In a sequential table a push is sent when its iteration ends, and waiting for it before then
  // is an error.
  Pending Push(const Table& table, std::span<const Key> keys, std::span<const float> values);
  Pending PushRange(const Table& table, Key first, std::span<const float> values);
  Pending PushRangeLent(const Table& table, Key first, Lent values);

  std::vector<float> Pull(const Table& table, std::span<const Key> keys,
                          OptionalTimeout timeout = {});
  void Pull(const Table& table, std::span<const Key> keys, std::span<float> out,
            OptionalTimeout timeout = {});
  PendingRows PullAsync(const Table& table, std::span<const Key> keys);
  std::vector<float> PullRange(const Table& table, Key begin, Key end,
                               OptionalTimeout timeout = {});
  PendingRows PullRangeAsync(const Table& table, Key begin, Key end);

  PendingRows PushPull(const Table& table, std::span<const Key> keys,
                       std::span<const float> values);
  PendingRows PushPullRange(const Table& table, Key first, std::span<const float> values);

  // These are as the Client's.
  Pending PushMany(const std::vector<TableValues>& parts);
  std::vector<std::vector<float>> PullMany(const std::vector<TableKeys>& parts,
                                           OptionalTimeout timeout = {});
  // These two give the rows of all parts as one array, part after part.
  void PullMany(const std::vector<TableKeys>& parts, std::span<float> out,
                OptionalTimeout timeout = {});
  PendingRows PullManyAsync(const std::vector<TableKeys>& parts);

  // Ends the iteration, in every table that the group uses. Does not wait for the others.
  void NextIteration();
  // Ends an iteration of one range of one table, which so keeps a count of its own.
  void NextIteration(const Table& table, Key begin, Key end);

  // Waits until this worker's pushes are acknowledged. Throws the first failure among those that
  // nobody has waited for.
  void Flush(OptionalTimeout timeout = {});
  // Flushes, and waits for the whole group to do the same. After a Timeout, call it again.
  void Barrier(OptionalTimeout timeout = {});
  // These two are barriers that also share values of up to 64 KiB, and 16 MiB in all. Every worker
  // must make the same call. After a Timeout, repeat it with the same arguments.
  //
  // Returns the value of the worker whose rank is `root`. The others' values are not sent.
  std::string Broadcast(const std::string& value, std::uint32_t root = 0,
                        OptionalTimeout timeout = {});
  // Gives every worker all values, by rank. A rank that has left or is suspended has none.
  std::vector<std::optional<std::string>> Gather(const std::string& value,
                                                 OptionalTimeout timeout = {});

  // For a worker with no input: flushes, and holds nobody up until it resumes, at the iteration of
  // the slowest worker. Not in a group that pushes to a sequential table.
  void Suspend(OptionalTimeout timeout = {});
  void Resume(OptionalTimeout timeout = {});

  // Ends the last iteration, flushes, and leaves the group, which waits for this worker no longer.
  void Finish(OptionalTimeout timeout = {});
  // For a worker that cannot go on: flushes, and leaves without ending its iteration. A group that
  // uses a sequential table then fails, as if the worker had died. Failures are reported as by
  // ~Client.
  void Abandon(OptionalTimeout timeout = {});

 private:
  friend struct internal::Access;
  Worker() = default;
  std::shared_ptr<internal::WorkerState> state_;
};

struct JoinOptions {
  std::uint32_t size = 1;             // The group starts once this many have joined.
  std::optional<std::uint32_t> rank;  // By default, in order of arrival.
  OptionalTimeout timeout;
};

// Requests and their answers, headers and retries included. Pings, maps and the transport's own
// framing are not counted.
struct Traffic {
  std::uint64_t bytes_sent = 0;
  std::uint64_t bytes_received = 0;
};

// A connection to a cluster. Its tables and workers throw SessionEnded once it is closed.
class Client {
 public:
  Client(Client&&) noexcept;
  Client& operator=(Client&&) noexcept;
  // Closes, or abandons if an exception is on its way out. A write that has failed unseen, or that
  // cannot be flushed, is logged, and the process then exits with status 1 where it would with 0.
  // The same holds for a client that is still open at exit.
  ~Client();

  // Creates the table, or opens it if the fixed settings given match. A learning rate or a delay
  // that is given takes effect. But repeating the one that the table was created or last opened
  // with, as a restarted worker does, keeps what Table::Configure has set since.
  chainring::Table Table(const std::string& name, const TableOptions& options = {});
  // Throws NotFound where Table would create.
  chainring::Table OpenTable(const std::string& name);
  void DropTable(const std::string& name);
  // With `replace`, a table that has the new name is dropped in the same step, and its handles go
  // on with the renamed one. The two must have the same dim and dense size.
  void RenameTable(const std::string& name, const std::string& new_name, bool replace = false);
  std::vector<TableSettings> Tables();

  // Each of these does what a call for each part would, in order, at about the cost of one call.
  // Bad arguments in any part queue nothing.
  Pending PushMany(const std::vector<TableValues>& parts);
  std::vector<std::vector<float>> PullMany(const std::vector<TableKeys>& parts,
                                           OptionalTimeout timeout = {});
  // These two give the rows of all parts as one array, part after part.
  void PullMany(const std::vector<TableKeys>& parts, std::span<float> out,
                OptionalTimeout timeout = {});
  PendingRows PullManyAsync(const std::vector<TableKeys>& parts);
  // The same three, from any replica.
  std::vector<std::vector<float>> PullMany(const std::vector<TableKeys>& parts, MaxAge max_age,
                                           OptionalTimeout timeout = {});
  void PullMany(const std::vector<TableKeys>& parts, std::span<float> out, MaxAge max_age,
                OptionalTimeout timeout = {});
  PendingRows PullManyAsync(const std::vector<TableKeys>& parts, MaxAge max_age);

  // Returns once the group has started. A worker that comes later starts at the iteration of the
  // slowest.
  Worker Join(const std::string& group, const JoinOptions& options = {});

  // In the calls from here to Acknowledge, the timeout of ConnectOptions bounds each wait for the
  // cluster, and not the entire call.

  // Saves all tables, with their updaters' state and their jobs' progress, while training goes on.
  // The folder must be new or empty, and a failure leaves nothing in it.
  SnapshotInfo Snapshot(const std::string& folder, const SnapshotOptions& options = {});
  // Checks the snapshot, and then brings all chosen tables into use at once, or none. No table of
  // the cluster may have one of their names, unless `options.replace` is set.
  SnapshotInfo Restore(const std::string& folder, const RestoreOptions& options = {});
  // Sets a table's rows from safetensors or from a text export, after checking all of the file, and
  // creates the table if there is none. A full export replaces the table in one step, and
  // increments must follow it in order.
  ImportResult ImportTable(const std::string& name, const std::string& file,
                           const ImportOptions& options = {});

  ClusterStatus Status() const;
  // Moves all arcs off a server, and returns once it can be stopped. `progress` is told what is
  // left. After a Timeout the server goes on draining.
  void Drain(std::uint32_t server, const std::function<void(const std::string&)>& progress = {});
  // Compares the in-sync replicas of every arc.
  Verification Verify() const;
  // Starts chains that are down from the best replica that is left, which may lose acknowledged
  // updates. Returns the arcs that it acted on.
  std::vector<std::uint32_t> Revive(const ReviveOptions& options = {});
  // Clears the record of rollbacks, and returns the arcs that were in it.
  std::vector<std::uint32_t> Acknowledge();

  // Between this client and servers, since it connected.
  chainring::Traffic Traffic() const;

  // Waits until every write made through a Table is acknowledged. Throws the first failure among
  // those that nobody has waited for.
  void Flush(OptionalTimeout timeout = {});
  // Finishes its workers, flushes, and disconnects.
  void Close(OptionalTimeout timeout = {});
  // Abandons its workers, flushes, and disconnects. Failures are reported as by the destructor.
  void Abandon(OptionalTimeout timeout = {});

 private:
  friend struct internal::Access;
  Client() = default;
  std::shared_ptr<internal::ClientState> state_;
};

// `manager` is HOST:PORT, or several with commas between. If it is empty: CHAINRING_MANAGER, else
// 127.0.0.1:7400. Keeps trying until the timeout, so processes may start in any order.
// A client that only reads may be given the addresses of servers instead, or as well.
Client Connect(const std::string& manager = "", const ConnectOptions& options = {});

}  // namespace chainring
