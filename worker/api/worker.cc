#include "worker/api/closing.h"
#include "worker/api/sdk_state.h"

namespace chainring {
namespace {

using cr::Keys;
using cr::WriteKind;
using cr::worker::GroupWorker;
using cr::worker::OpPtr;
using cr::worker::RoundPtr;
using internal::Access;
using internal::ClientState;
using internal::Driver;
using internal::Ending;
using internal::Requests;
using internal::WorkerState;

// Does the work for each key without the lock, and sends what is ready.
void CutRounds(ClientState& client, Driver::Lock& lock, GroupWorker& worker,
               const std::vector<RoundPtr>& rounds) {
  if (!rounds.empty()) {
    lock.unlock();
    for (const RoundPtr& round : rounds) round->Cut();
    lock.lock();
    worker.OnCut(rounds);
  }
  client.driver.KickSoon(lock);
}

template <typename Start>
void Call(const Worker& worker, OptionalTimeout timeout, Start start) {
  const WorkerState& state = Access::Of(worker);
  const internal::Deadline deadline = state.client->After(timeout);
  Driver::Lock lock = state.client->driver.lock();
  state.client->Call(lock, *std::invoke(start, *state.worker), deadline);
}

}  // namespace

OpPtr internal::StartEnding(ClientState& client, Driver::Lock& lock, GroupWorker& worker,
                            Ending ending) {
  std::vector<RoundPtr> rounds;
  OpPtr op = ending == Ending::kFinish ? worker.Finish(&rounds) : worker.Abandon();
  CutRounds(client, lock, worker, rounds);
  return op;
}

Worker::Worker(Worker&&) noexcept = default;

Worker& Worker::operator=(Worker&& other) noexcept {
  Worker old(std::move(other));
  state_.swap(old.state_);
  return *this;
}

Worker::~Worker() {
  if (state_ == nullptr || state_->client->Inherited()) return;
  const bool unwinding = std::uncaught_exceptions() > state_->exceptions_at_start;
  internal::ReleaseWorker(*state_, unwinding ? Ending::kAbandon : Ending::kFinish, {});
}

// Both are fixed before the Worker exists.
std::uint32_t Worker::Rank() const { return Access::Of(*this).worker->rank(); }
std::uint32_t Worker::Size() const { return Access::Of(*this).worker->size(); }

std::int64_t Worker::Iteration() const {
  const WorkerState& state = Access::Of(*this);
  const Driver::Lock lock = state.client->driver.lock();
  return state.worker->iteration();
}

Pending Worker::Push(const Table& table, std::span<const Key> keys, std::span<const float> values) {
  return Requests(table, Access::Of(*this)).Write(WriteKind::kUpdate, Keys::List(keys), values);
}

Pending Worker::PushRange(const Table& table, Key first, std::span<const float> values) {
  const Requests requests(table, Access::Of(*this));
  return requests.Write(WriteKind::kUpdate, requests.RunOf(first, values), values);
}

Pending Worker::PushRangeLent(const Table& table, Key first, Lent values) {
  return Requests(table, Access::Of(*this)).PushLent(first, std::move(values));
}

std::vector<float> Worker::Pull(const Table& table, std::span<const Key> keys,
                                OptionalTimeout timeout) {
  return Requests(table, Access::Of(*this)).Pull(Keys::List(keys), timeout);
}

void Worker::Pull(const Table& table, std::span<const Key> keys, std::span<float> out,
                  OptionalTimeout timeout) {
  Requests(table, Access::Of(*this)).Pull(Keys::List(keys), out, timeout);
}

PendingRows Worker::PullAsync(const Table& table, std::span<const Key> keys) {
  return Requests(table, Access::Of(*this)).PullAsync(Keys::List(keys));
}

std::vector<float> Worker::PullRange(const Table& table, Key begin, Key end,
                                     OptionalTimeout timeout) {
  const Requests requests(table, Access::Of(*this));
  return requests.Pull(requests.RangeOf(begin, end), timeout);
}

PendingRows Worker::PullRangeAsync(const Table& table, Key begin, Key end) {
  const Requests requests(table, Access::Of(*this));
  return requests.PullAsync(requests.RangeOf(begin, end));
}

PendingRows Worker::PushPull(const Table& table, std::span<const Key> keys,
                             std::span<const float> values) {
  return Requests(table, Access::Of(*this)).PushPull(Keys::List(keys), values);
}

PendingRows Worker::PushPullRange(const Table& table, Key first, std::span<const float> values) {
  const Requests requests(table, Access::Of(*this));
  return requests.PushPull(requests.RunOf(first, values), values);
}

void Worker::NextIteration() {
  const WorkerState& state = Access::Of(*this);
  Driver::Lock lock = state.client->driver.lock();
  std::vector<RoundPtr> rounds;
  internal::ThrowIfError(state.client->Reported(state.worker->NextIteration(&rounds)));
  CutRounds(*state.client, lock, *state.worker, rounds);
}

void Worker::NextIteration(const Table& table, Key begin, Key end) {
  const WorkerState& state = Access::Of(*this);
  if (Requests(table, state).RangeOf(begin, end).count == 0) {
    throw InvalidArgument(fmt::format("the range {}:{} is empty", begin, end));
  }
  Driver::Lock lock = state.client->driver.lock();
  std::vector<RoundPtr> rounds;
  internal::ThrowIfError(state.client->Reported(
      state.worker->NextIteration(Access::Of(table).id, {begin, end - 1}, &rounds)));
  CutRounds(*state.client, lock, *state.worker, rounds);
}

void Worker::Flush(OptionalTimeout timeout) { Call(*this, timeout, &GroupWorker::Flush); }
void Worker::Barrier(OptionalTimeout timeout) { Call(*this, timeout, &GroupWorker::Barrier); }
void Worker::Suspend(OptionalTimeout timeout) { Call(*this, timeout, &GroupWorker::Suspend); }
void Worker::Resume(OptionalTimeout timeout) { Call(*this, timeout, &GroupWorker::Resume); }

void Worker::Finish(OptionalTimeout timeout) {
  WorkerState& state = Access::Of(*this);
  const internal::Deadline deadline = state.client->After(timeout);
  Driver::Lock lock = state.client->driver.lock();
  state.finish_called = true;
  const OpPtr op = internal::StartEnding(*state.client, lock, *state.worker, Ending::kFinish);
  internal::ThrowIfError(state.client->Await(lock, *op, deadline));
}

void Worker::Abandon(OptionalTimeout timeout) {
  internal::ReleaseWorker(Access::Of(*this), Ending::kAbandon, timeout);
}

}  // namespace chainring
