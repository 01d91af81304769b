#pragma once

#include <chrono>
#include <future>
#include <memory>
#include <utility>

#include "cli/cluster/flags.h"
#include "core/base/status.h"
#include "membership/manager_process.h"
#include "server/server_process.h"

namespace cr::cli {

// A manager or a server inside this process, whose end can be polled for. Destruction stops it.
template <typename Process>
class Daemon {
 public:
  explicit Daemon(std::unique_ptr<Process> process)
      : process_(std::move(process)),
        outcome_(std::async(std::launch::async, &Process::Wait, process_.get())) {}
  Daemon(Daemon&&) noexcept = default;
  ~Daemon() {
    if (process_ == nullptr) return;
    process_->Stop();
    outcome_.wait();
  }

  Process* operator->() const { return process_.get(); }
  bool EndsWithin(std::chrono::milliseconds wait) const {
    return outcome_.wait_for(wait) == std::future_status::ready;
  }
  const Status& Wait() const { return outcome_.get(); }

 private:
  std::unique_ptr<Process> process_;
  std::shared_future<Status> outcome_;
};

using ManagerDaemon = Daemon<membership::ManagerProcess>;
using ServerDaemon = Daemon<server::ServerProcess>;

// The commands `manager` and `server`.
void RunManager(const ManagerFlags& flags);
void RunServer(const ServerFlags& flags);

// These throw as commands do. They leave `metrics` to the caller.
ManagerDaemon StartManager(const ManagerFlags& flags, membership::Observer observer = {});
ServerDaemon StartServer(const ServerFlags& flags, server::Observer observer = {});

}  // namespace cr::cli
