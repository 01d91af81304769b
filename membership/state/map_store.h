#pragma once

#include <cstddef>
#include <optional>

#include "core/map/map_cache.h"
#include "storage/disk.h"
#include "storage/map_log.h"

namespace cr::membership {

// The map in its three stages: the draft that the manager edits, the version that is being stored,
// and the published one, which is durable and is all that peers see. Nothing else touches the
// store.
class Ledger {
 public:
  explicit Ledger(storage::Disk& disk) : disk_(disk) {}

  // Publishes the stored map, if there is one, and makes it the draft.
  Status Load();
  // Forgets what was loaded. The next commit replaces all that is stored.
  void Clear();

  const MapCache& published() const { return published_; }
  // Its version is that of the last commit.
  const ClusterMap& draft() const { return draft_; }
  MapVersion next_version() const { return Next(draft_.version); }
  ClusterMap& Edit();

  // Nothing is committed before Thaw, and clients' changes are put off.
  bool frozen() const { return frozen_; }
  void Thaw() { frozen_ = false; }
  // Whether a client's change may be made now. `growth_bytes` is the most that it adds to the map.
  Status Admit(std::size_t growth_bytes = 0);

  bool writing() const { return update_.has_value(); }
  // Whether the draft is the published map.
  bool clean() const { return !edited_ && !writing(); }

  // Starts to store the draft as the next version, unless it is frozen or has not changed. Says
  // whether it did. Not while writing().
  bool Commit();
  // Publishes that version if the store is done with it, and says whether it did.
  Result<bool> Publish();

 private:
  storage::Disk& disk_;
  storage::MapLog log_{"manager"};
  ClusterMap draft_;
  ClusterMap committed_;
  MapCache published_;
  std::optional<Bytes> update_;
  std::optional<Status> written_;
  bool edited_ = false;
  bool frozen_ = true;
  // At least the size of the encoded draft, leaving aside what servers and chains have added since
  // it was last measured.
  std::optional<std::size_t> bytes_;
  bool bytes_exact_ = false;
};

}  // namespace cr::membership
