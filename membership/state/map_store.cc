#include "membership/state/map_store.h"

#include <utility>

#include "core/base/limits.h"
#include "membership/state/map_validation.h"

namespace cr::membership {
namespace {

// Clients may fill only half of a frame's header. The other half is reserved for servers and
// chains, whose changes cannot be refused.
constexpr std::size_t kMapBytesMax = kHeaderBytesMax / 2;

}  // namespace

Status MapStore::Load() {
  Result<MapCache> stored = log_.Load(disk_);
  if (!stored.ok()) return stored.status();
  CR_RETURN_IF_ERROR(CheckAdoptable(stored->map()));
  published_ = *std::move(stored);
  committed_ = published_.map();
  draft_ = committed_;
  return Ok();
}

void MapStore::Clear() {
  published_ = {};
  committed_ = {};
  draft_ = {};
}

ClusterMap& MapStore::Edit() {
  edited_ = true;
  bytes_exact_ = false;
  return draft_;
}

Status MapStore::Admit(std::size_t growth_bytes) {
  if (starting_)
    return Fail(Code::kUnavailable, "the manager is starting, and waits for its servers");
  if (growth_bytes == 0) return Ok();
  if (!bytes_ || (*bytes_ + growth_bytes > kMapBytesMax && !bytes_exact_)) {
    bytes_ = EncodeUpdate({}, draft_).size();
    bytes_exact_ = true;
  }
  if (*bytes_ + growth_bytes > kMapBytesMax) {
    return Fail(Code::kResourceExhausted,
                "the cluster map is full at {} MiB; drop tables or attributes, or close clients",
                kMapBytesMax / kMiB);
  }
  *bytes_ += growth_bytes;
  bytes_exact_ = false;
  return Ok();
}

bool MapStore::Commit() {
  CR_CHECK(!writing());
  if (starting_ || !std::exchange(edited_, false) || draft_ == committed_) return false;
  draft_.version = next_version();
  update_ = EncodeUpdate(committed_, draft_);
  // The update is checked before it is stored, since an invalid map could not be loaded again.
  const Result<MapChanges> changes = ApplyUpdate(*update_, committed_);
  CR_CHECK(changes.ok() && changes->applied);

  storage::WriteBatch batch;
  batch.sync = true;
  log_.Append(committed_, *update_, batch);
  disk_.Write(std::move(batch), [this](const Status& status) { written_ = status; });
  return true;
}

Result<bool> MapStore::Publish() {
  if (!written_) return false;
  CR_RETURN_IF_ERROR(*written_);
  const Result<MapChanges> changes = published_.Apply(*update_);
  CR_CHECK(changes.ok() && changes->applied);
  written_.reset();
  update_.reset();
  return true;
}

}  // namespace cr::membership
