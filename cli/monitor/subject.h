#pragma once

#include <algorithm>
#include <chrono>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "cli/monitor/exposition.h"

namespace cr::cli {

// The manager or the server that a Monitor shows. Thread-safe, and never waits for its loops.
class Subject {
 public:
  using Clock = std::chrono::steady_clock;

  virtual ~Subject() = default;

  virtual std::string_view role() const = 0;
  // Of the event loop that has gone longest without reporting. Zero while none has started.
  virtual Clock::duration Silence(Clock::time_point now) const = 0;
  // Completes "this manager ..." or "this server ...". Empty if it is ready.
  virtual std::string Unready() const = 0;
  virtual void Write(Exposition& page) const = 0;
};

// A Subject whose event loops each post their figures from time to time.
template <typename Figures>
class PostedSubject : public Subject {
 public:
  explicit PostedSubject(std::size_t loops) : posts_(loops) {}

  void Post(std::size_t loop, Figures figures) {
    Posted post{std::make_shared<const Figures>(std::move(figures)), Clock::now()};
    const std::scoped_lock lock(mutex_);
    std::swap(posts_.at(loop), post);
  }

  Clock::duration Silence(Clock::time_point now) const override {
    const std::scoped_lock lock(mutex_);
    Clock::duration longest{};
    for (const Posted& post : posts_) {
      if (post.figures != nullptr) longest = std::max(longest, now - post.at);
    }
    return longest;
  }

 protected:
  // One for each loop; none until all have posted.
  std::vector<std::shared_ptr<const Figures>> Latest() const {
    const std::scoped_lock lock(mutex_);
    std::vector<std::shared_ptr<const Figures>> latest;
    for (const Posted& post : posts_) {
      if (post.figures == nullptr) return {};
      latest.push_back(post.figures);
    }
    return latest;
  }

 private:
  struct Posted {
    std::shared_ptr<const Figures> figures;
    Clock::time_point at;
  };

  mutable std::mutex mutex_;
  std::vector<Posted> posts_;
};

}  // namespace cr::cli
