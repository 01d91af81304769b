#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <string>

#include <chainring/job.h>

namespace cr::learn {

// Assigns chunks of the input to workers. The calls mean what those of chainring::Job do.
class Schedule {
 public:
  using Input = chainring::Job::Input;
  using Chunk = chainring::Job::Chunk;
  using Progress = chainring::Job::Progress;

  virtual ~Schedule() = default;
  virtual void Offer(std::span<const Input> inputs) = 0;
  virtual void ForgetAllBut(std::span<const std::string> names) = 0;
  virtual std::optional<Chunk> Take() = 0;
  virtual void Done(const Chunk& chunk) = 0;
  virtual Progress GetProgress() const = 0;
};

// For the threads of one process, which end together: a chunk is handed out once. Thread-safe.
class LocalSchedule final : public Schedule {
 public:
  void Offer(std::span<const Input> inputs) override;
  void ForgetAllBut(std::span<const std::string> names) override;
  std::optional<Chunk> Take() override;
  void Done(const Chunk& chunk) override;
  Progress GetProgress() const override;

 private:
  struct Counts {
    std::uint64_t chunks = 0;
    std::uint64_t taken = 0;
    std::uint64_t done = 0;
  };
  using Inputs = std::map<std::string, Counts>;

  mutable std::mutex mutex_;
  Inputs inputs_;
  std::deque<Inputs::iterator> waiting_;  // The inputs that have untaken chunks.
  Progress progress_;
};

}  // namespace cr::learn
