#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "worker/link/link.h"

namespace cr::pb {
class Request;
}

namespace cr::worker {

struct GroupRequest {
  std::string name;
  std::uint32_t size = 1;
  std::optional<std::uint32_t> rank;
};

struct TableChange {
  std::optional<double> lr;
  std::optional<Mode> mode;
  Iteration delay = 0;
  std::map<std::string, std::string> attributes;
  bool opening = false;
  SessionId session{};
  std::optional<RetentionSpec> retention;
};

// How a session is closed. Only a worker's group minds.
enum class Departure {
  kUnfinished,
  kFinished,
  // The same, in a group that would fail if the session timed out instead. So the wait for the
  // manager is longer.
  kFinishedInLockstep,
};

// An operator's order about chains that are down. manager.proto explains the fields.
struct ReviveOrder {
  std::vector<ArcId> arcs;
  bool empty = false;
  ServerId from{};
  bool discard = false;
};

// The connection to whichever manager answers, and the requests that wait for it. A request is
// asked again, through any number of connections, until its operation is done. manager.proto says
// what each means; when one succeeds, the map shows its effect.
class ManagerLink {
 public:
  explicit ManagerLink(Context& context) : context_(context), link_(context) {}

  // Any request, whose id is set here. The operation keeps the whole response.
  ManagerPtr Ask(pb::Request& request);

  ManagerPtr Sync();
  // As Sync, but a server's answer will do, if the client was given one's address.
  ManagerPtr SyncWithAny();
  ManagerPtr CreateTable(const TableSpec& spec, bool replace = false);
  ManagerPtr RenameTable(TableId table, const std::string& name, TableId replaced);
  ManagerPtr ConfigureTable(TableId table, const TableChange& change);
  ManagerPtr DropTable(TableId table);
  ManagerPtr PublishTables(SessionId session, const std::vector<InputInfo>& inputs,
                           bool replace = false);
  ManagerPtr BeginExport(TableId table, std::uint32_t number);
  ManagerPtr GetReport();
  ManagerPtr Drain(ServerId server);
  ManagerPtr Revive(const ReviveOrder& order);

  // The rest is for the node and its sessions.
  ManagerPtr OpenSession(SessionId session, const std::optional<GroupRequest>& group);
  // Never fails, and is soon done even with no answer; the request goes on without it.
  OpPtr CloseSession(SessionId session, Departure departure);
  ManagerPtr UseTable(SessionId session, TableId table);
  ManagerPtr Barrier(SessionId session, std::uint64_t number,
                     const std::optional<std::string>& value, bool collect = false);
  ManagerPtr Suspend(SessionId session, bool suspended, Iteration iteration);

  Link& link() { return link_; }
  const Link& link() const { return link_; }
  // Why no manager can be reached, and the remedy; empty if one can.
  std::string DescribeProblem() const;

  Status OnResponse(const Frame& frame);
  void OnLost(const Status& reason);
  void OnTick();
  bool wants_turn() const { return due_; }
  void OnTurnEnd();
  // Fails every request, now and later.
  void Shutdown(const Status& reason);

 private:
  struct Request {
    std::string header;
    ManagerPtr op;
    bool sent = false;
    Backoff backoff = RetryBackoff();
  };

  Context& context_;
  Link link_;
  std::size_t address_ = 0;
  std::set<std::size_t> servers_;  // The addresses that have turned out to be those of servers.
  std::map<std::uint64_t, Request> requests_;
  std::uint64_t last_id_ = 0;
  std::vector<std::pair<Duration, OpPtr>> brief_;  // With the times to stop waiting.
  bool due_ = true;
  Status shut_down_;
};

}  // namespace cr::worker
