#include "worker/api/driver.h"

#include <pthread.h>

#include <algorithm>
#include <csignal>

#include "core/base/buffer_pool.h"

namespace cr::worker {
namespace {

// How long the loop is kept free for a caller to come back. Taking it from the background thread
// costs two wake-ups, which is little beside a pause this long.
constexpr Duration kMoment = std::chrono::milliseconds(1);
// Calls this close together count as back to back.
constexpr Duration kBackToBack{40};
// Calls that keep coming back to back are sent after this long, without waiting for more.
constexpr Duration kHeldBackMax{300};
constexpr std::chrono::milliseconds kInterruptCheckInterval{50};

}  // namespace

std::thread StartThread(const char* name, std::function<void()> body) {
  struct BlockedSignals {
    BlockedSignals() {
      sigset_t all;
      sigfillset(&all);
      for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&all, fault);
      pthread_sigmask(SIG_BLOCK, &all, &before);
    }
    ~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &before, nullptr); }
    sigset_t before;
  };
  const BlockedSignals inherited;
  return std::thread([name, body = std::move(body)] {
    pthread_setname_np(pthread_self(), name);
    body();
  });
}

Driver::Driver(std::unique_ptr<transport::Loop> loop, NodeOptions options,
               std::function<bool()> interrupt_check)
    : interrupt_check_(std::move(interrupt_check)),
      loop_(std::move(loop)),
      node_(std::move(options), *loop_) {
  loop_->Attach(this);
  background_ = StartThread("chainring-io", [this] { RunInBackground(); });
}

Driver::~Driver() { Stop(Fail(Code::kAborted, "the client is closed")); }

void Driver::Stop(const Status& reason) {
  Lock held = lock();
  if (std::exchange(stopping_, true)) return;
  node_.Shutdown(reason);
  WakeReady();
  WakeLoop();
  background_woken_.notify_one();
  held.unlock();
  background_.join();
}

void Driver::Drive(Lock& lock, std::optional<Duration> wait) noexcept {
  driving_ = true;
  loop_woken_ = false;
  send_by_.reset();
  if (wait && node_.wants_turn()) wait = Duration{};
  lock.unlock();
  if (wait) {
    loop_->RunOnce(*wait);
  } else {
    loop_->EndTurn();
  }
  lock.lock();
  driving_ = false;
  WakeReady();
}

void Driver::WakeLoop() {
  if (driving_ && !std::exchange(loop_woken_, true)) loop_->Wake();
}

void Driver::WakeReady() {
  for (Waiter* waiter : waiters_) {
    if (!waiter->ready()) continue;
    if (waiter->driving) {
      WakeLoop();
    } else {
      waiter->woken.notify_one();
    }
  }
}

// Every thread that stops waiting or driving comes through here, so whoever is chosen either
// drives or chooses again.
void Driver::HandOver() {
  if (driving_) return;
  if (!stopping_ && !waiters_.empty()) {
    waiters_.back()->woken.notify_one();
  } else if (background_parked_ || stopping_ || listeners_ > 0 || node_.wants_turn()) {
    background_woken_.notify_one();
  }
}

void Driver::Kick(Lock& lock) {
  WakeReady();
  if (node_.wants_turn()) {
    if (stopping_) {
      node_.OnTurnEnd();
    } else if (driving_) {
      WakeLoop();
    } else {
      Drive(lock, std::nullopt);
    }
  }
  HandOver();
}

void Driver::KickSoon(Lock& lock) {
  const Clock::time_point now = Clock::now();
  const bool alone = !driving_ && !stopping_ && waiters_.empty() && listeners_ == 0;
  if (!alone || now - last_call_ > kBackToBack || now >= send_by_.value_or(now + kHeldBackMax)) {
    Kick(lock);
    last_call_ = Clock::now();
    return;
  }
  last_call_ = now;
  if (send_by_) return;
  send_by_ = now + kHeldBackMax;
  // Unless it is parked, the background thread looks within a moment by itself. Waking it would
  // cost as much as the frame that is saved.
  if (background_parked_) background_woken_.notify_one();
}

bool Driver::Wait(Lock& lock, absl::FunctionRef<bool()> ready, Clock::time_point deadline) {
  while (interrupt_check_ && !stopping_ && deadline - Clock::now() > kInterruptCheckInterval) {
    if (Wait(lock, ready, Clock::now() + kInterruptCheckInterval)) return true;
    lock.unlock();
    const bool give_up = interrupt_check_();
    lock.lock();
    if (give_up) return ready();
  }
  if (!ready() && !stopping_) {
    WakeReady();
    Waiter self{ready};
    waiters_.push_back(&self);
    bool looked = false;
    bool sent = false;
    while (!ready() && !stopping_) {
      const auto left = std::chrono::ceil<Duration>(deadline - Clock::now());
      if (looked && left <= Duration{}) break;
      if (driving_) {
        if (background_driving_ || node_.wants_turn()) WakeLoop();
        if (left > Duration{}) self.woken.wait_until(lock, deadline);
        looked = true;
        continue;
      }
      // Sending and looking take turns, so that neither starves.
      sent = !sent && node_.wants_turn();
      looked = looked || !sent;
      self.driving = true;
      Drive(lock, sent ? std::nullopt : std::optional(std::max(left, Duration{})));
      self.driving = false;
    }
    std::erase(waiters_, &self);
    ++waits_ended_;
    last_call_ = {};
  }
  const bool result = ready();
  Kick(lock);
  return result;
}

void Driver::RunInBackground() {
  Lock held = lock();
  std::uint64_t waits_seen = waits_ended_;
  while (!stopping_) {
    const bool quiet = std::exchange(waits_seen, waits_ended_) == waits_ended_;
    if (send_by_ && Clock::now() < *send_by_) {
      background_woken_.wait_until(held, Clock::time_point(*send_by_));
    } else if (!driving_ && waiters_.empty() && (quiet || listeners_ > 0 || node_.wants_turn())) {
      background_driving_ = true;
      Drive(held, kTickInterval);
      background_driving_ = false;
      HandOver();
    } else if (quiet) {
      // A caller is in a long wait, and says when it leaves.
      background_parked_ = true;
      background_woken_.wait(held);
      background_parked_ = false;
    } else {
      background_woken_.wait_for(held, kMoment);
    }
  }
  background_woken_.wait(held, [&] { return !driving_; });
  const std::unique_ptr<transport::Loop> loop = std::move(loop_);
  held.unlock();
}

void Driver::OnAccepted(ConnectionId connection) {
  const Lock held = lock();
  node_.OnAccepted(connection);
}

void Driver::OnFrame(ConnectionId connection, Frame frame) {
  const Lock held = lock();
  node_.OnFrame(connection, std::move(frame));
}

void Driver::OnClosed(ConnectionId connection, const Status& reason) {
  const Lock held = lock();
  node_.OnClosed(connection, reason);
}

void Driver::OnTick(Duration elapsed) {
  TrimPool();
  const Lock held = lock();
  node_.OnTick(elapsed);
}

void Driver::OnTurnEnd() {
  const Lock held = lock();
  node_.OnTurnEnd();
}

}  // namespace cr::worker
