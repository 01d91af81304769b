#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/network.h"
#include "core/base/types.h"
#include "core/map/ring.h"
#include "core/map/table_spec.h"

namespace cr {

// Wire values: never renumber.
enum class Durability : std::uint8_t { kAsync = 0, kLog = 1, kFsync = 2 };

// The number of arcs is fixed when the cluster is created. The manager's flags may change the rest.
struct Settings {
  std::uint32_t arcs = 64;
  std::uint32_t replicas = 3;
  std::uint32_t min_copies = 2;
  Durability durability = Durability::kFsync;
  Duration flush_interval = std::chrono::seconds(1);
  // Silence for this long makes a server or a link between two servers suspect.
  Duration failure_timeout = std::chrono::milliseconds(1200);
  // Limits what one server sends to all of its joiners together.
  std::uint64_t copy_bytes_per_second = std::uint64_t{200} << 20;

  bool operator==(const Settings&) const = default;
};
Status Check(const Settings& settings);

struct ServerInfo {
  DiskId disk{};
  Incarnation incarnation{};
  std::string address;
  std::string zone;
  std::uint32_t lanes = 1;
  std::uint32_t pid = 0;
  bool verbs = false;
  bool up = false;
  bool draining = false;
  std::vector<std::string> updaters;  // The updaters of the server's plugins, sorted.
  // Identifies the process of this incarnation. Copies of one folder have the same DiskId and count
  // their starts alike, so only `start` tells them apart.
  StartId start{};

  std::uint32_t LaneOf(ArcId arc) const { return Raw(arc) % lanes; }
  Endpoint EndpointOf(std::uint32_t lane) const { return {address, lane, verbs}; }
  bool operator==(const ServerInfo&) const = default;
};

// A member whose incarnation is not its server's current one is dead.
struct Member {
  ServerId server{};
  Incarnation incarnation{};
  bool in_sync = true;

  bool operator==(const Member&) const = default;
};

// Records that a chain which was down started again from a single replica.
struct PastRevival {
  // Wire values: never renumber.
  enum class Kind : std::uint8_t {
    kLossless = 0,  // The replica had every committed delta, as far as anyone has shown.
    kRollback = 1,  // The replica may have lacked some, and a rollback has been reported.
    kOrdered = 2,   // An operator gave up the deltas that the replica lacked.
  };

  Epoch epoch{};      // The first epoch after the revival.
  Position position;  // The replica's position at the revival.
  Kind kind = Kind::kLossless;

  bool WentWithout(Position committed) const {
    return committed.birth < epoch && committed > position;
  }
  bool operator==(const PastRevival&) const = default;
};

inline constexpr std::size_t kRevivalsKept = 16;

// Members are listed from head to tail, and any change to them starts a new epoch. A chain is empty
// until the cluster has formed. From then on the head is in sync, as is every member but the last.
struct Chain {
  Epoch epoch{};
  std::vector<Member> members;
  std::vector<ServerId> target;       // The manager moves `members` toward this list.
  std::vector<PastRevival> revivals;  // Oldest first.

  const Member* Find(ServerId server) const;
  std::uint32_t InSyncCount() const;
  // Returns the first revival that lacked this committed delta, unless an operator has given the
  // delta up. While such a revival exists, a replica that holds the delta must not be overwritten.
  const PastRevival* RevivalLacking(Position committed) const;
  bool operator==(const Chain&) const = default;
};

struct TableInfo {
  TableSpec spec;  // Normalized.
  // Set if the table has replaced another: the id of the first in that line of replacements. The
  // readers of any earlier table of the line go on with this one.
  TableId lineage{};

  bool operator==(const TableInfo&) const = default;
};

// A session gives the right to push. Heads refuse a session that the map no longer lists.
struct SessionInfo {
  std::string label;  // For people: "host:pid".
  Duration timeout{};
  GroupId group{};  // None, unless the session is a worker's.
  // The first map that listed the session. If a delayed request opens an ended session again,
  // `opened` is higher, so pushes that were made under earlier maps stay refused.
  MapVersion opened{};

  bool operator==(const SessionInfo&) const = default;
};

struct WorkerInfo {
  SessionId session{};
  std::uint32_t rank = 0;
  Iteration start = 0;  // Heads take the worker's clock to be at least this, everywhere.
  bool suspended = false;

  bool operator==(const WorkerInfo&) const = default;
};

// A worker that died, fell silent, or left without finishing.
struct LostRank {
  std::uint32_t rank = 0;
  std::string label;  // The label of the worker's session.

  bool operator==(const LostRank&) const = default;
};

// A group lasts as long as it has workers.
struct GroupInfo {
  std::string name;
  std::uint32_t size = 0;  // The group starts when this many workers have joined.
  bool started = false;
  std::uint64_t barriers_passed = 0;
  std::vector<WorkerInfo> workers;  // In rank order.
  // The tables that any of the workers has used. Every worker ends its iterations on all of them. A
  // sequential table is listed by at most one group, and only that group may push to it.
  std::vector<TableId> tables;
  std::vector<LostRank> lost;  // In order of loss. A rank that is taken again leaves the list.
  // A group fails once it has both a lost rank and a sequential table. No round runs after that,
  // and its workers must leave.
  bool failed = false;

  const WorkerInfo* Find(SessionId session) const;
  bool Uses(TableId table) const;
  bool operator==(const GroupInfo&) const = default;
};

// One input of a job. A job is identified by a group's name and a table, and outlasts the group. A
// chunk is done if it is below `next` and not in `open`.
struct InputInfo {
  struct Lease {
    std::uint64_t chunk = 0;
    SessionId worker{};  // If this is none or has ended, the chunk waits for another worker.

    bool operator==(const Lease&) const = default;
  };

  TableId table{};
  std::string group;
  std::string name;
  std::uint64_t chunks = 0;
  std::uint64_t next = 0;
  std::vector<Lease> open;

  std::uint64_t done() const { return next - open.size(); }
  bool operator==(const InputInfo&) const = default;
};

// One start of a manager. The run made every map from `first` until the next run's first. Runs let
// a manager that was started from an old backup see that a server's map has another history.
struct ManagerRun {
  std::uint64_t id = 0;  // Random.
  MapVersion first{};
  bool recovered = false;  // The run rebuilt its map from the servers, and so accepts any past.

  bool operator==(const ManagerRun&) const = default;
};

// The latest revival of a chain that lost acknowledged updates. The map of `version` ended every
// session.
struct Rollback {
  MapVersion version{};
  ArcId arc{};
  // The arcs of every rollback that no operator has acknowledged, sorted.
  std::vector<ArcId> unacknowledged;

  bool operator==(const Rollback&) const = default;
};

// The fields of a map that belong to no server, table, session, group or chain.
struct MapRoot {
  Settings settings;
  ServerId last_server{};
  TableId last_table{};
  GroupId last_group{};
  Rollback rollback;
  std::vector<ManagerRun> runs;  // The latest few, oldest first.
  InputId last_input{};

  bool operator==(const MapRoot&) const = default;
};

// Everything that the processes of a cluster agree on. A process that has no map yet holds the
// default value, of version zero. Invariant: any other map has a chain for each arc, and lists
// every id that a chain, a session or a group refers to.
struct ClusterMap {
  ClusterId cluster{};
  MapVersion version{};
  MapRoot root;
  std::map<ServerId, ServerInfo> servers;
  std::map<TableId, TableInfo> tables;
  std::map<SessionId, SessionInfo> sessions;
  std::map<GroupId, GroupInfo> groups;
  std::vector<Chain> chains;
  std::map<InputId, InputInfo> inputs;

  bool known() const { return version != MapVersion{}; }
  const Settings& settings() const { return root.settings; }
  Ring ring() const { return Ring(root.settings.arcs); }
  const Chain& chain(ArcId arc) const { return chains[Raw(arc)]; }
  // Returns the id of the ManagerRun that made this map.
  std::uint64_t run() const { return root.runs.empty() ? 0 : root.runs.back().id; }
  // Whether the map `earlier` of `earlier_run` is an ancestor of this map, as far as `runs` shows.
  bool DescendsFrom(std::uint64_t earlier_run, MapVersion earlier) const;

  // These lookups return null, or the id zero, if the map has no such record.
  const ServerInfo* Find(ServerId server) const;
  const TableSpec* Find(TableId table) const;
  const SessionInfo* Find(SessionId session) const;
  const GroupInfo* GroupOf(SessionId session) const;
  TableId TableNamed(std::string_view name) const;  // Passes over staged tables.
  ServerId ServerWithDisk(DiskId disk) const;

  // Whether the member's server is up, in the member's incarnation.
  bool Alive(const Member& member) const;
  // Whether the chain equals its target, with `replicas` members, all alive and in sync.
  bool Healthy(const Chain& chain) const;

  bool operator==(const ClusterMap&) const = default;
};

}  // namespace cr
