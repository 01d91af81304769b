#include "server/journal/lane_writer.h"

#include "storage/log_file.h"

namespace cr::server {
namespace {

// Under `log`, a loss of power takes at most a second's updates. Half of that second is left for
// the sync itself.
constexpr Duration kUnsyncedMax = std::chrono::milliseconds(500);

}  // namespace

template <typename Content>
void LaneWriter::Queue<Content>::Push(Write<Content> write, bool needs_sync) {
  if (write.sync) {
    unsynced.reset();
    synced_by = pushed() + 1;
  } else if (needs_sync) {
    unsynced = unsynced.value_or(Duration{});
  }
  writes.push_back(std::move(write));
}

template <typename Content>
void LaneWriter::Queue<Content>::OnTick(Duration elapsed) {
  waited = begun > finished ? waited + elapsed : Duration{};
  if (unsynced) *unsynced += elapsed;
}

storage::WriteBatch& LaneWriter::batch(Order order) {
  if (batch_holds_pages_) EndBatch();
  if (order == Order::kAfterEarlierDeltas || order == Order::kBetweenDeltas) {
    batch_.awaits_records = SyncEarlierDeltas();
    batch_.awaits_cold = cold_.pushed();
  }
  if (order == Order::kBeforeLaterDeltas || order == Order::kBetweenDeltas) {
    batch_precedes_deltas_ = batch_.content.sync = true;
  }
  return batch_.content;
}

std::uint64_t LaneWriter::SyncEarlierDeltas() {
  if (records_.unsynced || !record_.content.deltas.empty()) SyncLog();
  EndRecord();
  return records_.synced_by;
}

void LaneWriter::WriteCold(ColdWrite content, Action then) {
  Write<ColdWrite> write;
  if (!content.layers.empty()) write.awaits_records = SyncEarlierDeltas();
  if (!content.erases.empty()) {
    batch(Order::kNone).sync = true;
    EndBatch();
    write.awaits_batches = batches_.pushed();
  }
  write.content = std::move(content);
  if (then) write.actions.push_back(std::move(then));
  cold_.Push(std::move(write), /*needs_sync=*/false);
}

// Pages need no order against the deltas, since nothing reads a page that no manifest names. They
// get batches of their own, which the Disk need not write twice.
void LaneWriter::PutPage(std::string key, Bytes page) {
  if (!batch_holds_pages_) EndBatch();
  batch_holds_pages_ = true;
  batch_.content.puts.push_back({storage::Space::kPages, std::move(key), {std::move(page)}});
}

std::size_t LaneWriter::Append(storage::LoggedDelta delta, MapVersion map_version) {
  CR_CHECK(delta.body.size() % kAlignment == 0);
  if (batch_precedes_deltas_) EndBatch();
  const std::size_t bytes = storage::StoredBytes(delta);
  record_.awaits_batches = batches_before_deltas_;
  record_.content.map_version = map_version;
  record_.content.deltas.push_back(std::move(delta));
  return bytes;
}

std::uint64_t LaneWriter::EndRecord() {
  const bool empty = record_.content.deltas.empty();
  if (!empty || record_.sync || !record_.actions.empty()) {
    records_.Push(std::exchange(record_, {}), !empty);
  }
  return empty ? next_record_ : ++next_record_;
}

void LaneWriter::EndBatch() {
  const bool empty = batch_.content.empty();
  if (empty && batch_.actions.empty()) return;
  batch_.sync = batch_.content.sync;
  // Pages need no sync of their own: the manifest that names them brings one.
  const bool only_pages = std::exchange(batch_holds_pages_, false);
  batches_.Push(std::exchange(batch_, {}), !empty && !only_pages);
  if (std::exchange(batch_precedes_deltas_, false)) batches_before_deltas_ = batches_.pushed();
}

void LaneWriter::DropRecordsBefore(std::uint64_t number) {
  batch(Order::kAfterEarlierDeltas).sync = true;
  ThenStored([this, number] { log_.DropBefore(number); });
}

void LaneWriter::OnTick(Duration elapsed) {
  records_.OnTick(elapsed);
  batches_.OnTick(elapsed);
  if (records_.unsynced >= kUnsyncedMax) SyncLog();
  if (batches_.unsynced >= kUnsyncedMax) batch(Order::kNone).sync = true;
}

void LaneWriter::Flush() {
  EndBatch();
  // An action may stand for a delta that is held with no record, which keeps the same order.
  if (!record_.actions.empty()) record_.awaits_batches = batches_before_deltas_;
  EndRecord();
  BeginWrites();
}

template <typename Content>
LaneWriter::Write<Content>* LaneWriter::TakeNext(Queue<Content>& queue) {
  if (queue.begun == queue.pushed()) return nullptr;
  Write<Content>& write = queue.writes[queue.begun - queue.finished];
  if (write.awaits_records > records_.finished || write.awaits_batches > batches_.finished ||
      write.awaits_cold > cold_.finished) {
    return nullptr;
  }
  ++queue.begun;
  return &write;
}

void LaneWriter::BeginWrites() {
  if (!failure_.ok()) return;
  while (Write<storage::LogRecord>* write = TakeNext(records_)) {
    log_.Append(std::move(write->content), write->sync,
                [this](const Status& status) { OnWritten(records_, status); });
  }
  while (Write<storage::WriteBatch>* write = TakeNext(batches_)) {
    disk_.Write(std::move(write->content),
                [this](const Status& status) { OnWritten(batches_, status); });
  }
  // These go one at a time, since a write that outlasted a failed one would hide the gap.
  Write<ColdWrite>* const write = cold_.begun == cold_.finished ? TakeNext(cold_) : nullptr;
  if (write == nullptr) return;
  const auto status = std::make_shared<Status>();
  disk_.RunInBackground(
      storage::Job::kColdWrite,
      [status, store = disk_.cold(), content = std::move(write->content)] {
        *status = server::WriteCold(*store, content);
        return false;
      },
      [this, status] { OnWritten(cold_, *status); });
}

template <typename Content>
void LaneWriter::OnWritten(Queue<Content>& queue, const Status& status) {
  const std::vector<Action> actions = std::move(queue.writes.front().actions);
  queue.writes.pop_front();
  ++queue.finished;
  queue.waited = {};
  Fail(status);
  if (!failure_.ok()) return;
  for (const Action& action : actions) action();
  BeginWrites();
}

}  // namespace cr::server
