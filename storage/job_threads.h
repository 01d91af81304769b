#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace cr::storage {

// Runs jobs in the order given, on threads that start only once there is work for them.
// Thread-safe.
class JobThreads {
 public:
  JobThreads(const char* name, std::size_t threads_max) : name_(name), threads_max_(threads_max) {}
  // Waits for the steps that are running, and drops the rest.
  ~JobThreads();

  // A job whose `step` returns true goes to the back of the queue, so a long job holds up no other.
  // After its last run, `step` is destroyed, and then `done` runs.
  void Run(std::function<bool()> step, std::function<void()> done);

 private:
  struct Job {
    std::function<bool()> step;
    std::function<void()> done;
  };

  void Serve();

  const char* const name_;
  const std::size_t threads_max_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<Job> queue_;
  std::size_t idle_ = 0;
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace cr::storage
