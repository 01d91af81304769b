#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "core/base/status.h"
#include "core/base/types.h"
#include "transport/loop.h"

namespace cr::server {

struct LaneStats;

// Each lane calls the observer a few times a second, on the lane's thread. It must not block.
using Observer = std::function<void(std::uint32_t lane, LaneStats&& stats)>;

struct ServerOptions {
  std::string dir;
  std::vector<std::string> managers;
  std::string listen = "127.0.0.1:0";
  std::string advertise;  // Where peers reach it, if not at `listen`. Port 0 is the one bound.
  transport::Options transport;
  std::uint32_t threads = 1;
  std::string zone;
  std::uint64_t memory_limit = 0;    // In bytes, for the whole process. Zero means no limit.
  std::vector<std::string> plugins;  // Shared libraries of updaters.
  bool from_backup = false;          // The folder is an old copy, and is to be taken all the same.
  Observer observer;                 // May be null.
};

// A server: its store, its listener, and a thread for each lane. Thread-safe.
class ServerProcess {
 public:
  // Returns once the store is loaded and the port is open. The server then keeps trying its
  // managers.
  static Result<std::unique_ptr<ServerProcess>> Start(const ServerOptions& options);
  // Stops the server, and waits for it.
  virtual ~ServerProcess() = default;

  // The address that the server advertises.
  virtual const std::string& address() const = 0;

  // Hands the server's arcs over, if a manager can be reached, and then stops. Does not wait.
  virtual void Leave() = 0;
  // Stops cleanly, with all rows on disk, but hands nothing over. Does not wait.
  virtual void Stop() = 0;
  // Waits until the server has stopped. An error says why it stopped by itself: the disk failed, or
  // the manager refused it.
  virtual Status Wait() = 0;
};

}  // namespace cr::server
