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
  edited_inputs_.reset();
  return EditAllButInputs();
}

InputInfo& MapStore::EditInput(InputId id) {
  if (edited_inputs_) edited_inputs_->insert(id);
  return EditAllButInputs().inputs[id];
}

ClusterMap& MapStore::EditAllButInputs() {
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

std::optional<Bytes> MapStore::EncodeChanges() {
  using Inputs = std::map<InputId, InputInfo>;
  const std::optional<std::set<InputId>> edited =
      std::exchange(edited_inputs_, std::set<InputId>());
  const auto leave_only_edited = [&](Inputs& inputs) {
    Inputs few;
    for (const InputId id : *edited) {
      if (const auto found = inputs.find(id); found != inputs.end()) few.insert(*found);
    }
    return std::exchange(inputs, std::move(few));
  };
  Inputs of_draft = edited ? leave_only_edited(draft_.inputs) : Inputs();
  Inputs of_committed = edited ? leave_only_edited(committed_.inputs) : Inputs();
  std::optional<Bytes> update;
  if (draft_ != committed_) {
    draft_.version = next_version();
    update = EncodeUpdate(committed_, draft_);
  }
  if (edited) {
    draft_.inputs = std::move(of_draft);
    committed_.inputs = std::move(of_committed);
  }
  return update;
}

bool MapStore::Commit() {
  CR_CHECK(!writing());
  if (starting_ || !std::exchange(edited_, false)) return false;
  update_ = EncodeChanges();
  if (!update_) return false;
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
