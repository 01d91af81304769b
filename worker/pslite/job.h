#pragma once

#include <atomic>
#include <condition_variable>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "worker/pslite/host.h"
#include "worker/pslite/links.h"
#include "worker/pslite/scheduler.h"

namespace cr::pslite {

// This process's membership of a job: its connections, and the thread that drives them.
// Thread-safe. If the job fails, that thread ends the process, and no wait here returns.
class Job final : private Links::Owner, private Scheduler::Owner {
 public:
  // Is called on the job's thread, and must not wait for it. An exception fails the job.
  class Inbox {
   public:
    virtual void OnMessage(int sender, Message message) = 0;
    // That node will answer no more. It has `died` in a way that the job survives, or finalized.
    virtual void OnGone(int node, bool died) = 0;
    virtual void OnTick(Duration elapsed) = 0;

   protected:
    ~Inbox() = default;
  };

  // Throws if the environment is wrong, or the port is taken.
  Job(Host& host, Inbox& inbox);

  const Launch& launch() const { return launch_; }
  const Site& site() const { return site_; }
  const std::vector<ps::Range>& key_ranges() const { return key_ranges_; }

  // Takes one more seat, and returns this process's node once all of the job's seats are taken.
  int TakeSeat();
  // The node under which the process of this seat sends and answers.
  int ProcessOf(int node);
  std::vector<int> DeadNodes();

  void Request(int process, Message message);
  void Respond(int process, Message message);
  void TellScheduler(Message message);
  // Waits for the text of the scheduler's kVerdict.
  std::string VerdictOn(int app);
  void Barrier(int group);
  // Returns once the requests so far have reached their nodes.
  void Flush();
  // Says goodbye, and stops all that the job has started. Call it before the job is destroyed.
  void Leave();
  // Starts to end every process of the job. From now on no barrier passes here.
  void Fail(const std::string& reason);

 private:
  struct Seat {
    int process = 0;
    Endpoint endpoint;
  };

  // Sends a message with a new timestamp to the connections that `choose` gives, on the job's
  // thread, and waits for each to answer.
  void Exchange(Header header, std::function<std::set<ConnectionId>()> choose);
  void OnDone(int timestamp, ConnectionId connection);

  // The rest runs on the job's thread.
  void Run();
  bool Finished();
  void Stop();
  [[noreturn]] void Exit(const std::string& untold = "");
  void DialScheduler();
  void SendJoin();
  void SendToScheduler(Message message);
  void OnRoster(const Message& message);
  void OnFromScheduler(const Message& message);
  void MarkGone(int node, bool died);
  std::string MakeFolder(std::uint64_t job, int node);
  // Removes this process's part of the folder, and those of the nodes that are `dead`.
  void ClearFolder(const std::vector<int>& dead);

  void OnMessage(ConnectionId connection, Message message) override;
  void OnLost(ConnectionId connection, const Status& reason) override;
  void OnTick(Duration elapsed) override;
  std::string StartCluster() override;
  void Abort(const std::string& reason) override;

  Host& host_;
  Inbox& inbox_;
  const Launch launch_;
  const Site site_;
  const std::vector<ps::Range> key_ranges_;
  const std::unique_ptr<transport::Loop> loop_;

  // The job's thread writes these under the mutex, and so may read them without it.
  std::mutex mutex_;
  std::condition_variable changed_;
  int node_ = 0;  // Zero until the roster has come.
  std::map<int, Seat> roster_;
  std::map<int, bool> gone_;  // Whether each has died.
  std::map<int, std::string> verdicts_;
  std::set<int> answered_;  // The timestamps of exchanges whose callers have yet to notice.
  bool stopped_ = false;
  // Any thread writes these.
  std::string failure_;  // Under the mutex.
  std::atomic<int> last_timestamp_ = 0;

  // Only the job's thread uses these.
  std::unique_ptr<transport::Listener> listener_;
  Endpoint endpoint_;
  Links links_;
  std::optional<Scheduler> scheduler_;
  std::optional<ConnectionId> to_scheduler_;
  bool heard_scheduler_ = false;
  int seats_ = 0;
  // A request goes by a connection that its sender made, and the response comes back the same way.
  std::map<int, ConnectionId> outgoing_;
  std::map<int, ConnectionId> incoming_;
  std::map<ConnectionId, int> peers_;
  std::vector<std::pair<int, Message>> early_;  // Requests that came before the roster.
  std::map<int, std::set<ConnectionId>> exchanges_;
  std::filesystem::path folder_;  // The job's on this machine, if it has tables.
  std::unique_ptr<Service> service_;
  Duration now_{};
  Duration dial_at_{};
  Duration reminded_at_{};
  bool leaving_ = false;
  std::optional<Duration> said_bye_at_;
  std::optional<Duration> exit_at_;  // Set once the job has failed.

  std::thread thread_;
};

}  // namespace cr::pslite
