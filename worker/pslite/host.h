#pragma once

#include <functional>
#include <memory>
#include <string>

#include <chainring/options.h>

#include "transport/loop.h"
#include "worker/pslite/nodes.h"

namespace cr::pslite {

// What the launcher says of a job.
struct Launch {
  Role role = Role::kWorker;
  JobSize size;
  std::string scheduler;  // HOST:PORT.
};

// How this process reaches the job's others, and they reach it.
struct Site {
  std::string host;    // Where they reach it.
  std::string listen;  // What its node binds. Only a scheduler has a port here.
  transport::Options transport;
  chainring::ConnectOptions client;
  Duration silence_max{};  // A node that is silent for longer counts as dead.
};

// A manager or a server that runs until it is destroyed.
class Service {
 public:
  virtual ~Service() = default;
  virtual std::string address() const = 0;
};

// What a job needs of the layers above the SDK. Failures are thrown.
class Host {
 public:
  virtual ~Host() = default;

  virtual Launch ReadLaunch() const = 0;
  // Call it before starting a manager or a server.
  virtual Site Locate() = 0;
  // `observe` is told a few times a second whether the cluster has formed and has all its arcs.
  virtual std::unique_ptr<Service> StartManager(const std::string& folder,
                                                std::function<void(bool whole)> observe) const = 0;
  virtual std::unique_ptr<Service> StartServer(const std::string& folder,
                                               const std::string& manager) const = 0;
};

// These are the settings of the cluster that a job starts.
inline int Replicas(const JobSize& size) { return std::min(size.servers, 3); }
inline int CopiesMin(const JobSize& size) { return (Replicas(size) + 1) / 2; }

}  // namespace cr::pslite
