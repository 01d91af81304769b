#pragma once

#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "worker/pslite/app.h"
#include "worker/pslite/job.h"
#include "worker/pslite/tables.h"

namespace cr::pslite {

// A job that this process has joined.
struct Membership {
  Membership(Host& host, Job::Inbox& inbox) : job(host, inbox), tables(job.site().client) {}

  Job job;
  Tables tables;
};

// Connects the process's apps to its job. Either may come first, and requests wait here for an app
// that does not exist yet. Thread-safe, and never destroyed.
class Switchboard final : public Job::Inbox {
 public:
  static Switchboard& Get();

  // Call these once the roster has come, and once the job has been left.
  void Attach(const std::shared_ptr<Membership>& membership);
  void Detach();
  // Null if no job is attached.
  std::shared_ptr<Membership> membership();
  // The same, but it throws instead.
  std::shared_ptr<Membership> Require();
  // As Job::Fail.
  void Fail(const std::string& reason);

  std::shared_ptr<App> Add(int app_id, int customer_id);
  void Remove(const std::shared_ptr<App>& app);
  // Call it once `app` handles pairs. `rule` is from RuleText, or empty for a handler.
  void Declare(const App& app, const std::string& rule);
  void NoteOwnHandler();

  // These two act on every app.
  void SettleHandlers();
  void Drain();
  // From now on, a request that finds no app for a while fails the job.
  void BeginFinalize();

  void OnMessage(int sender, Message message) override;
  void OnGone(int node, bool died) override;
  void OnTick(Duration elapsed) override;

 private:
  using Id = std::pair<int, int>;  // The app's and the customer's.
  struct Held {
    int sender = 0;
    Message message;
    Duration waited{};  // Since Finalize began.
  };

  std::vector<std::shared_ptr<App>> Apps();
  // These are called under the mutex.
  App* ReceiverOf(const Header& request);
  void DeliverHeld();
  void TellScheduler(Message message);

  std::mutex mutex_;
  std::shared_ptr<Membership> membership_;
  std::map<Id, std::shared_ptr<App>> apps_;
  // An app that is built again goes on counting, so that it gets no response meant for the old one.
  std::map<Id, int> next_timestamps_;
  std::map<int, std::string> rules_;
  bool has_own_handler_ = false;
  bool finalizing_ = false;
  std::deque<Held> held_;
};

}  // namespace cr::pslite
