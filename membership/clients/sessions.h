#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "membership/clients/barriers.h"
#include "membership/clients/session_watch.h"
#include "membership/state/map_store.h"

namespace cr::membership {

// Maintains the draft's sessions and groups. core/proto/manager.proto describes each request. A
// request that fails changes nothing.
class Sessions {
 public:
  struct OpenRequest {
    SessionId session{};
    std::string label;
    Duration timeout{};
    std::string group;  // Empty if the session joins no group.
    std::uint32_t size = 0;
    std::optional<std::uint32_t> rank;
  };

  Sessions(MapStore& map_store, SessionWatch& watch, Barriers& barriers)
      : map_store_(map_store), watch_(watch), barriers_(barriers) {}

  // Starts to watch the draft's sessions, each with a fresh timeout.
  void Start();

  Status Open(const OpenRequest& request);
  Status Close(SessionId session, bool unfinished);
  Status UseTable(SessionId session, TableId table);
  // Ignores a `request` that a later one has overtaken.
  Status Suspend(SessionId session, std::uint64_t request, bool suspended, Iteration iteration);
  // Refuses a request to configure the table if a later one has overtaken it. A duplicate that
  // arrives late, on an abandoned connection, would otherwise bring back an old rate.
  Status CheckInOrder(SessionId session, std::uint64_t request, TableId table);
  // Returns OK if the session is open and belongs to a group.
  Status CheckWorker(SessionId session) const;

  // Ends the sessions that the polls up to `answered` show to be silent.
  void Expire(PollNumber answered);
  // Ends every session, as a rollback requires.
  void EndAll();
  std::uint64_t expired() const { return expired_; }

 private:
  const ClusterMap& map() const { return map_store_.draft(); }
  GroupId GroupNamed(std::string_view name) const;
  Result<WorkerInfo> AssignRank(const OpenRequest& request, const GroupInfo& group) const;
  // Returns the iteration at which a worker starts if it joins late or resumes.
  Result<Iteration> StartIteration(const GroupInfo& group) const;
  const TableSpec* SequentialTable(const GroupInfo& group) const;
  // Whether none of the group's workers is connected, so that the group will probably end soon.
  bool Abandoned(const GroupInfo& group) const;
  void End(SessionId session, bool unfinished);
  // Fails a group that has lost a rank and uses a sequential table, whose sums would otherwise go
  // on without that rank.
  void FailIfSequentialAndShort(GroupInfo& group) const;

  MapStore& map_store_;
  SessionWatch& watch_;
  Barriers& barriers_;
  std::uint64_t expired_ = 0;
};

}  // namespace cr::membership
