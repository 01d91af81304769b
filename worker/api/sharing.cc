// Broadcast and Gather. Each value starts with a line that names the call, so that workers which
// make different calls get an error instead of each other's values.
#include "core/proto/manager.pb.h"
#include "worker/api/sdk_state.h"

namespace chainring {
namespace {

constexpr std::size_t kValueBytesMax = 64 * cr::kKiB;

std::vector<std::optional<std::string>> Share(const Worker& worker, const std::string& call,
                                              const std::string& value, OptionalTimeout timeout) {
  if (value.size() > kValueBytesMax) {
    throw InvalidArgument(
        fmt::format("a value of {} bytes is over the limit of {}; share it through a table",
                    value.size(), kValueBytesMax));
  }
  const internal::WorkerState& state = internal::Access::Of(worker);
  const std::string prefix = call + "\n";
  const internal::Deadline deadline = state.client->After(timeout);
  internal::Driver::Lock lock = state.client->driver.lock();
  const cr::worker::ManagerPtr op = state.worker->Share(prefix + value);
  state.client->Call(lock, *op, deadline);
  lock.unlock();

  cr::pb::Response response;
  CR_CHECK(response.ParseFromArray(op->response.data(), static_cast<int>(op->response.size())));
  std::vector<std::optional<std::string>> values(worker.Size());
  for (const cr::pb::Response::Shared& shared : response.shared()) {
    if (shared.rank() >= cr::kSessionsMax) throw Error("the manager's response is malformed");
    if (!shared.value().starts_with(prefix)) {
      throw InvalidArgument(fmt::format(
          "this worker called {}, but rank {} called {}; every worker must make the same call",
          call, shared.rank(), shared.value().substr(0, shared.value().find('\n'))));
    }
    if (shared.rank() >= values.size()) values.resize(shared.rank() + 1);
    values[shared.rank()] = shared.value().substr(prefix.size());
  }
  return values;
}

}  // namespace

std::string Worker::Broadcast(const std::string& value, std::uint32_t root,
                              OptionalTimeout timeout) {
  std::vector<std::optional<std::string>> values =
      Share(*this, fmt::format("broadcast from rank {}", root),
            root == Rank() ? value : std::string(), timeout);
  if (root >= values.size() || !values[root]) {
    throw NotFound(fmt::format(
        "the broadcast has no value: the group has no rank {}, or that worker is suspended", root));
  }
  return *std::move(values[root]);
}

std::vector<std::optional<std::string>> Worker::Gather(const std::string& value,
                                                       OptionalTimeout timeout) {
  return Share(*this, "gather", value, timeout);
}

}  // namespace chainring
