#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "membership/clients/barriers.h"
#include "membership/clients/session_watch.h"
#include "membership/state/map_store.h"

namespace cr::membership {

// Keeps the draft's sessions and groups. Each request is as core/proto/manager.proto describes it,
// and changes nothing if it fails.
class Sessions {
 public:
  struct Opening {
    SessionId session{};
    std::string label;
    Duration timeout{};
    std::string group;  // Empty for none.
    std::uint32_t size = 0;
    std::optional<std::uint32_t> rank;
  };

  Sessions(Ledger& ledger, SessionWatch& watch, Barriers& barriers)
      : ledger_(ledger), watch_(watch), barriers_(barriers) {}

  // Watches the sessions of the draft, each with a fresh timeout.
  void Start();

  Status Open(const Opening& opening);
  Status Close(SessionId session, bool unfinished);
  Status UseTable(SessionId session, TableId table);
  // Passes over a `request` that a later one has overtaken.
  Status Suspend(SessionId session, std::uint64_t request, bool suspended, Iteration iteration);
  // Refuses a request to configure the table that a later one has overtaken. A copy that comes
  // late, on a connection that its client has given up, would otherwise bring back an old rate.
  Status CheckInOrder(SessionId session, std::uint64_t request, TableId table);
  // OK if it is a worker's.
  Status CheckWorker(SessionId session) const;

  // Ends those that the polls up to `answered` show to be silent.
  void Expire(PollNumber answered);
  // For a rollback.
  void EndAll();
  std::uint64_t expired() const { return expired_; }

 private:
  const ClusterMap& map() const { return ledger_.draft(); }
  GroupId GroupNamed(std::string_view name) const;
  Result<WorkerInfo> Seat(const Opening& opening, const GroupInfo& group) const;
  // Where a worker that joins late, or resumes, starts.
  Result<Iteration> Slowest(const GroupInfo& group) const;
  const TableSpec* SequentialTable(const GroupInfo& group) const;
  // Whether none of its workers' clients is connected, so that it will probably soon end.
  bool Abandoned(const GroupInfo& group) const;
  void End(SessionId session, bool unfinished);
  // A sequential table's sums would go on without a lost rank, so its group must not.
  void FailIfSequentialAndShort(GroupInfo& group) const;

  Ledger& ledger_;
  SessionWatch& watch_;
  Barriers& barriers_;
  std::uint64_t expired_ = 0;
};

}  // namespace cr::membership
