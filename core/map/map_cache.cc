#include "core/map/map_cache.h"

#include <algorithm>

#include "core/base/limits.h"

namespace cr {
namespace {

constexpr std::size_t kStepsMax = 64;
constexpr std::size_t kStepBytesMax = kMiB;

}  // namespace

Result<MapChanges> MapCache::Apply(const Bytes& update) {
  const MapVersion from = map_.version;
  Result<MapChanges> changes = ApplyUpdate(update, map_);
  if (!changes.ok() || !changes->applied) return changes;

  // The update is copied, since a slice would pin the buffer that it was received in.
  steps_.push_back({from, map_.version, Bytes::Copy(update.span())});
  step_bytes_ += update.size();
  while (steps_.size() > kStepsMax || (steps_.size() > 1 && step_bytes_ > kStepBytesMax)) {
    step_bytes_ -= steps_.front().update.size();
    steps_.pop_front();
  }
  return changes;
}

void MapCache::SendSince(MapVersion have, ConnectionId connection, Network& network) const {
  if (have >= map_.version) return;
  const auto send = [&](MapVersion version, const Bytes& update) {
    network.Send(connection, {FrameType::kMapUpdate, version, std::string(update.text())});
  };
  auto step =
      std::find_if(steps_.begin(), steps_.end(), [&](const Step& s) { return s.from == have; });
  if (have == MapVersion{} || step == steps_.end()) {
    send(map_.version, EncodeUpdate({}, map_));
    return;
  }
  for (; step != steps_.end(); ++step) send(step->to, step->update);
}

}  // namespace cr
