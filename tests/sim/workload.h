#pragma once

#include <memory>
#include <string>

#include "tests/sim/cluster.h"

namespace cr::sim {

// A load whose right answers are known. It checks each answer as it comes, and throws Violation.
class Workload {
 public:
  virtual ~Workload() = default;

  virtual bool Done() const = 0;
  // What it is waiting for.
  virtual std::string Explain() = 0;
  // Once the cluster is healthy again: checks every key.
  virtual void CheckFinal() = 0;
  // Its machines, for faults.
  virtual std::vector<Client*> clients() = 0;
};

struct GroupOptions {
  std::uint32_t workers = 2;
  std::uint32_t steps = 20;
  std::uint32_t keys = 24;
  std::uint32_t blocks = 1;  // More than one: each is a range with its own clock, taken in turn.
  bool dense = false;
  Duration pause_max = 1ms;  // Between steps.

  // Not for the sequential workload.
  Mode mode = Mode::kBounded;
  Iteration delay = 0;
  std::uint32_t tables = 1;  // The keys are dealt out among this many tables.
  bool barriers = false;
  bool comings_and_goings = false;  // One worker joins late, and one suspends now and then.
};

// P1, P3 and P4. Each worker adds 1 to a column of its own, so a value says exactly which of that
// worker's pushes it includes. A client with no session reads along.
std::unique_ptr<Workload> CountPushes(Cluster& cluster, const GroupOptions& options);

// P5. Workers train a sequential table, and every pull must have the very bits of a reference run.
std::unique_ptr<Workload> TrainInLockstep(Cluster& cluster, const GroupOptions& options);

// One client sets, erases, pushes, is refused, pulls and scans, against a std::map.
std::unique_ptr<Workload> EditRows(Cluster& cluster, std::uint32_t steps, bool dense);

// Workers take a job's chunks from the scheduler, and add 1 to each chunk's own keys. Every chunk
// must end done, with all its pushes, and go to a second worker only once the first is gone.
std::unique_ptr<Workload> ShareChunks(Cluster& cluster, std::uint32_t workers,
                                      std::uint32_t chunks_an_input);

// One client sets and erases rows of a table that keeps all, the recent ones, or only a few. Its
// captures must be cuts, and its exports must add up to the table.
enum class Keeps { kAll, kRecent, kFew };
std::unique_ptr<Workload> RetainRows(Cluster& cluster, std::uint32_t steps, Keeps keeps);

// One client sets and erases rows, and another reads them with a max_age. Each row that it gets
// must be committed, and no older than that.
std::unique_ptr<Workload> ServeRows(Cluster& cluster, std::uint32_t steps, bool dense);

// Whether the map that a client holds tells of a rollback, which excuses it from P1 and P3.
inline bool RolledBack(const ClusterMap& map) { return map.root.rollback.version != MapVersion{}; }

// The keys of a group's table, ascending, and how they fall into blocks.
class KeySpace {
 public:
  KeySpace(const GroupOptions& options, Random& random);

  const std::vector<Key>& keys() const { return keys_; }
  KeyRange RangeOf(std::uint32_t block) const;
  // Indexes of some keys of the block, perhaps none, in any order, with no repeats.
  std::vector<std::uint32_t> Choose(std::uint32_t block, Random& random) const;
  std::vector<Key> KeysAt(const std::vector<std::uint32_t>& indexes) const;
  Status EndIteration(Client& client, worker::GroupWorker& worker, TableId table,
                      std::uint32_t block) const;

 private:
  std::uint32_t Start(std::uint32_t block) const {
    return block * static_cast<std::uint32_t>(keys_.size()) / blocks_;
  }

  std::uint32_t blocks_;
  std::vector<Key> keys_;
};

}  // namespace cr::sim
