#pragma once

#include <functional>
#include <memory>
#include <string>

#include "core/base/status.h"
#include "membership/etcd/options.h"
#include "membership/manager/manager.h"
#include "transport/loop.h"

namespace cr::membership {

// An observer is called a few times a second, on the manager's thread. It must not block.
using Observer = std::function<void(ManagerStats&& stats)>;

struct ManagerOptions {
  std::string dir;
  std::string listen = "127.0.0.1:0";
  transport::Options transport;  // Its `kind` is ignored: a manager always uses TCP.
  ManagerConfig config;
  EtcdOptions etcd;
  Observer observer;  // May be null.
};

// A running manager: its store, its TCP listener, and one thread (with etcd, a few more).
// Thread-safe.
class ManagerProcess {
 public:
  // Returns once the store is loaded and the port is open. It does not wait for etcd.
  static Result<std::unique_ptr<ManagerProcess>> Start(const ManagerOptions& options);
  // Stops the manager, and waits for it.
  virtual ~ManagerProcess() = default;

  // Returns the host as given, with the port that was bound.
  virtual const std::string& address() const = 0;

  // Asks the manager to stop, without waiting.
  virtual void Stop() = 0;
  // Waits until the manager has stopped and released its port and folder. An error says why it
  // stopped by itself: the disk failed, a server showed that its map is not the cluster's, or etcd
  // is set up wrongly or holds another cluster.
  virtual Status Wait() = 0;
};

}  // namespace cr::membership
