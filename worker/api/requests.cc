#include <unistd.h>

#include "core/base/buffer_pool.h"
#include "worker/api/sdk_state.h"

namespace chainring {
namespace internal {

using cr::WriteKind;
using cr::worker::OpPtr;
using cr::worker::ReadPlan;
using cr::worker::ReadPtr;
using cr::worker::Tables;
using cr::worker::WriteBatch;

Requests::Requests(const Table& table, const WorkerState& worker) : Requests(table) {
  if (worker.client != table_.client) {
    throw InvalidArgument(fmt::format("table '{}' was opened by another Client than this worker's",
                                      table_.shape.name));
  }
  requester_.worker = worker.worker.get();
}

Requests::Keys Requests::RunOf(Key first, std::span<const float> values) const {
  const cr::worker::Shape& shape = table_.shape;
  if (values.size() % shape.dim != 0) {
    throw InvalidArgument(fmt::format("table '{}' has dim {}, so {} values are not whole rows",
                                      shape.name, shape.dim, values.size()));
  }
  return Keys::Consecutive(first, values.size() / shape.dim);
}

Requests::Keys Requests::RangeOf(Key begin, Key end) const {
  if (begin > end) {
    throw InvalidArgument(fmt::format("the range {}:{} ends before it begins", begin, end));
  }
  const cr::worker::Shape& shape = table_.shape;
  if (shape.dense() && end > shape.dense_size) {
    throw InvalidArgument(
        fmt::format("the range {}:{} runs past the dense table '{}', whose keys are 0 to {}", begin,
                    end, shape.name, shape.dense_size - 1));
  }
  return Keys::Consecutive(begin, end - begin);
}

std::size_t Requests::FloatsFor(Keys keys) const {
  static const auto memory_bytes = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES)) *
                                   static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const cr::worker::Shape& shape = table_.shape;
  const std::size_t key_bytes = keys.consecutive() && shape.dense() ? 0 : 3 * sizeof(Key);
  if (keys.count > memory_bytes / (key_bytes + shape.dim * sizeof(float))) {
    throw InvalidArgument(
        fmt::format("{} rows of table '{}' would not fit in this machine's memory; scan it instead",
                    keys.count, shape.name));
  }
  return keys.count * shape.dim;
}

ReadPtr NewRead(std::size_t floats) {
  auto op = std::make_shared<cr::worker::ReadOp>();
  if (floats * sizeof(float) < cr::kPooledBytesMin) {
    op->rows.resize(floats);
    op->out = op->rows;
  } else {
    op->large_rows = cr::Buffer(floats * sizeof(float));
    op->out = {reinterpret_cast<float*>(op->large_rows.data()), floats};
  }
  return op;
}

void Requester::AwaitCapacity(Driver::Lock& lock) const {
  const cr::worker::Session& session = worker != nullptr ? *worker : client.node().plain();
  if (session.HasCapacity()) return;
  const Deadline deadline = client.After({});
  const auto has_capacity = [&] { return session.HasCapacity(); };
  if (client.driver.Wait(lock, has_capacity, deadline.end)) return;
  ThrowIfError(
      client.Reported(deadline.Missed("the queue of writes is full: " + session.Explain())));
}

void Requester::CheckPush(const Tables& tables) const {
  ThrowIfError(client.Reported(worker != nullptr
                                   ? worker->CheckPush(tables)
                                   : client.node().CheckWrite(tables, WriteKind::kUpdate)));
}

OpPtr Requester::Queue(const Tables& tables, WriteBatch batch) const {
  batch.priority = priority;
  OpPtr op = worker != nullptr ? worker->Push(tables, std::move(batch))
                               : client.node().Write(tables, std::move(batch));
  if (op->done) ThrowIfError(client.Reported(op->status));
  return op;
}

void Requester::Queue(const Tables& tables, ReadPlan plan, const ReadPtr& op, bool exact) const {
  plan.priority = priority;
  if (worker != nullptr) {
    worker->Pull(tables, std::move(plan), op);
  } else {
    client.node().Pull(tables, std::move(plan), op, exact);
  }
  if (op->done) ThrowIfError(client.Reported(op->status));
}

void Requester::Read(std::vector<cr::worker::ReadPart> parts, const ReadPtr& op) const {
  client.node().Read(std::move(parts), op, max_age);
  if (op->done) ThrowIfError(client.Reported(op->status));
}

// An exact pull is one of the many of a scan, which must not go on with another table.
void Requests::QueuePull(ReadPlan plan, const ReadPtr& op, bool exact) const {
  if (requester_.worker != nullptr || exact) {
    return requester_.Queue({table_.id}, std::move(plan), op, exact);
  }
  plan.priority = requester_.priority;
  std::vector<cr::worker::ReadPart> parts;
  parts.push_back({{table_.id}, std::move(plan)});
  requester_.Read(std::move(parts), op);
}

Pending Requests::Send(WriteBatch batch) const {
  auto operation = std::make_shared<Operation>(Operation{table_.client});
  Driver::Lock lock = client_.driver.lock();
  requester_.AwaitCapacity(lock);
  operation->write = requester_.Queue({table_.id}, std::move(batch));
  client_.driver.KickSoon(lock);
  return Access::Wrap<Pending>(std::move(operation));
}

Pending Requests::Write(WriteKind kind, Keys keys, std::span<const float> values) const {
  return Send(ValueOrThrow(CutWrite(table_.shape, *client_.Layout(), kind, keys, values)));
}

Pending Requests::PushLent(Key first, Lent lent) const {
  const Keys keys = RunOf(first, lent.values);
  const std::span<const std::byte> bytes = std::as_bytes(lent.values);
  const cr::Bytes values(std::move(lent.owner), bytes.data(), bytes.size());
  return Send(ValueOrThrow(CutLent(table_.shape, *client_.Layout(), keys, values)));
}

void Requests::Pull(Keys keys, std::span<float> out, OptionalTimeout timeout, bool exact) const {
  const cr::worker::Shape& shape = table_.shape;
  if (out.size() != keys.count * shape.dim) {
    throw InvalidArgument(
        fmt::format("table '{}' has dim {}, so {} keys need room for {} values, not {}", shape.name,
                    shape.dim, keys.count, keys.count * shape.dim, out.size()));
  }
  ReadPlan plan = ValueOrThrow(CutRead(shape, *client_.Layout(), keys));
  const auto op = std::make_shared<cr::worker::ReadOp>();
  op->out = out;
  const Deadline deadline = client_.After(timeout);
  Driver::Lock lock = client_.driver.lock();
  QueuePull(std::move(plan), op, exact);
  client_.Call(lock, *op, deadline);
}

std::vector<float> Requests::Pull(Keys keys, OptionalTimeout timeout) const {
  std::vector<float> rows(FloatsFor(keys));
  Pull(keys, rows, timeout);
  return rows;
}

PendingRows Requests::PullAsync(Keys keys) const {
  auto operation =
      std::make_shared<Operation>(Operation{table_.client, nullptr, NewRead(FloatsFor(keys))});
  ReadPlan plan = ValueOrThrow(CutRead(table_.shape, *client_.Layout(), keys));
  Driver::Lock lock = client_.driver.lock();
  QueuePull(std::move(plan), operation->read, /*exact=*/false);
  client_.driver.KickSoon(lock);
  return Access::Wrap<PendingRows>(std::move(operation));
}

PendingRows Requests::PushPull(Keys keys, std::span<const float> values) const {
  const std::shared_ptr<const cr::worker::Layout> layout = client_.Layout();
  WriteBatch batch =
      ValueOrThrow(CutWrite(table_.shape, *layout, WriteKind::kUpdate, keys, values));
  ReadPlan plan = ValueOrThrow(CutRead(table_.shape, *layout, keys));
  auto operation =
      std::make_shared<Operation>(Operation{table_.client, nullptr, NewRead(FloatsFor(keys))});
  Driver::Lock lock = client_.driver.lock();
  requester_.AwaitCapacity(lock);
  const OpPtr write = requester_.Queue({table_.id}, std::move(batch));
  requester_.Queue({table_.id}, std::move(plan), operation->read);
  if (!write->buffered) {
    operation->write = write;
    client_.node().Couple(operation->read, *write);
  }
  client_.driver.KickSoon(lock);
  return Access::Wrap<PendingRows>(std::move(operation));
}

namespace {

cr::worker::Op& OpOf(const std::shared_ptr<Operation>& operation) {
  if (operation == nullptr) throw InvalidArgument("this Pending is empty or was moved from");
  return operation->read != nullptr ? *operation->read : *operation->write;
}

void MarkObserved(const Operation& operation) {
  if (operation.write != nullptr) operation.write->observed = true;
  for (const OpPtr& member : operation.members) member->observed = true;
}

void WaitFor(const std::shared_ptr<Operation>& operation, OptionalTimeout timeout) {
  const cr::worker::Op& op = OpOf(operation);
  ClientState& client = *operation->client;
  const Deadline deadline = client.After(timeout);
  Driver::Lock lock = client.driver.lock();
  const auto buffered = [](const OpPtr& member) { return member->buffered; };
  if (op.buffered || std::ranges::any_of(operation->members, buffered)) {
    throw InvalidArgument(
        "a push to a sequential table is sent when its iteration ends; call NextIteration before "
        "waiting for it");
  }
  const cr::Status status = client.Await(lock, op, deadline);
  if (op.done) MarkObserved(*operation);
  ThrowIfError(status);
}

bool IsDone(const std::shared_ptr<Operation>& operation) {
  const cr::worker::Op& op = OpOf(operation);
  const Driver::Lock lock = operation->client->driver.lock();
  return op.done;
}

void CallWhenDone(const std::shared_ptr<Operation>& operation,
                  std::function<void(std::exception_ptr)> callback) {
  cr::worker::Op& op = OpOf(operation);
  ClientState& client = *operation->client;
  Driver::Lock lock = client.driver.lock();
  MarkObserved(*operation);
  if (op.done) {
    lock.unlock();
    return callback(ErrorOf(op.status));
  }
  client.driver.AddListener();
  // The callback is moved on, so that what it captured is not destroyed under the lock.
  client.node().Then(
      op, [&client, callback = std::move(callback)](const cr::Status& status) mutable {
        client.driver.RemoveListener();
        client.callbacks.Post(
            [callback = std::exchange(callback, nullptr), status] { callback(ErrorOf(status)); });
      });
  client.driver.Kick(lock);
}

}  // namespace
}  // namespace internal

void Pending::Wait(OptionalTimeout timeout) const { internal::WaitFor(operation_, timeout); }

bool Pending::Done() const { return internal::IsDone(operation_); }

void Pending::Then(std::function<void(std::exception_ptr)> callback) const {
  if (!callback) throw InvalidArgument("the callback is empty");
  internal::CallWhenDone(operation_, std::move(callback));
}

std::span<const float> PendingRows::Wait(OptionalTimeout timeout) const& {
  internal::WaitFor(operation_, timeout);
  return operation_->read->out;
}

std::vector<float> PendingRows::Wait(OptionalTimeout timeout) && {
  internal::WaitFor(operation_, timeout);
  const cr::worker::ReadOp& read = *operation_->read;
  if (operation_.use_count() > 1 || read.rows.empty()) return {read.out.begin(), read.out.end()};
  // Dropping a reference orders this after the last reads through other copies.
  std::shared_ptr(operation_).reset();
  return std::move(std::exchange(operation_, nullptr)->read->rows);
}

bool PendingRows::Done() const { return internal::IsDone(operation_); }

void PendingRows::Then(
    std::function<void(std::exception_ptr, std::span<const float>)> callback) const {
  if (!callback) throw InvalidArgument("the callback is empty");
  internal::CallWhenDone(operation_, [operation = operation_, callback = std::move(callback)](
                                         const std::exception_ptr& error) {
    callback(error, error ? std::span<const float>() : operation->read->out);
  });
}

std::int64_t PendingRows::Staleness() const {
  if (!Done()) throw InvalidArgument("the pull is not done; wait for it first");
  return operation_->read->staleness;
}

}  // namespace chainring
