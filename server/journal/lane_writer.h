#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <vector>

#include "server/cold/cold_write.h"
#include "server/journal/store_format.h"
#include "storage/delta_log.h"

namespace cr::server {

// Gathers what a lane writes in one turn: its deltas into one record of its log, its cold rows for
// the ColdStore, and the rest into batches for the Disk. Each of the three keeps its own writes in
// order, but a crash cuts them off independently. So a write that depends on another store is held
// back until that store has synced.
class LaneWriter {
 public:
  // How a change to the Disk is ordered against the deltas.
  enum class Order {
    kNone,
    kAfterEarlierDeltas,  // The change is written only once those, and their cold rows, are synced.
    kBeforeLaterDeltas,   // Those are written only once the change is synced.
    kBetweenDeltas,       // Both.
  };
  using Action = std::function<void()>;

  LaneWriter(storage::Disk& disk, storage::DeltaLog& log, std::uint64_t next_record)
      : disk_(disk), log_(log), next_record_(next_record) {}

  // The batch to add a change to, before any other call.
  storage::WriteBatch& batch(Order order);
  void PutPage(std::string key, Bytes page);

  // Layers are written once the earlier deltas are synced, and erasures once the earlier changes to
  // the Disk are. `then` may be null, and never runs after a failed write.
  void WriteCold(ColdWrite content, Action then);

  // Adds a delta to the current record. Returns the bytes that the delta adds to the log.
  std::size_t Append(storage::LoggedDelta delta, MapVersion map_version);
  void SyncLog() { record_.sync = true; }
  // Ends the record. Returns the number of the next record, where later deltas begin.
  std::uint64_t EndRecord();
  // Drops the records once all earlier changes to the Disk, which replace them, are synced.
  void DropRecordsBefore(std::uint64_t number);

  // `action` runs once everything that was added to the log, or to the Disk, is written. After a
  // failed write it never runs.
  void ThenLogged(Action action) { record_.actions.push_back(std::move(action)); }
  void ThenStored(Action action) { batch_.actions.push_back(std::move(action)); }

  void Flush();

  void OnTick(Duration elapsed);
  // How long the log or the Disk has had writes in progress with none finishing.
  Duration waited() const { return std::max(records_.waited, batches_.waited); }

  void Fail(const Status& failure) { failure_.Update(failure); }
  // Once this is set, nothing more gets written.
  const Status& failure() const { return failure_; }

 private:
  template <typename Content>
  struct Write {
    Content content;
    bool sync = false;
    // How many writes of the other queues must finish before it begins.
    std::uint64_t awaits_records = 0;
    std::uint64_t awaits_batches = 0;
    std::uint64_t awaits_cold = 0;
    std::vector<Action> actions;
  };

  // The writes to one of the stores. The counts run over the writer's life.
  template <typename Content>
  struct Queue {
    // `needs_sync` says whether the content must reach the disk by itself in time.
    void Push(Write<Content> write, bool needs_sync);
    void OnTick(Duration elapsed);
    std::uint64_t pushed() const { return finished + writes.size(); }

    std::deque<Write<Content>> writes;  // Those that have not finished.
    std::uint64_t begun = 0;
    std::uint64_t finished = 0;
    std::uint64_t synced_by = 0;       // All content so far is synced once this many have finished.
    std::optional<Duration> unsynced;  // The age of the oldest content that no sync follows.
    Duration waited{};
  };

  // Returns how many records must finish before all deltas so far are synced.
  std::uint64_t SyncEarlierDeltas();
  void EndBatch();
  // Returns the queue's next write, and counts it as begun, if it may begin.
  template <typename Content>
  Write<Content>* TakeNext(Queue<Content>& queue);
  void BeginWrites();
  template <typename Content>
  void OnWritten(Queue<Content>& queue, const Status& status);

  storage::Disk& disk_;
  storage::DeltaLog& log_;
  std::uint64_t next_record_;

  Write<storage::LogRecord> record_;
  Write<storage::WriteBatch> batch_;
  bool batch_holds_pages_ = false;
  bool batch_precedes_deltas_ = false;
  std::uint64_t batches_before_deltas_ = 0;  // The `awaits_batches` of the next record.

  Queue<storage::LogRecord> records_;
  Queue<storage::WriteBatch> batches_;
  Queue<ColdWrite> cold_;
  Status failure_;
};

}  // namespace cr::server
