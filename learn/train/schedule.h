#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <chainring/job.h>

namespace cr::learn {

// Thrown by a member whose session ended while it had a chunk, as after a long pause. The member
// has joined again, and the chunk goes on with whoever takes it next.
struct ChunkLost : std::exception {};

// Assigns chunks of the input to workers. The calls mean what those of chainring::Job do, but they
// wait for the manager until the run is stopped.
class Schedule {
 public:
  using Input = chainring::Job::Input;
  using Chunk = chainring::Job::Chunk;
  using InputProgress = chainring::Job::InputProgress;

  virtual ~Schedule() = default;
  virtual void Offer(std::span<const Input> inputs) = 0;
  virtual void ForgetAllBut(std::span<const std::string> names) = 0;
  virtual std::optional<Chunk> TakeIf(const std::function<bool(const std::string&)>& wanted) = 0;
  virtual std::vector<std::uint64_t> Positions() = 0;
  virtual void Done(const Chunk& chunk) = 0;
  virtual void GiveBack(const Chunk& chunk) = 0;
  virtual std::vector<InputProgress> Inputs() = 0;
};

}  // namespace cr::learn
