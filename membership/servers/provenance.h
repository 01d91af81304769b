#pragma once

#include <map>

#include "core/base/status.h"
#include "core/map/cluster_map.h"
#include "membership/servers/commit_marks.h"
#include "membership/servers/revival.h"

namespace cr::pb {
class Holdings;
class Register;
}  // namespace cr::pb

// Tells a server's own folder from an old copy of it, which looks the same from inside.
namespace cr::membership {

// What one lane, or a whole server, says that it has.
class Holdings {
 public:
  Holdings() = default;
  explicit Holdings(const pb::Holdings& in);

  Holding Of(ArcId arc) const;
  const std::map<ArcId, Holding>& listed() const { return listed_; }

 private:
  std::map<ArcId, Holding> listed_;
  bool others_whole_ = false;
};

// Whether the folder is that of the listed server's last start, or an operator vouches for it.
bool Continues(const pb::Register& lane, const ServerInfo& listed);

// For a new start of a listed server: refuses a folder that has missed a start, or that claims to
// have all that it acknowledged and lacks a delta which committed with its acknowledgement. The
// first is kAborted. The second is kAlreadyExists, which tells a folder that it is surely a copy.
Status CheckNotAnOldCopy(const pb::Register& lane, ServerId id, const ClusterMap& map,
                         const CommitMarks& marks);

}  // namespace cr::membership
