#include "storage/job_threads.h"

#include <pthread.h>

#include <utility>

namespace cr::storage {

JobThreads::~JobThreads() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void JobThreads::Run(std::function<bool()> step, std::function<void()> done) {
  {
    const std::lock_guard lock(mutex_);
    queue_.push_back({std::move(step), std::move(done)});
    if (queue_.size() > idle_ && threads_.size() < threads_max_) {
      threads_.emplace_back([this] { Serve(); });
    }
  }
  wake_.notify_one();
}

void JobThreads::Serve() {
  pthread_setname_np(pthread_self(), name_);
  std::unique_lock lock(mutex_);
  while (true) {
    ++idle_;
    wake_.wait(lock, [this] { return stopping_ || !queue_.empty(); });
    --idle_;
    if (stopping_) return;
    Job job = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    const bool more = job.step();
    if (!more) {
      job.step = nullptr;
      std::exchange(job.done, nullptr)();
    }
    lock.lock();
    if (more) queue_.push_back(std::move(job));
  }
}

}  // namespace cr::storage
