#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "membership/etcd/gateway.h"
#include "membership/etcd/term.h"

namespace cr::membership::etcd {

// Campaigns for leadership, on a thread of its own. The manager that creates the leader's key leads
// for as long as it renews the key's lease. Thread-safe.
class Election {
 public:
  struct View {
    std::shared_ptr<Term> term;  // This manager's term, which may have ended since.
    std::string description = "has not yet heard from etcd";  // Completes "this manager ...".
    bool rival_leads = false;
    bool outage = false;   // True while etcd cannot be used.
    bool imminent = true;  // This manager may well lead within a few seconds.
    Status failure;        // Not OK once the election has given up.
  };

  // Runs on the election's thread before the first campaign, and is retried if it returns
  // kUnavailable. Any other error ends the election. `wanted` turns false when the election stops.
  using Prepare = std::function<Status(bool rival_leads, const std::function<bool()>& wanted)>;

  // `name` identifies this manager in the messages of its standbys.
  Election(const Members& members, std::string name, Prepare prepare);
  // Resigns, so that another manager may lead at once.
  ~Election();

  View view() const;

 private:
  void Run();
  Status Step();
  Status Campaign();
  void Lead(Term& term);
  Status Renew(Term& term);
  void SetView(View view);
  void Pause(Duration time);

  const Members members_;
  const std::string name_;
  Prepare prepare_;  // Null once it has succeeded.
  std::atomic<bool> stopping_ = false;
  Gateway gateway_;
  LeaseId lease_{};  // This manager's lease, until it is known to be revoked.

  mutable std::mutex mutex_;
  std::condition_variable wake_;
  View view_;
  std::thread thread_;
};

}  // namespace cr::membership::etcd
