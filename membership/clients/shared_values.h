#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "core/base/status.h"
#include "core/map/cluster_map.h"

namespace cr::pb {
class Response;
}

namespace cr::membership {

// The values that a group's workers bring to one barrier. They are not stored, because every worker
// sends its value again until the barrier has passed.
class SharedValues {
 public:
  // A worker's first value stands. A worker that joins after Seal adds none.
  Status Add(const WorkerInfo& worker, const std::string& value);
  // Returns the workers whose values are awaited.
  std::vector<const WorkerInfo*> Missing(const GroupInfo& group) const;
  // Fixes the values, so that all workers get the same. Fails if they are too large for an answer.
  Status Seal();
  void WriteTo(pb::Response& response) const;

 private:
  struct Value {
    SessionId worker{};
    std::string bytes;
  };

  std::map<std::uint32_t, Value> by_rank_;
  bool sealed_ = false;
};

}  // namespace cr::membership
