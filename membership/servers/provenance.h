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

// These checks tell a server's own folder from an old copy of it, which the server itself cannot.
namespace cr::membership {

// The replicas that one lane, or an entire server, reports having.
class Holdings {
 public:
  Holdings() = default;
  explicit Holdings(const pb::Holdings& in);

  Holding Of(ArcId arc) const;
  const std::map<ArcId, Holding>& listed() const { return listed_; }

 private:
  std::map<ArcId, Holding> listed_;
  bool others_lossless_ = false;
};

// Whether the folder is that of the listed server's last start, or an operator vouches for it.
bool Continues(const pb::Register& lane, const ServerInfo& listed);

// Checks a new start of a listed server. Fails with kAborted if the folder has missed a start.
// Fails with kAlreadyExists, which tells the folder that it is surely a copy, if it claims to be
// lossless yet lacks a delta that committed with its acknowledgement.
Status CheckNotAnOldCopy(const pb::Register& lane, ServerId id, const ClusterMap& map,
                         const CommitMarks& marks);

}  // namespace cr::membership
