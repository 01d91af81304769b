#include "membership/servers/provenance.h"

#include <algorithm>
#include <vector>

#include "core/base/probe.h"
#include "core/proto/manager.pb.h"
#include "membership/state/plurals.h"

namespace cr::membership {
namespace {

Status OldCopy(Code code, ServerId id, const ServerInfo& listed, std::string_view evidence) {
  Reached(Probe::kCopyOfFolderRefused);
  return Fail(
      code,
      "this folder is a copy or an old backup of that of server {}, last seen at {}: it {}; "
      "start the original, or use an empty --dir, or --from-backup if this is all that is "
      "left",
      Raw(id), listed.address, evidence);
}

}  // namespace

Holdings::Holdings(const pb::Holdings& in) : others_lossless_(in.others_whole()) {
  for (const pb::Holdings::Arc& arc : in.arcs()) {
    listed_[ArcId{arc.arc()}] = {arc.complete(),
                                 arc.whole(),
                                 {Epoch{arc.birth()}, DeltaIndex{arc.index()}},
                                 {Epoch{arc.committed_birth()}, DeltaIndex{arc.committed_index()}},
                                 arc.on_disk_only()};
  }
}

Holding Holdings::Of(ArcId arc) const {
  const auto found = listed_.find(arc);
  return found == listed_.end() ? Holding{true, others_lossless_} : found->second;
}

bool Continues(const pb::Register& lane, const ServerInfo& listed) {
  return StartId{lane.start()} == listed.start || lane.from_backup() ||
         std::ranges::find(lane.earlier_starts(), Raw(listed.start)) != lane.earlier_starts().end();
}

Status CheckNotAnOldCopy(const pb::Register& lane, ServerId id, const ClusterMap& map,
                         const CommitMarks& marks) {
  const ServerInfo& listed = *map.Find(id);
  if (!Continues(lane, listed))
    return OldCopy(Code::kAborted, id, listed, "is not the one that last started");
  const Holdings loaded(lane.loaded());
  std::vector<ArcId> behind;
  for (std::uint32_t number = 0; number < map.chains.size(); ++number) {
    const ArcId arc{number};
    const Member* member = map.chain(arc).Find(id);
    const Holding holding = loaded.Of(arc);
    if (member != nullptr && member->in_sync && holding.complete && holding.lossless &&
        holding.position < marks.Of(arc)) {
      behind.push_back(arc);
    }
  }
  if (behind.empty()) return Ok();
  return OldCopy(Code::kAlreadyExists, id, listed,
                 "lacks acknowledged updates of " + Named("arc", behind));
}

}  // namespace cr::membership
