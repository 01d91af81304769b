#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <random>

#include "core/base/log.h"
#include "core/map/job_positions.h"
#include "transport/stream/tls.h"
#include "worker/api/closing.h"
#include "worker/api/process_exit.h"
#include "worker/api/sdk_state.h"
#include "worker/api/settings.h"

namespace chainring {
namespace {

using internal::Access;
using internal::ClientState;
using internal::Driver;
using internal::Ending;
using internal::ThrowIfError;
using internal::ValueOrThrow;

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

// The same words as in the settings of the `chainring` program.
bool SwitchVariable(const char* name) {
  const std::string value = Variable(name);
  bool on = false;
  if (absl::EqualsIgnoreCase(value, "on")) return true;
  if (value.empty() || absl::EqualsIgnoreCase(value, "off") || absl::SimpleAtob(value, &on))
    return on;
  throw InvalidArgument(fmt::format("{}: expected true or false, not '{}'", name, value));
}

// The environment's settings for access are for the environment's cluster, and no other.
ConnectOptions WithEnvironment(const std::string& manager, ConnectOptions options) {
  if (!manager.empty() && manager != Variable("CHAINRING_MANAGER")) return options;
  if (options.secret_file.empty()) options.secret_file = Variable("CHAINRING_SECRET_FILE");
  if (options.tls_ca_file.empty()) options.tls_ca_file = Variable("CHAINRING_TLS_CA");
  options.plaintext = options.plaintext || SwitchVariable("CHAINRING_PLAINTEXT");
  options.insecure = options.insecure || SwitchVariable("CHAINRING_INSECURE");
  return options;
}

std::vector<std::string> ManagerAddresses(std::string list) {
  if (list.empty()) list = Variable("CHAINRING_MANAGER");
  if (list.empty()) list = "127.0.0.1:7400";
  std::vector<std::string> addresses;
  for (std::size_t start = 0; start <= list.size();) {
    const std::size_t end = std::min(list.find(',', start), list.size());
    std::string address = list.substr(start, end - start);
    std::erase(address, ' ');
    if (address.empty()) {
      throw InvalidArgument(fmt::format("'{}' is not a list of HOST:PORT addresses", list));
    }
    addresses.push_back(std::move(address));
    start = end + 1;
  }
  return addresses;
}

// Unlike std::thread::id, it is never used again for another thread.
cr::worker::Caller CallingThread() {
  static std::atomic<std::uint64_t> last = 0;
  thread_local const cr::worker::Caller caller{++last};
  return caller;
}

cr::worker::NodeOptions NodeOptionsOf(const std::string& manager, const ConnectOptions& options) {
  constexpr Seconds kSessionTimeoutMin = 3 * cr::kPingInterval;
  constexpr Seconds kSessionTimeoutMax = std::chrono::hours(24 * 365);
  if (!(options.session_timeout >= kSessionTimeoutMin)) {
    throw InvalidArgument(fmt::format("session_timeout must be at least {:g} seconds, not {:g}",
                                      kSessionTimeoutMin.count(), options.session_timeout.count()));
  }
  std::array<char, 128> host{};
  gethostname(host.data(), host.size() - 1);
  std::random_device entropy;
  cr::worker::NodeOptions node{
      ManagerAddresses(manager), fmt::format("{}:{}", host.data(), getpid()),
      std::uint64_t{entropy()} << 32 | entropy(),
      std::chrono::round<cr::Duration>(std::min(options.session_timeout, kSessionTimeoutMax)),
      options.transport == Transport::kVerbs};
  node.filter_cache_bytes = options.filter_cache_bytes;
  node.residual_bytes = options.residual_bytes;
  node.caller = CallingThread;
  node.zone = options.zone.empty() ? Variable("CHAINRING_ZONE") : options.zone;
  return node;
}

std::unique_ptr<cr::transport::Loop> NewLoop(const ConnectOptions& options) {
  cr::transport::Options transport{.plaintext = options.plaintext, .insecure = options.insecure};
  if (options.transport == Transport::kVerbs) transport.kind = cr::transport::Kind::kVerbs;
  if (options.transport == Transport::kTcp) transport.kind = cr::transport::Kind::kTcp;
  if (!options.secret_file.empty()) {
    const cr::Result<std::string> secret = cr::transport::ReadSecretFile(options.secret_file);
    if (!secret.ok()) throw InvalidArgument(cr::MessageOf(secret.status()));
    transport.secret = *secret;
  }
  if (!options.tls_ca_file.empty()) {
    transport.tls = ValueOrThrow(cr::transport::Tls::Load({.authorities = options.tls_ca_file}));
  }
  cr::Result<std::unique_ptr<cr::transport::Loop>> loop = cr::transport::Loop::Create(transport);
  if (loop.status().code() == cr::Code::kInvalidArgument) ThrowIfError(loop.status());
  if (!loop.ok()) throw ConnectionError(cr::MessageOf(loop.status()));
  return *std::move(loop);
}

const cr::TableSpec& SpecOrThrow(const cr::ClusterMap& map, cr::TableId id,
                                 const std::string& name) {
  const cr::TableSpec* spec = map.Find(id);
  if (spec == nullptr) throw NotFound(fmt::format("there is no table '{}'", name));
  return *spec;
}

Table TableOf(const std::shared_ptr<ClientState>& client, cr::TableId id,
              const cr::TableSpec& spec) {
  return Access::Wrap<Table>(std::make_shared<internal::TableState>(
      internal::TableState{client, id, cr::worker::Shape(spec)}));
}

const cr::ClusterMap& FreshMap(ClientState& client, Driver::Lock& lock) {
  client.Call(lock, *client.node().manager().SyncWithAny(), client.After({}));
  return client.node().map();
}

}  // namespace

Table Client::Table(const std::string& name, const TableOptions& options) {
  return internal::OpenOrCreate(Access::Of(*this), name, options);
}

Table internal::OpenOrCreate(const std::shared_ptr<ClientState>& state, const std::string& name,
                             const TableOptions& options) {
  const cr::TableSpec wanted = ValueOrThrow(cr::worker::SpecOf(name, options));
  Driver::Lock lock = state->driver.lock();
  const cr::worker::ManagerPtr op = state->node().manager().CreateTable(wanted);
  state->Call(lock, *op, state->After({}));
  const cr::TableSpec& actual = SpecOrThrow(state->node().map(), op->table, name);
  const std::string fixed = cr::worker::Compare(actual, wanted, options).fixed;
  if (!fixed.empty()) {
    throw SettingsMismatch(
        fmt::format("table '{}' exists with {}; drop it, or use another name", name, fixed));
  }
  cr::worker::TableChange given =
      ValueOrThrow(cr::worker::ChangeOf(actual, cr::worker::LiveSettingsIn(options)));
  // The manager decides what takes effect, since workers open a table at the same time.
  given.opening = true;
  const cr::Status changed = cr::worker::AlreadyGiven(actual, given)
                                 ? cr::Ok()
                                 : internal::ChangeTable(*state, lock, op->table, given);
  // A reader makes no push and joins no group, so none of these settings affects it.
  const bool reader = absl::IsPermissionDenied(changed);
  if (!reader) ThrowIfError(changed);

  // The map may have been replaced during that call.
  const cr::TableSpec& opened = SpecOrThrow(state->node().map(), op->table, name);
  const std::string kept = cr::worker::Compare(opened, wanted, options).changeable;
  if (!kept.empty() && reader) {
    cr::Log(cr::LogLevel::kWarning, "table '{}' keeps its {}: this client has the read-only secret",
            name, kept);
  } else if (!kept.empty()) {
    cr::Log(cr::LogLevel::kWarning,
            "table '{}' keeps its {}: it was given that before, and has been configured since; "
            "configure it again (chainring table set) to go back",
            name, kept);
  }
  return TableOf(state, op->table, opened);
}

Client Connect(const std::string& manager, const ConnectOptions& options) {
  if (!(options.timeout > Seconds{0})) {
    throw InvalidArgument(
        fmt::format("the timeout must be above 0 seconds, not {:g}", options.timeout.count()));
  }
  cr::worker::NodeOptions node_options = NodeOptionsOf(manager, options);
  auto state = std::make_shared<ClientState>(NewLoop(WithEnvironment(manager, options)),
                                             std::move(node_options), options);
  Driver::Lock lock = state->driver.lock();
  state->node().swaps().on_replaced = [client = state.get()](cr::TableId old, cr::TableId heir) {
    client->replacements.Add(old, heir, *client->node().map().Find(heir));
  };
  const cr::Status status = state->Await(lock, *state->node().connected(), state->After({}));
  lock.unlock();
  if (status.code() == cr::Code::kInvalidArgument) ThrowIfError(status);
  if (!status.ok()) throw ConnectionError(cr::MessageOf(status));
  internal::FlushAtExit(state);
  return Access::Wrap<Client>(std::move(state));
}

Client::Client(Client&&) noexcept = default;

Client& Client::operator=(Client&& other) noexcept {
  Client old(std::move(other));
  state_.swap(old.state_);
  return *this;
}

Client::~Client() {
  if (state_ == nullptr) return;
  if (state_->Inherited()) {
    internal::NeverDestroy(std::move(state_));
    return;
  }
  const bool unwinding = std::uncaught_exceptions() > state_->exceptions_at_start;
  internal::ReleaseClient(state_, unwinding ? Ending::kAbandon : Ending::kFinish, {});
}

Table Client::OpenTable(const std::string& name) {
  ClientState& client = *Access::Of(*this);
  ThrowIfError(cr::CheckName("table", name));
  Driver::Lock lock = client.driver.lock();
  const cr::ClusterMap& map = FreshMap(client, lock);
  const cr::TableId id = map.TableNamed(name);
  return TableOf(state_, id, SpecOrThrow(map, id, name));
}

void Client::DropTable(const std::string& name) {
  const chainring::Table table = OpenTable(name);
  Driver::Lock lock = state_->driver.lock();
  const internal::Deadline deadline = state_->After({});
  state_->Call(lock, *state_->node().BeforeDrop(Access::Of(table).id), deadline);
  state_->Call(lock, *state_->node().manager().DropTable(Access::Of(table).id), deadline);
}

void Client::RenameTable(const std::string& name, const std::string& new_name, bool replace) {
  ClientState& client = *Access::Of(*this);
  ThrowIfError(cr::CheckName("table", name));
  ThrowIfError(cr::CheckName("table", new_name));
  Driver::Lock lock = client.driver.lock();
  const cr::ClusterMap& map = FreshMap(client, lock);
  const cr::TableId id = map.TableNamed(name);
  SpecOrThrow(map, id, name);
  const cr::TableId replaced = map.TableNamed(new_name);
  if (replaced == id) return;
  if (replaced != cr::TableId{} && !replace) {
    throw InvalidArgument(fmt::format(
        "table '{}' already exists; give `replace` (--replace) to put '{}' in its place", new_name,
        name));
  }
  // Readers of the old table must find the new one with this thread's earlier writes in it.
  const internal::Deadline deadline = client.After({});
  client.Call(lock, *client.node().BeforeDrop(id), deadline);
  client.Call(lock, *client.node().BeforeDrop(replaced), deadline);
  client.Call(lock, *client.node().manager().RenameTable(id, new_name, replaced), deadline);
}

std::vector<TableSettings> Client::Tables() {
  ClientState& client = *Access::Of(*this);
  Driver::Lock lock = client.driver.lock();
  std::vector<TableSettings> tables;
  for (const auto& [id, table] : FreshMap(client, lock).tables) {
    if (table.spec.staged() || cr::IsPositionsTable(table.spec.name)) continue;
    tables.push_back(cr::worker::SettingsOf(table.spec));
  }
  return tables;
}

Worker Client::Join(const std::string& group, const JoinOptions& options) {
  ClientState& client = *Access::Of(*this);
  ThrowIfError(cr::CheckName("group", group));
  if (options.size == 0 || options.size > cr::kSessionsMax) {
    throw InvalidArgument(
        fmt::format("a group's size must be from 1 to {}, not {}", cr::kSessionsMax, options.size));
  }
  if (options.rank && *options.rank >= options.size) {
    throw InvalidArgument(
        fmt::format("rank {} is not below the group's size, {}", *options.rank, options.size));
  }
  const internal::Deadline deadline = client.After(options.timeout);
  Driver::Lock lock = client.driver.lock();
  auto worker = client.node().Join({group, options.size, options.rank});
  client.Call(lock, *worker->joined(), deadline);
  return Access::Wrap<Worker>(
      std::make_shared<internal::WorkerState>(internal::WorkerState{state_, std::move(worker)}));
}

Traffic Client::Traffic() const {
  ClientState& client = *Access::Of(*this);
  const Driver::Lock lock = client.driver.lock();
  return {client.node().bytes_sent(), client.node().bytes_received()};
}

void Client::Flush(OptionalTimeout timeout) {
  ClientState& client = *Access::Of(*this);
  const internal::Deadline deadline = client.After(timeout);
  Driver::Lock lock = client.driver.lock();
  client.Call(lock, *client.node().plain().Flush(), deadline);
}

void Client::Close(OptionalTimeout timeout) {
  ThrowIfError(internal::CloseClient(Access::Of(*this), timeout));
}

void Client::Abandon(OptionalTimeout timeout) {
  internal::ReleaseClient(Access::Of(*this), Ending::kAbandon, timeout);
}

}  // namespace chainring
