#pragma once

#include <array>
#include <deque>
#include <map>
#include <memory>
#include <optional>

#include "storage/disk.h"
#include "tests/sim/sim_cold_store.h"
#include "tests/sim/sim_log.h"
#include "tests/sim/world.h"

namespace cr::sim {

// A folder in memory that takes time, and forgets exactly what a real one may. Its Disk and each of
// its logs write, fail and lose their unsynced ends independently.
class SimDisk final : public storage::Disk, public storage::DeltaLogs {
 public:
  explicit SimDisk(World& world) : world_(world) {}

  void Write(storage::WriteBatch batch, std::function<void(const Status&)> done) override;
  Status WriteNow(storage::WriteBatch batch) override;
  Status Scan(storage::Space space, std::string_view begin, std::string_view end,
              const Visitor& visit) override;
  SimColdStore* cold() override { return &cold_; }
  // A job runs after one delay, and reports after another, so that its result can be out of date.
  void RunInBackground(storage::Job kind, std::function<bool()> step,
                       std::function<void()> done) override;
  bool LostWrites() const override { return lost_writes_; }
  SimLog& OfLane(std::uint32_t lane) override;

  // The process dies: some first few of the writes in progress are done, unless it is stalled.
  void Crash();
  // The machine then loses power: it keeps some first few, or none, of the writes that it had not
  // synced.
  void LosePower(bool keep_some = true);
  // While no process runs: one value's checksum fails, or the end of a log is cut off. Here and in
  // Count, Space::kLog includes the records of the lanes' logs.
  void Corrupt(storage::Space space);
  void Truncate();
  // Becomes what `other` holds.
  void CopyFrom(const SimDisk& other);

  void Stall(bool stalled);
  void StallAllButLogs(bool stalled);
  // These hold back the jobs of one kind before they run, or after.
  void StallJobs(storage::Job kind, bool stalled) { jobs_stalled_[Raw(kind)] = stalled; }
  void StallReports(storage::Job kind, bool stalled) { reports_stalled_[Raw(kind)] = stalled; }
  void Fill(bool full);

  bool failed() const;
  std::size_t Count(storage::Space space) const;
  // Sees each batch once it is written, before its writer hears of it. A write to a log shows as an
  // empty batch.
  std::function<void(const storage::WriteBatch&)> on_written;

 private:
  using Contents = std::array<std::map<std::string, std::optional<Bytes>, std::less<>>, 3>;
  struct Pending {
    storage::WriteBatch batch;
    std::function<void(const Status&)> done;
  };

  static void Apply(const storage::WriteBatch& batch, Contents& contents);
  void Schedule();
  // Runs `work` after a delay and once `stalled` is false, unless the process has died by then.
  void Later(const bool& stalled, std::function<void()> work);

  World& world_;
  std::map<std::uint32_t, SimLog> logs_;
  SimColdStore cold_;
  std::shared_ptr<bool> process_ = std::make_shared<bool>();
  std::array<bool, 3> jobs_stalled_{};
  std::array<bool, 3> reports_stalled_{};
  Contents current_;
  Contents synced_;
  std::vector<storage::WriteBatch> unsynced_;
  std::deque<Pending> pending_;
  std::shared_ptr<bool> scheduled_;  // An event holds a weak reference, and is void without it.
  bool stalled_ = false;
  bool logs_stalled_ = false;
  bool full_ = false;
  bool failed_ = false;
  bool lost_writes_ = false;
};

}  // namespace cr::sim
