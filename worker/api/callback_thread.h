#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>

namespace cr::worker {

// Runs the application's callbacks in order, with no lock held. Thread-safe, and a callback may
// stop or destroy it.
class CallbackThread {
 public:
  ~CallbackThread() { Stop(); }

  // The first one starts the thread. Not after Stop.
  void Post(std::function<void()> callback);
  // Lets those that were posted run, and waits for that unless it is one of them.
  void Stop();

 private:
  struct Shared {
    std::mutex mutex;
    std::condition_variable changed;
    std::deque<std::function<void()>> callbacks;
    bool stopping = false;
  };

  static void Run(Shared& shared);

  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
  std::thread thread_;
};

}  // namespace cr::worker
