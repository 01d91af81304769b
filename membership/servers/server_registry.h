#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "membership/servers/liveness.h"
#include "membership/servers/provenance.h"
#include "membership/servers/revival.h"
#include "membership/servers/slowness.h"
#include "membership/state/map_store.h"
#include "membership/state/peers.h"

namespace cr::pb {
class Heartbeat;
class Register;
}  // namespace cr::pb

namespace cr::membership {

// Refuses a Register that no server would send.
Status CheckRegister(const pb::Register& lane);

// The servers and their lanes: who they are, whether they are heard, and what they last said. It
// keeps the draft's `servers`.
class Roster {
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
    std::uint64_t used_bytes = 0;            // By rows.
    std::optional<std::int64_t> free_bytes;  // None without a limit. Below 0, it is over.
    std::uint64_t refused_bytes = 0;         // As in a Heartbeat.
  };
  // Signs that acknowledged updates are gone.
  struct Losses {
    std::vector<std::pair<ArcId, Position>>
        lacked;              // Committed deltas that a revival went without.
    std::set<ArcId> missed;  // Arcs that lack a push which a client saw acknowledged.
  };

  // `now` is the manager's clock. `first_poll` is above zero, and unlike the numbers of earlier
  // runs.
  Roster(Ledger& ledger, Peers& peers, CommitMarks& marks, const Duration& now,
         Duration rebuild_after, PollNumber first_poll);

  // Takes every server of the draft to be down until it registers.
  void Start();
  // Suspects from now on whatever is not alive, so that only later answers can remove it.
  void EndGrace();
  // For a server that a starting manager gives up waiting for.
  void OnNeverHeard(ServerId server);

  // For a lane of this cluster that passed CheckRegister. An error is the reason to refuse it.
  Status OnRegister(ConnectionId connection, MapVersion version, const pb::Register& lane);
  // Whether another process is up as the server whose folder the lane has.
  bool RunsElsewhere(const pb::Register& lane) const;
  void OnHeartbeat(ConnectionId connection, MapVersion version, const pb::Heartbeat& heartbeat);
  // `closed` says that the connection closed with no word, as when the process has ended.
  void OnGone(ConnectionId connection, std::string_view why, bool closed);
  void OnPublished();
  void OnTick();

  // Asks for a round of polls at the end of this turn, and returns its number.
  PollNumber PollSoon();
  PollNumber PollForHoldings();
  // The number of the next round, without hastening it.
  PollNumber next_poll() const { return next_poll_; }
  // While this is on, KeptBy stays up to date.
  void WatchHoldings(bool watch) { watch_holdings_ = watch; }
  // Sends that round, if one was asked for.
  void SendPolls(std::span<const SessionId> suspects);

  // Whether anything has happened that bears on the chains, since the last call.
  bool TakeNews() { return std::exchange(news_, false); }
  Liveness Snapshot() const;
  // The last round that every server which is up has answered. Nothing if none is up.
  std::optional<PollNumber> AnsweredByAll() const;
  // Servers that are up and being polled, and have not answered that round.
  std::vector<ServerId> Unanswered(PollNumber poll) const;
  // Whether every server that is up has told its holdings since that round, under that map.
  bool HoldingsFresh(PollNumber poll, MapVersion version) const;

  // For a server that is down.
  const std::string& WhyDown(ServerId server) const { return servers_.at(server).why_down; }
  // How often a server has gone down that was neither stopping nor draining.
  std::uint64_t failures() const { return failures_; }

  // Those found since the last call, of which no rollback has told.
  Losses TakeLosses() { return std::exchange(losses_, {}); }
  // Takes one round's measure of how late each server is.
  void JudgeSlowness();

  // These are for servers that are up.
  bool Slow(ServerId server) const { return servers_.at(server).slowness.slow(); }
  // The server's last committed delta of the arc, if a revival went without it. Until an operator
  // decides, that replica stays as it is, and out of its chain.
  std::optional<Position> HeldBack(ServerId server, ArcId arc) const;
  std::vector<ArcId> ArcsHeldBack(ServerId server) const;
  Holding HoldingOf(ServerId server, ArcId arc) const;
  bool Synced(ServerId server, ArcId arc, Epoch epoch) const;
  Load LoadOf(ServerId server) const;
  // Nothing until all its lanes have reported.
  std::optional<Memory> MemoryOf(ServerId server) const;
  // The arcs that it lately said it has the rows of, sorted.
  std::vector<ArcId> KeptBy(ServerId server) const;

  // Tells a leaving server that it may stop.
  void Release(ServerId server);
  // Takes out of the map a server that is in no chain or target, unless it is connected.
  void Forget(ServerId server, std::string_view why);

 private:
  struct Lane {
    ConnectionId connection{};
    bool accepted = false;  // The published map lists its incarnation, so it is polled.
    PollNumber answered = 0;
    Duration heard{};
    Duration disk_wait{};
    Holdings holdings;
    std::map<ArcId, Position> commits;
    PollNumber holdings_poll = 0;
    MapVersion holdings_version{};
    Duration holdings_read{};
    std::vector<std::pair<ArcId, Epoch>> synced;  // Sorted.
    std::vector<ServerId> unreachable;
    Load load;
    std::optional<Memory> memory;
  };
  struct Server {
    std::vector<Lane> lanes;
    bool up = false;
    bool leaving = false;
    bool may_stop = false;
    Duration since{};  // It last came up or went down.
    PollNumber up_from = 0;
    PollNumber suspected = 0;
    Incarnation seen_to_end{};
    // Another start of this server asked to be taken, before that round of polls.
    std::pair<StartId, PollNumber> rival;
    Slowness slowness;
    std::string_view why_up = "it has connected again";
    std::string why_down = "not heard since the manager started";

    PollNumber Answered() const;
  };
  struct Complaint {
    Duration since{};
    PollNumber poll = 0;
  };

  Result<ServerId> Identify(MapVersion version, const pb::Register& lane);
  void HearRefused(MapVersion version, const pb::Register& lane);
  Status CheckReplaceable(ServerId id, const pb::Register& lane);
  void NoteLoss(ArcId arc, Position committed);
  void ReadCommits(ServerId id, Lane& lane, std::map<ArcId, Position> commits);
  Duration DelayOf(const Server& server) const;
  void MarkUp(ServerId id);
  void MarkDown(ServerId id, std::string_view why);
  void Dismiss(Lane& lane, std::string_view why);
  void AcceptLanes(ServerId id);
  void CollectComplaints();
  void ReviewRoom();
  PollNumber Suspect();
  const Lane& LaneOf(ServerId server, ArcId arc) const;

  Ledger& ledger_;
  Peers& peers_;
  CommitMarks& marks_;
  const Duration& now_;
  const Duration rebuild_after_;

  std::map<ServerId, Server> servers_;
  std::map<ConnectionId, std::pair<ServerId, std::uint32_t>> lanes_;
  std::map<Link, Complaint> complaints_;
  std::set<Duration> alarms_;  // When the Snapshot changes by time alone.
  Losses losses_;
  std::deque<Duration> polled_at_;  // The latest rounds, up to the one before `next_poll_`.
  const PollNumber first_poll_;
  PollNumber next_poll_;
  PollNumber last_suspicion_ = 0;
  bool poll_wanted_ = false;
  bool holdings_wanted_ = false;
  bool watch_holdings_ = false;
  Duration room_reviewed_{};
  std::uint64_t failures_ = 0;
  bool news_ = true;
};

}  // namespace cr::membership
