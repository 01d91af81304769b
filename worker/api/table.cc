#include <algorithm>
#include <numeric>

#include "worker/api/scan.h"
#include "worker/api/sdk_state.h"
#include "worker/api/settings.h"

namespace chainring {
namespace {

using cr::Keys;
using cr::WriteKind;
using internal::Access;
using internal::ClientState;
using internal::Driver;
using internal::Requests;
using internal::TableState;

const cr::TableSpec& SpecNow(const TableState& table) {
  internal::ThrowIfError(table.client->node().shut_down());
  const cr::TableSpec* spec = table.client->node().map().Find(table.id);
  if (spec == nullptr) throw NotFound(fmt::format("table '{}' has been dropped", table.shape.name));
  return *spec;
}

void ScanDense(const Table& table, cr::KeyRange range, const Table::Visitor& visit,
               OptionalTimeout timeout) {
  const cr::worker::Shape& shape = Access::Of(table).shape;
  const Key end = std::min(range.last, shape.dense_size - 1) + 1;
  std::vector<Key> keys;
  std::vector<float> rows;
  for (Key first = range.first; first < end; first += keys.size()) {
    keys.resize(std::min(cr::worker::BatchRows(shape.dim), end - first));
    std::iota(keys.begin(), keys.end(), first);
    rows.resize(keys.size() * shape.dim);
    Requests(table).Pull(Keys::Consecutive(first, keys.size()), rows, timeout, /*exact=*/true);
    if (!visit(keys, rows)) return;
  }
}

void ScanRange(const Table& table, cr::KeyRange range, const Table::Visitor& visit,
               OptionalTimeout timeout) {
  if (!visit) throw InvalidArgument("the visitor is empty");
  const TableState& state = Access::Of(table);
  if (state.shape.dense()) return ScanDense(internal::Pinned(table), range, visit, timeout);
  const auto rows_alone = [&](const cr::worker::RowBatch& batch) {
    return visit(batch.keys, batch.values);
  };
  internal::ThrowIfError(cr::worker::ScanPages(table, range, 0, rows_alone, timeout));
}

}  // namespace

cr::Status internal::ChangeTable(ClientState& client, Driver::Lock& lock, cr::TableId table,
                                 const cr::worker::TableChange& change) {
  const Deadline deadline = client.After({});
  CR_RETURN_IF_ERROR(
      client.AwaitOrCancel(lock, *client.node().BeforeChange(table, change), deadline));
  return client.AwaitOrCancel(lock, *client.node().ConfigureTable(table, change), deadline);
}

const std::string& Table::Name() const { return Access::Of(*this).shape.name; }

std::uint32_t Table::Dim() const { return Access::Of(*this).shape.dim; }

TableSettings Table::Settings() const {
  const TableState& table = Access::Of(*this);
  const Driver::Lock lock = table.client->driver.lock();
  return cr::worker::SettingsOf(SpecNow(table));
}

void Table::Configure(const TableChanges& changes) const {
  const TableState& table = Access::Of(*this);
  ClientState& client = *table.client;
  Driver::Lock lock = client.driver.lock();
  const auto change = internal::ValueOrThrow(cr::worker::ChangeOf(SpecNow(table), changes));
  internal::ThrowIfError(internal::ChangeTable(client, lock, table.id, change));
}

Table Table::WithPriority(int priority) const {
  const TableState& table = Access::Of(*this);
  auto state =
      std::make_shared<TableState>(TableState{table.client, table.id, table.shape, priority});
  const Driver::Lock lock = state->client->driver.lock();
  state->client->node().ExpectPriority(priority);
  return Access::Wrap<Table>(state);
}

Pending Table::Push(std::span<const Key> keys, std::span<const float> values) const {
  return Requests(*this).Write(WriteKind::kUpdate, Keys::List(keys), values);
}

Pending Table::PushRange(Key first, std::span<const float> values) const {
  const Requests requests(*this);
  return requests.Write(WriteKind::kUpdate, requests.RunOf(first, values), values);
}

Pending Table::PushRangeLent(Key first, Lent values) const {
  return Requests(*this).PushLent(first, std::move(values));
}

Pending Table::Set(std::span<const Key> keys, std::span<const float> values) const {
  return Requests(*this).Write(WriteKind::kSet, Keys::List(keys), values);
}

Pending Table::SetRange(Key first, std::span<const float> values) const {
  const Requests requests(*this);
  return requests.Write(WriteKind::kSet, requests.RunOf(first, values), values);
}

Pending Table::Erase(std::span<const Key> keys) const {
  return Requests(*this).Write(WriteKind::kErase, Keys::List(keys), {});
}

std::vector<float> Table::Pull(std::span<const Key> keys, OptionalTimeout timeout) const {
  return Requests(*this).Pull(Keys::List(keys), timeout);
}

void Table::Pull(std::span<const Key> keys, std::span<float> out, OptionalTimeout timeout) const {
  Requests(*this).Pull(Keys::List(keys), out, timeout);
}

PendingRows Table::PullAsync(std::span<const Key> keys) const {
  return Requests(*this).PullAsync(Keys::List(keys));
}

std::vector<float> Table::PullRange(Key begin, Key end, OptionalTimeout timeout) const {
  const Requests requests(*this);
  return requests.Pull(requests.RangeOf(begin, end), timeout);
}

PendingRows Table::PullRangeAsync(Key begin, Key end) const {
  const Requests requests(*this);
  return requests.PullAsync(requests.RangeOf(begin, end));
}

std::vector<float> Table::Pull(std::span<const Key> keys, MaxAge max_age,
                               OptionalTimeout timeout) const {
  return Requests(*this, max_age).Pull(Keys::List(keys), timeout);
}

void Table::Pull(std::span<const Key> keys, std::span<float> out, MaxAge max_age,
                 OptionalTimeout timeout) const {
  Requests(*this, max_age).Pull(Keys::List(keys), out, timeout);
}

PendingRows Table::PullAsync(std::span<const Key> keys, MaxAge max_age) const {
  return Requests(*this, max_age).PullAsync(Keys::List(keys));
}

std::vector<float> Table::PullRange(Key begin, Key end, MaxAge max_age,
                                    OptionalTimeout timeout) const {
  const Requests requests(*this, max_age);
  return requests.Pull(requests.RangeOf(begin, end), timeout);
}

PendingRows Table::PullRangeAsync(Key begin, Key end, MaxAge max_age) const {
  const Requests requests(*this, max_age);
  return requests.PullAsync(requests.RangeOf(begin, end));
}

PendingRows Table::PushPull(std::span<const Key> keys, std::span<const float> values) const {
  return Requests(*this).PushPull(Keys::List(keys), values);
}

PendingRows Table::PushPullRange(Key first, std::span<const float> values) const {
  const Requests requests(*this);
  return requests.PushPull(requests.RunOf(first, values), values);
}

void Table::Scan(const Visitor& visit, OptionalTimeout timeout) const {
  ScanRange(*this, cr::kAllKeys, visit, timeout);
}

void Table::Scan(Key begin, Key end, const Visitor& visit, OptionalTimeout timeout) const {
  if (begin > end) {
    throw InvalidArgument(fmt::format("the range {}:{} ends before it begins", begin, end));
  }
  if (begin < end) ScanRange(*this, {begin, end - 1}, visit, timeout);
}

}  // namespace chainring
