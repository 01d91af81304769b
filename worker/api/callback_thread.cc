#include "worker/api/callback_thread.h"

#include <exception>

#include "core/base/check.h"
#include "core/base/log.h"
#include "worker/api/driver.h"

namespace cr::worker {

void CallbackThread::Post(std::function<void()> callback) {
  const std::lock_guard lock(shared_->mutex);
  CR_CHECK(!shared_->stopping);
  shared_->callbacks.push_back(std::move(callback));
  if (!thread_.joinable()) {
    thread_ = StartThread("chainring-then", [shared = shared_] { Run(*shared); });
  }
  shared_->changed.notify_one();
}

void CallbackThread::Stop() {
  std::unique_lock lock(shared_->mutex);
  shared_->stopping = true;
  shared_->changed.notify_one();
  std::thread thread = std::move(thread_);
  lock.unlock();
  if (thread.get_id() == std::this_thread::get_id()) thread.detach();
  if (thread.joinable()) thread.join();
}

void CallbackThread::Run(Shared& shared) {
  while (true) {
    std::function<void()> callback;
    {
      std::unique_lock lock(shared.mutex);
      shared.changed.wait(lock, [&] { return shared.stopping || !shared.callbacks.empty(); });
      if (shared.callbacks.empty()) return;
      callback = std::move(shared.callbacks.front());
      shared.callbacks.pop_front();
    }
    try {
      callback();
    } catch (const std::exception& error) {
      Log(LogLevel::kError, "a callback threw: {}", error.what());
    }
  }
}

}  // namespace cr::worker
