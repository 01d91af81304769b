#include "membership/clients/shared_values.h"

#include "core/base/limits.h"
#include "core/proto/manager.pb.h"

namespace cr::membership {
namespace {

// The SDK takes 64 KiB, and puts a few bytes before them.
constexpr std::size_t kSharedValueBytesMax = 65 * kKiB;
constexpr std::size_t kSharedBytesInAllMax = 16 * kMiB;

}  // namespace

Status SharedValues::Add(const WorkerInfo& worker, const std::string& value) {
  if (value.size() > kSharedValueBytesMax) {
    return Fail(Code::kInvalidArgument, "a value of {} bytes is too large to share", value.size());
  }
  if (sealed_) return Ok();
  Value& known = by_rank_[worker.rank];
  if (known.worker != worker.session) known = {worker.session, value};
  return Ok();
}

std::vector<const WorkerInfo*> SharedValues::Missing(const GroupInfo& group) const {
  std::vector<const WorkerInfo*> missing;
  if (sealed_) return missing;
  for (const WorkerInfo& worker : group.workers) {
    const auto value = by_rank_.find(worker.rank);
    const bool given = value != by_rank_.end() && value->second.worker == worker.session;
    if (!given && !worker.suspended) missing.push_back(&worker);
  }
  return missing;
}

Status SharedValues::Seal() {
  sealed_ = true;
  std::size_t bytes = 0;
  for (const auto& [rank, value] : by_rank_) bytes += value.bytes.size();
  if (bytes <= kSharedBytesInAllMax) return Ok();
  return Fail(Code::kResourceExhausted,
              "the group's values take {} bytes, over the limit of {}; pass a barrier, and share "
              "them through a table",
              bytes, kSharedBytesInAllMax);
}

void SharedValues::WriteTo(pb::Response& response) const {
  for (const auto& [rank, value] : by_rank_) {
    pb::Response::Shared& shared = *response.add_shared();
    shared.set_rank(rank);
    shared.set_value(value.bytes);
  }
}

}  // namespace cr::membership
