#include "learn/train/team.h"

#include <chrono>
#include <thread>
#include <vector>

#include "learn/text/source.h"

namespace cr::learn {
namespace {

constexpr std::chrono::milliseconds kTickInterval{200};
constexpr std::chrono::milliseconds kPause{100};

bool IsStop(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const Stopped&) {
    return true;
  } catch (...) {
    return false;
  }
}

}  // namespace

void Team::Run(const std::function<void(std::uint32_t)>& work, const std::function<void()>& tick) {
  std::uint32_t ended = 0;
  std::vector<std::thread> threads;
  threads.reserve(size_);
  try {
    for (std::uint32_t rank = 0; rank < size_; ++rank) {
      threads.emplace_back([&, rank] {
        try {
          work(rank);
        } catch (...) {
          Fail();
        }
        const std::lock_guard lock(mutex_);
        ++ended;
        rank_ended_.notify_one();
      });
    }
    for (bool done = false; !done; tick()) {
      std::unique_lock lock(mutex_);
      done = rank_ended_.wait_for(lock, kTickInterval, [&] { return ended == size_; });
    }
  } catch (...) {
    Fail();
  }
  for (std::thread& thread : threads) thread.join();
  if (failure_) std::rethrow_exception(failure_);
}

void Team::Fail() {
  const std::lock_guard lock(mutex_);
  if (!failure_ || IsStop(failure_)) failure_ = std::current_exception();
  quitting_ = true;
  turn_passed_.notify_all();
}

void Team::Pause() {
  if (!Quitting()) std::this_thread::sleep_for(kPause);
  if (Quitting()) throw Stopped();
}

void Team::InTurn(Turns& turns, std::uint32_t rank, const std::function<void()>& section) {
  std::unique_lock lock(mutex_);
  turn_passed_.wait(lock, [&] { return turns.next == rank || quitting_; });
  if (quitting_) throw Stopped();
  lock.unlock();
  section();
  lock.lock();
  turns.next = (rank + 1) % size_;
  turn_passed_.notify_all();
}

}  // namespace cr::learn
