#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>

namespace cr::learn {

// Threads that do one job, and that all give up once one fails or the user stops them.
class Team {
 public:
  Team(std::uint32_t size, const std::atomic<bool>* stop) : size_(size), stop_(stop) {}

  // Runs `work` for each rank on a thread of its own, and `tick` on this thread a few times a
  // second and at the end. Throws the first failure; else Stopped, if a rank left by throwing that.
  void Run(const std::function<void(std::uint32_t rank)>& work, const std::function<void()>& tick);

  // Records the current exception and makes the other ranks quit. A failing rank calls Fail from
  // its handler if it must wait for the others before it can return.
  void Fail();
  bool Quitting() const { return quitting_ || (stop_ != nullptr && *stop_); }
  // For a rank with nothing to do: sleeps for a moment. Throws Stopped if the team is quitting.
  void Pause();

  // A section that the ranks pass one at a time in the order 0, 1, ..., and then from 0 again.
  struct Turns {
    std::uint32_t next = 0;
  };
  // Throws Stopped if the team gives up first.
  void InTurn(Turns& turns, std::uint32_t rank, const std::function<void()>& section);

  std::uint32_t size() const { return size_; }

 private:
  const std::uint32_t size_;
  const std::atomic<bool>* const stop_;
  std::atomic<bool> quitting_ = false;
  std::mutex mutex_;
  std::condition_variable turn_passed_;
  std::condition_variable rank_ended_;
  std::exception_ptr failure_;
};

}  // namespace cr::learn
