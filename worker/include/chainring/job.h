#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include <chainring/chainring.h>

namespace chainring {

// Input that the workers of a group share out among themselves, a chunk at a time. What a chunk is,
// the application decides. The manager keeps the progress under the group's name, for as long as
// the table lasts, so a group that is started again resumes. A chunk whose worker leaves or dies
// before it is done goes to another, and so may be learned twice, unless it is pushed through Push.
// For one thread at a time.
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

  struct InputProgress {
    std::string name;
    Progress chunks;
    std::uint64_t taken = 0;  // Live workers have this many of its chunks.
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
  // The same, among the inputs that are `wanted`, in time that does not grow with the job.
  std::optional<Chunk> TakeIf(const std::function<bool(const std::string& input)>& wanted,
                              OptionalTimeout timeout = {});

  // These two learn the chunk that was last taken exactly once. A position counts the chunk's rows
  // from 0, in an order that is the same for every worker.
  //
  // Positions says how far earlier workers came, in ascending order: one may have died when only
  // some arcs had its last pushes. Go on from the first, and end a push at each of the others.
  std::vector<std::uint64_t> Positions(OptionalTimeout timeout = {});
  // Pushes what the rows from `from` up to `to` taught, to sparse tables that are not sequential,
  // with no filters. Each arc applies that together with its new position, unless it is there
  // already. Each push starts where the last one ended.
  Pending Push(std::uint64_t from, std::uint64_t to, const std::vector<TableValues>& parts);

  // Flushes the worker's pushes, and only then records its chunk as done. After a Timeout, call it
  // again. As with Flush, a push's failure is thrown once: calling again accepts that loss.
  void Done(const Chunk& chunk, OptionalTimeout timeout = {});
  // The same, but the chunk waits for another worker.
  void GiveBack(const Chunk& chunk, OptionalTimeout timeout = {});

  // As of the last call or later.
  Progress GetProgress() const;
  std::vector<InputProgress> Inputs() const;

 private:
  std::optional<Chunk> TakeAmong(std::span<const std::uint64_t> inputs, OptionalTimeout timeout);
  void Finish(const Chunk& chunk, bool give_back, OptionalTimeout timeout);
  // Opens `positions_`, and finds the taken chunk's `position_keys_`.
  void PreparePositions();

  Worker* worker_;
  Table table_;
  std::string group_;
  Chunk taken_;                    // The last that Take gave,
  std::uint64_t taken_input_ = 0;  // and the manager's number for its input.
  bool taken_fresh_ = false;       // No worker had that chunk before.
  std::optional<Table> positions_;
  std::vector<Key> position_keys_;  // One on each arc, or none until they are needed.
  // The manager's numbers for the job's inputs, up to `listed_through_`, that may not be done.
  std::set<std::uint64_t> unfinished_;
  std::uint64_t listed_through_ = 0;
};

}  // namespace chainring
