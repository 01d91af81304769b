#pragma once

#include <chainring/chainring.h>
#include <unistd.h>

#include <exception>
#include <forward_list>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "worker/api/callback_thread.h"
#include "worker/api/driver.h"
#include "worker/api/replacements.h"

// What the public classes point to, and what their methods share.
namespace chainring::internal {

using cr::worker::Driver;

std::exception_ptr ErrorOf(const cr::Status& status);
void ThrowIfError(const cr::Status& status);
template <typename T>
T ValueOrThrow(cr::Result<T> result) {
  ThrowIfError(result.status());
  return *std::move(result);
}

// Starts when it is made.
struct Deadline {
  explicit Deadline(Seconds timeout);

  cr::Status Missed(std::string_view waiting_for) const;

  Seconds length;
  Driver::Clock::time_point end;
};

struct ClientState {
  ClientState(std::unique_ptr<cr::transport::Loop> loop, cr::worker::NodeOptions options,
              const ConnectOptions& given)
      : timeout(given.timeout), driver(std::move(loop), std::move(options), given.interrupted) {}

  Deadline After(OptionalTimeout given) const { return Deadline(given.value_or(timeout)); }
  cr::worker::ClientNode& node() { return driver.node(); }
  std::shared_ptr<const cr::worker::Layout> Layout();

  // Under the lock, for an outcome that is on its way to the application. Returns it.
  cr::Status Reported(cr::Status status);
  // The outcome of `op`, or a time-out that says what it is waiting for.
  cr::Status AwaitUnreported(Driver::Lock& lock, const cr::worker::Op& op,
                             const Deadline& deadline);
  cr::Status Await(Driver::Lock& lock, const cr::worker::Op& op, const Deadline& deadline) {
    return Reported(AwaitUnreported(lock, op, deadline));
  }
  // The same, but a time-out cancels it.
  cr::Status AwaitOrCancel(Driver::Lock& lock, cr::worker::Op& op, const Deadline& deadline);
  void Call(Driver::Lock& lock, cr::worker::Op& op, const Deadline& deadline) {
    ThrowIfError(AwaitOrCancel(lock, op, deadline));
  }

  // Whether this is a forked child, which must leave the parent's connections alone.
  bool Inherited() const { return process != getpid(); }

  const Seconds timeout;
  const pid_t process = getpid();
  const int exceptions_at_start = std::uncaught_exceptions();
  cr::worker::CallbackThread callbacks;
  Replacements replacements;
  Driver driver;
  bool closing = false;    // Under the driver's lock.
  bool timed_out = false;  // Likewise. The application has had a Timeout.
  bool staging = false;    // Likewise. A Loader is staging tables in the plain session.
};

struct TableState {
  std::shared_ptr<ClientState> client;
  cr::TableId id;
  cr::worker::Shape shape;
  int priority = 0;
  bool pinned = false;  // The handle stays with this table even if another replaces it.
  // The tables that the handle has stood for since, newest first. Only Replacements uses this.
  mutable std::forward_list<TableState> heirs;
};

// A handle for work of many steps, all of which must be on the table that `table` stands for now.
Table Pinned(const Table& table);

// Throws unless the age is 0 or more.
cr::Duration DurationOf(MaxAge max_age);

struct WorkerState {
  std::shared_ptr<ClientState> client;
  std::shared_ptr<cr::worker::GroupWorker> worker;
  bool finish_called = false;  // Under the driver's lock.
  int exceptions_at_start = std::uncaught_exceptions();
};

struct Operation {
  std::shared_ptr<ClientState> client;
  cr::worker::OpPtr write;  // Both, for a push and pull; the read then ends with the write.
  cr::worker::ReadPtr read;
  std::vector<cr::worker::OpPtr> members;  // The session's writes that `write` combines, if any.
};

struct Access {
  // These throw for an object that is empty or was moved from.
  static const std::shared_ptr<ClientState>& Of(const Client& client);
  static const TableState& Of(const Table& table);
  static WorkerState& Of(const Worker& worker);

  template <typename Handle, typename State>
  static Handle Wrap(std::shared_ptr<State> state) {
    Handle handle;
    if constexpr (std::is_same_v<State, Operation>) {
      handle.operation_ = std::move(state);
    } else {
      handle.state_ = std::move(state);
    }
    return handle;
  }
};

// A client, or one of its workers, as the maker of pushes and pulls. Call its methods under the
// driver's lock. They throw if the request is refused at once.
struct Requester {
  // Waits while the session has a great deal queued.
  void AwaitCapacity(Driver::Lock& lock) const;
  void CheckPush(const cr::worker::Tables& tables) const;
  cr::worker::OpPtr Queue(const cr::worker::Tables& tables, cr::worker::WriteBatch batch) const;
  void Queue(const cr::worker::Tables& tables, cr::worker::ReadPlan plan,
             const cr::worker::ReadPtr& op, bool exact = false) const;
  // A pull that no worker makes, and that goes on if a table is replaced.
  void Read(std::vector<cr::worker::ReadPart> parts, const cr::worker::ReadPtr& op) const;

  ClientState& client;
  cr::worker::GroupWorker* worker = nullptr;
  int priority = 0;
  std::optional<cr::Duration> max_age;
};

// A pull with memory of its own for the rows.
cr::worker::ReadPtr NewRead(std::size_t floats);

// Reads and writes of one table, by its client or by one of that client's workers.
class Requests {
 public:
  using Keys = cr::Keys;

  explicit Requests(const Table& table)
      : table_(Access::Of(table)),
        client_(*table_.client),
        requester_{client_, nullptr, table_.priority} {}
  Requests(const Table& table, const WorkerState& worker);
  Requests(const Table& table, MaxAge max_age) : Requests(table) {
    requester_.max_age = DurationOf(max_age);
  }

  Keys RunOf(Key first, std::span<const float> values) const;
  Keys RangeOf(Key begin, Key end) const;

  Pending Write(cr::WriteKind kind, Keys keys, std::span<const float> values) const;
  Pending PushLent(Key first, Lent values) const;
  // `exact`, which is not for workers, passes by the table's lossy filters.
  void Pull(Keys keys, std::span<float> out, OptionalTimeout timeout, bool exact = false) const;
  std::vector<float> Pull(Keys keys, OptionalTimeout timeout) const;
  PendingRows PullAsync(Keys keys) const;
  PendingRows PushPull(Keys keys, std::span<const float> values) const;
  // Throws if the rows would not fit in memory.
  std::size_t FloatsFor(Keys keys) const;

 private:
  Pending Send(cr::worker::WriteBatch batch) const;
  void QueuePull(cr::worker::ReadPlan plan, const cr::worker::ReadPtr& op, bool exact) const;

  const TableState& table_;
  ClientState& client_;
  Requester requester_;
};

// Does the work of Client::Table.
Table OpenOrCreate(const std::shared_ptr<ClientState>& state, const std::string& name,
                   const TableOptions& options);

// Makes the change after the calling thread's earlier calls on the table.
cr::Status ChangeTable(ClientState& client, Driver::Lock& lock, cr::TableId table,
                       const cr::worker::TableChange& change);

}  // namespace chainring::internal
