#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include <chainring/chainring.h>

#include "cli/cluster/cluster_folder.h"
#include "cli/cluster/flags.h"

namespace cr::cli {

// This program run again as a manager or a server, logging to a file beside its store.
class Child {
 public:
  Child(const ClusterFolder& folder, const std::string& name, std::vector<std::string> arguments);

  // The child is killed when the calling thread ends, so call this on the main thread.
  void Start();
  // Returns the address that it listens on, or nothing if the user asks to stop first. If it ends
  // instead, throws its error.
  std::optional<std::string> AwaitAddress();
  void Signal(int number) const;
  // Whether it has ended since the last call. Does not wait.
  bool Reap();

  const std::string& name() const { return name_; }
  pid_t pid() const { return pid_; }
  bool running() const { return running_; }
  // After its end.
  bool succeeded() const { return wait_status_ == 0; }
  std::string DescribeEnd() const;

  void SetFlag(const std::string& flag, const std::string& value);
  // For a shell.
  std::string CommandLine() const;

 private:
  std::string LastError() const;

  std::string name_;
  std::string log_;
  std::vector<std::string> arguments_;
  pid_t pid_ = 0;
  bool running_ = false;
  int wait_status_ = 0;
  int output_ = -1;
};

// A manager and its servers as child processes, for `up` and `demo`. Not thread-safe.
class LocalCluster {
 public:
  explicit LocalCluster(UpFlags flags);
  ~LocalCluster() { Stop(); }
  LocalCluster(const LocalCluster&) = delete;
  LocalCluster& operator=(const LocalCluster&) = delete;

  // Returns once all listen; false if the user asks to stop first.
  bool Start();
  // The manager first, so that it does not take the servers' stops for failures. Another signal
  // from the user kills them. Returns how the first that did not stop cleanly ended.
  std::optional<std::string> Stop();

  const std::string& address() const { return address_; }
  // The manager, then the servers.
  std::vector<Child>& children() { return children_; }
  std::size_t servers() const { return servers_; }

  // The cluster's settings if it is healthy with every running server up; else what is wrong.
  struct Health {
    std::optional<Settings> settings;
    std::vector<std::string> problems;
  };
  Health CheckHealth();

 private:
  std::vector<std::string> ManagerArguments() const;
  std::vector<std::string> ServerArguments(const std::string& host) const;

  UpFlags flags_;
  ClusterFolder folder_;
  std::uint32_t servers_;
  std::string address_;
  std::vector<Child> children_;
  std::optional<chainring::Client> client_;
};

// The command `up`.
void RunUp(const UpFlags& flags);

}  // namespace cr::cli
