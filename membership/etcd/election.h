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

// Stands for leader, on a thread of its own: whoever creates the leader's key leads, for as long as
// it renews the key's lease. Thread-safe.
class Election {
 public:
  struct View {
    std::shared_ptr<Term> term;                         // Ours, though it may have ended since.
    std::string words = "has not yet heard from etcd";  // Completes "this manager ...".
    bool rival_leads = false;
    bool outage = false;   // etcd cannot be used.
    bool imminent = true;  // This manager may well lead within a few seconds.
    Status failure;        // Not OK once it has given up.
  };

  // Runs on the election's thread before the first campaign, and again if it gives kUnavailable.
  // Any other error is the election's failure. `wanted` turns false when the election is to stop.
  using Prepare = std::function<Status(bool rival_leads, const std::function<bool()>& wanted)>;

  // `name` tells people which manager leads.
  Election(const Members& members, std::string name, Prepare prepare);
  // Resigns, so that another may lead at once.
  ~Election();

  View view() const;

 private:
  void Run();
  Status Step();
  Status Campaign();
  void Lead(Term& term);
  Status Renew(Term& term);
  void Show(View view);
  void Pause(Duration time);

  const Members members_;
  const std::string name_;
  Prepare prepare_;  // Null once it has passed.
  std::atomic<bool> stopping_ = false;
  Gateway gateway_;
  LeaseId lease_{};  // Ours, until it is known to be revoked.

  mutable std::mutex mutex_;
  std::condition_variable wake_;
  View view_;
  std::thread thread_;
};

}  // namespace cr::membership::etcd
