#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <string_view>
#include <vector>

#include <chainring/chainring.h>

#include "core/map/cluster_map.h"
#include "worker/api/row_batch.h"
#include "worker/link/op.h"

// What snapshots and exports need of a cluster, beside worker/api/admin.h. Failures are thrown as
// chainring::Error, and the client's timeout bounds each wait.
namespace cr::worker {

// The manager's map, as of now.
ClusterMap CurrentMap(const chainring::Client& client);
ClusterMap CurrentMap(const chainring::Table& table);
TableId IdOf(const chainring::Table& table);
// Throws if a chain lost acknowledged updates between the two maps, during `task`.
void CheckNoRollback(const Rollback& before, const Rollback& after, std::string_view task);

// Takes the arcs of a capture, a few of which are under way at a time.
class CaptureSink {
 public:
  virtual ~CaptureSink() = default;
  // If it comes again, what was added to that arc is void.
  virtual void Begin(ArcId arc) = 0;
  // Rows with their updater's state. A row may come twice, the same both times.
  virtual void Add(ArcId arc, TableId table, const Page& page) = 0;
  virtual void End(ArcId arc) = 0;
};
// Gives every arc as one consistent cut, with all that was acknowledged before the call, and with
// this client's earlier writes.
void CaptureArcs(const chainring::Client& client, CaptureSink& sink);

// Writes many rows in bounded memory, perhaps to tables that nobody sees until they are complete.
// Not thread-safe.
class Loader {
 public:
  // With `replace`, staged tables take the places of any that have their names.
  explicit Loader(const chainring::Client& client, bool replace = false)
      : client_(client), replace_(replace) {}
  Loader(const Loader&) = delete;
  // Has the tables dropped that were staged and not published, without waiting for that.
  ~Loader();

  // The manager publishes all of a session's staged tables together. So only one Loader of a client
  // stages at a time and the others wait here, or one would publish another's half-loaded table.
  TableId Stage(TableSpec spec);
  // Rows as a capture gave them.
  void Load(TableId table, const Page& page);
  // Sets weights outright, and erases.
  void Apply(TableId table, const RowBatch& batch);
  void Flush();
  // Flushes, and brings all staged tables into use or none. `inputs` name them by their new ids.
  void Publish(const std::vector<InputInfo>& inputs);
  // After a failure: keeps `object` alive until the writes that are still queued have ended.
  void KeepUntilWritesEnd(std::shared_ptr<void> object);

 private:
  // Runs `step`. If it fails because the staged tables went with their session, says that instead.
  template <typename Step>
  auto Explained(Step step);
  template <typename Cut>
  void Write(TableId table, Cut cut);
  void AwaitOldest();
  void BeginStaging();
  TableId StageInSession(TableSpec spec);
  void PublishStaged(const std::vector<InputInfo>& inputs);

  const chainring::Client& client_;
  const bool replace_;
  bool staging_ = false;  // This Loader has set ClientState::staging.
  bool maybe_published_ = false;
  SessionId session_{};
  std::vector<TableId> staged_;
  std::deque<std::pair<OpPtr, std::size_t>> writes_;  // With their bytes.
  std::size_t bytes_ = 0;
};

// Has the table's changes tracked from now on, and returns the number to scan for them by.
std::uint32_t BeginExport(const chainring::Table& table);
void StopTracking(const chainring::Table& table);

}  // namespace cr::worker
