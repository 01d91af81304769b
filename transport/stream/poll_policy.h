#pragma once

#include <chrono>

namespace cr::transport {

// Decides whether a loop polls before it sleeps. Waking a sleeper costs more than a small request
// does, so polling pays while events follow each other closely and a core is free. Reads no clock.
class PollPolicy {
 public:
  using Time = std::chrono::steady_clock::time_point;

  static constexpr std::chrono::microseconds kPollMax{50};
  // This must be well over a round trip between two sleeping loops, or they would never begin to
  // poll.
  static constexpr std::chrono::microseconds kBusyWaitMax{500};
  // A yield this long means that a busy thread shares the core. Polling then pauses, since a
  // sleeping loop would have been woken ahead of that thread.
  static constexpr std::chrono::microseconds kYieldMax{500};
  // The pause is this many times the yield, so such yields take at most about a fiftieth of the
  // time.
  static constexpr int kPauseFactor = 50;
  static constexpr std::chrono::milliseconds kPauseMax{200};

  // Whether a wait that began at `start` may go on polling.
  bool MayPoll(Time start, Time now) const {
    return busy_ && now >= paused_until_ && now - start < kPollMax;
  }

  void OnYielded(Time start, Time end) {
    if (end - start <= kYieldMax) return;
    const Time::duration pause = kPauseFactor * (end - start);
    paused_until_ = end + (pause < kPauseMax ? pause : kPauseMax);
  }

  // These report how a wait ended.
  void OnEvent(Time start, Time end) { busy_ = end - start <= kBusyWaitMax; }
  void OnTimeout() { busy_ = false; }

 private:
  bool busy_ = false;
  Time paused_until_;
};

}  // namespace cr::transport
