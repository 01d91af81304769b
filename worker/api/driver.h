#pragma once

#include <absl/functional/function_ref.h>

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "transport/loop.h"
#include "worker/session/client_node.h"

namespace cr::worker {

// Shares a ClientNode and its Loop among threads. One lock guards the node, and one thread at a
// time drives the loop, without the lock: a caller that waits, so that a blocking call involves no
// second thread, or else, once no caller has for a moment, a background thread.
class Driver final : private Node {
 public:
  using Clock = std::chrono::steady_clock;
  using Lock = std::unique_lock<std::mutex>;

  // `interrupt_check` is ConnectOptions::interrupted, and may be empty.
  Driver(std::unique_ptr<transport::Loop> loop, NodeOptions options,
         std::function<bool()> interrupt_check = {});
  ~Driver() override;

  const std::function<bool()>& interrupt_check() const { return interrupt_check_; }

  Lock lock() { return Lock(mutex_); }
  // Under the lock. Follow whatever changes it with Kick or Wait, which may release the lock for a
  // while. Its callbacks run under the lock, on any thread.
  ClientNode& node() { return node_; }

  // Gets what was queued on its way.
  void Kick(Lock& lock);
  // The same after a push or a pull. If the last one has only just been made, this one waits a
  // moment for more, or until somebody waits, so that calls made back to back share frames.
  void KickSoon(Lock& lock);
  // Returns whether `ready` holds. Any thread may call it, under the lock; it must hold once the
  // node is shut down. Even a deadline that has passed allows one look at the network.
  bool Wait(Lock& lock, absl::FunctionRef<bool()> ready, Clock::time_point deadline);
  // While there are listeners, such as callbacks, the loop is never left without a driver.
  void AddListener() { ++listeners_; }
  void RemoveListener() { --listeners_; }

  // Shuts the node down, and closes its connections. Without the lock.
  void Stop(const Status& reason);

 private:
  struct Waiter {
    absl::FunctionRef<bool()> ready;
    std::condition_variable woken;
    bool driving = false;
  };

  // Ends a turn or, given a wait, runs a full turn.
  void Drive(Lock& lock, std::optional<Duration> wait) noexcept;
  void WakeLoop();
  void WakeReady();
  void HandOver();
  void RunInBackground();

  void OnAccepted(ConnectionId connection) override;
  void OnFrame(ConnectionId connection, Frame frame) override;
  void OnClosed(ConnectionId connection, const Status& reason) override;
  void OnTick(Duration elapsed) override;
  void OnTurnEnd() override;

  const std::function<bool()> interrupt_check_;
  std::mutex mutex_;
  std::unique_ptr<transport::Loop> loop_;
  ClientNode node_;

  bool driving_ = false;
  bool loop_woken_ = false;
  std::vector<Waiter*> waiters_;
  std::uint64_t waits_ended_ = 0;
  std::size_t listeners_ = 0;
  bool stopping_ = false;
  Clock::time_point last_call_;
  std::optional<Clock::time_point> send_by_;  // Set while KickSoon holds calls back.

  bool background_driving_ = false;
  bool background_parked_ = false;
  std::condition_variable background_woken_;
  std::thread background_;
};

// Signals are left to the application's own threads.
std::thread StartThread(const char* name, std::function<void()> body);

}  // namespace cr::worker
