#pragma once

#include <cstddef>
#include <optional>
#include <set>

#include "core/map/map_cache.h"
#include "storage/disk.h"
#include "storage/map_log.h"

namespace cr::membership {

// Holds the map in its three stages: the draft that the manager edits, the version that is being
// written, and the published version, which is durable and is the only one that peers see. No other
// class reads or writes the stored map.
class MapStore {
 public:
  explicit MapStore(storage::Disk& disk) : disk_(disk) {}

  // Publishes the stored map, if there is one, and makes it the draft.
  Status Load();
  // Forgets what was loaded. The next commit replaces all that is stored.
  void Clear();

  const MapCache& published() const { return published_; }
  // The draft has the version number of the last commit.
  const ClusterMap& draft() const { return draft_; }
  MapVersion next_version() const { return Next(draft_.version); }
  ClusterMap& Edit();
  // After Edit, a commit compares every input, of which a job may have very many. Changes that are
  // made for each chunk therefore use these two. The second adds the input if there is none.
  ClusterMap& EditAllButInputs();
  InputInfo& EditInput(InputId id);

  // While the manager is starting, nothing is committed and clients' changes are refused.
  bool starting() const { return starting_; }
  void FinishStarting() { starting_ = false; }
  // Returns OK if a client's change may be made now. `growth_bytes` is the most that the change
  // adds to the map.
  Status Admit(std::size_t growth_bytes = 0);

  bool writing() const { return update_.has_value(); }
  // Whether the draft is the published map.
  bool clean() const { return !edited_ && !writing(); }

  // Starts to store the draft as the next version, and returns true, unless the manager is starting
  // or the draft has not changed. Must not be called while writing().
  bool Commit();
  // Publishes the committed version if its write has finished, and returns whether it did.
  Result<bool> Publish();

 private:
  // Gives the draft the next version and returns its changes, unless there are none.
  std::optional<Bytes> EncodeChanges();

  storage::Disk& disk_;
  storage::MapLog log_{"manager"};
  ClusterMap draft_;
  ClusterMap committed_;
  MapCache published_;
  std::optional<Bytes> update_;
  std::optional<Status> written_;
  bool edited_ = false;
  // The inputs that may differ from the committed ones, or nothing if any may.
  std::optional<std::set<InputId>> edited_inputs_;
  bool starting_ = true;
  // An upper bound on the size of the encoded draft, not counting what servers and chains have
  // added since it was last measured.
  std::optional<std::size_t> bytes_;
  bool bytes_exact_ = false;
};

}  // namespace cr::membership
