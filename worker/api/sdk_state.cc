#include "worker/api/sdk_state.h"

#include <algorithm>
#include <cmath>

namespace chainring::internal {
namespace {

// Stands in for infinity, which a clock cannot hold.
constexpr Seconds kLongest = std::chrono::hours(24 * 365 * 50);

void CheckFilled(const void* state, std::string_view what) {
  if (state == nullptr) {
    throw InvalidArgument(fmt::format("this {} is empty or was moved from", what));
  }
}

}  // namespace

std::exception_ptr ErrorOf(const cr::Status& status) {
  const std::string message = cr::MessageOf(status);
  switch (status.code()) {
    case cr::Code::kOk:
      return nullptr;
    case cr::Code::kInvalidArgument:
    case cr::Code::kFailedPrecondition:
      return std::make_exception_ptr(InvalidArgument(message));
    case cr::Code::kAlreadyExists:
      return std::make_exception_ptr(SettingsMismatch(message));
    case cr::Code::kNotFound:
      return std::make_exception_ptr(NotFound(message));
    case cr::Code::kDeadlineExceeded:
      return std::make_exception_ptr(Timeout(message));
    case cr::Code::kUnavailable:
    case cr::Code::kUnauthenticated:
      return std::make_exception_ptr(ConnectionError(message));
    case cr::Code::kResourceExhausted:
      return std::make_exception_ptr(ResourceExhausted(message));
    case cr::Code::kOutOfRange:
      return std::make_exception_ptr(Overflow(message));
    case cr::Code::kAborted:
    case cr::Code::kDataLoss:
      return std::make_exception_ptr(SessionEnded(message));
    default:
      return std::make_exception_ptr(Error(message));
  }
}

void ThrowIfError(const cr::Status& status) {
  if (!status.ok()) std::rethrow_exception(ErrorOf(status));
}

Deadline::Deadline(Seconds timeout) {
  if (std::isnan(timeout.count())) throw InvalidArgument("a timeout must be a number");
  length = std::clamp(timeout, Seconds{0}, kLongest);
  end = Driver::Clock::now() + std::chrono::ceil<Driver::Clock::duration>(length);
}

cr::Status Deadline::Missed(std::string_view waiting_for) const {
  return cr::Fail(cr::Code::kDeadlineExceeded, "timed out after {:g} s: {}", length.count(),
                  waiting_for);
}

std::shared_ptr<const cr::worker::Layout> ClientState::Layout() {
  const Driver::Lock lock = driver.lock();
  return node().layout();
}

cr::Status ClientState::Reported(cr::Status status) {
  if (!status.ok()) node().NoteReported(status);
  timed_out = timed_out || absl::IsDeadlineExceeded(status);
  return status;
}

cr::Status ClientState::AwaitUnreported(Driver::Lock& lock, const cr::worker::Op& op,
                                        const Deadline& deadline) {
  driver.Wait(
      lock, [&] { return op.done; }, deadline.end);
  return op.done ? op.status : deadline.Missed(node().Explain(op));
}

cr::Status ClientState::AwaitOrCancel(Driver::Lock& lock, cr::worker::Op& op,
                                      const Deadline& deadline) {
  cr::Status status = Await(lock, op, deadline);
  if (!op.done) {
    node().Cancel(op);
    driver.Kick(lock);
  }
  return status;
}

const std::shared_ptr<ClientState>& Access::Of(const Client& client) {
  CheckFilled(client.state_.get(), "Client");
  return client.state_;
}

const TableState& Access::Of(const Table& table) {
  CheckFilled(table.state_.get(), "Table");
  return table.state_->client->replacements.Latest(*table.state_);
}

Table Pinned(const Table& table) {
  const TableState& now = Access::Of(table);
  return Access::Wrap<Table>(std::make_shared<TableState>(
      TableState{now.client, now.id, now.shape, now.priority, /*pinned=*/true}));
}

cr::Duration DurationOf(MaxAge max_age) {
  if (!(max_age.age >= Seconds{0})) {
    throw InvalidArgument(
        fmt::format("max_age must be 0 seconds or more, not {:g}", max_age.age.count()));
  }
  return std::chrono::floor<cr::Duration>(std::min(max_age.age, kLongest));
}

WorkerState& Access::Of(const Worker& worker) {
  CheckFilled(worker.state_.get(), "Worker");
  return *worker.state_;
}

}  // namespace chainring::internal
