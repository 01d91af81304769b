#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "worker/pslite/links.h"
#include "worker/pslite/nodes.h"

namespace cr::pslite {

// What a process says of itself when it takes a seat.
std::string JoinText(const JobSize& size, const Endpoint& endpoint);

// Gives out ranks, counts barriers, decides which apps lie in tables, and judges whether the job
// can go on without a node. It runs in the scheduler's process, which is a member like any other.
class Scheduler {
 public:
  class Owner {
   public:
    // Starts the manager, and returns the text of a kHostServer.
    virtual std::string StartCluster() = 0;
    virtual void Abort(const std::string& reason) = 0;

   protected:
    ~Owner() = default;
  };

  Scheduler(Links& links, Owner& owner, JobSize size, Duration silence_max)
      : links_(links), owner_(owner), size_(size), silence_max_(silence_max) {}

  // Takes a kBye, or a message that is only for the scheduler.
  void OnMessage(ConnectionId connection, const Message& message);
  void OnLost(ConnectionId connection, const Status& reason);
  // In place of OnLost, once the job has failed.
  void Forget(ConnectionId connection) { members_.erase(connection); }
  void OnTick(Duration elapsed);
  // As Host::StartManager's observer.
  void OnCluster(bool whole);

  // Whether every other process has finalized or died.
  bool alone() const;

 private:
  enum class State { kLive, kLeft, kDead };

  // A process. It has a seat for each customer that it started.
  struct Member {
    std::string Name() const;

    Role role{};
    std::string endpoint;  // As in a roster.
    std::string label;
    int seats = 0;
    int node = 0;  // Zero until the roster is complete.
    State state = State::kLive;
    bool has_own_handler = false;
    bool finalizing = false;
    std::map<int, std::string> rules;         // By app.
    std::map<int, std::deque<int>> arrivals;  // By group: the timestamps of its barriers.
  };
  // A report of a lost connection, which may have overtaken the news that its peer has finalized.
  struct Suspicion {
    ConnectionId reporter{};
    int node = 0;
    std::string reason;
    Duration judged_at{};
  };

  void Join(ConnectionId connection, const Message& message);
  int Seats(Role role) const;
  void SendRoster();
  void CheckBarrier(int group);
  void CheckBarriers();
  void Decide(int app);
  void DecideAll();
  void Judge(const Suspicion& suspicion);
  void OnDeath(ConnectionId connection, const std::string& cause);
  // Why the job cannot go on without this server, or nothing if it can.
  std::optional<std::string> WhyNeeded(const Member& server) const;
  void Tell(int group, const Message& message);

  Links& links_;
  Owner& owner_;
  const JobSize size_;
  const Duration silence_max_;
  std::map<ConnectionId, Member> members_;
  bool started_ = false;
  std::map<int, std::optional<std::string>> verdicts_;  // By app: its rule, once that is decided.
  std::string manager_;                                 // Empty until an app needs a table.
  std::deque<Suspicion> suspicions_;
  int broken_looks_ = 0;  // How often in a row the cluster was seen to lack an arc.
  Duration now_{};
  Duration reminded_at_{};
};

}  // namespace cr::pslite
