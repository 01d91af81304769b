#pragma once

#include <functional>
#include <memory>
#include <string>

#include "core/base/status.h"
#include "membership/etcd/options.h"
#include "membership/manager/manager.h"
#include "transport/loop.h"

namespace cr::membership {

// Called a few times a second, on the manager's thread. It must not block.
using Observer = std::function<void(Figures&& figures)>;

struct ManagerOptions {
  std::string dir;
  std::string listen = "127.0.0.1:0";
  transport::Options transport;  // Its kind is passed over: a manager speaks TCP.
  ManagerConfig config;
  EtcdOptions etcd;
  Observer observer;  // May be null.
};

// A manager: its store, its TCP listener, and one thread; with etcd, a few more. Thread-safe.
class ManagerProcess {
 public:
  // Returns once the store is loaded and the port is open. It does not wait for etcd.
  static Result<std::unique_ptr<ManagerProcess>> Start(const ManagerOptions& options);
  // Stops, and waits.
  virtual ~ManagerProcess() = default;

  // The host as given, with the port that was bound.
  virtual const std::string& address() const = 0;

  // Does not wait.
  virtual void Stop() = 0;
  // Waits until it has stopped, and has given up its port and its folder. An error says why it
  // stopped by itself: the disk failed, a server showed that its map is not the cluster's, or etcd
  // is set up wrongly or holds another cluster.
  virtual Status Wait() = 0;
};

}  // namespace cr::membership
