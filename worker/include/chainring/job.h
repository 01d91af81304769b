#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include <chainring/chainring.h>

namespace chainring {

// Input that the workers of a group share out among themselves, a chunk at a time. What a chunk is,
// the application decides. The manager keeps the progress under the group's name, for as long as
// the table lasts, so a group that is started again resumes. A chunk whose worker leaves or dies
// before it is done goes to another, and so may be learned twice. For one thread at a time.
class Job {
 public:
  struct Input {
    std::string name;  // The same for every worker.
    std::uint64_t chunks = 1;
  };
  struct Chunk {
    std::string input;
    std::uint64_t index = 0;
  };
  // In chunks, over the inputs that are not forgotten.
  struct Progress {
    std::uint64_t total = 0;
    std::uint64_t done = 0;
  };

  // `worker` outlives this. Not for a sequential table.
  Job(Worker& worker, const Table& table);

  // Adds the inputs that are new, to be handed out in this order. One that is known with another
  // number of chunks is an InvalidArgument.
  void Offer(std::span<const Input> inputs, OptionalTimeout timeout = {});
  // Drops those of the job's inputs that are done and are not among `names`, so that the record of
  // an endless job stays small.
  void ForgetAllBut(std::span<const std::string> names, OptionalTimeout timeout = {});

  // The chunk that this worker has and has not finished, or else another. Nothing, at once, if all
  // are done or with other workers; one of those may yet come back.
  std::optional<Chunk> Take(OptionalTimeout timeout = {});
  // Flushes the worker's pushes, and only then records its chunk as done. After a Timeout, call it
  // again. As with Flush, a push's failure is thrown once: calling again accepts that loss.
  void Done(const Chunk& chunk, OptionalTimeout timeout = {});

  // As of the last call or later.
  Progress GetProgress() const;

 private:
  Worker* worker_;
  Table table_;
  std::string group_;
  Chunk taken_;                    // The last that Take gave,
  std::uint64_t taken_input_ = 0;  // and the manager's number for its input.
};

}  // namespace chainring
