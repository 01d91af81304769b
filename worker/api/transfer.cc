#include "worker/api/transfer.h"

#include <algorithm>

#include "worker/api/sdk_state.h"

namespace cr::worker {
namespace {

using chainring::internal::Access;
using chainring::internal::ClientState;
using chainring::internal::Deadline;
using chainring::internal::TableState;
using chainring::internal::ThrowIfError;
using chainring::internal::ValueOrThrow;

// A head keeps the old values of rows that change under a capture, so few are open at a time.
constexpr std::size_t kCapturesAtOnce = 4;
constexpr int kRestartsMax = 32;
constexpr std::size_t kLoadBytesMax = 32 * kMiB;
constexpr std::size_t kLoadSliceBytes = 4 * kKiB;  // Counted for each, beyond its payload.

const TableSpec& SpecOf(ClientState& state, TableId table) {
  ThrowIfError(state.node().plain().ended());
  const TableSpec* spec = state.node().map().Find(table);
  if (spec == nullptr) ThrowIfError(TableGone());
  return *spec;
}

ClusterMap SyncedMap(ClientState& state) {
  Driver::Lock lock = state.driver.lock();
  state.Call(lock, *state.node().manager().Sync(), state.After({}));
  return state.node().map();
}

// The arcs that are being captured, each with one page asked for.
class Captures {
 public:
  Captures(ClientState& state, CaptureSink& sink) : state_(state), sink_(sink) {}

  ~Captures() {
    Driver::Lock lock = state_.driver.lock();
    for (const Cursor& cursor : open_) state_.node().Cancel(*cursor.op);
    state_.driver.Kick(lock);
  }

  std::size_t size() const { return open_.size(); }

  void Open(ArcId arc, int restarts = 0) {
    sink_.Begin(arc);
    Driver::Lock lock = state_.driver.lock();
    Ask(lock, {arc, restarts, state_.node().NewCaptureId(), 0});
  }

  // Takes one answer: any, because a capture that is left waiting for another's is soon lost.
  void Step() {
    Driver::Lock lock = state_.driver.lock();
    const auto answered = [&] {
      return std::find_if(open_.begin(), open_.end(), [](const Cursor& c) { return c.op->done; });
    };
    const Cursor& oldest = open_.front();
    const auto ready = [&] { return answered() != open_.end(); };
    if (!state_.driver.Wait(lock, ready, oldest.deadline.end)) {
      ThrowIfError(oldest.deadline.Missed(state_.node().Explain(*oldest.op)));
    }
    const Cursor cursor = *answered();
    open_.erase(answered());
    const ReadOp& op = *cursor.op;
    ThrowIfError(op.status);
    // The next page travels while this one is stored.
    if (op.page_rows > 0) Ask(lock, {cursor.arc, cursor.restarts, cursor.id, cursor.page + 1});
    lock.unlock();
    if (op.page_rows > 0) return sink_.Add(cursor.arc, op.page_table, op.AsPage());
    if (!op.restart) return sink_.End(cursor.arc);
    if (cursor.restarts == kRestartsMax) {
      throw chainring::Error(fmt::format(
          "arc {} had to be begun again {} times: its head keeps changing, a server is over its "
          "--memory-limit, or its rows are stored too slowly",
          Raw(cursor.arc), kRestartsMax));
    }
    Open(cursor.arc, cursor.restarts + 1);
  }

 private:
  struct Cursor {
    ArcId arc;
    int restarts;
    std::uint64_t id;
    std::uint64_t page;
    ReadPtr op;
    Deadline deadline{chainring::Seconds{0}};
  };

  void Ask(Driver::Lock& lock, Cursor cursor) {
    cursor.op = state_.node().CapturePage(cursor.arc, cursor.id, cursor.page);
    cursor.deadline = state_.After({});
    open_.push_back(std::move(cursor));
    state_.driver.Kick(lock);
  }

  ClientState& state_;
  CaptureSink& sink_;
  std::vector<Cursor> open_;  // In the order asked.
};

}  // namespace

ClusterMap CurrentMap(const chainring::Client& client) { return SyncedMap(*Access::Of(client)); }

ClusterMap CurrentMap(const chainring::Table& table) {
  return SyncedMap(*Access::Of(table).client);
}

TableId IdOf(const chainring::Table& table) { return Access::Of(table).id; }

void CheckNoRollback(const Rollback& before, const Rollback& after, std::string_view task) {
  if (before == after) return;
  ThrowIfError(Fail(Code::kDataLoss,
                    "arc {} lost all of its copies and was rolled back during the {}; run it again",
                    Raw(after.arc), task));
}

void CaptureArcs(const chainring::Client& client, CaptureSink& sink) {
  {
    ClientState& state = *Access::Of(client);
    Driver::Lock lock = state.driver.lock();
    state.Call(lock, *state.node().BeforeCapture(), state.After({}));
  }
  // With the newest map, no deposed head can answer from rows that are out of date.
  const std::uint32_t arcs = CurrentMap(client).settings().arcs;
  Captures captures(*Access::Of(client), sink);
  for (std::uint32_t next = 0; next < arcs || captures.size() > 0; captures.Step()) {
    while (next < arcs && captures.size() < kCapturesAtOnce) captures.Open(ArcId{next++});
  }
}

template <typename Step>
auto Loader::Explained(Step step) {
  try {
    return step();
  } catch (const chainring::Error&) {
    ClientState& state = *Access::Of(client_);
    const Driver::Lock lock = state.driver.lock();
    const Session& session = state.node().plain();
    if (session_ == SessionId{} || session.id() == session_) throw;
    if (!session.ended().ok() && session.ended() != session.TimedOut())
      ThrowIfError(session.ended());
    throw chainring::SessionEnded(fmt::format(
        "this process was paused or cut off for more than its session timeout of {:g} s, so the "
        "cluster ended its session and dropped the half-loaded tables; run it again",
        std::chrono::duration<double>(session.timeout()).count()));
  }
}

TableId Loader::Stage(TableSpec spec) {
  return Explained([&] { return StageInSession(std::move(spec)); });
}

Loader::~Loader() {
  if (!staging_) return;
  ClientState& state = *Access::Of(client_);
  Driver::Lock lock = state.driver.lock();
  // A table that may have come into use must not be dropped by its id. If it is still staged, the
  // next Loader or the end of the session drops it.
  if (!maybe_published_) {
    for (const TableId table : staged_) state.node().manager().DropTable(table);
  }
  state.staging = false;
  state.driver.Kick(lock);
}

void Loader::BeginStaging() {
  ClientState& state = *Access::Of(client_);
  Driver::Lock lock = state.driver.lock();
  const Deadline deadline = state.After({});
  const auto vacant = [&] { return !state.staging || !state.node().plain().ended().ok(); };
  if (!staging_ && (!state.driver.Wait(lock, vacant, deadline.end) || state.staging)) {
    ThrowIfError(state.node().plain().ended());
    ThrowIfError(deadline.Missed("another restore or import of this client is creating tables"));
  }
  staging_ = state.staging = true;
  const OpPtr opening = state.node().OpenPlain();
  ThrowIfError(state.Await(lock, *opening, state.After({})));
  session_ = state.node().plain().id();
  if (session_ == SessionId{}) throw chainring::SessionEnded("the session ended as it began");

  // An earlier Loader whose request timed out may have left a staged table. That table would be
  // published along with these, or lend its rows to one of the same name.
  state.Call(lock, *state.node().manager().Sync(), state.After({}));
  std::vector<TableId> leftovers;
  for (const auto& [id, table] : state.node().map().tables) {
    if (table.spec.staged_by == session_) leftovers.push_back(id);
  }
  for (const TableId table : leftovers) {
    state.Call(lock, *state.node().manager().DropTable(table), state.After({}));
  }
}

TableId Loader::StageInSession(TableSpec spec) {
  if (session_ == SessionId{}) BeginStaging();
  ClientState& state = *Access::Of(client_);
  Driver::Lock lock = state.driver.lock();
  spec.staged_by = session_;
  spec.exports = {};
  const ManagerPtr op = state.node().manager().CreateTable(spec, replace_);
  state.Call(lock, *op, state.After({}));
  return staged_.emplace_back(op->table);
}

template <typename Cut>
void Loader::Write(TableId table, Cut cut) {
  ClientState& state = *Access::Of(client_);
  Driver::Lock lock = state.driver.lock();
  const Shape shape(SpecOf(state, table));
  const std::shared_ptr<const Layout> layout = state.node().layout();
  lock.unlock();
  WriteBatch batch = ValueOrThrow(cut(shape, *layout));
  std::size_t bytes = 0;
  for (const Slice& slice : batch.slices) bytes += slice.bytes() + kLoadSliceBytes;
  lock.lock();
  writes_.emplace_back(state.node().Write(table, std::move(batch)), bytes);
  writes_.back().first->observed = true;
  state.driver.Kick(lock);
  lock.unlock();
  bytes_ += bytes;
  while (bytes_ > kLoadBytesMax) AwaitOldest();
}

void Loader::AwaitOldest() {
  ClientState& state = *Access::Of(client_);
  const Op& op = *writes_.front().first;
  Driver::Lock lock = state.driver.lock();
  ThrowIfError(state.Await(lock, op, state.After({})));
  bytes_ -= writes_.front().second;
  writes_.pop_front();
}

void Loader::Load(TableId table, const Page& page) {
  Explained([&] {
    Write(table, [&](const Shape& shape, const Layout& layout) {
      return CutLoad(shape, layout, page.keys(), page.values(), page.width);
    });
  });
}

void Loader::Apply(TableId table, const RowBatch& batch) {
  const auto write = [&](WriteKind kind, std::span<const Key> keys, std::span<const float> values) {
    if (keys.empty()) return;
    Write(table, [&](const Shape& shape, const Layout& layout) {
      return CutWrite(shape, layout, kind, Keys::List(keys), values);
    });
  };
  Explained([&] {
    write(WriteKind::kErase, batch.erased, {});
    write(WriteKind::kSet, batch.keys, batch.values);
  });
}

void Loader::Flush() {
  Explained([&] {
    while (!writes_.empty()) AwaitOldest();
  });
}

void Loader::Publish(const std::vector<InputInfo>& inputs) {
  Flush();
  if (!staged_.empty()) Explained([&] { PublishStaged(inputs); });
}

void Loader::PublishStaged(const std::vector<InputInfo>& inputs) {
  ClientState& state = *Access::Of(client_);
  Driver::Lock lock = state.driver.lock();
  // The caller's earlier calls on a table come before the table is replaced.
  for (const TableId table : staged_) {
    const TableId replaced = state.node().map().TableNamed(SpecOf(state, table).name);
    if (replace_) state.Call(lock, *state.node().BeforeDrop(replaced), state.After({}));
  }
  maybe_published_ = true;
  try {
    state.Call(lock, *state.node().manager().PublishTables(session_, inputs, replace_),
               state.After({}));
  } catch (const chainring::InvalidArgument&) {
    maybe_published_ = false;  // The manager refused, as it does if a name was taken meanwhile.
    throw;
  } catch (const chainring::Timeout& error) {
    throw chainring::Timeout(
        fmt::format("{}; all rows were loaded, and `table list` shows whether they came into use",
                    error.what()));
  } catch (const chainring::SessionEnded&) {
    // The session may have ended after the manager did as asked, and before this process heard so.
    const TableSpec* spec = state.node().map().Find(staged_.front());
    if (spec == nullptr || spec->staged()) throw;
  }
  for (const TableId table : std::exchange(staged_, {})) SpecOf(state, table);
}

void Loader::KeepUntilWritesEnd(std::shared_ptr<void> object) {
  using chainring::internal::Operation;
  for (const auto& [write, bytes] : writes_) {
    Access::Wrap<chainring::Pending>(
        std::make_shared<Operation>(Operation{Access::Of(client_), write}))
        .Then([object](const std::exception_ptr&) {});
  }
  object.reset();
}

std::uint32_t BeginExport(const chainring::Table& table) {
  const TableState& of = Access::Of(table);
  ClientState& state = *of.client;
  Driver::Lock lock = state.driver.lock();
  const std::uint32_t number = SpecOf(state, of.id).exports.last + 1;
  state.Call(lock, *state.node().manager().BeginExport(of.id, number), state.After({}));
  // Another export may have raised it further.
  return SpecOf(state, of.id).exports.last;
}

void StopTracking(const chainring::Table& table) {
  const TableState& of = Access::Of(table);
  ClientState& state = *of.client;
  Driver::Lock lock = state.driver.lock();
  state.Call(lock, *state.node().manager().BeginExport(of.id, 0), state.After({}));
}

}  // namespace cr::worker
