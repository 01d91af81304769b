#pragma once

#include <deque>
#include <memory>
#include <optional>

#include "storage/delta_log.h"
#include "tests/sim/world.h"

namespace cr::sim {

// One lane's log in memory. SimDisk says what the faults mean.
class SimLog final : public storage::DeltaLog {
 public:
  explicit SimLog(World& world) : world_(world) {}

  Result<Replayed> Replay(const Visitor& visit) override;
  Status Reset(std::uint64_t next_record) override;
  void Attach(Post post) override { post_ = std::move(post); }
  void Append(storage::LogRecord record, bool sync, Done done) override;
  void DropBefore(std::uint64_t number) override;
  Status failure() const override { return failure_; }

  void Crash();
  void LosePower(bool keep_some);
  void Corrupt();
  void CopyFrom(const SimLog& other);
  void Stall(bool stalled);
  void Fill(bool full) { full_ = full; }
  void Sync() { synced_ = next(); }
  void AppendNow(storage::LogRecord record) {
    records_.emplace_back(std::move(record));
    Sync();
  }

  std::size_t size() const { return records_.size(); }
  std::function<void()> on_written;

 private:
  struct Pending {
    storage::LogRecord record;
    bool sync = false;
    Done done;
  };

  std::uint64_t next() const { return first_ + records_.size(); }
  Status CheckSpace();
  Status Write(Pending& write);
  void Schedule();

  World& world_;
  Post post_;
  bool exists_ = false;
  std::uint64_t first_ = 0;
  std::uint64_t synced_ = 0;
  std::deque<std::optional<storage::LogRecord>> records_;  // A damaged one is std::nullopt.
  std::deque<Pending> pending_;
  std::shared_ptr<bool> scheduled_;  // An event holds a weak reference, and is void without it.
  bool stalled_ = false;
  bool full_ = false;
  Status failure_;
};

}  // namespace cr::sim
