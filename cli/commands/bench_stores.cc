#include "cli/commands/bench_stores.h"

#include <optional>
#include <utility>

namespace cr::cli {
namespace {

struct Slot {
  std::optional<chainring::PendingRows> pull;
  std::optional<chainring::Pending> push;

  std::span<const float> Wait() const {
    if (pull) return pull->Wait();
    push->Wait();
    return {};
  }
};

class TableStore final : public bench::Store {
 public:
  TableStore(chainring::Table table, std::shared_ptr<const bench::Workload> workload,
             std::uint32_t in_flight, std::optional<chainring::Seconds> max_age)
      : table_(std::move(table)),
        workload_(std::move(workload)),
        max_age_(max_age),
        slots_(in_flight) {}

  void StartPull(std::size_t number, const bench::Batch& batch) override {
    Slot& slot = slots_[number] = {};
    if (batch.keys.empty()) {
      slot.pull = table_.PullRangeAsync(0, batch.values.size());
    } else if (slots_.size() > 1) {
      slot.pull = max_age_ ? table_.PullAsync(batch.keys, *max_age_) : table_.PullAsync(batch.keys);
    } else {
      // With nothing else to do, an application makes the blocking call.
      rows_.resize(batch.values.size());
      max_age_ ? table_.Pull(batch.keys, rows_, *max_age_) : table_.Pull(batch.keys, rows_);
    }
  }

  void StartPush(std::size_t number, const bench::Batch& batch) override {
    Slot& slot = slots_[number] = {};
    if (!batch.keys.empty()) {
      slot.push = table_.Push(batch.keys, batch.values);
    } else if (batch.constant) {
      slot.push = table_.PushRangeLent(0, {batch.values, workload_});
    } else {
      slot.push = table_.PushRange(0, batch.values);
    }
  }

  std::span<const float> Wait(std::size_t number) override {
    const Slot& slot = slots_[number];
    return slot.pull || slot.push ? slot.Wait() : rows_;
  }

 private:
  chainring::Table table_;
  std::shared_ptr<const bench::Workload> workload_;
  std::optional<chainring::MaxAge> max_age_;
  std::vector<Slot> slots_;
  std::vector<float> rows_;
};

// One table gets the single calls, which is what a program with one table makes.
class WorkerStore final : public bench::Store {
 public:
  WorkerStore(chainring::Worker worker, const std::vector<chainring::Table>& tables,
              std::uint32_t in_flight)
      : worker_(std::move(worker)), slots_(in_flight) {
    pulls_.reserve(tables.size());
    pushes_.reserve(tables.size());
    for (const chainring::Table& table : tables) {
      pulls_.push_back({.table = table});
      pushes_.push_back({.table = table});
    }
  }

  void StartPull(std::size_t number, const bench::Batch& batch) override {
    Slot& slot = slots_[number] = {};
    for (std::size_t i = 0; i < pulls_.size(); ++i) pulls_[i].keys = Share(batch.keys, i);
    slot.pull = pulls_.size() == 1 ? worker_.PullAsync(pulls_[0].table, batch.keys)
                                   : worker_.PullManyAsync(pulls_);
  }

  void StartPush(std::size_t number, const bench::Batch& batch) override {
    Slot& slot = slots_[number] = {};
    for (std::size_t i = 0; i < pushes_.size(); ++i) {
      pushes_[i].keys = Share(batch.keys, i);
      pushes_[i].values = Share(batch.values, i);
    }
    slot.push = pushes_.size() == 1 ? worker_.Push(pushes_[0].table, batch.keys, batch.values)
                                    : worker_.PushMany(pushes_);
    worker_.NextIteration();
  }

  std::span<const float> Wait(std::size_t number) override { return slots_[number].Wait(); }

 private:
  template <typename Item>
  std::span<const Item> Share(std::span<const Item> all, std::size_t table) const {
    const std::size_t size = all.size() / pulls_.size();
    return all.subspan(table * size, size);
  }

  chainring::Worker worker_;
  std::vector<chainring::TableKeys> pulls_;
  std::vector<chainring::TableValues> pushes_;
  std::vector<Slot> slots_;
};

}  // namespace

std::unique_ptr<bench::Store> MakeTableStore(chainring::Table table,
                                             std::shared_ptr<const bench::Workload> workload,
                                             std::uint32_t in_flight,
                                             std::optional<chainring::Seconds> max_age) {
  return std::make_unique<TableStore>(std::move(table), std::move(workload), in_flight, max_age);
}

std::unique_ptr<bench::Store> MakeWorkerStore(chainring::Worker worker,
                                              const std::vector<chainring::Table>& tables,
                                              std::uint32_t in_flight) {
  return std::make_unique<WorkerStore>(std::move(worker), tables, in_flight);
}

}  // namespace cr::cli
