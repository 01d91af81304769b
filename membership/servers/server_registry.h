#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "membership/servers/commit_tracker.h"
#include "membership/servers/link_monitor.h"
#include "membership/servers/liveness.h"
#include "membership/servers/provenance.h"
#include "membership/servers/revival.h"
#include "membership/servers/slowness_detector.h"
#include "membership/state/map_store.h"
#include "membership/state/peers.h"

namespace cr::pb {
class Heartbeat;
class Register;
}  // namespace cr::pb

namespace cr::membership {

// Refuses a Register that no server would send.
Status CheckRegister(const pb::Register& lane);

// Tracks the servers and their lanes: their identities, whether they answer polls, and what they
// last reported. It maintains the draft's `servers`, and passes the lanes' reports on to the
// CommitTracker, the LinkMonitor and the SlownessDetector.
class ServerRegistry {
 public:
  struct TableLoad {
    std::uint64_t rows = 0;
    std::uint64_t overflowed = 0;
  };
  struct Load {
    std::map<TableId, TableLoad> tables;
    std::uint32_t copies_sent = 0;
  };
  struct Memory {
    std::uint64_t used_bytes = 0;            // The memory that rows take.
    std::optional<std::int64_t> free_bytes;  // Unset without a limit, and negative beyond it.
    std::uint64_t refused_bytes = 0;         // As in a Heartbeat.
    std::uint64_t movable_bytes = 0;         // The part of `used_bytes` that can move to disk.
    bool disk_full = false;
  };

  // `now` is the manager's clock. `first_poll` must be above zero, and far from the poll numbers of
  // earlier runs.
  ServerRegistry(MapStore& map_store, Peers& peers, const CommitMarks& marks,
                 CommitTracker& commits, const Duration& now, Duration rebuild_after,
                 PollNumber first_poll);

  // Marks every server of the draft as down until it registers.
  void Start();
  // Suspects all servers afresh, so that only answers to later polls can justify removing one.
  void EndGrace();
  // Logs that a starting manager has given up waiting for the server.
  void OnNeverHeard(ServerId server);

  // The lane must belong to this cluster and have passed CheckRegister. If this fails, the caller
  // refuses the lane.
  Status OnRegister(ConnectionId connection, MapVersion version, const pb::Register& lane);
  // Whether another process is up as the server whose folder the lane has.
  bool RunsElsewhere(const pb::Register& lane) const;
  void OnHeartbeat(ConnectionId connection, MapVersion version, const pb::Heartbeat& heartbeat);
  // `closed` means that the connection closed without a goodbye, as when the process has ended.
  void OnGone(ConnectionId connection, std::string_view why, bool closed);
  void OnPublished();
  void OnTick();

  // Asks for a round of polls at the end of this turn, and returns its number.
  PollNumber PollSoon();
  PollNumber PollForHoldings();
  // Returns the number of the next round, without asking for it early.
  PollNumber next_poll() const { return next_poll_; }
  // While this is on, ArcsKeptBy stays up to date.
  void WatchHoldings(bool watch) { watch_holdings_ = watch; }
  // Sends a round of polls, if one was asked for.
  void SendPolls(std::span<const SessionId> suspects);

  // Returns whether anything that bears on the chains has changed since the last call.
  bool TakeChanged() { return std::exchange(changed_, false); }
  Liveness Snapshot() const;
  // Returns the last round that every server which is up has answered, or nothing if none is up.
  std::optional<PollNumber> AnsweredByAll() const;
  // Returns the servers that are up and being polled, and have not answered that round.
  std::vector<ServerId> Unanswered(PollNumber poll) const;
  // Whether every server that is up has reported its holdings since that round, under that map.
  bool HoldingsFresh(PollNumber poll, MapVersion version) const;

  // The server must be down.
  const std::string& WhyDown(ServerId server) const { return servers_.at(server).why_down; }
  // Counts the times that a server went down which was neither stopping nor draining.
  std::uint64_t failures() const { return failures_; }

  const CommitTracker& commits() const { return commits_; }

  // Measures how late each server is. Call this once for each round of polls.
  void JudgeSlowness();

  // The calls in this group are only for servers that are up.
  bool Slow(ServerId server) const { return slowness_.Slow(server); }
  Holding HoldingOf(ServerId server, ArcId arc) const;
  bool Synced(ServerId server, ArcId arc, Epoch epoch) const;
  Load LoadOf(ServerId server) const;
  // Returns nothing until all of the server's lanes have reported.
  std::optional<Memory> MemoryOf(ServerId server) const;
  // Returns the arcs whose rows the server lately reported having in memory, sorted.
  std::vector<ArcId> ArcsKeptBy(ServerId server) const;

  // Tells a leaving server that it may stop.
  void Release(ServerId server);
  // Removes from the map a server that is in no chain or target, unless it is still connected.
  void Forget(ServerId server, std::string_view why);

 private:
  struct Lane {
    ConnectionId connection{};
    bool accepted = false;  // The published map lists this incarnation, so the lane is polled.
    PollNumber answered = 0;
    Duration heard{};
    Duration disk_wait{};
    Holdings holdings;
    PollNumber holdings_poll = 0;
    MapVersion holdings_version{};
    Duration holdings_read{};
    std::vector<std::pair<ArcId, Epoch>> synced;  // Kept sorted.
    std::vector<ServerId> unreachable;
    Load load;
    std::optional<Memory> memory;
  };
  struct Server {
    std::vector<Lane> lanes;
    bool up = false;
    bool leaving = false;
    bool may_stop = false;
    Duration since{};  // When the server last came up or went down.
    PollNumber up_from = 0;
    PollNumber suspected = 0;
    Incarnation seen_to_exit{};
    // Another start of this server that has tried to register, and the first round of polls since.
    std::pair<StartId, PollNumber> contender;
    std::string_view why_up = "it has connected again";
    std::string why_down = "not heard since the manager started";

    PollNumber Answered() const;
  };

  Result<ServerId> Identify(MapVersion version, const pb::Register& lane);
  Status CheckReplaceable(ServerId id, const pb::Register& lane);
  void MarkUp(ServerId id);
  void MarkDown(ServerId id, std::string_view why);
  void Dismiss(Lane& lane, std::string_view why);
  void AcceptLanes(ServerId id);
  void UpdateLinks();
  void RecheckCapacity();
  // Returns the servers that receive copies with little memory or disk left for them.
  std::set<ServerId> JoinersShortOfSpace() const;
  PollNumber Suspect();
  const Lane& LaneOf(ServerId server, ArcId arc) const;

  MapStore& map_store_;
  Peers& peers_;
  const CommitMarks& marks_;
  CommitTracker& commits_;
  const Duration& now_;
  const Duration rebuild_after_;

  std::map<ServerId, Server> servers_;
  std::map<ConnectionId, CommitTracker::LaneId> lanes_;
  LinkMonitor links_{now_};
  SlownessDetector slowness_{now_};
  std::set<Duration> alarms_;  // The times at which the Snapshot changes with no event.
  const PollNumber first_poll_;
  PollNumber next_poll_;
  PollNumber last_suspicion_ = 0;
  bool poll_wanted_ = false;
  bool holdings_wanted_ = false;
  bool watch_holdings_ = false;
  Duration capacity_checked_at_{};
  std::uint64_t failures_ = 0;
  bool changed_ = true;
};

}  // namespace cr::membership
